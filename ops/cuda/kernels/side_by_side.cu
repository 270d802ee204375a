// Several launches of one kernel as one launch. `KERNEL` is that kernel, compiled as a device function that finds the
// number of its block in `own_block`.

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

// Each row of `table` is a launch: its first block in this grid, then its arguments, each starting at a new word.
__global__ void side_by_side(const unsigned long long* __restrict__ table, i64 row_length, const int* launch_of_block) {
  const unsigned long long* row = table + launch_of_block[blockIdx.x] * row_length;
  if (threadIdx.x == 0) own_block = blockIdx.x - unsigned(row[0]);
  __syncthreads();
  call_with(row + 1, KERNEL);
}
