"""Kernels on ids and CSR structure."""

from __future__ import annotations

from symrt.ops.cpu.compiler import Indices, Int32s, Int64s, Reals
from symrt.ops.cpu.simd import at, put

CLIP, WRAP, RAISE, SIGNED, TRUNCATE = range(5)
MODE = CLIP
FLOATING = True
REFUSED_FROM = 2**24  # where the ids are floats

LARGEST = 2**63 - 1
SCRAMBLE = 0x61C8864680B583EB  # 2**64 / the golden ratio squared; products wrap around


def positions(start: int, stop: int, ids: Reals, size: int, out: Int64s) -> int:
    """As `_positions`. Returns whether an id is refused. Its position is then 0, which is safe to look up."""
    refused = False
    for i in range(start, stop):
        given = at(ids, i)
        value = int(given) if not FLOATING or abs(given) < 2.0**63 else LARGEST if given > 0 else -LARGEST
        if FLOATING and MODE >= RAISE:
            refused |= (abs(value) >= REFUSED_FROM) | ((MODE != TRUNCATE) & (value != given))
        if MODE == WRAP:
            value %= size
        elif MODE == CLIP:
            value = min(max(value, 0), size - 1)
        elif MODE == SIGNED and value < 0:
            value += size
        is_outside = (value < 0) | (value >= size)
        refused |= is_outside
        put(out, i, 0 if is_outside else value)
    return int(refused)


def skip_padding(start: int, stop: int, ids: Int64s, count: int, padding: int, out: Int64s, mask: Reals) -> None:
    first = 0
    while first < count - 1 and at(ids, first) == padding:
        first += 1
    stand_in = at(ids, first) if start < stop else 0
    for i in range(start, stop):
        put(out, i, stand_in if at(ids, i) == padding else at(ids, i))
        put(mask, i, at(ids, i) != padding)


def row_totals(start: int, stop: int, indptr: Int64s, values: Reals, out: Reals) -> None:
    for row in range(start, stop):
        total = 0.0
        for entry in range(at(indptr, row), at(indptr, row + 1)):
            total += at(values, entry)
        put(out, row, total)


def take_csr_rows(
    ids: Int64s, indptr: Int64s, columns: Indices, values: Reals, out_columns: Indices, out_values: Reals
) -> None:
    place = 0
    for i in range(len(ids)):
        for entry in range(at(indptr, at(ids, i)), at(indptr, at(ids, i) + 1)):
            put(out_columns, place, at(columns, entry))
            put(out_values, place, at(values, entry))
            place += 1


def locate(ids: Indices, stored: Int64s, slots: Int32s, out: Indices) -> bool:
    """Find each id's place in `stored`, and say whether all are there. `len(slots)` is a larger power of 2."""
    mask = len(slots) - 1
    for slot in range(len(slots)):
        put(slots, slot, -1)
    for place in range(len(stored)):
        slot = (at(stored, place) * SCRAMBLE >> 32) & mask
        while at(slots, slot) >= 0:
            slot = (slot + 1) & mask
        put(slots, slot, place)
    for i in range(len(ids)):
        slot = (at(ids, i) * SCRAMBLE >> 32) & mask
        while at(slots, slot) >= 0 and at(stored, at(slots, slot)) != at(ids, i):
            slot = (slot + 1) & mask
        if at(slots, slot) < 0:
            return False
        put(out, i, at(slots, slot))
    return True


def bags_of(start: int, stop: int, owners: Int32s, length: int, inner: int, out: Int32s) -> None:
    """Multiplying floats is much quicker than dividing integers, and as exact for numbers of 30 bits."""
    per_outer, per_inner = 1.0 / max(length * inner, 1), 1.0 / max(inner, 1)
    for i in range(start, stop):
        middle = at(owners, i) + 0.5
        put(out, i, at(owners, i) + (int(middle * per_outer) - int(middle * per_inner)) * inner)
