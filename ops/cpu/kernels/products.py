"""Dense products. Unlike BLAS they run on the pool's threads, on a tile of rows at a time, between other launches."""

from __future__ import annotations

from symrt.ops.cpu import simd
from symrt.ops.cpu.compiler import Reals
from symrt.ops.cpu.simd import put
from symrt.ops.cpu.traced import Mutable, Pointer, Span, Traced, branches, inlined, loop, when

LANES = 16
ROOM = 2048  # RUN * LANES

RUN = 128  # terms summed apart: one long sum would round several times worse, and leave the first-level cache
BLOCK = 96  # rows of a task, when tasks are not simply rows
ROWS = 6  # whose sums stay in registers together
BY_ROWS, BY_TILES, BY_MATRICES = range(3)


@inlined
def fill_panel(panel: Pointer, run: Traced, part: Span, b: Pointer, b_depth: Traced, b_column: Traced) -> None:
    """Copy `run` rows of `part` of the right matrix, each to a whole vector."""
    with branches(b_column == 1) as (contiguous, strided):
        with contiguous:
            for k in loop(0, run):
                simd.store(panel, k * LANES, simd.load(b, k * b_depth, part), Span(LANES, LANES))
        with strided:
            for k in loop(0, run):
                simd.store(panel, k * LANES, simd.full(b, 0, part), Span(LANES, LANES))
                for j in loop(0, simd.minimum(part.length, LANES)):
                    panel[k * LANES + j] = b[k * b_depth + j * b_column]


@inlined
def times_panel(
    panel: Pointer,
    run: Traced,
    part: Span,
    a: Pointer,
    top: Traced,
    bottom: Traced,
    a_row: Traced,
    a_depth: Traced,
    out: Pointer,
    width: Traced,
    adds: Traced,
) -> None:
    """Write the product of rows `top` to `bottom` of the left matrix with a panel, or add it."""
    for first in loop(top, bottom, ROWS):
        rows = [simd.minimum(first + i, bottom - 1) for i in range(ROWS)]  # those beyond the end repeat the last one
        totals = [Mutable(simd.full(panel, 0, part)) for _ in rows]
        for k in loop(0, run):
            of_panel = simd.load(panel, k * LANES, Span(LANES, LANES))
            for row, total in zip(rows, totals):
                total += of_panel * a[row * a_row + k * a_depth]
        with when(adds):
            for row, total in zip(rows, totals):
                total += simd.load(out, row * width, part)
        for row, total in zip(rows, totals):
            simd.store(out, row * width, total, part)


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
    panel = simd.on_stack(b, ROOM)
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
        for first in range(begin, max(end, begin + 1), RUN):
            run = min(RUN, end - first)
            for left in range(first_column, columns, LANES):
                part = simd.span(width - left, LANES)
                source = simd.shifted(right_matrix, first * b_depth + left * b_column)
                fill_panel(panel, run, part, source, b_depth, b_column)
                rows, target = simd.shifted(left_matrix, first * a_depth), simd.shifted(out, corner + left)
                times_panel(panel, run, part, rows, top, bottom, a_row, a_depth, target, width, first > begin)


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
