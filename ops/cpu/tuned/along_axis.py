"""Gathering, scattering, ranking and finding extremes along an axis."""

from __future__ import annotations

import math
from typing import Any

from symrt.ops.core.kernel import Call, ForEachSize, tuned
from symrt.ops.core.launch import Launch
from symrt.ops.core.sizes import Size
from symrt.ops.cpu.jit import kernel
from symrt.ops.cpu.tuned.common import MISS, REALS, elements
from symrt.ops.library.sums import reduced_axes

_MOST_RANKED = 128  # beyond this, sorting beats inserting


def _launch(call: Call, name: str, lines: Any, picked: Any, work: Any, *last: bool) -> Launch | None:
    (source, positions), (out,), (outer, size, inner), count = call.inputs, call.outputs, lines.dims, picked.dims[1]
    if out.dtype not in REALS or not call.is_worth_compiling(elements(lines) + elements(picked)):
        return None
    is_shared = positions.dims != picked.dims
    run = kernel("along_axis", name, out.dtype, SHARED_POSITIONS=is_shared)
    arguments, by_row = (
        (source, size, positions, count, inner, out, *last),
        [source, out] + [positions] * (not is_shared),
    )
    return Launch(run, arguments, [out], outer, work + elements(picked) * (MISS // 4), outer, by_row)


@tuned("cpu", "_take_along")
def gather_along(call: Call) -> Launch | None:
    return _launch(call, "take_along", call.inputs[0], call.outputs[0], 0)


@tuned("cpu", "_scatter_along", accumulates=True)
def scatter_add(call: Call) -> Launch | None:
    (out,) = call.outputs
    return _launch(call, "scatter_along", out, call.inputs[0], 0 if call.accumulate else elements(out), call.accumulate)


@tuned("cpu", "_rank")
def running_best(call: Call) -> Launch | None:
    (data,), (out,), count = call.inputs, call.outputs, call.attrs.k
    outer, size, inner = data.dims
    if (
        data.dtype not in REALS
        or not call.is_worth_compiling(elements(data))
        or Size in map(type, (size, inner, count))
    ):
        return None
    if not 0 < count <= _MOST_RANKED or size >= 2**31:
        return None
    lanes = 64 // data.dtype.itemsize
    name = "rank_within" if inner == 1 else "rank_across"
    run = kernel("along_axis", name, data.dtype, LANES=lanes, ROOM=_MOST_RANKED * lanes)
    arguments = data, size, inner, count, -1 if call.attrs.ascending else 1, out
    return Launch(run, arguments, [out], outer * -(-inner // lanes), 2 * elements(data), on_failure=ForEachSize(call))


@tuned("cpu", "max", "min")
def running_extreme(call: Call) -> Launch | None:
    (data,), (out,), dims = call.inputs, call.outputs, call.inputs[0].dims
    axes = reduced_axes(call.attrs, len(dims))
    if not axes or axes[-1] - axes[0] >= len(axes) or data.dtype not in REALS:
        return None
    if not (call.replayed and axes[0] and call.is_worth_compiling(elements(data))):
        return None
    outer, size, inner = map(math.prod, (dims[: axes[0]], dims[axes[0] : axes[-1] + 1], dims[axes[-1] + 1 :]))
    run = kernel("extremes", "extremes", data.dtype, LANES=64 // data.dtype.itemsize)
    arguments = data, size, inner, 1 if call.op.name == "max" else -1, out
    return Launch(run, arguments, [out], outer, elements(data), dims[0], [data, out])
