"""A quick look for values that are not finite."""

from __future__ import annotations

import math

from symrt.ops.cpu import simd
from symrt.ops.cpu.compiler import Reals

LANES = 32


def squares_overflow(start: int, stop: int, values: Reals, stride: int, offset: int, width: int) -> int:
    """Returns 1 unless the sum of the squares is finite. Item i is the `width` values from `i * stride + offset`."""
    lines, length = (1, (stop - start) * width) if stride == width else (stop - start, width)
    total = simd.full(values, 0, simd.span(LANES, LANES))
    for line in range(start, start + lines):
        for left in range(0, length, LANES):
            x = simd.load(values, line * stride + offset + left, simd.span(length - left, LANES))
            total += x * x
    return 0 if simd.total(total) < math.inf else 1
