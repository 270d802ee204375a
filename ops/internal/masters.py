"""The float32 master of a float16 weight."""

from __future__ import annotations

from typing import Any

from symrt.ops.core import attributes as attr
from symrt.ops.core.kernel import Call, Step, tuned
from symrt.ops.core.record import ANY, StorageRule, define
from symrt.ops.internal.updates import rows_named_by
from symrt.storage.buffers import DENSE, Csr, RowSparseBase, read_rows
from symrt.storage.device import Array


def follow_weight(master: Any, weight: Any, rows: Array | None) -> None:
    """In some rows or all, take the weight's values wherever they are no longer the master's, rounded."""
    xp = master.device.xp

    def merged(wide: Array, narrow: Array) -> Array:
        return xp.where(wide.astype(narrow.dtype) == narrow, wide, narrow)

    with master.device.current():
        if isinstance(master, Csr):
            is_alike = master.values.shape == weight.values.shape
            master.set(weight.pattern, merged(master.values, weight.values) if is_alike else weight.values.astype("f"))
        elif isinstance(master, RowSparseBase) and not master.is_full:
            rows = xp.unique(xp.concatenate([master.indices, weight.indices])) if rows is None else rows
            master.write_rows(rows, merged(master.read_rows(rows), read_rows(weight, rows)))
        elif rows is None:
            master.dense_array()[...] = merged(master.dense_array(), weight.dense_array())
        else:
            master.dense_array()[rows] = merged(master.dense_array()[rows], read_rows(weight, rows))


@tuned("cpu", "_follow_weight")  # so that it is not prepared again for each number of rows
def where_it_differs(call: Call) -> Step:
    master, weight, *changed = call.inputs
    return lambda: follow_weight(master, weight, rows_named_by(changed))


define(
    "_follow_weight",
    "Before an update, gives a master whatever has been written to its weight since the last. The inputs are as for "
    "`_copy_update`.",
    internal=True,
    inputs=lambda attrs: ["master", "weight", *["rows"] * attrs.lazy],
    outputs=(),
    attrs={"lazy": attr.flag()},
    storage=[StorageRule(ANY, DENSE)],
    prepare=where_it_differs,
    mutates=(0,),
)
