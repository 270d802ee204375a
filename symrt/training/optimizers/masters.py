"""The float32 master of a float16 weight."""

from __future__ import annotations

from typing import Any

from symrt.storage.buffers import Csr, RowSparseBase, read_rows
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
