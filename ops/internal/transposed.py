"""`csr.T @ terms` as a row_sparse array, by way of the transposed matrix less its empty rows.

That has its rows in order, which a row_sparse array needs and a grouping does not give. Finding it costs the table's
height, so it serves tables that are not much taller than the batch has entries.
"""

from __future__ import annotations

import functools

from symrt.ops.core import attributes as attr
from symrt.ops.core.inference import Dtypes, Shapes, like_input, shape_attribute
from symrt.ops.core.kernel import Call
from symrt.ops.core.record import StorageRule, define
from symrt.ops.internal.csr import CsrParts, csr_times
from symrt.storage.buffers import DENSE, ROW_SPARSE, Pattern
from symrt.storage.dtypes import INT32, INT64


def _transpose(call: Call) -> None:
    (indptr, columns, values), (rows, starts, owners, weights), xp = call.inputs, call.outputs, call.device.xp
    order, distinct = xp.argsort(columns.array, kind="stable"), xp.unique(columns.array)
    call.sizes[call.attrs.count] = len(distinct)
    rows.array[...], starts.array[-1] = distinct, len(order)
    starts.array[:-1] = xp.searchsorted(columns.array[order], distinct)
    owners.array[...] = Pattern(indptr.array, columns.array).entry_rows(call.device)[order]
    weights.array[...] = values.array[order]


def _shape(shapes: Shapes) -> None:
    count = shapes.attrs.count.size
    shapes.outputs[:] = [(count,), (count + 1,), shapes.inputs[1], shapes.inputs[1]]


def _dtype(dtypes: Dtypes) -> None:
    dtypes.outputs[:] = [INT64, INT64, INT32, dtypes.inputs[2]]


define(
    "_used_columns",
    "The `count` columns, of `size`, in which a CSR matrix has entries, and the parts of a matrix with those as rows.",
    internal=True,
    inputs=CsrParts._fields,
    outputs=("rows", *CsrParts._fields),
    attrs={"size": attr.opaque(), "count": attr.opaque()},
    shape=_shape,
    dtype=_dtype,
    prepare=lambda call: functools.partial(_transpose, call),
    counts=True,
)


def _product(call: Call) -> None:
    (rows, *operands), (out,) = call.inputs, call.outputs
    out.set(rows.array, csr_times(*operands).reshape(rows.shape + out.shape[1:]))


define(
    "_csr_dot_at_rows",
    "A row_sparse array that has the product of a CSR matrix's parts and `terms` at the ascending `rows`.",
    internal=True,
    inputs=("rows", *CsrParts._fields, "terms"),
    attrs={"shape": attr.opaque()},
    shape=shape_attribute,
    dtype=like_input(4),
    storage=[StorageRule(DENSE, ROW_SPARSE)],
    prepare=lambda call: functools.partial(_product, call),
)
