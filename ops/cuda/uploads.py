"""Uploads on a stream of their own. The host runs ahead of the device, so a batch travels during the step before it."""

from __future__ import annotations

import collections
import contextlib
import functools
import itertools
import threading
from collections.abc import Iterator, Sequence

import numpy as np

from symrt.ops.cuda.launch import PACK_BYTES, ceil_divide
from symrt.storage.device import Array, Device
from symrt.storage.dtypes import UINT8

_LEAST_BYTES = 2**16
MOST_IN_FLIGHT = 2**28  # bytes. With more than this queued, and two batches, the host lets the device catch up


class _Stage:
    """Pinned memory, and as much on the device. Both are in use until the device passes the event `was_read`."""

    def __init__(self, device: Device, size: int) -> None:
        cuda = device.xp.cuda
        self.on_host = np.frombuffer(cuda.alloc_pinned_memory(size), UINT8, size)
        self.on_device = device.empty((size,), UINT8)
        self.has_arrived, self.was_read = (cuda.Event(disable_timing=True) for _ in range(2))


class Uploader:
    def __init__(self, device: Device) -> None:
        self._device, self._stream = device, device.xp.cuda.Stream(non_blocking=True)
        self._stages: collections.deque[_Stage] = collections.deque()  # the least recently used first
        self._bytes, self._lock = 0, threading.Lock()

    @contextlib.contextmanager
    def uploaded(self, arrays: Sequence[np.ndarray]) -> Iterator[list[Array]]:
        """Vectors of the host, in one copy. Only work that is queued inside the block may read what it gives."""
        *starts, total = itertools.accumulate(
            (ceil_divide(one.nbytes, PACK_BYTES) * PACK_BYTES for one in arrays), initial=0
        )
        if not 0 < total <= MOST_IN_FLIGHT:  # so much pinned memory is not worth keeping
            yield [self._device.from_host(one) for one in arrays]
            return
        cuda = self._device.xp.cuda
        with self._lock:
            stage, main = self._free_stage(total), cuda.get_current_stream()
            for one, start in zip(arrays, starts):
                stage.on_host[start : start + one.nbytes].view(one.dtype)[...] = one
            ends = stage.on_device.data.ptr, stage.on_host.ctypes.data
            try:
                cuda.runtime.memcpyAsync(*ends, total, cuda.runtime.memcpyHostToDevice, self._stream.ptr)
                main.wait_event(self._stream.record(stage.has_arrived))
                yield [stage.on_device[at : at + one.nbytes].view(one.dtype) for one, at in zip(arrays, starts)]
            finally:
                main.record(stage.was_read)

    def _free_stage(self, size: int) -> _Stage:
        """It becomes the most recently used."""
        stages = self._stages
        while stages:
            if not stages[0].was_read.done:
                if len(stages) < 2 or self._bytes + size <= MOST_IN_FLIGHT:
                    break
                stages[0].was_read.synchronize()
            if len(stages[0].on_host) >= size:
                stages.rotate(-1)
                return stages[-1]
            self._bytes -= len(stages.popleft().on_host)
        stage = _Stage(self._device, max(1 << (size - 1).bit_length(), _LEAST_BYTES))
        # CuPy's pool may give memory that work on the current stream has yet to finish with.
        self._stream.wait_event(self._device.xp.cuda.get_current_stream().record(stage.was_read))
        stages.append(stage)
        self._bytes += len(stage.on_host)
        return stage


@functools.cache
def uploader_of(device: Device) -> Uploader:
    """The device must be current."""
    return Uploader(device)
