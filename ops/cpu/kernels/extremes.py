"""The largest or the smallest element along the middle one of three axes. A NaN is passed on."""

from __future__ import annotations

import math

from symrt.ops.cpu import simd
from symrt.ops.cpu.compiler import Reals

LANES = 16


def extremes(start: int, stop: int, data: Reals, size: int, inner: int, sign: int, out: Reals) -> None:
    """With a `sign` of -1 it finds the smallest."""
    whole = simd.span(LANES, LANES)
    for line in range(start, stop):
        if inner == 1:
            peaks = simd.full(data, -math.inf, whole)
            for left in range(0, size, LANES):
                part = simd.span(size - left, LANES)
                x = simd.load(data, line * size + left, part) * sign
                peaks = simd.maximum(peaks, simd.where(simd.inside(part), x, -math.inf))
            simd.put(out, line, math.nan if simd.any_lane(peaks != peaks) else simd.largest(peaks) * sign)
            continue
        for left in range(0, inner, LANES):
            part, peaks = simd.span(inner - left, LANES), simd.full(data, -math.inf, whole)
            for row in range(line * size, (line + 1) * size):
                peaks = simd.maximum(peaks, simd.load(data, row * inner + left, part) * sign)
            simd.store(out, line * inner + left, peaks * sign, part)
