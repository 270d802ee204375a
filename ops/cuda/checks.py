"""Checking labels and sample weights. The host does not wait: it learns of a refusal when it next reads the device."""

from __future__ import annotations

import math
import struct
from dataclasses import dataclass
from typing import cast

from symrt.ops.core.kernel import Call, tuned
from symrt.ops.cuda.launch import GpuLaunch, elements, kernel
from symrt.ops.internal.checks import refusal
from symrt.storage.cuda import CudaDevice
from symrt.storage.errors import MXNetError


@dataclass(frozen=True)
class _Refusal:
    """Equal complaints are one kind of fault."""

    complaint: str

    def __call__(self, bits: int, classes: int) -> MXNetError:
        (value,) = struct.unpack("d", struct.pack("q", bits))
        return refusal(self.complaint, value, classes)


@tuned("gpu", "_check_values")
def allowed_values(call: Call) -> GpuLaunch:
    attrs, values, weights, device = call.attrs, call.inputs[0], call.inputs[-1], cast(CudaDevice, call.device)
    limits = attrs.low, attrs.high, int(attrs.classes), math.nan if attrs.ignored is None else attrs.ignored
    count, fault = elements(values), (device.fault, device.fault_kind(_Refusal(attrs.complaint)))
    arguments = values, count, *limits, weights, int(attrs.values_a_weight), *fault
    return GpuLaunch(kernel(device, "checks.cu", "check_values", values.dtype), count, arguments, True)
