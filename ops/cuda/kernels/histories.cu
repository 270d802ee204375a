// Histories that lie end to end: see internal/histories.py. A bad offset is noted in `fault`. Later kernels run before
// the host learns of it, so what this writes is in range whatever the offsets are.

__device__ inline i64 bound_of(const i64* offsets, i64 histories, i64 tokens, i64 history) {
  if (history == histories) return tokens;
  return history == 0 || offsets[history] < 0 ? 0 : lesser(offsets[history], tokens);
}

__global__ void locate_tokens(const i64* offsets, i64 histories, i64 tokens, i64* bounds, i64* numbers, i64* before,
                              i64* after, i64* fault, i64 fault_kind) {
  i64 at = thread_number();
  if (at <= histories) bounds[at] = bound_of(offsets, histories, tokens, at);
  if (at < histories && (at ? offsets[at] < offsets[at - 1] || offsets[at] > tokens : offsets[0] != 0)) {
    note_fault(fault, fault_kind, at, offsets[at]);
  }
  if (at >= tokens) return;
  i64 history = count_below(offsets + 1, histories - 1, at + 1);
  numbers[at] = history;
  before[at] = at - bound_of(offsets, histories, tokens, history);
  after[at] = bound_of(offsets, histories, tokens, history + 1) - 1 - at;
}
