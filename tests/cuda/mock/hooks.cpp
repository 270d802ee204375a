// C functions that call Python functions. Unlike ctypes' callbacks, they pass an exception on to their Cython caller.
#include <array>
#include <utility>

// From Python's stable ABI, so that its headers need not be installed.
extern "C" {
void* PyObject_CallFunction(void* callable, const char* format, ...);
long PyLong_AsLong(void* object);
void Py_IncRef(void* object);
void Py_DecRef(void* object);
}

namespace {

struct Hook {
  void* function;
  std::array<char, 16> format;
  bool returns_object;
  long on_error;
};

constexpr int MOST_HOOKS = 64;
Hook hooks[MOST_HOOKS];
int hook_count;

// Every hooked function takes integers and pointers, a word each. `format` ignores the words beyond its own.
template <int NUMBER>
long call(long a, long b, long c, long d, long e, long f, long g, long h, long i, long j, long k, long l) {
  const Hook& hook = hooks[NUMBER];
  void* result = PyObject_CallFunction(hook.function, hook.format.data(), a, b, c, d, e, f, g, h, i, j, k, l);
  if (!result) return hook.on_error;
  if (hook.returns_object) return long(result);
  long number = PyLong_AsLong(result);
  Py_DecRef(result);
  return number;
}

template <int... NUMBERS>
void* address_of(int number, std::integer_sequence<int, NUMBERS...>) {
  return std::array{reinterpret_cast<void*>(call<NUMBERS>)...}[number];
}

}  // namespace

// The function is kept for ever, because CuPy's destructors call it while Python exits.
extern "C" void* make_hook(void* function, const char* format, bool returns_object, long on_error) {
  if (hook_count == MOST_HOOKS) return nullptr;
  Hook& hook = hooks[hook_count] = {function, {}, returns_object, on_error};
  for (int i = 0; format[i]; ++i) hook.format[i] = format[i];
  Py_IncRef(function);
  return address_of(hook_count++, std::make_integer_sequence<int, MOST_HOOKS>());
}
