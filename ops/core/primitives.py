"""The functions that formulas are made of, in each form that they take."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from symrt.storage.device import Array, Device


@dataclass(frozen=True)
class Primitive:
    c: str  # a template of CUDA C
    vector: str | None = None  # a template of Python on the CPU's traced values; without one, NumPy's own loop is used
    on_arrays: Callable[[Device], Callable[..., Array]] | None = None  # by default, the namesake in `xp`


def _fmod(xp: Any, a: Array, b: Array) -> Array:
    if xp is np or "f" in (a.dtype.kind, b.dtype.kind):
        return xp.fmod(a, b)
    rest = xp.remainder(a, b)  # CuPy's fmod would round large integers to float64
    return xp.where((rest != 0) & xp.not_equal(a < 0, b < 0), xp.subtract(rest, b), rest)


def _divide(xp: Any, a: Array, b: Array) -> Array:
    if "f" in (a.dtype.kind, b.dtype.kind):
        return xp.divide(a, b)
    return xp.floor_divide(a - _fmod(xp, a, b), b)  # integers divide towards zero


def _power(xp: Any, a: Array, b: Array) -> Array:
    return xp.power(a if a.dtype.kind == "f" else a * 1.0, b)  # an integer may have a negative exponent


def _whole(name: str, xp: Any, a: Array) -> Array:
    if xp is np and a.dtype.kind in "iu":
        return a.copy()  # NumPy 2.0 would round large integers to float64
    return getattr(xp, name)(a)


def _rounding(name: str) -> Primitive:
    return Primitive(name + "({0})", on_arrays=lambda device: functools.partial(_whole, name, device.xp))


def _infix(symbol: str, c_symbol: str | None = None) -> Primitive:
    return Primitive(f"{{0}} {c_symbol or symbol} {{1}}", f"{{0}} {symbol} {{1}}")


def _special(name: str, c: str, vector: str | None = None) -> Primitive:
    return Primitive(c, vector, lambda device: getattr(device.special, name))


_SAME_IN_C = "sin cos tan sinh cosh log2 log10 cbrt"
_VECTOR_MATH = "exp expm1 log log1p tanh"

PRIMITIVES: dict[str, Primitive] = {
    "add": _infix("+"),
    "subtract": _infix("-"),
    "multiply": _infix("*"),
    "divide": Primitive("{0} / {1}", "{0} / {1}", lambda device: functools.partial(_divide, device.xp)),
    "negative": Primitive("-{0}", "-{0}"),
    "abs": Primitive("fabs({0})", "simd.absolute({0})"),
    "sqrt": Primitive("sqrt({0})", "simd.sqrt({0})"),
    **{name: Primitive(name + "({0})", f"vector_math.{name}({{0}})") for name in _VECTOR_MATH.split()},
    # Both pass a NaN on, from either side.
    "maximum": Primitive("({0} > {1} || {0} != {0}) ? {0} : {1}", "simd.maximum({0}, {1})"),
    "minimum": Primitive("({0} < {1} || {0} != {0}) ? {0} : {1}", "simd.minimum({0}, {1})"),
    "less": _infix("<"),
    "less_equal": _infix("<="),
    "equal": _infix("=="),
    "not_equal": _infix("!="),
    "logical_and": _infix("&", "&&"),
    "logical_or": _infix("|", "||"),
    "logical_not": Primitive("!{0}", "~{0}"),
    "where": Primitive("{0} ? {1} : {2}", "simd.where({0}, {1}, {2})"),
    "power": Primitive("pow({0}, {1})", on_arrays=lambda device: functools.partial(_power, device.xp)),
    "hypot": Primitive("hypot({0}, {1})"),
    "fmod": Primitive("fmod({0}, {1})", on_arrays=lambda device: functools.partial(_fmod, device.xp)),
    **{name: Primitive(name + "({0})") for name in _SAME_IN_C.split()},
    **{name: _rounding(name) for name in ("floor", "ceil", "trunc")},
    **{"arc" + name: Primitive("a" + name + "({0})") for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    "erf": _special("erf", "erf({0})", "vector_math.erf({0})"),
    "gamma": _special("gamma", "tgamma({0})"),
    "gammaln": _special("gammaln", "lgamma({0})"),
    "digamma": _special("digamma", "digamma({0})"),  # not in CUDA's library: the kernel prelude supplies it
}


def array_function(name: str, device: Device) -> Callable[..., Array]:
    on_arrays = PRIMITIVES[name].on_arrays
    return on_arrays(device) if on_arrays else getattr(device.xp, name)
