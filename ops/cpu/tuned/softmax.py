"""Softmax along the last axis. Along others, NumPy's loops are already long."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from symrt.ops.core.inference import split_at
from symrt.ops.core.kernel import LARGE, Call, Step, tuned
from symrt.ops.cpu.jit import kernel
from symrt.ops.cpu.threads import run_range
from symrt.ops.cpu.tuned.common import REALS, tiling


def _launcher(call: Call, name: str) -> Callable[..., None] | None:
    (out,), attrs = call.outputs, call.attrs
    rows, width, inner = split_at(out.shape, attrs.axis)
    if out.dtype not in REALS or inner != 1 or rows * width < LARGE:
        return None
    run = kernel("softmax", name, out.dtype, LOG=attrs.log, **tiling(width, out.dtype, 128)).run

    def launch(*last: Any) -> None:
        run_range(run, rows, 4 * rows * width, *[x.flat for x in call.inputs], width, attrs.scale, out.flat, *last)

    return launch


@tuned("cpu", "_softmax")
def vector_rows(call: Call) -> Step | None:
    return _launcher(call, "softmax")


@tuned("cpu", "_softmax_backward", accumulates=True)
def vector_row_gradients(call: Call) -> Step | None:
    launch = _launcher(call, "softmax_backward")
    return launch and (lambda: launch(call.accumulate))
