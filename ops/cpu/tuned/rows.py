"""Reading rows of tables: CSR times dense, and lookups."""

from __future__ import annotations

from typing import Any

import numpy as np

from symrt.ops.core.kernel import LARGE, Call, Step, prepare_reference, tuned
from symrt.ops.cpu.jit import kernel
from symrt.ops.cpu.threads import run_range
from symrt.ops.cpu.tuned.common import MISS, REALS, has_real_rows, row_kernel, row_width, whole_table
from symrt.ops.internal.sparse_map import SUM
from symrt.ops.library.lookups import out_of_range
from symrt.storage.buffers import CSR, ROW_SPARSE, Pattern, RowSparse
from symrt.storage.dtypes import INT32, INT64, column_dtype

_MODES = ("clip", "wrap", "raise", "signed")


@tuned("cpu", "_positions")
def checked_ids(call: Call) -> Step | None:
    (ids,), (out,), size = call.inputs, call.outputs, call.attrs.size
    if ids.dtype not in (*REALS, INT32, INT64) or not (call.replayed or ids.flat.size >= LARGE):
        return None
    run = kernel("ids", "positions", ids.dtype, MODE=_MODES.index(call.attrs.mode), FLOATING=ids.dtype in REALS).run

    def step() -> None:
        refused = run(ids.flat, size, out.flat)
        if refused >= 0:
            out.clear()  # no kernel may ever meet an unchecked position
            raise out_of_range(ids.flat[refused].item(), size)

    return step


def _stored_part(table: RowSparse, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For a table that lacks some rows: flat memory that has all the rows at `ids`, and their places in it."""
    if table.count <= len(ids):  # as when it holds just the rows that were pulled for this batch
        places, slots = np.empty_like(ids), np.empty(4 << table.count.bit_length(), INT32)
        if kernel("ids", "locate", None, ids.dtype).run(ids, table.indices, slots, places):
            return table.value_buffer, places
    used, places = np.unique(ids, return_inverse=True)
    return table.read_rows(used).reshape(-1), places.astype(ids.dtype)


@tuned("cpu", "_csr_dot")
def row_sums(call: Call) -> Step | None:
    (matrix, table), (out,) = call.inputs, call.outputs
    if not has_real_rows(out):
        return None
    run, width, rows = row_kernel("csr_dot", out, column_dtype(matrix.shape[1])), row_width(out), out.shape[0]

    def step() -> None:
        pattern, values, memory = matrix.pattern, matrix.values, whole_table(table)
        columns = pattern.indices
        if memory is None:
            memory, columns = _stored_part(table, columns)
        work, meanwhile = len(values) * (width + MISS // 4), call.meanwhile if call.mode.training else None
        run_range(run, rows, work, pattern.indptr, columns, values, memory, width, out.flat, meanwhile=meanwhile)

    return step


def _lookup(table: Any, out: Any, stride: int, offset: int) -> Step:
    """A function that copies the table's rows at some positions into a window of `out`'s columns."""
    run, width = row_kernel("take_rows", table), row_width(table)

    def copy(ids: np.ndarray) -> None:
        memory = whole_table(table)
        if memory is None:
            memory, ids = _stored_part(table, ids)
        run_range(run, len(ids), len(ids) * (width + MISS), ids, memory, width, out.flat, stride, offset)

    return copy


@tuned("cpu", "_take_rows")
def gather(call: Call) -> Step | None:
    (table, ids), (out,) = call.inputs, call.outputs
    if table.stype == CSR or not has_real_rows(table) or not (call.replayed or out.flat.size >= LARGE):
        return None
    copy = _lookup(table, out, row_width(table), 0)
    return lambda: copy(ids.flat)


@tuned("cpu", "_take_rows")
def gather_csr(call: Call) -> Step | None:
    (table, ids), (out,) = call.inputs, call.outputs
    if table.stype != CSR or table.dtype not in REALS:
        return None
    reference, copy = prepare_reference(call), kernel("ids", "take_csr_rows", table.dtype, column_dtype(table.shape[1]))

    def step() -> None:
        pattern, rows = table.pattern, ids.flat
        indptr = np.zeros(len(rows) + 1, INT64)
        np.cumsum(pattern.indptr[rows + 1] - pattern.indptr[rows], out=indptr[1:])
        if indptr[-1] < LARGE:
            reference()
            return
        columns, values = np.empty(indptr[-1], pattern.indices.dtype), np.empty(indptr[-1], table.dtype)
        copy.run(rows, pattern.indptr, pattern.indices, table.values, columns, values)
        out.set(Pattern(indptr, columns), values)

    return step


@tuned("cpu", "_take_side_by_side")
def gather_into_columns(call: Call) -> Step | None:
    (out,), offsets = call.outputs, call.attrs.offsets
    tables, positions = call.inputs[: len(offsets)], call.inputs[len(offsets) :]
    if not all(map(has_real_rows, tables)):
        return None
    copies = [
        (_lookup(table, out, out.shape[-1], offset), ids) for table, offset, ids in zip(tables, offsets, positions)
    ]

    def step() -> None:
        for copy, ids in copies:
            copy(ids.flat)

    return step


@tuned("cpu", "_gather_rows")
def gather_groups(call: Call) -> Step | None:
    (table, grouping), (out,) = call.inputs, call.outputs
    if not has_real_rows(table):
        return None
    copy = _lookup(table, out, row_width(table), 0)

    def step() -> None:
        if count := grouping.count:
            copy(grouping.rows[:count])
            out.array[count:] = out.array[count - 1]

    return step


@tuned("cpu", "_sparse_map")
def merge_rows(call: Call) -> Step | None:
    (out,), attrs = call.outputs, call.attrs
    if not (
        call.replayed and (attrs.expr, attrs.pattern, out.stype) == (SUM, "union", ROW_SPARSE) and has_real_rows(out)
    ):
        return None
    a: RowSparse
    b: RowSparse
    (a, b), run = call.inputs, row_kernel("add_row_sparse", out)

    def step() -> None:
        if not (a.count and b.count):
            out.assign(a if a.count else b)
            return
        out.resize(min(a.count + b.count, out.shape[0]))
        out.resize(
            run(a.indices, a.value_buffer, b.indices, b.value_buffer, out.width, out.row_buffer, out.value_buffer)
        )

    return step
