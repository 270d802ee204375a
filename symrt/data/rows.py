"""Rows, dense or sparse, as the iterators cut and join them on their way to becoming NDArrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from symrt.frontend.ndarray import NDArray
from symrt.storage.buffers import Buffer, Csr, Dense
from symrt.storage.device import CPU, Device


class SparseRows:
    """CSR parts whose indices are known to be sorted, unique and in range. Slices share memory.

    `indptr` is always on the host, so that cutting a batch does not wait for a GPU.
    """

    __slots__ = ("indices", "indptr", "values", "width")

    def __init__(self, values: np.ndarray, indices: np.ndarray, indptr: np.ndarray, width: int) -> None:
        self.values, self.indices, self.indptr, self.width = values, indices, indptr, width

    @staticmethod
    def summed(values: np.ndarray, indices: np.ndarray, indptr: np.ndarray, width: int) -> SparseRows:
        """From rows whose indices are in range, but in any order and perhaps repeated. Reorders its arguments."""
        import scipy.sparse

        matrix = scipy.sparse.csr_array((values, indices, indptr), shape=(len(indptr) - 1, width))
        matrix.sum_duplicates()
        return SparseRows(matrix.data, matrix.indices, matrix.indptr, width)

    def __len__(self) -> int:
        return len(self.indptr) - 1

    def __getitem__(self, rows: slice | np.ndarray) -> SparseRows:
        if isinstance(rows, slice):
            start, stop, _ = rows.indices(len(self))
            indptr = self.indptr[start : stop + 1]
            entries = slice(indptr[0], indptr[-1])
            return SparseRows(self.values[entries], self.indices[entries], indptr - indptr[0], self.width)
        return rows_of(to_ndarray(self)[rows]._buffer)


Rows = Any  # An np.ndarray or a SparseRows.


def rows_of(buffer: Buffer) -> Rows:
    """The rows of a dense or CSR buffer, in its memory."""
    if isinstance(buffer, Csr):
        pattern = buffer.pattern
        return SparseRows(buffer.values, pattern.indices, buffer.device.to_host(pattern.indptr), buffer.shape[1])
    return buffer.dense_array()


def to_ndarray(rows: Rows, device: Device = CPU) -> Any:
    """An array that adopts the memory of `rows`, which is on `device`."""
    if device.kind == "cpu":  # It needs no context, which would cost as much as the rest.
        return _adopt(rows, device)
    with device.current():
        return _adopt(rows, device)


def _adopt(rows: Rows, device: Device) -> Any:
    if not isinstance(rows, SparseRows):
        return NDArray._wrap(Dense(device.xp.ascontiguousarray(rows), device))
    buffer = Csr((len(rows), rows.width), rows.values.dtype, device)
    buffer.set_parts(device.from_host(rows.indptr), rows.indices, rows.values)
    return NDArray._wrap(buffer)


def join(pieces: Sequence[Rows]) -> Rows:
    """The rows of all the pieces, one after another."""
    if len(pieces) == 1:
        return pieces[0]
    if isinstance(pieces[0], np.ndarray):
        return np.concatenate(pieces)
    offsets = np.cumsum([0] + [len(piece.values) for piece in pieces])
    return SparseRows(
        np.concatenate([piece.values for piece in pieces]),
        np.concatenate([piece.indices for piece in pieces]),
        np.concatenate([[0]] + [piece.indptr[1:] + offset for piece, offset in zip(pieces, offsets)]),
        max(piece.width for piece in pieces),
    )


class Pile:
    """Like `join` for a long stream of pieces, without holding them all beside the result."""

    def __init__(self, empty: Rows) -> None:
        self._width = empty.width if isinstance(empty, SparseRows) else None
        parts = [empty] if self._width is None else [empty.values, empty.indices, empty.indptr]
        self._parts = [_Vector(part) for part in parts]

    def add(self, rows: Rows) -> None:
        arrays = [rows] if self._width is None else [rows.values, rows.indices, rows.indptr[1:] + self._parts[0].size]
        for part, array in zip(self._parts, arrays):
            part.extend(array)

    def rows(self) -> Rows:
        first, *others = (part.array() for part in self._parts)
        return first if self._width is None else SparseRows(first, others[0], others[1], self._width)


class _Vector:
    """A growing array. A bytearray grows by realloc, which moves large blocks without copying them."""

    def __init__(self, start: np.ndarray) -> None:
        self._dtype, self._bytes = start.dtype, bytearray(start.tobytes())

    @property
    def size(self) -> np.int64:
        return np.int64(len(self._bytes) // self._dtype.itemsize)

    def extend(self, array: np.ndarray) -> None:
        if array.itemsize > self._dtype.itemsize:
            self._dtype, self._bytes = array.dtype, bytearray(self.array().astype(array.dtype).data)
        self._bytes += np.ascontiguousarray(array, self._dtype).data

    def array(self) -> np.ndarray:
        return np.frombuffer(self._bytes, self._dtype)
