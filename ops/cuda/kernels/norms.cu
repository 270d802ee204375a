// BatchNorm's statistics, and sums of squares.

// `x` is (outer, channels, inner), and `sums` is (parts, channels, inner, 2). A deviation is from the channel's first
// value, so that one pass gives the variance without cancelling a large mean.
template <class T>
__global__ void sum_deviations(const T* x, i64 outer, i64 channels, i64 inner, i64 parts, double* sums) {
  Index at = thread_index(), width = channels * inner;
  if (at >= parts * width) return;
  Index column = at % width;
  double first = Wide<T>(x[column - column % Index(inner)]), sum = 0, squares = 0;
#pragma unroll 4
  for (Index row = at / width; row < Index(outer); row += Index(parts)) {
    double deviation = double(Wide<T>(x[row * width + column])) - first;
    sum += deviation;
    squares += deviation * deviation;
  }
  sums[2 * i64(at)] = sum;
  sums[2 * i64(at) + 1] = squares;
}

// A team for each channel. Without `sums` it gives the moving statistics. `fixed_gamma`, if there is one, is set to 1.
template <class T, class Statistic>
__global__ void finish_statistics(const T* x, i64 outer, i64 channels, i64 inner, i64 parts, const double* sums,
                                  i64 team, const Statistic* moving_mean, const Statistic* moving_var,
                                  Statistic* fixed_gamma, Statistic* mean, Statistic* var) {
  Index channel = thread_index() / Index(team), member = threadIdx.x % Index(team);
  Index terms = sums && channel < channels ? parts * inner : 0;
  double sum = 0, squares = 0;
  for (Index term = member; term < terms; term += team) {
    i64 at = (term / Index(inner) * channels + channel) * inner + term % Index(inner);
    sum += sums[2 * at];
    squares += sums[2 * at + 1];
  }
  sum = team_sum(sum, team);
  squares = team_sum(squares, team);
  if (member || channel >= channels) return;
  if (fixed_gamma) fixed_gamma[channel] = 1;
  if (!sums) {
    mean[channel] = moving_mean[channel];
    var[channel] = moving_var[channel];
    return;
  }
  double count = outer * inner, shift = sum / count, variance = squares / count - shift * shift;
  mean[channel] = double(Wide<T>(x[channel * inner])) + shift;
  var[channel] = variance < 0 ? 0 : variance;
}

// Each of `blocks` blocks gives one sum. With `rows`, the values are rows of `width`, and the padding is left out.
template <class T>
__global__ void sum_squares(const T* values, const i64* rows, i64 count, i64 width, i64 blocks, double* sums) {
  double sum = 0;
#pragma unroll 4
  for (Index at = thread_index(); at < Index(count); at += Index(blocks) * BLOCK) {
    if (rows && is_padding(rows, at / Index(width))) continue;
    double value = Wide<T>(values[at]);
    sum += value * value;
  }
  sum = team_sum(sum, BLOCK);
  if (threadIdx.x == 0) sums[blockIdx.x] = sum;
}

__global__ void total_in_units(const double* sums, i64 count, double unit, double* out) {
  double sum = 0;
  for (i64 at = threadIdx.x; at < count; at += BLOCK) sum += sums[at];
  sum = team_sum(sum, BLOCK);
  if (threadIdx.x == 0) *out = sum / unit / unit;
}
