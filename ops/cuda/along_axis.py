"""Choosing, gathering and scattering along the middle of three axes."""

from __future__ import annotations

from typing import Any

from symrt.ops.core.kernel import Call, Step, tuned
from symrt.ops.cuda.grouping import group
from symrt.ops.cuda.launch import kernel, line_team
from symrt.ops.cuda.row_sums import GroupSums
from symrt.storage.dtypes import FLOAT16, INT64
from symrt.storage.grouping import Grouping

_MOST_SELECTED = 32  # selecting makes a pass for each, so beyond this the reference's sort is used
_MOST_SCATTERED = 64  # by one thread


def _layout(large: Any, small: Any, positions: Any) -> tuple[int, ...]:
    """The kernels' arguments `shared`, `size`, `k` and `inner`."""
    return int(positions.shape != small.shape), large.shape[1], *small.shape[1:]


@tuned("gpu", "_take_along")
def take_along(call: Call) -> Step:
    (data, positions), (out,) = call.inputs, call.outputs
    launch, layout = kernel(call.device, "along_axis.cu", "take_along", out.dtype), _layout(data, out, positions)
    return lambda: launch(out.flat.size, data.flat, out.flat, out.flat.size, positions.flat, *layout)


@tuned("gpu", "_scatter_along", accumulates=True)
def scatter_short_lines(call: Call) -> Step | None:
    (terms, positions), (out,) = call.inputs, call.outputs
    outer, k, inner = terms.shape
    if k > _MOST_SCATTERED or (out.dtype == FLOAT16 and k > 1):  # this kernel would round after every term
        return None
    launch, layout = kernel(call.device, "along_axis.cu", "scatter_along", out.dtype), _layout(out, terms, positions)

    def step() -> None:
        if not call.accumulate:
            out.clear()
        launch(outer * inner, terms.flat, out.flat, outer * inner, positions.flat, *layout)

    return step


@tuned("gpu", "_scatter_along", accumulates=True)
def scatter_by_groups(call: Call) -> Step:
    (terms, positions), (out,), device = call.inputs, call.outputs, call.device
    count, layout = terms.flat.size, _layout(out, terms, positions)
    keys, grouping = device.empty((count,), INT64), Grouping(out.flat.shape, device)
    destinations, sums = kernel(device, "along_axis.cu", "destinations"), GroupSums(grouping, out.dtype, 1, 1)

    def step() -> None:
        if not call.accumulate:
            out.clear()
        destinations(count, keys, count, positions.flat, *layout)
        group(grouping, keys)
        sums(terms.flat, None, count, out.flat, compact=False, add=1)

    return step


@tuned("gpu", "_rank")
def select_first(call: Call) -> Step | None:
    (data,), (out,), attrs = call.inputs, call.outputs, call.attrs
    if attrs.k > _MOST_SELECTED:
        return None
    launch, (outer, length, inner) = kernel(call.device, "along_axis.cu", "select_first", data.dtype), data.shape
    lines, team = outer * inner, line_team(outer, length, inner)
    return lambda: launch(lines * team, data.flat, out.flat, lines, length, inner, team, attrs.k, int(attrs.ascending))
