"""Traced kernels that reach rows of a table at random. Later rows are prefetched.

A row is covered by vectors of `lanes`, and is just one if `exact`. With `weighted`, each entry has a weight, and with
`masked` an entry whose weight is 0 is left out.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from symrt.ops.cpu import simd
from symrt.ops.cpu.generator import Indices, Int32s, Int64s, Reals
from symrt.ops.cpu.layout import entries_before, tile_start
from symrt.ops.cpu.simd import ahead, maximum, minimum
from symrt.ops.cpu.traced import INT64, Mutable, Span, Traced, convert, loop, when

AHEAD = 24  # entries, at least
ELEMENTS_AHEAD = 3072  # where all the ids are known. An entry of a narrow row is over long before a miss would be


class Row:
    def __init__(self, width: Traced, lanes: int, exact: bool) -> None:
        self.size, self._lanes, self._is_exact = convert(lanes, INT64) if exact else width, lanes, exact

    def vectors(self) -> Iterator[tuple[Any, Span]]:
        """A loop over where each vector starts, and its span."""
        if self._is_exact:
            yield 0, Span(self._lanes, self._lanes)
        else:
            for left in loop(0, self.size, self._lanes):
                yield left, Span(self.size - left, self._lanes)

    def lead(self) -> Traced:
        """How many entries ahead to prefetch, where all the ids are known."""
        return maximum(convert(ELEMENTS_AHEAD, INT64) // maximum(self.size, 16), AHEAD)


def csr_dot(
    start: Traced,
    stop: Traced,
    indptr: Int64s,
    entries: Traced,
    columns: Indices,
    values: Reals,
    table: Reals,
    width: Traced,
    out: Reals,
    stride: Traced,
    offset: Traced,
    *,
    lanes: int,
    exact: bool,
) -> None:
    """A row's sum stays in registers."""
    row = Row(width, lanes, exact)
    lead = row.lead()
    for i in loop(start, stop):
        end = indptr[i + 1]
        later = simd.shifted(columns, minimum(lead, entries - end))
        for left, part in row.vectors():
            total = Mutable(simd.full(table, 0, part))
            for entry in loop(indptr[i], end):
                simd.prefetch(table, later[entry] * row.size + left, part)
                total += simd.load(table, columns[entry] * row.size + left, part) * values[entry]
            simd.store(out, i * stride + offset + left, total, part)


def pool_rows(
    start: Traced,
    stop: Traced,
    ids: Indices,
    length: Traced,
    weights: Reals,
    table: Reals,
    width: Traced,
    out: Reals,
    stride: Traced,
    offset: Traced,
    *,
    lanes: int,
    exact: bool,
    weighted: bool,
    masked: bool,
) -> None:
    """Each bag has `length` entries. The ids after this range's may not have been written yet."""
    row, last = Row(width, lanes, exact), stop * length - 1
    if lanes > 1:
        for entry in loop(start * length, minimum(start * length + AHEAD, last + 1)):
            for left, part in row.vectors():
                simd.prefetch(table, ids[entry] * row.size + left, part)
    for bag in loop(start, stop):
        for left, part in row.vectors():
            total = Mutable(simd.full(table, 0, part))
            for place in loop(0, length):
                entry = bag * length + place
                if lanes > 1:
                    simd.prefetch(table, ids[minimum(entry + AHEAD, last)] * row.size + left, part)
                with when(not masked or weights[entry] != 0):
                    term = simd.load(table, ids[entry] * row.size + left, part)
                    total += term * weights[entry] if weighted else term
            simd.store(out, bag * stride + offset + left, total, part)


def take_rows(
    start: Traced,
    stop: Traced,
    ids: Indices,
    table: Reals,
    width: Traced,
    out: Reals,
    stride: Traced,
    offset: Traced,
    *,
    lanes: int,
    exact: bool,
) -> None:
    row = Row(width, lanes, exact)
    if lanes > 1:  # single elements are so little work that the processor runs far enough ahead by itself
        for i in loop(start, minimum(start + AHEAD, stop)):
            simd.prefetch(table, ids[i] * row.size, Span(row.size, lanes))
    for i in loop(start, stop):
        for left, part in row.vectors():
            if lanes > 1:
                simd.prefetch(table, ids[minimum(i + AHEAD, stop - 1)] * row.size + left, part)
            simd.store(out, i * stride + offset + left, simd.load(table, ids[i] * row.size + left, part), part)


def put_rows(
    start: Traced,
    stop: Traced,
    ids: Int64s,
    rows: Reals,
    width: Traced,
    out: Reals,
    adds: Traced,
    *,
    lanes: int,
    exact: bool,
) -> None:
    """The ids are distinct."""
    row = Row(width, lanes, exact)
    for i in loop(start, stop):
        for left, part in row.vectors():
            target = ids[i] * row.size + left
            simd.prefetch(out, ids[minimum(i + AHEAD, stop - 1)] * row.size + left, part)
            total = Mutable(simd.load(rows, i * row.size + left, part))
            with when(adds):
                total += simd.load(out, target, part)
            simd.store(out, target, total, part)


def segment_sum(
    start: Traced,
    stop: Traced,
    layout: Int32s,
    owners: Int32s,
    slots: Int32s,
    weights: Reals,
    terms: Reals,
    stride: Traced,
    offset: Traced,
    width: Traced,
    out: Reals,
    adds: Traced,
    *,
    lanes: int,
    exact: bool,
    weighted: bool,
    masked: bool,
    arranged: bool,
) -> None:
    """The range is of the parts of grouping.py's layout. Either way, each group is summed in the batch's order."""
    row, parts = Row(width, lanes, exact), layout[0]

    def term_at(place: Traced, entry: Traced, part: Span) -> Traced:
        term = simd.load(terms, place, part)
        return term * weights[entry] if weighted else term

    def sum_by_group(number: Traced) -> None:
        """Each group's entries are together, so its sum stays in registers."""
        ends, entries = simd.shifted(layout, tile_start(parts, parts)), entries_before(layout, parts)
        first, lead = Mutable(entries_before(layout, number)), row.lead()
        for slot in loop(layout[1 + number], layout[2 + number]):
            later_owners = simd.shifted(owners, minimum(lead, entries - ends[slot]))
            for left, part in row.vectors():
                total = Mutable(simd.full(out, 0, part))
                with when(adds):
                    total.set(simd.load(out, slot * row.size + left, part))
                for entry in loop(first, ends[slot]):
                    simd.prefetch(terms, later_owners[entry] * stride + offset + left, part)
                    with when(not masked or weights[entry] != 0):
                        total += term_at(owners[entry] * stride + offset + left, entry, part)
                simd.store(out, slot * row.size + left, total, part)
            first.set(ends[slot])

    def sum_by_entry(number: Traced) -> None:
        """The part's sums stay in the cache, and nothing branches."""
        with when(adds == 0):
            simd.fill_bytes(out, layout[1 + number] * row.size, layout[2 + number] * row.size, 0)
        for tile in loop(0, parts):
            first, end = layout[tile_start(parts, tile) + number], layout[tile_start(parts, tile) + number + 1]
            with when(tile + 1 < parts):
                for array in (owners, slots, weights):
                    simd.prefetch(array, layout[tile_start(parts, tile + 1) + number], Span(64, 64))
            a, b, c = (Mutable(ahead(slots, first + i, end)) for i in range(3))
            for entry in loop(first, end):
                source, target = owners[entry] * stride + offset, a * row.size
                a.set(b)
                b.set(c)
                c.set(ahead(slots, entry + 3, end))
                with when(not masked or weights[entry] != 0):
                    for left, part in row.vectors():
                        if lanes > 4:
                            simd.prefetch(terms, ahead(owners, entry + AHEAD // 2, end) * stride + offset + left, part)
                        term = term_at(source + left, entry, part)
                        simd.store(out, target + left, simd.load(out, target + left, part) + term, part)

    for number in loop(start, stop):
        (sum_by_group if arranged else sum_by_entry)(number)
