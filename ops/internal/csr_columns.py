"""Moving the columns of CSR matrices. All but a transposition cost the stored entries, whatever the width."""

from __future__ import annotations

import itertools

from symrt.ops.core import attributes as attr
from symrt.ops.core.builder import Application, Builder, Value
from symrt.ops.core.evaluate import working_dtype
from symrt.ops.core.inference import from_inputs, like_input
from symrt.ops.core.kernel import Call
from symrt.ops.core.record import StorageRule, define
from symrt.storage.buffers import CSR, DENSE
from symrt.storage.dtypes import INT64


def transpose_csr(call: Call) -> None:
    (x,), (out,), device = call.inputs, call.outputs, call.device
    order = device.xp.argsort(x.pattern.indices, kind="stable")
    out.set_entries(x.pattern.indices[order].astype(INT64), x.pattern.entry_rows(device)[order], x.values[order])


def join_columns(call: Call) -> None:
    """Each part's entries follow, in each row, those of the parts before it. So nothing needs sorting."""
    parts, (out,), device = call.inputs, call.outputs, call.device
    indptr = sum((part.pattern.indptr for part in parts[1:]), parts[0].pattern.indptr)
    count = sum(len(part.values) for part in parts)
    indices, values = device.empty((count,), INT64), device.empty((count,), out.dtype)
    free = indptr[:-1]  # each row's first place that is not filled yet
    for part, offset in zip(parts, itertools.accumulate((part.shape[1] for part in parts), initial=0)):
        starts = part.pattern.indptr
        places = device.xp.arange(len(part.values)) + (free - starts[:-1])[part.pattern.entry_rows(device)]
        indices[places], values[places] = part.pattern.indices.astype(INT64) + offset, part.values
        free = free + (starts[1:] - starts[:-1])
    out.set_parts(indptr, indices, values)


def _take_columns(call: Call) -> None:
    (x, ids), (out,), xp = call.inputs, call.outputs, call.device.xp
    by_id = xp.argsort(ids.flat, kind="stable")
    wanted, stored = ids.flat[by_id], x.pattern.indices.astype(INT64)
    # An entry is copied once for each id that names its column.
    first = xp.searchsorted(wanted, stored)
    ends = xp.cumsum(xp.searchsorted(wanted, stored, side="right") - first)
    copies = xp.arange(int(ends[-1]) if len(ends) else 0)
    entries = xp.searchsorted(ends, copies, side="right")
    starts = xp.concatenate([xp.zeros(1, INT64), ends])
    rows, columns = x.pattern.entry_rows(call.device)[entries], by_id[first[entries] + copies - starts[entries]]
    order = xp.argsort(rows * len(wanted) + columns, kind="stable")
    out.set_parts(starts[x.pattern.indptr], columns[order], x.values[entries[order]])


def _take_columns_gradient(b: Builder, node: Application, i: int) -> Value | None:
    x, ids = node.inputs
    return None if i else b.apply("_scatter_columns", b.store_as(node.grad, CSR), ids, width=x.shape[1])


define(
    "_take_columns",
    "The columns of a CSR matrix at checked positions, in any order and with repeats.",
    internal=True,
    inputs=("matrix", "positions"),
    shape=from_inputs(lambda _, matrix, ids: matrix[:1] + ids),
    dtype=like_input(0),
    storage=[StorageRule((CSR, DENSE), CSR, _take_columns)],
    gradient=_take_columns_gradient,
)


def _scatter_columns(call: Call) -> None:
    (terms, ids), (out,), xp = call.inputs, call.outputs, call.device.xp
    # Columns are numbered among the distinct ids, because rows times the width may not fit an integer.
    distinct = xp.unique(ids.flat)
    count = max(len(distinct), 1)
    keys = terms.pattern.entry_rows(call.device) * count + xp.searchsorted(distinct, ids.flat)[terms.pattern.indices]
    places = xp.unique(keys)
    sums = xp.zeros(len(places), working_dtype(out.dtype))
    xp.add.at(sums, xp.searchsorted(places, keys), terms.values.astype(sums.dtype))
    out.set_entries(places // count, distinct[places % count], sums)


define(
    "_scatter_columns",
    "Adds each column of a CSR matrix into the column that its position names, of an empty one that has `width`.",
    internal=True,
    inputs=("terms", "positions"),
    attrs={"width": attr.opaque()},
    shape=from_inputs(lambda attrs, terms, _: (terms[0], attrs.width)),
    dtype=like_input(0),
    storage=[StorageRule((CSR, DENSE), CSR, _scatter_columns)],
)


def _shift_columns(call: Call) -> None:
    (x,), (out,) = call.inputs, call.outputs
    out.set_parts(x.pattern.indptr, x.pattern.indices.astype(INT64) + call.attrs.offset, x.values)


define(
    "_shift_columns",
    "A CSR matrix that has `width`, with the input's columns from `offset` on.",
    internal=True,
    attrs={"width": attr.opaque(), "offset": attr.opaque()},
    shape=from_inputs(lambda attrs, data: (data[0], attrs.width)),
    storage=[StorageRule((CSR,), CSR, _shift_columns)],
)
