"""Reading tables whose rows other processes hold. The pass `fetch_rows` creates these operators."""

from __future__ import annotations

from typing import NamedTuple

from symrt.ops.core import attributes as attr
from symrt.ops.core.inference import Dtypes, Shapes, like_input
from symrt.ops.core.kernel import Call, Step, tuned
from symrt.ops.core.record import ANY, StorageRule, define
from symrt.ops.internal.sparse_map import STYPE_ATTRIBUTE
from symrt.storage.buffers import DENSE, Dense


class Met(NamedTuple):
    """Ids of a growing table that a training pass has seen. The one that is the padding does not count."""

    name: str
    ids: Dense
    padding: int | None


@tuned("cpu", "_fetch_rows")  # so that it is not prepared again for each number of rows
def from_other_ranks(call: Call) -> Step:
    outs, count, mode = call.outputs, len(call.outputs), call.mode
    tables, rows, names = call.inputs[:count], call.inputs[count : 2 * count], [t.name for t in call.inputs[:count]]
    met = [Met(name, ids, padding) for (name, padding), ids in zip(call.attrs.met, call.inputs[2 * count :])]
    return lambda: tables[0].placement.fetcher.fetch_rows(
        names, rows, outs, met if mode.training and mode.grows else ()
    )


def _rows_shape(shapes: Shapes) -> None:
    tables, rows = shapes.inputs[: len(shapes.outputs)], shapes.inputs[len(shapes.outputs) :]
    shapes.outputs[:] = [(own or ()) + (table or ())[1:] for table, own in zip(tables, rows)]


def _rows_dtype(dtypes: Dtypes) -> None:
    dtypes.outputs[:] = dtypes.inputs[: len(dtypes.outputs)]


define(
    "_fetch_rows",
    "A compact array for each of some tables that are not here. The inputs are all the tables, then the rows of each, "
    "then the ids that training meets in growing tables. For each of the last, `met` has its table's name and its "
    "padding.",
    internal=True,
    variadic="num_args",
    outputs=lambda attrs: [f"compact{i}" for i in range((attrs.num_args - len(attrs.met)) // 2)],
    attrs={"num_args": attr.integer(), "met": attr.opaque(())},
    shape=_rows_shape,
    dtype=_rows_dtype,
    storage=[StorageRule(ANY, DENSE)],
    prepare=from_other_ranks,
)


def _prepare_table(call: Call) -> Step:
    (table,), (out,) = call.inputs, call.outputs
    return lambda: table.placement.fetcher.fetch_table(table.name, out, call.attrs.is_read_by_rows)


define(
    "_fetch_table",
    "All of a table that is not here. With `is_read_by_rows`, its readers need few rows, but could not be "
    "rewritten so.",
    internal=True,
    attrs={"stype": attr.opaque(), "is_read_by_rows": attr.flag()},
    shape=like_input(0),
    dtype=like_input(0),
    storage=STYPE_ATTRIBUTE,
    prepare=_prepare_table,
)
