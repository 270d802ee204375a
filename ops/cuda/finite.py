"""Checks of gradients. What they find is raised when the host next waits, and no update runs until then."""

from __future__ import annotations

import functools
import math
from typing import Any, cast

from symrt.ops.core.kernel import Call, Step, Steps, tuned
from symrt.ops.cuda.launch import GpuLaunch, elements, kernel
from symrt.ops.cuda.rows import as_table, with_tables
from symrt.ops.internal.finite import limit_of, not_finite
from symrt.storage.buffers import CSR, ROW_SPARSE
from symrt.storage.cuda import CudaDevice, Fault


@functools.cache
def _fault(subject: str) -> Fault:
    return functools.partial(not_finite, subject)


def _launch(call: Call, threads: int, *arguments: Any) -> GpuLaunch:
    device = cast(CudaDevice, call.device)
    check = kernel(device, "finite.cu", call.op.name[1:], call.inputs[0].dtype)
    fault = device.fault, device.fault_kind(_fault(call.attrs.subject))
    return GpuLaunch(check, threads, (*arguments, limit_of(call), *fault), may_note_fault=True)


@tuned("gpu", "_check_finite")
def each_value(call: Call) -> Steps:
    (buffer,) = call.inputs

    def launches() -> list[Step]:
        values, rows, width = buffer.values if buffer.stype == CSR else buffer, None, 1
        if buffer.stype == ROW_SPARSE:
            (values, rows, _), width = as_table(buffer), buffer.width
        return [_launch(call, elements(values), values, rows, elements(values), width)]

    return with_tables(call, launches)


@tuned("gpu", "_check_terms")
def each_term(call: Call) -> GpuLaunch:
    (terms, layout, owners, _, *weights), summing = call.inputs, call.attrs.summing
    width = math.prod(summing.shape[1:])
    source = owners, weights[0] if weights else None, terms, summing.offset, summing.stride or width
    return _launch(call, elements(owners) * width, layout, *source, width)
