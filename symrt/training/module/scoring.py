"""Feeding a metric from a Module's batches."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from symrt.frontend.foreign import is_array
from symrt.storage.errors import MXNetValueError
from symrt.training.metrics.base import CompositeEvalMetric, EvalMetric
from symrt.training.module.blocks import Blocks
from symrt.training.module.derived import Derived
from symrt.training.module.executor_group import ExecutorGroup
from symrt.training.module.padding import batch_axes, rows_of_batch, without_padding
from symrt.training.module.pairing import Pairing

_METRICS_KEPT = 8


def as_list(labels: Any) -> list[Any]:
    return [labels] if is_array(labels) else list(labels or ())


class Scoring:
    """Adds batches to metrics. It pairs each metric's outputs and labels once, and leaves padding out."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[list[Any], Derived, Blocks]] = {}

    def update(
        self,
        metric: EvalMetric,
        group: ExecutorGroup,
        labels: Sequence[Any],
        pairing: Callable[[int], Pairing],
        padded: Any = None,
    ) -> None:
        """Add the group's latest outputs. `pairing` takes the number of labels.

        `padded` is the latest batch, if it has padding, whether that was fed or not.
        """
        arrays, outline = [*group.outputs(True), *labels], [group, len(labels), *_outline(metric)]
        if (known := self._known.get(id(metric))) is None or known[0] != outline:
            derived = Derived(group, len(arrays))
            known = self._known[id(metric)] = outline, derived, Blocks(pairing(len(labels)).readings(metric, derived))
            if len(self._known) > _METRICS_KEPT:  # a metric itself keeps any batches that it has yet to measure
                del self._known[next(iter(self._known))]
        _, derived, blocks = known
        if padded is not None:
            arrays = _real_part(group, arrays, padded, derived.counts_rows)
        if not (group.batch_size and arrays):
            return
        for make in derived.makers:
            arrays.append(make(arrays))
        blocks.add(arrays)


def _real_part(group: ExecutorGroup, arrays: list[Any], padded: Any, has_reduced_output: bool) -> list[Any]:
    """The outputs and the labels without padding, or none if there is nothing else."""
    axes = batch_axes(group.label_shapes) + [0] * len(arrays)
    count, rows = len(group.output_axes), rows_of_batch(group) or group.batch_size
    if [tuple(array.shape) for array in padded.data] != [desc.shape for desc in group.data_shapes]:  # it was not fed
        return arrays[:count] + without_padding(arrays[count:], axes, padded.pad, rows + padded.pad)
    if has_reduced_output:
        raise MXNetValueError(
            f"the loss is a sum or a mean over a batch of which {padded.pad} rows are padding. Use `score`, on a graph "
            "that takes any number of rows, or give MakeLoss a value for each row"
        )
    return without_padding(arrays, [*group.output_axes, *axes], padded.pad, rows) if padded.pad < rows else []


def _outline(metric: EvalMetric) -> list[Any]:
    """All that decides what a metric reads."""
    names = getattr(metric, "output_names", None), getattr(metric, "label_names", None)
    children = metric.metrics if isinstance(metric, CompositeEvalMetric) else ()
    return [metric, str(names), *map(_outline, children)]


class Scorer:
    """Resets a metric and feeds it for one pass, as a context manager."""

    def __init__(self, metric: EvalMetric | None, pairing: Callable[[int], Pairing], update_metric: Any) -> None:
        self.metric, self._pairing, self._update_metric, self._scoring = metric, pairing, update_metric, Scoring()

    def __enter__(self) -> None:
        if self.metric is not None:
            self.metric.reset()

    def __exit__(self, *exception: object) -> None:
        pass

    def add(self, group: ExecutorGroup, batch: Any) -> None:
        padded = batch if getattr(batch, "pad", 0) else None
        if self._update_metric is not None and padded is None:
            self._update_metric(self.metric, as_list(batch.label))
        elif self.metric is not None:
            self._scoring.update(self.metric, group, as_list(batch.label), self._pairing, padded)


class RecentMetrics:
    def __init__(self) -> None:
        self._scoring = Scoring()

    def update(self, metric: EvalMetric, outputs: list[Any], labels: Sequence[Any], pairing: Any) -> None:
        self._scoring.update(metric, pairing.__self__._exec_group, labels, pairing)
