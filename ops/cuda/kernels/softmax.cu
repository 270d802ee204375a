// Softmax and its logarithm. A team takes each line.

template <class T>
__global__ void softmax(const T* x, T* out, i64 lines, i64 length, i64 inner, i64 team, double factor, i64 is_log,
                        i64 add) {
  using W = Wide<T>;
  Line line(lines, length, inner, team);
  W scale = factor, top = -infinity(), total = 0;

  for (i64 at = line.first; at < line.end; at += line.step) top = fmax(top, W(x[at]) * scale);
  top = team_reduce(top, team, [](W a, W b) { return fmax(a, b); });
  for (i64 at = line.first; at < line.end; at += line.step) total += exp(W(x[at]) * scale - top);
  total = team_sum(total, team);

  W log_total = log(total);
  for (i64 at = line.first; at < line.end; at += line.step) {
    W shifted = W(x[at]) * scale - top;
    deliver(out + at, is_log ? shifted - log_total : exp(shifted) / total, add);
  }
}

// `y` is the forward result.
template <class T>
__global__ void softmax_backward(const T* head, const T* y, T* out, i64 lines, i64 length, i64 inner, i64 team,
                                 double factor, i64 is_log, i64 add) {
  using W = Wide<T>;
  Line line(lines, length, inner, team);
  W scale = factor, total = 0;

  for (i64 at = line.first; at < line.end; at += line.step) total += is_log ? W(head[at]) : W(head[at]) * W(y[at]);
  total = team_sum(total, team);

  for (i64 at = line.first; at < line.end; at += line.step) {
    W gradient = is_log ? W(head[at]) - exp(W(y[at])) * total : W(y[at]) * (W(head[at]) - total);
    deliver(out + at, gradient * scale, add);
  }
}
