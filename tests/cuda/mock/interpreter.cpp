// Runs an assembled kernel on the CPU. Blocks run one at a time, and each warp runs as far ahead as it can.
// A fault is thrown as its description, before the bad access is made.
#include <cstdio>
#include <cstring>
#include <vector>

#include "accesses.h"
#include "arithmetic.h"
#include "program.h"

namespace {

constexpr u64 SHARED_BYTES = 1 << 18;
alignas(16) char shared_memory[SHARED_BYTES];
// Kept between launches, as getting fresh pages would cost more than a small kernel.
std::vector<u64> register_files;
std::vector<__int128> frames;

enum State { READY, AT_WARP_OPERATION, AT_BARRIER, DONE };

struct Thread {
  u64* registers;
  char* frame;
  const Instruction* next;
  State state;

  const Instruction& last() const { return next[-1]; }
  u64& operand(int i) const { return registers[last().operands[i]]; }
};

class Grid {
 public:
  Grid(const Launch& launch, i64& block, int& current)
      : launch(launch),
        block(block),
        current(current),
        size(launch.block[0] * launch.block[1] * launch.block[2]),
        global(launch.global, launch.global_count, false, launch.strict, clock),
        shared(launch.shared, launch.shared_count, true, launch.strict, clock) {
    // Threads that never meet run one after another, and can use the same registers.
    u64 places = launch.cooperates ? size : 1, frame_length = launch.frame_bytes / sizeof frames[0] + 1;
    register_files.resize(std::max(register_files.size(), places * launch.register_count));
    frames.resize(std::max(frames.size(), places * frame_length));
    for (int i = 0; i < size; ++i) {
      Thread& thread = threads[i];
      thread.registers = &register_files[i % places * launch.register_count];
      thread.frame = reinterpret_cast<char*>(&frames[i % places * frame_length]);
      if (u64(i) >= places) continue;
      std::copy_n(launch.constants, launch.constant_count, thread.registers + FIRST_CONSTANT);
      std::copy_n(launch.block, 3, thread.registers + NTID_X);
      std::copy_n(launch.grid, 3, thread.registers + NCTAID_X);
      std::copy_n(launch.parameters, launch.parameter_bytes, thread.frame);
    }
  }

  void run() {
    for (block = 0; block < launch.grid[0] * launch.grid[1] * launch.grid[2]; ++block) run_block();
  }

 private:
  // ---- Scheduling

  void run_block() {
    clock.block_started = clock.block_synced = ++clock.now;
    for (int i = 0; i < size; ++i) threads[i].next = nullptr, threads[i].state = READY;
    for (;;) {
      for (int first = 0; first < size; first += WARP) run_warp(first, std::min(WARP, size - first));
      Thread* waiting = std::find_if(threads, threads + size, [](Thread& t) { return t.state == AT_BARRIER; });
      if (waiting == threads + size) return;
      for (current = 0; current < size; ++current) {
        Thread& thread = threads[current];
        if (launch.strict && thread.next != waiting->next) throw "a barrier that not every thread reaches";
        if (thread.state == AT_BARRIER) thread.state = READY;
      }
      clock.block_synced = ++clock.now;
    }
  }

  void run_warp(int first, int count) {
    Thread* lanes = threads + first;
    for (;;) {
      unsigned waiting = 0, live = 0;
      for (int lane = 0; lane < count; ++lane) {
        current = first + lane;
        if (lanes[lane].state == READY) resume(lanes[lane]);
        waiting |= unsigned(lanes[lane].state == AT_WARP_OPERATION) << lane;
        live |= unsigned(launch.strict || lanes[lane].state != DONE) << lane;
      }
      if (!waiting) return;
      unsigned members = 0;
      for (unsigned rest = waiting; rest && !members; rest &= rest - 1) {
        unsigned mask = lanes[std::countr_zero(rest)].operand(4) & live;
        if (!(mask & ~waiting)) members = mask;
      }
      if (!members) throw "a warp operation that not every lane reaches";
      meet(lanes, members);
      if (lanes[std::countr_zero(members)].last().operation == WARP_BAR) clock.warp_synced[first / WARP] = ++clock.now;
    }
  }

  // Carries out the warp operation at which these lanes wait. Its operands are: result, value, lane, limits, mask and
  // whether the source lane was in range.
  void meet(Thread* lanes, unsigned members) {
    const Instruction& in = lanes[std::countr_zero(members)].last();
    u64 offered[WARP];
    unsigned votes = 0;
    for (int lane = 0; lane < WARP; ++lane) {
      bool is_member = members >> lane & 1;
      if (is_member && (lanes[lane].last().operation != in.operation || lanes[lane].last().mode != in.mode)) {
        throw "a warp operation that not every lane reaches";
      }
      offered[lane] = is_member ? lanes[lane].operand(1) : 0x7fff7fff;
      votes |= unsigned(is_member && offered[lane]) << lane;
    }
    for (unsigned rest = members; rest; rest &= rest - 1) {
      int lane = std::countr_zero(rest);
      Thread& thread = lanes[lane];
      thread.state = READY;
      if (in.operation == VOTE) thread.operand(0) = in.mode == BALLOT ? votes : in.mode == ANY ? !!votes : votes == members;
      if (in.operation != SHFL) continue;
      int by = thread.operand(2) & 31, segment = thread.operand(3) >> 8 & 31;
      int limit = (lane & segment) | (thread.operand(3) & 31 & ~segment), from = (lane & segment) | (by & ~segment);
      if (in.mode != IDX) from = in.mode == UP ? lane - by : in.mode == DOWN ? lane + by : lane ^ by;
      bool in_range = in.mode == UP ? from >= limit : from <= limit;
      thread.operand(0) = offered[in_range ? from : lane];
      thread.operand(5) = in_range;
    }
  }

  // ---- One thread

  void start(Thread& thread) {
    auto place = [](u64* out, unsigned number, const i64* sizes) {
      unsigned width = sizes[0], height = sizes[1];
      out[0] = number % width, out[1] = number / width % height, out[2] = number / width / height;
    };
    place(thread.registers + TID_X, current, launch.block);
    place(thread.registers + CTAID_X, block, launch.grid);
    thread.registers[LANEID] = current % WARP;
    thread.next = launch.code + launch.entry;
  }

  u64 base_of(int space, const Thread& thread) const {
    return space == SHARED ? u64(shared_memory) : space == FRAME ? u64(thread.frame) : 0;
  }

  // The checked address that a load, a store or an atomic operation names with operands 1 and 2.
  void* locate(const Instruction& in, const Thread& thread) {
    u64 address = thread.registers[in.operands[1]] + thread.registers[in.operands[2]], bytes = in.type.bits / 8;
    if (in.space != GENERIC) address = base_of(in.space, thread) + uint32_t(address);
    if (address & (in.alignment - 1)) throw "a misaligned access";
    if (address - u64(thread.frame) < u64(launch.frame_bytes)) return reinterpret_cast<void*>(address);
    bool is_write = in.operation != LD, is_atomic = in.operation == ATOM || in.has(VOLATILE);
    if (u64 offset = address - u64(shared_memory); offset < SHARED_BYTES) {
      shared.check(offset, bytes, is_write, is_atomic, current);
    } else {
      global.check(address, bytes, is_write, is_atomic, current);
    }
    return reinterpret_cast<void*>(address);
  }

  static u64 load(const void* from, Type type) {
    switch (type.bits) {
      case 8: return extend(*static_cast<const uint8_t*>(from), type);
      case 16: return extend(*static_cast<const uint16_t*>(from), type);
      case 32: return extend(*static_cast<const uint32_t*>(from), type);
      default: return *static_cast<const u64*>(from);
    }
  }

  // Runs a thread until it must wait for others, or ends.
  void resume(Thread& thread) {
    if (!thread.next) start(thread);
    u64* registers = thread.registers;
    for (const Instruction* next = thread.next;;) {
      const Instruction& in = *next++;
      if (registers[in.guard] != u64(in.expected)) continue;
      auto x = [&](int i) -> u64& { return registers[in.operands[i]]; };
      auto pause = [&](State state) { thread.next = next, thread.state = state; };
      switch (in.operation) {
        case MOV: x(0) = x(1); break;
        case SELP: x(0) = x(3) ? x(1) : x(2); break;
        case LD: x(0) = load(locate(in, thread), in.type); break;
        case ST: std::memcpy(locate(in, thread), &x(0), in.type.bits / 8); break;
        case ATOM: {
          void* place = locate(in, thread);
          u64 old = load(place, in.type), value = combine(in, old, x(3), x(4));
          std::memcpy(place, &value, in.type.bits / 8);
          x(0) = old;
          break;
        }
        case CVTA: x(0) = x(1) + base_of(in.space, thread); break;
        case CVTA_TO: x(0) = x(1) - base_of(in.space, thread); break;
        case COPY: std::memcpy(thread.frame + x(1), thread.frame + x(2), x(3)); break;
        case CALL: x(0) = next - launch.code; [[fallthrough]];
        case BRA:
        case RET: next = launch.code + x(1); break;
        case TRAP: throw "a trap or a failed assertion";
        case EXIT: return pause(DONE);
        case BAR: return pause(AT_BARRIER);
        case WARP_BAR:
        case SHFL:
        case VOTE: return pause(AT_WARP_OPERATION);
        default:
          bool is_rounded = in.type.kind == FLOAT || in.operation == CVT;
          x(0) = is_rounded ? compute_rounded(in, x(1), x(2), x(3)) : compute_integer(in, registers);
      }
    }
  }

  const Launch& launch;
  i64& block;
  int& current;
  int size;
  Clock clock;
  Accesses global, shared;
  Thread threads[MOST_THREADS];
};

}  // namespace

// Returns what went wrong, or null.
extern "C" const char* run_kernel(const Launch* launch) {
  static char failure[200];
  i64 block = 0;
  int thread = 0;
  try {
    Grid(*launch, block, thread).run();
    return nullptr;
  } catch (const char* what) {
    std::fesetround(FE_TONEAREST);
    std::snprintf(failure, sizeof failure, "%s (block %ld, thread %d)", what, block, thread);
    return failure;
  }
}
