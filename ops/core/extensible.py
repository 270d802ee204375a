"""A dense buffer that can gain rows."""

from __future__ import annotations

import contextlib
import math
import mmap
import sys

import numpy as np

from symrt.ops.core.elastic import Memory
from symrt.storage.buffers import Dense
from symrt.storage.device import Array, Device, Shape
from symrt.storage.errors import MXNetError

MOST_ROWS = 2**31 - 1
_MAPPED_FROM, _HUGE_PAGES_FROM = 2**16, 2**22  # bytes


class Extensible(Dense):
    """Its new rows are zeros. Launches follow its `memory`, and a graph knows it by the most rows that it can have.

    On Linux a large one is its own mapping, which the system extends without copying, and whose pages cost nothing
    until they are written. So extending it takes no time and no second copy, unless someone holds a view of it.
    """

    __slots__ = ("_mapping", "_row", "memory")

    def __init__(self, row: Shape, dtype: np.dtype, device: Device, height: int = 0) -> None:
        self.device, self.dtype, self._row, self.memory = device, dtype, row, Memory(device)
        self._mapping: mmap.mmap | None = None
        self._point_at(device.zeros((0,), dtype), 0)
        self.extend(height)

    @property
    def dims(self) -> Shape:
        return (MOST_ROWS, *self._row)

    def extend(self, height: int) -> None:
        """Have at least this many rows."""
        if height <= self.shape[0]:
            return
        size = height * math.prod(self._row)
        nbytes = size * self.dtype.itemsize
        try:
            if self._mapping is not None and self._remap(self._mapping, height, nbytes):
                return
            is_mapped = self.device.kind == "cpu" and sys.platform == "linux" and nbytes >= _MAPPED_FROM
            mapping = mmap.mmap(-1, nbytes, mmap.MAP_PRIVATE) if is_mapped else None
        except OSError as error:
            raise MXNetError(f"cannot allocate {nbytes:,} bytes for a growing table") from error
        with self.device.current():
            flat = self.device.zeros((size,), self.dtype) if mapping is None else self._array_of(mapping)
            flat[: len(self.flat)] = self.flat
        self._mapping = mapping
        self._point_at(flat, height)

    def _remap(self, mapping: mmap.mmap, height: int, nbytes: int) -> bool:
        old_size, old_height = len(mapping), self.shape[0]
        try:
            self.array = self.flat = self.memory.array = None
            with contextlib.suppress(BufferError):
                mapping.resize(nbytes)
        finally:
            self._point_at(self._array_of(mapping), old_height if len(mapping) == old_size else height)
        return len(mapping) == nbytes

    def _array_of(self, mapping: mmap.mmap) -> np.ndarray:
        if sys.platform == "linux" and len(mapping) >= _HUGE_PAGES_FROM:  # as NumPy asks for its own large arrays
            with contextlib.suppress(OSError):
                mapping.madvise(mmap.MADV_HUGEPAGE)
        return np.frombuffer(memoryview(mapping), self.dtype)  # while the memoryview lives, the mapping cannot move

    def _point_at(self, flat: Array, height: int) -> None:
        self.shape = (height, *self._row)
        self.flat = self.memory.array = flat
        self.array = flat.reshape(self.shape)
