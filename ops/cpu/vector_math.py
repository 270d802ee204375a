"""Exponentials, logarithms and the error function on vectors, to within a few units in the last place.

Like those of simd.py, these functions run at compile time: they write LLVM's instructions, and have no branches.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from symrt.ops.cpu.simd import call, lanewise, suffix
from symrt.ops.cpu.vector_type import INT32

_LOG2_HIGH, _LOG2_LOW = 355 / 512, -2.1219444005469057e-4  # their sum is log(2), and the first has few digits


class _Lanes:
    """A vector value with arithmetic, so that the functions below read as formulas."""

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder, self.value, self.type = builder, value, value.type
        self.is_single = isinstance(self.type.element, ir.FloatType)
        self.limits: Any = np.finfo(np.float32 if self.is_single else np.float64)

    def _raw(self, operand: _Lanes | float) -> Any:
        return operand.value if isinstance(operand, _Lanes) else self.type([operand] * self.type.count)

    def _do(self, instruction: str, *operands: _Lanes | float) -> _Lanes:
        return _Lanes(self.builder, getattr(self.builder, instruction)(*map(self._raw, operands)))

    def __add__(self, other: _Lanes | float) -> _Lanes:
        return self._do("fadd", self, other)

    def __sub__(self, other: _Lanes | float) -> _Lanes:
        return self._do("fsub", self, other)

    def __rsub__(self, other: float) -> _Lanes:
        return self._do("fsub", other, self)

    def __mul__(self, other: _Lanes | float) -> _Lanes:
        return self._do("fmul", self, other)

    def __truediv__(self, other: _Lanes | float) -> _Lanes:
        return self._do("fdiv", self, other)

    def llvm(self, name: str, *others: _Lanes | float) -> _Lanes:
        operands = map(self._raw, (self, *others))
        return _Lanes(self.builder, call(self.builder, f"llvm.{name}.{suffix(self.type)}", self.type, *operands))

    def choose(self, symbol: str, bound: float, chosen: _Lanes | float, other: _Lanes | float) -> _Lanes:
        """`chosen` where this compares so with `bound`. NaN compares with nothing."""
        mask = self.builder.fcmp_ordered(symbol, self.value, self._raw(bound))
        return _Lanes(self.builder, self.builder.select(mask, self._raw(chosen), self._raw(other)))

    def clipped(self, low: float, high: float) -> _Lanes:
        return self.choose("<", low, low, self.choose(">", high, high, self))

    def polynomial(self, coefficients: Sequence[float]) -> _Lanes:
        """The constant term comes first."""
        total = _Lanes(self.builder, self._raw(float(coefficients[-1])))
        for coefficient in coefficients[-2::-1]:
            total = total.llvm("fmuladd", self, float(coefficient))
        return total

    def on_bits(self, *steps: tuple[str, int]) -> _Lanes:
        """After some integer instructions on its bits, each with a constant."""
        whole = ir.VectorType(ir.IntType(self.limits.bits), self.type.count)
        bits = self.builder.bitcast(self.value, whole)
        for instruction, constant in steps:
            bits = getattr(self.builder, instruction)(bits, whole([constant] * whole.count))
        return _Lanes(self.builder, self.builder.bitcast(bits, self.type))

    def bits_of(self, number: float) -> int:
        return int(np.array(number, self.limits.dtype).view(f"i{self.limits.dtype.itemsize}"))

    def by_lane(self, name: str) -> _Lanes:
        """A function of the C library, called for each lane."""
        builder, result = self.builder, self.value
        for lane in map(INT32, range(self.type.count)):
            value = call(builder, name, self.type.element, builder.extract_element(self.value, lane))
            result = builder.insert_element(result, value, lane)
        return _Lanes(builder, result)


def _split(x: _Lanes) -> tuple[_Lanes, _Lanes, _Lanes]:
    """Two powers of 2, `a` and `b`, and `e` near 0, for which exp(x) = a * b * (1 + e). One power might overflow."""
    limits = x.limits
    rounder = 1.5 * 2**limits.nmant + limits.maxexp - 1  # adding this leaves a biased exponent in the lowest bits
    n = x.llvm("fmuladd", 1 / math.log(2), rounder) - rounder
    r = n.llvm("fmuladd", -_LOG2_LOW, n.llvm("fmuladd", -_LOG2_HIGH, x))
    series = r.polynomial([1 / math.factorial(power) for power in range(2, 8 if x.is_single else 14)])
    half = n.llvm("fmuladd", 0.5, rounder)
    a, b = (part.on_bits(("shl", limits.nmant)) for part in (half, n - (half - rounder) + rounder))
    return a, b, (r * r).llvm("fmuladd", series, r)


def _exp(x: _Lanes) -> _Lanes:
    if not x.is_single:
        return x.llvm("exp")
    # Results too small to be normal are 0: subnormal numbers are slow, and mean nothing here.
    a, b, e = _split(x.choose("<", -87.3, 0, x.choose(">", 89, 89, x)))
    return x.choose("<", -87.3, 0, e.llvm("fmuladd", a, a) * b)


def _expm1(x: _Lanes) -> _Lanes:
    a, b, e = _split(x.clipped(-40, math.ceil(math.log(x.limits.max))))
    power = a * b
    return x.choose(">", 40, e.llvm("fmuladd", a, a) * b, power.llvm("fmuladd", e, power - 1)).llvm("copysign", x)


def _tanh(x: _Lanes) -> _Lanes:
    size = x.llvm("fabs")
    a, b, e = _split(size.choose(">", 20, 20, size) * 2)
    power = a * b
    grown = power.llvm("fmuladd", e, power - 1)
    return (grown / (grown + 2)).llvm("copysign", x)


def _log(x: _Lanes, correction: _Lanes | float = 0) -> _Lanes:
    """With x = 2**n * (1 + f) and f near 0, log(1 + f) is a series in s = f / (2 + f)."""
    digits, tiny, root = x.limits.nmant, float(x.limits.tiny), x.bits_of(math.sqrt(0.5))
    normal, rounder = x.choose("<", tiny, x * 2.0**digits, x), 1.5 * 2**digits
    f = normal.on_bits(("sub", root), ("and_", 2**digits - 1), ("add", root)) - 1
    n = normal.on_bits(("sub", root), ("ashr", digits), ("add", x.bits_of(rounder)))
    n = n - x.choose("<", tiny, rounder + digits, rounder)
    s = f / (f + 2)
    square = s * s
    rest = square * square.polynomial([2 / (2 * k + 3) for k in range(4 if x.is_single else 10)])
    small = s.llvm("fmuladd", rest - f, n.llvm("fmuladd", _LOG2_LOW, correction))
    result = x.choose("==", math.inf, x, n.llvm("fmuladd", _LOG2_HIGH, small + f))
    return x.choose(">", 0, result, x.choose("==", 0, -math.inf, math.nan))


def _log1p(x: _Lanes) -> _Lanes:
    rounded = x + 1
    return _log(rounded, (x - (rounded - 1)) / rounded).llvm("copysign", x)


def _fitted(function: Callable[[float], float], end: float, degree: int) -> Any:
    """The coefficients of the polynomial that meets a function at the Chebyshev points from 0 to `end`."""
    series = np.polynomial.Chebyshev.interpolate(np.vectorize(function), degree, [0, end])
    return series.convert(kind=np.polynomial.Polynomial).coef


def _erf(x: _Lanes) -> _Lanes:
    if not x.is_single:
        return x.by_lane("erf")
    size = x.llvm("fabs")
    size = size.choose(">", 4, 4, size)
    near = (size * size).polynomial(_fitted(lambda t: math.erf(t**0.5) / t**0.5 - 1, 1, 6)).llvm("fmuladd", size, size)
    a, b, e = _split((size - 1).polynomial(_fitted(lambda t: math.log(math.erfc(1 + t)), 3, 8)))
    return size.choose("<", 1, near, 1 - e.llvm("fmuladd", a, a) * b).llvm("copysign", x)


def _vector_function(function: Callable[[_Lanes], _Lanes]) -> Any:
    return lanewise(lambda builder, x: function(_Lanes(builder, x)).value)


exp, expm1, tanh, log, log1p, erf = map(_vector_function, (_exp, _expm1, _tanh, _log, _log1p, _erf))
