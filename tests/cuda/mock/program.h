// A kernel as ptx.py assembles it. Python reads the enums from this file, and mirrors the structs.
#pragma once
#include <cstdint>

using u64 = uint64_t;
using i64 = int64_t;

enum Operation {
  LD, ST, ATOM, CVTA, CVTA_TO, COPY, BRA, CALL, RET, EXIT, TRAP, BAR, WARP_BAR, SHFL, VOTE,
  MOV, SELP, SETP, CVT,
  ADD, SUB, MUL, MAD, DIV, REM, NEG, ABS, MIN, MAX, ADDC, SUBC, MADC,
  AND, OR, XOR, NOT, SHL, SHR, SHF, BFE, BFI, BFIND, POPC, CLZ, BREV, PRMT,
  FMA, RCP, SQRT, RSQRT, EX2, LG2, SIN, COS, TANH, COPYSIGN, TESTP,
};
enum Mode {
  PLAIN, LO, HI, WIDE, SHIFTAMT, APPROX, L, R,
  EQ, NE, LT, LE, GT, GE, EQU, NEU, LTU, LEU, GTU, GEU, NUM, UNORDERED,
  FINITE, INFINITE, NUMBER, NOTANUMBER,
  UP, DOWN, BFLY, IDX, ALL, ANY, BALLOT,
  ATOM_ADD, ATOM_MIN, ATOM_MAX, ATOM_AND, ATOM_OR, ATOM_XOR, ATOM_EXCH, ATOM_CAS,
};
enum Rounding { RN, RZ, RM, RP, RNI, RZI, RMI, RPI };
enum Flag { FTZ, SAT, CC, CLAMP, VOLATILE };
enum Kind { UNSIGNED, SIGNED, FLOAT };
// Parameters lie in the thread's frame, with its local arrays.
enum Space { GENERIC, SHARED, FRAME };
// The first registers of every thread. The program's constants follow, so every operand is a register.
enum Register {
  TID_X, TID_Y, TID_Z, NTID_X, NTID_Y, NTID_Z, CTAID_X, CTAID_Y, CTAID_Z, NCTAID_X, NCTAID_Y, NCTAID_Z,
  LANEID, CARRY, SINK, TEMPORARY, SECOND_TEMPORARY, FIRST_CONSTANT,
};

struct Type {
  int kind, bits;
};

// It runs if register `guard` equals `expected`. The result, if there is one, is operand 0.
struct Instruction {
  int operation, guard, expected, mode, rounding, flags, space, alignment;
  Type type, source;
  int operands[6];

  bool has(Flag flag) const { return flags >> flag & 1; }
};

// Memory that a kernel may touch. For the race check, it is made of cells of 2^shift bytes.
struct Region {
  u64 begin, end, shift;
};

struct Launch {
  const Instruction* code;
  const u64* constants;
  const char* parameters;
  const Region *global, *shared;  // each sorted; shared addresses count from 0
  i64 entry, constant_count, register_count, parameter_bytes, frame_bytes, global_count, shared_count;
  i64 grid[3], block[3];
  i64 cooperates;  // whether it has barriers or warp operations
  i64 strict;      // whether races, unset shared memory and missed barriers are faults
};
