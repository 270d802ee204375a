"""CSR x dense, and sums by group."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from symrt.ops.core.kernel import Call, Step, tuned
from symrt.ops.cuda.launch import WARP, Launch, ceil_divide, kernel, warp_team, wide_dtype
from symrt.ops.cuda.rows import as_table, store_rows
from symrt.storage.buffers import RowSparse
from symrt.storage.device import Array
from symrt.storage.dtypes import column_dtype
from symrt.storage.grouping import Grouping

CHUNK = 128  # as in row_sums.cu
_USUAL_GROUP = 4  # most groups are short, and only the device knows their mean length


def _over_tiles(launch: Launch, *arguments: Any, height: int, width: int, terms: int) -> None:
    """Launch a team for each tile of a result whose elements are sums of about `terms` terms."""
    span = warp_team(width)
    bands = min(warp_team(terms), WARP // span)
    launch(height * ceil_divide(width, span) * span * bands, *arguments, height, width, span, bands)


@tuned("gpu", "_csr_dot", accumulates=True)
def csr_dot(call: Call) -> Step:
    (matrix, table), (out,), add = call.inputs, call.outputs, int(call.accumulate)
    launch = kernel(call.device, "row_sums.cu", "csr_dot", out.dtype, column_dtype(matrix.shape[1]))
    height, width = len(out.array), math.prod(out.array.shape[1:])

    def step() -> None:
        pattern, values = matrix.pattern, matrix.values
        arguments = pattern.indptr, pattern.indices, values, *as_table(table), out.flat, add
        _over_tiles(launch, *arguments, height=height, width=width, terms=len(values) // max(height, 1))

    return step


class GroupSums:
    """Sums rows of `width` elements, `stride` apart, by group."""

    def __init__(self, grouping: Grouping, dtype: np.dtype, width: int, stride: int) -> None:
        self._grouping, self._width, self._stride = grouping, width, stride
        self._sum_chunks = kernel(grouping.device, "row_sums.cu", "sum_chunks", dtype)
        self._sum_groups = kernel(grouping.device, "row_sums.cu", "sum_groups", dtype)
        self._chunk_sums = grouping.device.empty((0,), wide_dtype(dtype))

    def __call__(self, terms: Array, weights: Array | None, entries: int, out: Array, compact: bool, add: int) -> None:
        """Each sum goes to row `group` of the flat `out` if `compact`, and otherwise to its table row."""
        grouping, width, chunks = self._grouping, self._width, entries // CHUNK
        if len(self._chunk_sums) < chunks * width:
            self._chunk_sums = grouping.device.empty((2 * chunks * width,), self._chunk_sums.dtype)
        source = grouping.order, grouping.owners, weights, terms, self._stride
        _over_tiles(
            self._sum_chunks, *source, grouping.slots, self._chunk_sums, height=chunks, width=width, terms=CHUNK
        )
        height, rows = (len(out) // max(width, 1), None) if compact else (grouping.count, grouping.rows)
        arguments = *source, grouping.starts, grouping.count, self._chunk_sums, out, rows, add
        _over_tiles(self._sum_groups, *arguments, height=height, width=width, terms=_USUAL_GROUP)


@tuned("gpu", "_segment_sum", accumulates=True)
def segment_sum(call: Call) -> Step:
    (grouping, terms, *weights), (out,), attrs, add = call.inputs, call.outputs, call.attrs, int(call.accumulate)
    width = math.prod(out.shape[1:])
    stride = attrs.stride or width
    sums = GroupSums(grouping, out.dtype, width, stride)

    def step() -> None:
        values = weights[0].values if weights else None
        entries = terms.flat.size // max(stride, 1) if values is None else len(values)
        if isinstance(out, RowSparse):
            memory, compact = store_rows(out, grouping.rows[: grouping.count]), True
        else:
            memory, compact = out.flat, attrs.compact
            if not (compact or add):
                out.clear()
        sums(terms.flat[attrs.offset :], values, entries, memory, compact, add)

    return step
