// A generated `Formula` over broadcast inputs, and its sum over some axes, which undoes a broadcast.
//
// The domain's last axis is counted in packs of N. Bit i of `spread` is set if input i is broadcast along that axis.

// Some axes of the formula's domain, outermost first, and each input's stride along them.
template <int RANK, int INPUTS>
struct Axes {
  i64 sizes[RANK], strides[INPUTS ? INPUTS : 1][RANK];

  // Moves each input's offset by `at` places along these axes.
  __device__ void advance(Index at, Index* offsets) const {
#pragma unroll
    for (int axis = RANK - 1; axis >= 0; --axis) {
      Index outer = axis ? at / Index(sizes[axis]) : 0, coordinate = at - outer * Index(sizes[axis]);
      at = outer;
#pragma unroll
      for (int input = 0; input < INPUTS; ++input) offsets[input] += coordinate * Index(strides[input][axis]);
    }
  }
};

template <class W, int N, class Input>
__device__ Pack<W, N> operand(const Input* input, const Index* offsets, i64 spread, int number) {
  const Input* at = input + offsets[number];
  if (N == 1 || !(spread >> number & 1)) return converted<W>(load<N>(at));
  Pack<W, N> repeated;
#pragma unroll
  for (int i = 0; i < N; ++i) repeated[i] = W(*at);
  return repeated;
}

template <class T, int N, class... Inputs>
__device__ Pack<Wide<T>, N> values_at(const Index* offsets, i64 spread, const Constants<Formula, T>& constants,
                                      const Inputs*... inputs) {
  using W = Wide<T>;
  constexpr int INPUTS = sizeof...(Inputs);
  int number = 0;
  Pack<W, N> operands[INPUTS + 1] = {operand<W, N>(inputs, offsets, spread, number++)...}, values;
#pragma unroll
  for (int i = 0; i < N; ++i) {
    W arguments[INPUTS + 1];
#pragma unroll
    for (int input = 0; input < INPUTS; ++input) arguments[input] = operands[input][i];
    Formula::evaluate(arguments, constants.values, &values[i]);
  }
  return values;
}

template <class T, int N, int RANK, class... Inputs>
__global__ void map(T* out, i64 packs, i64 add, Axes<RANK, sizeof...(Inputs)> axes, i64 spread,
                    Constants<Formula, T> constants, const Inputs*... inputs) {
  Index at = thread_index(), offsets[sizeof...(Inputs) + 1] = {};
  if (at >= packs) return;
  axes.advance(at, offsets);
  deliver(out + at * N, values_at<T, N>(offsets, spread, constants, inputs...), add);
}

// Each of `size` sums has `terms` terms, cut into `parts` stretches. A team adds up one stretch of one sum, and `out`
// is (parts, size). Teams are wide where the last axis is summed and of one thread where it is kept: both coalesce.
// If it is kept, each sum is a pack.
template <class T, class Out, int N, int KEEPS_LAST, int KEPT, int SUMMED, class... Inputs>
__global__ void map_sum(Out* out, i64 size, i64 terms, i64 parts, i64 team, i64 add, Axes<KEPT, sizeof...(Inputs)> kept,
                        Axes<SUMMED, sizeof...(Inputs)> summed, i64 spread, Constants<Formula, T> constants,
                        const Inputs*... inputs) {
  constexpr int INPUTS = sizeof...(Inputs), RESULTS = KEEPS_LAST ? N : 1;
  Index item = thread_index() / Index(team), member = threadIdx.x % unsigned(team), start[INPUTS + 1] = {};
  Index part = item / Index(size), stretch = Index(terms + parts - 1) / Index(parts), begin = part * stretch;
  Index end = part < parts ? Index(lesser(i64(begin) + stretch, terms)) : 0;
  kept.advance(item - part * Index(size), start);
  Pack<Wide<T>, RESULTS> total = {};
  for (Index term = begin + member; term < end; term += Index(team)) {
    Index offsets[INPUTS + 1];
#pragma unroll
    for (int input = 0; input < INPUTS; ++input) offsets[input] = start[input];
    summed.advance(term, offsets);
    Pack<Wide<T>, N> values = values_at<T, N>(offsets, spread, constants, inputs...);
#pragma unroll
    for (int i = 0; i < N; ++i) total[i % RESULTS] += values[i];
  }
#pragma unroll
  for (int i = 0; i < RESULTS; ++i) total[i] = team_sum(total[i], team);
  if (member == 0 && part < parts) deliver(out + i64(item) * RESULTS, total, add);
}
