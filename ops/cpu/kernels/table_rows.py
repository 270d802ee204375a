"""Kernels that reach rows of a table at random. Later rows are prefetched."""

from __future__ import annotations

from symrt.ops.cpu import simd
from symrt.ops.cpu.compiler import Indices, Int32s, Int64s, Reals
from symrt.ops.cpu.layout import entries_before, tile_start
from symrt.ops.cpu.simd import ahead, at, put

LANES = 16
EXACT = False  # the width is LANES
WEIGHTED = True  # each entry has a weight
MASKED = False  # and is left out if that is 0
ARRANGED = False  # each group's entries are together

AHEAD = 24  # entries, at least
ELEMENTS_AHEAD = 3072  # where all the ids are known. An entry of a narrow row is over long before a miss would be


def csr_dot(
    start: int,
    stop: int,
    indptr: Int64s,
    entries: int,
    columns: Indices,
    values: Reals,
    table: Reals,
    width: int,
    out: Reals,
    stride: int,
    offset: int,
) -> None:
    """A row's sum stays in registers."""
    size = LANES if EXACT else width
    lead = max(ELEMENTS_AHEAD // max(size, 16), AHEAD)
    for row in range(start, stop):
        end = at(indptr, row + 1)
        later = simd.shifted(columns, min(lead, entries - end))
        for left in range(0, size, LANES):
            part = simd.span(size - left, LANES)
            total = simd.full(table, 0, part)
            for entry in range(at(indptr, row), end):
                simd.prefetch(table, at(later, entry) * size + left, part)
                total += simd.load(table, at(columns, entry) * size + left, part) * at(values, entry)
            simd.store(out, row * stride + offset + left, total, part)


def pool_rows(
    start: int,
    stop: int,
    ids: Indices,
    length: int,
    weights: Reals,
    table: Reals,
    width: int,
    out: Reals,
    stride: int,
    offset: int,
) -> None:
    """Each bag has `length` entries. The ids after this range's may not have been written yet."""
    size, last = LANES if EXACT else width, stop * length - 1
    for entry in range(start * length, min(start * length + AHEAD, last + 1) if LANES > 1 else 0):
        for left in range(0, size, LANES):
            simd.prefetch(table, at(ids, entry) * size + left, simd.span(size - left, LANES))
    for bag in range(start, stop):
        for left in range(0, size, LANES):
            part = simd.span(size - left, LANES)
            total = simd.full(table, 0, part)
            for entry in range(bag * length, (bag + 1) * length):
                if LANES > 1:
                    simd.prefetch(table, at(ids, min(entry + AHEAD, last)) * size + left, part)
                if not MASKED or at(weights, entry) != 0:
                    row = simd.load(table, at(ids, entry) * size + left, part)
                    total += row * at(weights, entry) if WEIGHTED else row
            simd.store(out, bag * stride + offset + left, total, part)


def take_rows(
    start: int, stop: int, ids: Indices, table: Reals, width: int, out: Reals, stride: int, offset: int
) -> None:
    size = LANES if EXACT else width
    for i in range(start, min(start + AHEAD, stop) if LANES > 1 else start):
        simd.prefetch(table, at(ids, i) * size, simd.span(size, LANES))
    for i in range(start, stop):
        for left in range(0, size, LANES):
            part = simd.span(size - left, LANES)
            if LANES > 1:  # single elements are so little work that the processor runs far enough ahead by itself
                simd.prefetch(table, at(ids, min(i + AHEAD, stop - 1)) * size + left, part)
            simd.store(out, i * stride + offset + left, simd.load(table, at(ids, i) * size + left, part), part)


def put_rows(start: int, stop: int, ids: Int64s, rows: Reals, width: int, out: Reals, adds: bool) -> None:
    """The ids are distinct."""
    size = LANES if EXACT else width
    for i in range(start, stop):
        for left in range(0, size, LANES):
            part, target = simd.span(size - left, LANES), at(ids, i) * size + left
            simd.prefetch(out, at(ids, min(i + AHEAD, stop - 1)) * size + left, part)
            row = simd.load(rows, i * size + left, part)
            simd.store(out, target, simd.load(out, target, part) + row if adds else row, part)


def segment_sum(
    start: int,
    stop: int,
    layout: Int32s,
    owners: Int32s,
    slots: Int32s,
    weights: Reals,
    terms: Reals,
    stride: int,
    offset: int,
    width: int,
    out: Reals,
    adds: bool,
) -> None:
    """The range is of the parts of grouping.py's layout. Either way, each group is summed in the batch's order."""
    size, parts = LANES if EXACT else width, at(layout, 0)
    for number in range(start, stop):
        if ARRANGED:  # a group's sum stays in registers
            ends, entries = simd.shifted(layout, tile_start(parts, parts)), entries_before(layout, parts)
            first, lead = entries_before(layout, number), max(ELEMENTS_AHEAD // max(size, 16), AHEAD)
            for slot in range(at(layout, 1 + number), at(layout, 2 + number)):
                later_owners = simd.shifted(owners, min(lead, entries - at(ends, slot)))
                for left in range(0, size, LANES):
                    part = simd.span(size - left, LANES)
                    total = simd.load(out, slot * size + left, part) if adds else simd.full(out, 0, part)
                    for entry in range(first, at(ends, slot)):
                        simd.prefetch(terms, at(later_owners, entry) * stride + offset + left, part)
                        if not MASKED or at(weights, entry) != 0:
                            term = simd.load(terms, at(owners, entry) * stride + offset + left, part)
                            total += term * at(weights, entry) if WEIGHTED else term
                    simd.store(out, slot * size + left, total, part)
                first = at(ends, slot)
        else:  # the part's sums stay in the cache, and nothing branches
            if not adds:
                simd.fill_bytes(out, at(layout, 1 + number) * size, at(layout, 2 + number) * size, 0)
            for tile in range(parts):
                first, end = (
                    at(layout, tile_start(parts, tile) + number),
                    at(layout, tile_start(parts, tile) + number + 1),
                )
                if tile + 1 < parts:
                    later, lines = at(layout, tile_start(parts, tile + 1) + number), simd.span(64, 64)
                    simd.prefetch(owners, later, lines)
                    simd.prefetch(slots, later, lines)
                    simd.prefetch(weights, later, lines)
                a, b, c = ahead(slots, first, end), ahead(slots, first + 1, end), ahead(slots, first + 2, end)
                for entry in range(first, end):
                    source, target = at(owners, entry) * stride + offset, a * size
                    a, b, c = b, c, ahead(slots, entry + 3, end)
                    if MASKED and at(weights, entry) == 0:
                        continue
                    for left in range(0, size, LANES):
                        part = simd.span(size - left, LANES)
                        if LANES > 4:
                            simd.prefetch(terms, ahead(owners, entry + AHEAD // 2, end) * stride + offset + left, part)
                        term = simd.load(terms, source + left, part)
                        total = simd.load(out, target + left, part) + (term * at(weights, entry) if WEIGHTED else term)
                        simd.store(out, target + left, total, part)


def bags_of(start: int, stop: int, owners: Int32s, length: int, inner: int, out: Int32s) -> None:
    """Multiplying floats is much quicker than dividing integers, and as exact for numbers of 30 bits."""
    per_outer, per_inner = 1.0 / max(length * inner, 1), 1.0 / max(inner, 1)
    for i in range(start, stop):
        middle = at(owners, i) + 0.5
        put(out, i, at(owners, i) + (int(middle * per_outer) - int(middle * per_inner)) * inner)


def add_row_sparse(rows_a: Int64s, a: Reals, rows_b: Int64s, b: Reals, width: int, rows_out: Int64s, out: Reals) -> int:
    """Merge two sets of rows, of which neither is empty, and return how many there are."""
    size, i, j, count = LANES if EXACT else width, 0, 0, 0
    while i < len(rows_a) or j < len(rows_b):
        place_a, place_b = min(i, len(rows_a) - 1), min(j, len(rows_b) - 1)
        row_a = at(rows_a, place_a) if i < len(rows_a) else 2**63 - 1
        row_b = at(rows_b, place_b) if j < len(rows_b) else 2**63 - 1
        for left in range(0, size, LANES):
            part = simd.span(size - left, LANES)
            zero = simd.full(a, 0, part)
            term_a = simd.load(a, place_a * size + left, part) if row_a <= row_b else zero
            term_b = simd.load(b, place_b * size + left, part) if row_b <= row_a else zero
            simd.store(out, count * size + left, term_a + term_b, part)
        put(rows_out, count, min(row_a, row_b))
        i, j, count = i + (row_a <= row_b), j + (row_b <= row_a), count + 1
    return count
