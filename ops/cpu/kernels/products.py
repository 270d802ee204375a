"""Dense products. Unlike BLAS they run on the pool's threads, on a tile of rows at a time, between other launches."""

from __future__ import annotations

from symrt.ops.cpu import simd
from symrt.ops.cpu.compiler import Reals
from symrt.ops.cpu.simd import at, put

LANES = 16
ROOM = 2048  # RUN * LANES

RUN = 128  # terms summed apart: one long sum would round several times worse, and leave the first-level cache
BLOCK = 96  # rows of a task, when tasks are not simply rows
BY_ROWS, BY_TILES, BY_MATRICES = range(3)


def matmul(
    start: int,
    stop: int,
    mode: int,
    least_height: int,
    slabs: int,
    height: int,
    depth: int,
    width: int,
    a: Reals,
    a_row: int,
    a_depth: int,
    b: Reals,
    b_depth: int,
    b_column: int,
    out: Reals,
) -> None:
    """`a_row` and the like are strides. With fewer than `least_height` rows, `dots` does the work instead.

    BY_ROWS, the range is of the result's rows. BY_MATRICES, it is of a batch of products. BY_TILES, it is of the tiles
    of the products of each of `slabs` stretches of the depth, and `out` has a whole product for each.
    """
    if height < least_height:
        return
    panel, whole = simd.on_stack(b.dtype, ROOM), simd.span(LANES, LANES)
    blocks, panels = (height + BLOCK - 1) // BLOCK, (width + LANES - 1) // LANES
    for task in range(start, start + 1 if mode == BY_ROWS else stop):
        top, bottom, begin, end, first_column, columns = 0, height, 0, depth, 0, width
        left_matrix, right_matrix, corner = a, b, task * height * width
        if mode == BY_ROWS:
            top, bottom, corner = start, stop, 0
        elif mode == BY_TILES:
            slab, top, first_column = task // (blocks * panels), task // panels % blocks * BLOCK, task % panels * LANES
            begin, end, corner = slab * depth // slabs, (slab + 1) * depth // slabs, slab * height * width
            bottom, columns = min(top + BLOCK, height), min(first_column + LANES, width)
        else:
            left_matrix, right_matrix = simd.shifted(a, task * height * depth), simd.shifted(b, task * depth * width)
        last = bottom - 1
        for first in range(begin, max(end, begin + 1), RUN):
            run = min(RUN, end - first)
            for left in range(first_column, columns, LANES):
                part = simd.span(width - left, LANES)
                for k in range(run):
                    source = (first + k) * b_depth + left * b_column
                    if b_column == 1:
                        simd.store(panel, k * LANES, simd.load(right_matrix, source, part), whole)
                    else:
                        for j in range(LANES):
                            put(
                                panel, k * LANES + j, at(right_matrix, source + j * b_column) if left + j < width else 0
                            )
                for r0 in range(top, bottom, 6):
                    # Rows beyond the end repeat the last one.
                    r1, r2, r3 = min(r0 + 1, last), min(r0 + 2, last), min(r0 + 3, last)
                    r4, r5 = min(r0 + 4, last), min(r0 + 5, last)
                    t0 = t1 = t2 = t3 = t4 = t5 = simd.full(b, 0, part)
                    for k in range(run):
                        row, column = simd.load(panel, k * LANES, whole), (first + k) * a_depth
                        t0 += row * at(left_matrix, r0 * a_row + column)
                        t1 += row * at(left_matrix, r1 * a_row + column)
                        t2 += row * at(left_matrix, r2 * a_row + column)
                        t3 += row * at(left_matrix, r3 * a_row + column)
                        t4 += row * at(left_matrix, r4 * a_row + column)
                        t5 += row * at(left_matrix, r5 * a_row + column)
                    place = corner + left
                    if first > begin:
                        t0 += simd.load(out, place + r0 * width, part)
                        t1 += simd.load(out, place + r1 * width, part)
                        t2 += simd.load(out, place + r2 * width, part)
                        t3 += simd.load(out, place + r3 * width, part)
                        t4 += simd.load(out, place + r4 * width, part)
                        t5 += simd.load(out, place + r5 * width, part)
                    simd.store(out, place + r0 * width, t0, part)
                    simd.store(out, place + r1 * width, t1, part)
                    simd.store(out, place + r2 * width, t2, part)
                    simd.store(out, place + r3 * width, t3, part)
                    simd.store(out, place + r4 * width, t4, part)
                    simd.store(out, place + r5 * width, t5, part)


def dots(
    start: int, stop: int, most_height: int, height: int, depth: int, width: int, a: Reals, b: Reals, out: Reals
) -> None:
    """The elements of `a @ b.T`, one by one, for a result that is narrow or has few rows. Unless it has more rows."""
    whole = simd.span(LANES, LANES)
    for place in range(start, stop if height <= most_height else start):
        row, column, total = place // width * depth, place % width * depth, simd.full(a, 0, whole)
        for k in range(0, depth, LANES):
            part = simd.span(depth - k, LANES)
            total += simd.load(a, row + k, part) * simd.load(b, column + k, part)
        put(out, place, simd.total(total))


def add_slabs(start: int, stop: int, slabs: int, size: int, partial: Reals, out: Reals, adds: bool) -> None:
    """Sum, in float64, the results of `size` elements that each slab gave."""
    for left in range(start, stop, LANES):
        part = simd.span(stop - left, LANES)
        total = simd.widen(simd.load(out, left, part) if adds else simd.full(out, 0, part))
        for slab in range(slabs):
            total += simd.widen(simd.load(partial, slab * size + left, part))
        simd.store(out, left, total, part)
