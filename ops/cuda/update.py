"""Optimizer steps, generated from their rules."""

from __future__ import annotations

import math
from typing import Any, cast

from symrt.ops.core import formula
from symrt.ops.core.kernel import Call, Step, Steps, prepare_reference, tuned
from symrt.ops.cuda.formulas import print_formula
from symrt.ops.cuda.launch import FLOATS, HostValues, elements, kernel, warp_team
from symrt.ops.cuda.rows import as_table, with_tables
from symrt.ops.internal.apply_rule import operands
from symrt.storage.buffers import CSR, DENSE
from symrt.storage.cuda import CudaDevice


def _stores_every_row(buffer: Any) -> bool:
    return buffer.stype == DENSE or buffer.is_full


@tuned("gpu", "_update")
def generated_update(call: Call) -> Steps | None:
    (weight, grad, settings, rows, states), rule, device = (
        operands(call),
        call.attrs.rule,
        cast(CudaDevice, call.device),
    )
    if any(buffer.stype == CSR or buffer.dtype not in FLOATS for buffer in (weight, grad, *states)):
        return None
    rowwise, lazy = rule.row_mean_of is not None, call.attrs.lazy
    source, constants = print_formula(rule.results, weight.dtype)
    row_term = rule.row_mean_of if rowwise else formula.constant(0)
    row_source, row_constants = print_formula((row_term,), weight.dtype, "RowTerm")
    template = weight.dtype, grad.dtype, int(rowwise), *(state.dtype for state in states)
    update = kernel(device, "update.cu", "update", *template, generated=source + row_source)
    # Where rows do not matter, each element is one, and gets a thread.
    by_element = grad.stype == DENSE and rows is None and not rowwise
    height, width = (elements(grad), 1) if by_element else (weight.shape[0], math.prod(weight.shape[1:]))
    team, fixed = warp_team(width), (HostValues(settings.array), constants, row_constants, device.fault)

    def launches() -> list[Step]:
        if not all(map(_stores_every_row, (weight, *states))):
            # Inserting rows has to wait anyway, and waiting raises a bad id before anything changes.
            return [device.synchronize, prepare_reference(call)]
        gradient = as_table(grad) if grad.stype != DENSE else (grad, rows, height if rows is None else elements(rows))
        count = gradient[2] if lazy else height
        threads = count * team if width else 0
        return [update.over(threads, weight, *gradient, int(lazy), count, width, team, *fixed, *states)]

    return with_tables(call, launches)
