"""Softmax and its gradient, over rows that stay in the cache between their passes."""

from __future__ import annotations

import math

from symrt.ops.cpu import simd, vector_math
from symrt.ops.cpu.compiler import Reals

LANES = 16
EXACT = False  # the width is LANES
LOG = False


def softmax(start: int, stop: int, data: Reals, width: int, scale: float, out: Reals) -> None:
    size, whole = LANES if EXACT else width, simd.span(LANES, LANES)
    for row in range(start * size, stop * size, size):
        peaks, sums = simd.full(data, -math.inf, whole), simd.full(data, 0, whole)
        for left in range(0, size, LANES):
            part = simd.span(size - left, LANES)
            x = simd.where(simd.inside(part), simd.load(data, row + left, part) * scale, -math.inf)
            peaks = simd.where(x > peaks, x, peaks)
        peak = simd.largest(peaks)
        for left in range(0, size, LANES):
            part = simd.span(size - left, LANES)
            # Selecting first keeps the product rounded as it was above, so the largest element gives exactly 0.
            shifted = simd.where(simd.inside(part), simd.load(data, row + left, part) * scale, -math.inf) - peak
            powers = vector_math.exp(shifted)
            sums += powers
            simd.store(out, row + left, shifted if LOG else powers, part)
            simd.prefetch(data, row + size + left, whole)
            simd.prefetch(out, row + size + left, whole)
        total = simd.total(sums)
        correction = math.log(total) if LOG else 1 / total
        for left in range(0, size, LANES):
            part = simd.span(size - left, LANES)
            y = simd.load(out, row + left, part)
            simd.store(out, row + left, y - correction if LOG else y * correction, part)


def softmax_backward(
    start: int, stop: int, grad: Reals, output: Reals, width: int, scale: float, out: Reals, adds: bool
) -> None:
    size, whole = LANES if EXACT else width, simd.span(LANES, LANES)
    for row in range(start * size, stop * size, size):
        sums = simd.full(grad, 0, whole)
        for left in range(0, size, LANES):
            part = simd.span(size - left, LANES)
            g = simd.load(grad, row + left, part)
            sums += g if LOG else g * simd.load(output, row + left, part)
            simd.prefetch(out, row + left, whole)
        total = simd.total(sums)
        for left in range(0, size, LANES):
            part = simd.span(size - left, LANES)
            g, y = simd.load(grad, row + left, part), simd.load(output, row + left, part)
            result = (g - vector_math.exp(y) * total if LOG else y * (g - total)) * scale
            simd.store(out, row + left, simd.load(out, row + left, part) + result if adds else result, part)
            simd.prefetch(grad, row + size + left, whole)
            simd.prefetch(output, row + size + left, whole)
