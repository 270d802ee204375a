"""Small dense products. CuPy cannot capture cuBLAS, so each of its products would end a program's CUDA graph."""

from __future__ import annotations

import math

from symrt.ops.core.kernel import Call, tuned
from symrt.ops.cuda.elementwise import plan_total
from symrt.ops.cuda.launch import BLOCK, FLOATS, FULL_DEVICE, GpuLaunch, ceil_divide, elements, kernel, wide_dtype

SIDE = 32  # as in products.cu
MOST_TERMS = 2**29  # in whole tiles. A guess at where cuBLAS gains more than a break in the graph costs
_LEAST_STRETCH = 256  # terms in a part of a long sum


@tuned("gpu", "_matmul", "batch_dot", accumulates=True)
def small_product(call: Call) -> list[GpuLaunch] | None:
    (a, b), (out,), attrs, device = call.inputs, call.outputs, call.attrs, call.device
    (*batch, height, width), depth, add = out.shape, a.shape[-2 if attrs.transpose_a else -1], int(call.accumulate)
    tiles = math.prod(batch) * ceil_divide(height, SIDE) * ceil_divide(width, SIDE)
    if not (call.replayed and out.dtype in FLOATS and 0 < tiles * SIDE**2 * depth <= MOST_TERMS):
        return None
    parts = max(min(FULL_DEVICE // (tiles * BLOCK), depth // _LEAST_STRETCH), 1)  # few tiles would leave the GPU idle
    target = out if parts == 1 else device.empty((parts * elements(out),), wide_dtype(out.dtype))
    sizes = math.prod(batch), height, width, depth, ceil_divide(depth, parts)
    flags = int(attrs.transpose_a), int(attrs.transpose_b), add if parts == 1 else 0
    multiply = kernel(device, "products.cu", "small_product", out.dtype, target.dtype)
    launches = [multiply.over(parts * tiles * BLOCK, a, b, target, *sizes, *flags)]
    if parts > 1:
        launches += plan_total(device, (target.dtype, out.dtype), parts, elements(out), add)(out, [target])
    return launches
