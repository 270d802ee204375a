"""A quick look for values that are not finite."""

from __future__ import annotations

import math

from symrt.ops.cpu import simd
from symrt.ops.cpu.compiler import Reals

LANES = 32


def squares_overflow(start: int, stop: int, values: Reals, width: int) -> int:
    """Returns 1 unless the sum of the squares of some rows is finite."""
    total = simd.full(values, 0, simd.span(LANES, LANES))
    for left in range(start * width, stop * width, LANES):
        x = simd.load(values, left, simd.span(stop * width - left, LANES))
        total += x * x
    return 0 if simd.total(total) < math.inf else 1
