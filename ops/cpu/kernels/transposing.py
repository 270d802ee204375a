"""The transpose of a CSR matrix, less its empty rows, by a counting sort."""

from __future__ import annotations

from symrt.ops.cpu import simd
from symrt.ops.cpu.compiler import Indices, Int32s, Int64s, Reals
from symrt.ops.cpu.simd import ahead, at, put

AHEAD = 32  # entries


def used_columns(
    height: int,
    indptr: Int64s,
    entries: int,
    columns: Indices,
    values: Reals,
    size: int,
    cursors: Int32s,
    places: Int32s,
    rows: Int64s,
    starts: Int64s,
    owners: Int32s,
    weights: Reals,
    total: Int64s,
) -> int:
    if entries > 2**30 - 64:
        return 1
    simd.fill_bytes(cursors, 0, size, 0)
    a, b, c = ahead(columns, 0, entries), ahead(columns, 1, entries), ahead(columns, 2, entries)
    for entry in range(entries):
        key, a, b, c = a, b, c, ahead(columns, entry + 3, entries)
        put(places, entry, at(cursors, key))
        put(cursors, key, at(cursors, key) + 1)
    key = count = place = 0
    while place < entries:
        length = at(cursors, key)
        put(rows, count, key)  # overwritten if the column is unused, which is quicker than a branch
        put(starts, count, place)
        put(cursors, key, place)
        key, count, place = key + 1, count + (length > 0), place + length
    put(starts, count, place)
    put(total, 0, count)
    # Knowing every place before moving anything lets the moves be prefetched.
    for entry in range(entries):
        put(places, entry, at(places, entry) + at(cursors, at(columns, entry)))
    for owner in range(height):
        for entry in range(at(indptr, owner), at(indptr, owner + 1)):
            place, value, later = at(places, entry), at(values, entry), ahead(places, entry + AHEAD, entries)
            simd.prefetch(owners, later, simd.span(1, 1))
            simd.prefetch(weights, later, simd.span(1, 1))
            put(owners, place, owner)
            put(weights, place, value)
    return 0
