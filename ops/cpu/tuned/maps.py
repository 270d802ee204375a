"""Fused elementwise work and sums, by generated kernels."""

from __future__ import annotations

import math

import numpy as np

from symrt.ops.core import formula
from symrt.ops.core.kernel import LARGE, Call, Step, tuned
from symrt.ops.cpu.jit import generated
from symrt.ops.cpu.map_source import map_source, task_count
from symrt.ops.cpu.threads import run_range
from symrt.ops.cpu.tuned.common import REALS, tiling
from symrt.ops.internal.map import merge_axes
from symrt.storage.dtypes import INT64

_WIDE_FROM = 256  # terms in one sum
_MOST_AXES = 8


@tuned("cpu", "_map", accumulates=True)
def fused_loop(call: Call) -> Step | None:
    (out,), inputs, expr = call.outputs, call.inputs, call.attrs.expr
    elements = math.prod(call.attrs.domain)
    is_worthwhile = call.replayed and elements >= (1 if call.beside_large else LARGE)
    if not (is_worthwhile and out.dtype in REALS and formula.is_printable("vector", expr)):
        return None
    sizes, spans = merge_axes(call.attrs.domain, [buffer.shape for buffer in (*inputs, out)])
    if len(sizes) > _MOST_AXES:
        return None
    sums_rows = spans[-1][-1] and False in spans[-1]
    # One flat loop serves every batch size.
    width = sizes[-1] if len(sizes) > 1 else LARGE
    lanes, exact = tiling(width, out.dtype, 256 if sums_rows else 128).values()
    is_wide = elements >= _WIDE_FROM * out.flat.size or True not in spans[-1]
    run = generated(map_source(expr, spans, lanes, exact, is_wide, call.accumulate), "map_formula", out.dtype).run
    constants = np.array(formula.print_code("vector", expr).constants, out.dtype)
    fixed = (
        run,
        task_count(sizes, spans[-1], lanes),
        elements * (1 + len(inputs)) // 2,
        np.array(sizes, INT64),
        constants,
    )
    buffers = (*inputs, out)
    return lambda: run_range(*fixed, *[buffer.flat for buffer in buffers])
