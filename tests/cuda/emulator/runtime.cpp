// Runs a kernel on the CPU and checks every memory access that it makes.
//
// Each thread is a fiber. Blocks run one at a time, and each warp runs as far ahead as it can. Kernels are compiled with
// -fsanitize=thread but not linked with its library: the hooks at the end of this file see their loads and stores.
#include "runtime.h"

#include <stdio.h>
#include <sys/mman.h>
#include <ucontext.h>

namespace emulator {
namespace {

constexpr int WARP = 32, MAX_THREADS = 1024;
constexpr size_t STACK_BYTES = 64 << 10;

enum State { READY, AT_WARP_BARRIER, AT_BLOCK_BARRIER, DONE };

struct Fiber {
  void* resume[5];
  bool started;
  State state;
  int line;
  unsigned long long offered;
  ucontext_t start;
};

// The clock ticks at each barrier and at the start of each block. Time 0 means never.
struct Access {
  unsigned time, thread;
};

// Two readers are kept, so that a thread that writes what it has just read cannot hide another's read.
struct History {
  Access write, read, other_read;
};

// Memory that the kernel may touch. `history` has an entry for each 2^shift bytes.
struct Region {
  char *begin, *end;
  long shift, is_shared;
  History* history;
};

Fiber fibers[MAX_THREADS], scheduler;
char* stacks;
int current;
unsigned block, block_size, grid_size;
void (*kernel)(void**);
void** arguments;
Region* regions;
int region_count;
unsigned now, block_started, block_synced, warp_synced[MAX_THREADS / WARP];
unsigned long long exchanged[WARP];
char failure[256];

// ---- Fibers. swapcontext makes a system call, so it only starts them.

__attribute__((noinline)) void jump(void** target) { __builtin_longjmp(target, 1); }

__attribute__((noinline)) void switch_to(Fiber& from, Fiber& to) {
  from.started = true;
  if (__builtin_setjmp(from.resume)) return;
  if (to.started) jump(to.resume);
  setcontext(&to.start);
}

void pause(State state, int line) {
  fibers[current].state = state;
  fibers[current].line = line;
  switch_to(fibers[current], scheduler);
}

void fiber_main() {
  for (;;) {
    kernel(arguments);
    pause(DONE, 0);
  }
}

void reset_fibers() {
  for (int thread = 0; thread < MAX_THREADS; ++thread) {
    Fiber& fiber = fibers[thread];
    fiber.started = false;
    getcontext(&fiber.start);
    fiber.start.uc_stack = {stacks + thread * STACK_BYTES, 0, STACK_BYTES};
    makecontext(&fiber.start, fiber_main, 0);
  }
}

bool report(const char* what) {
  snprintf(failure, sizeof failure, "%s (block %u, thread %d)", what, block, current);
  return false;
}

// Abandons the running fiber, before it makes the bad access.
void fail(const char* what) {
  report(what);
  pause(DONE, 0);
}

// ---- Scheduling. Each function returns false after a failure.

bool run_warp(int warp) {
  Fiber* lanes = fibers + warp * WARP;
  for (;;) {
    for (int lane = 0; lane < WARP; ++lane) {
      if (lanes[lane].state != READY) continue;
      current = warp * WARP + lane;
      switch_to(scheduler, lanes[lane]);
      if (failure[0]) return false;
    }
    unsigned waiting = 0;
    for (int lane = 0; lane < WARP; ++lane) waiting |= unsigned(lanes[lane].state == AT_WARP_BARRIER) << lane;
    if (!waiting) return true;
    for (int lane = 0; lane < WARP; ++lane) {
      if (lanes[lane].state != AT_WARP_BARRIER || lanes[lane].line != lanes[0].line) {
        return report("a warp operation that not every lane reaches");
      }
      exchanged[lane] = lanes[lane].offered;
      lanes[lane].state = READY;
    }
  }
}

bool run_block() {
  block_started = block_synced = ++now;
  for (unsigned thread = 0; thread < block_size; ++thread) fibers[thread].state = READY;
  for (;;) {
    for (unsigned warp = 0; warp < block_size / WARP; ++warp) {
      if (!run_warp(warp)) return false;
    }
    for (unsigned thread = 1; thread < block_size; ++thread) {
      if (fibers[thread].state != fibers[0].state || fibers[thread].line != fibers[0].line) {
        return report("a barrier that not every thread reaches");
      }
    }
    if (fibers[0].state == DONE) return true;
    for (unsigned thread = 0; thread < block_size; ++thread) fibers[thread].state = READY;
    block_synced = ++now;
  }
}

void meet_warp(unsigned mask, unsigned long long offer, int line) {
  if (mask != ~0u) fail("a warp operation with a partial mask, which is not emulated");
  fibers[current].offered = offer;
  pause(AT_WARP_BARRIER, line);
}

// ---- Checking accesses.

// Whether nothing orders an earlier access before what the running thread does now.
bool is_concurrent(const Access& earlier, bool is_shared) {
  if (!earlier.time) return false;
  if (earlier.time < block_started) return !is_shared;
  if (earlier.time < block_synced || int(earlier.thread) == current) return false;
  return int(earlier.thread) / WARP != current / WARP || earlier.time >= warp_synced[current / WARP];
}

// Returns the region that holds these bytes, or null for the thread's own stack.
Region* locate(const char* address, size_t size, bool is_write) {
  if (size_t(address - (stacks + current * STACK_BYTES)) < STACK_BYTES) return nullptr;
  for (Region* region = regions; region < regions + region_count; ++region) {
    if (region->begin <= address && address + size <= region->end) return region;
  }
  fail(is_write ? "an out-of-bounds write" : "an out-of-bounds read");
  return nullptr;
}

void record(History& history, bool is_write, bool is_shared) {
  bool races = is_concurrent(history.write, is_shared);
  if (is_write) races = races || is_concurrent(history.read, is_shared) || is_concurrent(history.other_read, is_shared);
  if (races) fail(is_shared ? "a race on shared memory" : "a race on global memory");
  Access access = {now, unsigned(current)};
  if (is_write) {
    history.write = access;
    return;
  }
  if (is_shared && history.write.time < block_started) fail("a read of unset shared memory");
  if (is_concurrent(history.read, is_shared)) history.other_read = history.read;
  history.read = access;
}

void touch(const void* pointer, size_t size, size_t alignment, bool is_write) {
  const char* address = static_cast<const char*>(pointer);
  Region* region = locate(address, size, is_write);
  if (!region) return;
  if (size_t(address) % alignment) fail("a misaligned access");
  size_t offset = address - region->begin;
  for (size_t cell = offset >> region->shift; cell <= (offset + size - 1) >> region->shift; ++cell) {
    record(region->history[cell], is_write, region->is_shared);
  }
}

// Pages that are never touched cost nothing, so a huge table can be checked.
void* map_zeros(size_t bytes) {
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return memory == MAP_FAILED ? nullptr : memory;
}

size_t history_length(const Region& region) { return ((region.end - region.begin) >> region.shift) + 1; }

}  // namespace

dim3 coordinate(Coordinate which) {
  const unsigned x[] = {unsigned(current), block, block_size, grid_size};
  unsigned rest = which == BLOCK_SIZE || which == GRID_SIZE;
  return {x[which], rest, rest};
}

void sync_block(int line) { pause(AT_BLOCK_BARRIER, line); }

void sync_warp(unsigned mask, int line) {
  meet_warp(mask, 0, line);
  if (current % WARP == 0) warp_synced[current / WARP] = ++now;  // lane 0 resumes first
}

unsigned long long shuffle(unsigned mask, unsigned long long bits, int source, int line) {
  meet_warp(mask, bits, line);
  return exchanged[source];
}

unsigned ballot(unsigned mask, bool vote, int line) {
  meet_warp(mask, vote, line);
  unsigned votes = 0;
  for (int lane = 0; lane < WARP; ++lane) votes |= unsigned(exchanged[lane]) << lane;
  return votes;
}

void check_atomic(const void* address, int size) { locate(static_cast<const char*>(address), size, true); }

// Runs a one-dimensional grid of whole warps. Returns what went wrong, or an empty string.
extern "C" const char* launch(void (*thread)(void**), void** values, unsigned blocks, unsigned threads, Region* memory,
                              int memory_count) {
  if (!stacks || failure[0]) {
    if (!stacks) stacks = static_cast<char*>(map_zeros(MAX_THREADS * STACK_BYTES));
    if (!stacks) return "no memory for the threads' stacks";
    reset_fibers();
  }
  kernel = thread, arguments = values, grid_size = blocks, block_size = threads;
  regions = memory, region_count = memory_count;
  failure[0] = now = 0;
  for (unsigned& time : warp_synced) time = 0;

  size_t length = 0;
  for (int i = 0; i < region_count; ++i) length += history_length(regions[i]);
  History* histories = static_cast<History*>(map_zeros(length * sizeof(History)));
  if (!histories) return "no memory for the access history";
  for (size_t i = 0, start = 0; int(i) < region_count; start += history_length(regions[i++])) {
    regions[i].history = histories + start;
  }
  for (block = 0; block < grid_size && run_block();) ++block;
  munmap(histories, length * sizeof(History));
  return failure;
}

// ---- The hooks that the compiler's instrumentation calls.

#define SIZED_HOOKS(size)                                                                   \
  extern "C" void __tsan_read##size(void* address) { touch(address, size, size, false); } \
  extern "C" void __tsan_write##size(void* address) { touch(address, size, size, true); }
SIZED_HOOKS(1) SIZED_HOOKS(2) SIZED_HOOKS(4) SIZED_HOOKS(8) SIZED_HOOKS(16)

extern "C" void __tsan_read_range(void* address, size_t size) { touch(address, size, 1, false); }
extern "C" void __tsan_write_range(void* address, size_t size) { touch(address, size, 1, true); }
extern "C" void __tsan_init() {}
extern "C" void __ubsan_handle_out_of_bounds(void*, void*) { fail("an out-of-bounds index into a declared array"); }

}  // namespace emulator
