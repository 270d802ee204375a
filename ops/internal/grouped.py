"""Scatter-add by rows: group a batch's entries by table row, sum each group, and spread the sums over the table.

The sums form a compact array, with a row for each distinct row of the batch. An update reads it as it is, so spreading
it is needed only when someone wants the whole gradient.
"""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

from symrt.ops.core import attributes as attr
from symrt.ops.core.builder import Builder, Value
from symrt.ops.core.evaluate import working_dtype
from symrt.ops.core.inference import Dtypes, Shapes, like_input, shape_attribute
from symrt.ops.core.kernel import Call
from symrt.ops.core.record import StorageRule, define, no_gradient
from symrt.ops.core.sizes import Dimension, estimate
from symrt.ops.internal.csr import CsrParts, csr_parts
from symrt.ops.internal.sparse_map import STYPE_ATTRIBUTE
from symrt.storage.buffers import CSR, DENSE, ROW_SPARSE, Buffer, Pattern, RowSparse
from symrt.storage.device import Shape
from symrt.storage.dtypes import INT32, INT64
from symrt.storage.errors import MXNetError

MOST_ENTRIES = 2**30 - 64
_LAYOUT_SPARE = 8  # words of a layout, beyond one for each entry
_LONG = 3  # entries for each row of the table


class Grouping(NamedTuple):
    """A batch's entries, which are a CSR matrix's stored values or ids, grouped by the table row that each names.

    `rows` has each group's table row, in no particular order. On a GPU the last one may be repeated, with no entries.
    The last three list the entries in one order, in which those of a group keep the batch's: each entry's number, the
    batch row that owns it, and its group. `layout` tells the device's kernels more about that order.
    """

    rows: Value
    layout: Value
    order: Value
    owners: Value
    slots: Value


def group(builder: Builder, source: Value, size: int) -> Grouping:
    """Group a CSR matrix's entries by column, or checked ids by value, for a table of `size` rows."""
    keys = csr_parts(builder, source)[1::-1] if source.stype == CSR else (source,)
    entries = math.prod(keys[0].shape)
    count = Dimension("used", min(estimate(entries), estimate(size)), at_most=(entries, size))
    return Grouping(*builder.apply_all("_group", *keys, size=size, count=count))


def check_entries(entries: int) -> None:
    if entries > MOST_ENTRIES:
        raise MXNetError(f"a batch may have {MOST_ENTRIES:,} entries, but this one has {entries:,}")


def is_arranged(layout: Buffer, entries: Any) -> bool:
    """Whether each group's entries lie together. It pays where groups are long, and the layout then has their ends."""
    return bool(layout.dims[0] != entries + _LAYOUT_SPARE)


def _group(call: Call) -> None:
    """The layout is that of ops/cpu/kernels/grouping.py, for one part."""
    (keys, *indptr), (rows, layout, order, owners, slots), xp = call.inputs, call.outputs, call.device.xp
    keys, count = keys.flat, call.attrs.size
    check_entries(len(keys))
    if call.attrs.every_row:
        call.sizes[call.attrs.count] = 0
        slots.array[...] = keys
    else:
        distinct = xp.unique(keys)
        call.sizes[call.attrs.count] = count = len(distinct)
        rows.array[...], slots.array[...] = distinct, xp.searchsorted(distinct, keys)
    order.array[...] = xp.arange(len(keys))
    owners.array[...] = Pattern(indptr[0].array, keys).entry_rows(call.device) if indptr else order.array
    layout.array[:6] = xp.asarray([1, 0, count, count, 0, len(keys)])
    if is_arranged(layout, slots.dims[0]):
        order.array[...] = xp.argsort(slots.array, kind="stable")
        owners.array[...], slots.array[...] = owners.array[order.array], slots.array[order.array]
        layout.array[6 : 6 + count] = xp.searchsorted(slots.array, xp.arange(count), side="right")


def _group_shape(shapes: Shapes) -> None:
    entries, size = math.prod(shapes.inputs[0] or ()), shapes.attrs.size
    ends = size if _LONG * estimate(size) <= estimate(entries) else 0
    shapes.outputs[:] = [(shapes.attrs.count.size,), (entries + _LAYOUT_SPARE + ends,), *[(entries,)] * 3]


def _group_dtype(dtypes: Dtypes) -> None:
    dtypes.outputs[:] = [INT64, *[INT32] * 4]


define(
    "_group",
    "A `Grouping` of keys below `size`: ids or, with `indptr`, a CSR matrix's columns. There are `count` groups. "
    "With `every_row`, group g is row g of the table, whether it has entries or not, and `rows` is empty. "
    "If the table is sharded over `holders` processes, it is best to list each one's rows together, ascending.",
    internal=True,
    variadic="num_args",
    outputs=Grouping._fields,
    attrs={
        "num_args": attr.integer(),
        "size": attr.opaque(),
        "count": attr.opaque(),
        "every_row": attr.flag(),
        "holders": attr.opaque(0),
    },
    shape=_group_shape,
    dtype=_group_dtype,
    prepare=lambda call: functools.partial(_group, call),
    gradient=no_gradient,
    counts=True,
)


def weighted(xp: Any, rows: Any, weights: Any, is_masked: bool) -> Any:
    """Each row times its weight. If `is_masked`, a weight of 0 gives zeros even for a row that is not finite."""
    weights = weights.astype(rows.dtype).reshape(-1, 1)
    return (xp.where(weights == 0, weights, rows) if is_masked else rows) * weights


def _segment_sum(call: Call) -> None:
    (terms, _, owners, slots, *weights), (out,), attrs, xp = call.inputs, call.outputs, call.attrs, call.device.xp
    width, dtype = math.prod(out.shape[1:]), working_dtype(out.dtype)
    sums = xp.zeros((out.shape[0], width), dtype)
    if slots.array.size and width:
        block = terms.flat.reshape(-1, attrs.stride or width)[:, attrs.offset : attrs.offset + width]
        block = block[owners.array].astype(dtype)
        for vector in weights:
            block = weighted(xp, block, vector.flat, attrs.is_masked)
        xp.add.at(sums, slots.array, block)
    out.flat[...] = sums.reshape(-1)


define(
    "_segment_sum",
    "For each group, the sum of the rows of `terms` that own its entries. The inputs are `terms`, a grouping's layout, "
    "owners and slots, and perhaps a weight for each entry, in the grouping's order. If `stride` is given, it is the "
    "length of a row of `terms`, which is read from column `offset`. If `is_masked`, an entry whose weight is 0 is "
    "left out.",
    internal=True,
    variadic="num_args",
    attrs={
        "num_args": attr.integer(),
        "shape": attr.opaque(),
        "stride": attr.opaque(None),
        "offset": attr.opaque(0),
        "is_masked": attr.flag(),
    },
    shape=shape_attribute,
    dtype=like_input(0),
    prepare=lambda call: functools.partial(_segment_sum, call),
)


def sum_groups(builder: Builder, grouping: Grouping, source: Value, terms: Value, row: Shape) -> Value:
    """A compact array: the rows of `terms` summed by id or, for a CSR `source`, the used rows of `source.T @ terms`."""
    inputs = [builder.dense(terms), grouping.layout, grouping.owners, grouping.slots]
    if source.stype == CSR:
        inputs.append(builder.apply("_take_rows", csr_parts(builder, source).values, grouping.order))
    return builder.apply("_segment_sum", *inputs, shape=grouping.rows.shape + row)


def _group_and_sum(call: Call) -> None:
    (indptr, columns, values, terms), (sums, rows), xp = call.inputs, call.outputs, call.device.xp
    distinct, slots = xp.unique(columns.array, return_inverse=True)
    call.sizes[call.attrs.count] = len(distinct)
    owners = Pattern(indptr.array, columns.array).entry_rows(call.device)
    rows.array[...], sums.array[...] = distinct, 0
    xp.add.at(sums.flat, slots, terms.flat[owners] * values.array)


def _summed_shape(shapes: Shapes) -> None:
    shapes.outputs[:] = [shapes.attrs.shape, shapes.attrs.shape[:1]]


def _summed_dtype(dtypes: Dtypes) -> None:
    dtypes.outputs[:] = [dtypes.inputs[2], INT64]


define(
    "_group_and_sum",
    "The used rows of `matrix.T @ terms` for a CSR matrix's parts and one column of terms, and their `count` numbers. "
    "The matrix has `size` columns.",
    internal=True,
    inputs=(*CsrParts._fields, "terms"),
    outputs=("sums", "rows"),
    attrs={"shape": attr.opaque(), "size": attr.opaque(), "count": attr.opaque()},
    shape=_summed_shape,
    dtype=_summed_dtype,
    prepare=lambda call: functools.partial(_group_and_sum, call),
    counts=True,
)


def first_of_each(xp: Any, rows: Any) -> tuple[Any, Any]:
    """A grouping's distinct rows in ascending order, and the group of each."""
    return xp.unique(rows, return_index=True)


def _spread(call: Call) -> None:
    (compact, rows), (out,) = call.inputs, call.outputs
    ascending, places = first_of_each(call.device.xp, rows.array)
    if isinstance(out, RowSparse):
        out.set(ascending, compact.array[places])
    else:
        out.clear()
        out.array[ascending] = compact.array[places]


define(
    "_spread_rows",
    "A dense or row_sparse table that has the rows of a compact array at a grouping's `rows`, and zeros elsewhere.",
    internal=True,
    inputs=("compact", "rows"),
    attrs={"shape": attr.opaque(), "stype": attr.opaque()},
    shape=shape_attribute,
    dtype=like_input(0),
    storage=STYPE_ATTRIBUTE,
    prepare=lambda call: functools.partial(_spread, call),
)


def scatter_rows(builder: Builder, source: Value, terms: Value, shape: Shape, stype: str = ROW_SPARSE) -> Value:
    """Add each row of `terms` into a table of zeros: at its id or, for a CSR `source`, `source.T @ terms`."""
    grouping = group(builder, source, shape[0])
    sums = sum_groups(builder, grouping, source, terms, shape[1:])
    return builder.apply("_spread_rows", sums, grouping.rows, shape=shape, stype=stype)


define(
    "_sum_by_row",
    "A row_sparse table that has each row of `terms` added at its checked id.",
    internal=True,
    inputs=("ids", "terms"),
    attrs={"shape": attr.opaque()},
    shape=shape_attribute,
    dtype=like_input(1),
    storage=[StorageRule(DENSE, ROW_SPARSE)],
    lower=lambda builder, node: scatter_rows(builder, node.inputs[0], node.inputs[1], node.attrs.shape),
)
