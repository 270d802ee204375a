"""Stable sorts of a batch's entries by table row. Neither uses memory in proportion to a table larger than the batch.

Both fill a grouping's arrays, with `order` and `owners` interleaved as `pairs`, and return the number of groups.
With no `indptr`, the keys are ids and each is its own owner.
"""

from __future__ import annotations

from symrt.ops.cpu import simd
from symrt.ops.cpu.compiler import Indices, Int32s, Int64s
from symrt.ops.cpu.simd import at, put

WEIGHTED = True  # the batch is a CSR matrix, not ids

AHEAD = 32  # entries


def group_by_counting(
    keys: Indices,
    indptr: Int64s,
    size: int,
    cursors: Int32s,
    places: Int32s,
    rows: Int64s,
    starts: Int32s,
    pairs: Int32s,
    slots: Int32s,
) -> int:
    """For a table that is not much taller than the batch. `slots` is filled unless it is empty."""
    for key in range(size):
        put(cursors, key, 0)
    for entry in range(len(keys)):
        earlier = at(cursors, at(keys, entry))
        put(cursors, at(keys, entry), earlier + 1)
        put(places, entry, earlier)
    count = place = 0
    for key in range(size):
        entries = at(cursors, key)
        put(rows, count, key)  # overwritten if the row is unused, which is quicker than a branch
        put(starts, count, place)
        put(cursors, key, place)
        count, place = count + (entries > 0), place + entries
    put(starts, count, place)
    # Knowing every place before moving anything lets the moves be prefetched.
    for entry in range(len(keys)):
        put(places, entry, at(places, entry) + at(cursors, at(keys, entry)))
    for place in range(2 * len(keys)):
        put(pairs, place, 0)  # a sweep brings this into the cache far faster than the scattered moves would
    for owner in range(len(indptr) - 1 if WEIGHTED else len(keys)):
        for entry in range(at(indptr, owner) if WEIGHTED else owner, at(indptr, owner + 1) if WEIGHTED else owner + 1):
            simd.prefetch(pairs, 2 * at(places, entry + AHEAD), simd.span(1, 1))
            place = at(places, entry)
            put(pairs, 2 * place, entry)
            put(pairs, 2 * place + 1, owner)
    if len(slots):
        for group in range(count):
            put(cursors, at(rows, group), group)
        for entry in range(len(keys)):
            put(slots, entry, at(cursors, at(keys, entry)))
    return count


def group_by_digits(
    keys: Indices,
    indptr: Int64s,
    passes: int,
    bits: int,
    cursors: Int32s,
    work: Int64s,
    owners: Int32s,
    rows: Int64s,
    starts: Int32s,
    pairs: Int32s,
    slots: Int32s,
) -> int:
    """A radix sort of each key joined to its entry's number. `work` has room for two copies of those."""
    total, digits = len(keys), 1 << bits
    source, target = 0, total
    for entry in range(total):
        put(work, entry, (at(keys, entry) << 31) | entry)
    for shift in range(31, 31 + passes * bits, bits):
        for digit in range(digits):
            put(cursors, digit, 0)
        for i in range(source, source + total):
            digit = (at(work, i) >> shift) & (digits - 1)
            put(cursors, digit, at(cursors, digit) + 1)
        place = target
        for digit in range(digits):
            entries = at(cursors, digit)
            put(cursors, digit, place)
            place += entries
        for i in range(source, source + total):
            item = at(work, i)
            digit = (item >> shift) & (digits - 1)
            place = at(cursors, digit)
            put(cursors, digit, place + 1)
            put(work, place, item)
        source, target = target, source
    for owner in range(len(indptr) - 1):
        for entry in range(at(indptr, owner), at(indptr, owner + 1)):
            put(owners, entry, owner)
    count, previous = 0, -1
    for place in range(total):
        key, entry = at(work, source + place) >> 31, at(work, source + place) & (2**31 - 1)
        put(rows, count, key)
        put(starts, count, place)
        count, previous = count + (key != previous), key
        put(pairs, 2 * place, entry)
        put(pairs, 2 * place + 1, at(owners, entry) if WEIGHTED else entry)
        if len(slots):
            put(slots, entry, count - 1)
    put(starts, count, total)
    return count
