"""The kernel of an optimizer's rule: one pass over the weight, the gradient and the states."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from symrt.ops.cpu import simd
from symrt.ops.cpu.generator import evaluate, read_constants
from symrt.ops.cpu.traced import Mutable, Pointer, Span, Traced, loop

if TYPE_CHECKING:
    from symrt.ops.cpu.generated import Formula

_AHEAD, _LEAST_AHEAD = 32, 12  # rows of one element, and of many


def update(
    start: Traced,
    stop: Traced,
    settings: Pointer,
    squares: Pointer,
    constants: list[Any],
    width: Traced,
    kept: Traced,
    kept_length: Traced,
    rows: Pointer,
    grad: Pointer,
    weight: Pointer,
    states: list[Pointer],
    *,
    formula: Formula,
    lazy: bool,
    per_row: bool,
    lanes: int,
    exact: bool,
    keeps_row: bool,
) -> None:
    """The range is of the gradient's rows or, if it is neither `lazy` nor `per_row`, of its elements.

    If `per_row`, each state has one value a row, and the formula's last result is what to average over the row.
    `squares` is 0 unless the step is clipped. With `keeps_row`, the `kept_length` items from `kept` are left alone.
    """
    whole, size = Span(lanes, lanes), lanes if exact else width
    numbers = read_constants(formula, constants, lanes)
    clipping = 1 / simd.maximum(simd.absolute(settings[2]) * simd.sqrt(squares[0]), 1.0)
    rates = [simd.full(weight, value, whole) for value in (settings[0], settings[1], settings[2] * clipping)]
    tables, zero = [weight] if per_row else [weight, *states], simd.full(weight, 0, whole)

    def step(i: Any, row: Any, begin: Any, end: Any, later: Any = None) -> None:
        """Columns `begin` to `end` of the weight's `row`, from the gradient's row `i`. The row `later` is fetched."""
        of_row = [simd.full(weight, state[row], whole) for state in states if per_row]

        def results(left: Traced, part: Span, mean: Traced) -> list[Traced]:
            """The compiler drops those that a loop does not use."""
            gradient = simd.load(grad, i * size + left, part)
            old, *moving = (simd.load(table, row * size + left, part) for table in tables)
            return evaluate(formula, [old, gradient, *rates, mean, *moving, *of_row], numbers)

        mean = zero
        if per_row:
            if lazy:
                for state in states:
                    simd.prefetch(state, later, Span(1, 1))
            total = Mutable(zero)
            for left in loop(begin, end, lanes):
                part = Span(end - left, lanes)
                total += simd.where(simd.inside(part), results(left, part, zero)[-1], 0)
            mean = simd.full(weight, simd.total(total) / size, whole)
        for left in loop(begin, end, lanes):
            part = Span(end - left, lanes)
            new = results(left, part, mean)
            if lazy:
                for table in tables:
                    simd.prefetch(table, later * size + left, part)
            for table, result in zip(tables, new):
                simd.store(table, row * size + left, result, part)
            if per_row:
                for state, result in zip(states, new[1:]):
                    simd.store(state, row, result, Span(1, lanes))

    if lazy or per_row:
        for i in loop(start, stop):
            row = rows[i] if lazy else i
            later = rows[simd.minimum(i + max(_AHEAD // lanes, _LEAST_AHEAD), stop - 1)] if lazy else None
            step(i, row, 0, simd.where(row == kept, 0, size) if keeps_row else size, later)
    elif keeps_row:
        for side in loop(0, 2):
            begin = simd.where(side == 0, start, simd.maximum(start, kept + kept_length))
            step(0, 0, begin, simd.where(side == 0, simd.minimum(stop, kept), stop))
    else:
        step(0, 0, start, stop)
