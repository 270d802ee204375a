"""Layers that normalize their input."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from symrt.ops.core import formula
from symrt.ops.core.attributes import Attrs, choice, flag, integer, opaque, real
from symrt.ops.core.builder import Application, Builder, Value
from symrt.ops.core.evaluate import working_dtype
from symrt.ops.core.formula import Expr
from symrt.ops.core.inference import (
    UNKNOWN,
    Dtypes,
    Shapes,
    all_floats,
    from_inputs,
    like_input,
    normalize_axis,
    with_size,
)
from symrt.ops.core.record import define
from symrt.ops.library.reductions import centre
from symrt.storage.device import Array, Shape
from symrt.storage.dtypes import FLOAT64
from symrt.storage.errors import MXNetError


def _along(data: Shape, axis: int) -> Shape:
    """The shape in which a vector broadcasts along `axis`."""
    return with_size((1,) * len(data), axis, data[axis])


def _relate_channels(shapes: Shapes, outputs: Sequence[int]) -> Shape | None:
    """All inputs but the first, and the given outputs, are vectors along the data's `axis`. Gives the data's shape."""
    if (data := shapes.unify([0], [0])) is None:
        return None
    axis = normalize_axis(shapes.attrs.axis, len(data))
    shapes.set_input(1, (data[axis],))
    channels = shapes.unify(range(1, len(shapes.inputs)), outputs) or (UNKNOWN,)
    shapes.set_input(0, with_size(data, axis, *channels))
    return shapes.unify([0], [0])


def _batch_norm_dtype(dtypes: Dtypes) -> None:
    """Statistics are too delicate for float16."""
    if (data := dtypes.unify([0], [0])) is not None:
        if data.kind != "f":
            raise MXNetError(f"the data must have a floating-point dtype, not {data}")
        dtypes.set_input(1, working_dtype(data))
    dtypes.unify(range(1, 5), (1, 2))


def _statistics(xp: Any, attrs: Attrs, x: Array, gamma: Array, mean: Array, var: Array, training: bool) -> Any:
    if training and attrs.fix_gamma:
        gamma.fill(1)
    if not training or attrs.use_global_stats or not x.size:
        return mean, var
    others = tuple(axis for axis in range(x.ndim) if axis != attrs.axis % x.ndim)
    centre = xp.mean(x, axis=others, dtype=FLOAT64, keepdims=True)
    deviations = x - centre  # CuPy's `var` would round the mean to the dtype of x first
    deviations *= deviations
    return centre.reshape(-1), xp.mean(deviations, axis=others)


_STATISTICS_ATTRS = ("axis", "fix_gamma", "use_global_stats")
define(
    "_batch_statistics",
    "The mean and variance that BatchNorm uses: the batch's own, or the moving ones.",
    internal=True,
    inputs=("data", "gamma", "moving_mean", "moving_var"),
    outputs=("mean", "var"),
    attrs={name: opaque() for name in _STATISTICS_ATTRS},
    shape=like_input(1),
    dtype=like_input(1),
    reference=_statistics,
    needs=("training",),
    mutates=lambda attrs: (1,) if attrs.fix_gamma else (),
)
define(
    "_uses_batch",
    "1 in training, and otherwise 0.",
    internal=True,
    shape=from_inputs(lambda attrs, like: (1,)),
    reference=lambda xp, attrs, like, training: int(training),
    needs=("training",),
)


def _scale(b: Builder, node: Application, inverse_std: Value) -> Value:
    return inverse_std if node.attrs.fix_gamma else b.map(lambda s, gamma: s * gamma, inverse_std, node.inputs[1])


def _per_channel(b: Builder, node: Application, *vectors: Value) -> list[Value]:
    return [b.reshape(vector, _along(node.output.shape, node.attrs.axis)) for vector in vectors]


def _lower_batch_norm(b: Builder, node: Application) -> list[Value]:
    (x, gamma, beta, *moving), attrs = node.inputs, node.attrs
    settings = {name: getattr(attrs, name) for name in _STATISTICS_ATTRS}
    mean, var = b.apply_all("_batch_statistics", x, gamma, *moving, **settings)
    inverse_std = b.map(lambda var: 1 / formula.sqrt(var + attrs.eps), var)
    operands = _per_channel(b, node, mean, _scale(b, node, inverse_std), beta)
    out = b.map(lambda x, mean, scale, beta: (x - mean) * scale + beta, b.cast(x, gamma.dtype), *operands)
    return [b.cast(out, x.dtype), mean, inverse_std]


def _batch_norm_gradient(b: Builder, node: Application, i: int) -> Value | None:
    (x, gamma, *_), (_, mean, inverse_std), attrs = node.inputs, node.outputs, node.attrs
    if i > 2 or node.grads[0] is None or (i == 1 and attrs.fix_gamma):
        return None
    grad, channels = b.cast(b.dense(node.grad), gamma.dtype), _along(x.shape, attrs.axis)
    if i == 2:
        return b.reshape(b.sum_to(grad, channels), gamma.shape)
    (scale,) = _per_channel(b, node, _scale(b, node, inverse_std))
    if i == 0 and attrs.use_global_stats:
        return b.cast(b.map(lambda g, scale: g * scale, grad, scale), x.dtype)
    normal = b.map(lambda x, mean, s: (x - mean) * s, b.cast(x, gamma.dtype), *_per_channel(b, node, mean, inverse_std))
    correlation = b.sum_to(b.map(lambda g, normal: g * normal, grad, normal), channels)
    if i == 1:
        return b.reshape(correlation, gamma.shape)
    # The batch's statistics depend on the data; the moving ones, used outside training, do not.
    count = max(math.prod(with_size(x.shape, attrs.axis)), 1)
    share = b.map(lambda uses_batch: uses_batch / count, b.apply("_uses_batch", gamma))

    def gradient(g: Expr, normal: Expr, total: Expr, correlation: Expr, scale: Expr, share: Expr) -> Expr:
        return scale * (g - share * (total + normal * correlation))

    return b.cast(b.map(gradient, grad, normal, b.sum_to(grad, channels), correlation, scale, share), x.dtype)


def _moving_statistics(b: Builder, node: Application) -> dict[int, Value]:
    (x, gamma, _, moving_mean, moving_var), attrs = node.inputs, node.attrs
    if attrs.use_global_stats or 0 in x.shape:
        return {}
    # From the data: undoing the inverse deviation would lose a variance that is small beside eps.
    (mean,) = _per_channel(b, node, node.outputs[1])
    squares = b.map(lambda x, mean: (x - mean) * (x - mean), b.cast(b.dense(x), gamma.dtype), mean)
    spread, count = b.reshape(b.sum_to(squares, mean.shape), gamma.shape), math.prod(with_size(x.shape, attrs.axis))
    keep = attrs.momentum
    return {
        3: b.map(lambda old, new: keep * old + (1 - keep) * new, moving_mean, node.outputs[1]),
        4: b.map(lambda old, new: keep * old + (1 - keep) / count * new, moving_var, spread),
    }


define(
    "BatchNorm",
    "Normalize each channel, by the batch's mean and variance in training and by their moving averages otherwise. "
    "`backward` updates those averages. The output `var` is the inverse of the standard deviation.",
    inputs=("data", "gamma", "beta", "moving_mean", "moving_var"),
    outputs=("output", "mean", "var"),
    hidden_outputs=lambda attrs: 0 if attrs.output_mean_var else 2,
    attrs={
        "eps": real(1e-3),
        "momentum": real(0.9),
        "fix_gamma": flag(True),
        "use_global_stats": flag(),
        "output_mean_var": flag(),
        "axis": integer(1),
        "cudnn_off": flag(),
        "min_calib_range": real(None),
        "max_calib_range": real(None),
    },
    aux=(3, 4),
    input_init={"moving_mean": '["zero", {}]', "moving_var": '["one", {}]'},
    shape=lambda shapes: _relate_channels(shapes, (1, 2)),
    dtype=_batch_norm_dtype,
    lower=_lower_batch_norm,
    gradient=_batch_norm_gradient,
    after_backward=_moving_statistics,
)


def _layer_norm_shape(shapes: Shapes) -> None:
    if (data := _relate_channels(shapes, ())) is not None:
        for i in (1, 2):
            shapes.set_output(i, with_size(data, shapes.attrs.axis, 1))


def _deviation(b: Builder, mean_square: Value, eps: float) -> Value:
    return b.apply("sqrt", b.apply("_plus_scalar", mean_square, scalar=eps))


def _lower_layer_norm(b: Builder, node: Application) -> list[Value]:
    x, *vectors = (b.cast(value, working_dtype(value.dtype)) for value in node.inputs)
    gamma, beta = _per_channel(b, node, *vectors)
    centred, mean, var = centre(b, x, (node.attrs.axis,))
    std = _deviation(b, var, node.attrs.eps)
    out = b.apply("broadcast_add", b.apply("broadcast_mul", b.apply("broadcast_div", centred, std), gamma), beta)
    return [b.cast(result, node.output.dtype) for result in (out, mean, std)]


define(
    "LayerNorm",
    "Normalize along one axis to mean 0 and variance 1, then scale by `gamma` and shift by `beta`.",
    inputs=("data", "gamma", "beta"),
    outputs=("output", "mean", "std"),
    hidden_outputs=lambda attrs: 0 if attrs.output_mean_var else 2,
    attrs={"axis": integer(-1), "eps": real(1e-5), "output_mean_var": flag()},
    shape=_layer_norm_shape,
    lower=_lower_layer_norm,
)


def _lower_rms_norm(b: Builder, node: Application) -> Value:
    x, gamma = (b.cast(value, working_dtype(value.dtype)) for value in node.inputs)
    mean_square = b.apply("mean", b.apply("square", x), axis=node.attrs.axis, keepdims=True)
    scaled = b.apply("broadcast_div", x, _deviation(b, mean_square, node.attrs.eps))
    return b.apply("broadcast_mul", scaled, *_per_channel(b, node, gamma))


define(
    "RMSNorm",
    "Divide by the root of `eps` plus the mean square along one axis, then scale by `gamma`.",
    inputs=("data", "gamma"),
    attrs={"axis": integer(-1), "eps": real(1e-6)},
    shape=lambda shapes: _relate_channels(shapes, ()),
    dtype=all_floats,
    lower=_lower_rms_norm,
)


def _l2_axes(attrs: Attrs, rank: int) -> tuple[int, ...]:
    first = 2 if attrs.mode == "spatial" else 1
    if rank <= first:
        raise MXNetError(f"mode {attrs.mode!r} needs at least {first + 1} dimensions")
    return (1,) if attrs.mode == "channel" else tuple(range(first, rank))


def _l2_shape(shapes: Shapes) -> None:
    if (data := shapes.unify([0], [0])) is not None:
        axes = _l2_axes(shapes.attrs, len(data))
        shapes.set_output(1, tuple(1 if axis in axes else size for axis, size in enumerate(data)))


def _lower_l2(b: Builder, node: Application) -> list[Value]:
    x = b.cast(node.inputs[0], working_dtype(node.output.dtype))
    squares = b.apply("sum", b.apply("square", x), axis=_l2_axes(node.attrs, x.rank), keepdims=True)
    norm = _deviation(b, squares, node.attrs.eps)
    return [b.cast(result, node.output.dtype) for result in (b.apply("broadcast_div", x, norm), norm)]


define(
    "L2Normalization",
    "Divide by the 2-norm of each example ('instance'), position ('channel') or channel ('spatial').",
    outputs=("output", "norm"),
    hidden_outputs=1,
    attrs={"eps": real(1e-10), "mode": choice("channel", "instance", "spatial", default="instance")},
    shape=_l2_shape,
    lower=_lower_l2,
)
