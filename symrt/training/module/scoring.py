"""Feeding a metric from a Module's batches. Full batches are put aside, and measured many at a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, Self

from symrt.frontend.foreign import is_array
from symrt.frontend.ndarray import NDArray
from symrt.storage.buffers import Dense
from symrt.training.metrics.base import EvalMetric
from symrt.training.metrics.tally import Rows, Tally
from symrt.training.module.executor_group import ExecutorGroup
from symrt.training.module.padding import batch_axes, rows_of_batch, without_padding
from symrt.training.module.pairing import Pairing, Reading

_BLOCK_VALUES = 1 << 15  # of the largest array: many enough to spread NumPy's overhead, and few enough for the cache


def measure_now(readings: Sequence[Reading], arrays: Sequence[Any], share: float = 1) -> None:
    """Add one batch, given as its outputs followed by its labels."""
    for metric, pairs, labels, outputs in readings:
        if pairs is not None and isinstance(metric, Tally):
            metric._take([Rows.of(*[arrays[place] for place in pair]) for pair in pairs], share)
        else:
            metric.update_dict(*({name: arrays[i] for name, i in places.items()} for places in (labels, outputs)))


class Scorer:
    """Resets a metric and feeds it for one pass, as a context manager. The metric can be read at any time.

    The first batch is measured at once, so that a metric that does not suit the model fails early. Batches with the
    same shapes are then copied into blocks, which stay on their device until they are measured.
    `pairing` takes the number of labels. If given, `update_metric` is the user's, and gets the full batches instead.
    """

    def __init__(
        self, metric: EvalMetric | None, pairing: Callable[[int], Pairing], update_metric: Callable[..., None] | None
    ) -> None:
        self.metric, self._pairing, self._update_metric = metric, pairing, update_metric
        self._now: list[Reading] = []
        self._later: list[Any] = []
        self._full_size = 0
        self._blocks: list[tuple[int, Any, tuple[Any, ...]]] = []  # an array's place, its block, and its kind
        self._count = self._capacity = 0

    def __enter__(self) -> Self:
        if self.metric is not None:
            self.metric.reset()
        return self

    def __exit__(self, *exception: object) -> None:
        try:
            self.measure()
        finally:
            for reading in self._later:
                reading.metric._backlog = None

    def add(self, group: ExecutorGroup, batch: Any) -> None:
        """Add the outputs that the group has just computed for this batch, without its padding."""
        labels, pad, count = batch.label, getattr(batch, "pad", 0) or 0, self._count
        if type(labels) is not list:
            labels = [labels] if is_array(labels) else list(labels or ())
        arrays = group.outputs(True) + labels
        for place, block, kind in self._blocks:
            buffer = getattr(arrays[place], "_buffer", None)
            if pad or type(buffer) is not Dense or (buffer.shape, buffer.dtype, buffer.device) != kind:
                break
            if buffer.device.kind == "cpu":
                block[count] = buffer.array
            else:
                with buffer.device.current():
                    block[count] = buffer.array
        else:
            if self._blocks:
                self._count = count + 1
                if self._count == self._capacity:
                    self.measure()
                if self._now:
                    measure_now(self._now, arrays)
                return
        self._add_now(group, arrays, labels, pad)

    def measure(self) -> None:
        """Measure the batches in the blocks."""
        count, self._count = self._count, 0
        if count:
            joined = {
                place: device.to_host(block[:count]).reshape(count * shape[0], *shape[1:])
                for place, block, (shape, _, device) in self._blocks
            }
            for metric, pairs, *_ in self._later:
                metric._take([Rows(*[joined[place] for place in pair])._replace(batches=count) for pair in pairs])

    def has_met_nan(self) -> bool:
        metrics = [reading.metric for reading in self._now + self._later]
        return any(isinstance(metric, Tally) and math.isnan(metric.global_num_inst) for metric in metrics)

    def _add_now(self, group: ExecutorGroup, arrays: list[Any], labels: list[Any], pad: int) -> None:
        size = rows_of_batch(group) or group.batch_size
        if size <= pad or self.metric is None:
            return
        if self._update_metric is not None and not pad:
            self._update_metric(self.metric, labels)
            return
        if is_first := not self._full_size:
            self._full_size, self._now = size, self._pairing(len(labels)).readings(self.metric)
        if pad:
            axes = [*group.output_axes, *batch_axes(group.label_shapes)] + [0] * len(labels)
            arrays = without_padding(arrays, axes, pad, size)
        measure_now(
            self._later + self._now, arrays, 1 if size - pad == self._full_size else (size - pad) / self._full_size
        )
        if is_first and not pad:
            self._make_blocks(arrays)

    def _make_blocks(self, arrays: list[Any]) -> None:
        def is_small(array: Any) -> bool:
            return isinstance(array, NDArray) and type(array._buffer) is Dense and 0 < array.size <= _BLOCK_VALUES // 2

        def can_wait(reading: Reading) -> bool:
            metric, pairs = reading.metric, reading.pairs
            return (
                isinstance(metric, Tally)
                and metric._backlog in (None, self)
                and bool(pairs)
                and all(is_small(arrays[place]) for pair in pairs or () for place in pair)
                and all(metric._joins_batches(arrays[pair[1]].ndim) for pair in pairs or ())
            )

        self._later = [reading for reading in self._now if can_wait(reading)]
        self._now = [reading for reading in self._now if not can_wait(reading)]
        buffers = {place: arrays[place]._buffer for reading in self._later for pair in reading.pairs for place in pair}
        self._capacity = _BLOCK_VALUES // max([math.prod(buffer.shape) for buffer in buffers.values()], default=1)
        for place, buffer in buffers.items():
            block = buffer.device.empty((self._capacity, *buffer.shape), buffer.dtype)
            self._blocks.append((place, block, (buffer.shape, buffer.dtype, buffer.device)))
        for reading in self._later:
            reading.metric._backlog = self
