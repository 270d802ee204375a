"""Operators through `mx.nd`."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tools.differential.expected import Array, whole_rows
from tools.differential.references._operators import Call

_LAZY = ("sgd_update", "sgd_mom_update", "adam_update", "ftrl_update", "_sparse_adagrad_update")


def expect(case: dict[str, Any], mxnet: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    call = Call(case)
    inputs = [Array(values, stype) for values, stype in zip(call.given, call.stypes)]
    if call.record.updates:
        weight, *states = _updated(call)
        yield "result", weight
        yield "inputs afterwards", [weight, inputs[1], *states]
        return
    outputs = call.outputs()
    yield "result", outputs if len(outputs) > 1 else outputs[0]
    yield "inputs afterwards", inputs
    if case["form"] == "out" and len(outputs) == 1 and outputs[0].values.size:
        yield "returns out", True
        yield "out", outputs[0]


def _updated(call: Call) -> list[Array]:
    is_lazy = call.attrs.pop("lazy_update", True) and call.name in _LAZY and call.stypes[1] == "row_sparse"
    is_lazy &= call.name != "ftrl_update" or call.stypes[0] == "row_sparse"
    moves = whole_rows(call.given[1] != 0) | (not is_lazy)
    before = [call.arrays[0], *call.arrays[2:]]
    return [
        Array(np.where(moves, new, old).astype(call.dtype), call.stypes[0], stored=np.array(True))
        for new, old in zip(call.compute(), before)
    ]
