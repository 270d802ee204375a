"""Histories and attention. Threads share the sequences and the heads."""

from __future__ import annotations

import numpy as np

from symrt.ops.core.kernel import Call, ForEachSize, tuned
from symrt.ops.core.launch import Launch
from symrt.ops.cpu.jit import kernel
from symrt.ops.cpu.tuned.common import elements, tiling
from symrt.storage.dtypes import INT64

_NO_BOUNDS = np.zeros(1, INT64)
_USUAL_KEYS = 16  # that a query sees. Only the choice to share the work among threads depends on it.


@tuned("cpu", "_locate_tokens")
def checked_histories(call: Call) -> Launch | None:
    (offsets,), tokens = call.inputs, call.attrs.tokens
    if not call.is_worth_compiling(tokens):
        return None
    arguments = elements(offsets), offsets, tokens, *call.outputs
    # The reference says what is wrong.
    return Launch(
        kernel("histories", "locate_tokens"), arguments, call.outputs, 1, tokens, on_failure=ForEachSize(call)
    )


@tuned("cpu", "_attention", "_attention_backward")
def blocks_of_keys(call: Call) -> Launch | None:
    is_forward, attrs = call.op.name == "_attention", call.attrs
    from_above = [] if is_forward else call.inputs[:3]
    query, key, value, *extra = call.inputs[len(from_above) :]
    work = _USUAL_KEYS * (elements(query) + elements(value))
    if not call.is_worth_compiling(work):
        return None
    if len(query.dims) == 2:
        sequences, layout = extra[0].dims[0] - 1, (extra[0], -1, -1, query, False)
    else:
        mask = (extra[0], True) if extra else (query, False)
        sequences, layout = query.dims[0], (_NO_BOUNDS, query.dims[1], key.dims[1], *mask)
    depth, width = key.dims[-1] // attrs.heads, value.dims[-1] // attrs.heads
    constants = tiling(depth, query.dtype)
    constants["EXACT"] &= depth == width
    run = kernel("attention", "forward" if is_forward else "backward", query.dtype, **constants)
    settings = attrs.heads, depth, width, attrs.causal, attrs.scale
    arguments = *from_above, query, key, value, *layout, *settings, *call.outputs
    return Launch(run, arguments, call.outputs, sequences * attrs.heads, work)
