// An optimizer's step, from two generated formulas over the arguments that update_rule.py lists: `Formula` gives the
// new weight and states, and `RowTerm` is what a row-wise rule averages over a row.

enum Argument { WEIGHT, GRAD, LR, WD, RESCALE_GRAD, ROW_MEAN, FIRST_STATE };

// A team takes each of `count` rows: the gradient's if `lazy`, else the weight's. A row-wise rule has one value a row
// in each state. Nothing changes while `fault` holds something that the user has not been told of.
// With a `layout`, the gradient is never stored: each of its rows is summed here, as a group's total.
// `squares` is null unless the step is clipped: see `clipping_factor`.
// The row `skipped` may be named many times, and is left alone.
template <class T, class Grad, int ROWWISE, class... States>
__global__ void update(T* weight, const Grad* grad, const i64* grad_rows, i64 grad_count, i64 lazy, i64 count, i64 width,
                       i64 team, i64 skipped, const double* rates, const double* squares,
                       Constants<Formula, T> constants,
                       Constants<RowTerm, T> row_constants, const i64* fault, const int* layout, const int* owners,
                       const Grad* weights, const Grad* terms, i64 offset, i64 stride, const Wide<Grad>* chunk_sums,
                       States*... states) {
  using W = Wide<T>;
  GroupSums<Grad> sums{layout, owners, weights, terms + offset, stride, chunk_sums, width};
  if (*fault) return;
  i64 item = thread_number() / team, member = threadIdx.x % team, row = item, place = item;
  bool exists = item < count && !(lazy && grad_rows && is_padding(grad_rows, item));
  if (exists && lazy && grad_rows) row = grad_rows[item];
  exists = exists && row != skipped;
  if (exists && !lazy) place = place_of(row, grad_rows, grad_count);
  i64 end = exists ? width : 0;

  double factor = squares ? 1 / fmax(fabs(rates[2]) * sqrt(*squares), 1.0) : 1;
  W x[FIRST_STATE + sizeof...(States)] = {0, 0, W(rates[0]), W(rates[1]), W(rates[2] * factor)};
  W y[1 + sizeof...(States)] = {};
  auto load = [&](i64 column) {
    x[WEIGHT] = weight[row * width + column];
    x[GRAD] = place < 0 ? W(0) :
              W(Wide<Grad>(layout ? Grad(sums.total(place, column)) : grad[place * width + column]));
  };
  auto load_states = [&](i64 at) {
    int i = FIRST_STATE;
    ((x[i++] = Wide<States>(states[at])), ...);
  };
  auto store_states = [&](i64 at) {
    int i = 1;
    ((states[at] = States(Wide<States>(y[i++]))), ...);
  };

  if constexpr (ROWWISE) {
    if (exists) load_states(row);
    W total = 0, term;
    for (i64 column = member; column < end; column += team) {
      load(column);
      RowTerm::evaluate(x, row_constants.values, &term);
      total += term;
    }
    x[ROW_MEAN] = team_sum(total, team) / width;
    __syncwarp();  // every member has read the states before one writes them
  }
  for (i64 column = member; column < end; column += team) {
    load(column);
    if constexpr (!ROWWISE) load_states(row * width + column);
    Formula::evaluate(x, constants.values, y);
    weight[row * width + column] = T(y[0]);
    if (!ROWWISE || column == 0) store_states(ROWWISE ? row : row * width + column);
  }
}
