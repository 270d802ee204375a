"""Groups a batch's entries by table row, in launches that threads share.

`deal` cuts the entries into tiles, and sorts each tile by part: a table row belongs to one part, by its hash. Each part
is then small enough for `match` to find its repeated rows in a hash table that stays in the cache, and `number` numbers
the groups one part after another. A part's sums and its update are later one thread's work. Where groups are long,
`arrange` also puts each one's entries together, so that its sum can stay in registers.

There are as many tiles as parts. The layout holds that number; where each part's groups start, and the last end; each
part's number of groups; for each tile where its entries of each part start, and the last end; and, after
`arrange`, where each group's entries end.

Where a loop stores at an address that it has loaded, it loads that a few turns ahead. Processors that may not guess
addresses, as in many clouds, would otherwise wait for each store in turn.
"""

from __future__ import annotations

import numpy as np

from symrt.ops.cpu import simd
from symrt.ops.cpu.compiler import Indices, Int32s, Int64s, Reals
from symrt.ops.cpu.layout import entries_before, tile_start
from symrt.ops.cpu.simd import ahead, at, put

MOST_PARTS = 64
HOLDERS = 1  # the processes over which a table is sharded
ON_STACK = 32768  # places of a hash table
SCRAMBLE = 0x61C8864680B583EB  # 2**64 / the golden ratio squared; products wrap around
SHUFFLE = 0x2545F4914F6CDD1D  # another odd number with no pattern, so that a part's rows do not collide


def deal(
    start: int,
    stop: int,
    parts: int,
    entries: int,
    keys: Indices,
    height: int,
    indptr: Int64s,
    every_row_of: int,
    layout: Int32s,
    ranks: Int32s,
    dealt: Reals,
    order: Int32s,
    owners: Int32s,
) -> int:
    """With a `height` of 0 the keys are ids, which own themselves. `ranks` is scratch.

    If `every_row_of` is a table's height and not 0, a part is a range of its rows, and the layout is then complete.
    """
    if entries > 2**30 - 64:
        return 1
    starts = simd.on_stack(np.int32, MOST_PARTS)
    factor = (2**63 - 1) // every_row_of * 2 if every_row_of else SCRAMBLE
    for tile in range(start, stop):
        first, end, offsets = tile * entries // parts, (tile + 1) * entries // parts, tile_start(parts, tile)
        for part in range(parts):
            put(starts, part, 0)
        if parts > 1:
            for entry in range(first, end, 8):  # scattered stores would otherwise wait for each of these lines in turn
                simd.prefetch(dealt, entry, simd.span(1, 1))
                simd.prefetch(order, entry, simd.span(1, 1))
                simd.prefetch(owners, entry, simd.span(1, 1))
            for entry in range(first, end):
                put(ranks, entry, (at(keys, entry) * factor >> 32 & 0xFFFFFFFF) * parts >> 32)
            a, b, c = ahead(ranks, first, end), ahead(ranks, first + 1, end), ahead(ranks, first + 2, end)
            for entry in range(first, end):
                part, a, b, c = a, b, c, ahead(ranks, entry + 3, end)
                put(ranks, entry, at(starts, part) * MOST_PARTS + part)
                put(starts, part, at(starts, part) + 1)
        place = first
        for part in range(parts):
            count = at(starts, part)
            put(starts, part, place)
            put(layout, offsets + part, place)
            place += count
        put(layout, offsets + parts, end)
        for entry in range(first, end if parts > 1 else first):
            put(ranks, entry, at(starts, at(ranks, entry) & (MOST_PARTS - 1)) + (at(ranks, entry) >> 6))

        owner, above = 0, height
        while owner + 1 < above:
            middle = (owner + above) // 2
            owner, above = (middle, above) if at(indptr, middle) <= first else (owner, middle)
        a, b, c = ahead(ranks, first, end), ahead(ranks, first + 1, end), ahead(ranks, first + 2, end)
        while first < end:
            last = min(at(indptr, owner + 1), end) if height else end
            for entry in range(first, first if parts > 1 else last):
                put(dealt, entry, at(keys, entry))
                put(order, entry, entry)
                put(owners, entry, owner if height else entry)
            for entry in range(first, last if parts > 1 else first):
                place, key, a, b, c = a, at(keys, entry), b, c, ahead(ranks, entry + 3, end)
                put(dealt, place, key)
                put(order, place, entry)
                put(owners, place, owner if height else entry)
            first, owner = last, owner + 1

        below, above = -1, every_row_of  # the first row of the part that has this tile's number
        while below + 1 < above:
            middle = (below + above) // 2
            is_earlier = (middle * factor >> 32 & 0xFFFFFFFF) * parts >> 32 < tile
            below, above = (middle, above) if is_earlier else (below, middle)
        put(layout, 1 + tile, above)
        if tile == 0:
            put(layout, 0, parts)
            put(layout, 1 + parts, every_row_of)
    return 0


def match(start: int, stop: int, parts: int, layout: Int32s, dealt: Reals, firsts: Int32s, spill: Int32s) -> None:
    """Find for each entry the first that has its key. `spill` holds hash tables too large for the stack."""
    stack = simd.on_stack(np.int32, ON_STACK)
    for part in range(start, stop):
        before = entries_before(layout, part)
        entries, bits = entries_before(layout, part + 1) - before, 4
        while 1 << bits < 2 * entries or 1 << bits < min(3 * entries, ON_STACK):
            bits += 1
        table = stack if 1 << bits <= ON_STACK else simd.shifted(spill, 4 * before)
        mask, count = (1 << bits) - 1, 0
        simd.fill_bytes(table, 0, mask + 1, -1)
        for tile in range(parts):
            first, end = at(layout, tile_start(parts, tile) + part), at(layout, tile_start(parts, tile) + part + 1)
            if tile + 1 < parts:
                simd.prefetch(dealt, at(layout, tile_start(parts, tile + 1) + part), simd.span(64, 64))
            for entry in range(first, end):
                put(firsts, entry, at(dealt, entry) * SHUFFLE >> (64 - bits) & mask)
            a, b = ahead(firsts, first, end), ahead(firsts, first + 1, end)
            for entry in range(first, end):
                place, key, a, b = a, at(dealt, entry), b, ahead(firsts, entry + 2, end)
                # Whether a key is new cannot be predicted, so only a collision branches. An empty place holds -1.
                found = min(at(table, place) & 0xFFFFFFFF, entry)
                while simd.rarely(at(dealt, found) != key):
                    place = (place + 1) & mask
                    found = min(at(table, place) & 0xFFFFFFFF, entry)
                put(table, place, found)
                put(firsts, entry, found)
                count += found == entry
        put(layout, parts + 2 + part, count)


def number(
    start: int, stop: int, parts: int, layout: Int32s, dealt: Reals, slots: Int32s, rows: Int64s, total: Int64s
) -> None:
    """`slots` starts as what `match` found."""
    for part in range(start, stop):
        count = 0
        for earlier in range(part):
            count += at(layout, parts + 2 + earlier)
        put(layout, 1 + part, count)
        for tile in range(parts):
            first, end = at(layout, tile_start(parts, tile) + part), at(layout, tile_start(parts, tile) + part + 1)
            for entry in range(first, end):
                found = at(slots, entry)
                put(slots, entry, count)
                put(slots, entry, at(slots, found))
                count += found == entry
            a, b, c = ahead(slots, first, end), ahead(slots, first + 1, end), ahead(slots, first + 2, end)
            for entry in range(first, end):
                slot, key, a, b, c = a, at(dealt, entry), b, c, ahead(slots, entry + 3, end)
                put(rows, slot, key)
        if part == parts - 1:
            put(layout, 1 + parts, count)
            put(total, 0, count)


def rank_keys(
    entries: int, keys: Indices, words: int, marks: Int64s, ranks: Int32s, rows: Int64s, total: Int64s
) -> None:
    """In place of `match` and `number`: list the distinct keys in order, and give each entry its key's place.

    The order is by the process that holds a row, which is `key % HOLDERS`, and then ascending. `marks` has `words` for
    each process. A word has a bit for each of 32 rows and, above those, how many earlier rows are marked.
    """
    simd.fill_bytes(marks, 0, HOLDERS * words, 0)
    for entry in range(entries):
        key = at(keys, entry) & 0x7FFFFFFF
        put(ranks, entry, key % HOLDERS * 32 * words + key // HOLDERS)
    a, b, c = ahead(ranks, 0, entries), ahead(ranks, 1, entries), ahead(ranks, 2, entries)
    for entry in range(entries):
        bit, a, b, c = a, b, c, ahead(ranks, entry + 3, entries)
        put(marks, bit >> 5, at(marks, bit >> 5) | 1 << (bit & 31))
    count = 0
    for holder in range(HOLDERS):
        for word in range(words):
            bits = at(marks, holder * words + word)
            put(marks, holder * words + word, count << 32 | bits)
            while bits:
                put(rows, count, (32 * word + simd.count_ones(~bits & (bits - 1))) * HOLDERS + holder)
                bits, count = bits & (bits - 1), count + 1
    for entry in range(entries):
        bit = at(ranks, entry)
        bits = at(marks, bit >> 5)
        put(ranks, entry, (bits >> 32) + simd.count_ones(bits & ((1 << (bit & 31)) - 1)))
    put(total, 0, count)


def arrange(
    start: int,
    stop: int,
    layout: Int32s,
    dealt_order: Int32s,
    dealt_owners: Int32s,
    dealt_slots: Int32s,
    order: Int32s,
    owners: Int32s,
    slots: Int32s,
) -> None:
    """A counting sort of each part's entries by group."""
    parts = at(layout, 0)
    cursors = simd.shifted(layout, tile_start(parts, parts))
    for part in range(start, stop):
        simd.fill_bytes(cursors, at(layout, 1 + part), at(layout, 2 + part), 0)
        for is_counted in range(2):
            for tile in range(parts):
                offsets = tile_start(parts, tile) + part
                for entry in range(at(layout, offsets), at(layout, offsets + 1)):
                    slot = at(dealt_slots, entry)
                    place = at(cursors, slot)
                    put(cursors, slot, place + 1)
                    if is_counted:
                        put(order, place, at(dealt_order, entry))
                        put(owners, place, at(dealt_owners, entry))
                        put(slots, place, slot)
            place = entries_before(layout, part)
            for slot in range(at(layout, 1 + part), 0 if is_counted else at(layout, 2 + part)):
                count = at(cursors, slot)
                put(cursors, slot, place)
                place += count


def slots_by_entry(start: int, stop: int, order: Int32s, slots: Int32s, out: Int32s) -> None:
    for place in range(start, stop):
        put(out, at(order, place), at(slots, place))


def group_and_sum(
    height: int,
    indptr: Int64s,
    entries: int,
    keys: Indices,
    values: Reals,
    terms: Reals,
    pair_keys: Int32s,
    pair_sums: Reals,
    places: Int32s,
    rows: Int64s,
    sums: Reals,
    total: Int64s,
) -> None:
    """All of the above and the sums, in one pass, for a CSR batch and a table of one float32 column.

    The two arrays of pairs are the same memory: a hash table in which each key, plus 1, lies beside its sum.
    """
    bits, count = 4, 0
    while 1 << bits < 2 * entries:
        bits += 1
    mask = (2 << bits) - 2
    simd.fill_bytes(pair_keys, 0, mask + 2, 0)
    for owner in range(height):
        term = at(terms, owner)
        for entry in range(at(indptr, owner), at(indptr, owner + 1)):
            if bits > 15:
                simd.prefetch(
                    pair_keys, ahead(keys, entry + 24, entries) * SCRAMBLE >> (63 - bits) & mask, simd.span(1, 1)
                )
            key = at(keys, entry)
            place = key * SCRAMBLE >> (63 - bits) & mask
            found = at(pair_keys, place)
            while simd.rarely(found * (found ^ (key + 1)) != 0):
                place = (place + 2) & mask
                found = at(pair_keys, place)
            put(pair_sums, place + 1, at(pair_sums, place + 1) + term * at(values, entry))
            put(pair_keys, place, key + 1)
            put(places, count, place)
            count += found == 0
    for slot in range(count):
        put(rows, slot, at(pair_keys, at(places, slot)) - 1)
        put(sums, slot, at(pair_sums, at(places, slot) + 1))
    put(total, 0, count)
