"""Groups a batch's entries by table row, in three launches that threads share.

`deal` cuts the entries into tiles, and sorts each tile by part: a table row belongs to one part, by its hash. Each part
is then small enough for `number` to find its distinct rows in a hash table that stays in the cache, and `join` numbers
them one part after another. A part's sums and its update are later one thread's work.

There are as many tiles as parts. The layout holds that number, where each part's groups start (and the last end), each
part's number of groups, and for each tile where its entries of each part start (and the last end).
"""

from __future__ import annotations

import numpy as np

from symrt.ops.cpu import simd
from symrt.ops.cpu.compiler import Indices, Int32s, Int64s, Reals, helper
from symrt.ops.cpu.simd import at, put

IS_CSR = True  # the keys are a CSR matrix's columns, not ids

MOST_PARTS = 64
ON_STACK = 32768  # places of a hash table
SCRAMBLE = 0x61C8864680B583EB  # 2**64 / the golden ratio squared; products wrap around
SHUFFLE = 0x2545F4914F6CDD1D  # another odd number with no pattern, so that a part's rows do not collide


@helper
def part_of(key: int, factor: int, parts: int) -> int:
    return (key * factor >> 32 & 0xFFFFFFFF) * parts >> 32


@helper
def tile_start(parts: int, tile: int) -> int:
    """Where a tile's offsets are in the layout."""
    return 2 * parts + 2 + tile * (parts + 1)


@helper
def entries_before(layout: Int32s, parts: int, part: int) -> int:
    total = 0
    for tile in range(parts):
        total += at(layout, tile_start(parts, tile) + part) - at(layout, tile_start(parts, tile))
    return total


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
    dealt: Reals,
    order: Int32s,
    owners: Int32s,
) -> int:
    """If `every_row_of` is a table's height and not 0, a part is a range of its rows, and the layout is complete."""
    if entries > 2**30 - 64:
        return 1
    cursors = simd.on_stack(np.int32, MOST_PARTS)
    factor = (2**63 - 1) // every_row_of * 2 if every_row_of else SCRAMBLE
    for tile in range(start, stop):
        first, end, offsets = tile * entries // parts, (tile + 1) * entries // parts, tile_start(parts, tile)
        for part in range(parts):
            put(cursors, part, 0)
        for entry in range(first, end if parts > 1 else first):
            part = part_of(at(keys, entry), factor, parts)
            put(cursors, part, at(cursors, part) + 1)
        place = first
        for part in range(parts):
            count = at(cursors, part)
            put(cursors, part, place)
            put(layout, offsets + part, place)
            place += count
        put(layout, offsets + parts, end)

        owner, above = 0, height if IS_CSR else 0
        while owner + 1 < above:
            middle = (owner + above) // 2
            owner, above = (middle, above) if at(indptr, middle) <= first else (owner, middle)
        while first < end:
            last = min(at(indptr, owner + 1), end) if IS_CSR else end
            if parts == 1:
                for entry in range(first, last):
                    put(dealt, entry, at(keys, entry))
                    put(order, entry, entry)
                    put(owners, entry, owner if IS_CSR else entry)
            else:
                for entry in range(first, last):
                    key = at(keys, entry)
                    part = part_of(key, factor, parts)
                    place = at(cursors, part)
                    put(cursors, part, place + 1)
                    put(dealt, place, key)
                    put(order, place, entry)
                    put(owners, place, owner if IS_CSR else entry)
            first, owner = last, owner + 1

        below, above = -1, every_row_of  # the first row of the part that has this tile's number
        while below + 1 < above:
            middle = (below + above) // 2
            below, above = (middle, above) if part_of(middle, factor, parts) < tile else (below, middle)
        put(layout, 1 + tile, above)
        if tile == 0:
            put(layout, 0, parts)
            put(layout, 1 + parts, every_row_of)
    return 0


def number(
    start: int, stop: int, parts: int, layout: Int32s, dealt: Reals, slots: Int32s, found: Reals, spill: Int32s
) -> None:
    """Give each entry its group within its part. `dealt` may be `slots`.

    A part's distinct keys go to `found`, after one unused place. `spill` holds hash tables too large for the stack.
    """
    stack = simd.on_stack(np.int32, ON_STACK)
    for part in range(start, stop):
        before = entries_before(layout, parts, part)
        entries, bits = entries_before(layout, parts, part + 1) - before, 4
        while 1 << bits < 2 * entries:
            bits += 1
        bits += 1 << bits < 4 * entries and 1 << bits < ON_STACK
        table = stack if 1 << bits <= ON_STACK else simd.shifted(spill, 4 * before)
        keys, mask, count = simd.shifted(found, before + part), (1 << bits) - 1, 0
        for place in range(mask + 1):
            put(table, place, 0)
        for tile in range(parts):
            offsets = tile_start(parts, tile) + part
            for entry in range(at(layout, offsets), at(layout, offsets + 1)):
                key = at(dealt, entry)
                place = key * SHUFFLE >> (64 - bits) & mask
                slot = at(table, place)
                # Whether a key is new cannot be predicted, so only a collision branches.
                while simd.rarely(min(slot, abs(at(keys, slot) ^ key)) != 0):
                    place = (place + 1) & mask
                    slot = at(table, place)
                put(keys, count + 1, key)
                is_new = slot == 0
                count += is_new
                slot += count * is_new
                put(table, place, slot)
                put(slots, entry, slot - 1)
        put(layout, parts + 2 + part, count)


def join(
    start: int, stop: int, parts: int, layout: Int32s, found: Reals, slots: Int32s, rows: Int64s, total: Int64s
) -> None:
    for part in range(start, stop):
        first, count = 0, at(layout, parts + 2 + part)
        for earlier in range(part):
            first += at(layout, parts + 2 + earlier)
        keys = simd.shifted(found, entries_before(layout, parts, part) + part + 1)
        for slot in range(count):
            put(rows, first + slot, at(keys, slot))
        for tile in range(parts if first else 0):
            offsets = tile_start(parts, tile) + part
            for entry in range(at(layout, offsets), at(layout, offsets + 1)):
                put(slots, entry, at(slots, entry) + first)
        put(layout, 1 + part, first)
        if part == parts - 1:
            put(layout, 1 + parts, first + count)
            put(total, 0, first + count)


def slots_by_entry(start: int, stop: int, order: Int32s, slots: Int32s, out: Int32s) -> None:
    for place in range(start, stop):
        put(out, at(order, place), at(slots, place))
