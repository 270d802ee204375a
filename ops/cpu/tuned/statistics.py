"""Norms, and BatchNorm's statistics."""

from __future__ import annotations

import math

from symrt.ops.core.kernel import Call, Steps, tuned
from symrt.ops.core.launch import Count, Launch
from symrt.ops.core.sizes import Size
from symrt.ops.cpu.jit import kernel
from symrt.ops.cpu.tuned.common import REALS, elements
from symrt.ops.library.sums import reduced_axes
from symrt.storage.buffers import DENSE

_LANES = 16  # as in kernels/statistics.py


@tuned("cpu", "norm")
def wide_sums(call: Call) -> Launch | None:
    (data,), (out,), dims = call.inputs, call.outputs, call.inputs[0].dims
    axes = reduced_axes(call.attrs, len(dims))
    if not axes or axes[-1] - axes[0] >= len(axes) or data.stype != DENSE:
        return None
    if data.dtype not in REALS or out.dtype != data.dtype:
        return None
    if not (call.replayed and call.is_worth_compiling(elements(data))):
        return None
    outer, size, inner = map(math.prod, (dims[: axes[0]], dims[axes[0] : axes[-1] + 1], dims[axes[-1] + 1 :]))
    run = kernel("statistics", "norms", data.dtype, SQUARED=call.attrs.ord == 2)
    rows = dims[0] if axes[0] else None
    return Launch(run, (data, size, inner, out), [out], outer, elements(data), rows, [data, out])


@tuned("cpu", "_batch_statistics")
def two_passes(call: Call) -> Steps | None:
    (data, gamma, *moving), attrs = call.inputs, call.attrs
    axis = attrs.axis % len(data.dims)
    outer, channels, inner = math.prod(data.dims[:axis]), data.dims[axis], math.prod(data.dims[axis + 1 :])
    if attrs.use_global_stats or data.dtype not in REALS or type(channels) is Size:
        return None
    if not call.is_worth_compiling(elements(data)):
        return None
    counted = Count()  # how much of `outer` is read

    def follow_mode() -> None:
        counted.word[0] = call.sizes.of(outer) if call.mode.training else 0
        if call.mode.training and attrs.fix_gamma:
            gamma.array.fill(1)

    if inner == 1:
        name, sizes, over = "moments_of_columns", [counted, channels], -(-channels // _LANES)
    else:
        name, sizes, over = "moments_of_runs", [counted, channels, inner], channels
    arguments = *sizes, data, *moving, *call.outputs
    return [
        follow_mode,
        Launch(kernel("statistics", name, data.dtype), arguments, call.outputs, over, 3 * elements(data)),
    ]
