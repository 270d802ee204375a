"""Checking ids, and gathering rows."""

from __future__ import annotations

import math
from typing import Any

from symrt.ops.core.kernel import Call, Step, tuned
from symrt.ops.cuda.launch import fault_record, kernel
from symrt.ops.cuda.rows import as_table
from symrt.storage.buffers import CSR
from symrt.storage.device import Array

_MODES = ("clip", "wrap", "raise", "signed")  # as in lookups.cu


@tuned("gpu", "_positions")
def positions(call: Call) -> Step:
    (ids,), (out,), device = call.inputs, call.outputs, call.device
    launch = kernel(device, "lookups.cu", "positions", ids.dtype)
    count, size, mode = out.flat.size, int(call.attrs.size), _MODES.index(call.attrs.mode)
    refuses = call.attrs.mode in ("raise", "signed")
    return lambda: launch(count, ids.flat, out.flat, count, size, mode, fault_record(device) if refuses else None)


def gather(table: Any, ids: Array, out: Array, height: int, stride: int | None = None) -> None:
    """Copy rows of a dense or row_sparse buffer to `height` rows of the flat `out`. The last id repeats as needed."""
    width = math.prod(table.shape[1:])
    launch = kernel(table.device, "lookups.cu", "gather_rows", table.dtype)
    launch(height * width, *as_table(table), ids, len(ids), out, height, width, stride or width)


@tuned("gpu", "_take_rows")
def take_rows(call: Call) -> Step | None:
    (table, ids), (out,) = call.inputs, call.outputs
    return None if table.stype == CSR else lambda: gather(table, ids.flat, out.flat, ids.flat.size)


@tuned("gpu", "_gather_rows")
def gather_rows(call: Call) -> Step:
    (table, grouping), (out,) = call.inputs, call.outputs

    def step() -> None:
        if grouping.count:
            gather(table, grouping.rows[: grouping.count], out.flat, len(out.array))
        else:
            out.clear()

    return step


@tuned("gpu", "_take_side_by_side")
def take_side_by_side(call: Call) -> Step:
    (out,), offsets = call.outputs, call.attrs.offsets
    lookups = list(zip(call.inputs, call.inputs[len(offsets) :], offsets))

    def step() -> None:
        for table, ids, offset in lookups:
            gather(table, ids.flat, out.flat[offset:], ids.flat.size, out.shape[-1])

    return step
