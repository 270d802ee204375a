"""Work on a graph's edges, and on segments. Threads share the segments."""

from __future__ import annotations

from typing import Any

import numpy as np

from symrt.ops.core.kernel import Call, ForEachSize, tuned
from symrt.ops.core.launch import Launch
from symrt.ops.cpu.jit import kernel
from symrt.ops.cpu.tuned.common import MISS, REALS, elements, has_real_rows, row_width, tiling
from symrt.storage.dtypes import INT64

_UNUSED = np.zeros(1, INT64)


@tuned("cpu", "_sort_by_key")
def counting_sort(call: Call) -> Launch | None:
    (keys, *indptr), size, entries = call.inputs, call.attrs.size, elements(call.inputs[0])
    if not call.is_worth_compiling(entries):
        return None
    matrix = (indptr[0].dims[0] - 1, indptr[0]) if indptr else (0, _UNUSED)
    run = kernel("segments", "sort_by_key", None, keys.dtype, IS_CSR=bool(indptr))
    return Launch(run, (entries, keys, *matrix, size, *call.outputs), call.outputs, 1, MISS * entries + size)


@tuned("cpu", "_same_entries")
def checked_copy(call: Call) -> Launch | None:
    (values,), (out,) = call.inputs, call.outputs
    entries, length = elements(values), elements(out)
    if out.dtype not in REALS or not call.is_worth_compiling(length):
        return None
    run = kernel("segments", "same_entries", out.dtype)
    # The range has a spare item, so that the lengths are compared even if one is 0.
    return Launch(run, (entries, length, values, out), [out], length + 1, length, on_failure=ForEachSize(call))


def _by_segment(call: Call, length: Any, sizes: tuple[Any, ...], *extra: Any, **constants: bool) -> Launch | None:
    """The launch of the kernel that is named after the operator. `sizes` are a row's, and end with the width."""
    (starts, index, *arrays), (out,), width = call.inputs, call.outputs, sizes[-1]
    entries, count, row = index.dims[0], starts.dims[0] - 1, width * (sizes[0] if sizes[1:] else 1)
    if not (has_real_rows(out) and row != 0 and call.is_worth_compiling(entries * row)):
        return None
    constants.setdefault("ORDERED", getattr(call.attrs, "ordered", False))
    run = kernel("segments", call.op.name[1:], out.dtype, index.dtype, **tiling(width, out.dtype, 128), **constants)
    arguments = entries, length, starts, index, *arrays, *extra, *sizes, out
    # The reference says what is wrong.
    return Launch(run, arguments, [out], count, entries * (2 * row + MISS // 4), on_failure=ForEachSize(call))


@tuned("cpu", "_take_for_entries")
def rows_for_entries(call: Call) -> Launch | None:
    return _by_segment(call, call.attrs.length, (row_width(call.inputs[2]),), BY_COLUMN=call.attrs.by_column)


@tuned("cpu", "_reduce_segments", "_softmax_segments", "_softmax_segments_backward")
def vector_segments(call: Call) -> Launch | None:
    data = call.inputs[2]
    return _by_segment(call, data.dims[0], (row_width(data),), LARGEST=getattr(call.attrs, "largest", False))


@tuned("cpu", "_entry_products")
def sampled_products(call: Call) -> Launch | None:
    return _by_segment(call, call.attrs.length, call.inputs[2].dims[1:])


@tuned("cpu", "_weighted_sums")
def sums_by_head(call: Call) -> Launch | None:
    _, _, weights, table, *order = call.inputs
    return _by_segment(call, weights.dims[0], table.dims[1:], *[_UNUSED][len(order) :], ORDERED=bool(order))
