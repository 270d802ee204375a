"""Writes the kernels of a `CatchUp`. ops/internal/catch_up.py describes their arrays."""

from __future__ import annotations

import functools

from symrt.ops.core import formula
from symrt.ops.core.catch_up import CatchUp
from symrt.ops.core.formula import Code
from symrt.ops.cpu.map_source import Source, declare_constants
from symrt.ops.internal.catch_up import BLOCK, LEAST_ENTRY, LEAST_FACTOR

_LISTED, _STAMPS_AHEAD, _ROWS_AHEAD = 1024, 64, 16  # ids


@functools.lru_cache(64)
def codes(form: CatchUp) -> tuple[Code, Code, Code]:
    advanced, factors, results = (
        formula.print_code("vector", *one) for one in (form.advanced, form.factors, form.results)
    )
    return advanced, _as_scalars(factors), results


def _as_scalars(code: Code) -> Code:
    """With its names in capitals, apart from those of the vectors."""
    assignments = [(name.upper(), value.upper()) for name, value in code.assignments]
    return Code(assignments, [name.upper() for name in code.results], code.constants)


@functools.lru_cache(64)
def catch_up_source(form: CatchUp, lanes: int, exact: bool) -> str:
    """The range is of `parts`, among which rows are dealt by a hash. So only one thread meets a row, however often.

    It lists some rows that are behind, with no branch, finds their factors, and then moves them while it fetches the
    later ones. That last loop waits for memory, so the shorter it is, the more rows are on their way at once.
    """
    (_, factors, results), arrays, entries = codes(form), range(len(form.results)), form.entries
    source = Source(
        "def catch_up(start: int, stop: int, parts: int, count: int, ids: Indices, kept: int, clock: Int32s, "
        "history: Float64s, stamps: Int32s, numbers: Float64s, constants: Reals, width: int"
        f"{''.join(f', a{i}: Reals' for i in arrays)}):"
    )
    source.add(f"whole, one = simd.span({lanes}, {lanes}), simd.span(1, 1)", f"size = {lanes if exact else 'width'}")
    declare_constants(source, results, "a0")
    source.add(*(f"C{i} = at(numbers, {i})" for i in range(len(factors.constants))))
    source.add(f"rows, times = simd.on_stack(ids, {_LISTED}), simd.on_stack(stamps, {_LISTED})", "now = at(clock, 0)")
    source.add(*(f"factor{i} = simd.on_stack(a0, {_LISTED})" for i in range(len(factors.results))))
    source.add("spare = simd.on_stack(stamps, 1)", "put(spare, 0, now)")
    source.add("current = 0")  # before an update, all usually are
    source.open("while current < count and at(stamps, at(ids, current)) == now:")
    source.add("current += 1")
    source.depth -= 1
    source.open(f"for first in range(current, count, {_LISTED}):")
    source.add("listed = 0")
    source.open(f"for i in range(first, min(first + {_LISTED}, count)):")
    source.add("row = at(ids, i)", f"simd.prefetch(stamps, at(ids, min(i + {_STAMPS_AHEAD}, count - 1)), one)")
    source.add("part_of_row = ((row >> 4) * 40503 & 65535) * parts >> 16")  # the stamps of a cache line stay together
    source.add("is_mine = (start <= part_of_row) & (part_of_row < stop) & (row != kept)")
    source.add("stamp = simd.shifted(stamps, row) if is_mine else spare", "since = at(stamp, 0)", "put(stamp, 0, now)")
    source.add("put(rows, listed, row)", "put(times, listed, since)", "listed += since != now")
    source.add(f"simd.prefetch(history, ({BLOCK} + since) * {entries}, simd.span({entries}, 8))")
    source.depth -= 1

    source.open("for i in range(listed):")
    source.add(f"fine, coarse = {BLOCK} + at(times, i), at(times, i) >> {BLOCK.bit_length() - 1}")
    places = [f"{level} * {entries} + {i}" for level in ("fine", "coarse") for i in range(entries)]
    source.add(*(f"X{i} = at(history, {place})" for i, place in enumerate(places)))
    source.assign(factors)
    for i, factor in enumerate(factors.results):
        source.add(f"put(factor{i}, i, {factor} if abs({factor}) > {LEAST_FACTOR} else 0.0)")
    source.depth -= 1

    def fetch(place: str) -> None:
        source.add(f"later = at(rows, {place}) * size")
        source.open(f"for left in range(0, size, {lanes}):")
        source.add(*(f"simd.prefetch(a{i}, later + left, simd.span(size - left, {lanes}))" for i in arrays))
        source.depth -= 1

    source.open(f"for i in range(min(listed, {_ROWS_AHEAD})):")
    fetch("i")
    source.depth -= 1
    source.open("for i in range(listed):")
    fetch(f"min(i + {_ROWS_AHEAD}, listed - 1)")
    source.add("begin = at(rows, i) * size")
    source.add(*(f"x{len(arrays) + i} = simd.full(a0, at(factor{i}, i), whole)" for i in range(len(factors.results))))
    source.open(f"for left in range(0, size, {lanes}):")
    source.add(
        f"part = simd.span(size - left, {lanes})", *(f"x{i} = simd.load(a{i}, begin + left, part)" for i in arrays)
    )
    source.assign(results)
    source.add(*(f"simd.store(a{i}, begin + left, {result}, part)" for i, result in enumerate(results.results)))
    return str(source)


@functools.lru_cache(64)
def note_step_source(form: CatchUp) -> str:
    code, entries = codes(form)[0], form.entries
    source = Source(
        "def note_step(start: int, stop: int, count: int, ids: Indices, clock: Int32s, history: Float64s, "
        "stamps: Int32s, numbers: Float64s, settings: Float64s):"
    )
    source.add(*(f"c{i} = at(numbers, {i})" for i in range(len(code.constants))))
    source.add(f"x{entries}, x{entries + 1} = at(settings, 0), at(settings, 1)")
    source.add("now = at(clock, 0)", f"block = now // {BLOCK}")
    for i, value in enumerate(form.identity):
        source.add(*(f"put(history, {place} * {entries} + {i}, {value})" for place in ("block", f"({BLOCK} + now)")))
    source.open(f"for begin, end in ((0, block), ({BLOCK} + block * {BLOCK}, {BLOCK} + now + 1)):")
    source.open("for place in range(begin, end):")
    source.add(*(f"x{i} = at(history, place * {entries} + {i})" for i in range(entries)))
    source.assign(code)
    for i, result in enumerate(code.results):
        source.add(f"put(history, place * {entries} + {i}, {result} if abs({result}) > {LEAST_ENTRY} else 0.0)")
    source.depth = 1
    source.open("for i in range(count):")
    source.add("put(stamps, at(ids, i), now + 1)")
    source.depth = 1
    source.add("put(clock, 0, now + 1)")
    return str(source)
