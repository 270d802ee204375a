"""Softmax along the last axis. Along others, NumPy's loops are already long."""

from __future__ import annotations

from symrt.ops.core.inference import split_at
from symrt.ops.core.kernel import Call, tuned
from symrt.ops.core.launch import Launch
from symrt.ops.cpu.jit import kernel
from symrt.ops.cpu.tuned.common import REALS, tiling


def _launch(call: Call, name: str, *last: bool) -> Launch | None:
    (out,), attrs = call.outputs, call.attrs
    lines, width, inner = split_at(out.dims, attrs.axis)
    if out.dtype not in REALS or inner != 1 or width == 0 or not call.is_worth_compiling(lines * width):
        return None
    run = kernel("softmax", name, out.dtype, LOG=attrs.log, **tiling(width, out.dtype, 128))
    arguments = *call.inputs, width, attrs.scale, out, *last
    return Launch(run, arguments, [out], lines, lines * (4 * width + 32), out.dims[0], [*call.inputs, out])


@tuned("cpu", "_softmax")
def vector_rows(call: Call) -> Launch | None:
    return _launch(call, "softmax")


@tuned("cpu", "_softmax_backward", accumulates=True)
def vector_row_gradients(call: Call) -> Launch | None:
    return _launch(call, "softmax_backward", call.accumulate)
