"""Gathering along an axis, and the one scatter-add that is the gradient of take_along_axis, pick, topk and sort."""

from __future__ import annotations

import math
from typing import Any

from symrt.ops.core import attributes as attr
from symrt.ops.core.attributes import Attrs
from symrt.ops.core.builder import Application, Builder, Value
from symrt.ops.core.evaluate import working_dtype
from symrt.ops.core.inference import (
    Shapes,
    broadcast_shapes,
    from_inputs,
    like_input,
    normalize_axis,
    split_at,
    with_size,
)
from symrt.ops.core.record import define
from symrt.ops.library.lookups import MODE_DOC, id_mode, positions
from symrt.storage.device import Array, Shape
from symrt.storage.errors import MXNetError


def _coordinates(xp: Any, shape: Shape, places: Array) -> tuple[Array, ...]:
    return xp.arange(shape[0]).reshape(-1, 1, 1), places, xp.arange(shape[2]).reshape(1, 1, -1)


def _lines_alone(node: Application) -> tuple[int, ...]:
    lines, places = node.inputs
    return (0, 1) if places.shape[0] == lines.shape[0] else (0,)


def _take_gradient(builder: Builder, node: Application, i: int) -> Value | None:
    data, places = node.inputs
    return None if i else builder.apply("_scatter_along", node.grad, places, size=data.shape[1])


define(
    "_take_along",
    "out[i, j, k] = data[i, positions[i, j, k], k]. The checked positions have the output's shape, or (1, j, 1).",
    internal=True,
    inputs=("data", "positions"),
    shape=from_inputs(lambda _, data, places: with_size(data, 1, places[1])),
    dtype=like_input(0),
    reference=lambda xp, _, data, places: data[_coordinates(xp, data.shape, places)],
    gradient=_take_gradient,
    rowwise=_lines_alone,
)


def _scatter(xp: Any, attrs: Attrs, terms: Array, places: Array) -> Array:
    dtype = working_dtype(terms.dtype)
    sums = xp.zeros(with_size(terms.shape, 1, attrs.size), dtype)
    xp.add.at(sums, _coordinates(xp, terms.shape, places), terms.astype(dtype))
    return sums


define(
    "_scatter_along",
    "out[i, positions[i, j, k], k] += terms[i, j, k], in the order of j, into zeros whose middle axis has `size`.",
    internal=True,
    inputs=("terms", "positions"),
    attrs={"size": attr.opaque()},
    shape=from_inputs(lambda attrs, terms, _: with_size(terms, 1, attrs.size)),
    dtype=like_input(0),
    reference=_scatter,
    rowwise=_lines_alone,
)


@from_inputs
def _along_shape(attrs: Attrs, data: Shape, indices: Shape) -> Shape:
    if attrs.axis is None:
        data = (1,)
    if len(data) != len(indices):
        raise MXNetError(f"indices must have {len(data)} dimensions, but has {len(indices)}")
    return broadcast_shapes(with_size(data, attrs.axis or 0, 1), indices)


def _lower_along(builder: Builder, node: Application) -> Value:
    (data, indices), shape = node.inputs, node.output.shape
    if node.attrs.axis is None:
        data = builder.reshape(data, (math.prod(data.shape),))
    axis = normalize_axis(node.attrs.axis or 0, data.rank)
    places = positions(builder, indices, data.shape[axis], "signed")
    data = builder.apply("_stretch", data, shape=with_size(shape, axis, data.shape[axis]))
    places = builder.apply("_stretch", places, shape=shape)
    data, places = (builder.reshape(value, split_at(value.shape, axis)) for value in (data, places))
    return builder.apply("_take_along", data, places)


define(
    "take_along_axis",
    "The elements of data at `indices` along an axis, as in NumPy. A negative index counts from the end.",
    inputs=("data", "indices"),
    attrs={"axis": attr.integer(-1, nullable=True)},
    shape=_along_shape,
    dtype=like_input(0),
    lower=_lower_along,
)


def _lower_pick(builder: Builder, node: Application) -> Value:
    data, index = node.inputs
    outer, size, inner = split_at(data.shape, node.attrs.axis)
    places = builder.reshape(positions(builder, index, size, node.attrs.mode), (outer, 1, inner))
    return builder.apply("_take_along", builder.reshape(data, (outer, size, inner)), places)


def _pick_rule(shapes: Shapes) -> None:
    data = shapes.inputs[0]
    if data is not None:
        keeps_axis = shapes.inputs[1] is not None and len(shapes.inputs[1]) == len(data)
        shapes.set_input(1, with_size(data, shapes.attrs.axis, *[1] * keeps_axis))
        shapes.set_output(0, with_size(data, shapes.attrs.axis, *[1] * shapes.attrs.keepdims))


define(
    "pick",
    "One element from each line along an axis, at `index`. " + MODE_DOC.format("mode"),
    aliases=("choose_element_0index",),
    inputs=("data", "index"),
    attrs={"axis": attr.integer(-1), "keepdims": attr.flag(), "mode": id_mode()},
    shape=_pick_rule,
    dtype=like_input(0),
    lower=_lower_pick,
)
