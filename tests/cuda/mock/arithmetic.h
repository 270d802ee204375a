// The instructions that only compute, as the PTX manual defines them. Approximate ones are as exact as libm.
#pragma once
#include <algorithm>
#include <bit>
#include <cfenv>
#include <cmath>

#include "program.h"

// A register's low bits, extended as their type says.
inline u64 extend(u64 value, Type type) {
  int spare = 64 - type.bits;
  return type.kind == SIGNED ? u64(i64(value << spare) >> spare) : value << spare >> spare;
}

inline __int128 number(u64 extended, Type type) { return type.kind == SIGNED ? __int128(i64(extended)) : extended; }

inline uint32_t flush(uint32_t bits, bool ftz) { return ftz && !(bits & 0x7f800000) ? bits & 0x80000000 : bits; }

inline double decode(u64 value, Type type, bool ftz) {
  if (type.bits == 32) return std::bit_cast<float>(flush(value, ftz));
  return type.bits == 64 ? std::bit_cast<double>(value) : double(std::bit_cast<_Float16>(uint16_t(value)));
}

inline u64 encode(double value, const Instruction& in) {
  if (in.has(SAT)) value = std::fmin(std::fmax(value, 0), 1);
  if (in.type.bits == 64) return std::bit_cast<u64>(value);
  if (std::isnan(value)) return (1u << (in.type.bits - 1)) - 1;
  if (in.type.bits == 16) return std::bit_cast<uint16_t>(_Float16(value));
  return flush(std::bit_cast<uint32_t>(float(value)), in.has(FTZ));
}

// Unlike x86, a GPU clamps a float that is out of an integer's range.
inline u64 saturate(double value, Type type, Type source) {
  u64 top_bit = u64(1) << (type.bits - 1);
  if (std::isnan(value)) return type.bits == 64 || source.bits == 64 ? top_bit : 0;
  if (type.kind == SIGNED) return value >= top_bit ? top_bit - 1 : value <= -double(top_bit) ? -top_bit : i64(value);
  return value >= 2.0 * top_bit ? 2 * top_bit - 1 : value <= 0 ? 0 : u64(value);
}

inline u64 convert(const Instruction& in, u64 value) {
  if (in.source.kind != FLOAT) {
    value = extend(value, in.source);
    if (in.type.kind != FLOAT) return extend(value, in.type);
    __int128 whole = number(value, in.source);
    return encode(in.type.bits == 32 ? float(whole) : double(whole), in);
  }
  double x = decode(value, in.source, in.has(FTZ));
  if (in.rounding == RNI) x = std::rint(x);
  if (in.rounding == RZI) x = std::trunc(x);
  if (in.rounding == RMI) x = std::floor(x);
  if (in.rounding == RPI) x = std::ceil(x);
  return in.type.kind == FLOAT ? encode(x, in) : extend(saturate(x, in.type, in.source), in.type);
}

template <class T>
bool compare(int mode, T a, T b) {
  switch (mode) {
    case EQ: return a == b;
    case NE: return a < b || a > b;
    case LT: return a < b;
    case LE: return a <= b;
    case GT: return a > b;
    case GE: return a >= b;
    case NUM: return a == a && b == b;
    case UNORDERED: return a != a || b != b;
    default: return a != a || b != b || compare(mode - EQU + EQ, a, b);
  }
}

inline u64 compute_float(const Instruction& in, u64 first, u64 second, u64 third) {
  auto value = [&](u64 bits) { return decode(bits, in.type, in.has(FTZ)); };
  double a = value(first), b = value(second);
  switch (in.operation) {
    case SETP: return compare(in.mode, a, b);
    case ADD: return encode(a + b, in);
    case SUB: return encode(a - b, in);
    case MUL: return encode(a * b, in);
    case DIV: return encode(a / b, in);
    case MAD:
    case FMA: return encode(in.type.bits == 32 ? std::fmaf(a, b, value(third)) : std::fma(a, b, value(third)), in);
    case NEG: return encode(-a, in);
    case ABS: return encode(std::fabs(a), in);
    case MIN: return encode(std::fmin(a, b), in);
    case MAX: return encode(std::fmax(a, b), in);
    case RCP: return encode(1 / a, in);
    case SQRT: return encode(std::sqrt(a), in);
    case RSQRT: return encode(1 / std::sqrt(a), in);
    case EX2: return encode(std::exp2(a), in);
    case LG2: return encode(std::log2(a), in);
    case SIN: return encode(std::sin(a), in);
    case COS: return encode(std::cos(a), in);
    case TANH: return encode(std::tanh(a), in);
    case COPYSIGN: return encode(std::copysign(b, a), in);
    case TESTP:
      if (in.mode == FINITE) return std::isfinite(a);
      return in.mode == INFINITE ? std::isinf(a) : std::isnan(a) == (in.mode == NOTANUMBER);
  }
  throw "a floating-point instruction that the mock lacks";
}

// Conversions and floating-point arithmetic, in the instruction's rounding mode.
inline u64 compute_rounded(const Instruction& in, u64 a, u64 b, u64 c) {
  constexpr int DIRECTIONS[] = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
  bool is_directed = RZ <= in.rounding && in.rounding <= RP;
  if (is_directed) std::fesetround(DIRECTIONS[in.rounding]);
  volatile u64 result = in.operation == CVT ? convert(in, a) : compute_float(in, a, b, c);
  if (is_directed) std::fesetround(FE_TONEAREST);
  return result;
}

inline u64 low_bits(u64 count) { return count >= 64 ? ~u64(0) : (u64(1) << count) - 1; }

inline u64 permute_bytes(u64 bytes, u64 selectors) {
  u64 result = 0;
  for (int i = 0; i < 4; ++i, selectors >>= 4) {
    uint8_t byte = bytes >> 8 * (selectors & 7);
    result |= u64(selectors & 8 ? (byte >> 7) * 255 : byte) << 8 * i;
  }
  return result;
}

// The result has junk above its type's bits, which every reader cuts off.
inline u64 compute_integer(const Instruction& in, u64* registers) {
  Type type = in.type;
  u64 second = registers[in.operands[2]], c = registers[in.operands[3]], bits = type.bits;
  u64 a = extend(registers[in.operands[1]], type), b = extend(second, type);
  auto product = [&] {
    return in.mode == HI ? u64((unsigned __int128)number(a, type) * number(b, type) >> bits) : a * b;
  };
  auto with_carry = [&](u64 x, u64 y, int sign, bool takes_carry) {
    __int128 total = (x & low_bits(bits)) + sign * (__int128(y & low_bits(bits)) + takes_carry * registers[CARRY]);
    if (in.has(CC)) registers[CARRY] = total >> bits & 1;
    return u64(total);
  };
  switch (in.operation) {
    case SETP: return type.kind == SIGNED ? compare<i64>(in.mode, a, b) : compare<u64>(in.mode, a, b);
    case ADD: return in.has(CC) ? with_carry(a, b, 1, false) : a + b;
    case SUB: return in.has(CC) ? with_carry(a, b, -1, false) : a - b;
    case MAD: return in.has(CC) ? with_carry(product(), c, 1, false) : product() + c;
    case ADDC: return with_carry(a, b, 1, true);
    case SUBC: return with_carry(a, b, -1, true);
    case MADC: return with_carry(product(), c, 1, true);
    case MUL: return product();
    case DIV: return b ? u64(number(a, type) / number(b, type)) : ~u64(0);
    case REM: return b ? u64(number(a, type) % number(b, type)) : ~u64(0);
    case NEG: return -a;
    case ABS: return i64(a) < 0 ? -a : a;
    case MIN: return number(a, type) < number(b, type) ? a : b;
    case MAX: return number(a, type) > number(b, type) ? a : b;
    case AND: return a & b;
    case OR: return a | b;
    case XOR: return a ^ b;
    case NOT: return extend(~a, type);
    case SHL: return uint32_t(second) >= bits ? 0 : a << uint32_t(second);
    case SHR: return number(a, type) >> std::min<u64>(uint32_t(second), bits);
    case SHF: {
      u64 count = in.has(CLAMP) ? std::min<uint32_t>(c, 32) : c & 31, both = b << 32 | a;
      return in.mode == L ? both << count >> 32 : both >> count;
    }
    case BFE: {
      u64 start = std::min<u64>(uint8_t(second), bits), length = std::min<u64>(uint8_t(c), bits);
      return length ? extend(number(a, type) >> start, {type.kind, int(length)}) : 0;
    }
    case BFI: {
      u64 start = uint8_t(c), field = low_bits(uint8_t(registers[in.operands[4]]));
      return start >= bits ? b : (b & ~(field << start)) | (a & field) << start;
    }
    case BFIND: {
      int width = std::bit_width(type.kind == SIGNED && i64(a) < 0 ? ~a : a);
      return width && in.mode == SHIFTAMT ? bits - width : width - 1;
    }
    case POPC: return std::popcount(a);
    case CLZ: return bits - std::bit_width(a);
    case BREV: {
      u64 reversed = 0;
      for (u64 i = 0; i < bits; ++i) reversed = reversed << 1 | (a >> i & 1);
      return reversed;
    }
    case PRMT: return permute_bytes(b << 32 | a, c);
  }
  throw "an integer instruction that the mock lacks";
}

// What an atomic operation leaves in memory.
inline u64 combine(const Instruction& in, u64 old, u64 operand, u64 replacement) {
  Type type = in.type;
  if (type.kind == FLOAT && in.mode == ATOM_ADD) return encode(decode(old, type, true) + decode(operand, type, true), in);
  u64 a = extend(old, type), b = extend(operand, type);
  switch (in.mode) {
    case ATOM_ADD: return a + b;
    case ATOM_MIN: return number(a, type) < number(b, type) ? a : b;
    case ATOM_MAX: return number(a, type) > number(b, type) ? a : b;
    case ATOM_AND: return a & b;
    case ATOM_OR: return a | b;
    case ATOM_XOR: return a ^ b;
    case ATOM_EXCH: return b;
    default: return a == b ? replacement : a;
  }
}
