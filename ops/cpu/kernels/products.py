"""Dense products. Unlike BLAS they run on the pool's threads, on a tile of rows at a time, between other launches.

They are traced, so that Python can unroll the rows whose sums stay in registers.
"""

from __future__ import annotations

from symrt.ops.cpu import simd
from symrt.ops.cpu.generator import Reals
from symrt.ops.cpu.traced import Mutable, Span, Traced, branches, loop, when

UNROLLS = False  # more than they do themselves gains nothing, and takes half as long again to compile
RUN = 128  # terms summed apart: one long sum would round several times worse, and leave the first-level cache
BLOCK = 96  # rows of a task, when tasks are not simply rows
ROWS = 6  # whose sums stay in registers together
BY_ROWS, BY_TILES, BY_MATRICES = range(3)
WHOLE = Span(16, 16)  # the vector of `dots` and `add_slabs`


def fill_panel(panel: Reals, run: Traced, part: Span, b: Reals, b_depth: Traced, b_column: Traced) -> None:
    """Copy `run` rows of `part` of the right matrix, each to a whole vector."""
    lanes = part.lanes
    with branches(b_column == 1) as (contiguous, strided):
        with contiguous:
            for k in loop(0, run):
                simd.store(panel, k * lanes, simd.load(b, k * b_depth, part), Span(lanes, lanes))
        with strided:
            for k in loop(0, run):
                simd.store(panel, k * lanes, simd.full(b, 0, part), Span(lanes, lanes))
                for j in loop(0, simd.minimum(part.length, lanes)):
                    panel[k * lanes + j] = b[k * b_depth + j * b_column]


def times_panel(
    panel: Reals,
    run: Traced,
    part: Span,
    a: Reals,
    top: Traced,
    bottom: Traced,
    a_row: Traced,
    a_depth: Traced,
    out: Reals,
    width: Traced,
    adds: Traced,
) -> None:
    """Write the product of rows `top` to `bottom` of the left matrix with a panel, or add it."""
    for first in loop(top, bottom, ROWS):
        rows = [simd.minimum(first + i, bottom - 1) for i in range(ROWS)]  # those beyond the end repeat the last one
        totals = [Mutable(simd.full(panel, 0, part)) for _ in rows]
        for k in loop(0, run):
            of_panel = simd.load(panel, k * part.lanes, Span(part.lanes, part.lanes))
            for row, total in zip(rows, totals):
                total += of_panel * a[row * a_row + k * a_depth]
        with when(adds):
            for row, total in zip(rows, totals):
                total += simd.load(out, row * width, part)
        for row, total in zip(rows, totals):
            simd.store(out, row * width, total, part)


def matmul(
    start: Traced,
    stop: Traced,
    mode: Traced,
    least_height: Traced,
    slabs: Traced,
    height: Traced,
    depth: Traced,
    width: Traced,
    a: Reals,
    a_row: Traced,
    a_depth: Traced,
    b: Reals,
    b_depth: Traced,
    b_column: Traced,
    out: Reals,
    *,
    lanes: int,
) -> None:
    """`a_row` and the like are strides. With fewer than `least_height` rows, `dots` does the work instead.

    BY_ROWS, the range is of the result's rows. BY_MATRICES, it is of a batch of products. BY_TILES, it is of the tiles
    of the products of each of `slabs` stretches of the depth, and `out` has a whole product for each.
    """
    panel = simd.on_stack(b, RUN * lanes)
    blocks, panels = (height + BLOCK - 1) // BLOCK, (width + lanes - 1) // lanes
    last = simd.where(mode == BY_ROWS, start + 1, stop)
    for task in loop(start, simd.where(height < least_height, start, last)):
        top, begin, first_column = Mutable(0), Mutable(0), Mutable(0)
        bottom, end, columns = Mutable(height), Mutable(depth), Mutable(width)
        matrix = simd.where(mode == BY_MATRICES, task, 0)
        product = Mutable(matrix)
        with when(mode == BY_ROWS):
            top.set(start)
            bottom.set(stop)
        with when(mode == BY_TILES):
            product.set(task // (blocks * panels))
            begin.set(product * depth // slabs)
            end.set((product + 1) * depth // slabs)
            top.set(task // panels % blocks * BLOCK)
            bottom.set(simd.minimum(top + BLOCK, height))
            first_column.set(task % panels * lanes)
            columns.set(simd.minimum(first_column + lanes, width))
        for first in loop(begin, simd.maximum(end, begin + 1), RUN):
            run = simd.minimum(end - first, RUN)
            for left in loop(first_column, columns, lanes):
                part = Span(width - left, lanes)
                source = simd.shifted(b, matrix * depth * width + first * b_depth + left * b_column)
                fill_panel(panel, run, part, source, b_depth, b_column)
                rows = simd.shifted(a, matrix * height * depth + first * a_depth)
                target = simd.shifted(out, product * height * width + left)
                times_panel(panel, run, part, rows, top, bottom, a_row, a_depth, target, width, first > begin)


def dots(
    start: Traced,
    stop: Traced,
    most_height: Traced,
    height: Traced,
    depth: Traced,
    width: Traced,
    a: Reals,
    b: Reals,
    out: Reals,
) -> None:
    """The elements of `a @ b.T`, one by one, for a result that is narrow or has few rows. Unless it has more rows."""
    for place in loop(start, simd.where(height <= most_height, stop, start)):
        row, column, total = place // width * depth, place % width * depth, Mutable(simd.full(a, 0, WHOLE))
        for k in loop(0, depth, WHOLE.lanes):
            part = Span(depth - k, WHOLE.lanes)
            total += simd.load(a, row + k, part) * simd.load(b, column + k, part)
        out[place] = simd.total(total)


def add_slabs(
    start: Traced, stop: Traced, slabs: Traced, size: Traced, partial: Reals, out: Reals, adds: Traced
) -> None:
    """Sum, in float64, the results of `size` elements that each slab gave."""
    for left in loop(start, stop, WHOLE.lanes):
        part = Span(stop - left, WHOLE.lanes)
        total = Mutable(simd.widen(simd.full(out, 0, part)))
        with when(adds):
            total.set(simd.widen(simd.load(out, left, part)))
        for slab in loop(0, slabs):
            total += simd.widen(simd.load(partial, slab * size + left, part))
        simd.store(out, left, total, part)
