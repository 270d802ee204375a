"""Kernels that move rows of sharded tables into and out of the messages between ranks.

Row r is held by rank r % RANKS, at the place r // RANKS. `starts`, `counts` and `lines` are matrices with a row for
each rank and `columns` columns, of which a kernel reads one: where that rank's ids start, how many it has, and at which
line of the message its rows start.
"""

from __future__ import annotations

import numpy as np

from symrt.ops.cpu import simd
from symrt.ops.cpu.compiler import Indices, Int32s, Int64s, Reals
from symrt.ops.cpu.simd import ahead, at, put

RANKS = 2
COUNTERS = 8  # four for each rank
LANES = 16
EXACT = False  # the width is LANES
LINE = 16  # elements
PACKS = True  # rows go from the array to the message

AHEAD = 24  # rows
SCRAMBLE = 0x61C8864680B583EB  # 2**64 / the golden ratio squared; products wrap around


def count_owners(length: int, rows: Int64s, columns: int, column: int, counts: Int64s) -> None:
    # Four rows in turn go to different counters, so that none waits for the one before.
    found = simd.on_stack(np.int64, COUNTERS)
    for place in range(COUNTERS):
        put(found, place, 0)
    for i in range(length):
        place = at(rows, i) % RANKS * 4 + (i & 3)
        put(found, place, at(found, place) + 1)
    for rank in range(RANKS):
        total = at(found, 4 * rank) + at(found, 4 * rank + 1) + at(found, 4 * rank + 2) + at(found, 4 * rank + 3)
        put(counts, rank * columns + column, total)


def sort_by_owner(
    length: int, rows: Int64s, columns: int, column: int, starts: Int64s, places: Indices, order: Int32s
) -> None:
    cursors = simd.on_stack(np.int64, RANKS)
    for rank in range(RANKS):
        put(cursors, rank, at(starts, rank * columns + column))
    for i in range(length):
        place, rank = divmod(at(rows, i), RANKS)
        cursor = at(cursors, rank)
        put(cursors, rank, cursor + 1)
        put(places, cursor, place)
        put(order, cursor, i)


def move_rows(
    start: int,
    stop: int,
    ranks: int,
    columns: int,
    column: int,
    starts: Int64s,
    counts: Int64s,
    lines: Int64s,
    ids: Indices,
    width: int,
    array: Reals,
    message: Reals,
) -> None:
    """Copy the array's rows at `ids` to the message, or back. The range is of all the ranks' rows, in order."""
    size, before = LANES if EXACT else width, 0
    for rank in range(ranks):
        cell = rank * columns + column
        own, rows = simd.shifted(ids, at(starts, cell)), simd.shifted(message, at(lines, cell) * LINE)
        end = min(stop - before, at(counts, cell))
        for i in range(max(start - before, 0), end):
            for left in range(0, size, LANES):
                part, place = simd.span(size - left, LANES), at(own, i) * size + left
                if LANES > 1:
                    simd.prefetch(array, at(own, min(i + AHEAD, end - 1)) * size + left, part)
                if PACKS:
                    simd.store(rows, i * size + left, simd.load(array, place, part), part)
                else:
                    simd.store(array, place, simd.load(rows, i * size + left, part), part)
        before += at(counts, cell)


def number_places(
    ranks: int,
    columns: int,
    column: int,
    starts: Int64s,
    counts: Int64s,
    places: Indices,
    bits: int,
    table: Int32s,
    slots: Int32s,
    found: Int64s,
    totals: Int64s,
) -> None:
    """Number the distinct places in the order in which they first come, with a hash table of 2**bits words.

    As in grouping.py, one pass finds each one's first occurrence and another numbers those. Then no load waits long.
    """
    mask, count = (1 << bits) - 1, 0
    simd.fill_bytes(table, 0, mask + 1, -1)
    for rank in range(ranks):
        first = at(starts, rank * columns + column)
        end = first + at(counts, rank * columns + column)
        for i in range(first, end):
            put(slots, i, at(places, i) * SCRAMBLE >> (64 - bits) & mask)
        a, b = ahead(slots, first, end), ahead(slots, first + 1, end)
        for i in range(first, end):
            spot, key, a, b = a, at(places, i), b, ahead(slots, i + 2, end)
            simd.prefetch(table, ahead(slots, i + AHEAD, end), simd.span(1, 1))
            earliest = min(at(table, spot) & 0xFFFFFFFF, i)
            while simd.rarely(at(places, earliest) != key):
                spot = (spot + 1) & mask
                earliest = min(at(table, spot) & 0xFFFFFFFF, i)
            put(table, spot, earliest)
            put(slots, i, earliest)
        for i in range(first, end):
            earliest = at(slots, i)
            put(found, count, at(places, i))
            put(slots, i, count)
            put(slots, i, at(slots, earliest))
            count += earliest == i
    put(totals, column, count)


def add_rows(
    ranks: int,
    columns: int,
    column: int,
    starts: Int64s,
    counts: Int64s,
    lines: Int64s,
    slots: Int32s,
    width: int,
    sums: Reals,
    message: Reals,
) -> None:
    """Sum the message's rows by the slots of `number_places`, in the order of the ranks."""
    size, seen = LANES if EXACT else width, 0
    for rank in range(ranks):
        cell = rank * columns + column
        own, rows = simd.shifted(slots, at(starts, cell)), simd.shifted(message, at(lines, cell) * LINE)
        for i in range(at(counts, cell)):
            slot = at(own, i)
            for left in range(0, size, LANES):
                part = simd.span(size - left, LANES)
                # Whether a slot is new cannot be predicted, so the next new one is always cleared.
                simd.store(sums, seen * size + left, simd.full(sums, 0, part), part)
                total = simd.load(sums, slot * size + left, part) + simd.load(rows, i * size + left, part)
                simd.store(sums, slot * size + left, total, part)
            seen += slot == seen
