"""Checking labels and sample weights."""

from __future__ import annotations

import math

from symrt.ops.core.kernel import Call, ForEachSize, tuned
from symrt.ops.core.launch import Launch
from symrt.ops.cpu.jit import kernel
from symrt.ops.cpu.tuned.common import elements


@tuned("cpu", "_check_values")
def allowed_values(call: Call) -> Launch | None:
    attrs, values, weights = call.attrs, call.inputs[0], call.inputs[-1]  # with no weights, none is read
    if not call.is_worth_compiling(count := elements(values)):
        return None
    ignored = math.nan if attrs.ignored is None else attrs.ignored
    arguments = values, attrs.low, attrs.high, attrs.classes, ignored, weights, attrs.values_a_weight
    run = kernel("checks", "check_values", values.dtype)
    # The reference names the value that was refused.
    return Launch(run, arguments, [], count, count, values.dims[0], [values, weights], on_failure=ForEachSize(call))
