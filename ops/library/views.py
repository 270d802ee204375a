"""Operators that change only the shape, or report it."""

from __future__ import annotations

import math

from symrt.ops.core.attributes import Attrs, integer, integers, opaque
from symrt.ops.core.builder import Application, Builder, Value
from symrt.ops.core.inference import (
    UNKNOWN,
    Shapes,
    describe_shape,
    fixed_dtype,
    from_inputs,
    like_input,
    normalize_axes,
    normalize_axis,
    product,
    with_size,
)
from symrt.ops.core.kernel import Call, Step
from symrt.ops.core.record import ANY, StorageRule, define, no_gradient
from symrt.ops.core.sizes import is_one
from symrt.storage.buffers import DENSE
from symrt.storage.device import Shape
from symrt.storage.dtypes import INT64
from symrt.storage.errors import MXNetError


def _as_output(b: Builder, node: Application) -> Value:
    return b.reshape(node.inputs[0], node.output.shape)


def _flatten_shape(shapes: Shapes) -> None:
    if (data := shapes.inputs[0]) is not None:
        shapes.set_output(0, (data[0], product(data[1:])))
        if (out := shapes.outputs[0]) is not None:
            shapes.set_input(0, out if len(data) == 2 else out[:1] + data[1:])


define(
    "Flatten",
    "Keep the first axis and merge all the others into one.",
    aliases=("flatten",),
    shape=_flatten_shape,
    lower=_as_output,
)


def _expand_shape(shapes: Shapes) -> None:
    if (data := shapes.inputs[0]) is not None:
        axis = normalize_axis(shapes.attrs.axis, len(data) + 1)
        shapes.set_output(0, data[:axis] + (1,) + data[axis:])
    if (out := shapes.outputs[0]) is not None:
        shapes.set_input(0, with_size(out, shapes.attrs.axis))


define("expand_dims", "Insert an axis of size 1.", attrs={"axis": integer()}, shape=_expand_shape, lower=_as_output)


def _squeeze_shape(shapes: Shapes) -> None:
    data, named = shapes.inputs[0], shapes.attrs.axis
    if data is None or (named is None and UNKNOWN in data):
        return
    axes = (
        [axis for axis, size in enumerate(data) if is_one(size)] if named is None else normalize_axes(named, len(data))
    )
    shapes.set_input(0, tuple(1 if axis in axes else size for axis, size in enumerate(data)))
    shapes.set_output(0, tuple(size for axis, size in enumerate(data) if axis not in axes) or (1,))


define(
    "squeeze",
    "Remove the given axes, which must have size 1, or every axis of size 1.",
    attrs={"axis": integers(None)},
    shape=_squeeze_shape,
    lower=lambda b, node: b.view(node.inputs[0], node.output.shape),
)


def _axis_span(begin: int | None, end: int | None, shape: Shape) -> slice:
    start, stop, _ = slice(begin, end).indices(len(shape))
    if start >= stop or max(abs(begin or 0), abs(end or 0)) > len(shape):
        raise MXNetError(f"{begin}:{end} is not a range of the axes of {describe_shape(shape)}")
    return slice(start, stop)


def _reshaped_like(attrs: Attrs, lhs: Shape, rhs: Shape) -> Shape:
    replaced = _axis_span(attrs.lhs_begin, attrs.lhs_end, lhs)
    old, new = lhs[replaced], rhs[_axis_span(attrs.rhs_begin, attrs.rhs_end, rhs)]
    if UNKNOWN not in old + new and math.prod(old) != math.prod(new):
        raise MXNetError(f"cannot reshape {old} to {new}: they hold different numbers of elements")
    return lhs[: replaced.start] + new + lhs[replaced.stop :]


define(
    "reshape_like",
    "Reshape `lhs` like `rhs`, or replace a range of its axes by a range of those of `rhs`.",
    inputs=("lhs", "rhs"),
    attrs={name: integer(None) for name in ("lhs_begin", "lhs_end", "rhs_begin", "rhs_end")},
    shape=from_inputs(_reshaped_like),
    dtype=like_input(0),
    lower=_as_output,
)


def _prepare_integers(call: Call) -> Step:
    out = call.outputs[0]
    values = call.device.xp.asarray(call.attrs.values, dtype=INT64)
    return lambda: call.device.xp.copyto(out.array, values)


define(
    "_integers",
    "A constant vector.",
    internal=True,
    inputs=(),
    attrs={"values": opaque()},
    shape=from_inputs(lambda attrs: (len(attrs.values),)),
    dtype=fixed_dtype(INT64),
    prepare=_prepare_integers,
)
define(
    "shape_array",
    "The input's shape, as an int64 vector.",
    shape=lambda shapes: shapes.set_output(0, (len(shapes.inputs[0] or ()) or UNKNOWN,)),
    dtype=fixed_dtype(INT64),
    storage=[StorageRule(ANY, DENSE)],
    lower=lambda b, node: b.apply("_integers", values=node.inputs[0].shape),
    gradient=no_gradient,
)
define(
    "size_array",
    "The input's number of elements, as an int64 vector of one.",
    shape=lambda shapes: shapes.set_output(0, (1,)),
    dtype=fixed_dtype(INT64),
    storage=[StorageRule(ANY, DENSE)],
    lower=lambda b, node: b.apply("_integers", values=(math.prod(node.inputs[0].shape),)),
    gradient=no_gradient,
)
