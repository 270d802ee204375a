"""softmax, log_softmax and softmin."""

from __future__ import annotations

from typing import Any

import numpy as np

from symrt.ops.core import attributes as attr
from symrt.ops.core.attributes import Attrs
from symrt.ops.core.builder import Application, Builder, Value
from symrt.ops.core.evaluate import working_dtype
from symrt.ops.core.inference import Shapes, dtype_attribute, normalize_axis, with_size
from symrt.ops.core.record import define
from symrt.storage.device import Array
from symrt.storage.dtypes import FLOAT64
from symrt.storage.errors import MXNetError


def _softmax(xp: Any, attrs: Attrs, data: Array) -> Array:
    if not data.size:
        return data
    data = data.astype(working_dtype(data.dtype), copy=False) * attrs.scale
    shifted = data - data.max(attrs.axis, keepdims=True)
    powers = xp.exp(shifted)
    total = powers.sum(attrs.axis, keepdims=True)
    return shifted - xp.log(total) if attrs.log else powers / total


def _softmax_backward(xp: Any, attrs: Attrs, grad: Array, out: Array) -> Array:
    grad, out = (array.astype(working_dtype(out.dtype), copy=False) for array in (grad, out))
    if attrs.log:
        return (grad - xp.exp(out) * grad.sum(attrs.axis, keepdims=True)) * attrs.scale
    return out * (grad - (grad * out).sum(attrs.axis, keepdims=True)) * attrs.scale


_CORE = {"axis": attr.integer(minimum=0), "log": attr.flag(), "scale": attr.real(1.0)}

define(
    "_softmax",
    "The softmax, or its logarithm, of `scale` times the input.",
    internal=True,
    attrs=_CORE,
    reference=_softmax,
    gradient=lambda builder, node, i: builder.apply("_softmax_backward", node.grad, node.output, **vars(node.attrs)),
    rowwise=lambda node: (0,) if node.attrs.axis else (),
)
define(
    "_softmax_backward",
    "The gradient of `_softmax`, from its output.",
    internal=True,
    inputs=("grad", "output"),
    attrs=_CORE,
    reference=_softmax_backward,
)


def _length_mask(builder: Builder, data: Value, length: Value, axis: int) -> Value:
    """1 at the first `length` places of each line, and 0 at the others."""
    size = data.shape[axis]
    places = builder.apply("_arange", start=0, stop=size, dtype=FLOAT64)
    places = builder.reshape(places, with_size((1,) * data.rank, axis, size))
    length = builder.reshape(builder.cast(length, FLOAT64), with_size(data.shape, axis, 1))
    return builder.cast(builder.apply("broadcast_lesser", places, length), data.dtype)


def _lower(builder: Builder, node: Application, log: bool = False, sign: int = 1) -> Value:
    """`sign` is -1 for a softmin."""
    (data, *length), attrs = node.inputs, node.attrs
    if data.dtype.kind != "f" or node.output.dtype.kind != "f":
        raise MXNetError(f"floating-point arrays are needed, not {data.dtype} to {node.output.dtype}")
    if attrs.temperature == 0:
        raise MXNetError("the temperature cannot be 0")
    data = builder.cast(data, np.promote_types(data.dtype, node.output.dtype))
    axis, scale = normalize_axis(attrs.axis, data.rank), sign / (attrs.temperature or 1)
    if not length:
        return builder.apply("_softmax", data, axis=axis, log=log, scale=scale)
    # A finite floor, so that a line of length 0 gives no NaN.
    mask, floor = _length_mask(builder, data, length[0], axis), float(np.finfo(data.dtype).min)
    floors = builder.full(data.shape, data.dtype, floor)
    scaled = builder.apply("where", mask, builder.apply("_mul_scalar", data, scalar=scale), floors)
    result = builder.apply("_softmax", scaled, axis=axis, log=log)
    return builder.apply("where", mask, result, builder.full(data.shape, data.dtype, 0))


def _shape(shapes: Shapes) -> None:
    shape = shapes.unify([0])
    if shape is not None:
        lines = with_size(shape, shapes.attrs.axis)
        if len(shapes.inputs) > 1:
            shapes.set_input(1, lines)


_FIELDS: dict[str, Any] = {
    "attrs": {
        "axis": attr.integer(-1),
        "temperature": attr.real(None),
        "dtype": attr.element_type(None),
        "use_length": attr.flag(),
    },
    "shape": _shape,
    "dtype": dtype_attribute,
}

define(
    "softmax",
    "exp(data / temperature), scaled to sum to 1 along an axis. With `use_length`, only the first `length` elements "
    "of each line take part, and the others give 0.",
    inputs=lambda attrs: ("data", "length")[: 1 + bool(attrs.use_length)],
    all_inputs=("data", "length"),
    lower=_lower,
    **_FIELDS,
)
define(
    "log_softmax",
    "The logarithm of softmax, computed without forming it.",
    lower=lambda builder, node: _lower(builder, node, log=True),
    **_FIELDS,
)
define("softmin", "The softmax of -data.", lower=lambda builder, node: _lower(builder, node, sign=-1), **_FIELDS)
