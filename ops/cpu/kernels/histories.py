"""The kernel of ops/internal/histories.py."""

from __future__ import annotations

from symrt.ops.cpu.compiler import Int64s
from symrt.ops.cpu.simd import at, put


def locate_tokens(
    histories: int, offsets: Int64s, tokens: int, bounds: Int64s, numbers: Int64s, before: Int64s, after: Int64s
) -> int:
    """Returns 1 at the first bad offset."""
    put(bounds, 0, 0)
    for history in range(histories):
        first, end = at(offsets, history), at(offsets, history + 1) if history + 1 < histories else tokens
        if first != at(bounds, history) or not first <= end <= tokens:
            return 1
        put(bounds, history + 1, end)
        for token in range(first, end):
            put(numbers, token, history)
            put(before, token, token - first)
            put(after, token, end - 1 - token)
    return 0
