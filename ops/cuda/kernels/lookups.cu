// Checking ids, and gathering with them. A thread takes each pack of the result, so writes coalesce.

enum IdMode { CLIP, WRAP, RAISE, SIGNED, TRUNCATE };

// Casting a float that is NaN or out of range is undefined, so those are settled first.
template <class Id>
__device__ i64 whole_number(Id id) {
  if constexpr (Id(0.5) != 0) {
    constexpr i64 LARGEST = 0x7fffffffffffffffll;
    constexpr Id LIMIT = Id(1ull << 63);
    if (!(id > -LIMIT && id < LIMIT)) return id > 0 ? LARGEST : -LARGEST;
  }
  return i64(id);
}

// A refused id is clipped, so that later kernels are safe, and the first is noted in `fault`. There a size of -1 says
// that the id is a float that names no row exactly.
template <class Id, int WRAPS>
__global__ void positions(const Id* ids, i64* out, i64 count, i64 size, i64 mode, i64 refused_from, i64* fault,
                          i64 fault_kind) {
  i64 at = thread_number();
  if (at >= count) return;
  Wide<Id> given = Wide<Id>(ids[at]);
  i64 id = whole_number(given), position = id;
  if constexpr (Wide<Id>(0.5) != 0) {
    bool is_inexact = id >= refused_from || -id >= refused_from || (mode != TRUNCATE && Wide<Id>(id) != given);
    if (mode >= RAISE && is_inexact) note_fault(fault, fault_kind, id, -1);
  }
  if (id < 0 || id >= size) {
    if constexpr (WRAPS) {  // only this mode's kernel divides
      position = id % size;
      if (position < 0) position += size;
    } else if (mode == SIGNED && -size <= id && id < 0) {
      position = id + size;
    } else {
      position = id < 0 ? 0 : size - 1;
      if (mode != CLIP) note_fault(fault, fault_kind, id, size);
    }
  }
  out[at] = position;
}

// One block finds the first id that is not `padding`, or else gives that. It stops at the first stretch that has one.
__global__ void first_real_id(const i64* ids, i64 count, i64 padding, i64* out) {
  i64 first = count;
  for (i64 begin = 0; begin < count && first == count; begin += BLOCK) {
    i64 at = begin + threadIdx.x;
    first = team_reduce(at < count && ids[at] != padding ? at : count, BLOCK, [](i64 a, i64 b) { return lesser(a, b); });
  }
  if (threadIdx.x == 0) *out = first < count ? ids[first] : padding;
}

template <class T>
__global__ void skip_padding(const i64* ids, i64 count, i64 padding, const i64* stand_in, i64* out, T* mask) {
  i64 at = thread_number();
  if (at >= count) return;
  bool is_real = ids[at] != padding;
  out[at] = is_real ? ids[at] : *stand_in;
  mask[at] = T(Wide<T>(is_real));
}

// Rows of `out` are `stride` apart, and are written from column `offset`.
template <class T, class Id, int N>
__global__ void gather_rows(const T* table, const i64* table_rows, i64 table_count, const Id* ids, T* out, i64 height,
                            i64 width, i64 offset, i64 stride) {
  PackPlace<N> place(width);
  if (place.row >= height) return;
  i64 stored = place_of(ids[place.row], table_rows, table_count);
  Pack<T, N> pack = converted<T>(Pack<Wide<T>, N>{});
  if (stored >= 0) pack = load<N>(table + stored * width + place.column);
  store(out + place.row * stride + offset + place.column, pack);
}
