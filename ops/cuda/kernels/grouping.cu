// Grouping a batch's entries by table row, with a stable merge sort. The number of groups stays on the device.
//
// `indptr` is null for ids. With it, the entries from `indptr[batch_rows]` on are padding, and belong to no group.

constexpr int TILE = 2048;

__device__ inline i64 real_entries(const i64* indptr, i64 batch_rows, i64 entries) {
  return indptr ? indptr[batch_rows] : entries;
}

// Each block sorts one tile, with a bitonic network. `order` gets each sorted key's entry.
template <class Key>
__global__ void sort_tiles(const i64* indptr, i64 batch_rows, i64 entries, const Key* keys, i64* sorted, int* order) {
  __shared__ i64 tile[TILE];
  __shared__ int origins[TILE];
  i64 begin = i64(blockIdx.x) * TILE, count = lesser(real_entries(indptr, batch_rows, entries) - begin, TILE);
  int size = 1;
  while (size < count) size *= 2;
  for (int at = threadIdx.x; at < size; at += BLOCK) {
    tile[at] = at < count ? i64(keys[begin + at]) : 0x7fffffffffffffffll;
    origins[at] = at;
  }
  for (int run = 2; run <= size; run *= 2) {
    for (int gap = run / 2; gap; gap /= 2) {
      __syncthreads();
      for (int pair = threadIdx.x; pair < size / 2; pair += BLOCK) {
        int low = 2 * pair - (pair & (gap - 1)), high = low + gap, i = origins[low], j = origins[high];
        i64 a = tile[low], b = tile[high];
        if ((a > b || (a == b && i > j)) == !(low & run)) tile[low] = b, tile[high] = a, origins[low] = j, origins[high] = i;
      }
    }
  }
  __syncthreads();  // the tile is sorted
  for (int at = threadIdx.x; at < count; at += BLOCK) {
    sorted[begin + at] = tile[at];
    order[begin + at] = begin + origins[at];
  }
}

// Merges pairs of sorted runs. A key moves up by the number of keys in the other run that go before it.
__global__ void merge_runs(const i64* indptr, i64 batch_rows, i64 entries, i64 run, const i64* sorted, const int* order,
                           i64* merged, int* merged_order) {
  i64 at = thread_number(), real = real_entries(indptr, batch_rows, entries);
  if (at >= real) return;
  i64 is_second = (at & run) != 0, other = (at & -run) ^ run, key = sorted[at];
  i64 place = (at & ~run) + count_below(sorted + other, lesser(real - other, run), key + is_second);
  merged[place] = key;
  merged_order[place] = order[at];
}

__device__ inline int starts_group(const i64* sorted, i64 at, i64 real) {
  return at < real && (at == 0 || sorted[at] != sorted[at - 1]);
}

// The sum of the values of the block's earlier threads.
__device__ inline int sum_before(int value) {
  __shared__ int of_warp[BLOCK / WARP];
  int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP, running = value;
  for (int distance = 1; distance < WARP; distance *= 2) {
    int earlier = __shfl_up_sync(ALL_LANES, running, distance);
    if (lane >= distance) running += earlier;
  }
  if (lane == WARP - 1) of_warp[warp] = running;
  __syncthreads();
  while (warp--) running += of_warp[warp];
  return running - value;
}

// How many groups start among each block's entries.
__global__ void count_groups(const i64* indptr, i64 batch_rows, i64 entries, const i64* sorted, int* counts) {
  int count = team_sum(starts_group(sorted, thread_number(), real_entries(indptr, batch_rows, entries)), BLOCK);
  if (threadIdx.x == 0) counts[blockIdx.x] = count;
}

// One block replaces each count with the sum of those before it, and puts the total after them.
__global__ void sum_counts(int* counts, i64 length) {
  i64 share = (length + BLOCK - 1) / BLOCK, begin = threadIdx.x * share, end = lesser(begin + share, length);
  int total = 0;
  for (i64 at = begin; at < end; ++at) total += counts[at];
  total = sum_before(total);
  for (i64 at = begin; at < end; ++at) {
    int count = counts[at];
    counts[at] = total;
    total += count;
  }
  if (threadIdx.x == BLOCK - 1) counts[length] = total;
}

// `rows` is padded to `capacity` with the last row. If it is null, an entry's slot is its key and not its group.
// `layout` is as `GroupSums` reads it.
__global__ void describe_groups(const i64* indptr, i64 batch_rows, i64 entries, const i64* sorted, const int* origins,
                                const int* groups_before, i64 capacity, i64* rows, int* layout, int* order, int* owners,
                                int* slots) {
  i64 at = thread_number(), real = real_entries(indptr, batch_rows, entries);
  int is_first = starts_group(sorted, at, real), groups = groups_before[(entries + BLOCK - 1) / BLOCK];
  int group = groups_before[blockIdx.x] + sum_before(is_first) + is_first - 1, *starts = layout + 1;
  if (at < real) {
    i64 entry = order[at] = origins[at];
    owners[at] = indptr ? count_below(indptr, batch_rows + 1, entry + 1) - 1 : entry;
    slots[at] = rows ? group : sorted[at];
  } else if (at < entries) {
    order[at] = at, owners[at] = slots[at] = 0;
  }
  if (is_first) starts[group] = at;
  if (is_first && rows) rows[group] = sorted[at];
  if (groups <= at && at < capacity) rows[at] = sorted[real - 1];
  if (at == 0) layout[0] = groups, starts[groups] = real;
}

__global__ void slots_by_entry(const int* order, const int* slots, int* out, i64 entries) {
  i64 at = thread_number();
  if (at < entries) out[order[at]] = slots[at];
}
