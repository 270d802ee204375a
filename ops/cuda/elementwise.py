"""Formulas over dense arrays, and their sums."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from symrt.ops.core import formula
from symrt.ops.core.formula import Expr
from symrt.ops.core.kernel import Call, tuned
from symrt.ops.cuda.formulas import print_formula
from symrt.ops.cuda.launch import (
    FLOATS,
    FULL_DEVICE,
    MOST_INPUTS,
    GpuLaunch,
    ceil_divide,
    elements,
    kernel,
    structure,
    team_size,
    wide_dtype,
)
from symrt.ops.internal.map import merge_axes
from symrt.storage.device import Device, Shape
from symrt.storage.dtypes import INT64

Plan = Callable[[Any, Sequence[Any]], list[GpuLaunch]]  # takes the output and the inputs, as buffers or arrays

_TERMS_PER_THREAD = 16  # a sum is not cut into parts so small that a thread has fewer


def has_kernel(call: Call) -> bool:
    """Whether the call's formula can be generated. Integers are left to CuPy, which keeps NumPy's rules for them."""
    return call.outputs[0].dtype in FLOATS and len(call.inputs) <= MOST_INPUTS


class Layout:
    """A domain with as few axes as will do, and the strides along them of contiguous inputs that broadcast to it."""

    def __init__(self, domain: Shape, inputs: Sequence[Shape], out: Shape) -> None:
        self.sizes, (out_spans, *spans) = merge_axes(domain, [out, *inputs])
        axes = range(len(self.sizes))
        self.kept, self.summed = [a for a in axes if out_spans[a]], [a for a in axes if not out_spans[a]]
        self._strides = [
            [math.prod(self.sizes[b] for b in axes[a + 1 :] if spanned[b]) * spanned[a] for a in axes]
            for spanned in spans or [(False,) * len(axes)]  # C has no empty arrays
        ]

    def size(self, axes: Sequence[int]) -> int:
        return math.prod(self.sizes[axis] for axis in axes)

    def argument(self, axes: Sequence[int]) -> np.ndarray:
        """The kernels' `Axes`. With none, it is one axis that leads nowhere."""
        return structure([[row[axis] for axis in axes] or [0] for row in (self.sizes, *self._strides)], INT64)


def plan_map(device: Device, expr: Expr, dtype: np.dtype, domain: Shape, inputs: Sequence[Shape], add: int = 0) -> Plan:
    """Evaluate `expr` at each place of `domain`, whose first size, if it is not 1, may differ from run to run."""
    layout, (source, constants) = Layout(domain, inputs, domain), print_formula((expr,), dtype)
    launch = kernel(device, "elementwise.cu", "map", dtype, len(layout.kept), *[dtype] * len(inputs), generated=source)
    axes = layout.argument(layout.kept)
    return lambda out, arrays: [launch.over(elements(out), out, elements(out), add, axes, constants, *arrays)]


def _plan_sum(device: Device, expr: Expr, dtypes: Sequence[np.dtype], layout: Layout, count: int, add: int) -> Plan:
    """`dtypes` are that of the `count` inputs and that of the output. A few long sums take two passes."""
    size, terms, (dtype, out_dtype) = layout.size(layout.kept), layout.size(layout.summed), dtypes
    team = team_size(terms) if layout.summed[-1] == len(layout.sizes) - 1 else 1
    parts = max(min(ceil_divide(FULL_DEVICE, size * team), terms // (team * _TERMS_PER_THREAD)), 1)
    if parts == 1:
        return _sum_in_parts(device, expr, dtypes, layout, count, team, 1, add)
    partial = device.empty((parts * size,), wide_dtype(dtype))
    first = _sum_in_parts(device, expr, (dtype, partial.dtype), layout, count, team, parts, 0)
    second = plan_total(device, (partial.dtype, out_dtype), parts, size, add)
    return lambda out, arrays: first(partial, arrays) + second(out, [partial])


def plan_total(device: Device, dtypes: Sequence[np.dtype], parts: int, size: int, add: int) -> Plan:
    """Add up the rows of a (parts, size) array. Few sums have many parts, so teams are wide though they read apart."""
    layout, team = Layout((parts, size), [(parts, size)], (1, size)), team_size(parts) if size < FULL_DEVICE // 8 else 1
    return _sum_in_parts(device, formula.argument(0), dtypes, layout, 1, team, 1, add)


def _sum_in_parts(
    device: Device, expr: Expr, dtypes: Sequence[np.dtype], layout: Layout, count: int, team: int, parts: int, add: int
) -> Plan:
    (source, constants), kept, summed = print_formula((expr,), dtypes[0]), layout.kept, layout.summed
    template = *dtypes, max(len(kept), 1), len(summed), *[dtypes[0]] * count
    launch, size = kernel(device, "elementwise.cu", "map_sum", *template, generated=source), layout.size(kept)
    settings = size, layout.size(summed), parts, team, add, layout.argument(kept), layout.argument(summed), constants
    return lambda out, arrays: [launch.over(size * parts * team, out, *settings, *arrays)]


@tuned("gpu", "_map", accumulates=True)
def generated_map(call: Call) -> list[GpuLaunch] | None:
    (out,), inputs, expr, add = call.outputs, call.inputs, call.attrs.expr, int(call.accumulate)
    domain, shapes = tuple(map(int, call.attrs.domain)), [buffer.shape for buffer in inputs]
    if not has_kernel(call) or 0 in domain:
        return None
    if out.shape == domain:
        plan = plan_map(call.device, expr, out.dtype, domain, shapes, add)
    else:
        layout = Layout(domain, shapes, out.shape)
        plan = _plan_sum(call.device, expr, (out.dtype, out.dtype), layout, len(inputs), add)
    return plan(out, inputs)
