"""Scatter-add by rows, as a sum over sorted segments: deterministic, and sized by the batch instead of the table."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from symrt.ops.core import attributes as attr
from symrt.ops.core.builder import Builder, Value
from symrt.ops.core.evaluate import working_dtype
from symrt.ops.core.inference import from_inputs, like_input, shape_attribute
from symrt.ops.core.kernel import Call
from symrt.ops.core.record import ANY, StorageRule, define
from symrt.ops.internal.sparse_map import STYPE_ATTRIBUTE
from symrt.storage.buffers import CSR, ROW_SPARSE, Csr, RowSparse
from symrt.storage.device import Shape
from symrt.storage.dtypes import INT64
from symrt.storage.grouping import GROUPING


def _group(call: Call) -> None:
    (source,), (out,), xp = call.inputs, call.outputs, call.device.xp
    keys = source.pattern.indices if isinstance(source, Csr) else source.flat
    out.order = xp.argsort(keys, kind="stable")
    out.owners = source.pattern.entry_rows(call.device)[out.order] if isinstance(source, Csr) else out.order
    out.rows = xp.unique(keys).astype(INT64)
    out.count = len(out.rows)
    out.starts = xp.searchsorted(xp.searchsorted(out.rows, keys[out.order]), xp.arange(out.count + 1))
    out.slots = xp.searchsorted(out.rows, keys)


define(
    "_group",
    "Groups a CSR matrix's entries by column, or checked ids by value, for a table of `size` rows. "
    "`slots` need be filled only if `height` is given: the `Height` of the arrays that have a row for each group.",
    internal=True,
    attrs={"size": attr.opaque(), "height": attr.opaque(None)},
    shape=from_inputs(lambda attrs, _: (attrs.size,)),
    dtype=lambda dtypes: dtypes.set_output(0, INT64),
    storage=[StorageRule(ANY, GROUPING)],
    prepare=lambda call: functools.partial(_group, call),
)


def _segment_sum(call: Call) -> None:
    (grouping, terms, *weights), (out,), attrs, xp = call.inputs, call.outputs, call.attrs, call.device.xp
    count, width, dtype = grouping.count, math.prod(out.shape[1:]), working_dtype(out.dtype)
    sums = xp.zeros((count, width), dtype)
    if count and width:
        starts = grouping.starts[: count + 1]
        entries = int(starts[-1])
        block = terms.flat.reshape(-1, attrs.stride or width)[:, attrs.offset : attrs.offset + width]
        block = block[grouping.owners[:entries]].astype(dtype)
        for matrix in weights:
            block *= matrix.values[grouping.order[:entries]].astype(dtype).reshape(entries, 1)
        xp.add.at(sums, xp.searchsorted(starts, xp.arange(entries), side="right") - 1, block)
    sums = sums.astype(out.dtype).reshape((count,) + out.shape[1:])
    if isinstance(out, RowSparse):
        out.set(grouping.rows[:count], sums)
    else:
        out.clear()
        out.array[slice(count) if attrs.compact else grouping.rows[:count]] = sums


define(
    "_segment_sum",
    "For each group, the sum of the rows of `terms` that own its entries, each times the entry's value in `weights`, "
    "if that CSR matrix is given. A sum goes to its group's table row or, if `compact`, to row `group`, with zeros in "
    "all other rows. If `stride` is given, it is the length of a row of `terms`, which is read from column `offset`.",
    internal=True,
    inputs=lambda attrs: ("grouping", "terms", "weights")[: 2 + attrs.weighted],
    attrs={
        "shape": attr.opaque(),
        "stype": attr.opaque(),
        "weighted": attr.flag(),
        "compact": attr.flag(),
        "stride": attr.integer(None),
        "offset": attr.integer(0),
    },
    shape=shape_attribute,
    dtype=like_input(1),
    storage=STYPE_ATTRIBUTE,
    prepare=lambda call: functools.partial(_segment_sum, call),
)


def scatter_rows(
    builder: Builder, source: Value, terms: Value, shape: Shape, stype: str = ROW_SPARSE, **window: int
) -> Value:
    """Add each row of `terms` into a table of zeros: at its id or, for a CSR `source`, `source.T @ terms`."""
    weights: Sequence[Value] = [source] if source.stype == CSR else []
    grouping = builder.apply("_group", source, size=shape[0])
    settings = {"shape": shape, "stype": stype, "weighted": bool(weights), **window}
    return builder.apply("_segment_sum", grouping, builder.dense(terms), *weights, **settings)
