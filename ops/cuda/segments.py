"""Work on a graph's edges, and on segments. The sort by key is left to CuPy."""

from __future__ import annotations

import math

from symrt.ops.core.kernel import Call, tuned
from symrt.ops.cuda.launch import WARP, GpuLaunch, Kernel, elements, kernel, warp_team
from symrt.ops.internal.segments import check_length


def _named(call: Call, length: int) -> Kernel:
    """The kernel that is named after the operator, for arrays that have `length` entries."""
    index = call.inputs[1]
    check_length(elements(index), length)
    return kernel(call.device, "segments.cu", call.op.name[1:], call.outputs[0].dtype, index.dtype)


def _by_segment(call: Call, *arrays: object, settings: tuple[int, ...] = ()) -> GpuLaunch:
    """A team for each column of each segment. In a wide row, neighbouring threads take neighbouring columns instead."""
    (starts, index, data, *_), (out,) = call.inputs, call.outputs
    count, width = elements(starts) - 1, math.prod(out.shape[1:])
    team = min(warp_team(elements(index) // max(count, 1)), WARP // warp_team(width))
    return _named(call, data.shape[0]).over(count * width * team, starts, *arrays, out, count, width, team, *settings)


@tuned("gpu", "_reduce_segments", "_softmax_segments", "_softmax_segments_backward")
def segment_teams(call: Call) -> GpuLaunch:
    (_, index, *arrays), attrs = call.inputs, call.attrs
    settings = (int(attrs.largest),) if call.op.name == "_reduce_segments" else ()
    return _by_segment(call, index if attrs.ordered else None, *arrays, settings=settings)


@tuned("gpu", "_weighted_sums")
def sums_by_head(call: Call) -> GpuLaunch:
    _, index, weights, table, *order = call.inputs
    return _by_segment(call, index, weights, table, order[0] if order else None, settings=(table.shape[1],))


@tuned("gpu", "_take_for_entries")
def rows_for_entries(call: Call) -> GpuLaunch:
    (out,), attrs, count = call.outputs, call.attrs, elements(call.inputs[0]) - 1
    settings = count, out.shape[0], math.prod(out.shape[1:]), int(attrs.ordered), int(attrs.by_column)
    return _named(call, out.shape[0]).over(elements(out), *call.inputs, out, *settings)


@tuned("gpu", "_entry_products")
def sampled_products(call: Call) -> GpuLaunch:
    (out,), count, width = call.outputs, elements(call.inputs[0]) - 1, call.inputs[2].shape[2]
    team = warp_team(width)
    return _named(call, out.shape[0]).over(elements(out) * team, *call.inputs, out, count, *out.shape, width, team)
