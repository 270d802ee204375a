// What every kernel shares. NVRTC has no system headers, so none is included.
//
// CuPy passes a Python int as a long long and a float as a double, and checks nothing.
// So every scalar parameter is an i64 or a double.

typedef long long i64;

// `Kernel.fitted` changes these two lines, for a launch that they do not suit.
typedef unsigned Index;  // numbers threads and elements. Dividing in 64 bits takes several times as long
constexpr bool ALIGNED = true;  // the arrays that are moved in packs start at multiples of 16 bytes

__shared__ unsigned own_block;  // see side_by_side.cu

constexpr int WARP = 32, BLOCK = 256;
constexpr unsigned ALL_LANES = 0xffffffffu;

// A parameter that is indexed where it lies, and not copied for each thread.
#if __CUDA_ARCH__ >= 700
#define IN_PLACE __grid_constant__
#else
#define IN_PLACE
#endif

struct __half;  // launch.py includes its header only where it is used: that is most of the time to compile

// The type in which arithmetic on T is done.
template <class T> struct Widened { using type = T; };
template <> struct Widened<__half> { using type = float; };
template <> struct Widened<signed char> { using type = int; };
template <> struct Widened<unsigned char> { using type = int; };
template <> struct Widened<bool> { using type = int; };
template <class T> using Wide = typename Widened<T>::type;

__device__ inline i64 thread_number() { return i64(blockIdx.x) * BLOCK + threadIdx.x; }
__device__ inline Index thread_index() { return Index(blockIdx.x) * BLOCK + threadIdx.x; }

__device__ inline i64 lesser(i64 a, i64 b) { return a < b ? a : b; }

__device__ inline double infinity() { return __longlong_as_double(0x7ff0000000000000ll); }

// Keeps the first fault, for the host to raise when it next waits: see `CudaDevice.fault_kind`.
__device__ inline void note_fault(i64* fault, i64 kind, i64 a, i64 b) {
  if (atomicCAS(reinterpret_cast<unsigned long long*>(fault), 0ull, static_cast<unsigned long long>(kind)) == 0) {
    fault[1] = a;
    fault[2] = b;
  }
}

template <class T>
__device__ void deliver(T* out, Wide<T> value, i64 add) {
  *out = T(add ? Wide<T>(*out) + value : value);
}

// ---- Packs: neighbouring elements that a thread moves with one instruction. See `pack_length` in launch.py.

template <class T, int N>
struct alignas(!ALIGNED ? sizeof(T) : sizeof(T) * N < 16 ? sizeof(T) * N : 16) Pack {
  T values[N];

  __device__ T& operator[](int i) { return values[i]; }
  __device__ const T& operator[](int i) const { return values[i]; }

  __device__ void operator+=(const Pack& other) {
#pragma unroll
    for (int i = 0; i < N; ++i) values[i] += other[i];
  }
};

template <int N, class T>
__device__ Pack<T, N> load(const T* from) {
  return *reinterpret_cast<const Pack<T, N>*>(from);
}

template <class T, int N>
__device__ void store(T* out, Pack<T, N> pack) {
  *reinterpret_cast<Pack<T, N>*>(out) = pack;
}

template <class To, class From, int N>
__device__ Pack<To, N> converted(Pack<From, N> pack) {
  Pack<To, N> result;
#pragma unroll
  for (int i = 0; i < N; ++i) result[i] = To(Wide<To>(Wide<From>(pack[i])));
  return result;
}

template <int N, class T>
__device__ Pack<Wide<T>, N> load_wide(const T* from) {
  return converted<Wide<T>>(load<N>(from));
}

template <class T, class W, int N>
__device__ void deliver(T* out, Pack<W, N> pack, i64 add) {
  if (add) pack += converted<W>(load<N>(out));
  store(out, converted<T>(pack));
}

// This thread's place, where a thread takes each pack of some rows.
template <int N>
struct PackPlace {
  Index row;
  i64 column;  // a row may have more elements than an Index counts, though not more packs

  __device__ PackPlace(i64 width) {
    Index packs = Index(width / N);
    row = thread_index() / packs;
    column = i64(thread_index() - row * packs) * N;
  }
};

// ---- Teams: neighbouring threads that work on one item. A team is a power of two up to a warp, or a whole block.

// Gives every member the combination of all their values, in a fixed order. Every thread of the block must call it.
template <class T, class Combine>
__device__ T team_reduce(T value, int team, Combine combine) {
  for (int flip = (team < WARP ? team : WARP) / 2; flip; flip /= 2) {
    value = combine(value, __shfl_xor_sync(ALL_LANES, value, flip));
  }
  if (team <= WARP) return value;

  __shared__ T of_warp[BLOCK / WARP];
  if (threadIdx.x % WARP == 0) of_warp[threadIdx.x / WARP] = value;
  __syncthreads();
  value = of_warp[0];
  for (int warp = 1; warp < BLOCK / WARP; ++warp) value = combine(value, of_warp[warp]);
  __syncthreads();  // the next call writes of_warp again
  return value;
}

template <class T>
__device__ T team_sum(T value, int team) {
  return team_reduce(value, team, [](T a, T b) { return a + b; });
}

// A team's line along the middle axis of (outer, length, inner). A spare team has no elements, but joins in shuffles.
struct Line {
  i64 number, start, first, end, step;  // the last three give this thread's elements

  __device__ Line(i64 lines, i64 length, i64 inner, i64 team) : number(thread_number() / team) {
    start = number / inner * length * inner + number % inner;
    first = start + threadIdx.x % team * inner;
    end = number < lines ? start + length * inner : 0;
    step = team * inner;
  }
};

// ---- Sorted row numbers. A list of them may be padded, by repeating its last row: see rows.py.

// How many of the ascending `values` are less than `value`.
__device__ inline i64 count_below(const i64* values, i64 length, i64 value) {
  i64 low = 0, high = length;
  while (low < high) {
    i64 middle = (low + high) / 2;
    if (values[middle] < value) low = middle + 1;
    else high = middle;
  }
  return low;
}

__device__ inline bool is_padding(const i64* rows, i64 place) { return place && rows[place] == rows[place - 1]; }

// Where a table keeps `row`, or -1 if it does not. With null `rows`, it keeps the first `count` rows.
__device__ inline i64 place_of(i64 row, const i64* rows, i64 count) {
  i64 place = rows ? count_below(rows, count, row) : row;
  return place < count && (!rows || rows[place] == row) ? place : -1;
}

// ---- Sums by group. No atomics are used, so the same input gives the same bits.

// A masked entry whose weight is 0 adds nothing, even if its row is not finite.
template <class W, int N>
__device__ void add_weighted(Pack<W, N>& total, Pack<W, N> row, W weight, bool is_masked) {
  bool counts = !is_masked || weight != 0;
#pragma unroll
  for (int i = 0; i < N; ++i) total[i] += (counts ? row[i] : W(0)) * weight;
}

// One id can fill most of a batch, so the work is divided by entries. At level 1 the sorted entries are cut into
// stretches of FAN, at level 2 into stretches of FAN of those, and so on. A stretch's *head* is the sum of its entries
// that belong to a group which began before it. `sum_heads` finds those, level by level. A group's total is then its
// entries in the stretch where it begins, and fewer than FAN heads of each level. Each term is read once.
constexpr int FAN_BITS = 5, FAN = 1 << FAN_BITS;

// An entry's term is its owner's row of `terms`, times its weight if there are weights.
template <class T, int N>
struct GroupSums {
  using Sum = Pack<Wide<T>, N>;

  const int* layout;  // the number of groups, then where each starts among the sorted entries, then where the last ends
  const int* owners;
  const T* weights;
  i64 is_masked;
  const T* terms;
  i64 stride;
  const Wide<T>* heads;  // a row for each stretch of level 1, then of level 2, and so on
  i64 entries, width;

  __device__ int count() const { return layout[0]; }
  __device__ int start(i64 group) const { return layout[1 + group]; }

  __device__ i64 heads_below(int level) const {
    int rows = 0;
    while (--level) rows += (int(entries - 1) >> FAN_BITS * level) + 1;
    return rows;
  }

  __device__ void add_terms(Sum& sum, int first, int last, i64 column) const {
#pragma unroll 4
    for (int at = first; at <= last; ++at) {
      Sum term = load_wide<N>(terms + owners[at] * stride + column);
      add_weighted(sum, term, weights ? Wide<T>(weights[at]) : Wide<T>(1), is_masked);
    }
  }

  __device__ void add_heads(Sum& sum, int level, int first, int last, i64 column) const {
    const Wide<T>* own = heads + heads_below(level) * width + column;
#pragma unroll 4
    for (int at = first; at <= last; ++at) sum += load<N>(own + at * width);
  }

  __device__ Sum total(i64 group, i64 column) const {
    int first = start(group), last = start(group + 1) - 1;
    Sum sum = {};
    add_terms(sum, first, min(last, first | (FAN - 1)), column);
    for (int level = 1; (first >>= FAN_BITS) < (last >>= FAN_BITS); ++level) {
      add_heads(sum, level, first + 1, min(last, first | (FAN - 1)), column);
    }
    return sum;
  }
};
