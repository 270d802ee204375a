"""A dense product whose right operand or result is small. Unlike BLAS it packs nothing, and it shares our threads."""

from __future__ import annotations

from symrt.ops.cpu import simd
from symrt.ops.cpu.compiler import Reals
from symrt.ops.cpu.simd import at

LANES = 16
EXACT = False  # the width is LANES

RUN = 128  # terms summed apart: one long sum would round several times worse than BLAS does


def matmul(
    start: int,
    stop: int,
    a: Reals,
    row_stride: int,
    depth_stride: int,
    b: Reals,
    height: int,
    depth: int,
    width: int,
    slab: int,
    out: Reals,
) -> None:
    """A task is six rows of the product of one slab of the depth. `out` has a whole product for each slab."""
    size, blocks, last = LANES if EXACT else width, (height + 5) // 6, height - 1
    for task in range(start, stop):
        number, r0 = task // blocks, task % blocks * 6
        # Rows beyond the end repeat the last one.
        r1, r2, r3, r4, r5 = (
            min(r0 + 1, last),
            min(r0 + 2, last),
            min(r0 + 3, last),
            min(r0 + 4, last),
            min(r0 + 5, last),
        )
        begin, end = number * slab, min(number * slab + slab, depth)
        for first in range(begin, end, RUN):
            for left in range(0, size, LANES):
                part = simd.span(size - left, LANES)
                t0 = t1 = t2 = t3 = t4 = t5 = simd.full(b, 0, part)
                for k in range(first, min(first + RUN, end)):
                    row, column = simd.load(b, k * size + left, part), k * depth_stride
                    t0 += row * at(a, r0 * row_stride + column)
                    t1 += row * at(a, r1 * row_stride + column)
                    t2 += row * at(a, r2 * row_stride + column)
                    t3 += row * at(a, r3 * row_stride + column)
                    t4 += row * at(a, r4 * row_stride + column)
                    t5 += row * at(a, r5 * row_stride + column)
                corner = number * height * size + left
                if first > begin:
                    t0 += simd.load(out, corner + r0 * size, part)
                    t1 += simd.load(out, corner + r1 * size, part)
                    t2 += simd.load(out, corner + r2 * size, part)
                    t3 += simd.load(out, corner + r3 * size, part)
                    t4 += simd.load(out, corner + r4 * size, part)
                    t5 += simd.load(out, corner + r5 * size, part)
                simd.store(out, corner + r0 * size, t0, part)
                simd.store(out, corner + r1 * size, t1, part)
                simd.store(out, corner + r2 * size, t2, part)
                simd.store(out, corner + r3 * size, t3, part)
                simd.store(out, corner + r4 * size, t4, part)
                simd.store(out, corner + r5 * size, t5, part)
