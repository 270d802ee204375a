"""Dense products in a program. One that runs only once goes to BLAS."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from symrt.ops.core.kernel import Call, tuned
from symrt.ops.core.launch import Launch, Parts
from symrt.ops.core.sizes import Size, estimate
from symrt.ops.cpu.jit import Compiled, kernel
from symrt.ops.cpu.processor import has_avx512
from symrt.ops.cpu.tuned.blocks import ArrayBlock, copy_block, strides_of
from symrt.ops.cpu.tuned.common import REALS, add_slabs, count_of, fraction, tiling

_BY_ROWS, _BY_TILES, _BY_MATRICES = range(3)  # as in kernels/products.py
_BLOCK = 96
_FEW = 4  # with fewer rows or columns than this, a result is computed element by element
_SLAB = 256  # of the depth, at least
_ENOUGH_TILES = 128  # for any number of threads
_MULTIPLY_ADDS = 12  # in a unit of work
_BLAS_FROM = 768  # a matrix with two sides this long outgrows the cache, and BLAS's blocking is then faster


def _lanes(dtype: np.dtype, width: Any) -> int:
    """Six rows of sums must stay in registers."""
    return max(tiling(width, dtype, 256 if has_avx512() else 64)["LANES"], 32 // dtype.itemsize)


def matmul_kernel(dtype: np.dtype, width: Any) -> Compiled:
    return kernel("products", "matmul", dtype, LANES=_lanes(dtype, width))


def _accepts(call: Call, volume: Any) -> bool:
    return call.replayed and call.outputs[0].dtype in REALS and volume != 0 and call.is_worth_compiling(volume)


@tuned("cpu", "_matmul")
def tiled_product(call: Call) -> list[Launch] | None:
    (a, b), (out,), attrs = call.inputs, call.outputs, call.attrs
    (height, width), depth = out.dims, a.dims[not attrs.transpose_a]
    is_tall, is_deep, is_wide = (type(side) is not Size and side >= _BLAS_FROM for side in (height, depth, width))
    if (is_wide and (is_deep or (is_tall and estimate(depth) >= _SLAB))) or not _accepts(call, height * depth * width):
        return None
    if type(height) is Size or not (attrs.transpose_a or 4 * height < min(estimate(depth), estimate(width))):
        return _by_rows(call, height, depth, width)
    if type(width) is Size:
        return None
    tiles, work = -(-height // _BLOCK) * -(-width // _lanes(out.dtype, width)), height * depth * width
    slabs = Parts(depth, _SLAB, min(-(-_ENOUGH_TILES // tiles), 64))
    target = out if count_of(slabs) == 1 else call.scratch((count_of(slabs) * height * width,), out.dtype)
    left = (1, height) if attrs.transpose_a else (depth, 1)
    right = (1, depth) if attrs.transpose_b else (width, 1)
    arguments = _BY_TILES, 0, slabs, height, depth, width, a, *left, b, *right, target
    launch = Launch(
        matmul_kernel(out.dtype, width),
        arguments,
        [target],
        slabs._replace(times=tiles),
        fraction(work, _MULTIPLY_ADDS),
    )
    return [launch] if target is out else [launch, add_slabs(slabs, target, out, False)]


def _by_rows(call: Call, height: Any, depth: Any, width: Any) -> list[Launch]:
    (a, b), (out,) = call.inputs, call.outputs
    work, launches, least = fraction(height * depth * width, _MULTIPLY_ADDS), [], 0

    def dots(most_height: int, work: Any) -> Launch:
        arguments = most_height, height, depth, width, a, b, out
        return Launch(kernel("products", "dots", out.dtype), arguments, [out], height * width, work, height, [a, out])

    is_plain = not call.attrs.transpose_a
    if is_plain and (call.attrs.transpose_b or width == 1):
        if any(type(size) is int and size < _FEW for size in (height, width)):
            return [dots(2**62, height * width * (depth + 16))]
        if type(height) is Size:
            least, launches = _FEW, [dots(_FEW - 1, fraction(depth * width, 2))]
    if call.attrs.transpose_b and width != 1:  # each tile of rows reads all of it, so it is transposed once for them
        source, b = ArrayBlock(b, 0, (1, depth)), call.scratch((depth, width), out.dtype)
        launches += copy_block(b.dims, source, ArrayBlock(b, 0, strides_of(b.dims)), when=height - least) or []
    arguments = (
        _BY_ROWS,
        least,
        1,
        height,
        depth,
        width,
        a,
        *((depth, 1) if is_plain else (1, height)),
        b,
        width,
        1,
        out,
    )
    return [
        *launches,
        Launch(matmul_kernel(out.dtype, width), arguments, [out], height, work, height, [out] + [a] * is_plain),
    ]


@tuned("cpu", "batch_dot")
def product_of_each(call: Call) -> Launch | None:
    (a, b), (out,), attrs = call.inputs, call.outputs, call.attrs
    (*batch, height, width), depth = out.dims, a.dims[-2 if attrs.transpose_a else -1]
    volume = math.prod(out.dims) * depth
    if not _accepts(call, volume):
        return None
    left = (1, height) if attrs.transpose_a else (depth, 1)
    right = (1, depth) if attrs.transpose_b else (width, 1)
    arguments = _BY_MATRICES, 0, 1, height, depth, width, a, *left, b, *right, out
    work = fraction(volume + 12 * math.prod(a.dims) + 12 * math.prod(b.dims), _MULTIPLY_ADDS)
    return Launch(matmul_kernel(out.dtype, width), arguments, [out], math.prod(batch), work, batch[0], [a, b, out])
