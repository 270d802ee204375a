// Several launches of one kernel as one launch. `KERNEL` is that kernel, compiled as a device function.

template <class Parameter>
__device__ Parameter take(const unsigned long long*& words) {
  Parameter value = *reinterpret_cast<const Parameter*>(words);
  words += (sizeof(Parameter) + 7) / 8;
  return value;
}

template <class... Parameters>
__device__ void call_with(const unsigned long long* words, void (*)(Parameters...)) {
  struct InOrder {  // only braces evaluate arguments from left to right
    __device__ InOrder(Parameters... arguments) { KERNEL(arguments...); }
  };
  InOrder{take<Parameters>(words)...};
}

// Each row of `table` is a launch: its number of blocks, then its arguments, each starting at a new word.
__global__ void side_by_side(const unsigned long long* table, i64 row_length) {
  const unsigned long long* row = table + blockIdx.y * row_length;
  if (blockIdx.x < row[0]) call_with(row + 1, KERNEL);
}
