// An optimizer's step, from two generated formulas over the arguments that update_rule.py lists: `Formula` gives the
// new weight and states, and `RowTerm` is what a row-wise rule averages over a row.

enum Argument { WEIGHT, GRAD, LR, WD, RESCALE_GRAD, ROW_MEAN, FIRST_STATE };

// The `teams` teams take `count` rows in turn: the gradient's if `lazy`, else the weight's. They fill whole blocks.
// A team's members take a row's packs in turn.
// A row-wise rule has one value a row in each state.
// Nothing changes while `fault` holds something that the user has not been told of.
// With a `layout`, the gradient is never stored: each of its rows is summed here, as a group's total.
// `squares` is null unless the step is clipped: see `clipping_factor`.
// The row `skipped` may be named many times, and is left alone.
template <class T, class Grad, int N, int ROWWISE, class... States>
__global__ void update(T* weight, const Grad* grad, const i64* grad_rows, i64 grad_count, i64 lazy, i64 count, i64 width,
                       i64 team, i64 teams, i64 skipped, const double* rates, const double* squares,
                       Constants<Formula, T> constants, Constants<RowTerm, T> row_constants, const i64* fault,
                       const int* layout, const int* owners, const Grad* weights, i64 is_masked, const Grad* terms,
                       i64 offset, i64 stride, const Wide<Grad>* heads, i64 entries, States*... states) {
  using W = Wide<T>;
  constexpr int STATES = sizeof...(States), STATE_N = ROWWISE ? 1 : N;
  GroupSums<Grad, N> sums{layout, owners, weights, is_masked, terms + offset, stride, heads, entries, width};
  if (*fault) return;
  Index member = threadIdx.x % unsigned(team);
  if (layout && lazy) count = sums.count();
  i64 row, place;

  double factor = squares ? 1 / fmax(fabs(rates[2]) * sqrt(*squares), 1.0) : 1;
  W x[FIRST_STATE + STATES] = {0, 0, W(rates[0]), W(rates[1]), W(rates[2] * factor)};
  Pack<W, N> old_weight, gradient;
  Pack<W, STATE_N> old_states[STATES + 1];
  auto load_states = [&](i64 at) {
    int state = 0;
    ((old_states[state++] = converted<W>(load<STATE_N>(states + at))), ...);
  };
  // The loads that need no sum come first, so that they travel while it is taken.
  auto load_pack = [&](i64 column) {
    old_weight = load_wide<N>(weight + row * width + column);
    if constexpr (!ROWWISE) load_states(row * width + column);
    if (place < 0) gradient = {};
    else if (layout) gradient = converted<W>(converted<Grad>(sums.total(place, column)));
    else gradient = converted<W>(load<N>(grad + place * width + column));
  };
  auto take_arguments = [&](int i) {
    x[WEIGHT] = old_weight[i], x[GRAD] = gradient[i];
#pragma unroll
    for (int state = 0; state < STATES; ++state) x[FIRST_STATE + state] = old_states[state][i % STATE_N];
  };

  // The threads of a block all take the same number of turns, as the shuffles need.
  i64 own = threadIdx.x / unsigned(team);
#pragma unroll 1
  for (i64 item = thread_index() / Index(team); item - own < count; item += teams) {
    bool exists = item < count && !(lazy && grad_rows && is_padding(grad_rows, item));
    row = exists && lazy && grad_rows ? grad_rows[item] : item;
    exists = exists && row != skipped;
    place = exists && !lazy ? place_of(row, grad_rows, grad_count) : item;
    Index packs = exists ? Index(width / N) : 0;

    if constexpr (ROWWISE) {
      if (exists) load_states(row);
      W total = 0, term;
      for (Index pack = member; pack < packs; pack += Index(team)) {
        load_pack(i64(pack) * N);
#pragma unroll
        for (int i = 0; i < N; ++i) {
          take_arguments(i);
          RowTerm::evaluate(x, row_constants.values, &term);
          total += term;
        }
      }
      x[ROW_MEAN] = team_sum(total, team) / W(width);
      __syncwarp();  // every member has read the states before one writes them
    }
#pragma unroll 1
    for (Index pack = member; pack < packs; pack += Index(team)) {
      i64 column = i64(pack) * N;
      if (!ROWWISE || packs > team) load_pack(column);  // otherwise this member still holds its only pack
      Pack<W, N> new_weight;
      Pack<W, STATE_N> new_states[STATES + 1];
#pragma unroll
      for (int i = 0; i < N; ++i) {
        W y[1 + STATES];
        take_arguments(i);
        Formula::evaluate(x, constants.values, y);
        new_weight[i] = y[0];
#pragma unroll
        for (int state = 0; state < STATES; ++state) new_states[state][i % STATE_N] = y[1 + state];
      }
      store(weight + row * width + column, converted<T>(new_weight));
      if (!ROWWISE || pack == 0) {
        i64 at = ROWWISE ? row : row * width + column;
        int state = 0;
        (store(states + at, converted<States>(new_states[state++])), ...);
      }
    }
  }
}
