"""Operators on just those rows of a table that a batch refers to. The row-demand rewrite creates them.

A compact array has a row for each group of a grouping, and then padding, so that its height seldom changes.
"""

from __future__ import annotations

import functools

from symrt.ops.core import attributes as attr
from symrt.ops.core.builder import Application, Builder, Value
from symrt.ops.core.inference import dtype_attribute, like_input, shape_attribute
from symrt.ops.core.kernel import Call
from symrt.ops.core.record import ANY, StorageRule, define
from symrt.storage.buffers import CSR, DENSE, ROW_SPARSE, Csr, read_rows


class Height(int):
    """The first size of compact arrays, known only at run time. It equals only itself; its value is an upper bound."""

    def __eq__(self, other: object) -> bool:
        return self is other

    def __ne__(self, other: object) -> bool:
        return self is not other

    def __hash__(self) -> int:
        return id(self)

    def __repr__(self) -> str:
        return "used"


def _gather(call: Call) -> None:
    (table, grouping), (out,), xp = call.inputs, call.outputs, call.device.xp
    if out.shape[0]:
        out.array[...] = read_rows(table, grouping.rows[xp.minimum(xp.arange(out.shape[0]), grouping.count - 1)])


def _gather_gradient(builder: Builder, node: Application, i: int) -> Value | None:
    table, grouping = node.inputs
    if i:
        return None
    grad = builder.apply("_spread_rows", builder.dense(node.grad), grouping, shape=table.shape)
    return builder.dense(grad) if node.attrs.falls_back else builder.store_as(grad, node.attrs.grad_stype)


define(
    "_gather_rows",
    "The compact array of a dense or row_sparse table. The padding repeats a real row, so that whatever is computed "
    "from it is as finite as the rest, and a gradient of zero cancels it.",
    internal=True,
    inputs=("table", "grouping"),
    attrs={"shape": attr.opaque(), "grad_stype": attr.opaque(), "falls_back": attr.flag()},
    shape=shape_attribute,
    dtype=like_input(0),
    storage=[StorageRule(ANY, DENSE)],
    prepare=lambda call: functools.partial(_gather, call),
    gradient=_gather_gradient,
)


def _spread(call: Call) -> None:
    (compact, grouping), (out,) = call.inputs, call.outputs
    out.set(grouping.rows[: grouping.count], compact.array[: grouping.count])


define(
    "_spread_rows",
    "A compact array as a row_sparse table.",
    internal=True,
    inputs=("compact", "grouping"),
    attrs={"shape": attr.opaque()},
    shape=shape_attribute,
    dtype=like_input(0),
    storage=[StorageRule(ANY, ROW_SPARSE)],
    prepare=lambda call: functools.partial(_spread, call),
)


def _renumber(call: Call) -> None:
    (source, grouping), (out,) = call.inputs, call.outputs
    if isinstance(source, Csr):
        out.set_parts(source.pattern.indptr, grouping.slots[: len(source.values)], source.values)
    else:
        out.flat[...] = grouping.slots[: source.flat.size]


define(
    "_renumber",
    "A CSR matrix or ids, referring to the rows of a compact array instead of a table's.",
    internal=True,
    inputs=("source", "grouping"),
    shape=like_input(0),
    dtype=like_input(0),
    storage=[StorageRule((CSR, ANY), CSR), StorageRule(ANY, DENSE)],
    prepare=lambda call: functools.partial(_renumber, call),
)


def _lower_read(builder: Builder, node: Application) -> Value:
    source, grouping, compact = node.inputs
    source = builder.apply("_renumber", source, grouping)
    if source.stype == CSR:
        return builder.apply("_csr_dot", source, compact)
    return builder.apply("_take_rows", compact, source)


def _read_gradient(builder: Builder, node: Application, i: int) -> Value | None:
    source, grouping, compact = node.inputs
    if i != 2:
        return None  # the rewrite leaves alone a CSR matrix whose own gradient is wanted
    weights = [source] if source.stype == CSR else []
    settings = {"shape": compact.shape, "stype": DENSE, "weighted": bool(weights), "compact": True}
    return builder.apply("_segment_sum", grouping, builder.dense(node.grad), *weights, **settings)


define(
    "_read_compact",
    "`dot(source, table)` for a CSR source or `table[source]` for ids, from the table's compact array.",
    internal=True,
    inputs=("source", "grouping", "compact"),
    attrs={"shape": attr.opaque(), "dtype": attr.element_type()},
    shape=shape_attribute,
    dtype=dtype_attribute,
    storage=[StorageRule(ANY, DENSE)],
    lower=_lower_read,
    gradient=_read_gradient,
)
