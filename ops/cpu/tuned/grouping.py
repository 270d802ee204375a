"""Grouping a batch by table row, and summing over the groups."""

from __future__ import annotations

import numpy as np

from symrt.ops.core.kernel import Call, Step, tuned
from symrt.ops.cpu.jit import kernel
from symrt.ops.cpu.threads import run_range
from symrt.ops.cpu.tuned.common import MISS, has_real_rows, row_kernel, row_width
from symrt.storage.buffers import CSR, ROW_SPARSE
from symrt.storage.dtypes import INT32, INT64, column_dtype
from symrt.storage.errors import MXNetError
from symrt.storage.grouping import Grouping

MOST_ENTRIES = 2**30 - 64
_SLACK = 64  # kernels write one group too many, and prefetch beyond the last entry
_COUNTED_UP_TO = 3  # table rows for each entry
_MOST_DIGIT_BITS = 13
_NO_INDPTR, _NO_SLOTS = np.zeros(1, INT64), np.zeros(0, INT32)


class _Memory:
    """A grouping's arrays and its sort's, for up to `capacity` entries. Pages that a sort never uses cost nothing."""

    def __init__(self, grouping: Grouping, entries: int, has_slots: bool) -> None:
        if entries > MOST_ENTRIES:
            raise MXNetError(f"a batch may have {MOST_ENTRIES:,} entries, but this one has {entries:,}")
        self.capacity = entries + entries // 8
        room, empty = self.capacity + _SLACK, grouping.device.empty
        self.pairs = grouping.device.zeros((2 * room,), INT32)
        self.cursors = empty((max(min(room * _COUNTED_UP_TO, grouping.shape[0]), 2**_MOST_DIGIT_BITS),), INT32)
        self.work, self.by_entry = empty((2 * room,), INT64), empty((room,), INT32)
        grouping.rows, grouping.starts = empty((room,), INT64), empty((room,), INT32)
        grouping.order, grouping.owners = self.pairs[::2], self.pairs[1::2]
        grouping.slots = empty((room,), INT32) if has_slots else _NO_SLOTS
        self.filled = grouping.rows, grouping.starts, self.pairs, grouping.slots


@tuned("cpu", "_group")
def stable_sort(call: Call) -> Step | None:
    (source,), (out,), size = call.inputs, call.outputs, call.attrs.size
    if size > 2**32:
        return None
    is_csr, key_bits = source.stype == CSR, max(size - 1, 1).bit_length()
    index = column_dtype(size) if is_csr else INT64
    by_counting, by_digits = (
        kernel("grouping", name, None, index, WEIGHTED=is_csr) for name in ("group_by_counting", "group_by_digits")
    )

    def step() -> None:
        pattern = source.pattern if is_csr else None
        if pattern is None:
            keys, indptr = source.flat, _NO_INDPTR
        elif pattern is out.source:
            return
        else:
            keys, indptr = pattern.indices, pattern.indptr
        entries, memory, out.source = len(keys), out.scratch, None
        if memory is None or entries > memory.capacity:
            memory = out.scratch = _Memory(out, entries, call.attrs.height is not None)
        if size <= entries * _COUNTED_UP_TO:
            out.count = by_counting.run(keys, indptr, size, memory.cursors, memory.by_entry, *memory.filled)
        else:
            passes = -(-key_bits // min(max(entries.bit_length(), 6), _MOST_DIGIT_BITS))
            bits = -(-key_bits // passes)
            out.count = by_digits.run(
                keys, indptr, passes, bits, memory.cursors, memory.work, memory.by_entry, *memory.filled
            )
        out.source = pattern

    return step


class _SortedValues:
    """While one matrix stays bound, as a graph's does, its values are kept in the grouping's order."""

    def __init__(self, grouping: Grouping) -> None:
        self.grouping = grouping
        self.pattern: object = None
        self.values: np.ndarray | None = None
        self.sorted: np.ndarray | None = None

    def of(self, values: np.ndarray) -> tuple[np.ndarray, bool]:
        if values is not self.values or self.grouping.source is not self.pattern:
            self.pattern, self.values, self.sorted = self.grouping.source, values, None
            return values, False
        if self.sorted is None:
            self.sorted = values[self.grouping.order[: len(values)]]
        return self.sorted, True


@tuned("cpu", "_segment_sum", accumulates=True)
def sorted_segments(call: Call) -> Step | None:
    (grouping, terms, *weights), (out,), attrs = call.inputs, call.outputs, call.attrs
    if not has_real_rows(out) or grouping.shape[0] > 2**32:
        return None
    run, width = row_kernel("segment_sum", out, WEIGHTED=attrs.weighted), row_width(out)
    stride, offset, is_sparse = attrs.stride or width, attrs.offset, out.stype == ROW_SPARSE
    adds_to_table, clears = not (is_sparse or attrs.compact), not call.accumulate

    sorted_values = _SortedValues(grouping)

    def step() -> None:
        count, rows, flat = grouping.count, grouping.rows, terms.flat
        values, are_sorted = sorted_values.of(weights[0].values) if weights else (flat, False)
        if is_sparse:
            out.resize(count)
            out.row_buffer[:count], target = rows[:count], out.value_buffer
        else:
            target = out.flat
            if clears:
                target[0 if adds_to_table else count * width :] = 0
        work = len(values) * (width + MISS // 4) if weights else len(flat) * width // stride
        groups = grouping.starts, grouping.scratch.pairs, rows
        run_range(run, count, work, *groups, values, are_sorted, flat, stride, offset, width, target, adds_to_table)

    return step
