// Grouping a batch's entries by table row. The number of groups stays on the device: the groups from there up to
// `capacity` are empty and repeat the last row, so kernels may run over all of them.

// `numbers[at]` is the group of the sorted entry `at`, counting from 1. `indptr` is null for ids, which own themselves.
template <class Key>
__device__ void describe(i64 at, const Key* keys, const i64* indptr, const i64* order, const i64* numbers, i64* rows,
                         i64* starts, i64* slots, i64* owners, i64 entries, i64 batch_rows, i64 capacity) {
  i64 entry = order[at], group = numbers[at] - 1;
  slots[entry] = group;
  owners[at] = indptr ? count_below(indptr, batch_rows + 1, entry + 1) - 1 : entry;
  if (at == 0 || numbers[at - 1] == group) {
    rows[group] = keys[entry];
    starts[group] = at;
  }
  if (numbers[entries - 1] <= at && at < capacity) {
    rows[at] = keys[order[entries - 1]];
    starts[at] = entries;
  }
  if (at == 0) starts[capacity] = entries;
}

// ---- A large batch: these two go around a library sort and a library scan.

// 1 where a sorted entry starts a group, else 0.
template <class Key>
__global__ void mark_groups(const Key* keys, const i64* order, i64* marks, i64 entries) {
  i64 at = thread_number();
  if (at < entries) marks[at] = at == 0 || keys[order[at]] != keys[order[at - 1]];
}

template <class Key>
__global__ void describe_groups(const Key* keys, const i64* indptr, const i64* order, const i64* numbers, i64* rows,
                                i64* starts, i64* slots, i64* owners, i64 entries, i64 batch_rows, i64 capacity) {
  i64 at = thread_number();
  if (at >= entries) return;
  describe(at, keys, indptr, order, numbers, rows, starts, slots, owners, entries, batch_rows, capacity);
}

// ---- A small batch, where launches cost more than the work: one block does it all.

constexpr int ENTRY_BITS = 12, SMALL = 1 << ENTRY_BITS;

// A bitonic sort. `size` is a power of two.
__device__ inline void sort_in_block(i64* items, int size) {
  for (int run = 2; run <= size; run *= 2) {
    for (int gap = run / 2; gap; gap /= 2) {
      __syncthreads();
      for (int pair = threadIdx.x; pair < size / 2; pair += BLOCK) {
        int low = 2 * pair - (pair & (gap - 1));
        i64 a = items[low], b = items[low + gap];
        if ((a > b) == !(low & run)) items[low] = b, items[low + gap] = a;
      }
    }
  }
  __syncthreads();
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

template <class Key>
__global__ void group_in_block(const Key* keys, const i64* indptr, i64* order, i64* numbers, i64* rows, i64* starts,
                               i64* slots, i64* owners, i64 entries, i64 batch_rows, i64 capacity) {
  __shared__ i64 items[SMALL];  // the key, then the entry's number, which makes the sort stable
  int size = 1;
  while (size < entries) size *= 2;
  for (int at = threadIdx.x; at < size; at += BLOCK) {
    items[at] = at < entries ? i64(keys[at]) << ENTRY_BITS | at : 0x7fffffffffffffffll;
  }
  sort_in_block(items, size);

  auto starts_group = [&](int at) { return at == 0 || items[at] >> ENTRY_BITS != items[at - 1] >> ENTRY_BITS; };
  int share = (size + BLOCK - 1) / BLOCK, begin = threadIdx.x * share, end = lesser(begin + share, entries), groups = 0;
  for (int at = begin; at < end; ++at) groups += starts_group(at);
  groups = sum_before(groups);
  for (int at = begin; at < end; ++at) {
    order[at] = items[at] % SMALL;
    numbers[at] = groups += starts_group(at);
  }
  __syncthreads();
  for (int at = threadIdx.x; at < entries; at += BLOCK) {
    describe(at, keys, indptr, order, numbers, rows, starts, slots, owners, entries, batch_rows, capacity);
  }
}
