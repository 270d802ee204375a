// Copies whose lists travel as a launch's argument.

constexpr int MOST_SENT = 480;
struct Sent { double values[MOST_SENT]; };

// Numbers that travel as a launch's argument need no pinned memory, and no event to say when it is free again.
__global__ void receive(double* out, i64 count, const IN_PLACE Sent sent) {
  if (thread_number() < count) out[thread_number()] = sent.values[thread_number()];
}

// `size` bytes are written: the source's `bytes`, and then its last `repeated` bytes over and over, or zeros.
struct Copy {
  i64 first_block;
  char* target;
  const char* source;
  i64 bytes, size, repeated;
};

constexpr int MOST_COPIES = 64;
struct Copies { Copy list[MOST_COPIES]; };

// A thread takes eight bytes.
__global__ void copy_all(i64 count, const IN_PLACE Copies copies) {
  int which = 0;
  while (which + 1 < count && copies.list[which + 1].first_block <= blockIdx.x) ++which;
  Copy copy = copies.list[which];
  i64 at = 8 * (thread_number() - copy.first_block * BLOCK);
  if (at + 8 <= copy.bytes && (i64(copy.target) | i64(copy.source)) % 8 == 0) {
    *reinterpret_cast<i64*>(copy.target + at) = *reinterpret_cast<const i64*>(copy.source + at);
    return;
  }
  for (i64 end = lesser(at + 8, copy.size); at < end; ++at) {
    if (at < copy.bytes) copy.target[at] = copy.source[at];
    else copy.target[at] = copy.repeated ? copy.source[copy.bytes - copy.repeated + (at & (copy.repeated - 1))] : 0;
  }
}
