// The operators of ops/internal/segments.py. No atomics are used, so the same input gives the same bits.

// A team's column of one segment. A spare team has no places, but joins in shuffles.
template <class I>
struct Segment {
  const I* order;  // null if the entries come segment by segment
  i64 item, column, width, step, first = 0, end = 0;
  bool is_leader = false, is_empty = true;

  __device__ Segment(const i64* starts, const I* order, i64 count, i64 width, i64 team)
      : order(order), item(thread_index() / Index(team)), width(width), step(team) {
    Index number = Index(item) / Index(width);
    column = item - number * width;
    if (number >= count) return;
    i64 start = starts[number], member = threadIdx.x % unsigned(team);
    first = start + member, end = starts[number + 1];
    is_leader = member == 0, is_empty = start == end;
  }

  __device__ i64 entry(i64 place) const { return order ? i64(order[place]) : place; }
  __device__ i64 element(i64 place) const { return entry(place) * width + column; }
};

// Unlike fmax, it passes a NaN on.
template <class T>
__device__ T larger(T a, T b) { return a > b || a != a ? a : b; }

template <class T, class I>
__device__ T peak_of(const Segment<I>& segment, const T* data) {
  T peak = -infinity();
  for (i64 at = segment.first; at < segment.end; at += segment.step) peak = larger(peak, data[segment.element(at)]);
  return team_reduce(peak, segment.step, [](T a, T b) { return larger(a, b); });
}

template <class T, class I>
__global__ void reduce_segments(const i64* starts, const I* order, const T* data, T* out, i64 count, i64 width,
                                i64 team, i64 largest) {
  Segment<I> segment(starts, order, count, width, team);
  double result = 0;
  if (largest) {
    result = peak_of(segment, data);
  } else {
    for (i64 at = segment.first; at < segment.end; at += team) result += data[segment.element(at)];
    result = team_sum(result, team);
  }
  if (segment.is_leader) out[segment.item] = segment.is_empty ? 0 : result;
}

template <class T, class I>
__global__ void softmax_segments(const i64* starts, const I* order, const T* scores, T* out, i64 count, i64 width,
                                 i64 team) {
  Segment<I> segment(starts, order, count, width, team);
  T peak = peak_of(segment, scores);
  double total = 0;
  for (i64 at = segment.first; at < segment.end; at += team) total += exp(scores[segment.element(at)] - peak);
  total = team_sum(total, team);
  for (i64 at = segment.first; at < segment.end; at += team) {
    out[segment.element(at)] = exp(scores[segment.element(at)] - peak) / T(total);
  }
}

template <class T, class I>
__global__ void softmax_segments_backward(const i64* starts, const I* order, const T* head, const T* y, T* out,
                                          i64 count, i64 width, i64 team) {
  Segment<I> segment(starts, order, count, width, team);
  double total = 0;
  for (i64 at = segment.first; at < segment.end; at += team) total += head[segment.element(at)] * y[segment.element(at)];
  total = team_sum(total, team);
  for (i64 at = segment.first; at < segment.end; at += team) {
    i64 here = segment.element(at);
    out[here] = y[here] * (head[here] - T(total));
  }
}

// Here a column is a pack, which lies within one head.
template <class T, class I, int N>
__global__ void weighted_sums(const i64* starts, const I* index, const T* weights, const T* table, const i64* order,
                              T* out, i64 count, i64 packs, i64 team, i64 heads) {
  Segment<i64> segment(starts, order, count, packs, team);
  Index head = Index(segment.column) / (Index(packs) / Index(heads));
  Pack<T, N> total = {};
  for (i64 at = segment.first; at < segment.end; at += team) {
    Pack<T, N> row = load<N>(table + (index[at] * packs + segment.column) * N);
    add_weighted(total, row, weights[segment.entry(at) * heads + head], false);
  }
#pragma unroll
  for (int i = 0; i < N; ++i) total[i] = team_sum(total[i], team);
  if (segment.is_leader) store(out + segment.item * N, total);
}

// The next two divide the entries among the threads, so a long segment does not hold them up.

__device__ inline i64 segment_at(const i64* starts, i64 count, i64 place) {
  return count_below(starts, count + 1, place + 1) - 1;
}

template <class T, class I, int N>
__global__ void take_for_entries(const i64* starts, const I* index, const T* data, T* out, i64 count, i64 entries,
                                 i64 width, i64 ordered, i64 by_column) {
  PackPlace<N> place(width);
  if (place.row >= entries) return;
  i64 source = by_column ? i64(index[place.row]) : segment_at(starts, count, place.row);
  i64 target = ordered ? i64(index[place.row]) : i64(place.row);
  store(out + target * width + place.column, load<N>(data + source * width + place.column));
}

template <class T, class I, int N>
__global__ void entry_products(const i64* starts, const I* index, const T* lhs, const T* rhs, T* out, i64 count,
                               i64 entries, i64 heads, i64 width, i64 team) {
  Index item = thread_index() / Index(team), entry = item / Index(heads), head = item - entry * Index(heads);
  unsigned member = threadIdx.x % unsigned(team);
  T total = 0;
  if (entry < entries) {
    const T* own = lhs + (segment_at(starts, count, entry) * heads + head) * width;
    const T* other = rhs + (index[entry] * heads + head) * width;
    for (i64 at = member * N; at < width; at += team * N) {
      Pack<T, N> a = load<N>(own + at), b = load<N>(other + at);
#pragma unroll
      for (int i = 0; i < N; ++i) total += a[i] * b[i];
    }
  }
  total = team_sum(total, team);
  if (entry < entries && member == 0) out[item] = total;
}
