// Choosing, gathering and scattering along the middle axis of (outer, size, inner), at (outer, k, inner) positions.

// The element of the larger array that element `at` of the smaller one stands for.
// If `shared`, all lines have the same k positions.
__device__ inline i64 element_at(i64 at, const i64* positions, i64 shared, i64 size, i64 k, i64 inner) {
  return (at / (k * inner) * size + positions[shared ? at / inner % k : at]) * inner + at % inner;
}

template <class T>
__global__ void take_along(const T* data, T* out, i64 count, const i64* positions, i64 shared, i64 size, i64 k,
                           i64 inner) {
  i64 at = thread_number();
  if (at < count) out[at] = data[element_at(at, positions, shared, size, k, inner)];
}

// A thread adds a whole line's terms, in order, so repeated positions need no atomics.
template <class T>
__global__ void scatter_along(const T* terms, T* out, i64 lines, const i64* positions, i64 shared, i64 size, i64 k,
                              i64 inner) {
  Line line(lines, k, inner, 1);
  for (i64 at = line.first; at < line.end; at += line.step) {
    deliver(out + element_at(at, positions, shared, size, k, inner), Wide<T>(terms[at]), true);
  }
}

// For long lines: the keys by which the terms are grouped instead.
__global__ void destinations(i64* keys, i64 count, const i64* positions, i64 shared, i64 size, i64 k, i64 inner) {
  i64 at = thread_number();
  if (at < count) keys[at] = element_at(at, positions, shared, size, k, inner);
}

// The positions of each line's first k elements in sorted order, found in k passes: for a small k.
template <class T>
__global__ void select_first(const T* data, i64* out, i64 lines, i64 length, i64 inner, i64 team, i64 k, i64 ascending) {
  Line line(lines, length, inner, team);
  auto less = [](Wide<T> a, Wide<T> b) { return a < b || (a == a && b != b); };  // NaN is the largest
  auto precedes = [&](i64 i, i64 j) {
    Wide<T> a = data[ascending ? i : j], b = data[ascending ? j : i];
    return less(a, b) || (!less(b, a) && i < j);
  };
  auto earlier = [&](i64 i, i64 j) { return j < 0 || (i >= 0 && precedes(i, j)) ? i : j; };  // -1 is no element

  i64 last = -1;
  for (i64 rank = 0; rank < k; ++rank) {
    i64 best = -1;
    for (i64 at = line.first; at < line.end; at += line.step) {
      if (last < 0 || precedes(last, at)) best = earlier(best, at);
    }
    last = team_reduce(best, team, earlier);
    if (line.number < lines && threadIdx.x % team == 0) {
      out[(line.number / inner * k + rank) * inner + line.number % inner] = (last - line.start) / inner;
    }
  }
}
