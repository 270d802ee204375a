"""Gathering, scattering and ranking along an axis."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from symrt.ops.core.kernel import LARGE, Call, Step, prepare_reference, tuned
from symrt.ops.cpu.jit import kernel
from symrt.ops.cpu.threads import run_range
from symrt.ops.cpu.tuned.common import MISS, REALS

_MOST_RANKED = 128  # beyond this, sorting beats inserting


def _launcher(call: Call, name: str, lines: Any, picked: Any, work: int) -> Callable[..., None] | None:
    (source, positions), (out,), (outer, size, inner), count = call.inputs, call.outputs, lines.shape, picked.shape[1]
    if out.dtype not in REALS or outer * max(size, count) * inner < LARGE:
        return None
    run = kernel("along_axis", name, out.dtype, SHARED_POSITIONS=positions.shape != picked.shape).run
    work += math.prod(picked.shape) * MISS // 4
    return lambda *last: run_range(run, outer, work, source.flat, size, positions.flat, count, inner, out.flat, *last)


@tuned("cpu", "_take_along")
def gather_along(call: Call) -> Step | None:
    return _launcher(call, "take_along", call.inputs[0], call.outputs[0], 0)


@tuned("cpu", "_scatter_along", accumulates=True)
def scatter_add(call: Call) -> Step | None:
    (out,) = call.outputs
    launch = _launcher(call, "scatter_along", out, call.inputs[0], 0 if call.accumulate else out.flat.size)
    return launch and functools.partial(launch, call.accumulate)


@tuned("cpu", "_rank")
def running_best(call: Call) -> Step | None:
    (data,), (out,), count = call.inputs, call.outputs, call.attrs.k
    outer, size, inner = data.shape
    if data.dtype not in REALS or data.flat.size < LARGE or count > _MOST_RANKED or size >= 2**31:
        return None
    lanes = 64 // data.dtype.itemsize
    name = "rank_within" if inner == 1 else "rank_across"
    run = kernel("along_axis", name, data.dtype, LANES=lanes, ROOM=_MOST_RANKED * lanes).run
    tasks, sign, reference = outer * -(-inner // lanes), -1 if call.attrs.ascending else 1, prepare_reference(call)

    def step() -> None:
        run_range(run, tasks, 2 * data.flat.size, data.flat, size, inner, count, sign, out.flat)
        if out.array[:, -1].min() < 0:
            reference()

    return step
