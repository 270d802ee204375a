"""The skinny dense products of layers that follow a sparse one. All others go to BLAS."""

from __future__ import annotations

import numpy as np

from symrt.ops.core.kernel import LARGE, Call, Step, tuned
from symrt.ops.cpu.jit import has_avx512, kernel
from symrt.ops.cpu.threads import run_range
from symrt.ops.cpu.tuned.common import REALS, tiling

_CACHED_BYTES = 256 * 1024  # what is read over and over must stay in the second-level cache
_SLAB = 128  # of the depth, at least
_MOST_SLABS = 64


def _row_bytes() -> int:
    """How wide six rows of sums may be, and all stay in registers."""
    return 256 if has_avx512() else 64


@tuned("cpu", "_matmul")
def skinny_product(call: Call) -> Step | None:
    (a, b), (out,), attrs, dtype = call.inputs, call.outputs, call.attrs, call.outputs[0].dtype
    (height, width), depth = out.shape, a.shape[not attrs.transpose_a]
    volume, cached = height * depth * width, _CACHED_BYTES // dtype.itemsize
    if not (call.replayed and dtype in REALS and volume >= 4 * LARGE and (width >= 8 or depth <= _SLAB)):
        return None
    if depth * width <= cached and height >= max(depth // 4, 24) and not attrs.transpose_a:
        slab = depth
    elif height * width <= cached and depth >= height >= 4 and not attrs.transpose_b:
        slab = max(_SLAB, -(-depth // _MOST_SLABS))
    else:
        return None
    run, slabs = kernel("products", "matmul", dtype, **tiling(width, dtype, _row_bytes())).run, -(-depth // slab)
    strides, tasks = (1, height) if attrs.transpose_a else (depth, 1), slabs * -(-height // 6)
    turned = call.device.empty((depth, width), dtype) if attrs.transpose_b else None
    partial = call.device.empty((slabs, height * width), dtype) if slabs > 1 else None

    def step() -> None:
        right, target = b.flat, out.flat if partial is None else partial.ravel()
        if turned is not None:
            turned[...] = b.array.T
            right = turned.ravel()
        run_range(run, tasks, volume // 8, a.flat, *strides, right, height, depth, width, slab, target)
        if partial is not None:
            np.add.reduce(partial, out=out.flat)

    return step
