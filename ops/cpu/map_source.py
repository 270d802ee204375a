"""Writes the kernel of a `_map`. The source depends on the formula and on what spans which axis, not on sizes."""

from __future__ import annotations

import functools

from symrt.ops.core import formula
from symrt.ops.core.formula import Code, Expr
from symrt.ops.core.sizes import Size

HEADER = """from __future__ import annotations

from symrt.ops.cpu import simd, vector_math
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


def declare_constants(source: Source, code: Code, like: str) -> None:
    """Numbers come in the array `constants`, and symbolic sizes as the parameters that `size_parameters` lists."""
    for i, value in enumerate(code.constants):
        source.add(f"c{i} = simd.full({like}, {f'size{i}' if type(value) is Size else f'at(constants, {i})'}, whole)")


def size_parameters(code: Code) -> str:
    return "".join(f"size{i}: int, " for i, value in enumerate(code.constants) if type(value) is Size)


@functools.lru_cache(1024)
def map_source(expr: Expr, spans: tuple[Spans, ...], lanes: int, exact: bool, wide: bool, adds: bool) -> str:
    """`spans` has the inputs and then the output. With `wide`, sums are kept in float64.

    The range is of the first axis. If that is summed, it is instead of `slabs` stretches of it, each with an output of
    its own, times the first axis that is kept or, if that is the last, its vectors.
    """
    *inputs, out = spans
    code, last = formula.print_code("vector", expr), len(out) - 1
    sizes = "".join(f"size_of{axis}: int, " for axis in range(len(out)))
    arrays = "".join(f"a{i}: Reals, " for i in range(len(inputs)))
    parameters = f"slabs: int, {sizes}constants: Reals, {size_parameters(code)}{arrays}out: Reals"
    source = Source(f"def map_formula(start: int, stop: int, {parameters}):")
    source.add(*(f"n{axis} = {lanes if exact and axis == last else f'size_of{axis}'}" for axis in range(len(out))))
    source.add(f"whole = simd.span({lanes}, {lanes})")
    declare_constants(source, code, "out")
    kept = [axis for axis, is_kept in enumerate(out) if is_kept]
    bounds = {axis: ("0", f"n{axis}") for axis in range(len(out))}
    if out[0]:
        bounds[0], corner = ("start", "stop"), ""
    else:
        step = lanes if kept[:1] == [last] else 1
        source.add(f"across = (n{kept[0]} + {step - 1}) // {step}" if kept else "across = 1")
        source.open("for task in range(start, stop):")
        source.add("slab, first = task // across, task % across * " + str(step))
        bounds[0] = "slab * n0 // slabs", "(slab + 1) * n0 // slabs"
        bounds |= {axis: ("first", f"min(first + {step}, n{axis})") for axis in kept[:1]}
        corner = " * ".join(["slab", *(f"n{axis}" for axis in kept)]) + " + "

    def loop(axis: int) -> None:
        begin, end = bounds[axis]
        source.open(f"for i{axis} in range({begin}, {end}, {lanes if axis == last else 1}):")
        if axis == last:
            source.add(f"part = simd.span({lanes if exact else f'{end} - i{axis}'}, {lanes})")

    for axis in kept:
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
    source.depth, place = depth, f"out, {corner}{_offset(out)}"
    if out[last]:
        old = f" + {'simd.widen' * wide}(simd.load({place}, part))" * adds
        source.add(f"simd.store({place}, {result}{old}, part)")
    else:
        source.add(f"put({place}, simd.total(total){f' + at({place})' * adds})")
    return str(source)
