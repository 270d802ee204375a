"""A program's dense products, on cuBLAS and inside its CUDA graph."""

from __future__ import annotations

import math
import weakref

from symrt.ops.core.elastic import SizeValues
from symrt.ops.core.kernel import Call, Steps, tuned
from symrt.ops.cuda.cublas import LARGEST_SIZE, Product, cublas_of
from symrt.ops.cuda.launch import FLOATS, GpuLaunch, elements, kernel, pack_length, zero
from symrt.storage.device import Array
from symrt.storage.dtypes import FLOAT32, UINT8

# NVIDIA advises 32 MiB of workspace for an H100. A program with only small products is spared that.
_SMALL_WORKSPACE, _LARGE_WORKSPACE, _LARGE_FROM_TERMS = 2**20, 2**25, 2**24
# A program runs one product at a time, whereas two programs may be on different streams.
_workspaces: weakref.WeakKeyDictionary[SizeValues, dict[int, Array]] = weakref.WeakKeyDictionary()


def _workspace(call: Call, terms: int) -> Array:
    own, size = _workspaces.setdefault(call.sizes, {}), _SMALL_WORKSPACE
    if terms >= _LARGE_FROM_TERMS:
        size = _LARGE_WORKSPACE
    if size not in own:
        own[size] = call.device.empty((size,), UINT8)
    return own[size]


@tuned("gpu", "_matmul", "batch_dot", "_rounded_product", accumulates=True)
def cublas(call: Call) -> Steps | None:
    (a, b), (out,), attrs = call.inputs, call.outputs, call.attrs
    *batch, height, width = out.shape
    sizes = math.prod(batch), height, width, a.shape[-2 if attrs.transpose_a else -1]
    if not call.replayed or out.dtype not in FLOATS or max(sizes) > LARGEST_SIZE:
        return None
    if 0 in sizes:
        return [] if call.accumulate else [zero(out)]
    in_tf32 = call.op.name == "_rounded_product" and a.dtype == FLOAT32
    product = Product(*sizes, attrs.transpose_a, attrs.transpose_b, call.accumulate, in_tf32)
    library, workspace = cublas_of(call.device), _workspace(call, math.prod(sizes))
    return [lambda: library.multiply(product, a.flat, b.flat, out.flat, workspace)]


@tuned("gpu", "_to_bfloat16")
def to_bfloat16(call: Call) -> GpuLaunch:
    (values,), (out,) = call.inputs, call.outputs
    length = pack_length(FLOAT32, elements(out))
    packs, rounding = elements(out) // length, kernel(call.device, "products.cu", "to_bfloat16", length)
    return rounding.over(packs, values, out, packs, packed=[values, out], reach=elements(out))
