// Rows that are behind: see ops/internal/catch_up.py. `Advanced`, `Factors` and `Formula` are a `CatchUp`'s formulas.

__device__ inline double flushed(double value, double least) { return fabs(value) > least ? value : 0; }

// A team takes each id. Of those that name one row, the first to change its stamp brings it up to date.
template <class T, class Id, int N, int ENTRIES, int FACTORS, class... Arrays>
__global__ void catch_up(const Id* ids, i64 count, i64 kept, const int* clock, const double* history, int* stamps,
                         Constants<Factors, double> numbers, Constants<Formula, T> constants, double least, i64 width,
                         i64 team, Arrays*... arrays) {
  i64 item = thread_index() / Index(team), member = threadIdx.x % unsigned(team);
  i64 row = item < count ? i64(ids[item]) : kept;
  int now = *clock, gap = 0;
  if (member == 0 && row != kept) gap = now - atomicExch(stamps + row, now);
  gap = team_sum(gap, team);
  if (!gap) return;

  i64 since = now - gap;
  double entries[2 * ENTRIES], factors[FACTORS];
  for (int i = 0; i < ENTRIES; ++i) {
    entries[i] = history[(BLOCK + since) * ENTRIES + i];
    entries[ENTRIES + i] = history[since / BLOCK * ENTRIES + i];
  }
  Factors::evaluate(entries, numbers.values, factors);
  T x[sizeof...(Arrays) + FACTORS], y[sizeof...(Arrays)];
  for (int i = 0; i < FACTORS; ++i) x[sizeof...(Arrays) + i] = T(flushed(factors[i], least));
#pragma unroll 1
  for (i64 at = row * width + member * N; at < (row + 1) * width; at += team * N) {
    Pack<T, N> packs[] = {load<N>(arrays + at)...};
#pragma unroll
    for (int element = 0; element < N; ++element) {
      for (int i = 0; i < int(sizeof...(Arrays)); ++i) x[i] = packs[i][element];
      Formula::evaluate(x, constants.values, y);
      for (int i = 0; i < int(sizeof...(Arrays)); ++i) packs[i][element] = y[i];
    }
    int array = 0;
    (store(arrays + at, packs[array++]), ...);
  }
}

// Like an update, this and `advance` do nothing while `fault` holds something that the user has not been told of.
template <class Id>
__global__ void stamp(const Id* ids, i64 count, const int* clock, int* stamps, const i64* fault) {
  if (!*fault && thread_number() < count) atomicExch(stamps + ids[thread_number()], *clock + 1);
}

template <int ENTRIES>
struct Product {
  double entries[ENTRIES];
};

// One block. A thread takes one product of each level.
template <int ENTRIES>
__global__ void advance(int* clock, double* history, Product<ENTRIES> identity, Constants<Advanced, double> numbers,
                        double least, const double* rates, const i64* fault) {
  if (*fault) return;
  int now = *clock, block = now / BLOCK, own = threadIdx.x;
  __syncthreads();  // all have read the clock
  if (own == 0) *clock = now + 1;

  auto step = [&](i64 place, bool is_new) {
    double x[ENTRIES + 2], y[ENTRIES], *product = history + place * ENTRIES;
    for (int i = 0; i < ENTRIES; ++i) x[i] = is_new ? identity.entries[i] : product[i];
    x[ENTRIES] = rates[0];
    x[ENTRIES + 1] = rates[1];
    Advanced::evaluate(x, numbers.values, y);
    for (int i = 0; i < ENTRIES; ++i) product[i] = flushed(y[i], least);
  };
  if (own < block) step(own, false);
  if (own == block) {
    for (int i = 0; i < ENTRIES; ++i) history[block * ENTRIES + i] = identity.entries[i];
  }
  if (own <= now % BLOCK) step(BLOCK + block * BLOCK + own, own == now % BLOCK);
}
