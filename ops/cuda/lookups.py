"""Checking ids, and gathering rows."""

from __future__ import annotations

import math
from typing import Any, cast

from symrt.ops.core.kernel import Call, Steps, tuned
from symrt.ops.cuda.launch import GpuLaunch, Together, elements, kernel
from symrt.ops.cuda.rows import table_arguments, with_tables
from symrt.ops.library.lookups import MODES, out_of_range, refused_from
from symrt.storage.buffers import CSR
from symrt.storage.cuda import CudaDevice
from symrt.storage.errors import MXNetIndexError


def _bad_id(index: int, size: int) -> MXNetIndexError:
    if size < 0:
        return MXNetIndexError(f"an index near {index} is not a whole number, or is too large to be exact as a float")
    return out_of_range(index, size)


@tuned("gpu", "_positions")
def positions(call: Call) -> GpuLaunch:
    (ids,), (out,), device = call.inputs, call.outputs, cast(CudaDevice, call.device)
    size, mode, refuses = int(call.attrs.size), call.attrs.mode, call.attrs.mode not in ("clip", "wrap")
    count, fault = elements(out), (device.fault if refuses else None, device.fault_kind(_bad_id))
    arguments = ids, out, count, size, MODES.index(mode), refused_from(ids.dtype, mode, size), *fault
    return GpuLaunch(kernel(device, "lookups.cu", "positions", ids.dtype), count, arguments, refuses)


def gather(table: Any, ids: Any, out: Any, offset: int = 0, stride: int | None = None) -> GpuLaunch:
    """Copy rows of a dense or row_sparse buffer to rows of `out` that are `stride` apart, from column `offset`."""
    height, width = elements(ids), math.prod(table.shape[1:])
    copy = kernel(table.device, "lookups.cu", "gather_rows", table.dtype, ids.dtype)
    return copy.over(height * width, *table_arguments(table), ids, out, height, width, offset, stride or width)


@tuned("gpu", "_take_rows")
def take_rows(call: Call) -> Steps | None:
    (table, ids), (out,) = call.inputs, call.outputs
    return None if table.stype == CSR else with_tables(call, lambda: [gather(table, ids, out)])


@tuned("gpu", "_take_side_by_side")
def take_side_by_side(call: Call) -> Steps:
    (out,), offsets, stride = call.outputs, call.attrs.offsets, call.outputs[0].shape[-1]
    lookups = list(zip(call.inputs, call.inputs[len(offsets) :], offsets))
    return with_tables(call, lambda: [Together([gather(table, ids, out, at, stride) for table, ids, at in lookups])])
