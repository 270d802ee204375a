// What a kernel library and the emulator's runtime know of each other.
#pragma once

struct dim3 {
  unsigned x, y, z;
};

namespace emulator {

enum Coordinate { THREAD_INDEX, BLOCK_INDEX, BLOCK_SIZE, GRID_SIZE };

// The value never changes within one thread, so the compiler may reuse it.
__attribute__((const)) dim3 coordinate(Coordinate which);

void sync_block(int line);
void sync_warp(unsigned mask, int line);

// Offers `bits` to the warp, waits for its other lanes, and returns what `source` offered.
unsigned long long shuffle(unsigned mask, unsigned long long bits, int source, int line);

// The same, but returns one bit for each lane that offered something other than 0.
unsigned ballot(unsigned mask, bool vote, int line);

// Checks an atomic operation's address. Atomics never race.
void check_atomic(const void* address, int size);

}  // namespace emulator
