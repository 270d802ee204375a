"""Optimizer steps, generated from their rules."""

from __future__ import annotations

import math
from typing import Any, cast

from symrt.ops.core import formula
from symrt.ops.core.kernel import Call, Step, prepare_reference, tuned
from symrt.ops.cuda.formulas import print_formula
from symrt.ops.cuda.launch import FLOATS, kernel, warp_team
from symrt.ops.cuda.rows import as_table
from symrt.ops.internal.apply_rule import is_lazy
from symrt.storage.buffers import CSR, DENSE
from symrt.storage.cuda import CudaDevice


def _stores_every_row(buffer: Any) -> bool:
    return buffer.stype == DENSE or buffer.is_full


@tuned("gpu", "_update")
def generated_update(call: Call) -> Step | None:
    (weight, grad, *states), rule, device = call.inputs, call.attrs.rule, cast(CudaDevice, call.device)
    if any(buffer.stype == CSR or buffer.dtype not in FLOATS for buffer in call.inputs):
        return None
    rowwise, lazy = rule.row_mean_of is not None, is_lazy(rule, weight, grad)
    source, constants = print_formula(rule.results, weight.dtype)
    row_term = rule.row_mean_of if rowwise else formula.constant(0)
    row_source, row_constants = print_formula((row_term,), weight.dtype, "RowTerm")
    template = weight.dtype, grad.dtype, int(rowwise), *(state.dtype for state in states)
    launch = kernel(device, "update.cu", "update", *template, generated=source + row_source)
    # Where rows do not matter, each element is one, and gets a thread.
    by_element = grad.stype == DENSE and not rowwise
    height, width = (grad.flat.size, 1) if by_element else (weight.shape[0], math.prod(weight.shape[1:]))
    team, targets, reference = warp_team(width), (weight, *states), prepare_reference(call)

    def step(lr: float, wd: float, rescale_grad: float) -> None:
        with device.current():
            if not all(map(_stores_every_row, targets)):
                device.synchronize()  # raises a bad id before anything changes; inserting rows has to wait anyway
                reference(lr, wd, rescale_grad)
                return
            values, rows, stored = (grad.flat, None, height) if by_element else as_table(grad)
            count, (weights, *state_values) = stored if lazy else height, [as_table(t).values for t in targets]
            sizes, settings = (stored, int(lazy), count, width, team), (float(lr), float(wd), float(rescale_grad))
            fixed = constants, row_constants, device.fault
            launch(count * team if width else 0, weights, values, rows, *sizes, *settings, *fixed, *state_values)

    return step
