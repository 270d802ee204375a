"""Hiding the negatives that are a row's own positives."""

from __future__ import annotations

import math

import numpy as np

from symrt.ops.core.kernel import Call, tuned
from symrt.ops.cuda.launch import GpuLaunch, elements, kernel


@tuned("gpu", "_hide_own")
def compared_ids(call: Call) -> GpuLaunch:
    (out,), count = call.outputs, math.prod(call.inputs[1].shape[1:])
    settings = elements(out), out.shape[1], count, float(np.finfo(out.dtype).min)
    return kernel(call.device, "ranking.cu", "hide_own", out.dtype).over(elements(out), *call.inputs, out, *settings)
