"""Checking offsets. The host does not wait: it learns of a bad one when it next reads the device."""

from __future__ import annotations

from typing import cast

from symrt.ops.core.kernel import Call, tuned
from symrt.ops.cuda.launch import GpuLaunch, elements, kernel
from symrt.ops.internal.histories import bad_offset
from symrt.storage.cuda import CudaDevice


@tuned("gpu", "_locate_tokens")
def checked_histories(call: Call) -> GpuLaunch:
    (offsets,), tokens, device = call.inputs, int(call.attrs.tokens), cast(CudaDevice, call.device)
    arguments = offsets, elements(offsets), tokens, *call.outputs, device.fault, device.fault_kind(bad_offset)
    threads = max(elements(offsets) + 1, tokens)
    return GpuLaunch(kernel(device, "histories.cu", "locate_tokens"), threads, arguments, may_note_fault=True)
