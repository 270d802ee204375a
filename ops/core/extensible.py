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
_MAPPED_FROM, _HUGE_PAGE, _HUGE_PAGES_FROM = 2**16, 2**21, 2**22  # bytes


class Extensible(Dense):
    """Its new rows are zeros. Launches follow its `memory`, and its `shape` has the most rows that it can have.

    On Linux a large one is its own mapping, which the system extends without copying, and whose pages cost nothing
    until they are written. So extending it takes no time and no second copy, unless someone holds a view of it.
    """

    __slots__ = ("_mapping", "memory")

    def __init__(self, row: Shape, dtype: np.dtype, device: Device, height: int = 0) -> None:
        self.device, self.dtype, self.shape, self.memory = device, dtype, (MOST_ROWS, *row), Memory(device)
        self._mapping: mmap.mmap | None = None
        self._point_at(device.zeros((0,), dtype), 0)
        self.extend(height)

    def extend(self, height: int) -> None:
        """Have at least this many rows."""
        if height <= len(self.array):
            return
        size = height * math.prod(self.shape[1:])
        nbytes = size * self.dtype.itemsize
        if nbytes >= _HUGE_PAGES_FROM:  # then Linux aligns the mapping, and moves its huge pages whole
            nbytes += -nbytes % _HUGE_PAGE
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
        old_height = len(self.array)
        try:
            self.array = self.flat = self.memory.array = None
            with contextlib.suppress(BufferError):
                mapping.resize(nbytes)
        finally:
            self._point_at(self._array_of(mapping), height if len(mapping) == nbytes else old_height)
        return len(mapping) == nbytes

    def _array_of(self, mapping: mmap.mmap) -> np.ndarray:
        if sys.platform == "linux" and len(mapping) >= _HUGE_PAGES_FROM:  # as NumPy asks for its own large arrays
            with contextlib.suppress(OSError):
                mapping.madvise(mmap.MADV_HUGEPAGE)
        return np.frombuffer(memoryview(mapping), self.dtype)  # while the memoryview lives, the mapping cannot move

    def _point_at(self, flat: Array, height: int) -> None:
        self.flat = self.memory.array = flat = flat[: height * math.prod(self.shape[1:])]
        self.array = flat.reshape(height, *self.shape[1:])
