// The operators of ops/internal/finite.py. A comparison with NaN is false, so NaN is never within the limit.

template <class W>
__device__ void refuse_beyond(W value, double limit, i64* fault, i64 fault_kind) {
  if (!(value <= W(limit) && value >= -W(limit))) note_fault(fault, fault_kind, 0, 0);
}

// `rows` are those of a row_sparse array, or null. The values of its padding may be anything.
template <class T>
__global__ void check_finite(const T* values, const i64* rows, i64 count, i64 width, double limit, i64* fault,
                             i64 fault_kind) {
  i64 at = thread_number();
  if (at >= count || (rows && is_padding(rows, at / width))) return;
  refuse_beyond(Wide<T>(values[at]), limit, fault, fault_kind);
}

// A thread for each column of each entry.
template <class T>
__global__ void check_terms(const int* layout, const int* owners, const T* weights, const T* terms, i64 offset,
                            i64 stride, i64 width, double limit, i64* fault, i64 fault_kind) {
  GroupSums<T> sums{layout, owners, weights, terms + offset, stride};
  i64 entry = thread_number() / width, column = thread_number() % width;
  if (entry < sums.start(sums.count())) refuse_beyond(sums.term(entry, column), limit, fault, fault_kind);
}
