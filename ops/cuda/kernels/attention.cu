// Attention and its gradients. A warp takes one head of one token, and meets the other side's tokens 32 at a time:
// each lane first scores one of those, and then sums some of the columns. No atomics are used.

// With `bounds` the sequences are histories that lie end to end. Otherwise they are padded, and may have a `mask`.
template <class T>
struct Sequences {
  const i64* bounds;
  const T* mask;
  i64 count, query_steps, key_steps, causal;

  __device__ i64 of(i64 token, i64 steps) const {
    return bounds ? count_below(bounds + 1, count - 1, token + 1) : token / steps;
  }
  __device__ i64 start(i64 sequence, i64 steps) const { return bounds ? bounds[sequence] : sequence * steps; }
  __device__ bool is_real(i64 key) const { return !mask || mask[key] != 0; }

  __device__ void keys_of(i64 query, i64& first, i64& end) const {
    i64 sequence = of(query, query_steps);
    first = start(sequence, key_steps);
    end = causal ? query + 1 : start(sequence + 1, key_steps);
  }
  __device__ void queries_of(i64 key, i64& first, i64& end) const {
    i64 sequence = of(key, key_steps);
    first = causal ? key : start(sequence, query_steps);
    end = is_real(key) ? start(sequence + 1, query_steps) : first;
  }
};

template <class T>
__device__ T dot_product(const T* a, const T* b, i64 length) {
  T sum = 0;
  for (i64 at = 0; at < length; ++at) sum += a[at] * b[at];
  return sum;
}

template <class T>
__device__ void clear_row(T* out, i64 width) {
  for (i64 column = threadIdx.x % WARP; column < width; column += WARP) out[column] = 0;
}

// out = out * kept + the sum over the lanes that `are_used` of each one's `weight` times its row. Rows are `step` apart.
template <class T>
__device__ void add_weighted_rows(T* out, T kept, T weight, unsigned are_used, const T* rows, i64 step, i64 width) {
  for (i64 left = 0; left < width; left += WARP) {
    i64 column = left + threadIdx.x % WARP;
    T sum = column < width ? out[column] * kept : T(0);
    for (int lane = 0; lane < WARP && are_used >> lane; ++lane) {
      T factor = __shfl_sync(ALL_LANES, weight, lane);
      if (column < width && are_used >> lane & 1) sum += factor * rows[lane * step + column];
    }
    if (column < width) out[column] = sum;
  }
}

// A `row` is one head of one token. The sums so far are kept relative to the largest score so far.
template <class T>
__global__ void attention(const T* query, const T* key, const T* value, const i64* bounds, const T* mask, i64 count,
                          i64 query_steps, i64 key_steps, i64 causal, i64 heads, i64 depth, i64 width, double scale,
                          i64 rows, T* out, T* log_totals) {
  i64 row = thread_number() / WARP, lane = threadIdx.x % WARP, first, end;
  if (row >= rows) return;
  Sequences<T> sequences{bounds, mask, count, query_steps, key_steps, causal};
  sequences.keys_of(row / heads, first, end);
  T peak = -infinity(), total = 0;
  out += row * width;
  clear_row(out, width);
  for (; first < end; first += WARP) {
    i64 first_row = first * heads + row % heads, other = first_row + lane * heads;
    bool is_used = first + lane < end && sequences.is_real(first + lane);
    T score = is_used ? dot_product(query + row * depth, key + other * depth, depth) * T(scale) : T(-infinity());
    T higher = fmax(peak, team_reduce(score, WARP, [](T a, T b) { return fmax(a, b); }));
    T base = higher > -infinity() ? higher : T(0), kept = exp(peak - base), power = exp(score - base);
    peak = higher;
    total = total * kept + team_sum(power, WARP);
    unsigned are_used = __ballot_sync(ALL_LANES, is_used);
    add_weighted_rows(out, kept, power, are_used, value + first_row * width, heads * width, width);
  }
  if (total == 0) peak = 0, total = 1;  // it sees no key
  for (i64 column = lane; column < width; column += WARP) out[column] /= total;
  if (lane == 0) log_totals[row] = peak + log(total);
}

// The first `query_rows` warps sum a query's gradient over its keys. The others sum a key's and a value's over queries.
template <class T>
__global__ void attention_backward(const T* grad, const T* log_totals, const T* means, const T* query, const T* key,
                                   const T* value, const i64* bounds, const T* mask, i64 count, i64 query_steps,
                                   i64 key_steps, i64 causal, i64 heads, i64 depth, i64 width, double scale,
                                   i64 query_rows, i64 key_rows, T* of_query, T* of_key, T* of_value) {
  i64 row = thread_number() / WARP, lane = threadIdx.x % WARP, first, end;
  if (row >= query_rows + key_rows) return;
  Sequences<T> sequences{bounds, mask, count, query_steps, key_steps, causal};
  bool is_query = row < query_rows;
  if (is_query) {
    sequences.keys_of(row / heads, first, end);
  } else {
    row -= query_rows;
    sequences.queries_of(row / heads, first, end);
    clear_row(of_value + row * width, width);
  }
  T* out = (is_query ? of_query : of_key) + row * depth;
  clear_row(out, depth);
  for (; first < end; first += WARP) {
    i64 first_row = first * heads + row % heads, other = first_row + lane * heads;
    i64 asking = is_query ? row : other, asked = is_query ? other : row;
    bool is_used = first + lane < end && (!is_query || sequences.is_real(first + lane));
    T weight = 0, slope = 0;
    if (is_used) {
      weight = exp(dot_product(query + asking * depth, key + asked * depth, depth) * T(scale) - log_totals[asking]);
      slope = weight * (dot_product(grad + asking * width, value + asked * width, width) - means[asking]) * T(scale);
    }
    unsigned are_used = __ballot_sync(ALL_LANES, is_used);
    add_weighted_rows(out, T(1), slope, are_used, (is_query ? key : query) + first_row * depth, heads * depth, depth);
    if (!is_query) {
      add_weighted_rows(of_value + row * width, T(1), weight, are_used, grad + first_row * width, heads * width, width);
    }
  }
}
