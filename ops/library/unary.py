"""Elementwise functions of one array. A derivative takes the gradient g, the input x and the output y."""

from __future__ import annotations

import functools
import math
from typing import Any

from symrt.ops.core import attributes as attr
from symrt.ops.core import formula as f
from symrt.ops.core.builder import Application, Builder, Value
from symrt.ops.core.elementwise import (
    SPARSE,
    Formula,
    as_it_arrives,
    elementwise,
    if_like_given_input,
    if_like_input,
    keeps_zero,
    saturated,
    zero_if,
)
from symrt.ops.core.formula import Expr
from symrt.ops.core.misfits import has_fractions
from symrt.ops.core.record import ANY, StorageRule, define, every_input, no_gradient
from symrt.storage.buffers import DENSE


def _sparse(name: str, doc: str, forward: Formula, derivative: Formula | None = None, **fields: Any) -> None:
    """A function that maps 0 to 0, and so keeps its input's storage."""
    elementwise(name, doc, forward, derivative, storage=keeps_zero(), **fields)


_fractional = functools.partial(elementwise, misfit=has_fractions)
_sparse_fractional = functools.partial(_sparse, misfit=has_fractions)
_of_counts = functools.partial(elementwise, takes_counts=True)
_sparse_of_counts = functools.partial(_sparse, takes_counts=True)


def _sign(x: Expr) -> Expr:
    return f.where(x > 0, 1, f.where(x < 0, -1, 0))


def sigmoid(x: Expr) -> Expr:
    return 1 / (1 + f.exp(-x))


def nearest(x: Expr) -> Expr:
    whole = f.trunc(x)
    return f.where(abs(x - whole) >= 0.5, whole + _sign(x), whole)


def _rint(x: Expr) -> Expr:
    return f.where(x - f.floor(x) <= 0.5, f.floor(x), f.ceil(x))


_sparse(
    "_copy",
    "A copy of the input.",
    lambda x: x,
    lambda g, x, y: g,
    aliases=("identity",),
    gradient_pattern=as_it_arrives,
)
_sparse("BlockGrad", "The input, with no gradient passing back.", lambda x: x, aliases=("stop_gradient",))
_sparse("negative", "-x.", lambda x: -x, lambda g, x, y: -g, gradient_pattern=as_it_arrives)
_sparse("abs", "The absolute value.", abs, lambda g, x, y: g * _sign(x), gradient_pattern=if_like_input)
_sparse("sign", "-1, 0 or 1, by the sign.", _sign, lambda g, x, y: 0, gradient_pattern=if_like_input)
_sparse("square", "x * x.", lambda x: x * x, lambda g, x, y: g * x * 2, gradient_pattern=if_like_input)
_sparse(
    "relu",
    "max(x, 0). No gradient passes at 0.",
    lambda x: f.maximum(x, 0),
    lambda g, x, y: f.where(y > 0, g, 0),
    gradient_pattern=if_like_input,
)
_sparse_of_counts("sqrt", "The square root.", f.sqrt, lambda g, x, y: g * 0.5 / y)
_sparse_of_counts("cbrt", "The cube root.", f.cbrt, lambda g, x, y: g / (3 * y * y))
_sparse_of_counts("log1p", "log(1 + x), exact for small x.", f.log1p, lambda g, x, y: g / (1 + x))
_sparse_fractional("expm1", "exp(x) - 1, exact for small x.", f.expm1, lambda g, x, y: g * f.exp(x))
_sparse_fractional("sin", "The sine.", f.sin, lambda g, x, y: g * f.cos(x))
_sparse_fractional("tan", "The tangent.", f.tan, lambda g, x, y: g * (1 + y * y))
_sparse_fractional("arcsin", "The inverse sine.", f.arcsin, lambda g, x, y: g / f.sqrt(1 - x * x))
_sparse_fractional("arctan", "The inverse tangent.", f.arctan, lambda g, x, y: g / (1 + x * x))
_sparse_fractional("sinh", "The hyperbolic sine.", f.sinh, lambda g, x, y: g * f.cosh(x))
_sparse_fractional("tanh", "The hyperbolic tangent.", f.tanh, lambda g, x, y: g * (1 - y * y))
_sparse_fractional("arcsinh", "The inverse hyperbolic sine.", f.arcsinh, lambda g, x, y: g / f.hypot(x, 1))
_sparse_fractional("arctanh", "The inverse hyperbolic tangent.", f.arctanh, lambda g, x, y: g / (1 - x * x))
_sparse_fractional("degrees", "Radians to degrees.", lambda x: x * (180 / math.pi), lambda g, x, y: g * (180 / math.pi))
_sparse_fractional("radians", "Degrees to radians.", lambda x: x * (math.pi / 180), lambda g, x, y: g * (math.pi / 180))
_sparse("round", "The nearest integer; halves go away from zero.", nearest)
_sparse("rint", "The nearest integer; halves go down.", _rint)
_sparse("ceil", "Rounds up.", f.ceil)
_sparse("floor", "Rounds down.", f.floor)
_sparse("trunc", "Rounds towards zero.", f.trunc)
_sparse("fix", "Rounds towards zero.", f.trunc)

_fractional("exp", "e to the power x.", f.exp, lambda g, x, y: g * y, gradient_pattern=as_it_arrives)
_of_counts("log", "The natural logarithm.", f.log, lambda g, x, y: g / x)
_of_counts("log2", "The logarithm to base 2.", f.log2, lambda g, x, y: g / (x * math.log(2)))
_of_counts("log10", "The logarithm to base 10.", f.log10, lambda g, x, y: g / (x * math.log(10)))
_fractional("sigmoid", "1 / (1 + exp(-x)).", sigmoid, lambda g, x, y: g * y * (1 - y))
_fractional("cos", "The cosine.", f.cos, lambda g, x, y: -g * f.sin(x), gradient_pattern=if_like_given_input)
_fractional(
    "cosh", "The hyperbolic cosine.", f.cosh, lambda g, x, y: g * f.sinh(x), gradient_pattern=if_like_given_input
)
_fractional("arccos", "The inverse cosine.", f.arccos, lambda g, x, y: -g / f.sqrt(1 - x * x))
_fractional("arccosh", "The inverse hyperbolic cosine.", f.arccosh, lambda g, x, y: g / f.sqrt(x * x - 1))
_of_counts("rsqrt", "1 / sqrt(x).", lambda x: 1 / f.sqrt(x), lambda g, x, y: g * -0.5 * y / x)
_of_counts("rcbrt", "1 / cbrt(x).", lambda x: 1 / f.cbrt(x), lambda g, x, y: -g * y / (3 * x))
_fractional("reciprocal", "1 / x.", lambda x: 1 / x, lambda g, x, y: -g * y * y)
elementwise("gamma", "The gamma function.", f.gamma, lambda g, x, y: g * y * f.digamma(x))
_fractional("gammaln", "log(abs(gamma(x))).", f.gammaln, lambda g, x, y: g * f.digamma(x))
_fractional("erf", "The error function.", f.erf, lambda g, x, y: g * f.exp(-x * x) * (2 / math.sqrt(math.pi)))
_fractional(
    "softsign", "x / (1 + abs(x)).", lambda x: x / (1 + abs(x)), lambda g, x, y: g / ((1 + abs(x)) * (1 + abs(x)))
)
elementwise("logical_not", "1 where x is 0, else 0.", lambda x: f.indicator(f.equal(x, 0)), gives_mask=True)
_fractional(
    "hard_sigmoid",
    "alpha * x + beta, limited to the range 0 to 1.",
    lambda x, alpha, beta: f.maximum(f.minimum(alpha * x + beta, 1), 0),
    lambda g, x, y, alpha, beta: f.where((y > 0) & (y < 1), g * alpha, 0),
    settings={"alpha": attr.real(0.2), "beta": attr.real(0.5)},
)


def _smooth_l1(x: Expr, scalar: float) -> Expr:
    curve = f.constant(scalar * scalar)
    return f.where(abs(x) > 1 / curve, abs(x) - 0.5 / curve, 0.5 * curve * x * x)


_fractional(
    "smooth_l1",
    "(scalar * x)**2 / 2 near zero, and a line of slope 1 beyond 1 / scalar**2.",
    _smooth_l1,
    lambda g, x, y, scalar: g * f.maximum(f.minimum(x * (scalar * scalar), 1), -1),
    settings={"scalar": attr.real(1.0)},
)
elementwise(
    "clip",
    "Limits the input to the range a_min to a_max. The gradient passes at both bounds.",
    lambda x, a_min, a_max: f.where(x > a_max, a_max, f.where(x < a_min, a_min, x)),
    lambda g, x, y, a_min, a_max: zero_if((x > a_max) | (x < a_min), g),
    settings={"a_min": attr.number(), "a_max": attr.number()},
    adjust=saturated,
    storage=keeps_zero(lambda attrs, _: attrs.a_min <= 0 <= attrs.a_max, "a_min <= 0 <= a_max"),
)


def _lower_zeros_like(builder: Builder, node: Application) -> Value:
    out = node.output
    if out.stype == DENSE:
        return builder.full(out.shape, out.dtype, 0)
    return builder.apply("_stores_nothing", shape=out.shape, dtype=out.dtype, stype=out.stype)


define(
    "zeros_like",
    "Zeros of the input's shape, dtype and storage type.",
    storage=[StorageRule((stype,), stype) for stype in SPARSE],
    lower=_lower_zeros_like,
    rowwise=every_input,
    gradient=no_gradient,
)
define(
    "ones_like",
    "Ones of the input's shape and dtype.",
    storage=[StorageRule(ANY, DENSE)],
    lower=lambda builder, node: builder.full(node.output.shape, node.output.dtype, 1),
    gradient=no_gradient,
    rowwise=every_input,
)
