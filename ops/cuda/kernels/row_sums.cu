// Sums of weighted rows: bags and CSR x dense, and the sums by group that are their gradients and every lookup's.
// No atomics are used, so the same input gives the same bits.

// A bag's entries are those between two places of `indptr` or, if that is null, the next `length`. Its sum goes to a row
// of `out`. Those are `stride` apart, and are written from column `offset`. `weights` may be null.
//
// A team takes `span` neighbouring packs of one bag's sum, which stays in registers. The team is `bands` bands of `span`
// threads, a warp at most, and the bands take the entries in turn.
template <class T, class Id, int N, int HAS_EVERY_ROW>
__global__ void pool_rows(const i64* indptr, i64 length, const Id* __restrict__ ids, const T* __restrict__ weights,
                          i64 is_masked, const T* __restrict__ table, const i64* table_rows, i64 table_count, T* out,
                          i64 offset, i64 stride, i64 add, i64 bags, i64 width, i64 span, i64 bands) {
  unsigned across = span, team = span * bands, band = threadIdx.x % team / across;
  Index tile = thread_index() / team, tiles = Index(width / N + span - 1) / across, bag = tile / tiles;
  i64 column = i64((tile - bag * tiles) * across + threadIdx.x % across) * N;
  bool exists = bag < bags && column < width;  // a spare thread has no entries, but joins in the shuffles

  Pack<Wide<T>, N> total = {};
  if (exists) {
    i64 begin = indptr ? indptr[bag] : bag * length, end = indptr ? indptr[bag + 1] : begin + length;
    // Knowing the number of turns lets the unrolled loop start four loads before it waits for one.
    Index turns = Index(end - begin + bands - 1 - band) / Index(bands);
    i64 entry = begin + band;
#pragma unroll 4
    for (Index turn = 0; turn < turns; ++turn, entry += bands) {
      i64 place = HAS_EVERY_ROW ? ids[entry] : place_of(ids[entry], table_rows, table_count);
      Pack<Wide<T>, N> row = {};
      if (HAS_EVERY_ROW || place >= 0) row = load_wide<N>(table + place * width + column);
      add_weighted(total, row, weights ? Wide<T>(weights[entry]) : Wide<T>(1), is_masked);
    }
  }
  for (unsigned flip = across; flip < team; flip *= 2) {
#pragma unroll
    for (int i = 0; i < N; ++i) total[i] += __shfl_xor_sync(ALL_LANES, total[i], flip);
  }
  if (exists && band == 0) deliver(out + bag * stride + offset + column, total, add);
}

// A team adds up the values in each row of a CSR matrix.
template <class T>
__global__ void row_totals(const i64* indptr, const T* values, T* out, i64 height, i64 team) {
  Index row = thread_index() / Index(team), member = threadIdx.x % unsigned(team);
  double total = 0;
  if (row < height) {
#pragma unroll 1
    for (i64 entry = indptr[row] + member; entry < indptr[row + 1]; entry += team) total += Wide<T>(values[entry]);
  }
  total = team_sum(total, team);
  if (row < height && member == 0) out[row] = T(Wide<T>(total));
}

// ---- Sums by group. The first nine arguments are those of `GroupSums`.

// A thread for each pack of each head of one level.
template <class T, int N>
__global__ void sum_heads(const int* layout, const int* owners, const T* weights, i64 is_masked, const T* terms,
                          i64 offset, i64 stride, Wide<T>* heads, i64 entries, i64 width, const int* slots, i64 level) {
  GroupSums<T, N> sums{layout, owners, weights, is_masked, terms + offset, stride, heads, entries, width};
  PackPlace<N> place(width);
  int real = sums.start(sums.count()), part_bits = FAN_BITS * int(level - 1);
  i64 begin = i64(place.row) << FAN_BITS * level;
  if (begin == 0 || begin >= real || slots[begin] != slots[begin - 1]) return;

  int slot = slots[begin], first = place.row * FAN, last = first;  // the parts of the stretch that start in the group
  for (int step = FAN / 2; step; step /= 2) {
    int at = (last + step) << part_bits;
    if (at < real && slots[at] == slot) last += step;
  }
  Pack<Wide<T>, N> head = {};
  if (level == 1) sums.add_terms(head, first, last, place.column);
  else sums.add_heads(head, level - 1, first, last, place.column);
  store(heads + (sums.heads_below(level) + place.row) * width + place.column, head);
}

// Adds each group's total to the row of `out` that its entries' slot names.
template <class T, int N>
__global__ void sum_groups(const int* layout, const int* owners, const T* weights, i64 is_masked, const T* terms,
                           i64 offset, i64 stride, const Wide<T>* heads, i64 entries, i64 width, const int* slots,
                           T* out) {
  GroupSums<T, N> sums{layout, owners, weights, is_masked, terms + offset, stride, heads, entries, width};
  PackPlace<N> place(width);
  if (place.row >= sums.count()) return;
  deliver(out + slots[sums.start(place.row)] * width + place.column, sums.total(place.row, place.column), true);
}
