"""Choosing, gathering and scattering along the middle of three axes."""

from __future__ import annotations

from typing import Any

from symrt.ops.core.kernel import Call, tuned
from symrt.ops.cuda.grouping import Groups, group
from symrt.ops.cuda.launch import GpuLaunch, elements, kernel, line_team, zero
from symrt.ops.cuda.row_sums import GroupSums
from symrt.storage.dtypes import FLOAT16, INT64
from symrt.storage.exact import check_can_number

_MOST_SELECTED = 32  # selecting makes a pass for each, so beyond this the reference's sort is used
_MOST_SCATTERED = 64  # by one thread


def _layout(large: Any, small: Any, positions: Any) -> tuple[int, ...]:
    """The kernels' arguments `shared`, `size`, `k` and `inner`."""
    return int(positions.shape != small.shape), large.shape[1], *small.shape[1:]


@tuned("gpu", "_take_along")
def take_along(call: Call) -> GpuLaunch:
    (data, positions), (out,) = call.inputs, call.outputs
    take, count = kernel(call.device, "along_axis.cu", "take_along", out.dtype), elements(out)
    return take.over(count, data, out, count, positions, *_layout(data, out, positions))


@tuned("gpu", "_scatter_along", accumulates=True)
def scatter_short_lines(call: Call) -> list[GpuLaunch] | None:
    (terms, positions), (out,) = call.inputs, call.outputs
    outer, k, inner = terms.shape
    if k > _MOST_SCATTERED or (out.dtype == FLOAT16 and k > 1):  # this kernel would round after every term
        return None
    scatter, lines = kernel(call.device, "along_axis.cu", "scatter_along", out.dtype), outer * inner
    launch = scatter.over(lines, terms, out, lines, positions, *_layout(out, terms, positions))
    return [launch] if call.accumulate else [zero(out), launch]


@tuned("gpu", "_scatter_along", accumulates=True)
def scatter_by_groups(call: Call) -> list[GpuLaunch] | None:
    (terms, positions), (out,), device = call.inputs, call.outputs, call.device
    count, layout = elements(terms), _layout(out, terms, positions)
    if elements(out) > 2**31:  # slots have 32 bits
        return None
    keys, groups = device.empty((count,), INT64), Groups.empty(device, count)
    return [
        *[zero(out)] * (not call.accumulate),
        kernel(device, "along_axis.cu", "destinations").over(count, keys, count, positions, *layout),
        *group(device, keys, elements(out), groups),
        *GroupSums(device, (terms, groups.layout, groups.owners, groups.slots), 1).add_to(out),
    ]


@tuned("gpu", "_rank")
def select_first(call: Call) -> GpuLaunch | None:
    (data,), (out,), attrs = call.inputs, call.outputs, call.attrs
    if attrs.k > _MOST_SELECTED:
        return None
    select, (outer, length, inner) = kernel(call.device, "along_axis.cu", "select_first", data.dtype), data.shape
    check_can_number(length, attrs.shown_as)
    lines, team = outer * inner, line_team(outer, length, inner)
    return select.over(lines * team, data, out, lines, length, inner, team, attrs.k, int(attrs.ascending))
