// A generated `Formula` over broadcast inputs, and its sum over some axes, which undoes a broadcast.

// Some axes of the formula's domain, outermost first, and each input's stride along them.
template <int RANK, int INPUTS>
struct Axes {
  i64 sizes[RANK], strides[INPUTS ? INPUTS : 1][RANK];

  // Moves each input's offset by `at` places along these axes.
  __device__ void advance(i64 at, i64* offsets) const {
#pragma unroll
    for (int axis = RANK - 1; axis >= 0; --axis) {
      i64 coordinate = axis ? at % sizes[axis] : at;
      if (axis) at /= sizes[axis];
#pragma unroll
      for (int input = 0; input < INPUTS; ++input) offsets[input] += coordinate * strides[input][axis];
    }
  }
};

template <class T, class... Inputs>
__device__ Wide<T> value_at(const i64* offsets, const Constants<Formula, T>& constants, const Inputs*... inputs) {
  int input = 0;
  Wide<T> arguments[] = {Wide<T>(inputs[offsets[input++]])..., 0}, value;
  Formula::evaluate(arguments, constants.values, &value);
  return value;
}

template <class T, int RANK, class... Inputs>
__global__ void map(T* out, i64 size, i64 add, Axes<RANK, sizeof...(Inputs)> axes, Constants<Formula, T> constants,
                    const Inputs*... inputs) {
  i64 at = thread_number(), offsets[sizeof...(Inputs) + 1] = {};
  if (at >= size) return;
  axes.advance(at, offsets);
  deliver(out + at, value_at<T>(offsets, constants, inputs...), add);
}

// Each of `size` sums has `terms` terms, cut into `parts` stretches. A team adds up one stretch of one sum, and `out`
// is (parts, size). Teams are wide where the last axis is summed and of one thread where it is kept: both coalesce.
template <class T, class Out, int KEPT, int SUMMED, class... Inputs>
__global__ void map_sum(Out* out, i64 size, i64 terms, i64 parts, i64 team, i64 add, Axes<KEPT, sizeof...(Inputs)> kept,
                        Axes<SUMMED, sizeof...(Inputs)> summed, Constants<Formula, T> constants,
                        const Inputs*... inputs) {
  constexpr int INPUTS = sizeof...(Inputs);
  i64 item = thread_number() / team, member = threadIdx.x % team, start[INPUTS + 1] = {};
  i64 stretch = (terms + parts - 1) / parts, begin = item / size * stretch, end = lesser(begin + stretch, terms);
  kept.advance(item % size, start);
  Wide<T> total = 0;
  for (i64 term = begin + member; term < end; term += team) {
    i64 offsets[INPUTS + 1];
#pragma unroll
    for (int input = 0; input < INPUTS; ++input) offsets[input] = start[input];
    summed.advance(term, offsets);
    total += value_at<T>(offsets, constants, inputs...);
  }
  total = team_sum(total, team);
  if (member == 0 && item < parts * size) deliver(out + item, total, add);
}
