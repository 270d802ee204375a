"""Attention and its gradients."""

from __future__ import annotations

from symrt.ops.core.kernel import Call, tuned
from symrt.ops.cuda.launch import WARP, GpuLaunch, elements, kernel


@tuned("gpu", "_attention", "_attention_backward")
def warp_for_each_head(call: Call) -> GpuLaunch:
    is_forward, attrs = call.op.name == "_attention", call.attrs
    from_above = [] if is_forward else call.inputs[:3]
    query, key, value, *extra = call.inputs[len(from_above) :]
    if len(query.shape) == 2:
        layout = extra[0], None, elements(extra[0]) - 1, 0, 0
    else:
        layout = None, extra[0] if extra else None, query.shape[0], query.shape[1], key.shape[1]
    depth, width = key.shape[-1] // attrs.heads, value.shape[-1] // attrs.heads
    rows = [elements(array) // depth for array in ([query] if is_forward else [query, key])]
    settings = int(attrs.causal), attrs.heads, depth, width, float(attrs.scale)
    run = kernel(call.device, "attention.cu", call.op.name.removeprefix("_"), query.dtype)
    return run.over(WARP * sum(rows), *from_above, query, key, value, *layout, *settings, *rows, *call.outputs)
