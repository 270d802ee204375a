"""Writes the kernel of a `_map`. The source depends on the formula and on what spans which axis, not on sizes."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from symrt.ops.core import formula
from symrt.ops.core.formula import Code, Expr

HEADER = """from __future__ import annotations

from symrt.ops.cpu import simd
from symrt.ops.cpu.simd import at, put

"""

Spans = tuple[bool, ...]  # for each axis of the domain, whether an array has it


class Source:
    """Lines of Python, and the depth of the next."""

    def __init__(self, first: str) -> None:
        self.lines, self.depth = [HEADER, first], 1

    def add(self, *lines: str) -> None:
        self.lines += ["    " * self.depth + line for line in lines]

    def open(self, line: str) -> None:
        self.add(line)
        self.depth += 1

    def assign(self, code: Code) -> None:
        self.add(*(f"{name} = {value}" for name, value in code.assignments))

    def __str__(self) -> str:
        return "\n".join(self.lines) + "\n"


def _offset(spans: Spans) -> str:
    offset = ""
    for axis, has_axis in enumerate(spans):
        if has_axis:
            offset = f"({offset}) * n{axis} + i{axis}" if offset else f"i{axis}"
    return offset or "0"


def task_count(sizes: Sequence[int], out: Spans, lanes: int) -> int:
    """The length of the kernel's range: the first axis that the output has or, if that is the last, its vectors."""
    if True not in out:
        return 1
    axis = out.index(True)
    return sizes[axis] if axis < len(sizes) - 1 else -(-sizes[axis] // lanes)


@functools.lru_cache(1024)
def map_source(expr: Expr, spans: tuple[Spans, ...], lanes: int, exact: bool, wide: bool, adds: bool) -> str:
    """`spans` has the inputs and then the output. With `wide`, sums are kept in float64."""
    *inputs, out = spans
    code, last = formula.print_code("vector", expr), len(out) - 1
    arrays = "".join(f"a{i}: Reals, " for i in range(len(inputs)))
    source = Source(f"def map_formula(start: int, stop: int, sizes: Int64s, constants: Reals, {arrays}out: Reals):")
    source.add(*(f"n{axis} = at(sizes, {axis})" for axis in range(last)))
    source.add(f"n{last} = {lanes if exact else f'at(sizes, {last})'}", f"whole = simd.span({lanes}, {lanes})")
    source.add(*(f"c{i} = simd.full(out, at(constants, {i}), whole)" for i in range(len(code.constants))))

    def loop(axis: int) -> None:
        is_task = out[axis] and True not in out[:axis]
        if axis < last:
            source.open(f"for i{axis} in range({'start, stop' if is_task else f'n{axis}'}):")
        else:
            bounds = f"start * {lanes}, stop * {lanes}" if is_task else f"0, n{axis}"
            source.open(f"for i{axis} in range({bounds}, {lanes}):")
            source.add(f"part = simd.span(n{axis} - i{axis}, {lanes})")

    for axis in (axis for axis, is_kept in enumerate(out) if is_kept):
        loop(axis)
    depth, result = source.depth, code.results[0]
    if False in out:
        source.add(f"total = {'simd.widen' * wide}(simd.full(out, 0, whole))")
    for axis in (axis for axis, is_kept in enumerate(out) if not is_kept):
        loop(axis)
    for i, input_spans in enumerate(inputs):
        place = f"a{i}, {_offset(input_spans)}"
        source.add(
            f"x{i} = " + (f"simd.load({place}, part)" if input_spans[last] else f"simd.full(out, at({place}), whole)")
        )
    source.assign(code)
    if False in out:
        term = result if out[last] else f"simd.where(simd.inside(part), {result}, 0)"
        source.add(f"total += {'simd.widen' * wide}({term})")
        result = "total"
    source.depth, place = depth, f"out, {_offset(out)}"
    if out[last]:
        old = f" + {'simd.widen' * wide}(simd.load({place}, part))" * adds
        source.add(f"simd.store({place}, {result}{old}, part)")
    else:
        source.add(f"put({place}, simd.total(total){f' + at({place})' * adds})")
    return str(source)
