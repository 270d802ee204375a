// Dropout, with the generator of library/dropout.py. With a seed of 0 these only copy.

__global__ void take_seed(const double* drawn, i64* seed) {
  if (thread_index() == 0) *seed = i64(*drawn);
}

template <class T>
__device__ T dropped(T value, i64 seed, i64 position, i64 lowest, Wide<T> scale) {
  unsigned long long bits = seed + position * 0x9E3779B97F4A7C15ull;
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9ull;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EBull;
  return seed ? T(Wide<T>(value) * (i64(bits >> 40) >= lowest ? scale : 0)) : value;
}

// A row is (outer, shared, inner), and one draw serves all along the second axis. `numbers`, if there are any, say
// which rows of a taller array these are.
template <class T, int N, class Id>
__global__ void drop(const T* data, const i64* seed, const Id* numbers, i64 size, i64 width, i64 shared, i64 inner,
                     i64 row_step, i64 lowest, double scale, T* out) {
  if (thread_index() >= size / N) return;
  Index at = thread_index() * N, row = at / Index(width), column = at - row * Index(width);
  if (shared > 1) column = column / Index(shared * inner) * Index(inner) + column % Index(inner);
  i64 position = (numbers ? i64(numbers[row]) : i64(row)) * row_step + column;
  Pack<T, N> values = load<N>(data + at);
#pragma unroll
  for (int i = 0; i < N; ++i) values[i] = dropped(values[i], *seed, position + i, lowest, Wide<T>(scale));
  store(out + at, values);
}

// The entries may be padded with zeros, which stay zeros.
template <class T, class Column>
__global__ void drop_entries(const T* values, const i64* seed, const i64* indptr, const Column* columns, i64 height,
                             i64 entries, i64 row_step, i64 column_step, i64 lowest, double scale, T* out) {
  i64 at = thread_number();
  if (at >= entries) return;
  i64 row = count_below(indptr + 1, height, at + 1);
  out[at] = dropped(values[at], *seed, row * row_step + columns[at] * column_step, lowest, Wide<T>(scale));
}
