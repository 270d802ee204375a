"""Reading rows of tables: CSR times dense, and lookups."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from symrt.ops.core.kernel import LARGE, Call, ForEachSize, Step, Steps, tuned
from symrt.ops.core.launch import Launch
from symrt.ops.core.sizes import estimate
from symrt.ops.cpu.jit import Compiled, kernel
from symrt.ops.cpu.tuned.blocks import ArrayBlock, copy_block, strides_of
from symrt.ops.cpu.tuned.common import MISS, REALS, as_dense, elements, has_real_rows, row_kernel, row_width, tiling
from symrt.ops.internal.pooled import ARRAY, PRODUCT, Part, placed_parts
from symrt.ops.internal.sparse_map import SUM
from symrt.ops.library.lookups import MODES, refused_from
from symrt.storage.buffers import CSR, ROW_SPARSE, Dense, Pattern, RowSparse
from symrt.storage.dtypes import INT32, INT64


def positions_kernel(dtype: np.dtype, mode: str, size: int) -> Compiled:
    limit = refused_from(dtype, mode, size)
    return kernel("ids", "positions", dtype, MODE=MODES.index(mode), FLOATING=dtype in REALS, REFUSED_FROM=limit)


@tuned("cpu", "_positions")
def checked_ids(call: Call) -> Launch | None:
    (ids,), (out,), size, count = call.inputs, call.outputs, call.attrs.size, elements(call.inputs[0])
    if ids.dtype not in (*REALS, INT32, INT64) or not call.is_worth_compiling(count):
        return None
    run = positions_kernel(ids.dtype, call.attrs.mode, estimate(size))
    # The reference names the id that was refused.
    return Launch(run, (ids, size, out), [out], count, 4 * count, ids.dims[0], [ids, out], on_failure=ForEachSize(call))


@tuned("cpu", "_skip_padding")
def real_ids(call: Call) -> Launch | None:
    (ids,), (out, mask), count = call.inputs, call.outputs, elements(call.inputs[0])
    if mask.dtype not in REALS or not call.is_worth_compiling(count):
        return None
    run, arguments = kernel("ids", "skip_padding", mask.dtype), (ids, count, call.attrs.padding, out, mask)
    return Launch(run, arguments, [out, mask], count, 2 * count, ids.dims[0], [out, mask])


@tuned("cpu", "_csr_row_totals")
def totals_by_row(call: Call) -> Launch | None:
    (out,), entries = call.outputs, elements(call.inputs[1])
    if out.dtype not in REALS or not call.is_worth_compiling(entries):
        return None
    run, height = kernel("ids", "row_totals", out.dtype), out.dims[0]
    return Launch(run, (*call.inputs, out), [out], height, 2 * entries, height, [out])


def _stored_part(table: RowSparse, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Flat memory that has all of a table's rows at `ids`, and their places in it."""
    if table.is_full:
        return table.value_buffer, ids
    if table.count_rows() <= len(ids):  # as when it holds just the rows that were pulled for this batch
        places, slots = np.empty_like(ids), np.empty(4 << table.count_rows().bit_length(), INT32)
        if kernel("ids", "locate", None, ids.dtype).run(ids, table.indices, slots, places):
            return table.values.reshape(-1), places
    used, places = np.unique(ids, return_inverse=True)
    return table.read_rows(used).reshape(-1), places.astype(ids.dtype)


def _readable(call: Call, table: Any, ids: Dense) -> tuple[Steps, Dense, Dense]:
    """A dense table and ids for a kernel to read, and the steps that must run first."""
    if dense := as_dense(call, table):
        return [], dense, ids
    memory, places = call.scratch((), table.dtype).lent(), call.scratch(ids.dims, ids.dtype).lent()

    def locate() -> None:
        memory.memory.array, places.memory.array = _stored_part(table, ids.flat)

    return [locate], memory, places


def _product(call: Call, inputs: Sequence[Any], stride: Any, offset: Any) -> Steps:
    """Write a CSR matrix times a table into a window of the output's columns."""
    (indptr, columns, values, table), (out,) = inputs, call.outputs
    width, height, entries = row_width(table), indptr.dims[0] - 1, elements(values)
    run = row_kernel("csr_dot", table, columns.dtype)
    steps, table, columns = _readable(call, table, columns)
    arguments = indptr, entries, columns, values, table, width, out, stride, offset
    return [*steps, Launch(run, arguments, [out], height, entries * (width + MISS // 4), out.dims[0], [out])]


@tuned("cpu", "_csr_dot")
def row_sums(call: Call) -> Steps | None:
    (out,), entries = call.outputs, elements(call.inputs[2])
    if not (has_real_rows(out) and call.is_worth_compiling(entries * row_width(out))):
        return None
    return _product(call, call.inputs, row_width(out), 0)


def _lookup(call: Call, table: Any, ids: Dense, stride: Any, offset: Any) -> Steps:
    """Copy the table's rows at some positions into a window of the output's columns."""
    (out,), width, count, run = call.outputs, row_width(table), elements(ids), row_kernel("take_rows", table, ids.dtype)
    steps, table, ids = _readable(call, table, ids)
    work = count * (width + (MISS if width != 1 else 2))
    return [*steps, Launch(run, (ids, table, width, out, stride, offset), [out], count, work, ids.dims[0], [ids, out])]


@tuned("cpu", "_take_rows")
def gather(call: Call) -> Steps | None:
    (table, ids), (out,) = call.inputs, call.outputs
    if table.stype == CSR or not has_real_rows(table) or not call.is_worth_compiling(elements(out)):
        return None
    return _lookup(call, table, ids, row_width(table), 0)


def _write_part(call: Call, part: Part, inputs: Sequence[Any], offset: int) -> Steps:
    """The last step is the launch that writes the output."""
    (out,), width = call.outputs, part.width
    stride, bags = out.dims[-1], math.prod(out.dims[:-1])
    if part.kind == ARRAY:
        dims = (*out.dims[:-1], width)
        return list(
            copy_block(dims, ArrayBlock(inputs[0], 0, strides_of(dims)), ArrayBlock(out, offset, strides_of(out.dims)))
            or ()
        )
    if part.kind == PRODUCT:
        return _product(call, inputs, stride, offset)
    table, ids, *weights = inputs
    if ids.dims[-1] == 1 and not weights:
        return _lookup(call, table, ids, stride, offset)
    run = row_kernel("pool_rows", table, ids.dtype, WEIGHTED=bool(weights), MASKED=part.is_masked)
    steps, table, ids = _readable(call, table, ids)
    arguments = ids, ids.dims[-1], *(weights or [table]), table, width, out, stride, offset
    work = elements(ids) * (width + (MISS if width != 1 else 2))
    return [*steps, Launch(run, arguments, [out], bags, work, out.dims[0], [ids, *weights, out])]


@tuned("cpu", "_pool_rows")
def sums_in_registers(call: Call) -> Steps | None:
    (out,), parts = call.outputs, list(placed_parts(call))
    read = sum(elements(inputs[1]) * part.width for part, inputs, _ in parts if part.kind != ARRAY)
    if out.dtype not in REALS or not call.is_worth_compiling(read + elements(out)):
        return None
    written = [_write_part(call, *placed) for placed in parts]
    return [step for steps in written for step in steps[:-1]] + [steps[-1] for steps in written]


@tuned("cpu", "_bags_of")
def divided(call: Call) -> Launch | None:
    (owners,), (out,), entries = call.inputs, call.outputs, elements(call.outputs[0])
    if not call.is_worth_compiling(entries):
        return None
    return Launch(
        kernel("ids", "bags_of"), (owners, call.attrs.length, call.attrs.inner, out), [out], entries, 2 * entries
    )


@tuned("cpu", "_take_rows")
def gather_csr(call: Call) -> Step | None:
    (table, ids), (out,) = call.inputs, call.outputs
    if table.stype != CSR or table.dtype not in REALS:
        return None
    reference = ForEachSize(call)

    def step() -> None:
        pattern, rows = table.pattern, ids.flat
        indptr = np.zeros(len(rows) + 1, INT64)
        np.cumsum(pattern.indptr[rows + 1] - pattern.indptr[rows], out=indptr[1:])
        if indptr[-1] < LARGE:
            reference()
            return
        columns, values = np.empty(indptr[-1], pattern.indices.dtype), np.empty(indptr[-1], table.dtype)
        copy = kernel("ids", "take_csr_rows", table.dtype, columns.dtype)
        copy.run(rows, pattern.indptr, pattern.indices, table.values, columns, values)
        out.set(Pattern(indptr, columns), values)

    return step


@tuned("cpu", "_sparse_map")
def merge_rows(call: Call) -> Step | None:
    (out,), attrs = call.outputs, call.attrs
    if (attrs.expr, attrs.pattern, out.stype) != (SUM, "union", ROW_SPARSE) or not has_real_rows(out):
        return None
    if not (call.replayed and call.is_worth_compiling(elements(out))):
        return None
    a: RowSparse
    b: RowSparse
    (a, b), add = call.inputs, kernel("merging", "add_row_sparse", out.dtype, **tiling(row_width(out), out.dtype))

    def step() -> None:
        if not (a.count_rows() and b.count_rows()):
            out.assign(a if a.count_rows() else b)
            return
        out.resize(min(a.count_rows() + b.count_rows(), out.shape[0]))
        out.resize(
            add.run(a.indices, a.value_buffer, b.indices, b.value_buffer, out.width, out.row_buffer, out.value_buffer)
        )

    return step
