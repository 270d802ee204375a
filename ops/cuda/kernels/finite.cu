// The operators of ops/internal/finite.py. A comparison with NaN is false, so NaN is never within the limit.

template <class W>
__device__ void refuse_beyond(W value, double limit, i64* fault, i64 fault_kind) {
  if (!(value <= W(limit) && value >= -W(limit))) note_fault(fault, fault_kind, 0, 0);
}

// The larger of two magnitudes, or NaN if either is.
template <class W>
__device__ W larger(W a, W b) {
  return a > b || a != a ? a : b;
}

template <class W, int N>
__device__ W largest_in(Pack<W, N> pack) {
  W largest = 0;
#pragma unroll
  for (int i = 0; i < N; ++i) largest = larger(largest, W(fabs(pack[i])));
  return largest;
}

// `rows` are those of a row_sparse array, or null. The values of its padding may be anything.
template <class T, int N>
__global__ void check_finite(const T* values, const i64* rows, i64 count, i64 width, double limit, i64* fault,
                             i64 fault_kind) {
  i64 at = i64(thread_index()) * N;
  if (at >= count || (rows && is_padding(rows, thread_index() / Index(width / N)))) return;
  refuse_beyond(largest_in(load_wide<N>(values + at)), limit, fault, fault_kind);
}

// ---- The terms of sums by group. A bag's entries share a row of terms, so each row is read once, by a team.

template <class T, int N>
__global__ void largest_terms(const T* terms, i64 offset, i64 stride, i64 height, i64 width, i64 team, Wide<T>* out) {
  Index row = thread_index() / Index(team), member = threadIdx.x % unsigned(team);
  Index packs = row < height ? Index(width / N) : 0;
  Wide<T> largest = 0;
  for (Index pack = member; pack < packs; pack += Index(team)) {
    largest = larger(largest, largest_in(load_wide<N>(terms + row * stride + offset + i64(pack) * N)));
  }
  largest = team_reduce(largest, team, [](Wide<T> a, Wide<T> b) { return larger(a, b); });
  if (row < height && member == 0) out[row] = largest;
}

// A thread for each entry. A row that no entry owns, or only masked ones, may be anything.
template <class T>
__global__ void check_terms(const int* layout, const int* owners, const T* weights, i64 is_masked,
                            const Wide<T>* largest, double limit, i64* fault, i64 fault_kind) {
  Index entry = thread_index();
  if (entry >= layout[1 + layout[0]]) return;
  Wide<T> weight = weights ? Wide<T>(weights[entry]) : Wide<T>(1);
  if (!is_masked || weight != 0) refuse_beyond(largest[owners[entry]] * weight, limit, fault, fault_kind);
}
