"""Attention and its gradients. An item is one head of one sequence, and a query meets its keys a block at a time.

With `steps` below 0 the sequences are histories within `bounds`. Otherwise they are padded, and `bounds` is not read.
"""

from __future__ import annotations

import math

from symrt.ops.cpu import simd, vector_math
from symrt.ops.cpu.compiler import Int64s, Reals, helper
from symrt.ops.cpu.simd import at, put

LANES = 16
EXACT = False  # a head's keys and its values are both LANES wide

BLOCK = 64  # keys
SCORES = 16  # in a vector


@helper
def first_token(bounds: Int64s, steps: int, sequence: int) -> int:
    return at(bounds, sequence) if steps < 0 else sequence * steps


@helper
def dot(a: Reals, a_start: int, b: Reals, b_start: int, width: int) -> float:
    part = simd.span(width, LANES)
    sums = simd.load(a, a_start, part) * simd.load(b, b_start, part)
    for left in range(LANES, width, LANES):
        part = simd.span(width - left, LANES)
        sums += simd.load(a, a_start + left, part) * simd.load(b, b_start + left, part)
    return simd.total(sums)


@helper
def clear(out: Reals, start: int, width: int) -> None:
    for left in range(0, width, LANES):
        part = simd.span(width - left, LANES)
        simd.store(out, start + left, simd.full(out, 0, part), part)


@helper
def list_keys(begin: int, end: int, mask: Reals, has_mask: bool, heads: int, head: int, rows: Int64s) -> int:
    """Note the row of each of a block's keys that is no padding, in arrays that have a row for each token and head."""
    count = 0
    for token in range(begin, min(begin + BLOCK, end)):
        if not has_mask or at(mask, token) != 0:
            put(rows, count, token * heads + head)
            count += 1
    return count


def forward(
    start: int,
    stop: int,
    query: Reals,
    key: Reals,
    value: Reals,
    bounds: Int64s,
    query_steps: int,
    key_steps: int,
    mask: Reals,
    has_mask: bool,
    heads: int,
    key_width: int,
    value_width: int,
    causal: bool,
    scale: float,
    out: Reals,
    log_totals: Reals,
) -> None:
    """The sums so far are kept relative to the largest score so far, and shrink when a block has a larger one."""
    depth, width = LANES if EXACT else key_width, LANES if EXACT else value_width
    weights, rows, whole = simd.on_stack(out, BLOCK), simd.on_stack(bounds, BLOCK), simd.span(SCORES, SCORES)
    for item in range(start, stop):
        sequence, head = item // heads, item % heads
        first_key, last_key = first_token(bounds, key_steps, sequence), first_token(bounds, key_steps, sequence + 1)
        for token in range(first_token(bounds, query_steps, sequence), first_token(bounds, query_steps, sequence + 1)):
            row, end, peak, total = token * heads + head, token + 1 if causal else last_key, -math.inf, 0.0
            clear(out, row * width, width)
            for begin in range(first_key, end, BLOCK):
                count, peaks = list_keys(begin, end, mask, has_mask, heads, head, rows), simd.full(out, peak, whole)
                for j in range(count):
                    put(weights, j, dot(query, row * depth, key, at(rows, j) * depth, depth))
                for j in range(0, count, SCORES):
                    is_inside = simd.inside(simd.span(count - j, SCORES))
                    scores = simd.where(is_inside, simd.load(weights, j, whole) * scale, -math.inf)
                    peaks = simd.where(scores > peaks, scores, peaks)
                    simd.store(weights, j, scores, whole)
                higher = simd.largest(peaks)
                shrink, peak = math.exp(peak - higher) if total != 0 else 0.0, higher
                sums = simd.full(out, 0, whole)
                for j in range(0, count, SCORES):
                    powers = vector_math.exp(simd.load(weights, j, whole) - (peak if peak > -math.inf else 0))
                    sums += powers
                    simd.store(weights, j, powers, whole)
                total = total * shrink + simd.total(sums)
                for left in range(0, width, LANES):
                    part = simd.span(width - left, LANES)
                    mixed = simd.load(out, row * width + left, part) * shrink
                    for j in range(count):
                        mixed += simd.load(value, at(rows, j) * width + left, part) * at(weights, j)
                    simd.store(out, row * width + left, mixed, part)
            if total == 0:  # it sees no key
                peak, total = 0.0, 1.0
            put(log_totals, row, peak + math.log(total))
            for left in range(0, width, LANES):
                part = simd.span(width - left, LANES)
                simd.store(out, row * width + left, simd.load(out, row * width + left, part) * (1 / total), part)


def backward(
    start: int,
    stop: int,
    grad: Reals,
    log_totals: Reals,
    means: Reals,
    query: Reals,
    key: Reals,
    value: Reals,
    bounds: Int64s,
    query_steps: int,
    key_steps: int,
    mask: Reals,
    has_mask: bool,
    heads: int,
    key_width: int,
    value_width: int,
    causal: bool,
    scale: float,
    of_query: Reals,
    of_key: Reals,
    of_value: Reals,
) -> None:
    """A block of keys meets all its queries in turn, so that it and its gradients stay in the cache."""
    depth, width = LANES if EXACT else key_width, LANES if EXACT else value_width
    weights, slopes, rows = simd.on_stack(grad, BLOCK), simd.on_stack(grad, BLOCK), simd.on_stack(bounds, BLOCK)
    whole = simd.span(SCORES, SCORES)
    for item in range(start, stop):
        sequence, head = item // heads, item % heads
        first_key, last_key = first_token(bounds, key_steps, sequence), first_token(bounds, key_steps, sequence + 1)
        first, last = first_token(bounds, query_steps, sequence), first_token(bounds, query_steps, sequence + 1)
        for token in range(first, last):
            clear(of_query, (token * heads + head) * depth, depth)
        for token in range(first_key, last_key):
            clear(of_key, (token * heads + head) * depth, depth)
            clear(of_value, (token * heads + head) * width, width)
        for begin in range(first_key, last_key, BLOCK):
            listed = list_keys(begin, last_key, mask, has_mask, heads, head, rows)
            count = 0 if causal else listed
            for token in range(begin if causal else first, last):
                row = token * heads + head
                if count < listed and at(rows, count) == row:
                    count += 1
                for j in range(count):
                    put(weights, j, dot(query, row * depth, key, at(rows, j) * depth, depth))
                    put(slopes, j, dot(grad, row * width, value, at(rows, j) * width, width))
                for j in range(0, count, SCORES):
                    is_inside = simd.inside(simd.span(count - j, SCORES))
                    scores = simd.where(is_inside, simd.load(weights, j, whole) * scale, -math.inf)
                    shares = vector_math.exp(scores - at(log_totals, row))
                    gaps = simd.where(is_inside, simd.load(slopes, j, whole), 0) - at(means, row)
                    simd.store(weights, j, shares, whole)
                    simd.store(slopes, j, shares * gaps * scale, whole)
                for left in range(0, depth, LANES):
                    part, place = simd.span(depth - left, LANES), row * depth + left
                    asked, sums = simd.load(query, place, part), simd.load(of_query, place, part)
                    for j in range(count):
                        other, slope = at(rows, j) * depth + left, at(slopes, j)
                        sums += simd.load(key, other, part) * slope
                        simd.store(of_key, other, simd.load(of_key, other, part) + asked * slope, part)
                    simd.store(of_query, place, sums, part)
                for left in range(0, width, LANES):
                    part = simd.span(width - left, LANES)
                    given = simd.load(grad, row * width + left, part)
                    for j in range(count):
                        other = at(rows, j) * width + left
                        simd.store(of_value, other, simd.load(of_value, other, part) + given * at(weights, j), part)
