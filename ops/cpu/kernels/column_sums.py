"""The traced kernel of a linear model's gradient: the result of grouping.py's `group_and_sum`, with no hashing."""

from __future__ import annotations

from collections.abc import Iterator

from symrt.ops.cpu import simd
from symrt.ops.cpu.generator import Indices, Int64s, Reals
from symrt.ops.cpu.traced import INT32, INT64, Mutable, Span, Traced, convert, loop

_AHEAD = 192  # entries whose sums are being fetched. Each takes about a nanosecond, and a miss may take a hundred
_BLOCK = 4  # keys that are read before any of their sums is stored, so that fewer loads wait for a store
_UNUSED = -(2**31)  # the bits of -0.0, which no number is once 0.0 has been added to it


def sum_in_column(
    start: Traced,
    stop: Traced,
    height: Traced,
    indptr: Int64s,
    entries: Traced,
    keys: Indices,
    values: Reals,
    terms: Reals,
    column: Reals,
    rows: Int64s,
    sums: Reals,
    total: Int64s,
) -> None:
    """It is one task, so it has no use for a range.

    `column` has a float32 for each row of the table. All are -0.0 before and after, so nothing costs its height.
    """
    count, zero = Mutable(0), convert(0, column.dtype)
    for owner in loop(0, height):
        term, end = terms[owner], indptr[owner + 1]
        later = simd.shifted(keys, simd.minimum(_AHEAD, entries - end))
        for block in _blocks(indptr[owner], end):
            for entry in block:
                simd.prefetch(column, later[entry], Span(1, 1))
            for entry, key in [(entry, keys[entry]) for entry in block]:
                old = column[key]
                column[key] = old + term * values[entry] + zero
                rows[count] = key
                count += convert(old.view(INT32) == _UNUSED, INT64)
    for block in _blocks(0, count):
        for slot, key in [(slot, rows[slot]) for slot in block]:
            sums[slot] = column[key]
            column[key] = -0.0
    total[0] = count


def _blocks(start: Traced | int, stop: Traced) -> Iterator[list[Traced]]:
    """A loop over a range, in whole blocks and then one by one."""
    rest = stop - (stop - start) % _BLOCK
    for first in loop(start, rest, _BLOCK):
        yield [first + offset for offset in range(_BLOCK)]
    for item in loop(rest, stop):
        yield [item]
