"""Checks of gradients. What they find is raised when the host next waits, and no update runs until then."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, cast

from symrt.ops.core.kernel import Call, Step, Steps, tuned
from symrt.ops.cuda.launch import CudaKernel, GpuLaunch, elements, kernel, pack_length, warp_team, wide_dtype
from symrt.ops.cuda.rows import as_table, with_tables
from symrt.ops.internal.finite import limit_of, not_finite
from symrt.storage.buffers import CSR, ROW_SPARSE
from symrt.storage.cuda import CudaDevice, Fault


@functools.cache
def _fault(subject: str) -> Fault:
    return functools.partial(not_finite, subject)


def _checking(call: Call, check: CudaKernel, threads: int, *arguments: Any, packed: Sequence[Any] = ()) -> GpuLaunch:
    device = cast(CudaDevice, call.device)
    fault = device.fault, device.fault_kind(_fault(call.attrs.subject))
    return GpuLaunch(check, threads, (*arguments, limit_of(call), *fault), may_note_fault=True, packed=packed)


@tuned("gpu", "_check_finite")
def each_value(call: Call) -> Steps:
    (buffer,) = call.inputs

    def launches() -> list[Step]:
        values, rows = buffer.values if buffer.stype == CSR else buffer, None
        if buffer.stype == ROW_SPARSE:
            values, rows, _ = as_table(buffer)
        count = elements(values)
        width = count if rows is None else buffer.width
        length = pack_length(buffer.dtype, width)
        check = kernel(call.device, "finite.cu", "check_finite", buffer.dtype, length)
        return [_checking(call, check, count // length, values, rows, count, width, packed=[values])]

    return with_tables(call, launches)


@tuned("gpu", "_check_terms")
def each_term(call: Call) -> Steps:
    (terms, layout, owners, _, *weights), summing, device = call.inputs, call.attrs.summing, call.device
    width = math.prod(summing.shape[1:])
    if not width:
        return []
    window = summing.offset, summing.stride or width
    height, length = elements(terms) // window[1], pack_length(terms.dtype, width, *window)
    largest, team = device.empty((height,), wide_dtype(terms.dtype)), warp_team(width // length)
    find = kernel(device, "finite.cu", "largest_terms", terms.dtype, length)
    check = kernel(device, "finite.cu", "check_terms", terms.dtype)
    entries = layout, owners, weights[0] if weights else None, int(summing.is_masked)
    return [
        find.over(height * team, terms, *window, height, width, team, largest, packed=[terms], reach=width),
        _checking(call, check, elements(owners), *entries, largest),
    ]
