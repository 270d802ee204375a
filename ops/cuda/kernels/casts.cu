// Changes of storage. The first three give a warp to each row.

template <class T>
__global__ void count_nonzeros(const T* dense, i64* counts, i64 height, i64 width) {
  Line line(height, width, 1, WARP);
  i64 count = 0;
  for (i64 at = line.first; at < line.end; at += line.step) count += Wide<T>(dense[at]) != 0;
  count = team_sum(count, WARP);
  if (line.number < height && threadIdx.x % WARP == 0) counts[line.number] = count;
}

template <class T, class Index>
__global__ void fill_csr(const T* dense, const i64* indptr, Index* indices, T* values, i64 height, i64 width) {
  i64 row = thread_number() / WARP;
  if (row >= height) return;
  unsigned lane = threadIdx.x % WARP;
  i64 next = indptr[row];
  for (i64 column = lane; column - lane < width; column += WARP) {
    bool stored = column < width && Wide<T>(dense[row * width + column]) != 0;
    unsigned votes = __ballot_sync(ALL_LANES, stored);
    if (stored) {
      i64 entry = next + __popc(votes & ((1u << lane) - 1));
      indices[entry] = column;
      values[entry] = dense[row * width + column];
    }
    next += __popc(votes);
  }
}

template <class T, class Index>
__global__ void add_csr(const i64* indptr, const Index* indices, const T* values, T* dense, i64 height, i64 width) {
  i64 row = thread_number() / WARP;
  if (row >= height) return;
  for (i64 entry = indptr[row] + threadIdx.x % WARP; entry < indptr[row + 1]; entry += WARP) {
    deliver(dense + row * width + indices[entry], Wide<T>(values[entry]), true);
  }
}

template <class T, int N>
__global__ void add_rows(const T* values, const i64* rows, i64 count, T* dense, i64 width) {
  PackPlace<N> place(width);
  if (place.row >= count || (rows && is_padding(rows, place.row))) return;
  i64 row = rows ? rows[place.row] : place.row;
  deliver(dense + row * width + place.column, load_wide<N>(values + place.row * width + place.column), true);
}

template <class T, int N>
__global__ void zero(T* out, i64 count) {
  if (thread_number() * N < count) store(out + thread_number() * N, converted<T>(Pack<Wide<T>, N>{}));
}
