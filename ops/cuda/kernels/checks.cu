// Checking labels and sample weights: see `require` in internal/checks.py. A refused value is noted in `fault`.

template <class T>
__global__ void check_values(const T* values, i64 count, double low, double high, i64 classes, double ignored,
                             const T* weights, i64 values_a_weight, i64* fault, i64 fault_kind) {
  Index at = thread_index();
  if (at >= count) return;
  double value = values[at];
  bool is_allowed = classes ? value >= 0 && value < classes && value == floor(value) : value >= low && value <= high;
  if (is_allowed || value == ignored || (values_a_weight && weights[at / Index(values_a_weight)] == 0)) return;
  note_fault(fault, fault_kind, __double_as_longlong(value), classes);
}
