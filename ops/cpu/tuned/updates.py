"""Optimizer steps, by generated kernels."""

from __future__ import annotations

import math

import numpy as np

from symrt.ops.core.kernel import LARGE, Call, Step, prepare_reference, tuned
from symrt.ops.cpu.jit import generated
from symrt.ops.cpu.threads import run_range
from symrt.ops.cpu.tuned.common import MISS, has_real_rows, row_kernel, row_width, tiling, whole_table
from symrt.ops.cpu.update_source import update_code, update_source
from symrt.ops.internal.apply_rule import is_lazy
from symrt.storage.buffers import CSR, DENSE, Dense
from symrt.storage.dtypes import INT64
from symrt.storage.factors import Factors

_NO_ROWS = np.zeros(1, INT64)


@tuned("cpu", "_update")
def fused_update(call: Call) -> Step | None:
    (weight, grad, *states), rule = call.inputs, call.attrs.rule
    if not has_real_rows(weight) or any(b.dtype != weight.dtype or b.stype == CSR for b in call.inputs):
        return None
    if not call.replayed and math.prod(weight.shape) < LARGE:
        return None
    lazy, tables = is_lazy(rule, weight, grad), (weight, *states)
    width = row_width(weight) if lazy or rule.row_mean_of is not None else 128 // weight.dtype.itemsize
    lanes, exact = tiling(width, weight.dtype, 128).values()
    update = generated(update_source(rule, lazy, lanes, exact), "update", weight.dtype)
    constants, reference = np.array(update_code(rule).constants, weight.dtype), prepare_reference(call)
    all_dense, cost = all(table.stype == DENSE for table in tables), len(tables) * (width + MISS * lazy)
    whole_grad = grad if lazy or grad.stype == DENSE else Dense(call.device.empty(grad.shape, grad.dtype), call.device)
    descend = _descent(weight) if lazy and rule.plain_descent else None

    def step(lr: float, wd: float, rescale_grad: float) -> None:
        memory = [table.flat for table in tables] if all_dense else list(map(whole_table, tables))
        if not all_dense and any(flat is None for flat in memory):
            reference(lr, wd, rescale_grad)
        elif descend and not wd and type(grad.pending) is Factors:
            descend(grad.pending, lr * rescale_grad, memory[0])
        else:
            if lazy:
                count, values = grad.count, grad.value_buffer
                rows = grad.row_buffer if count <= len(grad.row_buffer) else grad.indices
            else:
                if whole_grad is not grad:
                    whole_grad.assign(grad)
                values = whole_grad.flat
                count, rows = -(-len(values) // width), _NO_ROWS
            settings = float(lr), float(wd), float(rescale_grad)
            run_range(update.run, count, count * cost, *settings, constants, width, count, rows, values, *memory)

    return step


def _descent(weight: Dense) -> Step:
    """A function that subtracts a multiple of a factored gradient from the weight's memory."""
    width, kernels = row_width(weight), {}

    def descend(factors: Factors, rate: float, memory: np.ndarray) -> None:
        batch, terms = factors.batch, factors.terms.flat
        is_csr = batch.stype == CSR
        parts = (batch.pattern.indptr, batch.pattern.indices, batch.values) if is_csr else (_NO_ROWS, batch.flat, terms)
        if is_csr not in kernels:
            kernels[is_csr] = row_kernel("descend", weight, parts[1].dtype, WEIGHTED=is_csr)
        kernels[is_csr](*parts, terms, factors.stride or width, factors.offset, float(rate), memory, width)

    return descend
