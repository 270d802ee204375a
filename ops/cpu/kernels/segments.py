"""The kernels of ops/internal/segments.py. Each returns 1, and does nothing, unless `entries` equals `length`."""

from __future__ import annotations

import math

from symrt.ops.cpu import simd, vector_math
from symrt.ops.cpu.compiler import Indices, Int64s, Reals, helper
from symrt.ops.cpu.simd import at, put

LANES = 16
EXACT = False  # the width is LANES
ORDERED = False
BY_COLUMN = False
LARGEST = False
IS_CSR = True  # the keys are a CSR matrix's columns, not ids

AHEAD = 12  # entries


@helper
def entry_at(order: Indices, place: int) -> int:
    return at(order, place) if ORDERED else place


def sort_by_key(
    entries: int, keys: Indices, height: int, indptr: Int64s, size: int, starts: Int64s, order: Int64s, owners: Int64s
) -> None:
    """A counting sort. While it deals the entries out, `starts[key + 1]` is where the key's next one goes."""
    for key in range(size + 1):
        put(starts, key, 0)
    for entry in range(entries):
        put(starts, at(keys, entry) + 1, at(starts, at(keys, entry) + 1) + 1)
    total = 0
    for key in range(size):
        count = at(starts, key + 1)
        put(starts, key + 1, total)
        total += count
    owner = 0
    for entry in range(entries):
        while IS_CSR and owner < height and at(indptr, owner + 1) <= entry:
            owner += 1
        place = at(starts, at(keys, entry) + 1)
        put(starts, at(keys, entry) + 1, place + 1)
        put(order, place, entry)
        put(owners, place, owner if IS_CSR else entry)


def same_entries(start: int, stop: int, entries: int, length: int, values: Reals, out: Reals) -> int:
    if entries != length:
        return 1
    for entry in range(start, min(stop, length)):
        put(out, entry, at(values, entry))
    return 0


def take_for_entries(
    start: int,
    stop: int,
    entries: int,
    length: int,
    starts: Int64s,
    index: Indices,
    data: Reals,
    width: int,
    out: Reals,
) -> int:
    if entries != length:
        return 1
    size = LANES if EXACT else width
    for segment in range(start, stop):
        for place in range(at(starts, segment), at(starts, segment + 1)):
            source, target = (at(index, place) if BY_COLUMN else segment) * size, entry_at(index, place) * size
            for left in range(0, size, LANES):
                part = simd.span(size - left, LANES)
                if BY_COLUMN:
                    simd.prefetch(data, at(index, min(place + AHEAD, entries - 1)) * size + left, part)
                simd.store(out, target + left, simd.load(data, source + left, part), part)
    return 0


def reduce_segments(
    start: int,
    stop: int,
    entries: int,
    length: int,
    starts: Int64s,
    index: Indices,
    data: Reals,
    width: int,
    out: Reals,
) -> int:
    """Sums are taken in float64, since a segment may be very long."""
    if entries != length:
        return 1
    size = LANES if EXACT else width
    for segment in range(start, stop):
        first, end = at(starts, segment), at(starts, segment + 1)
        for left in range(0, size, LANES):
            part = simd.span(size - left, LANES)
            result = simd.widen(simd.full(data, -math.inf if LARGEST and first < end else 0.0, part))
            for place in range(first, end):
                if ORDERED:
                    simd.prefetch(data, at(index, min(place + AHEAD, entries - 1)) * size + left, part)
                row = simd.widen(simd.load(data, entry_at(index, place) * size + left, part))
                result = simd.maximum(result, row) if LARGEST else result + row
            simd.store(out, segment * size + left, result, part)
    return 0


def softmax_segments(
    start: int,
    stop: int,
    entries: int,
    length: int,
    starts: Int64s,
    index: Indices,
    data: Reals,
    width: int,
    out: Reals,
) -> int:
    if entries != length:
        return 1
    size = LANES if EXACT else width
    for segment in range(start, stop):
        first, end = at(starts, segment), at(starts, segment + 1)
        for left in range(0, size, LANES):
            part = simd.span(size - left, LANES)
            peak, total = simd.full(data, -math.inf, part), simd.widen(simd.full(data, 0, part))
            for place in range(first, end):
                peak = simd.maximum(peak, simd.load(data, entry_at(index, place) * size + left, part))
            for place in range(first, end):
                here = entry_at(index, place) * size + left
                power = vector_math.exp(simd.load(data, here, part) - peak)
                total += simd.widen(power)
                simd.store(out, here, power, part)
            scale = 1.0 / total
            for place in range(first, end):
                here = entry_at(index, place) * size + left
                simd.store(out, here, simd.widen(simd.load(out, here, part)) * scale, part)
    return 0


def softmax_segments_backward(
    start: int,
    stop: int,
    entries: int,
    length: int,
    starts: Int64s,
    index: Indices,
    grad: Reals,
    output: Reals,
    width: int,
    out: Reals,
) -> int:
    if entries != length:
        return 1
    size = LANES if EXACT else width
    for segment in range(start, stop):
        first, end = at(starts, segment), at(starts, segment + 1)
        for left in range(0, size, LANES):
            part = simd.span(size - left, LANES)
            total = simd.widen(simd.full(grad, 0, part))
            for place in range(first, end):
                here = entry_at(index, place) * size + left
                total += simd.widen(simd.load(grad, here, part) * simd.load(output, here, part))
            for place in range(first, end):
                here = entry_at(index, place) * size + left
                g, y = simd.widen(simd.load(grad, here, part)), simd.widen(simd.load(output, here, part))
                simd.store(out, here, y * (g - total), part)
    return 0


def entry_products(
    start: int,
    stop: int,
    entries: int,
    length: int,
    starts: Int64s,
    index: Indices,
    lhs: Reals,
    rhs: Reals,
    heads: int,
    width: int,
    out: Reals,
) -> int:
    if entries != length:
        return 1
    size = LANES if EXACT else width
    for row in range(start, stop):
        for entry in range(at(starts, row), at(starts, row + 1)):
            column, later = at(index, entry), at(index, min(entry + AHEAD, entries - 1))
            for head in range(heads):
                sums = simd.full(lhs, 0, simd.span(LANES, LANES))
                for left in range(0, size, LANES):
                    part, offset = simd.span(size - left, LANES), head * size + left
                    simd.prefetch(rhs, later * heads * size + offset, part)
                    own = simd.load(lhs, row * heads * size + offset, part)
                    sums += own * simd.load(rhs, column * heads * size + offset, part)
                put(out, entry * heads + head, simd.total(sums))
    return 0


def weighted_sums(
    start: int,
    stop: int,
    entries: int,
    length: int,
    starts: Int64s,
    index: Indices,
    weights: Reals,
    table: Reals,
    order: Int64s,
    heads: int,
    width: int,
    out: Reals,
) -> int:
    """A head's sum stays in registers."""
    if entries != length:
        return 1
    size = LANES if EXACT else width
    for segment in range(start, stop):
        first, end = at(starts, segment), at(starts, segment + 1)
        for head in range(heads):
            for left in range(0, size, LANES):
                part, offset = simd.span(size - left, LANES), head * size + left
                total = simd.full(table, 0, part)
                for place in range(first, end):
                    later = min(place + AHEAD, entries - 1)
                    simd.prefetch(table, at(index, later) * heads * size + offset, part)
                    if ORDERED:
                        simd.prefetch(weights, at(order, later) * heads + head, simd.span(1, 1))
                    weight = at(weights, entry_at(order, place) * heads + head)
                    total += simd.load(table, at(index, place) * heads * size + offset, part) * weight
                simd.store(out, segment * heads * size + offset, total, part)
    return 0
