"""Feeding a metric from a Module's batches: in its own loops, and through `update_metric`."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, Self

from symrt.frontend.foreign import is_array
from symrt.training.metrics.base import CompositeEvalMetric, EvalMetric
from symrt.training.metrics.tally import Tally
from symrt.training.module.blocks import Blocks
from symrt.training.module.executor_group import ExecutorGroup
from symrt.training.module.padding import batch_axes, rows_of_batch, without_padding
from symrt.training.module.pairing import Pairing

_METRICS_KEPT = 8


def as_list(labels: Any) -> list[Any]:
    return [labels] if is_array(labels) else list(labels or ())


class Scorer:
    """Resets a metric and feeds it for one pass, as a context manager. Each row counts once, and padding does not.

    `pairing` takes the number of labels. If given, `update_metric` is the user's, and gets the unpadded batches.
    """

    def __init__(
        self, metric: EvalMetric | None, pairing: Callable[[int], Pairing], update_metric: Callable[..., None] | None
    ) -> None:
        self.metric, self._pairing, self._update_metric = metric, pairing, update_metric
        self._blocks = Blocks([])
        self._full_size = 0  # the rows of the first batch

    def __enter__(self) -> Self:
        if self.metric is not None:
            self.metric.reset()
        return self

    def __exit__(self, *exception: object) -> None:
        self._blocks.measure()

    def add(self, group: ExecutorGroup, batch: Any) -> None:
        """Add the outputs that the group has just computed for this batch."""
        labels, pad = batch.label, getattr(batch, "pad", 0) or 0
        labels = labels if type(labels) is list else as_list(labels)
        arrays = group.outputs(True) + labels
        if not pad and self._blocks.put_aside(arrays):
            return
        size = rows_of_batch(group) or group.batch_size
        if size <= pad or self.metric is None:
            return
        if self._update_metric is not None and not pad:
            self._update_metric(self.metric, labels)
            return
        if not self._full_size:
            self._full_size, self._blocks = size, Blocks(self._pairing(len(labels)).readings(self.metric))
        if pad:
            axes = [*group.output_axes, *batch_axes(group.label_shapes)] + [0] * len(labels)
            arrays = without_padding(arrays, axes, pad, size)
        self._blocks.add_now(arrays, 1 if size - pad == self._full_size else (size - pad) / self._full_size)

    def has_met_nan(self) -> bool:
        metrics = [reading.metric for reading in self._blocks.readings]
        return any(isinstance(metric, Tally) and math.isnan(metric.global_num_inst) for metric in metrics)


class RecentMetrics:
    """The blocks of the metrics that a user's loop updates, so that it too pairs them once and measures them later."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[list[Any], Blocks]] = {}

    def update(
        self, metric: EvalMetric, outputs: list[Any], labels: Sequence[Any], pairing: Callable[[int], Pairing]
    ) -> None:
        outline = [len(labels), *_outline(metric)]
        if (known := self._known.get(id(metric))) is None or known[0] != outline:
            known = self._known[id(metric)] = outline, Blocks(pairing(len(labels)).readings(metric))
            if len(self._known) > _METRICS_KEPT:  # a metric itself keeps any batches that it has yet to measure
                del self._known[next(iter(self._known))]
        known[1].add([*outputs, *labels])


def _outline(metric: EvalMetric) -> list[Any]:
    """All that decides what a metric reads."""
    names = getattr(metric, "output_names", None), getattr(metric, "label_names", None)
    children = metric.metrics if isinstance(metric, CompositeEvalMetric) else ()
    return [metric, str(names), *map(_outline, children)]
