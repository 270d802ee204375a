"""Optimizer steps, by generated kernels."""

from __future__ import annotations

from typing import Any

import numpy as np

from symrt.ops.core.kernel import LARGE, Call, Steps, tuned
from symrt.ops.core.launch import Count, Launch
from symrt.ops.cpu.generated import as_arguments, generate, split
from symrt.ops.cpu.tuned.common import MISS, as_dense, elements, has_real_rows, row_width, tiling
from symrt.ops.growing.hash_index import DISCARDED
from symrt.ops.growing.slot_array import shared_index
from symrt.ops.internal.apply_rule import operands
from symrt.storage.buffers import CSR, DENSE
from symrt.storage.dtypes import FLOAT64, INT64

_NO_ROWS, _NOT_CLIPPED = np.zeros(1, INT64), np.zeros(1, FLOAT64)


@tuned("cpu", "_update")
def fused_update(call: Call) -> Steps | None:
    weight, grad, settings, rows, squares, states = operands(call)
    rule, lazy, kept_row = call.attrs.rule, call.attrs.lazy, call.attrs.kept_row
    if not has_real_rows(weight) or any(b.dtype != weight.dtype or b.stype == CSR for b in (weight, grad, *states)):
        return None
    index = shared_index(weight, *states) if lazy and grad.stype != DENSE else None
    tables: list[Any] = [table.slots if index is not None else as_dense(call, table) for table in (weight, *states)]
    if None in tables or not call.is_worth_compiling(elements(weight)):
        return None
    per_row = rule.row_mean_of is not None
    by_rows = lazy or per_row
    width = row_width(weight) if by_rows else 1
    over: Any = grad.dims[0] if by_rows else elements(grad)
    work, steps = over * len(tables) * (2 * width + MISS * lazy), []
    if lazy and grad.stype != DENSE:
        sparse, over, work = grad, Count(), Count()
        rows, grad = call.scratch((), INT64).lent(), call.scratch((), grad.dtype).lent()

        def lend() -> None:
            rows.memory.array = sparse.indices if index is None else index.find(sparse.indices, DISCARDED)
            grad.memory.array = sparse.value_buffer
            over.word[0], work.word[0] = sparse.count_rows(), sparse.count_rows() * len(tables) * (2 * width + MISS)

        steps.append(lend)
    elif grad.stype != DENSE:
        sparse, grad = grad, call.scratch(grad.dims, grad.dtype)
        steps.append(lambda: grad.assign(sparse))
    lanes, exact = tiling(width if by_rows else LARGE, weight.dtype, 128).values()
    code, constants = split((*rule.results, rule.row_mean_of) if per_row else rule.results)
    form = {"lazy": lazy, "per_row": per_row, "lanes": lanes, "exact": exact, "keeps_row": kept_row is not None}
    items_in_a_row = 1 if by_rows else row_width(weight)
    kept = (kept_row or 0) * items_in_a_row, items_in_a_row
    numbers = settings, squares or _NOT_CLIPPED, as_arguments(constants, weight.dtype)
    arguments = [*numbers, width, *kept, rows or _NO_ROWS, grad, tables[0], tables[1:]]
    launch = Launch(*generate("update_kernel", "update", arguments, formula=code, **form), tables, over, work)
    if call.attrs.compact:
        launch.rows, launch.by_row = over, [rows, grad]
    return [*steps, launch]
