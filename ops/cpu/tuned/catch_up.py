"""Rows that are behind, by generated kernels. These take every size, since Ctrl-C could split the references."""

from __future__ import annotations

from typing import Any

import numpy as np

from symrt.ops.core.kernel import Call, Steps, tuned
from symrt.ops.core.launch import Count, Launch
from symrt.ops.cpu.catch_up_source import catch_up_source, codes, note_step_source
from symrt.ops.cpu.jit import generated
from symrt.ops.cpu.threads import pool
from symrt.ops.cpu.tuned.common import MISS, elements, row_width, tiling
from symrt.ops.internal.catch_up import BLOCK, named_rows, operands
from symrt.storage.buffers import DENSE
from symrt.storage.dtypes import FLOAT64, INT64

_MOST_PARTS = 16  # each thread reads all the ids


def _listed(call: Call, cost: int) -> tuple[Steps, Any, Any, Any]:
    """The steps that must run first, the rows' numbers, how many they are, and the work at `cost` for each."""
    rows = call.inputs[0]
    if rows.stype == DENSE:
        return [], rows, elements(rows), elements(rows) * cost
    numbers, count, work = call.scratch((), INT64).lent(), Count(), Count()

    def lend() -> None:
        numbers.memory.array = found = named_rows(call)
        count.word[0], work.word[0] = len(found), len(found) * cost

    return [lend], numbers, count, work


@tuned("cpu", "_catch_up")
def in_closed_form(call: Call) -> Steps:
    (_, clock, history, stamps, arrays, _), form = operands(call), call.attrs.form
    width, dtype, parts = row_width(arrays[0]), arrays[0].dtype, min(pool.size, _MOST_PARTS)
    steps, ids, count, work = _listed(call, len(arrays) * (2 * width + MISS))
    run = generated(catch_up_source(form, *tiling(width, dtype, 128).values()), "catch_up", dtype, ids.dtype)
    _, factors, results = codes(form)
    constants = np.array(factors.constants, FLOAT64), np.array(results.constants, dtype)
    arguments = parts, count, ids, call.attrs.kept_row, clock, history, stamps, *constants, width, *arrays
    return [*steps, Launch(run, arguments, [stamps, *arrays], parts, work)]


@tuned("cpu", "_note_step")
def longer_history(call: Call) -> Steps:
    (_, clock, history, stamps, (settings,), _), form = operands(call), call.attrs.form
    steps, ids, count, _ = _listed(call, 0)
    run = generated(note_step_source(form), "note_step", None, ids.dtype)
    arguments = count, ids, clock, history, stamps, np.array(codes(form)[0].constants, FLOAT64), settings
    return [*steps, Launch(run, arguments, [clock, history, stamps], 1, BLOCK * form.entries)]
