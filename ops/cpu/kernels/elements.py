"""Filling and converting an array's elements."""

from __future__ import annotations

from symrt.ops.cpu.compiler import Indices, Reals
from symrt.ops.cpu.simd import at, put

LIMIT = 0.0  # of the integers to which floats are converted


def fill(start: int, stop: int, value: Reals, out: Reals) -> None:
    element = at(value, 0)
    for place in range(start, stop):
        put(out, place, element)


def convert(start: int, stop: int, source: Indices, out: Reals) -> int:
    """Both arrays may have any dtype. Returns whether a float does not fit the integer that it is to become."""
    is_outside = False
    for place in range(start, stop):
        value = at(source, place)
        if LIMIT:
            fits = abs(value) < LIMIT
            is_outside |= not fits
            put(out, place, value if fits else 0)
        else:
            put(out, place, value)
    return int(is_outside)
