"""Writes the kernel of an optimizer's rule: one pass over the weight, the gradient and the states."""

from __future__ import annotations

import functools

from symrt.ops.core import formula
from symrt.ops.core.formula import Code
from symrt.ops.core.update_rule import FIRST_STATE, UpdateRule
from symrt.ops.cpu.map_source import Source, declare_constants

_AHEAD, _LEAST_AHEAD = 32, 12  # rows of one element, and of many


@functools.lru_cache(256)
def update_code(rule: UpdateRule) -> Code:
    """The rule's results and then, if it has one, the formula to average over the row."""
    return formula.print_code("vector", *rule.results, *([rule.row_mean_of] if rule.row_mean_of is not None else []))


@functools.lru_cache(256)
def update_source(rule: UpdateRule, lazy: bool, lanes: int, exact: bool, keeps_row: bool = False) -> str:
    """The range is of the gradient's rows or, if the rule needs none and is not `lazy`, of its elements.

    `squares` is 0 unless the step is clipped. With `keeps_row`, the `kept_length` items from `kept` are left alone.
    """
    code, states, per_row = update_code(rule), range(len(rule.results) - 1), rule.row_mean_of is not None
    source = Source(
        "def update(start: int, stop: int, settings: Float64s, squares: Float64s, constants: Reals, width: int, "
        "kept: int, kept_length: int, "
        f"rows: Int64s, grad: Reals, weight: Reals{''.join(f', s{i}: Reals' for i in states)}):"
    )
    source.add(f"whole = simd.span({lanes}, {lanes})", f"size = {lanes if exact else 'width'}")
    declare_constants(source, code, "weight")
    source.add(*(f"x{2 + i} = simd.full(weight, at(settings, {i}), whole)" for i in range(2)))
    source.add("factor = 1 / max(abs(at(settings, 2)) * at(squares, 0) ** 0.5, 1.0)")
    source.add("x4 = simd.full(weight, at(settings, 2) * factor, whole)")
    source.add("x5 = simd.full(weight, 0, whole)")
    if lazy or per_row:
        source.open("for i in range(start, stop):")
        source.add("row = at(rows, i)" if lazy else "row = i", "begin, end = 0, size")
        if keeps_row:
            source.add("end = 0 if row == kept else end")
    elif keeps_row:
        source.open("for begin, end in ((start, min(stop, kept)), (max(start, kept + kept_length), stop)):")
        source.add("i = row = 0")
    else:
        source.add("i = row = 0", "begin, end = start, stop")
    if lazy:
        source.add(f"later = at(rows, min(i + {max(_AHEAD // lanes, _LEAST_AHEAD)}, stop - 1))")
    tables = {"weight": 0} | ({} if per_row else {f"s{i}": FIRST_STATE + i for i in states})

    def over_the_row() -> None:
        source.open(f"for left in range(begin, end, {lanes}):")
        source.add(f"part = simd.span(end - left, {lanes})", "x1 = simd.load(grad, i * size + left, part)")
        source.add(*(f"x{number} = simd.load({name}, row * size + left, part)" for name, number in tables.items()))
        source.assign(code)  # the compiler drops what each loop does not use

    if per_row:
        source.add(*(f"x{FIRST_STATE + i} = simd.full(weight, at(s{i}, row), whole)" for i in states))
        source.add(*(f"simd.prefetch(s{i}, later, simd.span(1, 1))" for i in states if lazy))
        source.add("total = simd.full(weight, 0, whole)")
        over_the_row()
        source.add(f"total += simd.where(simd.inside(part), {code.results[-1]}, 0)")
        source.depth -= 1
        source.add("x5 = simd.full(weight, simd.total(total) / size, whole)")
    over_the_row()
    source.add(*(f"simd.prefetch({name}, later * size + left, part)" for name in tables if lazy))
    source.add(
        *(f"simd.store({name}, row * size + left, {result}, part)" for name, result in zip(tables, code.results))
    )
    source.add(*(f"simd.store(s{i}, row, {code.results[1 + i]}, simd.span(1, {lanes}))" for i in states if per_row))
    return str(source)
