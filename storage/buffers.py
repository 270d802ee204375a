"""Dense, CSR and row_sparse buffers: the memory behind arrays, and what kernels read and write.

A buffer keeps its identity, shape, dtype and storage type for life, so kernels can be bound to it once.
What it holds may move, so a kernel reads its attributes each time it runs.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np

from symrt.storage.device import Array, Device, Shape
from symrt.storage.dtypes import INT64, column_dtype
from symrt.storage.entry_order import pass_on_note
from symrt.storage.errors import MXNetError

DENSE, ROW_SPARSE, CSR = STYPES = ("default", "row_sparse", "csr")  # in the order of their codes in files
BLOCK_BYTES = 1 << 22
_CLEARED_AT_ONCE = 1 << 20  # bytes

RowBlock = tuple[np.ndarray, np.ndarray]  # row numbers and their values, on the host


class Buffer:
    """What all storage types can do."""

    __slots__ = ("__weakref__", "_backlog", "device", "dtype", "shape", "unguarded")
    stype: str
    device: Device
    dtype: np.dtype
    shape: Shape
    table: Any = None  # the `ParameterTable`, if this stands for a parameter that grows or is spread over ranks
    index: Any = None  # if it belongs to a growing table: the index that gives each id a slot
    backlog: Any = None  # if its rows may be behind: see guarded.py
    unguarded: Any  # and then its memory as it is

    @property
    def dims(self) -> Shape:
        """The shape as a graph knows it. In a program's own buffers, it may hold symbols."""
        return self.shape

    def dense_array(self) -> Array:
        """The content as a dense array of this device, which may share memory with the buffer."""
        out = self.device.zeros(self.shape, self.dtype)
        with self.device.current():
            self.add_to(out)
        return out

    def add_to(self, out: Array) -> None:
        """Add the content to a dense array of the same shape and device."""
        raise NotImplementedError

    def clear(self) -> None:
        """Make every element zero."""
        raise NotImplementedError

    def assign(self, source: Buffer) -> None:
        """Take the content of a buffer of the same shape, converting storage type, dtype and device."""
        if source.shape != self.shape:
            raise MXNetError(f"cannot copy an array of shape {source.shape} into one of shape {self.shape}")
        if source is self:
            return
        if self.device.kind == source.device.kind == "cpu":
            self._assign(source)
            return
        if source.device is not self.device:
            with source.device.current():
                source = source._moved_to(self.device)
        with self.device.current():
            self._assign(source)

    def _assign(self, source: Buffer) -> None:
        """`source`'s memory is within this device's reach."""
        raise NotImplementedError

    def _moved_to(self, device: Device) -> Buffer:
        """A copy on another device. It keeps the storage type, so only what is stored travels."""
        raise NotImplementedError

    def copy(self, stype: str | None = None, dtype: np.dtype | None = None, device: Device | None = None) -> Buffer:
        dtype = self.dtype if dtype is None else dtype
        out = allocate(stype or self.stype, self.shape, dtype, device or self.device, zeroed=False)
        out.assign(self)
        return out

    def current_at(self, rows: Array) -> Buffer:
        """A buffer from which to read just these rows, right away. Unlike this one's, its others may be behind."""
        return self

    def memory_of(self, rows: Array | None = None) -> tuple[Array, Array | slice]:
        """The dense memory, to write to, and where in it some rows are, or all. Every row must be stored."""
        return self.dense_array(), slice(None) if rows is None else rows

    def new_state(self, stype: str, row: Shape, dtype: np.dtype, mirrors: bool = False) -> Buffer:
        """Zeros, with a row for each of this weight's. If it `mirrors`, a row that is gained starts as the weight's."""
        return allocate(stype, (self.shape[0], *row), dtype, self.device)

    def as_state(self, state: Buffer, mirrors: bool = False) -> Buffer:
        """`state` or, if this weight gains and loses rows, a copy that does so with it."""
        return state


class Dense(Buffer):
    """A C-contiguous array. `flat` is the same memory in one dimension."""

    __slots__ = ("array", "flat")
    stype = DENSE

    def __init__(self, array: Array, device: Device) -> None:
        self.device, self.dtype = device, array.dtype
        self.array, self.flat, self.shape = array, array.reshape(-1), array.shape

    def dense_array(self) -> Array:
        return self.array

    def add_to(self, out: Array) -> None:
        out += self.array

    def clear(self) -> None:
        self.array.fill(0)

    def clear_written(self) -> None:
        """Like `clear`, but memory that has never been written stays unused."""
        if self.device.kind != "cpu":
            self.clear()
            return
        raw = self.flat.view(np.uint8)
        for start in range(0, len(raw), _CLEARED_AT_ONCE):
            if (block := raw[start : start + _CLEARED_AT_ONCE]).max():
                block.fill(0)

    def _assign(self, source: Buffer) -> None:
        if isinstance(source, Sparse) and source.dtype == self.dtype:
            source.settle()  # a malformed source must fail before anything is overwritten
            self.clear()
            source.add_to(self.array)
        else:
            self.array[...] = self.device.castable(source.dense_array(), self.dtype)

    def _moved_to(self, device: Device) -> Buffer:
        return Dense(device.fetch(self.array, self.device), device)


class Pending(Protocol):
    """Content of a sparse buffer that is not ready to be read, such as a gradient kept as its factors."""

    def settle(self, buffer: Sparse) -> None:
        """Give `buffer` its real content, which clears `buffer.pending`, or raise."""


class Sparse(Buffer):
    __slots__ = ("pending",)
    pending: Pending | None

    def settle(self) -> None:
        """Every read passes here, so no kernel meets an unchecked index."""
        if self.pending is not None:
            self.pending.settle(self)


class Pattern:
    """Where a CSR matrix stores values: columns ascend within a row. Never modified, so identity means equality."""

    __slots__ = ("indices", "indptr")

    def __init__(self, indptr: Array, indices: Array) -> None:
        self.indptr, self.indices = indptr, indices

    def entry_rows(self, device: Device) -> Array:
        """The row number of each stored value."""
        xp = device.xp
        if xp is np:
            return np.repeat(np.arange(len(self.indptr) - 1), np.diff(self.indptr))
        # Unlike repeat, this does not wait for a GPU.
        return xp.searchsorted(self.indptr, xp.arange(len(self.indices)), side="right") - 1


class Csr(Sparse):
    """A CSR matrix. Its parts are replaced, never modified, so copying one costs nothing."""

    __slots__ = ("_pattern", "_values")
    stype = CSR

    def __init__(self, shape: Shape, dtype: np.dtype, device: Device) -> None:
        if len(shape) != 2:
            raise MXNetError(f"a csr array has two dimensions, but the shape is {shape}")
        self.shape, self.dtype, self.device = shape, dtype, device
        self.clear()

    @staticmethod
    def of_parts(indptr: Array, indices: Array, values: Array, width: int, device: Device) -> Csr:
        """A matrix that adopts well-formed parts. It costs less than making an empty one and setting them."""
        out = object.__new__(Csr)
        out.shape, out.dtype, out.device = (len(indptr) - 1, width), values.dtype, device
        out.set_parts(indptr, indices, values)
        return out

    @property
    def pattern(self) -> Pattern:
        if self.pending is not None:
            self.settle()
        return self._pattern

    @property
    def values(self) -> Array:
        if self.pending is not None:
            self.settle()
        return self._values

    def parts(self) -> tuple[Pattern, Array]:
        if self.pending is not None:
            self.settle()
        return self._pattern, self._values

    def set(self, pattern: Pattern, values: Array) -> None:
        """Adopt well-formed parts, which nobody may modify afterwards."""
        self._pattern, self._values, self.pending = pattern, values, None

    def share(self, source: Csr) -> None:
        """Adopt the parts of a matrix of the same shape, dtype and device."""
        if source.pending is not None:
            source.settle()
        self._pattern, self._values, self.pending = source._pattern, source._values, None

    def set_parts(self, indptr: Array, indices: Array, values: Array) -> None:
        """Like `set`, for arrays of any type and stride."""
        contiguous = self.device.xp.ascontiguousarray
        pattern = Pattern(contiguous(indptr, dtype=INT64), contiguous(indices, dtype=column_dtype(self.shape[1])))
        self.set(pattern, contiguous(self.device.castable(values, self.dtype), dtype=self.dtype))

    def set_entries(self, rows: Array, columns: Array, values: Array) -> None:
        """Like `set_parts`, for distinct coordinates in row-major order."""
        xp = self.device.xp
        self.set_parts(xp.searchsorted(rows, xp.arange(self.shape[0] + 1)), columns, values)

    def add_to(self, out: Array) -> None:
        out[self.pattern.entry_rows(self.device), self.pattern.indices] += self.values

    def clear(self) -> None:
        device, (rows, width) = self.device, self.shape
        pattern = Pattern(device.zeros((rows + 1,), INT64), device.empty((0,), column_dtype(width)))
        self.set(pattern, device.empty((0,), self.dtype))

    def _assign(self, source: Buffer) -> None:
        if isinstance(source, Csr):
            pattern, values = source.parts()
            if source.dtype != self.dtype:
                values = self.device.castable(values, self.dtype).astype(self.dtype)
            self.set(pattern, values)
            return
        block = source.values if isinstance(source, RowSparseBase) else source.dense_array()
        rows, columns = self.device.xp.nonzero(block)
        values = block[rows, columns]
        if isinstance(source, RowSparseBase):
            rows = source.indices[rows]
        self.set_entries(rows, columns, values)

    def _moved_to(self, device: Device) -> Buffer:
        out, parts = Csr(self.shape, self.dtype, device), (self.pattern.indptr, self.pattern.indices, self._values)
        indptr, indices, values = (device.fetch(part, self.device) for part in parts)
        out.set(Pattern(indptr, indices), values)
        pass_on_note(self.pattern.indices, indices)
        return out


class AtMost(NamedTuple):
    """A number of rows that only a GPU knows. `bound` rows are written, and the spare ones repeat the last number."""

    bound: int


class RowSparseBase(Sparse):
    """Some rows of an array, however they lie in memory. The others are zeros."""

    __slots__ = ("width",)
    stype = ROW_SPARSE
    width: int  # the elements in a row

    def count_rows(self) -> int:
        """How many are stored."""
        raise NotImplementedError

    @property
    def is_full(self) -> bool:
        """Whether `values` is the memory of the whole array."""
        raise NotImplementedError

    @property
    def indices(self) -> Array:
        """The numbers of the stored rows, in ascending order."""
        raise NotImplementedError

    @property
    def values(self) -> Array:
        raise NotImplementedError

    def blocks(self, indices: Array, height: int) -> Iterator[Array]:
        """`values`, `height` rows at a time, for whoever has `indices`."""
        raise NotImplementedError

    def read_rows(self, rows: Array) -> Array:
        """A dense copy of the given rows; absent ones are zero."""
        raise NotImplementedError

    def write_rows(self, rows: Array, values: Array) -> None:
        """Set the ascending `rows`."""
        raise NotImplementedError

    def set(self, indices: Array, values: Array) -> None:
        """Copy in ascending, distinct row numbers and their rows, in place of the content."""
        raise NotImplementedError

    def add_to(self, out: Array) -> None:
        out[... if self.is_full else self.indices] += self.values

    def _assign(self, source: Buffer) -> None:
        xp = self.device.xp
        if isinstance(source, RowSparseBase):
            self.set(source.indices, source.values)
        elif isinstance(source, Csr):
            pattern = source.pattern
            rows, places = xp.unique(pattern.entry_rows(self.device), return_inverse=True)
            block = self.device.zeros((len(rows), self.width), self.dtype)
            block[places, pattern.indices] = self.device.castable(source.values, self.dtype)
            self.set(rows, block)
        else:
            array = source.dense_array()
            rows = xp.flatnonzero(array.reshape(self.shape[0], self.width).any(axis=1))
            self.set(rows, array if len(rows) == len(array) else array[rows])

    def _moved_to(self, device: Device) -> Buffer:
        out, values = RowSparse(self.shape, self.dtype, device), self.values
        out._count, out.value_buffer = len(values), device.fetch(values.reshape(-1), self.device)
        if not out.is_full:
            out.row_buffer = device.fetch(self.indices, self.device)
        return out


class RowSparse(RowSparseBase):
    """Some rows of an array, in ascending order. It owns its memory, which has a capacity and only grows.

    `row_buffer` and the flat `value_buffer` are that memory. When every row is stored, the row numbers are implied.
    """

    __slots__ = ("_count", "row_buffer", "value_buffer")
    _count: int | AtMost

    def __init__(self, shape: Shape, dtype: np.dtype, device: Device) -> None:
        if not shape:
            raise MXNetError("a row_sparse array has at least one dimension")
        self.shape, self.dtype, self.device, self.width = shape, dtype, device, math.prod(shape[1:])
        self.row_buffer, self.value_buffer = device.empty((0,), INT64), device.empty((0,), dtype)
        self.clear()

    def count_rows(self) -> int:
        """This settles pending content and, if only a GPU knows the number, waits for it."""
        if self.pending is not None:
            self.settle()
        if isinstance(self._count, AtMost):
            device, rows = self.device, self.row_buffer[: self._count.bound]
            with device.current():
                self._count = int(device.to_host(device.xp.searchsorted(rows, rows[-1:]))[0]) + 1
        return self._count

    def count_without_waiting(self) -> int | AtMost:
        """`count_rows`, as far as the host knows it."""
        return self._count if isinstance(self._count, AtMost) and self.pending is None else self.count_rows()

    @property
    def is_full(self) -> bool:
        return self.count_rows() == self.shape[0]

    @property
    def indices(self) -> Array:
        count = self.count_rows()
        if count <= len(self.row_buffer):
            return self.row_buffer[:count]
        with self.device.current():
            return self.device.xp.arange(count, dtype=INT64)

    @property
    def values(self) -> Array:
        count = self.count_rows()
        return self.value_buffer[: count * self.width].reshape((count,) + self.shape[1:])

    def resize(self, count: int) -> None:
        """Make room for `count` rows, which the caller then writes. Growing discards the content."""
        if count > len(self.row_buffer) or count * self.width > len(self.value_buffer):
            capacity = max(count, min(count + count // 4, self.shape[0]))
            values = self.device.empty((capacity * self.width,), self.dtype)
            self.row_buffer, self.value_buffer = self.device.empty((capacity,), INT64), values
        self._count, self.pending = count, None

    def resize_at_most(self, bound: int) -> None:
        """Like `resize`, for rows whose number will be known only on the device."""
        self.resize(bound)
        if bound > 1:
            self._count = AtMost(bound)

    def memory_in_use(self) -> tuple[Array, Array, int | AtMost]:
        """For `use_memory`, which brings the content back provided that nothing has written to that memory."""
        return self.row_buffer, self.value_buffer, self._count

    def use_memory(self, memory: tuple[Array, Array, int | AtMost]) -> None:
        self.row_buffer, self.value_buffer, self._count = memory

    def set(self, indices: Array, values: Array) -> None:
        if len(indices) == self.shape[0]:
            self._set_all(values)
            return
        self.resize(len(indices))
        self.indices[...] = indices
        self.values[...] = self.device.castable(values, self.dtype)

    def _set_all(self, values: Array) -> None:
        size = self.shape[0] * self.width
        memory = self.value_buffer if len(self.value_buffer) >= size else self.device.empty((size,), self.dtype)
        memory[:size].reshape(self.shape)[...] = self.device.castable(values, self.dtype)
        self._adopt_all(memory)

    def _adopt_all(self, memory: Array) -> None:
        self.row_buffer, self.value_buffer = self.device.empty((0,), INT64), memory
        self._count, self.pending = self.shape[0], None

    def store_all_rows(self) -> None:
        """Store the absent rows as zeros, after which `values` is the whole table."""
        if not self.is_full:
            self._adopt_all(super().dense_array().reshape(-1))

    def locate(self, rows: Array) -> tuple[Array, Array]:
        """For each of `rows`, its place among the stored rows, and whether it is there. Needs one stored row."""
        xp, stored = self.device.xp, self.indices
        places = xp.minimum(xp.searchsorted(stored, rows), len(stored) - 1)
        return places, stored[places] == rows

    def read_rows(self, rows: Array) -> Array:
        if self.is_full:
            return self.values[rows]
        if not self.count_rows():
            return self.device.zeros(rows.shape + self.shape[1:], self.dtype)
        places, found = self.locate(rows)
        found = found.reshape(found.shape + (1,) * (len(self.shape) - 1))
        return self.device.xp.where(found, self.values[places], self.dtype.type(0))

    def insert_rows(self, rows: Array) -> Array:
        """Store any of the ascending `rows` that are absent, as zeros, and return the places of all of them."""
        if self.is_full:
            return rows
        xp = self.device.xp
        if not (self.count_rows() and bool(self.locate(rows)[1].all())):
            union = xp.unique(xp.concatenate([self.indices, rows]))
            self.set(union, self.read_rows(union))
        return xp.searchsorted(self.indices, rows)

    def blocks(self, indices: Array, height: int) -> Iterator[Array]:
        values = self.values
        return (values[first : first + height] for first in range(0, len(values), height))

    def write_rows(self, rows: Array, values: Array) -> None:
        places = self.insert_rows(rows)
        self.values[places] = values

    def dense_array(self) -> Array:
        return self.values if self.is_full else super().dense_array()

    def clear(self) -> None:
        self._count, self.pending = 0, None

    def _assign(self, source: Buffer) -> None:
        if isinstance(source, RowSparse) and source.is_full:
            self._set_all(source.values)
        else:
            super()._assign(source)


def allocate(stype: str, shape: Shape, dtype: np.dtype, device: Device, zeroed: bool = True) -> Buffer:
    """A new buffer. A sparse one stores nothing; a dense one is left unset unless `zeroed`."""
    if min(shape, default=0) < 0:
        raise MXNetError(f"a shape cannot have a negative size: {shape}")
    if stype == DENSE:
        return Dense((device.zeros if zeroed else device.empty)(shape, dtype), device)
    if stype == CSR:
        return Csr(shape, dtype, device)
    if stype == ROW_SPARSE:
        return RowSparse(shape, dtype, device)
    raise MXNetError(f"unknown storage type {stype!r}; use one of {', '.join(STYPES)}")


def whole_tables(buffers: Iterable[Buffer]) -> set[Buffer]:
    """Those of `buffers` that are row_sparse and store every row, so that kernels can read them as dense."""
    return {one for one in buffers if type(one) is RowSparse and one.pending is None and one._count == one.shape[0]}


def read_rows(table: Buffer, rows: Array) -> Array:
    """A dense copy of some rows of a dense or row_sparse buffer."""
    return table.read_rows(rows) if isinstance(table, RowSparseBase) else table.current_at(rows).dense_array()[rows]


def host_rows(buffer: Buffer, rows: np.ndarray) -> np.ndarray:
    """Some rows of a dense or row_sparse buffer, on the host."""
    device = buffer.device
    if device.kind == "cpu" and not (isinstance(buffer, RowSparseBase) and not buffer.is_full):
        return buffer.current_at(rows).dense_array().take(rows, axis=0)
    with device.current():
        return device.to_host(read_rows(buffer, device.from_host(rows)))


def set_rows(target: Any, rows: np.ndarray, values: np.ndarray) -> None:
    """Make a row_sparse buffer on any device hold just these rows of the host's."""
    device = target.device
    with device.current():
        target.set(device.from_host(rows), device.from_host(values))


def block_height(shape: Shape, dtype: np.dtype, size: int = BLOCK_BYTES) -> int:
    """How many rows make a block of about `size` bytes."""
    return max(size // max(math.prod(shape[1:]) * dtype.itemsize, 1), 1)


def blocks_of(buffer: Buffer, first: int = 0) -> Iterator[RowBlock]:
    """The stored rows of an array, a block at a time, numbered from `first`."""
    if buffer.stype == CSR:
        buffer = buffer.copy(ROW_SPARSE)
    to_host, step = buffer.device.to_host, block_height(buffer.shape, buffer.dtype)
    values = buffer.values if isinstance(buffer, RowSparseBase) else buffer.dense_array()
    numbers = buffer.indices if isinstance(buffer, RowSparseBase) and not buffer.is_full else None
    for start in range(0, len(values), step):
        block = to_host(values[start : start + step])
        rows = np.arange(start, start + len(block)) if numbers is None else to_host(numbers[start : start + step])
        yield rows + first, block
