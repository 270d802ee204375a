"""Bags, CSR x dense, and sums by group."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from symrt.ops.core.kernel import Call, Steps, tuned
from symrt.ops.cuda.blocks import copy_columns
from symrt.ops.cuda.launch import (
    WARP,
    GpuLaunch,
    Together,
    ceil_divide,
    elements,
    kernel,
    pack_length,
    warp_team,
    wide_dtype,
    zero,
)
from symrt.ops.cuda.lookups import gather
from symrt.ops.cuda.rows import table_arguments, with_tables
from symrt.ops.internal.pooled import ARRAY, PRODUCT, Part, placed_parts
from symrt.storage.device import Device

FAN_BITS = 5  # as in common.cuh
_LEVELS = range(1, 6)  # enough for 2**30 entries
_LOADS_IN_FLIGHT = 4  # a bag is not shared by so many threads that each has fewer entries


class _Bags(NamedTuple):
    """The first arguments of `pool_rows`."""

    indptr: Any
    length: int
    ids: Any
    weights: Any
    is_masked: int = 0


def _pool(bags: _Bags, table: Any, out: Any, offset: int, stride: int, add: int = 0) -> GpuLaunch:
    width, count, stored = math.prod(table.shape[1:]), elements(out) // max(stride, 1), table_arguments(table)
    length = pack_length(out.dtype, width, offset, stride)
    span, entries = warp_team(width // length), elements(bags.ids)
    bands = min(warp_team(entries // max(count, 1) // _LOADS_IN_FLIGHT), WARP // span)
    has_every_row = stored[1] is None and stored[2] == table.shape[0]
    pool = kernel(out.device, "row_sums.cu", "pool_rows", out.dtype, bags.ids.dtype, length, int(has_every_row))
    threads = count * ceil_divide(width // length, span) * span * bands
    arguments = *bags, *stored, out, offset, stride, add, count, width, span, bands
    return pool.over(threads, *arguments, packed=(stored[0], out), reach=entries)


@tuned("gpu", "_csr_dot", accumulates=True)
def csr_dot(call: Call) -> Steps:
    (indptr, columns, values, table), (out,) = call.inputs, call.outputs
    bags, width = _Bags(indptr, 0, columns, values), math.prod(out.shape[1:])
    return with_tables(call, lambda: [_pool(bags, table, out, 0, width, int(call.accumulate))])


@tuned("gpu", "_csr_row_totals")
def totals_by_row(call: Call) -> GpuLaunch:
    (out,), height = call.outputs, call.outputs[0].shape[0]
    team = warp_team(elements(call.inputs[1]) // max(height, 1))
    add_up = kernel(call.device, "row_sums.cu", "row_totals", out.dtype)
    return add_up.over(height * team, *call.inputs, out, height, team)


def _write_part(part: Part, inputs: Sequence[Any], out: Any, offset: int) -> GpuLaunch:
    stride = out.shape[-1]
    if part.kind == ARRAY:
        return copy_columns(inputs[0], 0, part.width, out, offset, stride, part.width)
    if part.kind == PRODUCT:
        indptr, columns, values, table = inputs
        return _pool(_Bags(indptr, 0, columns, values), table, out, offset, stride)
    table, ids, *weights = inputs
    if ids.shape[-1] == 1 and not weights:
        return gather(table, ids, out, offset, stride)
    bags = _Bags(None, ids.shape[-1], ids, weights[0] if weights else None, int(part.is_masked))
    return _pool(bags, table, out, offset, stride)


@tuned("gpu", "_pool_rows")
def sums_in_registers(call: Call) -> Steps:
    (out,) = call.outputs
    return with_tables(
        call, lambda: [Together([_write_part(part, inputs, out, at) for part, inputs, at in placed_parts(call)])]
    )


class GroupSums:
    """Sums of rows of `width` elements by group. After `sum_heads`, a kernel finds each total from `arguments`."""

    def __init__(
        self,
        device: Device,
        inputs: Sequence[Any],
        width: int,
        stride: int | None = None,
        offset: int = 0,
        is_masked: bool = False,
    ) -> None:
        """`inputs` are those of `_segment_sum`."""
        self.terms, layout, owners, self._slots, *weights = inputs
        self._device, self._width, dtype, entries = device, width, self.terms.dtype, elements(owners)
        self.sizes = width, offset, stride or width  # which a pack's length must divide
        stretches = [ceil_divide(entries, 1 << FAN_BITS * level) for level in _LEVELS]
        heads = device.empty((sum(stretches) * width,), wide_dtype(dtype))
        source = owners, weights[0] if weights else None, int(is_masked), self.terms, offset, stride or width
        self.arguments = layout, *source, heads, entries
        # The first stretch has no head. A level with no other is an empty launch, which keeps siblings in step.
        self.sum_heads = [
            self._over_rows("sum_heads", count if count > 1 else 0, level) for level, count in zip(_LEVELS, stretches)
        ]

    def _over_rows(self, name: str, rows: int, last_argument: Any, packed: Sequence[Any] = ()) -> GpuLaunch:
        length = pack_length(self.terms.dtype, *self.sizes)
        arguments = *self.arguments, self._width, self._slots, last_argument
        summing = kernel(self._device, "row_sums.cu", name, self.terms.dtype, length)
        return summing.over(rows * self._width // length, *arguments, packed=(self.terms, *packed))

    @staticmethod
    def of(call: Call) -> GroupSums:
        """Those of a `_segment_sum`."""
        width, attrs = math.prod(call.outputs[0].shape[1:]), call.attrs
        return GroupSums(call.device, call.inputs, width, attrs.stride, attrs.offset, attrs.is_masked)

    def add_to(self, out: Any) -> list[GpuLaunch]:
        rows = min(elements(self._slots), elements(out) // max(self._width, 1))
        return [*self.sum_heads, self._over_rows("sum_groups", rows, out, [out])]


@tuned("gpu", "_segment_sum", accumulates=True)
def segment_sum(call: Call) -> list[GpuLaunch]:
    (out,) = call.outputs
    return [zero(out)] * (not call.accumulate) + GroupSums.of(call).add_to(out)
