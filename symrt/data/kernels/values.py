"""The forms and numbers of a column of text, as `symrt.data.values.read` gives them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from symrt.data.kernels.forms import CODE, INTEGER, MISSING, REAL, RESPELLED, TEXT, UNSURE
from symrt.data.kernels.scanning import byte_at, is_digit, read_number
from symrt.ops.cpu.compiler import Bytes, Float64s, Int64s, helper

_SPACE, _MINUS, _PLUS, _ZERO, _A, _Z, _E = b" -+0AZe"
_EXACT, _LEAST_NORMAL = 2.0**53, 2.0**-1022


@helper
def _may_need_trimming(first: int, last: int) -> Any:
    """Whether a cell may have padding, which may be a no-break space."""
    return (first <= _SPACE) | (last <= _SPACE) | (first == 0xC2) | (last == 0xA0)


@helper
def _may_need_composing(text: Bytes, start: int, end: int) -> bool:
    """Whether it has a character from U+0300 on. Those include all combining marks, and the typographic minus."""
    highest = 0
    for place in range(start, end):
        highest = max(highest, byte_at(text, place))
    return highest >= 0xCC


@helper
def _place_among(words: Int64s, text: Bytes, start: int, end: int) -> int:
    """Where a cell is among words of up to 8 bytes in lower case, each packed into a number; or -1."""
    if end - start > 8:
        return -1
    packed = 0
    for place in range(start, end):
        byte = byte_at(text, place)
        packed = packed << 8 | (byte | _SPACE if _A <= byte <= _Z else byte)
    for place in range(len(words)):
        if words[place] == packed:
            return place
    return -1


@helper
def _read_number(text: Bytes, start: int, end: int, point: int, scratch: Bytes) -> tuple[int, float]:
    size, digits, exponents = end - start, 0, 0
    if size >= len(scratch):
        return UNSURE, np.nan
    for place in range(size):  # The next cell may follow at once, so this one is read from a copy.
        scratch[place] = text[np.uint64(start + place)]
        digits += is_digit(byte_at(scratch, place))
        exponents += byte_at(scratch, place) | _SPACE == _E
    scratch[size] = 0
    number, stop = read_number(scratch, 0, point)
    if stop != size or math.isnan(number):
        return TEXT, np.nan
    if digits == size:
        return CODE if scratch[0] == _ZERO and size > 1 else INTEGER, number
    if digits == size - 1 and exponents:  # It may be a code in hexadecimal digits, so it keeps its spelling.
        if math.isinf(number):
            return TEXT, np.nan
        return INTEGER if number < _EXACT and number == np.floor(number) else REAL, number
    if not abs(number) < _EXACT or 0 < abs(number) <= _LEAST_NORMAL:  # the smallest have been rounded twice
        return UNSURE, np.nan
    if digits == size - 1 and scratch[0] == _MINUS and scratch[1] != _ZERO:
        return INTEGER, number
    return (INTEGER if number == np.floor(number) else REAL) | RESPELLED, number


@helper
def _read_cell(text: Bytes, start: int, end: int, point: int, scratch: Bytes) -> tuple[int, float]:
    """The form and the number of a cell, with TEXT for a missing marker or a boolean too."""
    if start == end:
        return MISSING, np.nan
    head = byte_at(text, start)
    if _may_need_trimming(head, byte_at(text, end - 1)) | _may_need_composing(text, start, end):
        return UNSURE, np.nan
    if is_digit(head) | (head == _MINUS) | (head == _PLUS) | (head == point):
        return _read_number(text, start, end, point, scratch)
    return TEXT, np.nan


def read_cells(
    text: Bytes,
    starts: Int64s,
    ends: Int64s,
    first: int,
    step: int,
    point: int,
    words: Int64s,
    word_forms: Bytes,
    word_numbers: Float64s,
    scratch: Bytes,
    forms: Bytes,
    numbers: Float64s,
) -> None:
    """Row r is the cell `first + r * step`. `words` are the missing markers and the booleans."""
    for row in range(len(forms)):
        start, end = starts[np.uint64(first + row * step)], ends[np.uint64(first + row * step)]
        form, number = _read_cell(text, start, end, point, scratch)
        place = _place_among(words, text, start, end) if form == TEXT else -1
        forms[row] = form if place < 0 else word_forms[place] | RESPELLED
        numbers[row] = number if place < 0 else word_numbers[place]
