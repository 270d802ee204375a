"""Checks of gradients. A kernel clears nearly all, and leaves the reference to judge the others."""

from __future__ import annotations

from symrt.ops.core.kernel import Call, Step, prepare_reference, tuned
from symrt.ops.core.launch import Launch
from symrt.ops.cpu.jit import kernel
from symrt.ops.cpu.tuned.common import REALS, elements, fraction, row_width
from symrt.storage.buffers import DENSE


@tuned("cpu", "_check_finite")
def sum_of_squares(call: Call) -> Launch | Step:
    (values,), reference = call.inputs, prepare_reference(call)
    if not (values.stype == DENSE and values.dtype in REALS and call.is_worth_compiling(elements(values))):
        return reference
    run, rows, work = kernel("finite", "squares_overflow", values.dtype), values.dims[0], fraction(elements(values), 2)
    return Launch(run, (values, row_width(values)), [], rows, work, rows, [values], on_failure=reference)
