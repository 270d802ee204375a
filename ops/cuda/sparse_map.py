"""Formulas over sparse arrays, in the cases that a training step has. They use the dense kernels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from symrt.ops.core.kernel import Call, Step, prepare_reference, tuned
from symrt.ops.cuda.casts import add_to_dense, to_dense
from symrt.ops.cuda.elementwise import has_kernel, plan_map
from symrt.ops.cuda.grouping import Groups, group
from symrt.ops.cuda.launch import run
from symrt.ops.cuda.lookups import gather
from symrt.ops.cuda.rows import as_table, is_padded, store_rows
from symrt.ops.internal.sparse_map import SUM
from symrt.storage.buffers import CSR, DENSE, ROW_SPARSE
from symrt.storage.device import Array, Shape
from symrt.storage.dtypes import INT64


def _evaluate(call: Call, out: Array, domain: Shape, inputs: Sequence[Array], shapes: Sequence[Shape]) -> None:
    if out.size:
        run(plan_map(call.device, call.attrs.expr, out.dtype, domain, shapes)(out, inputs))


@tuned("gpu", "_sparse_map")
def map_entries(call: Call) -> Step | None:
    """CSR matrices that share one pattern."""
    (out,), inputs, device = call.outputs, call.inputs, call.device
    if not has_kernel(call) or any((buffer.stype, buffer.shape) != (CSR, out.shape) for buffer in (out, *inputs)):
        return None
    reference = prepare_reference(call)

    def step() -> None:
        pattern = inputs[0].pattern
        if any(buffer.pattern is not pattern for buffer in inputs):
            reference()
            return
        values = device.empty(pattern.indices.shape, out.dtype)
        _evaluate(call, values, values.shape, [buffer.values for buffer in inputs], [values.shape] * len(inputs))
        out.set(pattern, values)

    return step


@tuned("gpu", "_sparse_map")
def map_rows(call: Call) -> Step | None:
    """A row_sparse result, at one input's rows or at the union of all."""
    (out,), inputs, pattern, device = call.outputs, call.inputs, call.attrs.pattern, call.device
    has_rows = [len(buffer.shape) == len(out.shape) and buffer.shape[0] == out.shape[0] for buffer in inputs]
    fits = all(buffer.stype == DENSE or (buffer.stype == ROW_SPARSE and rows) for buffer, rows in zip(inputs, has_rows))
    if out.stype != ROW_SPARSE or not has_kernel(call) or pattern == "intersection" or not (fits and out.width):
        return None
    leaders = inputs if pattern == "union" else [inputs[pattern]]

    def stored_rows(buffer: Any) -> Array:
        _, rows, count = as_table(buffer)
        return device.xp.arange(count, dtype=INT64) if rows is None else rows

    def block(buffer: Any, rows: Array) -> Array:
        if [buffer] == leaders:
            return as_table(buffer).values
        values = device.empty((len(rows),) + buffer.shape[1:], buffer.dtype).reshape(-1)
        gather(buffer, rows, values)()
        return values

    def step() -> None:
        if len(leaders) == 1:
            rows, padded = stored_rows(leaders[0]), is_padded(leaders[0])
        else:
            keys = device.xp.concatenate([stored_rows(buffer) for buffer in leaders])
            rows, padded = device.empty((min(len(keys), out.shape[0]),), INT64), True
            run(group(device, keys, out.shape[0], Groups.empty(device, len(keys), rows), len(rows)))
        arrays = [block(buffer, rows) if gathered else buffer.flat for buffer, gathered in zip(inputs, has_rows)]
        shapes = [rows.shape + one.shape[1:] if gathered else one.shape for one, gathered in zip(inputs, has_rows)]
        _evaluate(call, store_rows(out, rows, padded), rows.shape + out.shape[1:], arrays, shapes)

    return step


@tuned("gpu", "_sparse_map")
def add_densely(call: Call) -> Step | None:
    """A dense sum of two arrays, which is how a sparse gradient joins a dense one."""
    (out,), inputs = call.outputs, call.inputs
    if out.stype != DENSE or call.attrs.expr is not SUM or any(buffer.shape != out.shape for buffer in inputs):
        return None

    def step() -> None:
        to_dense(inputs[0], out)
        add_to_dense(inputs[1], out)

    return step
