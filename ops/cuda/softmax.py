"""Softmax and its gradient."""

from __future__ import annotations

from symrt.ops.core.inference import split_at
from symrt.ops.core.kernel import Call, tuned
from symrt.ops.cuda.launch import FLOATS, GpuLaunch, kernel, line_team


@tuned("gpu", "_softmax", "_softmax_backward", accumulates=True)
def softmax(call: Call) -> GpuLaunch | None:
    (out,), attrs = call.outputs, call.attrs
    if out.dtype not in FLOATS:
        return None
    by_line = kernel(call.device, "softmax.cu", call.op.name.removeprefix("_"), out.dtype)
    outer, length, inner = split_at(out.shape, attrs.axis)
    lines, team = outer * inner, line_team(outer, length, inner)
    settings = lines, length, inner, team, float(attrs.scale), int(attrs.log), int(call.accumulate)
    return by_line.over(lines * team, *call.inputs, out, *settings)
