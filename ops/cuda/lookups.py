"""Checking ids, and gathering rows."""

from __future__ import annotations

import math
from typing import Any, cast

from symrt.ops.core.kernel import Call, Steps, tuned
from symrt.ops.cuda.launch import BLOCK, GpuLaunch, elements, kernel, pack_length
from symrt.ops.cuda.rows import table_arguments, with_tables
from symrt.ops.library.lookups import MODES, out_of_range, refused_from
from symrt.storage.buffers import CSR
from symrt.storage.cuda import CudaDevice
from symrt.storage.dtypes import INT64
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
    check = kernel(device, "lookups.cu", "positions", ids.dtype, int(mode == "wrap"))
    return GpuLaunch(check, count, arguments, refuses)


@tuned("gpu", "_skip_padding")
def real_ids(call: Call) -> list[GpuLaunch]:
    (ids,), (out, mask), device = call.inputs, call.outputs, call.device
    count, stand_in = elements(ids), device.empty((1,), INT64)
    arguments = ids, count, int(call.attrs.padding), stand_in
    return [
        kernel(device, "lookups.cu", "first_real_id").over(BLOCK if count else 0, *arguments),
        kernel(device, "lookups.cu", "skip_padding", mask.dtype).over(count, *arguments, out, mask),
    ]


def gather(table: Any, ids: Any, out: Any, offset: int = 0, stride: int | None = None) -> GpuLaunch:
    """Copy rows of a dense or row_sparse buffer to rows of `out` that are `stride` apart, from column `offset`."""
    height, width = elements(ids), math.prod(table.shape[1:])
    length, stored = pack_length(table.dtype, width, offset, stride or width), table_arguments(table)
    copy = kernel(table.device, "lookups.cu", "gather_rows", table.dtype, ids.dtype, length)
    arguments = *stored, ids, out, height, width, offset, stride or width
    return copy.over(height * width // length, *arguments, packed=(stored[0], out))


@tuned("gpu", "_take_rows")
def take_rows(call: Call) -> Steps | None:
    (table, ids), (out,) = call.inputs, call.outputs
    return None if table.stype == CSR else with_tables(call, lambda: [gather(table, ids, out)])
