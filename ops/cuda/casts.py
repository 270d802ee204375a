"""Changes of storage. Going sparse waits for the device, because the result's size depends on the data."""

from __future__ import annotations

import functools
import math
from typing import Any

from symrt.ops.core.kernel import Call, Step, Steps, tuned
from symrt.ops.cuda.launch import WARP, GpuLaunch, elements, kernel, pack_length, zero
from symrt.ops.cuda.lookups import gather
from symrt.ops.cuda.rows import as_table, is_padded, store_rows
from symrt.storage.buffers import CSR, DENSE, ROW_SPARSE, Csr, Dense, Pattern, RowSparse
from symrt.storage.device import Array
from symrt.storage.dtypes import INT64, column_dtype


def _add_rows(values: Any, rows: Any, count: int, out: Dense) -> GpuLaunch:
    width = math.prod(out.shape[1:])
    length = pack_length(out.dtype, width)
    add = kernel(out.device, "casts.cu", "add_rows", out.dtype, length)
    return add.over(count * width // length, values, rows, count, out, width, packed=(values, out))


def add_to_dense(source: Any, out: Dense) -> None:
    if isinstance(source, Csr):
        pattern, (height, width) = source.pattern, out.array.shape
        launch = kernel(out.device, "casts.cu", "add_csr", out.dtype, pattern.indices.dtype)
        launch(height * WARP, pattern.indptr, pattern.indices, source.values, out.flat, height, width)
    elif source.stype == ROW_SPARSE:
        _add_rows(*as_table(source), out)()
    else:
        source.add_to(out.array)


def to_dense(source: Any, out: Dense) -> None:
    if source.stype != DENSE:
        source.settle()  # a malformed source must fail before anything is overwritten
    out.clear()
    add_to_dense(source, out)


def _count_nonzeros(source: Dense, counts: Array, width: int) -> None:
    launch = kernel(source.device, "casts.cu", "count_nonzeros", source.dtype)
    launch(len(counts) * WARP, source.flat, counts, len(counts), width)


def _to_csr(source: Dense, out: Csr) -> None:
    device, (height, width) = out.device, source.array.shape
    counts = device.zeros((height + 1,), INT64)
    _count_nonzeros(source, counts[1:], width)
    indptr = device.xp.cumsum(counts)
    size = (int(device.to_host(indptr[-1])),)
    indices, values = device.empty(size, column_dtype(width)), device.empty(size, out.dtype)
    launch = kernel(device, "casts.cu", "fill_csr", out.dtype, indices.dtype)
    launch(height * WARP, source.flat, indptr, indices, values, height, width)
    out.set(Pattern(indptr, indices), values)


def _to_row_sparse(source: Dense, out: RowSparse) -> None:
    counts = out.device.empty(out.shape[:1], INT64)
    _count_nonzeros(source, counts, out.width)
    rows = out.device.xp.flatnonzero(counts)
    gather(source, rows, store_rows(out, rows, padded=False))()


def _copy_rows(source: RowSparse, out: RowSparse) -> None:
    values, rows, _ = as_table(source)
    if rows is None:
        out.assign(source)
    else:
        store_rows(out, rows, padded=is_padded(source))[...] = values


_CASTS: dict[tuple[str, str], Any] = {
    (CSR, DENSE): to_dense,
    (ROW_SPARSE, DENSE): to_dense,
    (DENSE, CSR): _to_csr,
    (DENSE, ROW_SPARSE): _to_row_sparse,
    (ROW_SPARSE, ROW_SPARSE): _copy_rows,
}


@tuned("gpu", "cast_storage", "_convert", accumulates=True)
def cast_storage(call: Call) -> Step | None:
    (source,), (out,) = call.inputs, call.outputs
    cast: Any = add_to_dense if call.accumulate else _CASTS.get((source.stype, out.stype))
    if cast is None or (source.dtype != out.dtype and cast is not _copy_rows):
        return None
    return functools.partial(cast, source, out)


@tuned("gpu", "_spread_rows", accumulates=True)
def spread_rows(call: Call) -> Step | Steps:
    """A grouping's rows ascend already."""
    (compact, rows), (out,) = call.inputs, call.outputs
    if out.stype == DENSE:
        launch = _add_rows(compact, rows, elements(rows), out)
        return [launch] if call.accumulate else [zero(out), launch]

    def step() -> None:
        store_rows(out, rows.array)[...] = compact.flat

    return step
