"""topk, sort and argsort: find the positions, then gather."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from symrt.ops.core import attributes as attr
from symrt.ops.core.attributes import Attrs
from symrt.ops.core.builder import Application, Builder, Value
from symrt.ops.core.inference import (
    UNKNOWN,
    Dtypes,
    dtype_attribute,
    fixed_dtype,
    from_inputs,
    normalize_axis,
    product,
    split_at,
    with_size,
)
from symrt.ops.core.record import define, every_input, no_gradient
from symrt.storage.device import Array, Shape
from symrt.storage.dtypes import INT64
from symrt.storage.errors import MXNetError
from symrt.storage.exact import check_can_number


def _rank(xp: Any, attrs: Attrs, data: Array) -> Array:
    check_can_number(data.shape[1], attrs.shown_as)
    if attrs.ascending:
        return xp.argsort(data, axis=1, kind="stable")[:, : attrs.k]
    # Sorting the reversed line and reading it backwards keeps equal elements in their order.
    return data.shape[1] - 1 - xp.argsort(data[:, ::-1], axis=1, kind="stable")[:, ::-1][:, : attrs.k]


define(
    "_rank",
    "The positions of the first k elements in sorted order, along the middle of three axes. "
    "Of equal elements the earlier comes first, and NaN is larger than any number. The positions must fit `shown_as`.",
    internal=True,
    attrs={"k": attr.opaque(), "ascending": attr.flag(), "shown_as": attr.element_type()},
    shape=from_inputs(lambda attrs, shape: with_size(shape, 1, attrs.k)),
    dtype=fixed_dtype(INT64),
    reference=_rank,
    gradient=no_gradient,
    rowwise=every_input,
)


def _lines(attrs: Attrs, shape: Shape) -> tuple[Shape, int]:
    """The shape and the axis to work on; with no axis, the array is one line."""
    return ((product(shape),), 0) if attrs.axis is None else (shape, normalize_axis(attrs.axis, len(shape)))


def _ranked(builder: Builder, node: Application, k: int = 0, shown_as: np.dtype = INT64) -> tuple[Value, Value]:
    """The input with three axes, and the positions of the first `k` in each line, or of all."""
    data = builder.reshape(node.inputs[0], split_at(*_lines(node.attrs, node.inputs[0].shape)))
    return data, builder.apply(
        "_rank", data, k=k if k > 0 else data.shape[1], ascending=node.attrs.is_ascend, shown_as=shown_as
    )


@from_inputs
def _topk_shape(attrs: Attrs, shape: Shape) -> Shape:
    lines, axis = _lines(attrs, shape)
    if lines[axis] != UNKNOWN and attrs.k > lines[axis]:
        raise MXNetError(f"k is {attrs.k}, but there are only {lines[axis]} elements to choose from")
    if attrs.ret_typ == "mask":
        return shape
    return with_size(lines, axis, attrs.k) if attrs.k > 0 else lines


def _topk_dtype(dtypes: Dtypes) -> None:
    kind = dtypes.attrs.ret_typ
    if kind != "indices":
        dtypes.unify([0], [0])
    if kind != "mask":
        dtypes.set_output(len(dtypes.outputs) - 1, dtypes.attrs.dtype)


def _lower_topk(builder: Builder, node: Application) -> Value | Sequence[Value]:
    shows_places = node.attrs.ret_typ in ("indices", "both")
    data, places = _ranked(builder, node, node.attrs.k, node.attrs.dtype if shows_places else INT64)
    if node.attrs.ret_typ == "mask":
        ones = builder.full(places.shape, data.dtype, 1)
        return builder.apply("BlockGrad", builder.apply("_scatter_along", ones, places, size=data.shape[1]))
    values, indices = builder.apply("_take_along", data, places), builder.cast(places, node.attrs.dtype)
    return [indices] if node.attrs.ret_typ == "indices" else [values, indices]


def _sort_dtype(dtypes: Dtypes) -> None:
    dtypes.unify([0], [0])
    dtypes.set_output(1, INT64)


def _lower_sort(builder: Builder, node: Application) -> Sequence[Value]:
    data, places = _ranked(builder, node)
    return [builder.apply("_take_along", data, places), places]


_PAIR = ("output0", "output1")  # the values and their indices
_AXIS = attr.integer(-1, nullable=True)

define(
    "topk",
    "The k largest elements along an axis, or with `is_ascend` the smallest: their indices, their values, both, or a "
    "mask of ones. Of equal elements the earlier comes first. A k below 1 means all. It raises if `dtype` cannot "
    "number every position.",
    outputs=lambda attrs: _PAIR if attrs.ret_typ in ("value", "both") else ("output",),
    hidden_outputs=lambda attrs: int(attrs.ret_typ == "value"),
    attrs={
        "axis": _AXIS,
        "k": attr.integer(1),
        "ret_typ": attr.choice("indices", "value", "mask", "both", default="indices"),
        "is_ascend": attr.flag(),
        "dtype": attr.element_type("float32"),
    },
    shape=_topk_shape,
    dtype=_topk_dtype,
    lower=_lower_topk,
)

_sorted_shape = from_inputs(lambda attrs, shape: _lines(attrs, shape)[0])

define(
    "sort",
    "Sorts along an axis or, with axis=None, everything.",
    outputs=_PAIR,
    hidden_outputs=1,
    attrs={"axis": _AXIS, "is_ascend": attr.flag(True)},
    shape=_sorted_shape,
    dtype=_sort_dtype,
    lower=_lower_sort,
)
define(
    "argsort",
    "The indices that sort along an axis. Equal elements keep their order. It raises if `dtype` cannot number them.",
    attrs={"axis": _AXIS, "is_ascend": attr.flag(True), "dtype": attr.element_type("float32")},
    shape=_sorted_shape,
    dtype=dtype_attribute,
    lower=lambda builder, node: _ranked(builder, node, shown_as=node.attrs.dtype)[1],
)
