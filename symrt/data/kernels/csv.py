"""Splits CSV text into cells, and reads cells as numbers or copies them out.

The text ends in a line feed, which stops the inner loops, so they do not check the length.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from symrt.data.kernels.codes import (
    BLANK,
    OK,
    OPEN_QUOTE,
    READ,
    STRICT,
    TEXT,
    TEXT_AFTER_QUOTE,
    TOO_WIDE,
    UNREAD,
)
from symrt.data.kernels.scanning import byte_at, is_digit, long_word_at, read_number
from symrt.ops.cpu.compiler import Bytes, Float64s, Int64s, helper

_LINE_FEED, _SPACE, _QUOTE, _PLUS, _MINUS, _ZERO = b'\n "+-0'
_ONES, _SEVENS = np.uint64(0x0101010101010101), np.uint64(0x7F7F7F7F7F7F7F7F)
_FAR = 1000  # Lines. A quote that is still open after so many that look like rows is text.
_GATHER = np.uint64(0x0002040810204081)  # Multiplying by it brings the top bits of eight bytes into the highest.


@helper
def _has(text: Bytes, at: int, piece: Bytes) -> bool:
    """`piece` holds no line feed, so the comparison stops within the text."""
    k = 0
    while k < len(piece) and byte_at(text, at + k) == byte_at(piece, k):
        k += 1
    return k == len(piece)


@helper
def _field_end(text: Bytes, at: int, separator: Bytes) -> int:
    first = byte_at(separator, 0)
    while True:
        while (byte_at(text, at) != first) & (byte_at(text, at) != _LINE_FEED):
            at += 1
        if len(separator) == 1 or byte_at(text, at) == _LINE_FEED or _has(text, at, separator):
            return at
        at += 1


@helper
def _skip_spaces(text: Bytes, at: int, separator: Bytes) -> int:
    while byte_at(text, at) == _SPACE and not (len(separator) > 1 and _has(text, at, separator)):
        at += 1
    return at


@helper
def _is_space(text: Bytes, at: int, size: int) -> bool:
    """Whether `size` bytes are one of the characters that `str.strip` removes."""
    code = 0
    for k in range(size):
        code = code << 8 | byte_at(text, at + k)
    if size == 1:
        return 9 <= code <= 13 or 28 <= code <= 32
    if size == 2:
        return code in (0xC285, 0xC2A0)
    return 0xE28080 <= code <= 0xE2808A or code in (0xE19A80, 0xE280A8, 0xE280A9, 0xE280AF, 0xE2819F, 0xE38080)


@helper
def _stripped(text: Bytes, start: int, end: int) -> tuple[int, int]:
    size = 1
    while size <= min(3, end - start):
        if _is_space(text, start, size):
            start, size = start + size, 1
        elif _is_space(text, end - size, size):
            end, size = end - size, 1
        else:
            size += 1
    return start, end


@helper
def _marks(text: Bytes, at: int, mark: int) -> Any:
    """A bit for each of the next 64 bytes that is `mark` or a line feed."""
    marks = np.uint64(0)
    for k in range(8):
        word = long_word_at(text, at + 8 * k)
        first, second = word ^ np.uint64(mark) * _ONES, word ^ np.uint64(_LINE_FEED) * _ONES
        # The top bit of a byte is set by adding 127 to the rest of it, or is set already, unless the byte is zero.
        found = ~(((first & _SEVENS) + _SEVENS | first) & ((second & _SEVENS) + _SEVENS | second) | _SEVENS)
        marks |= (found * _GATHER >> np.uint64(56)) << np.uint64(8 * k)
    return marks


@helper
def _is_plain(byte: int) -> Any:
    """Whether a byte is surely neither a space, a quote nor a line feed."""
    return np.uint8(byte - _QUOTE - 1) < np.uint8(127 - _QUOTE)


@helper
def _plain_fields(
    text: Bytes, at: int, mark: int, starts: Int64s, ends: Int64s, cell: int, limit: int
) -> tuple[int, int]:
    """The quick way through fields that need no care. It stops before any other, and before the row's last.

    Return the position and the number of cells, which stays below `limit`.
    """
    base = at
    while base + 64 <= len(text) and cell + 64 < limit:
        marks = _marks(text, base, mark)
        while marks:
            end = base + int(np.int64(trailing_zeros(marks)))
            is_plain = (at == end) | (_is_plain(byte_at(text, at)) & _is_plain(byte_at(text, max(end - 1, at))))
            if not is_plain & (byte_at(text, end) == mark):
                return at, cell
            starts[np.uint64(cell)], ends[np.uint64(cell)] = at, end
            at, cell, marks = end + 1, cell + 1, marks & (marks - np.uint64(1))
        base += 64
    return at, cell


@helper
def _closing_quote(text: Bytes, at: int) -> tuple[int, int, bool]:
    """The quote that closes a field or else the text's end, the line feeds before it, and whether any is doubled."""
    lines, doubled = 0, False
    while at < len(text):
        if byte_at(text, at) == _QUOTE:
            if byte_at(text, at + 1) != _QUOTE:
                break
            at, doubled = at + 1, True
        lines += byte_at(text, at) == _LINE_FEED
        at += 1
    return at, lines, doubled


@helper
def _separators_in_line(text: Bytes, at: int, separator: Bytes) -> tuple[int, int]:
    """How many separators are left in a line, heedless of quotes, and where the next line that is not empty starts."""
    count, at = 0, _field_end(text, at, separator)
    while byte_at(text, at) != _LINE_FEED:
        count, at = count + 1, _field_end(text, at + len(separator), separator)
    while at < len(text) and byte_at(text, at) == _LINE_FEED:
        at += 1
    return count, at


@helper
def _undouble_quotes(text: Bytes, at: int, end: int) -> int:
    new_end = at
    while at < end:
        text[new_end] = text[at]
        at += 2 if byte_at(text, at) == _QUOTE else 1
        new_end += 1
    return new_end


def split(
    text: Bytes,
    separator: Bytes,
    comment: Bytes,
    quotes: int,
    is_last: bool,
    width: int,
    least_empty: int,
    most_fields: int,
    starts: Int64s,
    ends: Int64s,
    table: Int64s,
    report: Int64s,
) -> int:
    """Find the cells of each row, without their quotes and the spaces around them.

    A row that holds nothing is left out, unless it has `least_empty` fields. From 4 * r on, `table` gets row r's first
    line, its number of fields, that number less the blanks at its end, and whether its quotes enclose lines that look
    like rows. Such a line has `width` fields; that is 0 where the table's width is not known. Doubled quotes are made
    single in `text`. Return the status. `report` gets the number of rows, and the position and line where they end.
    """
    at = line = rows = cell = np.int64(0)
    by_spaces = len(separator) == 1 and byte_at(separator, 0) == _SPACE
    while True:
        report[0], report[1], report[2] = rows, at, line
        if at == len(text):
            return OK
        if len(comment) and _has(text, at, comment):
            while byte_at(text, at) != _LINE_FEED:
                at += 1
            at, line = at + 1, line + 1
            continue
        first, any_doubled, is_doubtful = cell, False, False
        while True:
            if len(separator) == 1 and not by_spaces and _is_plain(byte_at(text, at)):
                at, cell = _plain_fields(text, at, byte_at(separator, 0), starts, ends, cell, first + most_fields)
            if cell - first == most_fields:
                return TOO_WIDE
            start = end = at = _skip_spaces(text, at, separator)
            if by_spaces and byte_at(text, at) == _LINE_FEED:
                break
            quoted = doubled = False
            if byte_at(text, at) == _QUOTE and quotes != TEXT:
                end, lines, doubled = _closing_quote(text, at + 1)
                is_open, after, like_rows = end == len(text), end + 1, False
                if not is_open:
                    spaced = _skip_spaces(text, after, separator)
                    quoted = byte_at(text, spaced) == _LINE_FEED or _has(text, spaced, separator)
                    quoted, after = (quoted or spaced > after, after) if by_spaces else (quoted, spaced)
                if lines and width:
                    here, below = _separators_in_line(text, at, separator)
                    if below < len(text):
                        like_rows = cell - first + here == width - 1 == _separators_in_line(text, below, separator)[0]
                is_doubtful |= quoted and like_rows and not doubled
                if is_open and (quotes == STRICT or not (is_last or (like_rows and lines > _FAR))):
                    return OPEN_QUOTE
                if not quoted and quotes == STRICT:
                    return TEXT_AFTER_QUOTE
                if quoted:
                    start, at, line = start + 1, after, line + lines
            if not quoted:
                end = at = _field_end(text, at, separator)
            if start < end and not (_is_plain(byte_at(text, start)) & _is_plain(byte_at(text, end - 1))):
                start, end = _stripped(text, start, end)
            # A negative end marks doubled quotes. They are left until the row is whole, as it may be read again.
            starts[np.uint64(cell)], ends[np.uint64(cell)] = start, -end if quoted & doubled else end
            any_doubled |= quoted & doubled
            cell += 1
            if byte_at(text, at) == _LINE_FEED:
                break
            at += len(separator)
        for marked in range(first, cell if any_doubled else first):
            if ends[marked] < 0:
                ends[marked] = _undouble_quotes(text, starts[marked], -ends[marked])
        filled = cell
        while filled > first and starts[filled - 1] == ends[filled - 1]:
            filled -= 1
        if filled > first or cell - first >= least_empty:
            table[4 * rows], table[4 * rows + 1] = report[2], cell - first
            table[4 * rows + 2], table[4 * rows + 3] = filled - first, is_doubtful
            rows += 1
        else:
            cell = first
        at += 1
        line += 1


def read_floats(
    text: Bytes,
    starts: Int64s,
    ends: Int64s,
    first: int,
    step: int,
    width: int,
    point: int,
    numbers: Float64s,
    states: Bytes,
) -> None:
    """Read `width` neighbouring cells of each row. Row r starts at the cell `first + r * step`."""
    for row in range(len(numbers) // width):
        for place in range(width):
            cell, out = np.uint64(first + row * step + place), np.uint64(row * width + place)
            number, end = read_number(text, starts[cell], point)
            is_read = end == ends[cell] and math.isfinite(number)
            numbers[out] = number if is_read else 0.0
            states[out] = READ if is_read else BLANK if starts[cell] == ends[cell] else UNREAD


def read_integers(
    text: Bytes, starts: Int64s, ends: Int64s, first: int, step: int, width: int, numbers: Int64s, states: Bytes
) -> None:
    """Like `read_floats`, for plain integers that fit 64 bits."""
    for row in range(len(numbers) // width):
        for place in range(width):
            cell, out = np.uint64(first + row * step + place), np.uint64(row * width + place)
            sign = byte_at(text, starts[cell])
            at = start = starts[cell] + ((sign == _MINUS) | (sign == _PLUS))
            size = np.uint64(0)
            while is_digit(byte_at(text, at)):
                size = size * np.uint64(10) + np.uint64(byte_at(text, at) - _ZERO)
                at += 1
            is_read = at == ends[cell] and 0 < at - start <= 19 and np.int64(size) >= 0
            numbers[out] = 0 if not is_read else -np.int64(size) if sign == _MINUS else np.int64(size)
            states[out] = READ if is_read else BLANK if starts[cell] == ends[cell] else UNREAD


def join_cells(text: Bytes, starts: Int64s, ends: Int64s, joined: Bytes) -> None:
    """Copy cells into `joined`, leaving one byte after each as it is."""
    at = 0
    for cell in range(len(starts)):
        for source in range(starts[cell], ends[cell]):
            joined[np.uint64(at)] = text[np.uint64(source)]
            at += 1
        at += 1
