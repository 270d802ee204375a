"""sum, mean and the sum of squares, and the axis rules that all reductions share."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from symrt.ops.core import attributes as attr
from symrt.ops.core.attributes import Attrs
from symrt.ops.core.builder import Application, Builder, Value
from symrt.ops.core.inference import from_inputs, like_input, normalize_axes
from symrt.ops.core.misfits import adds_up, has_fractions
from symrt.ops.core.record import ANY, StorageRule, define
from symrt.ops.internal.csr import csr_parts
from symrt.storage.buffers import CSR, DENSE, ROW_SPARSE, Pattern
from symrt.storage.device import Array, Device, Shape
from symrt.storage.dtypes import FLOAT16, FLOAT32, FLOAT64

REDUCTION_ATTRS = {"axis": attr.integers(None), "keepdims": attr.flag(), "exclude": attr.flag()}


def reduced_axes(attrs: Attrs, rank: int) -> tuple[int, ...]:
    """With no axis named, that is all of them, even with `exclude`."""
    named = (attrs.axis,) if isinstance(attrs.axis, int) else attrs.axis
    if not named:
        return tuple(range(rank))
    axes, exclude = normalize_axes(named, rank), getattr(attrs, "exclude", False)
    return tuple(axis for axis in range(rank) if (axis in axes) != exclude)


def kept_shape(attrs: Attrs, data: Shape) -> Shape:
    axes = reduced_axes(attrs, len(data))
    return tuple(1 if axis in axes else size for axis, size in enumerate(data))


def reduced_shape(attrs: Attrs, data: Shape) -> Shape:
    axes = reduced_axes(attrs, len(data))
    return kept_shape(attrs, data) if attrs.keepdims else tuple(n for axis, n in enumerate(data) if axis not in axes)


def keeps_rows(node: Application) -> Sequence[int]:
    return () if 0 in reduced_axes(node.attrs, node.inputs[0].rank) else (0,)


def _count(node: Application) -> int:
    shape = node.inputs[0].shape
    return math.prod(shape[axis] for axis in reduced_axes(node.attrs, len(shape)))


def _row_totals(xp: Any, attrs: Attrs, indptr: Array, values: Array, device: Device) -> Array:
    totals = xp.zeros(len(indptr) - 1, FLOAT64)
    xp.add.at(totals, Pattern(indptr, values).entry_rows(device), values.astype(FLOAT64))
    return totals


define(
    "_csr_row_totals",
    "The sum of each row of a CSR matrix, as a column.",
    internal=True,
    inputs=("indptr", "values"),
    shape=from_inputs(lambda _, indptr, values: (indptr[0] - 1, 1)),
    dtype=like_input(1),
    reference=_row_totals,
    needs=("device",),
)


def _sum(builder: Builder, node: Application, data: Value) -> Value:
    kept = kept_shape(node.attrs, data.shape)
    if data.stype == DENSE:
        return builder.sum_to(data, kept)
    if data.stype == CSR and data.dtype.kind == "f" and reduced_axes(node.attrs, 2) == (1,):
        indptr, _, values = csr_parts(builder, data)
        return builder.apply("_csr_row_totals", indptr, values)
    return builder.apply("_sparse_sum", data, kept=kept, stype=node.output.stype)


def _spread(builder: Builder, node: Application) -> Value:
    """The gradient, in a shape that broadcasts to the input's."""
    return builder.reshape(node.grad, kept_shape(node.attrs, node.inputs[0].shape))


def _lower_mean(builder: Builder, node: Application) -> Value:
    data = node.inputs[0]
    if data.dtype == FLOAT16:  # the sum may not fit where the mean does
        data = builder.apply("_convert", data, dtype=FLOAT32)
    return builder.map(lambda total: total / _count(node), _sum(builder, node, data))


def _lower_square_sum(builder: Builder, node: Application) -> Value:
    return _sum(builder, node, builder.map(lambda x: x * x, node.inputs[0], pattern=0))


def _square_sum_gradient(builder: Builder, node: Application, i: int) -> Value:
    data, grad = node.inputs[0], _spread(builder, node)
    if data.stype != ROW_SPARSE:
        return builder.map(lambda g, x: g * 2 * x, grad, data)
    has_rows = grad.stype == ROW_SPARSE and grad.shape[0] == data.shape[0]
    return builder.map(lambda g, x: g * 2 * x, grad, data, pattern=0 if has_rows else 1)


_FIELDS = {"attrs": REDUCTION_ATTRS, "shape": from_inputs(reduced_shape), "rowwise": keeps_rows}

define(
    "sum",
    "The sum over the given axes, or over all.",
    aliases=("sum_axis",),
    storage=[StorageRule(ANY, DENSE)],
    lower=lambda builder, node: _sum(builder, node, node.inputs[0]),
    gradient=lambda builder, node, i: builder.map(lambda g: g, _spread(builder, node), shape=node.inputs[0].shape),
    misfit=adds_up,
    **_FIELDS,
)
define(
    "mean",
    "The mean over the given axes, or over all.",
    storage=[StorageRule(ANY, DENSE)],
    lower=_lower_mean,
    gradient=lambda builder, node, i: builder.map(
        lambda g: g / _count(node), _spread(builder, node), shape=node.inputs[0].shape
    ),
    misfit=has_fractions,
    **_FIELDS,
)
define(
    "_square_sum",
    "The sum of squares over the given axes, or over all. A row_sparse input gets a row_sparse gradient.",
    storage=[
        StorageRule(
            (ROW_SPARSE,),
            ROW_SPARSE,
            when=lambda attrs, _: attrs.axis == (1,) and attrs.keepdims and not attrs.exclude,
            note="axis=1, keepdims=True",
        ),
        StorageRule(ANY, DENSE),
    ],
    lower=_lower_square_sum,
    gradient=_square_sum_gradient,
    **_FIELDS,
)
