"""BatchNorm's statistics, and the norm that gradients are clipped by. Both sum in float64, in a fixed order."""

from __future__ import annotations

import math
from typing import Any

from symrt.ops.core.kernel import Call, Plan, Planned, Step, Steps, tuned
from symrt.ops.cuda.launch import BLOCK, FLOATS, FULL_DEVICE, Together, ceil_divide, elements, kernel, team_size
from symrt.ops.cuda.rows import as_table, with_tables
from symrt.storage.buffers import CSR, DENSE
from symrt.storage.dtypes import FLOAT64

_TERMS_PER_THREAD = 16
_MOST_BLOCKS = 2 * FULL_DEVICE // BLOCK


@tuned("gpu", "_batch_statistics")
def shifted_sums(call: Call) -> Planned:
    (x, gamma, *moving), attrs, device = call.inputs, call.attrs, call.device
    axis = attrs.axis % len(x.shape)
    outer, channels, inner = math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])
    width = channels * inner
    parts = max(min(FULL_DEVICE // max(width, 1), outer // _TERMS_PER_THREAD), 1)
    summing = kernel(device, "norms.cu", "sum_deviations", x.dtype)
    finishing = kernel(device, "norms.cu", "finish_statistics", x.dtype, gamma.dtype)
    all_sums = device.empty((2 * parts * width,), FLOAT64)

    def launches() -> list[Step]:
        uses_batch = call.mode.training and not attrs.use_global_stats and elements(x) > 0
        sums, team = (all_sums, team_size(parts * inner)) if uses_batch else (None, 1)
        fixed = gamma if call.mode.training and attrs.fix_gamma else None
        sizes = outer, channels, inner, parts
        return [
            summing.over(parts * width if uses_batch else 0, x, *sizes, sums, reach=elements(x)),
            finishing.over(channels * team, x, *sizes, sums, team, *moving, fixed, *call.outputs, reach=elements(x)),
        ]

    return Planned(lambda: Plan(call.mode.training, launches))


@tuned("gpu", "_sum_squares")
def squares_by_block(call: Call) -> Steps | None:
    (out,), device = call.outputs, call.device
    if any(one.stype == CSR or one.dtype not in FLOATS or one.device is not device for one in call.inputs):
        return None

    def launches() -> list[Step]:
        tables: list[Any] = [(one, None) if one.stype == DENSE else as_table(one)[:2] for one in call.inputs]
        counts = [min(ceil_divide(elements(values), BLOCK * _TERMS_PER_THREAD), _MOST_BLOCKS) for values, _ in tables]
        sums, start, summing = device.empty((sum(counts),), FLOAT64), 0, []
        for (values, rows), blocks in zip(tables, counts):
            width = 1 if rows is None else elements(values) // len(rows)
            arguments = values, rows, elements(values), width, blocks, sums[start : start + blocks]
            own = kernel(device, "norms.cu", "sum_squares", values.dtype)
            summing.append(own.over(blocks * BLOCK, *arguments, reach=elements(values)))
            start += blocks
        total = kernel(device, "norms.cu", "total_in_units").over(BLOCK, sums, start, float(call.attrs.unit), out)
        return [Together(summing), total]

    return with_tables(call, launches)
