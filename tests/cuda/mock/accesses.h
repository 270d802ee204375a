// Checks each access to global or shared memory: its bounds and, in a strict launch, races and unset shared memory.
#pragma once
#include <sys/mman.h>

#include <algorithm>
#include <vector>

#include "program.h"

constexpr int WARP = 32, MOST_THREADS = 1024;

// It ticks at each barrier and at the start of each block. Time 0 means never.
struct Clock {
  unsigned now = 0, block_started = 0, block_synced = 0, warp_synced[MOST_THREADS / WARP] = {};
};

class Accesses {
 public:
  Accesses(const Region* regions, i64 count, bool is_shared, bool strict, const Clock& clock)
      : first(regions), last(regions + count), is_shared(is_shared), clock(clock) {
    if (!strict || !count) return;
    for (const Region* region = first; region < last; ++region) {
      starts.push_back(cells);
      cells += ((region->end - region->begin) >> region->shift) + 1;
    }
    // Pages that are never touched cost nothing, so a huge table can be checked.
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    void* memory = mmap(nullptr, cells * sizeof(History), PROT_READ | PROT_WRITE, flags, -1, 0);
    if (memory == MAP_FAILED) throw "no memory for the history of accesses";
    histories = static_cast<History*>(memory);
  }

  ~Accesses() {
    if (histories) munmap(histories, cells * sizeof(History));
  }

  void check(u64 address, u64 size, bool is_write, bool is_atomic, unsigned thread) {
    const Region* region = std::partition_point(first, last, [&](const Region& r) { return r.end <= address; });
    if (region == last || address < region->begin || address + size > region->end) {
      throw is_write ? "an out-of-bounds write" : "an out-of-bounds read";
    }
    if (!histories || is_atomic) return;
    u64 offset = address - region->begin;
    for (u64 cell = offset >> region->shift; cell <= (offset + size - 1) >> region->shift; ++cell) {
      record(histories[starts[region - first] + cell], is_write, thread);
    }
  }

 private:
  struct Access {
    unsigned time, thread;
  };

  // Two readers are kept, so that a thread that writes what it has just read cannot hide another's read.
  struct History {
    Access write, read, other_read;
  };

  // Whether nothing orders an earlier access before what `thread` does now.
  bool is_concurrent(const Access& earlier, unsigned thread) const {
    if (!earlier.time) return false;
    if (earlier.time < clock.block_started) return !is_shared;
    if (earlier.time < clock.block_synced || earlier.thread == thread) return false;
    return earlier.thread / WARP != thread / WARP || earlier.time >= clock.warp_synced[thread / WARP];
  }

  void record(History& history, bool is_write, unsigned thread) {
    bool races = is_concurrent(history.write, thread);
    if (is_write) races = races || is_concurrent(history.read, thread) || is_concurrent(history.other_read, thread);
    if (races) throw is_shared ? "a race on shared memory" : "a race on global memory";
    if (is_write) {
      history.write = {clock.now, thread};
      return;
    }
    if (is_shared && history.write.time < clock.block_started) throw "a read of unset shared memory";
    if (is_concurrent(history.read, thread)) history.other_read = history.read;
    history.read = {clock.now, thread};
  }

  const Region *first, *last;
  bool is_shared;
  const Clock& clock;
  std::vector<u64> starts;
  u64 cells = 0;
  History* histories = nullptr;
};
