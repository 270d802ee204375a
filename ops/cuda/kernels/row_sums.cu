// Sums of weighted rows: CSR x dense, and the sums by group that are its transpose and every lookup's gradient.
// No atomics are used, so the same input gives the same bits.

// A team's share: `span` neighbouring columns of one output row. The team is `bands` bands of `span` threads, a warp
// at most, and the bands take the row's terms in turn.
struct Tile {
  i64 row, column;
  int span, bands, band;
  bool exists;  // a spare thread has no terms, but joins in the shuffles

  __device__ Tile(i64 height, i64 width, int span, int bands) : span(span), bands(bands) {
    i64 team = thread_number() / (span * bands), tiles = (width + span - 1) / span;
    row = team / tiles;
    column = team % tiles * span + threadIdx.x % span;
    band = threadIdx.x / span % bands;
    exists = row < height && column < width;
  }

  // This band's share of the terms from `begin` to `end`.
  template <class Term>
  __device__ auto sum(i64 begin, i64 end, Term term) const {
    decltype(term(begin)) total = 0;
#pragma unroll 4
    for (i64 at = begin + band; at < end; at += bands) total += term(at);
    return total;
  }

  // Adds up the bands' shares. Returns whether this thread is the one to write the result.
  template <class W>
  __device__ bool join_bands(W& total) const {
    for (int flip = span; flip < span * bands; flip *= 2) total += __shfl_xor_sync(ALL_LANES, total, flip);
    return exists && band == 0;
  }
};

template <class T, class Index>
__global__ void csr_dot(const i64* indptr, const Index* indices, const T* values, const T* table, const i64* table_rows,
                        i64 table_count, T* out, i64 add, i64 height, i64 width, i64 span, i64 bands) {
  using W = Wide<T>;
  Tile tile(height, width, span, bands);
  W total = 0;
  if (tile.exists) {
    total = tile.sum(indptr[tile.row], indptr[tile.row + 1], [&](i64 entry) {
      i64 place = place_of(indices[entry], table_rows, table_count);
      return W(values[entry]) * (place < 0 ? W(0) : W(table[place * width + tile.column]));
    });
  }
  if (tile.join_bands(total)) deliver(out + tile.row * width + tile.column, total, add);
}

// ---- Sums by group: see `GroupSums`. Rows of `terms` are `stride` apart, and are read from column `offset`.

template <class T>
__global__ void sum_chunks(const int* owners, const T* weights, const T* terms, i64 offset, i64 stride, const int* slots,
                           Wide<T>* chunk_sums, i64 chunks, i64 width, i64 span, i64 bands) {
  Tile tile(chunks, width, span, bands);
  GroupSums<T> sums{nullptr, owners, weights, terms + offset, stride};
  i64 begin = tile.row * CHUNK, end = begin + CHUNK;
  Wide<T> total = 0;
  if (tile.exists && slots[begin] == slots[end - 1]) {
    total = tile.sum(begin, end, [&](i64 at) { return sums.term(at, tile.column); });
  }
  if (tile.join_bands(total)) chunk_sums[tile.row * width + tile.column] = total;
}

// Adds each group's total to the row of `out` that its entries' slot names.
template <class T>
__global__ void sum_groups(const int* layout, const int* owners, const T* weights, const T* terms, i64 offset, i64 stride,
                           const Wide<T>* chunk_sums, i64 width, const int* slots, T* out) {
  GroupSums<T> sums{layout, owners, weights, terms + offset, stride, chunk_sums, width};
  i64 group = thread_number() / width, column = thread_number() % width;
  if (group < sums.count()) deliver(out + slots[sums.start(group)] * width + column, sums.total(group, column), true);
}
