"""An iterator's batches in the form that a bound Module takes them."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

from symrt.frontend.ndarray import NDArray
from symrt.storage.buffers import Dense
from symrt.storage.device import CPU
from symrt.storage.errors import MXNetValueError
from symrt.training.module.declaration import go_in_order
from symrt.training.module.executor_group import ExecutorGroup
from symrt.training.module.losses import SAMPLE_WEIGHT, Output, variable_in
from symrt.training.module.resuming import rewind


def rewound_if_spent(data: Any) -> Iterator[Any]:
    """An iterator that was just scored stands at its end, and would give `fit` an epoch of nothing."""
    batches = iter(data)
    for first in batches:
        return itertools.chain([first], batches)
    rewind(data)
    return iter(data)


def data_shapes_of(data: Any, group: ExecutorGroup) -> list[tuple[int, ...]]:
    """The shapes that an iterator announces, in the bound order."""
    shapes = [tuple(desc[1]) for desc in data.provide_data]
    return [shapes[place] for place in _data_order(data, group)] or shapes


def in_bound_order(
    data: Any, group: ExecutorGroup, outputs: Sequence[Output], needs_labels: bool
) -> Callable[[Any], Any] | None:
    """A function that lists a batch's arrays as they were bound, or None if the iterator already does.

    Sample weights that the iterator lacks, as one for validation may, are ones.
    """
    labels = {desc.name: desc for desc in group.label_shapes}
    weights = {variable_in(output.layer, SAMPLE_WEIGHT) for output in outputs} | {SAMPLE_WEIGHT}
    data_order, drops_labels = _data_order(data, group), False
    try:
        label_order = _order("labels", getattr(data, "provide_label", None), list(labels), weights)
    except MXNetValueError:
        if needs_labels:
            raise
        label_order, drops_labels = [], True
    if not (data_order or label_order or drops_labels):
        return None

    def ones(rows: int, name: str) -> NDArray:
        return NDArray._wrap(Dense(CPU.xp.ones((rows, *labels[name].shape[1:]), labels[name].dtype), CPU))

    def reorder(batch: Any) -> Any:
        batch = copy.copy(batch)
        if data_order:
            batch.data = [batch.data[place] for place in data_order]
        if drops_labels:
            batch.label = None
        elif label_order and (given := batch.label):
            batch.label = [ones(given[0].shape[0], n) if i is None else given[i] for n, i in zip(labels, label_order)]
        return batch

    return reorder


def _data_order(data: Any, group: ExecutorGroup) -> list[Any]:
    return _order("data", getattr(data, "provide_data", None), [desc.name for desc in group.data_shapes], ())


def _order(kind: str, provided: Any, bound: list[str], optional: Collection[Any]) -> list[Any]:
    """Each bound name's place among those provided, or None for an optional one. Empty if they are in order."""
    names = [desc[0] for desc in provided or ()]
    if not names or not bound or names == bound or go_in_order(names, bound):
        return []
    needed = [name for name in bound if name in names or name not in optional]
    if go_in_order(names, needed):
        names = needed
    if sorted(names) != sorted(needed):
        raise MXNetValueError(f"the iterator's {kind} are named {names}, but the module was bound to {bound}")
    return [names.index(name) if name in names else None for name in bound]
