"""Feeding a metric from a Module's batches."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from symrt.frontend.foreign import is_array
from symrt.storage.errors import MXNetValueError
from symrt.training.metrics.base import CompositeEvalMetric, EvalMetric
from symrt.training.module.blocks import BatchBlocks
from symrt.training.module.derived import DerivedArrays
from symrt.training.module.executor_group import ExecutorGroup
from symrt.training.module.padding import batch_axes, rows_of_batch, without_padding
from symrt.training.module.pairing import Pairing

_METRICS_KEPT = 8


class NamedLabels(list[Any]):
    """A batch's labels with their iterator's names for them, which a module that has bound none goes by."""

    def __init__(self, labels: Sequence[Any], names: Sequence[str]) -> None:
        super().__init__(labels)
        self.names = names


def as_list(labels: Any) -> list[Any]:
    if isinstance(labels, list):
        return labels
    return [labels] if is_array(labels) else list(labels or ())


class Scorer:
    """Adds batches to metrics. It pairs each metric's outputs and labels once, and leaves padding out."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[list[Any], DerivedArrays, BatchBlocks]] = {}

    def update(
        self,
        metric: EvalMetric,
        group: ExecutorGroup,
        labels: list[Any],
        pairing: Callable[[list[Any]], Pairing],
        padded: Any,
    ) -> None:
        """Add the group's latest outputs. `padded` is the latest batch if it has padding, which may have been cut."""
        arrays, outline = group.outputs(True) + labels, [group, len(labels), _outline(metric)]
        if (known := self._known.get(id(metric))) is None or known[0] != outline:
            derived = DerivedArrays(group, len(arrays))
            known = self._known[id(metric)] = outline, derived, BatchBlocks(pairing(labels).readings(metric, derived))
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

    def forget(self, metric: EvalMetric | None) -> None:
        """Measure what is waiting, and let go of a metric, which may hold a score for each row."""
        if known := self._known.pop(id(metric), None):
            known[2].measure()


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


def _outline(metric: EvalMetric) -> tuple[Any, ...]:
    """All that decides what a metric reads."""
    outputs, labels = getattr(metric, "output_names", None), getattr(metric, "label_names", None)
    children = isinstance(metric, CompositeEvalMetric) and list(map(_outline, metric.metrics))
    return metric, outputs and tuple(outputs), labels and tuple(labels), children
