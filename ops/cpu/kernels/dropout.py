"""Dropout, with the generator of library/dropout.py. With a seed of 0 these only copy."""

from __future__ import annotations

from numba import uint64

from symrt.ops.cpu.compiler import Indices, Int64s, Reals, helper
from symrt.ops.cpu.simd import at, put

NUMBERED = False  # the rows are some of a taller array's


@helper
def is_kept(seed: int, position: int, lowest: int) -> bool:
    bits = uint64(seed) + uint64(position) * uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> uint64(27))) * uint64(0x94D049BB133111EB)
    return (bits >> uint64(40)) >= uint64(lowest)


def drop(
    start: int,
    stop: int,
    data: Reals,
    seeds: Int64s,
    numbers: Int64s,
    row_step: int,
    outer: int,
    shared: int,
    inner: int,
    lowest: int,
    factors: Reals,
    out: Reals,
) -> None:
    """A row has three axes, and one draw serves all along the second. `factors` are those of dropping and keeping."""
    seed, width, zero, scale = at(seeds, 0), outer * shared * inner, at(factors, 0), at(factors, 1)
    if seed == 0:
        for place in range(start * width, stop * width):
            put(out, place, at(data, place))
        return
    if not NUMBERED and row_step == inner == width:  # all the rows are one long row
        for place in range(start * width, stop * width):
            put(out, place, at(data, place) * (scale if is_kept(seed, place, lowest) else zero))
        return
    for row in range(start, stop):
        for i in range(outer):
            first = (at(numbers, row) if NUMBERED else row) * row_step + i * inner
            here = row * width + i * shared * inner
            if inner == 1:
                factor = scale if is_kept(seed, first, lowest) else zero
                for place in range(here, here + shared):
                    put(out, place, at(data, place) * factor)
                continue
            for left in range(here, here + shared * inner, inner):
                for k in range(inner):
                    put(out, left + k, at(data, left + k) * (scale if is_kept(seed, first + k, lowest) else zero))


def drop_entries(
    start: int,
    stop: int,
    values: Reals,
    seeds: Int64s,
    indptr: Int64s,
    columns: Indices,
    row_step: int,
    column_step: int,
    lowest: int,
    factors: Reals,
    out: Reals,
) -> None:
    seed, zero, scale = at(seeds, 0), at(factors, 0), at(factors, 1)
    if seed == 0:
        for entry in range(at(indptr, start), at(indptr, stop)):
            put(out, entry, at(values, entry))
        return
    for row in range(start, stop):
        for entry in range(at(indptr, row), at(indptr, row + 1)):
            position = row * row_step + at(columns, entry) * column_step
            put(out, entry, at(values, entry) * (scale if is_kept(seed, position, lowest) else zero))
