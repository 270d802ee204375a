"""Dropout of dense arrays, and of a CSR matrix's values."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from symrt.ops.core.kernel import Call, tuned
from symrt.ops.core.launch import Launch
from symrt.ops.cpu.jit import kernel
from symrt.ops.cpu.tuned.common import REALS, elements
from symrt.ops.library.dropout import lowest_kept, row_step, scale
from symrt.storage.buffers import DENSE

_WORK = 4  # of a draw, in elements streamed


def _accepts(call: Call) -> bool:
    (out,) = call.outputs
    return out.stype == DENSE and out.dtype in REALS and call.is_worth_compiling(elements(out))


def _last_arguments(call: Call) -> tuple[Any, ...]:
    (out,), p = call.outputs, call.attrs.p
    return lowest_kept(p), np.array([0, scale(p, out.dtype)], out.dtype), out


@tuned("cpu", "_drop")
def hashed_mask(call: Call) -> Launch | None:
    (data, seed, *numbers), (out,), dims = call.inputs, call.outputs, call.outputs[0].dims
    within = sorted(axis for axis in call.attrs.shared if axis)
    begin, end = (within[0], within[-1] + 1) if within else (1, 1)
    if not _accepts(call) or end - begin != len(within) or 0 in dims[1:]:
        return None
    sizes = row_step(dims, call.attrs.shared), *map(math.prod, (dims[1:begin], dims[begin:end], dims[end:]))
    arguments = data, seed, *(numbers or [seed]), *sizes, *_last_arguments(call)
    run = kernel("dropout", "drop", out.dtype, NUMBERED=bool(numbers))
    return Launch(run, arguments, [out], dims[0], _WORK * elements(out), dims[0], [data, out, *numbers])


@tuned("cpu", "_drop_entries")
def hashed_entries(call: Call) -> Launch | None:
    (_, _, indptr, columns), (out,), attrs = call.inputs, call.outputs, call.attrs
    if not _accepts(call):
        return None
    arguments = *call.inputs, attrs.row_step, attrs.column_step, *_last_arguments(call)
    run = kernel("dropout", "drop_entries", out.dtype, columns.dtype)
    return Launch(run, arguments, [out], indptr.dims[0] - 1, _WORK * elements(out))
