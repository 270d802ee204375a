"""Where things are in a grouping's layout, which kernels/grouping.py describes."""

from __future__ import annotations

from symrt.ops.cpu.compiler import Int32s, helper
from symrt.ops.cpu.simd import at


@helper
def tile_start(parts: int, tile: int) -> int:
    """Where a tile's offsets are."""
    return 2 * parts + 2 + tile * (parts + 1)


@helper
def entries_before(layout: Int32s, part: int) -> int:
    """How many entries the earlier parts have."""
    parts, total, tile = at(layout, 0), 0, 0
    while tile < parts:
        offsets = 2 * parts + 2 + tile * (parts + 1)
        total, tile = total + at(layout, offsets + part) - at(layout, offsets), tile + 1
    return total
