// Half precision as a storage type only, which is how the kernels use it.
#pragma once

struct __half {
  _Float16 value;
  __half() = default;
  __half(float x) : value(x) {}
  operator float() const { return value; }
};

template <> constexpr int emulator::KIND<__half> = 'f';
