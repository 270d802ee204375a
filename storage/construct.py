"""Buffers from outside data. Sparse parts are copied and checked here, once."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from symrt.storage.buffers import Csr, Dense, RowSparse, Sparse
from symrt.storage.device import CPU, Device, Shape
from symrt.storage.dtypes import INT64, column_dtype
from symrt.storage.entry_order import is_reordered, note_reordered
from symrt.storage.errors import MXNetError

_FIRST_COMPARED = 64  # elements, in which two batches nearly always differ


@dataclass(frozen=True)
class Malformed:
    """Stands in for parts that failed their check: constructors accept them, and any use raises."""

    reason: str

    def settle(self, buffer: Sparse) -> None:
        raise MXNetError(f"malformed {buffer.stype} array of shape {buffer.shape}: {self.reason}")


def dense_from_host(array: np.ndarray, dtype: np.dtype, device: Device) -> Dense:
    """A copy of a NumPy array. There are no 0-d arrays: a scalar gets the shape (1,)."""
    out = Dense(device.empty(array.shape or (1,), dtype), device)
    with np.errstate(all="ignore"):
        out.array[...] = array if device.kind == "cpu" else device.from_host(array.astype(dtype, copy=False))
    return out


def csr_from_parts(
    values: np.ndarray, indices: np.ndarray, indptr: np.ndarray, shape: Shape, dtype: np.dtype, device: Device
) -> Csr:
    out = Csr(shape, dtype, device)
    indices, indptr = _integers(indices), _integers(indptr)
    if reason := _csr_fault(values, indices, indptr, shape):
        out.pending = Malformed(reason)
    else:
        parts = indptr.astype(INT64), indices.astype(column_dtype(shape[1])), values.astype(dtype)
        out.set_parts(*map(device.from_host, parts))
    return out


def row_sparse_from_parts(
    values: np.ndarray, indices: np.ndarray, shape: Shape, dtype: np.dtype, device: Device, adopt: bool = False
) -> RowSparse:
    """With `adopt` the caller gives up `values`, which are of `dtype` and on `device`: a whole table is not copied."""
    out = RowSparse(shape, dtype, device)
    indices = _integers(indices)
    if reason := _row_sparse_fault(values, indices, shape):
        out.pending = Malformed(reason)
    elif adopt and indices.size and len(indices) == shape[0]:
        out._adopt_all(values.reshape(-1))
    elif indices.size:
        out.set(device.from_host(indices), device.from_host(values.astype(dtype, copy=False)))
    return out


def csr_from_scipy(matrix: Any, dtype: np.dtype, device: Device, earlier: Csr | None = None) -> Csr:
    """A copy of any SciPy sparse matrix or array, with its columns sorted and repeats summed.

    It shares the parts of `earlier`, on the CPU, that have the same content. What was derived from them then holds.
    """
    if matrix.ndim != 2:
        raise MXNetError(f"a csr array has two dimensions, but the SciPy array's shape is {matrix.shape}")
    if matrix.format == "csr":
        out = _csr_from_ordered(matrix, dtype, device, earlier, was_reordered=False)
        if out.pending is None:
            return out
    try:
        # SciPy's conversions trust their indices, and would write out of bounds on bad ones.
        matrix = matrix.copy()
        if matrix.format in ("csr", "csc", "bsr"):
            matrix.check_format(full_check=True)
            if (np.diff(matrix.indptr) < 0).any():
                raise ValueError("indptr decreases")
        was_reordered = matrix.format in ("csr", "csc", "coo", "dok") and not _is_row_by_row(matrix.tocoo(copy=False))
        matrix = matrix.tocsr()
        matrix.has_canonical_format = matrix.has_sorted_indices = False  # the flags go stale when parts are edited
        matrix.sum_duplicates()
    except ValueError as error:
        raise MXNetError(f"malformed SciPy {matrix.format} matrix: {error}") from error
    return _csr_from_ordered(matrix, dtype, device, earlier, was_reordered)


def _csr_from_ordered(matrix: Any, dtype: np.dtype, device: Device, earlier: Csr | None, was_reordered: bool) -> Csr:
    if earlier is not None and _has_pattern(matrix, earlier) and is_reordered(earlier.pattern.indices) == was_reordered:
        pattern, values = earlier.parts()
        bits = f"u{dtype.itemsize}"  # as numbers, -0.0 would equal 0.0
        if values.dtype != dtype or not _is_equal(matrix.data.astype(dtype, copy=False).view(bits), values.view(bits)):
            values = matrix.data.astype(dtype)
        out = Csr(matrix.shape, dtype, device)
        out.set(pattern, values)
        return out
    out = csr_from_parts(matrix.data, matrix.indices, matrix.indptr, matrix.shape, dtype, device)
    if was_reordered and out.pending is None:
        note_reordered(out.pattern.indices)
    return out


def _has_pattern(matrix: Any, earlier: Csr) -> bool:
    if earlier.pending is not None or (matrix.shape, matrix.data.shape) != (earlier.shape, earlier.values.shape):
        return False
    return _is_equal(matrix.indices, earlier.pattern.indices) and _is_equal(matrix.indptr, earlier.pattern.indptr)


def _is_equal(a: np.ndarray, b: np.ndarray) -> bool:
    return a.shape == b.shape and not (a[:_FIRST_COMPARED] != b[:_FIRST_COMPARED]).any() and bool((a == b).all())


def _is_row_by_row(matrix: Any) -> bool:
    """Whether a COO matrix's entries are distinct, and in the order in which a csr array stores them."""
    row_steps, column_steps = np.diff(matrix.row), np.diff(matrix.col)
    return bool(((row_steps > 0) | ((row_steps == 0) & (column_steps > 0))).all())


def csr_to_scipy(buffer: Csr) -> Any:
    """A copy as a `scipy.sparse.csr_matrix`."""
    parts = buffer.values, buffer.pattern.indices, buffer.pattern.indptr
    return CPU.sparse.csr_matrix(tuple(map(buffer.device.to_host, parts)), shape=buffer.shape, copy=True)


def _integers(array: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        return array if array.dtype.kind == "i" else array.astype(INT64)


def _range_fault(indices: np.ndarray, size: int, noun: str) -> str | None:
    if not indices.size:
        return None
    for extreme in (indices.min(), indices.max()):
        if not 0 <= int(extreme) < size:
            return f"{noun} {extreme} is outside 0 to {size - 1}"
    return None


def _csr_fault(values: np.ndarray, indices: np.ndarray, indptr: np.ndarray, shape: Shape) -> str | None:
    if values.ndim != 1 or indices.shape != values.shape:
        return f"data and indices must be vectors of one length, but have shapes {values.shape} and {indices.shape}"
    if indptr.shape != (shape[0] + 1,):
        return f"indptr must have {shape[0] + 1} entries, but has shape {indptr.shape}"
    if indptr[0] != 0 or indptr[-1] != len(values) or (indptr[1:] < indptr[:-1]).any():
        return f"indptr must rise from 0 to the number of values, {len(values)}, and never decrease"
    if reason := _range_fault(indices, shape[1], "column"):
        return reason
    in_order = np.ones(len(indices) + 1, bool)
    np.greater(indices[1:], indices[:-1], out=in_order[1:-1])
    in_order[indptr] = True
    if not in_order.all():
        row = np.searchsorted(indptr, in_order.argmin(), side="right") - 1
        return f"the column indices of row {row} are not sorted, or one is repeated"
    return None


def _row_sparse_fault(values: np.ndarray, indices: np.ndarray, shape: Shape) -> str | None:
    if not indices.size and not values.size:
        return None
    if indices.ndim != 1:
        return f"indices must be a vector, but has shape {indices.shape}"
    if values.shape != (expected := indices.shape + shape[1:]):
        return f"data must have shape {expected}, one row for each index, but has shape {values.shape}"
    if (indices[1:] <= indices[:-1]).any():
        return "the row indices are not sorted, or one is repeated"
    return _range_fault(indices, shape[0], "row")
