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
    CudaKernel,
    GpuLaunch,
    ceil_divide,
    kernel,
    pack_length,
    structure,
    team_size,
    wide_dtype,
)
from symrt.ops.internal.map import merge_axes
from symrt.storage.device import Device, Shape
from symrt.storage.dtypes import INT64

Plan = Callable[[Any, Sequence[Any]], list[GpuLaunch]]  # takes the output and the inputs, as buffers or arrays

_TERMS_PER_THREAD = 16  # a sum is not cut into parts so small that a thread has fewer
_LEAST_PACKED = 1024  # elements; fewer are no quicker in packs


def has_kernel(call: Call) -> bool:
    """Whether the call's formula can be generated. Integers are left to CuPy, which keeps NumPy's rules for them."""
    return call.outputs[0].dtype in FLOATS and len(call.inputs) <= MOST_INPUTS


class MapLayout:
    """A domain with as few axes as will do, and the strides along them of contiguous inputs that broadcast to it.

    The last axis is counted in packs of `length` elements.
    """

    def __init__(self, domain: Shape, inputs: Sequence[Shape], out: Shape, dtype: np.dtype) -> None:
        sizes, (out_spans, *spans) = merge_axes(domain, [out, *inputs])
        axes, self.elements = range(len(sizes)), math.prod(sizes)
        self.kept, self.summed = [a for a in axes if out_spans[a]], [a for a in axes if not out_spans[a]]
        self.keeps_last, self._spans_last = out_spans[-1], [spanned[-1] for spanned in spans]
        self.length = pack_length(dtype, sizes[-1]) if self.elements >= _LEAST_PACKED else 1
        self.spread = sum(1 << number for number, spanned in enumerate(spans) if not spanned[-1])
        self._sizes = *sizes[:-1], sizes[-1] // self.length
        self._strides = []
        for spanned in spans or [(False,) * len(axes)]:  # C has no empty arrays
            outer = [math.prod(sizes[b] for b in axes[a + 1 :] if spanned[b]) * spanned[a] for a in axes[:-1]]
            self._strides.append([*outer, self.length * spanned[-1]])

    def size(self, axes: Sequence[int]) -> int:
        return math.prod(self._sizes[axis] for axis in axes)

    def argument(self, axes: Sequence[int]) -> np.ndarray:
        """The kernels' `Axes`. With none, it is one axis that leads nowhere."""
        return structure([[row[axis] for axis in axes] or [0] for row in (self._sizes, *self._strides)], INT64)

    def launch(
        self, formula_kernel: CudaKernel, threads: int, out: Any, settings: Sequence[Any], inputs: Any
    ) -> GpuLaunch:
        moved = zip((out, *inputs), (self.keeps_last, *self._spans_last))
        packed = [array for array, spans_last in moved if spans_last and self.length > 1]
        return formula_kernel.over(threads, out, *settings, *inputs, packed=packed, reach=self.elements)


def plan_map(device: Device, expr: Expr, dtype: np.dtype, domain: Shape, inputs: Sequence[Shape], add: int = 0) -> Plan:
    """Evaluate `expr` at each place of `domain`."""
    layout, (source, constants) = MapLayout(domain, inputs, domain, dtype), print_formula((expr,), dtype)
    template, packs = (dtype, layout.length, len(layout.kept), *[dtype] * len(inputs)), layout.size(layout.kept)
    evaluate = kernel(device, "elementwise.cu", "map", *template, generated=source)
    settings = packs, add, layout.argument(layout.kept), layout.spread, constants
    return lambda out, arrays: [layout.launch(evaluate, packs, out, settings, arrays)]


def _plan_sum(device: Device, expr: Expr, dtypes: Sequence[np.dtype], layout: MapLayout, count: int, add: int) -> Plan:
    """`dtypes` are that of the `count` inputs and that of the output. A few long sums take two passes."""
    size, terms, (dtype, out_dtype) = layout.size(layout.kept), layout.size(layout.summed), dtypes
    team = 1 if layout.keeps_last else team_size(terms)
    parts = max(min(ceil_divide(FULL_DEVICE, size * team), terms // (team * _TERMS_PER_THREAD)), 1)
    if parts == 1:
        return _sum_in_parts(device, expr, dtypes, layout, count, team, 1, add)
    sums = size * layout.length if layout.keeps_last else size
    partial = device.empty((parts * sums,), wide_dtype(dtype))
    first = _sum_in_parts(device, expr, (dtype, partial.dtype), layout, count, team, parts, 0)
    second = plan_total(device, (partial.dtype, out_dtype), parts, sums, add)
    return lambda out, arrays: first(partial, arrays) + second(out, [partial])


def plan_total(device: Device, dtypes: Sequence[np.dtype], parts: int, size: int, add: int) -> Plan:
    """Add up the rows of a (parts, size) array. Few sums have many parts, so teams are wide though they read apart."""
    layout = MapLayout((parts, size), [(parts, size)], (1, size), dtypes[0])
    team = team_size(parts) if size < FULL_DEVICE // 8 else 1
    return _sum_in_parts(device, formula.argument(0), dtypes, layout, 1, team, 1, add)


def _sum_in_parts(
    device: Device,
    expr: Expr,
    dtypes: Sequence[np.dtype],
    layout: MapLayout,
    count: int,
    team: int,
    parts: int,
    add: int,
) -> Plan:
    (source, constants), kept, summed = print_formula((expr,), dtypes[0]), layout.kept, layout.summed
    packing = layout.length, int(layout.keeps_last and layout.length > 1)
    template = *dtypes, *packing, max(len(kept), 1), len(summed), *[dtypes[0]] * count
    add_up, size = kernel(device, "elementwise.cu", "map_sum", *template, generated=source), layout.size(kept)
    axes = layout.argument(kept), layout.argument(summed), layout.spread
    settings = size, layout.size(summed), parts, team, add, *axes, constants
    return lambda out, arrays: [layout.launch(add_up, size * parts * team, out, settings, arrays)]


@tuned("gpu", "_map", accumulates=True)
def generated_map(call: Call) -> list[GpuLaunch] | None:
    (out,), inputs, expr, add = call.outputs, call.inputs, call.attrs.expr, int(call.accumulate)
    domain, shapes = tuple(map(int, call.attrs.domain)), [buffer.shape for buffer in inputs]
    if not has_kernel(call) or 0 in domain:
        return None
    if out.shape == domain:
        plan = plan_map(call.device, expr, out.dtype, domain, shapes, add)
    else:
        layout = MapLayout(domain, shapes, out.shape, out.dtype)
        plan = _plan_sum(call.device, expr, (out.dtype, out.dtype), layout, len(inputs), add)
    return plan(out, inputs)
