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

// ---- Sums by group

// One id can fill most of a batch. So the sorted entries are cut into chunks, and a team of its own sums each chunk
// that lies within one group. The group's team then adds those sums, and only its two ends entry by entry.
constexpr i64 CHUNK = 128;

// The term of each sorted entry: its owner's element of a column, times its weight if there are weights.
template <class T>
__device__ auto entry_term(const i64* order, const i64* owners, const T* weights, const T* column, i64 stride) {
  return [=](i64 at) {
    Wide<T> value = column[owners[at] * stride];
    return weights ? value * Wide<T>(weights[order[at]]) : value;
  };
}

template <class T>
__global__ void sum_chunks(const i64* order, const i64* owners, const T* weights, const T* terms, i64 stride,
                           const i64* slots, Wide<T>* chunk_sums, i64 chunks, i64 width, i64 span, i64 bands) {
  Tile tile(chunks, width, span, bands);
  i64 begin = tile.row * CHUNK, end = begin + CHUNK;
  Wide<T> total = 0;
  if (tile.exists && slots[order[begin]] == slots[order[end - 1]]) {
    total = tile.sum(begin, end, entry_term(order, owners, weights, terms + tile.column, stride));
  }
  if (tile.join_bands(total)) chunk_sums[tile.row * width + tile.column] = total;
}

// Group g goes to row `out_rows[g]`. If that is null it goes to row g, and the rest of the `height` rows get zeros.
template <class T>
__global__ void sum_groups(const i64* order, const i64* owners, const T* weights, const T* terms, i64 stride,
                           const i64* starts, i64 groups, const Wide<T>* chunk_sums, T* out, const i64* out_rows,
                           i64 add, i64 height, i64 width, i64 span, i64 bands) {
  Tile tile(height, width, span, bands);
  Wide<T> total = 0;
  if (tile.exists && tile.row < groups) {
    auto entry = entry_term(order, owners, weights, terms + tile.column, stride);
    i64 begin = starts[tile.row], end = starts[tile.row + 1];
    i64 first_chunk = (begin + CHUNK - 1) / CHUNK, end_chunk = end / CHUNK;
    if (first_chunk < end_chunk) {
      total = tile.sum(begin, first_chunk * CHUNK, entry);
      total += tile.sum(first_chunk, end_chunk, [&](i64 chunk) { return chunk_sums[chunk * width + tile.column]; });
      begin = end_chunk * CHUNK;
    }
    total += tile.sum(begin, end, entry);
  }
  if (tile.join_bands(total) && !(out_rows && is_padding(out_rows, tile.row))) {
    deliver(out + (out_rows ? out_rows[tile.row] : tile.row) * width + tile.column, total, add);
  }
}
