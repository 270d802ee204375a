"""The kernel of ops/library/ranking.py."""

from __future__ import annotations

from symrt.ops.cpu.compiler import Int64s, Reals
from symrt.ops.cpu.simd import at, put


def hide_own(
    start: int, stop: int, scores: Reals, own: Int64s, count: int, drawn: Int64s, width: int, low: float, out: Reals
) -> None:
    for row in range(start, stop):
        for place in range(row * width, (row + 1) * width):
            put(out, place, at(scores, place))
        for positive in range(row * count, (row + 1) * count):
            wanted = at(own, positive)
            for column in range(width):
                if at(drawn, column) == wanted:
                    put(out, row * width + column, low)
