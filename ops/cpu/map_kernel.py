"""The kernel of a `_map`. Its code depends on the formula and on what spans which axis, not on sizes."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from symrt.ops.cpu import simd
from symrt.ops.cpu.generator import evaluate, read_constants
from symrt.ops.cpu.traced import FLOAT64, Mutable, Pointer, Span, Traced, convert, loop

if TYPE_CHECKING:
    from symrt.ops.cpu.generated import Formula

Spans = tuple[bool, ...]  # for each axis of the domain, whether an array has it


def map_formula(
    start: Traced,
    stop: Traced,
    slabs: Traced,
    sizes: list[Any],
    constants: list[Any],
    inputs: list[Pointer],
    out: Pointer,
    *,
    formula: Formula,
    spans: tuple[Spans, ...],
    lanes: int,
    exact: bool,
    wide: bool,
    adds: bool,
) -> None:
    """`spans` has the inputs and then the output. With `wide`, sums are kept in float64.

    The range is of the first axis. If that is summed, it is instead of `slabs` stretches of it, each with an output of
    its own, times the first axis that is kept or, if that is the last, its vectors.
    """
    last, whole, numbers = len(sizes) - 1, Span(lanes, lanes), read_constants(formula, constants, lanes)
    kept = [axis for axis, is_kept in enumerate(spans[-1]) if is_kept]
    summed = [axis for axis, is_kept in enumerate(spans[-1]) if not is_kept]
    if exact:
        sizes[last] = lanes
    bounds: list[tuple[Any, Any]] = [(0, size) for size in sizes]
    indices: dict[int, Traced] = {}
    sum_type = FLOAT64 if wide and summed else out.dtype

    def over(axes: list[int]) -> Iterator[None]:
        """Nested loops, which set `indices`."""
        if not axes:
            yield
            return
        axis, *inner = axes
        for index in loop(*bounds[axis], lanes if axis == last else 1):
            indices[axis] = index
            yield from over(inner)

    def part() -> Span:
        return whole if exact else Span(bounds[last][1] - indices[last], lanes)

    def offset(own: Spans) -> Any:
        place: Any = 0
        for axis, has_axis in enumerate(own):
            if has_axis:
                place = place * sizes[axis] + indices[axis]
        return place

    def read(array: Pointer, own: Spans) -> Traced:
        return convert(simd.load(array, offset(own), part()) if own[last] else array[offset(own)], out.dtype, lanes)

    def term() -> Traced:
        return evaluate(formula, list(map(read, inputs, spans)), numbers)[0]

    def sum_of_terms() -> Traced:
        total = Mutable(convert(0, sum_type, lanes))
        for _ in over(summed):
            total += convert(term() if last in kept else simd.where(simd.inside(part()), term(), 0), sum_type)
        return total

    def fill(target: Pointer) -> None:
        for _ in over(kept):
            result, place = sum_of_terms() if summed else term(), offset(spans[-1])
            if last in kept:
                if adds:
                    result = result + convert(simd.load(target, place, part()), sum_type)
                simd.store(target, place, result, part())
            else:
                target[place] = simd.total(result) + target[place] if adds else simd.total(result)

    if 0 in kept:
        bounds[0] = start, stop
        return fill(out)
    step = lanes if kept == [last] else 1
    across = (sizes[kept[0]] + step - 1) // step if kept else 1
    for task in loop(start, stop):
        slab, first = task // across, task % across * step
        bounds[0] = slab * sizes[0] // slabs, (slab + 1) * sizes[0] // slabs
        if kept:
            bounds[kept[0]] = first, simd.minimum(first + step, sizes[kept[0]])
        fill(simd.shifted(out, slab * math.prod(sizes[axis] for axis in kept)))
