"""Softmax and its gradient."""

from __future__ import annotations

from symrt.ops.core.inference import split_at
from symrt.ops.core.kernel import Call, Step, tuned
from symrt.ops.cuda.launch import FLOATS, kernel, line_team


@tuned("gpu", "_softmax", "_softmax_backward", accumulates=True)
def softmax(call: Call) -> Step | None:
    (out,), attrs = call.outputs, call.attrs
    if out.dtype not in FLOATS:
        return None
    launch = kernel(call.device, "softmax.cu", call.op.name.removeprefix("_"), out.dtype)
    outer, length, inner = split_at(out.array.shape, attrs.axis)
    lines, team = outer * inner, line_team(outer, length, inner)
    settings = lines, length, inner, team, float(attrs.scale), int(attrs.log), int(call.accumulate)
    return lambda: launch(lines * team, *[buffer.flat for buffer in call.inputs], out.flat, *settings)
