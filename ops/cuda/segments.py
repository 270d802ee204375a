"""Work on a graph's edges, and on segments. The sort by key is left to CuPy."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from symrt.ops.core.kernel import Call, tuned
from symrt.ops.cuda.launch import WARP, CudaKernel, GpuLaunch, elements, kernel, pack_length, warp_team
from symrt.ops.internal.segments import check_length


def _named(call: Call, length: int, *packing: int) -> CudaKernel:
    """The kernel that is named after the operator, for arrays that have `length` entries."""
    index = call.inputs[1]
    check_length(elements(index), length)
    return kernel(call.device, "segments.cu", call.op.name[1:], call.outputs[0].dtype, index.dtype, *packing)


def _by_segment(
    call: Call, named: CudaKernel, columns: int, *arrays: object, settings: Sequence[int], packed: Sequence[Any] = ()
) -> GpuLaunch:
    """A team for each column of each segment. In a wide row, neighbouring threads take neighbouring columns instead."""
    (starts, index, *_), (out,) = call.inputs, call.outputs
    count = elements(starts) - 1
    team = min(warp_team(elements(index) // max(count, 1)), WARP // warp_team(columns))
    return named.over(count * columns * team, starts, *arrays, out, count, columns, team, *settings, packed=packed)


@tuned("gpu", "_reduce_segments", "_softmax_segments", "_softmax_segments_backward")
def segment_teams(call: Call) -> GpuLaunch:
    (_, index, *arrays), attrs, width = call.inputs, call.attrs, math.prod(call.outputs[0].shape[1:])
    settings = (int(attrs.largest),) if call.op.name == "_reduce_segments" else ()
    named = _named(call, arrays[0].shape[0])
    return _by_segment(call, named, width, index if attrs.ordered else None, *arrays, settings=settings)


@tuned("gpu", "_weighted_sums")
def sums_by_head(call: Call) -> GpuLaunch:
    (_, index, weights, table, *order), (out,) = call.inputs, call.outputs
    length = pack_length(out.dtype, math.prod(table.shape[2:]))
    named, packs = _named(call, weights.shape[0], length), math.prod(out.shape[1:]) // length
    arrays = index, weights, table, order[0] if order else None
    return _by_segment(call, named, packs, *arrays, settings=[table.shape[1]], packed=(table, out))


@tuned("gpu", "_take_for_entries")
def rows_for_entries(call: Call) -> GpuLaunch:
    (starts, _, data), (out,), attrs = call.inputs, call.outputs, call.attrs
    width = math.prod(out.shape[1:])
    length = pack_length(out.dtype, width)
    settings = elements(starts) - 1, out.shape[0], width, int(attrs.ordered), int(attrs.by_column)
    take = _named(call, out.shape[0], length)
    return take.over(elements(out) // length, *call.inputs, out, *settings, packed=(data, out))


@tuned("gpu", "_entry_products")
def sampled_products(call: Call) -> GpuLaunch:
    (starts, _, lhs, rhs), (out,) = call.inputs, call.outputs
    length = pack_length(out.dtype, lhs.shape[2])
    team, multiply = warp_team(lhs.shape[2] // length), _named(call, out.shape[0], length)
    sizes = elements(starts) - 1, *out.shape, lhs.shape[2], team
    return multiply.over(elements(out) * team, *call.inputs, out, *sizes, packed=(lhs, rhs))
