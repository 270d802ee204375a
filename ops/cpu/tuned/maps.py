"""Fused elementwise work and sums, by generated kernels."""

from __future__ import annotations

import math

from symrt.ops.core import formula
from symrt.ops.core.inference import left_pad
from symrt.ops.core.kernel import LARGE, Call, tuned
from symrt.ops.core.launch import Launch, Parts
from symrt.ops.core.sizes import Size
from symrt.ops.cpu.generated import as_arguments, generate, split
from symrt.ops.cpu.tuned.common import REALS, add_slabs, count_of, elements, fraction, tiling
from symrt.ops.internal.map import merge_axes
from symrt.storage.buffers import Buffer

_WIDE_FROM = 256  # terms in one sum
_MOST_AXES = 8
_SLAB = 32_768  # terms, at least
_MOST_PARTIAL = 2**20  # elements in the results of all slabs


@tuned("cpu", "_map", accumulates=True)
def fused_loop(call: Call) -> list[Launch] | None:
    (out,), inputs, expr, domain = call.outputs, call.inputs, call.attrs.expr, call.attrs.domain
    total = math.prod(domain)
    if not (call.replayed and total != 0 and call.is_worth_compiling(total)):
        return None
    if out.dtype not in REALS or not formula.is_printable("vector", expr):
        return None
    sizes, spans = merge_axes(domain, [buffer.dims for buffer in (*inputs, out)])
    kept = [size for size, is_kept in zip(sizes, spans[-1]) if is_kept]
    sums_first = not spans[-1][0]
    if len(sizes) > _MOST_AXES or (sums_first and Size in map(type, kept)):
        return None
    # One flat loop serves every batch size.
    width = sizes[-1] if len(sizes) > 1 else LARGE
    lanes, exact = tiling(width, out.dtype, 256 if spans[-1][-1] and False in spans[-1] else 128).values()
    terms = math.prod(size for size, is_kept in zip(sizes, spans[-1]) if not is_kept)
    is_wide = type(terms) is Size or terms >= _WIDE_FROM or (not kept)
    code, constants = split((expr,))
    settings = {"formula": code, "spans": spans, "lanes": lanes, "exact": exact, "wide": is_wide}
    work = fraction(total * (2 + 2 * len(inputs) + formula.operation_count(expr)), 4)

    def launch(slabs: int | Parts, target: Buffer, adds: bool, over: object) -> Launch:
        arguments = [slabs, list(sizes), as_arguments(constants, out.dtype), list(inputs), target]
        return Launch(*generate("map_kernel", "map_formula", arguments, **settings, adds=adds), [target], over, work)

    if not sums_first:
        found = launch(1, out, call.accumulate, sizes[0])
        found.rows = domain[0]
        found.by_row = [buffer for buffer in (*inputs, out) if left_pad(buffer.dims, len(domain))[0] == domain[0]]
        return [found]
    across = 1 if not kept else -(-kept[0] // lanes) if spans[-1].index(True) == len(sizes) - 1 else kept[0]
    # A slab is long enough to be worth its result, which is summed again.
    least = 256 if Size in map(type, sizes[1:]) else max(_SLAB // math.prod(sizes[1:]), 16)
    slabs = Parts(sizes[0], least, min(max(_MOST_PARTIAL // elements(out), 1), 64))
    if count_of(slabs) == 1:
        return [launch(1, out, call.accumulate, across)]
    partial = call.scratch((count_of(slabs) * elements(out),), out.dtype)
    return [
        launch(slabs, partial, False, slabs._replace(times=across)),
        add_slabs(slabs, partial, out, call.accumulate),
    ]
