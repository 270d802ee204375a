// Grouping a batch's entries by table row. The number of groups stays on the device.
//
// The sort is a stable radix sort, with three launches for each 8 bits of the keys. No block waits for another.
// `indptr` is null for ids. With it, the entries from `indptr[batch_rows]` on are padding, and belong to no group.
// A batch has fewer than 2**30 entries, so an int numbers them.

constexpr int DIGIT_BITS = 8, DIGITS = 1 << DIGIT_BITS;
constexpr int WARPS = BLOCK / WARP, ROUNDS = 8, TILE = BLOCK * ROUNDS;  // a block sorts a tile
static_assert(DIGITS == BLOCK, "a block has a thread for each digit");

__device__ inline int real_entries(const i64* indptr, i64 batch_rows, i64 entries) {
  return int(indptr ? indptr[batch_rows] : entries);
}

template <class Key>
__device__ int digit_of(Key key, i64 shift) {
  return int(key >> int(shift)) & (DIGITS - 1);
}

// The sum of the values of the earlier threads of a team, which is a warp or the block. Every thread must call it, once.
__device__ inline int sum_before(int value, int team) {
  __shared__ int of_warp[WARPS];
  int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP, running = value;
  for (int distance = 1; distance < WARP; distance *= 2) {
    int earlier = __shfl_up_sync(ALL_LANES, running, distance);
    if (lane >= distance) running += earlier;
  }
  if (team == WARP) return running - value;
  if (lane == WARP - 1) of_warp[warp] = running;
  __syncthreads();
  while (warp--) running += of_warp[warp];
  return running - value;
}

// A team takes each line of `counts`. It replaces each count with the sum of those before it, and writes their total.
__global__ void sum_counts(int* counts, i64 lines, i64 length, i64 team, int* totals) {
  int line = thread_index() / Index(team), member = threadIdx.x % unsigned(team);
  int share = unsigned(length + team - 1) / unsigned(team), begin = line * int(length) + member * share;
  int end = line < lines ? min(begin + share, (line + 1) * int(length)) : 0, total = 0;
  for (int at = begin; at < end; ++at) total += counts[at];
  total = sum_before(total, team);
  for (int at = begin; at < end; ++at) {
    int count = counts[at];
    counts[at] = total;
    total += count;
  }
  if (line < lines && member == team - 1) totals[line] = total;
}

// ---- One pass of the sort. `counts` is (DIGITS, tiles).

template <class Key>
__global__ void count_digits(const i64* indptr, i64 batch_rows, i64 entries, const Key* keys, i64 shift, int* counts,
                             i64 tiles) {
  __shared__ int seen[DIGITS];
  int real = real_entries(indptr, batch_rows, entries);
  seen[threadIdx.x] = 0;
  __syncthreads();
#pragma unroll
  for (int round = 0; round < ROUNDS; ++round) {
    int at = blockIdx.x * TILE + round * BLOCK + threadIdx.x;
    if (at < real) atomicAdd(&seen[digit_of(keys[at], shift)], 1);
  }
  __syncthreads();
  counts[threadIdx.x * tiles + blockIdx.x] = seen[threadIdx.x];
}

// Of the lanes in `lanes`, those that have this lane's digit.
__device__ inline unsigned lanes_alike(int digit, unsigned lanes) {
#pragma unroll
  for (int bit = 0; bit < DIGIT_BITS; ++bit) {
    bool is_set = digit >> bit & 1;
    unsigned set = __ballot_sync(ALL_LANES, is_set);
    lanes &= is_set ? set : ~set;
  }
  return lanes;
}

// Moves each key, and the number of its entry, to its place by one digit. `counts` and `totals` come from `sum_counts`,
// but a lone tile needs neither. `origins` is null in the first pass.
template <class Key, class Sorted>
__global__ void move_entries(const i64* indptr, i64 batch_rows, i64 entries, const Key* keys, const int* origins,
                             i64 shift, const int* counts, const int* totals, i64 tiles, Sorted* sorted, int* order) {
  __shared__ int places[WARPS][DIGITS];  // how many of each digit each warp has, and later where those go
  int warp = threadIdx.x / WARP, lane = threadIdx.x % WARP, real = real_entries(indptr, batch_rows, entries);
  int first = blockIdx.x * TILE + warp * WARP * ROUNDS + lane, ranks[ROUNDS], own_origins[ROUNDS];
  Sorted own[ROUNDS];
#pragma unroll
  for (int round = 0; round < ROUNDS; ++round) {
    int at = first + round * WARP;
    own[round] = at < real ? Sorted(keys[at]) : 0;
    own_origins[round] = at < real && origins ? origins[at] : at;
  }
  for (int one = 0; one < WARPS; ++one) places[one][threadIdx.x] = 0;
  __syncthreads();  // the counts are zero

#pragma unroll
  for (int round = 0; round < ROUNDS; ++round) {
    bool exists = first + round * WARP < real;
    unsigned present = __ballot_sync(ALL_LANES, exists);
    ranks[round] = 0;
    if (!present) continue;  // the whole warp does
    int digit = digit_of(own[round], shift);
    unsigned alike = lanes_alike(digit, present);
    int before = __popc(alike & ((1u << lane) - 1));
    ranks[round] = places[warp][digit] + before;
    __syncwarp();  // every lane has read its count
    if (exists && before == 0) places[warp][digit] += __popc(alike);
    __syncwarp();
  }
  __syncthreads();  // every warp has counted

  int in_tile = 0;
  for (int one = 0; one < WARPS; ++one) in_tile += places[one][threadIdx.x];
  int place = sum_before(tiles > 1 ? totals[threadIdx.x] : in_tile, BLOCK);
  if (tiles > 1) place += counts[threadIdx.x * tiles + blockIdx.x];
  for (int one = 0; one < WARPS; ++one) {
    int count = places[one][threadIdx.x];
    places[one][threadIdx.x] = place;
    place += count;
  }
  __syncthreads();  // the counts have become places

#pragma unroll
  for (int round = 0; round < ROUNDS; ++round) {
    if (first + round * WARP >= real) continue;
    int to = places[warp][digit_of(own[round], shift)] + ranks[round];
    sorted[to] = own[round];
    order[to] = own_origins[round];
  }
}

// ---- Numbering the groups

template <class Sorted>
__device__ int starts_group(const Sorted* sorted, int at, int real) {
  return at < real && (at == 0 || sorted[at] != sorted[at - 1]);
}

// How many groups start among each block's entries.
template <class Sorted>
__global__ void count_groups(const i64* indptr, i64 batch_rows, i64 entries, const Sorted* sorted, int* counts) {
  int count = team_sum(starts_group(sorted, thread_index(), real_entries(indptr, batch_rows, entries)), BLOCK);
  if (threadIdx.x == 0) counts[blockIdx.x] = count;
}

// `rows` is padded to `capacity` with the last row. If it is null, an entry's slot is its key and not its group.
// `layout` is as `GroupSums` reads it, and `sum_counts` has put the number of groups there.
template <class Sorted>
__global__ void describe_groups(const i64* indptr, i64 batch_rows, i64 entries, const Sorted* sorted,
                                const int* groups_before, i64 capacity, i64* rows, int* layout, int* order, int* owners,
                                int* slots) {
  int at = thread_index(), real = real_entries(indptr, batch_rows, entries);
  int is_first = starts_group(sorted, at, real), groups = layout[0], *starts = layout + 1;
  int group = groups_before[blockIdx.x] + sum_before(is_first, BLOCK) + is_first - 1;
  if (at < real) {
    owners[at] = indptr ? count_below(indptr, batch_rows + 1, order[at] + 1) - 1 : order[at];
    slots[at] = rows ? group : sorted[at];
  } else if (at < entries) {
    order[at] = at, owners[at] = slots[at] = 0;
  }
  if (is_first) starts[group] = at;
  if (is_first && rows) rows[group] = sorted[at];
  if (groups <= at && at < capacity) rows[at] = sorted[real - 1];
  if (at == 0) starts[groups] = real;
}

__global__ void slots_by_entry(const int* order, const int* slots, int* out, i64 entries) {
  Index at = thread_index();
  if (at < entries) out[order[at]] = slots[at];
}

// The entries are (outer, length, inner), and the bags (outer, inner).
__global__ void bags_of(const int* owners, int* out, i64 entries, i64 length, i64 inner) {
  Index at = thread_index();
  if (at >= entries) return;
  unsigned entry = owners[at];
  out[at] = entry / unsigned(length * inner) * unsigned(inner) + entry % unsigned(inner);
}
