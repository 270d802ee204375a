"""MXNet's .params format, which docs/formats.md describes."""

from __future__ import annotations

import io
import math
import struct
from collections.abc import Callable, Iterable, Sequence
from itertools import chain, repeat
from typing import BinaryIO

import numpy as np

from symrt.storage.buffers import CSR, DENSE, ROW_SPARSE, STYPES, Buffer, Csr, Dense, RowSparse, RowSparseBase
from symrt.storage.construct import csr_from_parts, row_sparse_from_parts
from symrt.storage.device import CPU, MAX_RANK, Array, Device, Shape
from symrt.storage.dtypes import BOOL, DTYPES, INT64
from symrt.storage.errors import MXNetError

_FILE_MAGIC = 0x112
_BEFORE_SPARSE, _CURRENT, _NUMPY_SHAPES = 0xF993FAC8, 0xF993FAC9, 0xF993FACA
_DEVICE_CODES = {"cpu": 1, "gpu": 2}
_INDEX_ARRAYS = {DENSE: 0, ROW_SPARSE: 1, CSR: 2}
_ROWS_AT_ONCE = _VALUES_AT_ONCE = 1 << 20


def write_params(stream: BinaryIO, buffers: Sequence[Buffer], names: Sequence[str] = ()) -> None:
    """Write the buffers, with a name for each or for none."""
    stream.write(file_header(len(buffers)))
    for buffer in buffers:
        write_array(stream, buffer)
    stream.write(file_footer(names))


def write_array(stream: BinaryIO, buffer: Buffer) -> None:
    stored, blocks, indices = _parts(buffer)
    index_shapes = [index.shape for index in indices]
    stream.write(array_header(buffer.stype, buffer.shape, buffer.dtype, buffer.device, stored, index_shapes))
    for part, dtype in chain(zip(blocks, repeat(buffer.dtype)), zip(indices, repeat(INT64))):
        host = np.ascontiguousarray(buffer.device.to_host(part), dtype.newbyteorder("<"))
        stream.write(host.reshape(-1).view(np.uint8).data)


def file_header(arrays: int) -> bytes:
    return struct.pack("<3Q", _FILE_MAGIC, 0, arrays)


def array_header(
    stype: str, shape: Shape, dtype: np.dtype, device: Device, stored: Shape = (), index_shapes: Sequence[Shape] = ()
) -> bytes:
    """What precedes an array's values. A sparse array also has the shapes of its values and its index arrays."""
    fields = [struct.pack("<Ii", _CURRENT, STYPES.index(stype))]
    fields += map(_pack_shape, [shape] if stype == DENSE else [stored, shape])
    fields.append(struct.pack("<3i", _DEVICE_CODES[device.kind], device.number, DTYPES.index(dtype)))
    fields += [struct.pack("<i", DTYPES.index(INT64)) + _pack_shape(index) for index in index_shapes]
    return b"".join(fields)


def file_footer(names: Sequence[str]) -> bytes:
    encoded = [name.encode() for name in names]
    return struct.pack("<Q", len(names)) + b"".join(struct.pack("<Q", len(name)) + name for name in encoded)


def _pack_shape(shape: Shape) -> bytes:
    return struct.pack(f"<i{len(shape)}q", len(shape), *shape)


def _parts(buffer: Buffer) -> tuple[Shape, Iterable[Array], list[Array]]:
    """The shape of the values, the values in blocks, and the index arrays."""
    if isinstance(buffer, Csr):
        return buffer.values.shape, [buffer.values], [buffer.pattern.indptr, buffer.pattern.indices]
    if isinstance(buffer, RowSparseBase):
        indices, height = buffer.indices, _VALUES_AT_ONCE // max(buffer.width, 1) + 1
        return (len(indices), *buffer.shape[1:]), buffer.blocks(indices, height), [indices]
    return buffer.shape, [buffer.dense_array()], []


# Given an array's storage type, shape, dtype and the position of its values: a buffer that will read them, or None.
Defer = Callable[[str, Shape, np.dtype, int], Buffer | None]


def read_params(
    stream: BinaryIO, source: str, defer: Defer | None = None
) -> tuple[list[Buffer], list[str], list[int | None]]:
    """The buffers, on the CPU; their names, if any; and the GPU that each was saved from. Errors name `source`.

    `defer` is offered each array that stores all of its rows.
    """
    reader = _BoundedReader(stream, defer) if stream.seekable() else _BoundedReader(io.BytesIO(stream.read()), None)
    try:
        return reader.file()
    except MXNetError as error:
        raise MXNetError(f"{source} is not a valid .params file: {error} (at byte {reader.position:,})") from None


class _BoundedReader:
    """Believes no size until it has seen that the file holds that many bytes."""

    def __init__(self, stream: BinaryIO, defer: Defer | None) -> None:
        self.stream, self.defer, self.position = stream, defer, stream.tell()
        self.end = stream.seek(0, io.SEEK_END)
        stream.seek(self.position)

    def expect(self, size: int, what: str) -> None:
        if size > self.end - self.position:
            raise MXNetError(f"it is cut short or corrupt: too few bytes remain for {what}")

    def fill(self, memory: bytearray | memoryview) -> None:
        if self.stream.readinto(memory) != len(memory):  # type: ignore[attr-defined]
            raise MXNetError("it shrank while it was read")
        self.position += len(memory)

    def raw(self, size: int, what: str) -> bytearray:
        self.expect(size, what)
        self.fill(memory := bytearray(size))
        return memory

    def numbers(self, layout: str, what: str) -> tuple[int, ...]:
        return struct.unpack("<" + layout, self.raw(struct.calcsize("<" + layout), what))

    def number(self, layout: str, what: str) -> int:
        return self.numbers(layout, what)[0]

    def file(self) -> tuple[list[Buffer], list[str], list[int | None]]:
        if self.numbers("2Q", "the header") != (_FILE_MAGIC, 0):
            raise MXNetError("it does not start with the format's magic number")
        count = self.number("Q", "the number of arrays")
        self.expect(4 * count, f"{count:,} arrays")
        arrays = [self.array() for _ in range(count)]
        named = self.number("Q", "the number of names")
        if named not in (0, count):
            raise MXNetError(f"it has {count:,} arrays but {named:,} names")
        names = [self.name() for _ in range(named)]
        if len(set(names)) < named:
            raise MXNetError("two arrays have the same name")
        if self.position < self.end:
            raise MXNetError("more bytes follow its end")
        return [buffer for buffer, _ in arrays], names, [gpu for _, gpu in arrays]

    def name(self) -> str:
        try:
            return self.raw(self.number("Q", "a name"), "a name").decode()
        except UnicodeDecodeError:
            raise MXNetError("a name is not UTF-8") from None

    def shape(self, rank: int | None = None, size_code: str = "q") -> Shape:
        rank = self.number("i", "a shape") if rank is None else rank
        if not 0 <= rank <= MAX_RANK:
            raise MXNetError(f"an array has {rank:,} dimensions")
        shape = self.numbers(f"{rank}{size_code}", "a shape")
        if min(shape, default=0) < 0:
            raise MXNetError(f"the shape {shape} has a negative size")
        return shape

    def code(self, meanings: Sequence[object], what: str) -> int:
        code = self.number("i", f"a {what}")
        if not 0 <= code < len(meanings):
            raise MXNetError(f"{code} is not the code of a supported {what}")
        return code

    def dtype(self) -> np.dtype:
        return DTYPES[self.code(DTYPES, "dtype")]

    def values(self, shape: Shape, dtype: np.dtype) -> np.ndarray:
        self.expect(math.prod(shape) * dtype.itemsize, f"an array of shape {shape}")
        array = CPU.empty(shape, dtype)
        raw = array.reshape(-1).view(np.uint8)
        self.fill(raw.data)
        if dtype == BOOL:
            np.minimum(raw, 1, out=raw)
        return array if np.little_endian else array.byteswap(inplace=True)

    def skipped(self, stype: str, shape: Shape, dtype: np.dtype) -> Buffer | None:
        size = math.prod(shape) * dtype.itemsize
        self.expect(size, f"an array of shape {shape}")
        if buffer := self.defer and self.defer(stype, shape, dtype, self.position):
            self.position = self.stream.seek(size, io.SEEK_CUR)
        return buffer

    def array(self) -> tuple[Buffer, int | None]:
        first = self.number("I", "an array")
        stype = STYPES[self.code(STYPES, "storage type")] if first in (_CURRENT, _NUMPY_SHAPES) else DENSE
        stored = () if stype == DENSE else self.shape()
        # The oldest files have no magic number: an array starts with its rank.
        shape = self.shape() if _BEFORE_SPARSE <= first <= _NUMPY_SHAPES else self.shape(first, "I")
        device_code, device_number = self.numbers("2i", "a device")
        gpu = device_number if device_code == _DEVICE_CODES["gpu"] else None
        dtype = self.dtype()
        if stype == DENSE:
            return self.skipped(DENSE, shape, dtype) or Dense(self.values(shape or (1,), dtype), CPU), gpu
        return self.sparse(stype, shape, dtype, stored), gpu

    def sparse(self, stype: str, shape: Shape, dtype: np.dtype, stored: Shape) -> Buffer:
        index_types = [(self.dtype(), self.shape()) for _ in range(_INDEX_ARRAYS[stype])]
        if any(index_dtype.kind != "i" for index_dtype, _ in index_types):
            raise MXNetError(f"the indices of a {stype} array are not integers")
        if math.prod(filter(None, shape[1:])) * dtype.itemsize >= 2**63:
            raise MXNetError(f"the rows of the shape {shape} are too large")
        is_full = (stype, stored, index_types) == (ROW_SPARSE, shape, [(INT64, shape[:1])])
        if is_full and (deferred := self.skipped(stype, shape, dtype)):
            for start in range(0, shape[0], _ROWS_AT_ONCE):
                rows = np.arange(start, min(start + _ROWS_AT_ONCE, shape[0]))
                if not np.array_equal(self.values(rows.shape, INT64), rows):
                    raise MXNetError("the rows of a row_sparse array are out of order or out of range")
            return deferred
        values = self.values(stored, dtype)
        indices = [self.values(index_shape, index_dtype) for index_dtype, index_shape in index_types]
        buffer: Csr | RowSparse
        if stype == ROW_SPARSE:
            buffer = row_sparse_from_parts(values, indices[0], shape, dtype, CPU, adopt=True)
        elif len(shape) == 2 and indices[0].shape == (shape[0] + 1,):
            buffer = csr_from_parts(values, indices[1], indices[0], shape, dtype, CPU)
        else:
            raise MXNetError(f"a csr array of shape {shape} has an indptr of shape {indices[0].shape}")
        buffer.settle()
        return buffer
