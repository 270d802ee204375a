"""Exponentials, logarithms and the error function on vectors, to within a few units in the last place.

Like those of simd.py, these are traced functions. They have no branches, and NaN compares with nothing.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from symrt.ops.cpu import traced
from symrt.ops.cpu.simd import absolute, llvm_function, where
from symrt.ops.cpu.traced import FLOAT64, INT32, INT64, Operand, Traced, inlined

_LOG2_HIGH, _LOG2_LOW = 355 / 512, -2.1219444005469057e-4  # their sum is log(2), and the first has few digits

_multiply_add = functools.partial(llvm_function, "fmuladd")
_with_sign_of = functools.partial(llvm_function, "copysign")


@inlined
def exp(x: Traced) -> Traced:
    if x.dtype == FLOAT64:
        return llvm_function("exp", x)
    # Results too small to be normal are 0: subnormal numbers are slow, and mean nothing here.
    a, b, e = _split(where(x < -87.3, 0, _at_most(x, 89)))
    return where(x < -87.3, 0, _multiply_add(e, a, a) * b)


@inlined
def expm1(x: Traced) -> Traced:
    a, b, e = _split(where(x < -40, -40, _at_most(x, math.ceil(math.log(np.finfo(x.dtype).max)))))
    power = a * b
    return _with_sign_of(where(x > 40, _multiply_add(e, a, a) * b, _multiply_add(power, e, power - 1)), x)


@inlined
def tanh(x: Traced) -> Traced:
    a, b, e = _split(_at_most(absolute(x), 20) * 2)
    power = a * b
    grown = _multiply_add(power, e, power - 1)
    return _with_sign_of(grown / (grown + 2), x)


@inlined
def log(x: Traced, correction: Operand = 0) -> Traced:
    """With x = 2**n * (1 + f) and f near 0, log(1 + f) is a series in s = f / (2 + f). `correction` is added to it."""
    digits, tiny = np.finfo(x.dtype).nmant, float(np.finfo(x.dtype).tiny)
    rounder = 1.5 * 2**digits
    root, rounder_bits = (_bits(traced.convert(number, x.dtype, x.lanes)) for number in (math.sqrt(0.5), rounder))
    above_root = _bits(where(x < tiny, x * 2.0**digits, x)) - root
    f = ((above_root & (2**digits - 1)) + root).view(x.dtype) - 1
    n = ((above_root >> digits) + rounder_bits).view(x.dtype)
    n = n - where(x < tiny, traced.convert(rounder + digits, x.dtype, x.lanes), rounder)
    s = f / (f + 2)
    square = s * s
    rest = square * _polynomial(square, [2 / (2 * k + 3) for k in range(10 if x.dtype == FLOAT64 else 4)])
    small = _multiply_add(s, rest - f, _multiply_add(n, _LOG2_LOW, correction))
    result = where(x == math.inf, x, _multiply_add(n, _LOG2_HIGH, small + f))
    return where(x > 0, result, where(x == 0, -math.inf, traced.convert(math.nan, x.dtype, x.lanes)))


@inlined
def log1p(x: Traced) -> Traced:
    rounded = x + 1
    return _with_sign_of(log(rounded, (x - (rounded - 1)) / rounded), x)


@inlined
def erf(x: Traced) -> Traced:
    if x.dtype == FLOAT64:
        return _by_lane("erf", x)
    size = _at_most(absolute(x), 4)
    ratio = _polynomial(size * size, _fitted(lambda t: math.erf(t**0.5) / t**0.5 - 1, 1, 6))
    near = _multiply_add(ratio, size, size)
    a, b, e = _split(_polynomial(size - 1, _fitted(lambda t: math.log(math.erfc(1 + t)), 3, 8)))
    return _with_sign_of(where(size < 1, near, 1 - _multiply_add(e, a, a) * b), x)


def _split(x: Traced) -> tuple[Traced, Traced, Traced]:
    """Two powers of 2, `a` and `b`, and `e` near 0, for which exp(x) = a * b * (1 + e). One power might overflow."""
    limits = np.finfo(x.dtype)
    rounder = 1.5 * 2**limits.nmant + limits.maxexp - 1  # adding this leaves a biased exponent in the lowest bits
    n = _multiply_add(x, 1 / math.log(2), rounder) - rounder
    r = _multiply_add(n, -_LOG2_LOW, _multiply_add(n, -_LOG2_HIGH, x))
    series = _polynomial(r, [1 / math.factorial(power) for power in range(2, 14 if x.dtype == FLOAT64 else 8)])
    half = _multiply_add(n, 0.5, rounder)
    a, b = ((_bits(part) << limits.nmant).view(x.dtype) for part in (half, n - (half - rounder) + rounder))
    return a, b, _multiply_add(r * r, series, r)


def _at_most(x: Traced, bound: float) -> Traced:
    return where(x > bound, bound, x)


def _bits(x: Traced) -> Traced:
    return x.view(INT64 if x.dtype == FLOAT64 else INT32)


def _polynomial(x: Traced, coefficients: Sequence[float]) -> Traced:
    """The constant term comes first."""
    total = traced.convert(coefficients[-1], x.dtype, x.lanes)
    for coefficient in coefficients[-2::-1]:
        total = _multiply_add(total, x, coefficient)
    return total


def _fitted(function: Callable[[float], float], end: float, degree: int) -> Any:
    """The coefficients of the polynomial that meets a function at the Chebyshev points from 0 to `end`."""
    series = np.polynomial.Chebyshev.interpolate(np.vectorize(function), degree, [0, end])
    return series.convert(kind=np.polynomial.Polynomial).coef


def _by_lane(name: str, x: Traced) -> Traced:
    """A function of the C library, called for each lane."""
    builder, result = traced.builder(), x.ir
    for lane in map(traced.llvm_type(INT32), range(x.lanes)):
        value = traced.call(builder, name, traced.llvm_type(x.dtype), builder.extract_element(x.ir, lane))
        result = builder.insert_element(result, value, lane)
    return Traced(result, x.dtype)
