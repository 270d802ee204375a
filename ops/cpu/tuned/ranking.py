"""Hiding the negatives that are a row's own positives."""

from __future__ import annotations

import numpy as np

from symrt.ops.core.kernel import Call, tuned
from symrt.ops.core.launch import Launch
from symrt.ops.cpu.jit import kernel
from symrt.ops.cpu.tuned.common import elements, row_width


@tuned("cpu", "_hide_own")
def compared_ids(call: Call) -> Launch | None:
    (scores, own, drawn), (out,) = call.inputs, call.outputs
    if not call.is_worth_compiling(elements(out)):
        return None
    (rows, width), count = out.dims, row_width(own)
    arguments = scores, own, count, drawn, width, float(np.finfo(out.dtype).min), out
    run = kernel("ranking", "hide_own", out.dtype)
    return Launch(run, arguments, [out], rows, elements(out) * (1 + count), rows, [scores, own, out])
