"""What the kernels that read text share: bytes, and numbers in decimal.

No loop here checks the text's length, so the text must end in a byte that is no part of a number.
"""

from __future__ import annotations

import math
import sys
from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import leading_zeros

from symrt.ops.cpu.compiler import Bytes, helper
from symrt.ops.cpu.traced import INT64, Operand, Pointer, Traced, builder, convert, inlined, llvm_type

_PLUS, _MINUS, _ZERO, _LOWER_CASE, _E = b"+-0 e"
FULL = 10**18  # A number below this can take one more digit in 64 bits.
_MAX_EXPONENT, _MAX_SHIFT = 350, 640


def _power_of_ten(k: int) -> tuple[int, int, int]:
    """10**k as (high * 2**64 + low) * 2**shift, rounded up."""
    shift = math.floor(k * math.log2(10)) - 127
    top = -(-(10 ** max(k, 0) << max(-shift, 0)) // (10 ** max(-k, 0) << max(shift, 0)))
    return top >> 64, top % 2**64, shift % 2**64


_POWERS = np.array([_power_of_ten(k) for k in range(-_MAX_EXPONENT, _MAX_EXPONENT + 1)], np.uint64)
_TWOS = 2.0 ** np.arange(-_MAX_SHIFT, _MAX_SHIFT + 1)
_EXACT_POWERS = np.array([float(10**k) for k in range(23)])


def _load(text: Pointer, at: Operand, dtype: str) -> Traced:
    """The first byte is the lowest."""
    kind = np.dtype(dtype)
    word = builder().load(builder().bitcast(text.address(at), llvm_type(kind).as_pointer()), align=1)
    return Traced(word if sys.byteorder == "little" else builder().bswap(word), kind)


@inlined
def byte_at(text: Pointer, at: Operand) -> Traced:
    return convert(text[at], INT64)


@inlined
def word_at(text: Pointer, at: Operand) -> Traced:
    return convert(_load(text, at, "uint32"), INT64)


@inlined
def long_word_at(text: Pointer, at: Operand) -> Traced:
    return _load(text, at, "uint64")


@helper
def is_digit(byte: int) -> Any:
    return np.uint64(byte - _ZERO) < np.uint64(10)


@helper
def read_integer(text: Bytes, at: int) -> tuple[int, int]:
    """Read digits. The value stops growing at FULL; also return where the digits end."""
    value = 0
    while is_digit(byte_at(text, at)):
        value = value * 10 + byte_at(text, at) - _ZERO if value < FULL // 10 else FULL
        at += 1
    return value, at


@helper
def _wide_product(x: Any, y: Any) -> tuple[Any, Any]:
    """The high and low 64 bits of x * y."""
    half, mask = np.uint64(32), np.uint64(0xFFFFFFFF)
    first = (x >> half) * (y & mask) + (((x & mask) * (y & mask)) >> half)
    second = (x & mask) * (y >> half) + (first & mask)
    return (x >> half) * (y >> half) + (first >> half) + (second >> half), x * y


@helper
def _scale(digits: Any, exponent: int) -> float:
    """digits * 10**exponent, worked out to 128 bits and rounded once (the method of Eisel and Lemire)."""
    row = min(max(exponent, -_MAX_EXPONENT), _MAX_EXPONENT) + _MAX_EXPONENT
    spare = np.int64(leading_zeros(digits)) & 63
    digits <<= np.uint64(spare)
    high, middle = _wide_product(digits, _POWERS[row, 0])
    carried, _ = _wide_product(digits, _POWERS[row, 1])
    middle += carried
    high += np.uint64(middle < carried)
    high |= np.uint64(middle != 0)  # What lies below decides a tie.
    shift = np.int64(_POWERS[row, 2]) + 128 - spare  # It may be beyond a float's range, so it is applied in halves.
    return np.float64(high) * _TWOS[(shift >> 1) + _MAX_SHIFT] * _TWOS[shift - (shift >> 1) + _MAX_SHIFT]


@helper
def read_number(text: Bytes, at: int, point: int) -> tuple[float, int]:
    """Read a decimal number, and return it with where it ends; it is NaN if there is none."""
    negative = byte_at(text, at) == _MINUS
    at += negative | (byte_at(text, at) == _PLUS)
    start, digits, exponent = at, np.uint64(0), 0
    while is_digit(byte_at(text, at)):
        if digits < np.uint64(FULL):
            digits = digits * np.uint64(10) + np.uint64(byte_at(text, at) - _ZERO)
        else:
            exponent += 1
        at += 1
    if byte_at(text, at) == point:
        start, at = start + 1, at + 1
        while is_digit(byte_at(text, at)):
            if digits < np.uint64(FULL):
                digits = digits * np.uint64(10) + np.uint64(byte_at(text, at) - _ZERO)
                exponent -= 1
            at += 1
    found = at > start
    if byte_at(text, at) | _LOWER_CASE == _E:
        sign = byte_at(text, at + 1)
        start = at + 1 + ((sign == _MINUS) | (sign == _PLUS))
        written, at = read_integer(text, start)
        found &= at > start
        exponent += -written if sign == _MINUS else written
    if not found:
        value = math.nan
    elif digits > np.uint64(2**53) or exponent > 0 or exponent < -22:
        value = _scale(digits, exponent)
    else:  # Both numbers are exact, so their quotient is correctly rounded.
        value = np.int64(digits) / _EXACT_POWERS[np.uint64(-exponent)]
    return -value if negative else value, at
