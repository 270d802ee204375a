// The index of a growing table: see growing.py. It is a hash table with linear probing, at most three quarters full.

typedef unsigned long long u64;

constexpr int CLAIMED = -1;  // in `slots`, until the thread that won the place has numbered its row
enum Counter { ROWS, MET };
enum Distribution { CONSTANT, UNIFORM, NORMAL };

// As in cpu/kernels/growing.py, so that a row starts alike on both devices.
constexpr u64 SCRAMBLE = 0x61C8864680B583EBull, SHUFFLE = 0x2545F4914F6CDD1Dull;

__device__ inline u64 mix(u64 word) {
  word = (word ^ word >> 32) * SCRAMBLE;
  word = (word ^ word >> 32) * SHUFFLE;
  return word ^ word >> 32;
}

// A key is its id plus one, so that zeroed memory is an empty table.
__device__ inline u64 key_of(i64 id) { return u64(id) + 1; }

// Where the id's key is. If it is not there yet, an empty place becomes its own. A key never changes once it is set,
// so a stale read can only be of 0, which the swap then corrects.
__device__ inline u64 claim_place(i64 id, i64* keys, i64 mask, i64 seed) {
  for (u64 place = mix(u64(id) + seed) & mask;; place = (place + 1) & mask) {
    u64* key = reinterpret_cast<u64*>(keys + place);
    u64 held = *static_cast<volatile u64*>(key);
    if (!held) held = atomicCAS(key, 0ull, key_of(id));
    if (!held || held == key_of(id)) return place;
  }
}

// Where the id's key is, or else an empty place, whose slot is 0.
__device__ inline u64 find_place(i64 id, const i64* keys, i64 mask, i64 seed) {
  u64 place = mix(u64(id) + seed) & mask;
  while (keys[place] && keys[place] != key_of(id)) place = (place + 1) & mask;
  return place;
}

// Gives a slot to each id that has none, and notes it in `fresh` for one thread of that id. No thread waits for
// another, so only a later launch may read the slots. After a fault an id may be a clipped one, so none is admitted.
template <class Id>
__global__ void admit(const Id* ids, i64 count, i64 padding, i64* keys, int* slots, i64 mask, i64 seed,
                      const int* supply, i64* ids_by_slot, i64* counters, const i64* fault, int* fresh) {
  Index at = thread_index();
  if (at >= count) return;
  if (at == 0) counters[MET] += count;
  i64 id = ids[at];
  int slot = 0;
  if (id >= 0 && id != padding && !(fault && *fault)) {
    int* own = slots + claim_place(id, keys, mask, seed);
    if (!*static_cast<volatile int*>(own) && !atomicCAS(own, 0, CLAIMED)) {
      slot = supply[atomicAdd(reinterpret_cast<u64*>(counters + ROWS), 1ull)];
      ids_by_slot[slot] = id;
      atomicExch(own, slot);
    }
  }
  fresh[at] = slot;
}

// `known`, if there is one, is on the host. It gets the number of ids met so far that needed no new row.
template <class Id>
__global__ void find_slots(const Id* ids, i64 count, const i64* keys, const int* slots, i64 mask, i64 seed, i64 absent,
                           const i64* counters, i64* known, i64* out) {
  Index at = thread_index();
  if (at >= count) return;
  if (at == 0 && known) *known = counters[MET] - counters[ROWS];
  int slot = slots[find_place(ids[at], keys, mask, seed)];
  out[at] = slot ? slot : absent;
}

// A team writes each new row of the weights, or of an array that mirrors them. Its values depend on the id alone.
template <class Id, class Weight, class T>
__global__ void start_rows(const Id* ids, const int* fresh, i64 count, i64 width, i64 team, i64 distribution, i64 seed,
                           double scale, const double* constant, T* rows) {
  Index at = thread_index() / Index(team);
  if (at >= count || !fresh[at]) return;
  u64 row = mix(mix(u64(i64(ids[at])) ^ seed) + seed);
  for (i64 column = threadIdx.x % Index(team); column < width; column += team) {
    u64 bits = mix(row + (column / 2 + 1) * SCRAMBLE);
    double first = (unsigned(bits) + 0.5) / 4294967296.0, second = (unsigned(bits >> 32) + 0.5) / 4294967296.0, value;
    if (distribution == CONSTANT) value = constant[column];
    else if (distribution == UNIFORM) value = scale * (2 * (column % 2 ? second : first) - 1);
    else value = scale * (sqrt(-2 * log(first)) * (column % 2 ? sinpi(2 * second) : cospi(2 * second)));
    rows[fresh[at] * width + column] = T(Wide<Weight>(Weight(value)));
  }
}

// The same for an array whose new rows are copies of `row`.
template <class T>
__global__ void copy_to_new_rows(const int* fresh, i64 count, i64 width, const T* row, T* rows) {
  Index at = thread_index() / Index(width), column = thread_index() % Index(width);
  if (at < count && fresh[at]) rows[fresh[at] * width + column] = row[column];
}

// Fills an empty table with the ids that have slots.
__global__ void rehash(const i64* ids_by_slot, i64 count, i64* keys, int* slots, i64 mask, i64 seed) {
  Index slot = thread_index();
  if (slot < count && ids_by_slot[slot] >= 0) slots[claim_place(ids_by_slot[slot], keys, mask, seed)] = slot;
}

// The keys stay, so that the ids beyond them are still found.
__global__ void forget(const i64* freed, i64 count, const i64* keys, int* slots, i64 mask, i64 seed, i64* ids_by_slot) {
  Index at = thread_index();
  if (at >= count) return;
  slots[find_place(ids_by_slot[freed[at]], keys, mask, seed)] = 0;
  ids_by_slot[freed[at]] = -1;
}
