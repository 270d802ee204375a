"""Checks of gradients. A kernel clears nearly all, and leaves the reference to judge the others."""

from __future__ import annotations

import math
from typing import Any

from symrt.ops.core.kernel import Call, Step, Steps, prepare_reference, tuned
from symrt.ops.core.launch import Launch
from symrt.ops.cpu.jit import kernel
from symrt.ops.cpu.tuned.common import REALS, elements, fraction, row_width
from symrt.storage.buffers import DENSE, Buffer


def _look(call: Call, values: Buffer, rows: Any, stride: Any, offset: Any, width: Any) -> Launch:
    run, work = kernel("finite", "squares_overflow", values.dtype), fraction(rows * width, 2)
    return Launch(run, (values, stride, offset, width), [], rows, work, rows, [values], None, prepare_reference(call))


def _look_at_all(call: Call, values: Buffer) -> Launch:
    width = row_width(values)
    return _look(call, values, values.dims[0], width, 0, width)


def _suits_the_kernel(call: Call, values: Buffer) -> bool:
    return values.stype == DENSE and values.dtype in REALS and call.is_worth_compiling(elements(values))


@tuned("cpu", "_check_finite", "_check_siblings")
def sum_of_squares(call: Call) -> Launch | Step:
    values = call.inputs[0]
    return _look_at_all(call, values) if _suits_the_kernel(call, values) else prepare_reference(call)


@tuned("cpu", "_check_terms")
def squares_of_terms(call: Call) -> Steps | Step:
    (terms, _, _, _, *weights), summing = call.inputs, call.attrs.summing
    if not _suits_the_kernel(call, terms):
        return prepare_reference(call)
    if summing.stride:
        width = math.prod(summing.shape[1:])
        of_terms = _look(call, terms, elements(terms) // summing.stride, summing.stride, summing.offset, width)
    else:
        of_terms = _look_at_all(call, terms)
    return [of_terms, *(_look_at_all(call, vector) for vector in weights)]
