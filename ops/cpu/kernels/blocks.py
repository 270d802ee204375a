"""Copies between evenly spaced blocks of arrays: slices, joins, splits and transposes."""

from __future__ import annotations

from symrt.ops.cpu import simd
from symrt.ops.cpu.compiler import Indices, Reals
from symrt.ops.cpu.simd import at, put

LANES = 8
EXACT = False  # the last axis is one vector in both arrays
LIMIT = 0.0  # of the integers to which floats are converted
STRIP = 16  # columns that are copied together when they are not neighbours, so that their cache lines are reused


def copy_block(
    start: int,
    stop: int,
    when_rows: int,
    n1: int,
    n2: int,
    n3: int,
    source: Reals,
    source_first: int,
    s0: int,
    s1: int,
    s2: int,
    s3: int,
    out: Reals,
    out_first: int,
    o0: int,
    o1: int,
    o2: int,
    o3: int,
) -> None:
    """The block has four axes, and the range is of the first. Each array has its first place and its strides.

    Nothing is done if `when_rows` is negative.
    """
    if when_rows < 0:
        return
    if n1 == 1 and n2 == 1:  # the first axis becomes the third, for the sake of the inner loops
        source_first, out_first = source_first + start * s0, out_first + start * o0
        n2, s2, o2, start, stop = stop - start, s0, o0, 0, 1
    for i in range(start, stop):
        for j in range(n1):
            here, there = source_first + i * s0 + j * s1, out_first + i * o0 + j * o1
            if EXACT:
                whole = simd.span(LANES, LANES)
                for k in range(n2):
                    simd.store(out, there + k * o2, simd.load(source, here + k * s2, whole), whole)
            elif n3 == 1:
                for k in range(n2):
                    put(out, there + k * o2, at(source, here + k * s2))
            elif s3 == 1 and o3 == 1:
                for k in range(n2):
                    for left in range(0, n3, LANES):
                        part = simd.span(n3 - left, LANES)
                        simd.store(out, there + k * o2 + left, simd.load(source, here + k * s2 + left, part), part)
            else:
                for left in range(0, n3, STRIP):
                    for k in range(n2):
                        for m in range(left, min(left + STRIP, n3)):
                            put(out, there + k * o2 + m * o3, at(source, here + k * s2 + m * s3))


def fill(start: int, stop: int, value: Reals, out: Reals) -> None:
    element = at(value, 0)
    for place in range(start, stop):
        put(out, place, element)


def convert(start: int, stop: int, source: Indices, out: Reals) -> int:
    """Both arrays may have any dtype. Returns whether a float does not fit the integer that it is to become."""
    is_outside = False
    for place in range(start, stop):
        value = at(source, place)
        if LIMIT:
            fits = abs(value) < LIMIT
            is_outside |= not fits
            put(out, place, value if fits else 0)
        else:
            put(out, place, value)
    return int(is_outside)
