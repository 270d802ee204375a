"""The libsvm scanner: a template for ops/cpu/jit.py.

Its text ends in a line feed, which stops every inner loop, so none of them checks the length.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from symrt.ops.cpu.compiler import Bytes, Float64s, Int64s, helper

OK, BAD_LABEL, BAD_CLASS, NO_LABEL, MANY_LABELS, BAD_QUERY, BAD_PAIR, BAD_VALUE, BAD_INDEX = range(9)

_TAB, _LINE_FEED, _SPACE, _HASH, _PLUS, _COMMA, _MINUS, _POINT, _ZERO, _COLON = b"\t\n #+,-.0:"
_LOWER_CASE, _E, _Q, _I, _D = b" eqid"
_FULL = 10**18  # A number below this can take one more digit in 64 bits.
_MAX_EXPONENT = 350


def _power_of_ten(k: int) -> tuple[int, int, int]:
    """10**k as (high * 2**64 + low) * 2**shift, rounded up."""
    shift = math.floor(k * math.log2(10)) - 127
    top = -(-(10 ** max(k, 0) << max(-shift, 0)) // (10 ** max(-k, 0) << max(shift, 0)))
    return top >> 64, top % 2**64, shift % 2**64


_POWERS = np.array([_power_of_ten(k) for k in range(-_MAX_EXPONENT, _MAX_EXPONENT + 1)], np.uint64)
_EXACT_POWERS = np.array([float(10**k) for k in range(23)])


@helper
def _byte(text: Bytes, at: int) -> Any:
    return np.int64(text[np.uint64(at)])  # Unsigned, so that Numba adds no test for a negative index.


@helper
def _is_digit(byte: int) -> Any:
    return np.uint64(byte - _ZERO) < np.uint64(10)


@helper
def _ends_line(byte: int) -> bool:
    return (byte == _LINE_FEED) | (byte == _HASH)


@helper
def _ends_field(byte: int) -> bool:
    return (byte == _SPACE) | (byte == _TAB) | _ends_line(byte)


@helper
def _skip_blanks(text: Bytes, at: int) -> int:
    while (_byte(text, at) == _SPACE) | (_byte(text, at) == _TAB):
        at += 1
    return at


@helper
def _integer(text: Bytes, at: int) -> tuple[int, int]:
    """Read digits. The value stops growing at _FULL; also return where the digits end."""
    value = 0
    while _is_digit(_byte(text, at)):
        value = value * 10 + _byte(text, at) - _ZERO if value < _FULL // 10 else _FULL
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
    spare = max(64 - math.frexp(np.float64(digits))[1], 0) & 63
    digits <<= np.uint64(spare)
    high, middle = _wide_product(digits, _POWERS[row, 0])
    carried, _ = _wide_product(digits, _POWERS[row, 1])
    middle += carried
    high += np.uint64(middle < carried)
    high |= np.uint64(middle != 0)  # What lies below decides a tie.
    return math.ldexp(np.float64(high), int(np.int64(_POWERS[row, 2])) + 128 - spare)


@helper
def _number(text: Bytes, at: int) -> tuple[float, int]:
    """Read a decimal number, and return it with where it ends; it is NaN if there is none."""
    negative = _byte(text, at) == _MINUS
    at += negative | (_byte(text, at) == _PLUS)
    start, digits, exponent = at, np.uint64(0), 0
    while _is_digit(_byte(text, at)):
        if digits < np.uint64(_FULL):
            digits = digits * np.uint64(10) + np.uint64(_byte(text, at) - _ZERO)
        else:
            exponent += 1
        at += 1
    if _byte(text, at) == _POINT:
        start, at = start + 1, at + 1
        while _is_digit(_byte(text, at)):
            if digits < np.uint64(_FULL):
                digits = digits * np.uint64(10) + np.uint64(_byte(text, at) - _ZERO)
                exponent -= 1
            at += 1
    found = at > start
    if _byte(text, at) | _LOWER_CASE == _E:
        sign = _byte(text, at + 1)
        start = at + 1 + ((sign == _MINUS) | (sign == _PLUS))
        written, at = _integer(text, start)
        found &= at > start
        exponent += -written if sign == _MINUS else written
    if not found:
        value = math.nan
    elif digits > np.uint64(2**53) or exponent > 0 or exponent < -22:
        value = _scale(digits, exponent)
    else:  # Both numbers are exact, so their quotient is correctly rounded.
        value = np.int64(digits) / _EXACT_POWERS[np.uint64(-exponent)]
    return -value if negative else value, at


@helper
def _is_pair(text: Bytes, at: int) -> bool:
    while not _ends_field(_byte(text, at)) and _byte(text, at) != _COLON:
        at += 1
    return _byte(text, at) == _COLON


@helper
def _is_query(text: Bytes, at: int) -> bool:
    return (
        _byte(text, at) == _Q
        and _byte(text, at + 1) == _I
        and _byte(text, at + 2) == _D
        and _byte(text, at + 3) == _COLON
    )


@helper
def _scan_labels(text: Bytes, at: int, classes: int, labels: Float64s, count: int) -> tuple[int, int, int]:
    """Append one label or, if `classes` is not 0, any number of class numbers. Return the status, end and count."""
    if _is_pair(text, at):
        return OK if classes else NO_LABEL, at, count
    while True:
        label, at = _number(text, at)
        more = _byte(text, at) == _COMMA
        if math.isnan(label) or not (more or _ends_field(_byte(text, at))):
            return BAD_LABEL, at, count
        if more and not classes:
            return MANY_LABELS, at, count
        if classes and not (0 <= label < classes and label == math.floor(label)):
            return BAD_CLASS, at, count
        labels[count] = label
        count += 1
        if not more:
            return OK, at, count
        at += 1


@helper
def _scan_pairs(
    text: Bytes, at: int, base: int, width: int, indices: Int64s, values: Float64s, count: int
) -> tuple[int, int, int, bool]:
    """Append a line's index:value pairs. Return the status, end and count, and whether the indices ascend."""
    previous, ascending = -1, True
    while True:
        start = _skip_blanks(text, at)
        if _ends_line(_byte(text, start)):
            return OK, start, count, ascending
        index, at = _integer(text, start)
        if at == start or _byte(text, at) != _COLON:
            return BAD_PAIR, start, count, ascending
        index -= base
        if np.uint64(index) >= np.uint64(width):
            return BAD_INDEX, start, count, ascending
        value, at = _number(text, at + 1)
        if math.isnan(value) or not _ends_field(_byte(text, at)):
            return BAD_VALUE, start, count, ascending
        ascending &= index > previous
        previous = index
        indices[np.uint64(count)], values[np.uint64(count)] = index, value
        count += 1


def scan(
    text: Bytes,
    base: int,
    width: int,
    classes: int,
    table: Int64s,
    labels: Float64s,
    indices: Int64s,
    values: Float64s,
) -> tuple[int, Any, Any, bool]:
    """Scan whole lines. From 4 * (r + 1) on, `table` gets row r's line, its query id, and its labels' and pairs' ends.

    Return the status, the position of the field at fault, the number of rows, and whether all indices ascend.
    """
    at = line = rows = label_count = pair_count = np.int64(0)
    ascending = True
    while at < len(text):
        at = start = _skip_blanks(text, at)
        if not _ends_line(_byte(text, at)):
            status, at, label_count = _scan_labels(text, at, classes, labels, label_count)
            if status != OK:
                return status, start, rows, ascending
            at = start = _skip_blanks(text, at)
            query = -1
            if _is_query(text, at):
                query, at = _integer(text, start + 4)
                if at == start + 4 or query == _FULL or not _ends_field(_byte(text, at)):
                    return BAD_QUERY, start, rows, ascending
            status, at, pair_count, in_order = _scan_pairs(text, at, base, width, indices, values, pair_count)
            if status != OK:
                return status, at, rows, ascending
            ascending &= in_order
            rows += 1
            table[4 * rows], table[4 * rows + 1] = line, query
            table[4 * rows + 2], table[4 * rows + 3] = label_count, pair_count
        while _byte(text, at) != _LINE_FEED:
            at += 1
        at += 1
        line += 1
    return OK, at, rows, ascending
