// The part of CUDA C that symrt's kernels use, for g++. It includes no system header: they would triple the build time.
#pragma once
#include "runtime.h"

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
// Blocks run one at a time, so one copy serves them all. The runtime finds it in the library's .bss section.
#define __shared__ static
#define UNCHECKED __attribute__((no_sanitize("thread")))

#define threadIdx emulator::coordinate(emulator::THREAD_INDEX)
#define blockIdx emulator::coordinate(emulator::BLOCK_INDEX)
#define blockDim emulator::coordinate(emulator::BLOCK_SIZE)
#define gridDim emulator::coordinate(emulator::GRID_SIZE)

// ---- Mathematics: the C library's functions, overloaded for float as CUDA's are.

#define UNARY(name)                \
  extern "C" double name(double);  \
  extern "C" float name##f(float); \
  inline float name(float x) { return name##f(x); }
#define BINARY(name)                      \
  extern "C" double name(double, double); \
  extern "C" float name##f(float, float); \
  inline float name(float x, float y) { return name##f(x, y); }

UNARY(exp) UNARY(expm1) UNARY(log) UNARY(log1p) UNARY(log2) UNARY(log10) UNARY(sqrt) UNARY(cbrt) UNARY(fabs)
UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan)
UNARY(sinh) UNARY(cosh) UNARY(tanh) UNARY(asinh) UNARY(acosh) UNARY(atanh)
UNARY(floor) UNARY(ceil) UNARY(trunc) UNARY(rint) UNARY(round) UNARY(erf) UNARY(tgamma) UNARY(lgamma)
BINARY(pow) BINARY(fmod) BINARY(hypot) BINARY(fmax) BINARY(fmin) BINARY(copysign) BINARY(atan2)
#undef UNARY
#undef BINARY

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }

// ---- Synchronisation. The line number tells one barrier from another.

inline void __syncthreads(int line = __builtin_LINE()) { emulator::sync_block(line); }
inline void __syncwarp(unsigned mask = ~0u, int line = __builtin_LINE()) { emulator::sync_warp(mask, line); }
inline unsigned __ballot_sync(unsigned mask, bool vote, int line = __builtin_LINE()) {
  return emulator::ballot(mask, vote, line);
}

template <class T>
T __shfl_sync(unsigned mask, T value, int source, int line = __builtin_LINE()) {
  union {
    unsigned long long bits;
    T value;
  } cell = {0};
  cell.value = value;
  cell.bits = emulator::shuffle(mask, cell.bits, source & 31, line);
  return cell.value;
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int flip, int line = __builtin_LINE()) {
  return __shfl_sync(mask, value, (threadIdx.x & 31) ^ flip, line);
}

template <class T>
T __shfl_up_sync(unsigned mask, T value, unsigned distance, int line = __builtin_LINE()) {
  unsigned lane = threadIdx.x & 31;
  return __shfl_sync(mask, value, lane < distance ? lane : lane - distance, line);
}

template <class T>
UNCHECKED T atomicCAS(T* address, T expected, T value) {
  emulator::check_atomic(address, sizeof(T));
  T old = *address;
  if (old == expected) *address = value;
  return old;
}

// ---- Exporting a kernel: a function that unpacks its arguments, and a description of its parameters.

namespace emulator {

// `kind` is NumPy's letter for the value, or for what a pointer points to. 'V' is a structure.
struct Parameter {
  int kind, size, is_pointer;
};

template <class T> constexpr int KIND = 'V';
template <> constexpr int KIND<bool> = 'b';
template <> constexpr int KIND<float> = 'f';
template <> constexpr int KIND<double> = 'f';
template <> constexpr int KIND<signed char> = 'i';
template <> constexpr int KIND<short> = 'i';
template <> constexpr int KIND<int> = 'i';
template <> constexpr int KIND<long long> = 'i';
template <> constexpr int KIND<unsigned char> = 'u';
template <> constexpr int KIND<unsigned short> = 'u';
template <> constexpr int KIND<unsigned> = 'u';
template <> constexpr int KIND<unsigned long long> = 'u';

template <class T> constexpr Parameter PARAMETER = {KIND<T>, sizeof(T), false};
template <class T> constexpr Parameter PARAMETER<T*> = {KIND<T>, sizeof(T), true};
template <class T> constexpr Parameter PARAMETER<const T*> = PARAMETER<T*>;

template <class... Types>
const Parameter* parameters(void (*)(Types...)) {
  static constexpr Parameter list[] = {PARAMETER<Types>..., {}};
  return list;
}

template <int... Positions> struct Sequence {};

template <class... Types, int... Positions>
UNCHECKED void call(void (*kernel)(Types...), void** arguments, Sequence<Positions...>) {
  kernel(*static_cast<Types*>(arguments[Positions])...);
}

template <class... Types>
UNCHECKED void call(void (*kernel)(Types...), void** arguments) {
  call(kernel, arguments, Sequence<__integer_pack(int(sizeof...(Types)))...>{});
}

}  // namespace emulator

extern "C" __attribute__((visibility("hidden"))) char __bss_start[], _end[];

#define EXPORT_KERNEL(...)                                                                                \
  extern "C" const emulator::Parameter* kernel_parameters() { return emulator::parameters(__VA_ARGS__); } \
  extern "C" void kernel_thread(void** arguments) { emulator::call(__VA_ARGS__, arguments); }             \
  extern "C" char* shared_begin() { return __bss_start; }                                                 \
  extern "C" char* shared_end() { return _end; }
