// Top-k search. A tile of `scores` has a row for each query, and a column for each of `width` items from `first` on.

// A block adds one query's row of a product of two CSR matrices. It takes the terms in order, so the bits repeat.
template <class T, class Term, class Item>
__global__ void add_products(T* scores, i64 first, i64 width, const i64* indptr, const Term* terms, const T* factors,
                             const i64* term_starts, const Item* items, const T* values) {
  i64 query = blockIdx.x;
  for (i64 entry = indptr[query]; entry < indptr[query + 1]; ++entry) {
    for (i64 at = term_starts[terms[entry]] + threadIdx.x; at < term_starts[terms[entry] + 1]; at += BLOCK) {
      i64 column = items[at] - first;
      if (column >= width) break;
      if (column >= 0) scores[query * width + column] += factors[entry] * values[at];
    }
    __syncthreads();
  }
}

template <class T>
__global__ void exclude_items(T* scores, i64 first, i64 width, i64 queries, const i64* indptr, const i64* items) {
  i64 query = thread_index() / WARP;
  if (query >= queries) return;
  for (i64 at = indptr[query] + threadIdx.x % WARP; at < indptr[query + 1]; at += WARP) {
    if (items[at] >= first && items[at] < first + width) scores[query * width + items[at] - first] = -infinity();
  }
}

template <class T>
__device__ bool is_better(T score, i64 id, T other_score, i64 other_id) {
  return score > other_score || (score == other_score && id < other_id);
}

// Each row is cut into `parts`, and a block keeps the k best of one part in a sorted list. The scores that beat its last
// are collected, and merged with it by counting how many come before each. With `ids`, those name the columns.
template <class T>
__global__ void keep_best(const T* scores, const i64* ids, i64 first, i64 width, i64 parts, i64 k, T* all_best,
                          i64* all_best_ids, T* all_merged, i64* all_merged_ids) {
  constexpr int READS = 4, ROUND = READS * BLOCK;
  __shared__ T new_scores[ROUND];
  __shared__ i64 new_ids[ROUND];
  __shared__ unsigned collected;
  i64 list = blockIdx.x * k, row = blockIdx.x / unsigned(parts) * width, stretch = (width + parts - 1) / parts;
  i64 begin = blockIdx.x % unsigned(parts) * stretch, end = lesser(begin + stretch, width);
  T *best = all_best + list, *merged = all_merged + list;
  i64 *best_ids = all_best_ids + list, *merged_ids = all_merged_ids + list;
  if (threadIdx.x == 0) collected = 0;
  __syncthreads();
  unsigned earlier = 0;  // collected in the rounds before
  for (; begin < end; begin += ROUND) {
    T bar = best[k - 1];
    i64 bar_id = best_ids[k - 1];  // -1 in an empty place, so that a score of -inf never enters
#pragma unroll
    for (int read = 0; read < READS; ++read) {
      i64 column = begin + read * BLOCK + threadIdx.x;
      if (column >= end) continue;
      T score = scores[row + column];
      i64 id = ids ? ids[row + column] : first + column;
      if (!is_better(score, id, bar, bar_id)) continue;
      unsigned place = atomicAdd(&collected, 1u) - earlier;
      new_scores[place] = score;
      new_ids[place] = id;
    }
    __syncthreads();
    unsigned count = collected - earlier;
    earlier += count;
    for (i64 at = threadIdx.x; count && at < count + k; at += BLOCK) {
      bool is_new = at < count;
      T score = is_new ? new_scores[at] : best[at - count];
      i64 id = is_new ? new_ids[at] : best_ids[at - count], rank = is_new ? 0 : at - count;
      for (i64 high = is_new ? k : 0; rank < high;) {
        i64 middle = (rank + high) / 2;
        if (is_better(best[middle], best_ids[middle], score, id)) rank = middle + 1;
        else high = middle;
      }
      for (unsigned other = 0; other < count && rank < k; ++other) {
        rank += is_better(new_scores[other], new_ids[other], score, id);
      }
      if (rank < k) {
        merged[rank] = score;
        merged_ids[rank] = id;
      }
    }
    __syncthreads();
    if (!count) continue;
    for (i64 at = threadIdx.x; at < k; at += BLOCK) {
      best[at] = merged[at];
      best_ids[at] = merged_ids[at];
    }
    __syncthreads();
  }
}
