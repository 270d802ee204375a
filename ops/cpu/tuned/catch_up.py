"""Rows that are behind, by generated kernels. These take every size, since Ctrl-C could split the references."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from symrt.ops.core.catch_up import CatchUp
from symrt.ops.core.kernel import Call, Steps, tuned
from symrt.ops.core.launch import Count, Launch
from symrt.ops.cpu.generated import as_arguments, generate, split
from symrt.ops.cpu.jit import Compiled
from symrt.ops.cpu.threads import pool
from symrt.ops.cpu.tuned.common import MISS, elements, row_width, tiling
from symrt.ops.internal.catch_up import BLOCK, LEAST_ENTRY, LEAST_FACTOR, named_rows, operands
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
    width, parts = row_width(arrays[0]), min(pool.size, _MOST_PARTS)
    steps, ids, count, work = _listed(call, len(arrays) * (2 * width + MISS))
    run, arguments = catching_up(form, [parts, count, ids, call.attrs.kept_row, clock, history, stamps], width, arrays)
    return [*steps, Launch(run, arguments, [stamps, *arrays], parts, work)]


def catching_up(form: CatchUp, first: list[Any], width: int, arrays: Sequence[Any]) -> tuple[Compiled, Any]:
    """The kernel and all its arguments, from the `first` few."""
    (factors, of_factors), (results, of_results), dtype = split(form.factors), split(form.results), arrays[0].dtype
    arguments = [*first, as_arguments(of_factors, FLOAT64), as_arguments(of_results, dtype), width, list(arrays)]
    lanes, exact = tiling(width, dtype, 128).values()
    settings = {"entries": form.entries, "block": BLOCK, "least": LEAST_FACTOR, "lanes": lanes, "exact": exact}
    return generate("catch_up_kernel", "catch_up", arguments, factors=factors, results=results, **settings)


@tuned("cpu", "_note_step")
def longer_history(call: Call) -> Steps:
    (_, clock, history, stamps, (settings,), _), form = operands(call), call.attrs.form
    steps, ids, count, _ = _listed(call, 0)
    advanced, constants = split(form.advanced)
    arguments = [count, ids, clock, history, stamps, as_arguments(constants, FLOAT64), settings]
    fixed = {"advanced": advanced, "identity": form.identity, "block": BLOCK, "least": LEAST_ENTRY}
    run, in_a_row = generate("catch_up_kernel", "note_step", arguments, **fixed)
    return [*steps, Launch(run, in_a_row, [clock, history, stamps], 1, BLOCK * form.entries)]
