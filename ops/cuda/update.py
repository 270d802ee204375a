"""Optimizer steps, generated from their rules."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any, cast

from symrt.ops.core import formula
from symrt.ops.core.extensible import Extensible
from symrt.ops.core.kernel import Call, Plan, Planned, Step, Steps, prepare_reference, tuned
from symrt.ops.cuda.formulas import print_formula
from symrt.ops.cuda.launch import (
    BLOCK,
    FLOATS,
    FULL_DEVICE,
    GpuLaunch,
    HostValues,
    ceil_divide,
    elements,
    kernel,
    pack_length,
    warp_team,
)
from symrt.ops.cuda.row_sums import GroupSums
from symrt.ops.cuda.rows import as_table, layout_of, with_tables
from symrt.ops.growing.hash_index import DISCARDED
from symrt.ops.internal.apply_rule import operands
from symrt.ops.internal.updates import sum_and_update_calls
from symrt.storage.buffers import CSR, DENSE, Dense, RowSparse
from symrt.storage.cuda import CudaDevice
from symrt.storage.dtypes import INT64

_TURNS = 4  # rows for each team, where there is room for a row for each entry. Most ids repeat, and idle blocks cost
_NO_SUMS = None, None, None, 0, None, 0, 0, None, 0


def _stores_every_row(buffer: Any) -> bool:
    return buffer.stype == DENSE or buffer.is_full


def _has_kernel(call: Call) -> bool:
    weight, grad, *_, states = operands(call)
    return all(buffer.stype != CSR and buffer.dtype in FLOATS for buffer in (weight, grad, *states))


def _launch(call: Call, sums: GroupSums | None = None) -> GpuLaunch:
    weight, grad, settings, rows, squares, states = operands(call)
    rule, kept_row, device = call.attrs.rule, call.attrs.kept_row, cast(CudaDevice, call.device)
    rowwise, lazy = rule.row_mean_of is not None, call.attrs.lazy
    source, constants = print_formula(rule.results, weight.dtype)
    row_term = rule.row_mean_of if rowwise else formula.constant(0)
    row_source, row_constants = print_formula((row_term,), weight.dtype, "RowTerm")
    # Where rows do not matter, each pack is one, and gets a thread.
    by_element = grad.stype == DENSE and rows is None and not rowwise and kept_row is None
    height, width = weight.shape[0], math.prod(weight.shape[1:])
    length = pack_length(weight.dtype, elements(grad) if by_element else width, *(sums.sizes if sums else ()))
    if by_element:
        height, width = elements(grad) // length, length
    template = weight.dtype, grad.dtype, length, int(rowwise), *(state.dtype for state in states)
    update = kernel(device, "update.cu", "update", *template, generated=source + row_source)
    gradient = as_table(grad) if grad.stype != DENSE else (grad, rows, height if rows is None else elements(rows))
    count, team = gradient[2] if lazy else height, warp_team(width // length)
    fixed = HostValues(settings.array), squares, constants, row_constants, device.fault
    skipped = DISCARDED if isinstance(weight, Extensible) else kept_row
    is_mostly_spare = sums is not None and lazy and count * team >= FULL_DEVICE
    blocks = ceil_divide(count * team, BLOCK * (_TURNS if is_mostly_spare else 1)) if width else 0
    sizes = count, width, team, blocks * BLOCK // team, -1 if skipped is None else skipped
    arguments = weight, *gradient, int(lazy), *sizes, *fixed, *(sums.arguments if sums else _NO_SUMS)
    packed = weight, sums.terms if sums else gradient[0], *(() if rowwise else states)
    return update.over(blocks * BLOCK, *arguments, *states, packed=packed, reach=width)


def _may_go_by_slots(call: Call) -> bool:
    weight, grad, *_, states = operands(call)
    if weight.index is None or not (weight.index.is_on_device and call.attrs.lazy and isinstance(grad, RowSparse)):
        return False
    return all(one.index is weight.index and one.backlog is None for one in (weight, *states))


def _plan_by_slots(call: Call) -> Plan:
    """A growing table's update by a row_sparse gradient, as that of its memory by a compact one."""
    weight, grad, settings, _, squares, states = operands(call)
    device, (values, ids, count) = call.device, as_table(grad)

    def launches() -> list[Step]:
        gradient, slots = Dense(values.reshape(count, grad.width), device), Dense(device.empty((count,), INT64), device)
        finding = weight.index.plan_finding([device.xp.arange(count) if ids is None else ids], [slots], DISCARDED)
        inputs = [weight.slots, gradient, settings, slots, *filter(None, [squares]), *(one.slots for one in states)]
        return [*finding.make(), _launch(replace(call, attrs=call.attrs.replace(compact=True), inputs=inputs))]

    return Plan((layout_of(grad), weight.index.capacity), launches)


@tuned("gpu", "_update")
def generated_update(call: Call) -> Steps | None:
    weight, *_, states = operands(call)
    if _has_kernel(call) and _may_go_by_slots(call):
        return [Planned(lambda: _plan_by_slots(call))]

    def steps() -> list[Step]:
        if all(map(_stores_every_row, (weight, *states))):
            return [_launch(call)]
        # Inserting rows has to wait anyway, and waiting raises a bad id before anything changes.
        return [call.device.synchronize, prepare_reference(call)]

    return with_tables(call, steps) if _has_kernel(call) else None


@tuned("gpu", "_sum_and_update")
def sums_never_stored(call: Call) -> Steps | None:
    summing, update = sum_and_update_calls(call)
    weight, *_, states = operands(update)
    if not (_has_kernel(update) and all(one.stype == DENSE or one in call.whole for one in (weight, *states))):
        return None
    sums = GroupSums.of(summing)
    return [*sums.sum_heads, _launch(update, sums)]
