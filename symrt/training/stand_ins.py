"""Stand-ins for tables that are in other ranks or in files: row_sparse arrays whose content is pending."""

from __future__ import annotations

import math
import os
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import BinaryIO

import numpy as np

from symrt.frontend.ndarray import NDArray
from symrt.kvstore.workers import known_size
from symrt.ops.growing.table import ParameterTable, in_order
from symrt.storage.atomic import file_errors
from symrt.storage.buffers import DENSE, Buffer, RowBlock, RowSparse, Sparse, allocate, block_height
from symrt.storage.device import CPU, Shape
from symrt.storage.dtypes import INT64
from symrt.storage.errors import MXNetError
from symrt.storage.params import Defer, array_header, file_footer, file_header, write_array

LEFT_IN_FILE_FROM = 1 << 24  # bytes


class TableSource:
    """A table that this process can read a block at a time, and need never hold."""

    shape: Shape
    dtype: np.dtype
    stype: str
    grows = False  # a growing table is far too tall for `blocks`, and has `parts` instead
    save_in_shards: Callable[..., None] | None = None  # saves a checkpoint that has this table, without moving it

    def blocks(self) -> Iterator[np.ndarray]:
        """All the rows, in order."""
        raise NotImplementedError

    def parts(self) -> Iterator[RowBlock]:
        """The rows that a growing table holds, in any order."""
        raise NotImplementedError

    def stored_values(self) -> Iterator[np.ndarray]:
        """The rows that it has, in blocks, in any order."""
        return (values for _, values in self.parts()) if self.grows else self.blocks()

    def whole(self) -> NDArray:
        out = allocate(self.stype, self.shape, self.dtype, CPU)
        self.settle(out)
        return NDArray._wrap(out)

    def stand_in(self) -> NDArray:
        """A row_sparse array that takes no memory, and fetches the whole table if anything reads it."""
        buffer = RowSparse(self.shape, self.dtype, CPU)
        buffer.pending = self
        return NDArray._wrap(buffer)

    def settle(self, buffer: Buffer) -> None:
        """Read all of the table into a buffer."""
        if self.grows and isinstance(buffer, RowSparse):
            buffer.set(*in_order(self.parts(), self.shape, self.dtype))
            return
        memory, start = CPU.empty(self.shape, self.dtype) if buffer.stype != DENSE else buffer.dense_array(), 0
        for block in self.blocks():
            memory[start : start + len(block)] = block
            start += len(block)
        if isinstance(buffer, RowSparse):
            buffer._adopt_all(memory.reshape(-1))

    def write(self, stream: BinaryIO) -> None:
        """Write the table as one array of a .params file."""
        if self.grows:
            write_array(stream, self.whole()._buffer)
            return
        height = self.shape[0]
        indices = [] if self.stype == DENSE else [(height,)]
        stream.write(array_header(self.stype, self.shape, self.dtype, CPU, self.shape, indices))
        for block in self.blocks():
            stream.write(block.astype(self.dtype.newbyteorder("<"), copy=False).tobytes())
        step = block_height((height,), INT64)
        for start in range(0, height if indices else 0, step):
            stream.write(np.arange(start, min(start + step, height), dtype="<i8").tobytes())


class LiveTable(TableSource):
    """A table that is spread over ranks, as it is whenever it is read."""

    def __init__(self, table: ParameterTable, save_in_shards: Callable[..., None] | None = None) -> None:
        self.table, self.save_in_shards = table, save_in_shards
        self.shape, self.dtype, self.stype, self.grows = table.shape, table.dtype, table.declared, table.grows

    def blocks(self) -> Iterator[np.ndarray]:
        return (values for _, values in self.table.blocks())

    def parts(self) -> Iterator[RowBlock]:
        return self.table.blocks()


class _InFile(TableSource):
    """An array in a .params file. The file stays open, so it may be replaced or removed in the meantime."""

    def __init__(self, stream: BinaryIO, stype: str, shape: Shape, dtype: np.dtype, position: int) -> None:
        self.name, self.stype, self.shape, self.dtype, self.position = stream.name, stype, shape, dtype, position
        self.descriptor = os.dup(stream.fileno())
        weakref.finalize(self, os.close, self.descriptor)

    def blocks(self) -> Iterator[np.ndarray]:
        height, step = self.shape[0], block_height(self.shape, self.dtype)
        row = math.prod(self.shape[1:]) * self.dtype.itemsize
        for start in range(0, height, step):
            size = min(step, height - start) * row
            with file_errors("read", self.name), open(self.descriptor, "rb", closefd=False) as stream:
                stream.seek(self.position + start * row)
                if len(data := stream.read(size)) < size:
                    raise MXNetError(f"{self.name} shrank after it was loaded")
            yield np.frombuffer(data, self.dtype.newbyteorder("<")).astype(self.dtype).reshape(-1, *self.shape[1:])


def leave_in_file(stream: BinaryIO) -> Defer | None:
    """For `read_params`. A rank of several gets stand-ins for a file's large arrays, as it may need only a part."""

    def defer(stype: str, shape: Shape, dtype: np.dtype, position: int) -> Buffer | None:
        is_large = dtype.kind == "f" and math.prod(shape) * dtype.itemsize >= LEFT_IN_FILE_FROM
        return _InFile(stream, stype, shape, dtype, position).stand_in()._buffer if is_large else None

    return defer if known_size() > 1 else None


def own_copy(array: NDArray) -> NDArray:
    """A copy that, if the array is a stand-in, has the table's own storage type."""
    return source.whole() if (source := source_of(array._buffer)) else array.copy()


def source_of(buffer: Buffer) -> TableSource | None:
    """What a stand-in stands for, unless it has been read."""
    pending = buffer.pending if isinstance(buffer, Sparse) else None
    return pending if isinstance(pending, TableSource) else None


def stream_params(stream: BinaryIO, buffers: Mapping[str, Buffer]) -> None:
    """Write a .params file, without holding more than a block of any table that is a stand-in."""
    stream.write(file_header(len(buffers)))
    for buffer in buffers.values():
        if source := source_of(buffer):
            source.write(stream)
        else:
            write_array(stream, buffer)
    stream.write(file_footer(list(buffers)))
