"""Measuring many batches at a time, so that a step pays for a metric only a copy of its outputs and labels."""

from __future__ import annotations

import contextlib
import functools
import math
import threading
from collections.abc import Sequence
from typing import Any

from symrt.storage.buffers import Dense
from symrt.storage.device import CPU, Device
from symrt.training.metrics.tally import ScoredRows, Tally
from symrt.training.module.pairing import MetricInputs

_BLOCK_VALUES = 1 << 15  # of the largest array: enough to spread NumPy's overhead, and few enough for the cache
# To measure a block on a GPU is to wait for it, so that is done seldom.
_GPU_BLOCK_VALUES, _MOST_GPU_BATCHES = 1 << 22, 1024

Kind = tuple[Any, ...]  # the shape, the dtype and the device of a dense array


class BatchBlocks:
    """Adds batches, each given as the list of its arrays, to the metrics of some readings.

    Batches are measured at once until two in a row are alike, so a metric that does not suit the model fails early.
    Further ones like them are copied into blocks, which are measured when they are full or when a metric is read.
    """

    def __init__(self, readings: Sequence[MetricInputs]) -> None:
        self._readings = self._now = readings
        self._later: list[Any] = []  # the readings that can wait
        self._blocks: list[tuple[int, Any, Kind]] = []  # an array's place, its block, and its kind
        self._count = self._capacity = 0
        self._device: Device = CPU  # a GPU, if a block is on one
        self._latest: list[Kind | None] = []  # the last batch that was measured at once
        self._planned: list[Kind | None] = []  # the batch that the blocks were made for
        self._lock = threading.RLock()  # another thread may read a metric

    def add(self, arrays: Sequence[Any]) -> None:
        if not self._put_aside(arrays):
            self._add_now(arrays)

    def _put_aside(self, arrays: Sequence[Any]) -> bool:
        """Add the batch if it fits the blocks, and say whether it did."""
        with self._lock:
            count = self._count
            for place, block, kind in self._blocks:
                buffer = getattr(arrays[place], "_buffer", None)
                if type(buffer) is not Dense or (buffer.shape, buffer.dtype, buffer.device) != kind:
                    return False
                if buffer.device.kind == "cpu":
                    block[count] = buffer.array
                else:
                    with buffer.device.current():
                        block[count] = buffer.array
            if not self._blocks:
                return False
            if not count:
                for reading in self._later:
                    reading.metric._backlogs += (self,)
            self._count = count + 1
            if self._count == self._capacity:
                self.measure()
        if self._now:
            _measure(self._now, arrays)
        return True

    def _add_now(self, arrays: Sequence[Any]) -> None:
        _measure(self._readings, arrays)
        buffers = [getattr(array, "_buffer", None) for array in arrays]
        kinds = [(b.shape, b.dtype, b.device) if type(b) is Dense else None for b in buffers]
        if kinds == self._latest != self._planned:
            with self._lock:
                self.measure()
                self._plan(kinds)
        self._latest = kinds

    def measure(self) -> None:
        """Measure the batches in the blocks."""
        with self._lock:
            count, self._count = self._count, 0
            if not count:
                return
            for metric, *_ in self._later:
                metric._backlogs = tuple(other for other in metric._backlogs if other is not self)
            blocks = {place: (block, kind) for place, block, kind in self._blocks}

            @functools.cache
            def joined(place: int, where: Device) -> Any:
                block, (shape, _, device) = blocks[place]
                return where.fetch(block[:count], device).reshape(count * shape[0], *shape[1:])

            self._device.synchronize()  # a batch that it has refused raises here
            for metric, pairs, *_ in self._later:
                where = self._device if metric._measures_on_gpu else CPU
                rows = [pair.described(ScoredRows(*[joined(place, where) for place in pair.places])) for pair in pairs]
                with where.current() if where is not CPU else contextlib.nullcontext():
                    metric._take(rows)

    def _plan(self, kinds: list[Any]) -> None:
        sizes = [math.prod(kind[0]) if kind else 0 for kind in kinds]
        self._device = next((kind[2] for kind in kinds if kind and kind[2].kind == "gpu"), CPU)
        most = _BLOCK_VALUES // 2 if self._device is CPU else math.inf

        def can_wait(reading: MetricInputs) -> bool:
            metric, pairs = reading.metric, [pair.places for pair in reading.pairs or ()]
            is_small = bool(pairs) and all(0 < sizes[place] <= most for pair in pairs for place in pair)
            return (
                is_small
                and isinstance(metric, Tally)
                and all(metric._joins_batches(len(kinds[p[1]][0])) for p in pairs)
            )

        self._planned = kinds
        self._later = [reading for reading in self._readings if can_wait(reading)]
        self._now = [reading for reading in self._readings if not can_wait(reading)]
        places = {place for reading in self._later for pair in reading.pairs for place in pair.places}
        largest = max((sizes[place] for place in places), default=1)
        on_gpu = min(max(_GPU_BLOCK_VALUES // largest, 1), _MOST_GPU_BATCHES)
        self._capacity = _BLOCK_VALUES // largest if self._device is CPU else on_gpu
        self._blocks = []
        for place in places:
            shape, dtype, device = kinds[place]
            self._blocks.append((place, device.empty((self._capacity, *shape), dtype), kinds[place]))


def _measure(readings: Sequence[MetricInputs], arrays: Sequence[Any]) -> None:
    for metric, pairs, labels, outputs in readings:
        if pairs is not None and isinstance(metric, Tally):
            metric._take([pair.described(metric._rows_of(*[arrays[i] for i in pair.places])) for pair in pairs])
        else:
            metric.update_dict(*({name: arrays[i] for name, i in places.items()} for places in (labels, outputs)))
