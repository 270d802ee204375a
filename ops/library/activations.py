"""Activation layers."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from symrt.ops.core import formula
from symrt.ops.core.attributes import Attrs, choice, opaque, real
from symrt.ops.core.builder import Application, Builder, Value
from symrt.ops.core.elementwise import elementwise, keeps_zero
from symrt.ops.core.formula import Expr, Operand
from symrt.ops.core.inference import (
    UNKNOWN,
    Shapes,
    all_floats,
    dtype_attribute,
    left_pad,
    shape_attribute,
)
from symrt.ops.core.misfits import has_fractions, has_fractions_if
from symrt.ops.core.record import define
from symrt.ops.library.unary import sigmoid
from symrt.storage.device import Array, Shape
from symrt.storage.errors import MXNetError

elementwise(
    "_softrelu",
    "log(1 + exp(x)), without overflow.",
    lambda x: formula.maximum(x, 0) + formula.log1p(formula.exp(-abs(x))),
    lambda g, x, y: g / (1 + formula.exp(-x)),
    internal=True,
)
define(
    "Activation",
    "Apply an activation function to each element. 'softrelu' is log(1 + exp(x)).",
    attrs={"act_type": choice("relu", "sigmoid", "softrelu", "softsign", "tanh")},
    lower=lambda b, node: b.apply(node.attrs.act_type.replace("softrelu", "_softrelu"), *node.inputs),
    misfit=has_fractions_if(lambda attrs: attrs.act_type != "relu"),
)

_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772


def _normal_cdf(x: Expr) -> Expr:
    return 0.5 + 0.5 * formula.erf(x * math.sqrt(0.5))


def _gelu_slope(x: Expr) -> Expr:
    return _normal_cdf(x) + x * formula.exp(-0.5 * x * x) / math.sqrt(2 * math.pi)


elementwise(
    "gelu",
    "x times the chance that a standard normal number is below x.",
    lambda x: x * _normal_cdf(x),
    lambda g, x, y: g * _gelu_slope(x),
    dtype=all_floats,
    storage=keeps_zero(),
)
elementwise(
    "silu",
    "x * sigmoid(x).",
    lambda x: x * sigmoid(x),
    lambda g, x, y: g * (y + (1 - y) * sigmoid(x)),
    dtype=all_floats,
    storage=keeps_zero(),
)

# Each is a function of x and a slope, with its derivative in x.
_Formula = Callable[[Expr, Operand], Expr]
_LEAKY: tuple[_Formula, _Formula] = (
    lambda x, slope: formula.where(x > 0, x, slope * x),
    lambda x, slope: formula.where(x > 0, 1, slope),
)
_RECTIFIERS: dict[str, tuple[_Formula, _Formula]] = {
    "elu": (
        lambda x, slope: formula.where(x > 0, x, slope * formula.expm1(x)),
        lambda x, slope: formula.where(x > 0, 1, slope * formula.exp(x)),
    ),
    "gelu": (lambda x, _: x * _normal_cdf(x), lambda x, _: _gelu_slope(x)),
    "leaky": _LEAKY,
    "prelu": _LEAKY,
    "rrelu": _LEAKY,
    "selu": (
        lambda x, _: _SELU_SCALE * formula.where(x > 0, x, _SELU_ALPHA * formula.expm1(x)),
        lambda x, _: _SELU_SCALE * formula.where(x > 0, 1, _SELU_ALPHA * formula.exp(x)),
    ),
}


def _slope_shape(data: Shape, gamma: Shape) -> Shape:
    """A vector of slopes runs along the channel axis."""
    if len(gamma) == 1 and len(data) > 1:
        return (1, *gamma) + (1,) * (len(data) - 2)
    return left_pad(gamma, len(data))


def _rectifier_shape(shapes: Shapes) -> None:
    data = shapes.unify([0])
    if data is None or shapes.attrs.act_type != "prelu":
        return
    if (gamma := shapes.inputs[1]) in (None, (UNKNOWN,)):
        shapes.set_input(1, data[1:2] or data)
    elif gamma is not None:
        slopes = _slope_shape(data, gamma)
        if len(slopes) > len(data) or any(
            size != UNKNOWN and n not in (1, size, UNKNOWN) for n, size in zip(slopes, data)
        ):
            raise MXNetError("gamma must have one slope for each channel, or a shape that broadcasts to the data's")


def _learned_slopes(b: Builder, node: Application) -> Value:
    x, gamma = node.inputs
    return b.reshape(gamma, _slope_shape(x.shape, gamma.shape))


def _lower_rectifier(b: Builder, node: Application) -> Value | list[Value]:
    x, attrs = node.inputs[0], node.attrs
    function = _RECTIFIERS[attrs.act_type][0]
    if attrs.act_type == "prelu":
        return b.map(function, x, _learned_slopes(b, node))
    if attrs.act_type == "rrelu":
        slopes = b.apply("_random_slopes", shape=x.shape, dtype=x.dtype, low=attrs.lower_bound, high=attrs.upper_bound)
        return [b.map(function, x, slopes), slopes]
    return b.map(lambda x: function(x, attrs.slope), x)


def _rectifier_gradient(b: Builder, node: Application, i: int) -> Value | None:
    x, attrs, derivative = node.inputs[0], node.attrs, _RECTIFIERS[node.attrs.act_type][1]
    if node.grads[0] is None:
        return None
    if attrs.act_type not in ("prelu", "rrelu"):
        return b.map(lambda x, g: g * derivative(x, attrs.slope), x, node.grad)
    slopes = _learned_slopes(b, node) if attrs.act_type == "prelu" else node.outputs[1]
    if i == 0:
        return b.map(lambda x, slope, g: g * derivative(x, slope), x, slopes, node.grad)
    each = b.map(lambda x, g: formula.where(x > 0, 0, x * g), x, node.grad)
    return b.reshape(b.sum_to(each, slopes.shape), node.inputs[1].shape)


def _rectifier_rows(node: Application) -> tuple[int, ...]:
    x, *gamma = node.inputs
    return () if gamma and _slope_shape(x.shape, gamma[0].shape)[0] != 1 else (0,)


define(
    "LeakyReLU",
    "Rectifiers that pass something below 0. The slope of 'prelu' is learned; that of 'rrelu' is random in training.",
    inputs=lambda attrs: ("data", "gamma")[: 1 + (attrs.act_type == "prelu")],
    all_inputs=("data", "gamma"),
    outputs=lambda attrs: ("output", "mask")[: 1 + (attrs.act_type == "rrelu")],
    attrs={
        "act_type": choice(*_RECTIFIERS, default="leaky"),
        "slope": real(0.25),
        "lower_bound": real(0.125),
        "upper_bound": real(0.334),
    },
    input_init={"gamma": '["Constant", {"value": 0.25}]'},
    shape=_rectifier_shape,
    lower=_lower_rectifier,
    gradient=_rectifier_gradient,
    rowwise=_rectifier_rows,
    random=lambda attrs: attrs.act_type == "rrelu",
    misfit=has_fractions,
)


def _random_slopes(xp: Any, attrs: Attrs, rng: Any, training: bool) -> Array:
    return attrs.low + (attrs.high - attrs.low) * (rng.random(attrs.shape) if training else 0.5)


define(
    "_random_slopes",
    "Uniform draws in training, and otherwise their mean.",
    internal=True,
    inputs=(),
    attrs={name: opaque() for name in ("shape", "dtype", "low", "high")},
    shape=shape_attribute,
    dtype=dtype_attribute,
    reference=_random_slopes,
    needs=("rng", "training"),
)
