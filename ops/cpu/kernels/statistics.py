"""Norms, means and variances. They are found in float64, where the squares of float32 neither overflow nor vanish."""

from __future__ import annotations

import math

from symrt.ops.cpu import simd
from symrt.ops.cpu.compiler import Reals
from symrt.ops.cpu.simd import at, put

LANES = 16
SQUARED = True  # a norm is the 2-norm, and not the 1-norm


def norms(start: int, stop: int, data: Reals, size: int, inner: int, out: Reals) -> None:
    """Along the middle one of three axes. The range is of the first."""
    zeros = simd.widen(simd.full(data, 0, simd.span(LANES, LANES)))
    for line in range(start, stop):
        if inner == 1:
            totals = zeros
            for left in range(0, size, LANES):
                x = simd.widen(simd.load(data, line * size + left, simd.span(size - left, LANES)))
                totals += x * x if SQUARED else simd.absolute(x)
            put(out, line, math.sqrt(simd.total(totals)) if SQUARED else simd.total(totals))
            continue
        for left in range(0, inner, LANES):
            part, totals = simd.span(inner - left, LANES), zeros
            for row in range(line * size, (line + 1) * size):
                x = simd.widen(simd.load(data, row * inner + left, part))
                totals += x * x if SQUARED else simd.absolute(x)
            simd.store(out, line * inner + left, simd.sqrt(totals) if SQUARED else totals, part)


def moments_of_columns(
    start: int,
    stop: int,
    rows: int,
    channels: int,
    data: Reals,
    moving_mean: Reals,
    moving_var: Reals,
    mean: Reals,
    var: Reals,
) -> None:
    """The data is (rows, channels), and the range is of vectors of channels. With no rows, it gives the moving ones."""
    for left in range(start * LANES, stop * LANES, LANES):
        part = simd.span(channels - left, LANES)
        if rows == 0:
            simd.store(mean, left, simd.load(moving_mean, left, part), part)
            simd.store(var, left, simd.load(moving_var, left, part), part)
            continue
        total = squares = simd.widen(simd.full(data, 0, part))
        for row in range(rows):
            total += simd.widen(simd.load(data, row * channels + left, part))
        centre = total / rows
        for row in range(rows):
            deviation = simd.widen(simd.load(data, row * channels + left, part)) - centre
            squares += deviation * deviation
        simd.store(mean, left, centre, part)
        simd.store(var, left, squares / rows, part)


def moments_of_runs(
    start: int,
    stop: int,
    outer: int,
    channels: int,
    inner: int,
    data: Reals,
    moving_mean: Reals,
    moving_var: Reals,
    mean: Reals,
    var: Reals,
) -> None:
    """The data is (outer, channels, inner), and the range is of channels. With no data, it gives the moving ones."""
    for channel in range(start, stop):
        if outer * inner == 0:
            put(mean, channel, at(moving_mean, channel))
            put(var, channel, at(moving_var, channel))
            continue
        total = squares = simd.widen(simd.full(data, 0, simd.span(LANES, LANES)))
        for run in range(channel, outer * channels, channels):
            for left in range(0, inner, LANES):
                total += simd.widen(simd.load(data, run * inner + left, simd.span(inner - left, LANES)))
        centre = simd.total(total) / (outer * inner)
        for run in range(channel, outer * channels, channels):
            for left in range(0, inner, LANES):
                part = simd.span(inner - left, LANES)
                deviation = simd.widen(simd.load(data, run * inner + left, part)) - centre
                squares += simd.where(simd.inside(part), deviation * deviation, 0)
        put(mean, channel, centre)
        put(var, channel, simd.total(squares) / (outer * inner))
