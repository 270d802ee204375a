"""Operators on compact arrays, which hold just the rows of a table that a batch uses. `demand_rows` creates them."""

from __future__ import annotations

from typing import Any

from symrt.ops.core import attributes as attr
from symrt.ops.core.attributes import Attrs
from symrt.ops.core.builder import Application, Builder, Value
from symrt.ops.core.inference import from_inputs, like_input, shape_attribute
from symrt.ops.core.record import ANY, StorageRule, define, no_gradient
from symrt.ops.internal.csr import csr_parts
from symrt.ops.internal.grouped import Grouping, sum_groups
from symrt.storage.buffers import CSR, DENSE, ROW_SPARSE
from symrt.storage.device import Array


def _gather_gradient(builder: Builder, node: Application, i: int) -> Value | None:
    (table, *_, rows), stype = node.inputs, node.attrs.grad_stype
    return None if i else builder.apply("_spread_rows", builder.dense(node.grad), rows, shape=table.shape, stype=stype)


define(
    "_gather_rows",
    "The compact array of a dense or row_sparse table, for a grouping's `rows`. Its gradient has `grad_stype`.",
    internal=True,
    inputs=("table", "rows"),
    attrs={"grad_stype": attr.opaque()},
    shape=from_inputs(lambda _, table, rows: rows + table[1:]),
    dtype=like_input(0),
    storage=[StorageRule(ANY, DENSE)],
    lower=lambda builder, node: builder.apply("_take_rows", *node.inputs),
    gradient=_gather_gradient,
)
define(
    "_used_rows",
    "`_gather_rows` for an operator that groups its batch itself. To the row analysis it is a read of that `source`.",
    internal=True,
    inputs=("table", "source", "rows"),
    attrs={"grad_stype": attr.opaque(ROW_SPARSE)},
    shape=from_inputs(lambda _, table, source, rows: rows + table[1:]),
    dtype=like_input(0),
    storage=[StorageRule(ANY, DENSE)],
    lower=lambda builder, node: builder.apply("_take_rows", node.inputs[0], node.inputs[2]),
    gradient=_gather_gradient,
    reads_rows=lambda node: 0,
)


def _slots_by_entry(xp: Any, attrs: Attrs, order: Array, slots: Array) -> Array:
    found = xp.empty(slots.shape, slots.dtype)
    found[order] = slots
    return found


define(
    "_slots_by_entry",
    "Each entry's group, in the batch's order.",
    internal=True,
    inputs=("order", "slots"),
    reference=_slots_by_entry,
    gradient=no_gradient,
)


def _lower_read(builder: Builder, node: Application) -> Value:
    compact, source, grouping = *node.inputs[:2], Grouping(*node.inputs[2:])
    slots = builder.apply("_slots_by_entry", grouping.order, grouping.slots)
    if source.stype != CSR:
        return builder.apply("_take_rows", compact, builder.reshape(slots, source.shape))
    indptr, _, values = csr_parts(builder, source)
    return builder.apply("_csr_dot", indptr, slots, values, compact)


def _read_gradient(builder: Builder, node: Application, i: int) -> Value | None:
    compact, source, grouping = *node.inputs[:2], Grouping(*node.inputs[2:])
    # The rewrite leaves alone a CSR matrix whose own gradient is wanted.
    return None if i else sum_groups(builder, grouping, source, node.grad, compact.shape[1:])


define(
    "_read_compact",
    "`dot(source, table)` for a CSR source or `table[source]` for ids, from the table's compact array.",
    internal=True,
    inputs=("compact", "source", *Grouping._fields),
    attrs={"shape": attr.opaque()},
    shape=shape_attribute,
    dtype=like_input(0),
    storage=[StorageRule(ANY, DENSE)],
    lower=_lower_read,
    gradient=_read_gradient,
)
