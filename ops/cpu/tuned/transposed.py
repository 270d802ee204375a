"""`csr.T @ terms` as a row_sparse array."""

from __future__ import annotations

from symrt.ops.core.kernel import Call, Steps, tuned
from symrt.ops.core.launch import Launch
from symrt.ops.cpu.jit import kernel
from symrt.ops.cpu.tuned.common import MISS, elements, has_real_rows, row_kernel, row_width
from symrt.ops.internal.grouped import check_entries
from symrt.storage.dtypes import INT32


@tuned("cpu", "_used_columns")
def counting_sort(call: Call) -> Launch | None:
    (indptr, columns, values), size, entries = call.inputs, call.attrs.size, elements(call.inputs[1])
    if not (has_real_rows(values) and call.is_worth_compiling(entries)):
        return None
    outputs = [call.scratch((size,), INT32), call.scratch((entries,), INT32), *call.outputs, call.attrs.count]
    arguments = indptr.dims[0] - 1, indptr, entries, columns, values, size, *outputs
    run = kernel("transposing", "used_columns", values.dtype, columns.dtype)
    return Launch(run, arguments, outputs, 1, 24 * entries, on_failure=lambda: check_entries(call.sizes.of(entries)))


@tuned("cpu", "_csr_dot_at_rows")
def row_sums_in_place(call: Call) -> Steps | None:
    (rows, indptr, columns, values, terms), (out,) = call.inputs, call.outputs
    width, entries, memory = row_width(out), elements(values), call.scratch((), out.dtype).lent()
    if not (has_real_rows(out) and call.is_worth_compiling(entries * width)):
        return None

    def make_room() -> None:
        out.resize(rows.shape[0])
        out.row_buffer[: rows.shape[0]], memory.memory.array = rows.array, out.value_buffer

    run = row_kernel("csr_dot", out, columns.dtype)
    arguments = indptr, entries, columns, values, terms, width, memory, width, 0
    return [make_room, Launch(run, arguments, [memory, out], rows.dims[0], entries * (width + MISS // 4))]
