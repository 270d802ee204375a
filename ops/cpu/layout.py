"""Where things are in a grouping's layout, which kernels/grouping.py describes."""

from __future__ import annotations

from symrt.ops.cpu.traced import Mutable, Pointer, Traced, inlined, loop


@inlined
def tile_start(parts: Traced, tile: Traced) -> Traced:
    """Where a tile's offsets are."""
    return 2 * parts + 2 + tile * (parts + 1)


@inlined
def entries_before(layout: Pointer, part: Traced) -> Traced:
    """How many entries the earlier parts have."""
    parts, total = layout[0], Mutable(0)
    for tile in loop(0, parts):
        total += layout[tile_start(parts, tile) + part] - layout[tile_start(parts, tile)]
    return Traced(total.ir, total.dtype)
