"""Stand-ins for tables that are in other ranks or in files."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import BinaryIO

import numpy as np

from symrt.frontend.ndarray import NDArray
from symrt.storage.buffers import DENSE, Buffer, RowSparse, Sparse, allocate
from symrt.storage.device import CPU, Shape
from symrt.storage.dtypes import INT64
from symrt.storage.params import array_header, file_footer, file_header, write_array

Rows = tuple[np.ndarray, np.ndarray]  # row numbers and their values, on the host
BLOCK_BYTES = 1 << 22


def block_height(shape: Shape, dtype: np.dtype, size: int = BLOCK_BYTES) -> int:
    """How many rows make a block of about `size` bytes."""
    return max(size // max(math.prod(shape[1:]) * dtype.itemsize, 1), 1)


class Elsewhere:
    """A table that this process can read a block at a time, and need never hold."""

    shape: Shape
    dtype: np.dtype
    stype: str

    def blocks(self) -> Iterator[np.ndarray]:
        """All the rows, in order."""
        raise NotImplementedError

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
        memory, start = CPU.empty(self.shape, self.dtype) if buffer.stype != DENSE else buffer.dense_array(), 0
        for block in self.blocks():
            memory[start : start + len(block)] = block
            start += len(block)
        if isinstance(buffer, RowSparse):
            buffer._adopt_all(memory.reshape(-1))

    def write(self, stream: BinaryIO) -> None:
        """Write the table as one array of a .params file."""
        height = self.shape[0]
        indices = [] if self.stype == DENSE else [(height,)]
        stream.write(array_header(self.stype, self.shape, self.dtype, CPU, self.shape, indices))
        for block in self.blocks():
            stream.write(block.astype(self.dtype.newbyteorder("<"), copy=False).tobytes())
        step = block_height((height,), INT64)
        for start in range(0, height if indices else 0, step):
            stream.write(np.arange(start, min(start + step, height), dtype="<i8").tobytes())


def source_of(buffer: Buffer) -> Elsewhere | None:
    """What a stand-in stands for, unless it has been read."""
    return buffer.pending if isinstance(buffer, Sparse) and isinstance(buffer.pending, Elsewhere) else None


def stream_params(stream: BinaryIO, buffers: Mapping[str, Buffer]) -> None:
    """Write a .params file, without holding more than a block of any table that is a stand-in."""
    stream.write(file_header(len(buffers)))
    for buffer in buffers.values():
        if source := source_of(buffer):
            source.write(stream)
        else:
            write_array(stream, buffer)
    stream.write(file_footer(list(buffers)))
