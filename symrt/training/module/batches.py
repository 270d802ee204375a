"""An iterator's batches in the form that a bound Module takes them."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from symrt.frontend.ndarray import NDArray
from symrt.storage.buffers import Dense
from symrt.storage.device import CPU
from symrt.training.module.executor_group import ExecutorGroup
from symrt.training.module.losses import SAMPLE_WEIGHT, Output, variable_in


def rewound_if_spent(data: Any) -> Iterator[Any]:
    """An iterator that was just scored stands at its end, and would give `fit` an epoch of nothing."""
    batches = iter(data)
    for first in batches:
        return itertools.chain([first], batches)
    data.reset()
    return iter(data)


def in_bound_order(data: Any, group: ExecutorGroup, outputs: Sequence[Output]) -> Callable[[Any], Any] | None:
    """A function that lists a batch's arrays as they were bound, or None if the iterator already does.

    Sample weights that the iterator lacks, as one for validation may, are ones.
    """
    labels = {desc.name: desc for desc in group.label_shapes}
    weights = {variable_in(output.layer, SAMPLE_WEIGHT) for output in outputs} | {SAMPLE_WEIGHT}
    data_order = _order(getattr(data, "provide_data", None), [desc.name for desc in group.data_shapes], set())
    label_order = _order(getattr(data, "provide_label", None), list(labels), weights)
    if not (data_order or label_order):
        return None

    def ones(rows: int, name: str) -> NDArray:
        return NDArray._wrap(Dense(CPU.xp.ones((rows, *labels[name].shape[1:]), labels[name].dtype), CPU))

    def reorder(batch: Any) -> Any:
        batch = copy.copy(batch)
        if data_order:
            batch.data = [batch.data[place] for place in data_order]
        if label_order and (given := batch.label):
            batch.label = [ones(given[0].shape[0], n) if i is None else given[i] for n, i in zip(labels, label_order)]
        return batch

    return reorder


def _order(provided: Any, bound: list[str], optional: set[Any]) -> list[Any]:
    """Each bound name's place among those provided. Empty if the names are in order, or are other names."""
    names = [desc[0] for desc in provided or ()]
    if not names or names == bound or sorted(names) != sorted(n for n in bound if n in names or n not in optional):
        return []
    return [names.index(name) if name in names else None for name in bound]
