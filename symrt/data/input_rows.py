"""Rows, dense or sparse, as the iterators cut and join them on their way to becoming NDArrays."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from symrt.data.kernels import compiled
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
        return self._take(np.ascontiguousarray(rows, np.int64))

    def _take(self, rows: np.ndarray) -> SparseRows:
        """A copy of the given rows, which are on the host."""
        values, indices = np.ascontiguousarray(self.values), np.ascontiguousarray(self.indices)
        if not (values.dtype in (np.float32, np.float64) and len(rows) and 0 <= rows.min() <= rows.max() < len(self)):
            return rows_of(to_ndarray(self)[rows]._buffer)
        starts, indptr = np.empty(len(rows), np.int64), np.empty(len(rows) + 1, np.int64)
        count = compiled("csr_rows", "locate")(np.ascontiguousarray(self.indptr, np.int64), rows, starts, indptr)
        taken = SparseRows(np.empty(count, values.dtype), np.empty(count, indices.dtype), indptr, self.width)
        gather = compiled("csr_rows", "gather", values.dtype, indices.dtype)
        gather(values, indices, starts, indptr, taken.values, taken.indices)
        return taken


InputRows = Any  # An np.ndarray or a SparseRows.


def rows_of(buffer: Buffer) -> InputRows:
    """The rows of a dense or CSR buffer, in its memory."""
    if isinstance(buffer, Csr):
        pattern = buffer.pattern
        return SparseRows(buffer.values, pattern.indices, buffer.device.to_host(pattern.indptr), buffer.shape[1])
    return buffer.dense_array()


def to_ndarray(rows: InputRows, device: Device = CPU) -> Any:
    """An array that adopts the memory of `rows`, which is on `device`."""
    if device.kind != "cpu":  # The CPU needs no context, which would cost as much as the rest.
        with device.current():
            return NDArray._wrap(_buffer_of(rows, device))
    return NDArray._wrap(_buffer_of(rows, device))


def _buffer_of(rows: InputRows, device: Device) -> Buffer:
    if not isinstance(rows, SparseRows):
        return Dense(device.xp.ascontiguousarray(rows), device)
    return Csr.of_parts(device.from_host(rows.indptr), rows.indices, rows.values, rows.width, device)


def cut(rows: InputRows, size: int, device: Device = CPU, axis: int = 0) -> Iterator[Any]:
    """Arrays of `size` rows each, in the memory of `rows`, whose number is a multiple of it."""
    if not isinstance(rows, SparseRows):
        batches = rows.reshape(rows.shape[:axis] + (rows.shape[axis] // size, size) + rows.shape[axis + 1 :])
        return map(to_ndarray, device.xp.moveaxis(batches, axis, 0) if axis else batches, itertools.repeat(device))
    bounds = rows.indptr[::size]
    indptrs = np.zeros((len(bounds) - 1, size + 1), np.int64)
    np.subtract(rows.indptr[1:].reshape(-1, size), bounds[:-1, None], out=indptrs[:, 1:])
    entries = list(itertools.starmap(slice, itertools.pairwise(bounds.tolist())))
    values, indices = map(rows.values.__getitem__, entries), map(rows.indices.__getitem__, entries)
    parts = map(SparseRows, values, indices, indptrs, itertools.repeat(rows.width))
    return map(to_ndarray, parts, itertools.repeat(device))


def join(pieces: Sequence[InputRows]) -> InputRows:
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

    def __init__(self, empty: InputRows) -> None:
        self._width = empty.width if isinstance(empty, SparseRows) else None
        parts = [empty] if self._width is None else [empty.values, empty.indices, empty.indptr]
        self._parts = [_Vector(part) for part in parts]

    def add(self, rows: InputRows) -> None:
        arrays = [rows] if self._width is None else [rows.values, rows.indices, rows.indptr[1:] + self._parts[0].size]
        for part, array in zip(self._parts, arrays):
            part.extend(array)

    def rows(self) -> InputRows:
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
