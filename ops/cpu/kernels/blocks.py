"""Copies between evenly spaced blocks of arrays: slices, joins, splits and transposes."""

from __future__ import annotations

from symrt.ops.cpu import simd
from symrt.ops.cpu.generator import Reals
from symrt.ops.cpu.traced import Span, Traced, loop, when

UNROLLS = False  # it gains nothing, and is slow to compile
LANES = 8
STRIP = 16  # columns that are copied together when they are not neighbours, so that their cache lines are reused


def copy_block(
    start: Traced,
    stop: Traced,
    when_rows: Traced,
    n1: Traced,
    n2: Traced,
    n3: Traced,
    source: Reals,
    source_first: Traced,
    s0: Traced,
    s1: Traced,
    s2: Traced,
    s3: Traced,
    out: Reals,
    out_first: Traced,
    o0: Traced,
    o1: Traced,
    o2: Traced,
    o3: Traced,
    *,
    vector: int = 0,
) -> None:
    """The block has four axes, and the range is of the first. Each array has its first place and its strides.

    Nothing is done if `when_rows` is negative. A `vector` says that the last axis is so many neighbours in both arrays.
    """
    is_flat = (n1 == 1) & (n2 == 1)  # then the first axis becomes the third, for the sake of the inner loops
    n2, s2, o2 = simd.where(is_flat, stop - start, n2), simd.where(is_flat, s0, s2), simd.where(is_flat, o0, o2)
    for i in loop(start, simd.where(when_rows < 0, start, simd.where(is_flat, start + 1, stop))):
        for j in loop(0, n1):
            here = simd.shifted(source, source_first + i * s0 + j * s1)
            there = simd.shifted(out, out_first + i * o0 + j * o1)
            if vector:
                for k in loop(0, n2):
                    simd.store(there, k * o2, simd.load(here, k * s2, Span(vector, vector)), Span(vector, vector))
            else:
                copy_matrix(n2, n3, here, s2, s3, there, o2, o3)


def copy_matrix(
    n2: Traced, n3: Traced, source: Reals, s2: Traced, s3: Traced, out: Reals, o2: Traced, o3: Traced
) -> None:
    is_column, has_runs = n3 == 1, (s3 == 1) & (o3 == 1)
    with when(is_column):
        for k in loop(0, n2):
            out[k * o2] = source[k * s2]
    with when(~is_column & has_runs):
        for k in loop(0, n2):
            for left in loop(0, n3, LANES):
                part = Span(n3 - left, LANES)
                simd.store(out, k * o2 + left, simd.load(source, k * s2 + left, part), part)
    with when(~is_column & ~has_runs):
        for left in loop(0, n3, STRIP):
            for k in loop(0, n2):
                for m in loop(left, simd.minimum(left + STRIP, n3)):
                    out[k * o2 + m * o3] = source[k * s2 + m * s3]
