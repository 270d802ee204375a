"""Kernels along the middle axis of arrays shaped (outer, size, inner)."""

from __future__ import annotations

import math

import numpy as np

from symrt.ops.cpu import simd
from symrt.ops.cpu.compiler import Int64s, Reals
from symrt.ops.cpu.simd import at, put

LANES = 16
ROOM = 2048  # at least `count * LANES`
SHARED_POSITIONS = False  # the positions are the same for every line


def take_along(
    start: int, stop: int, data: Reals, size: int, positions: Int64s, count: int, inner: int, out: Reals
) -> None:
    for outer in range(start, stop):
        for j in range(count):
            base = (outer * count + j) * inner
            for k in range(inner):
                position = at(positions, j if SHARED_POSITIONS else base + k)
                put(out, base + k, at(data, (outer * size + position) * inner + k))


def scatter_along(
    start: int, stop: int, terms: Reals, size: int, positions: Int64s, count: int, inner: int, out: Reals, adds: bool
) -> None:
    for outer in range(start, stop):
        for i in range(0 if adds else size * inner):
            put(out, outer * size * inner + i, 0)
        for j in range(count):
            base = (outer * count + j) * inner
            for k in range(inner):
                target = (outer * size + at(positions, j if SHARED_POSITIONS else base + k)) * inner + k
                put(out, target, at(out, target) + at(terms, base + k))


def rank_across(start: int, stop: int, data: Reals, size: int, inner: int, count: int, sign: int, out: Int64s) -> int:
    """The `count` largest of `sign * data`, for LANES lines at once. Returns whether it failed for any line.

    It fails for one with a NaN, or with too few elements above minus infinity.
    """
    has_failed = False
    best, places = simd.on_stack(data.dtype, ROOM), simd.on_stack(np.int32, ROOM)
    tiles, whole = (inner + LANES - 1) // LANES, simd.span(LANES, LANES)
    for task in range(start, stop):
        outer, left = task // tiles, task % tiles * LANES
        part = simd.span(inner - left, LANES)
        lowest = simd.full(data, -math.inf, whole)
        for slot in range(0, count * LANES, LANES):
            simd.store(best, slot, lowest, whole)
            simd.store(places, slot, simd.full(places, -1, whole), whole)
        is_nan = lowest != lowest
        for j in range(size):
            source = (outer * size + j) * inner + left
            simd.prefetch(data, source + 16 * inner, whole)
            x = simd.load(data, source, part) * sign
            is_nan |= x != x
            beats = x > lowest
            if not simd.any_lane(beats):
                continue
            number, value = simd.full(places, j, whole), lowest
            place = simd.load(places, (count - 1) * LANES, whole)
            for slot in range((count - 1) * LANES, 0, -LANES):
                value_above, place_above = simd.load(best, slot - LANES, whole), simd.load(places, slot - LANES, whole)
                beats_above = x > value_above
                simd.store(best, slot, simd.where(beats_above, value_above, simd.where(beats, x, value)), whole)
                simd.store(places, slot, simd.where(beats_above, place_above, simd.where(beats, number, place)), whole)
                beats, value, place = beats_above, value_above, place_above
            simd.store(best, 0, simd.where(beats, x, value), whole)
            simd.store(places, 0, simd.where(beats, number, place), whole)
            lowest = simd.load(best, (count - 1) * LANES, whole)
        last = (count - 1) * LANES
        simd.store(places, last, simd.where(is_nan, -1, simd.load(places, last, whole)), whole)
        for slot in range(count):
            for lane in range(min(LANES, inner - left)):
                put(out, (outer * count + slot) * inner + left + lane, at(places, slot * LANES + lane))
                has_failed |= at(places, slot * LANES + lane) < 0
    return int(has_failed)


def rank_within(start: int, stop: int, data: Reals, size: int, inner: int, count: int, sign: int, out: Int64s) -> int:
    """The same for contiguous lines, which skips LANES elements at once if none of them can enter."""
    best, has_failed = simd.on_stack(data.dtype, ROOM), False
    for line in range(start, stop):
        for slot in range(count):
            put(best, slot, -math.inf)
            put(out, line * count + slot, -1)
        for left in range(0, size, LANES):
            x = simd.load(data, line * size + left, simd.span(size - left, LANES)) * sign
            if not simd.any_lane(~(x <= at(best, count - 1))):
                continue
            for j in range(left, min(left + LANES, size)):
                value = at(data, line * size + j) * sign
                has_failed |= value != value
                if value > at(best, count - 1):
                    slot = count - 1
                    while slot and value > at(best, slot - 1):
                        put(best, slot, at(best, slot - 1))
                        put(out, line * count + slot, at(out, line * count + slot - 1))
                        slot -= 1
                    put(best, slot, value)
                    put(out, line * count + slot, j)
        has_failed |= at(out, line * count + count - 1) < 0
    return int(has_failed)
