"""What metrics read besides a batch's outputs and labels: labels that the graph computes, and numbers of rows."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from symrt.frontend.ndarray import NDArray
from symrt.graph.symbolic import Entry, Node, graph_of
from symrt.runtime.eager import invoke
from symrt.storage.buffers import Buffer, Dense
from symrt.storage.device import CPU
from symrt.storage.dtypes import as_dtype
from symrt.training.arrays import to_buffer
from symrt.training.module.averaging import Reduction, reductions
from symrt.training.module.executor_group import ExecutorGroup
from symrt.training.module.padding import rows_of_batch


class DerivedArrays:
    """Each array that is asked for gets the next place after the `count` outputs and labels."""

    def __init__(self, group: ExecutorGroup, count: int) -> None:
        self._group, self._count = group, count
        self._places: dict[Any, int] = {}
        self.makers: list[Callable[[Sequence[Any]], NDArray]] = []
        self.counts_rows = False  # some output is a sum or a mean over its batch

    def _place(self, key: Any, maker: Callable[[Sequence[Any]], NDArray]) -> int:
        if key not in self._places:
            self._places[key] = self._count + len(self.makers)
            self.makers.append(maker)
        return self._places[key]

    def computed(self, entry: Entry, labels: Mapping[str, int]) -> int:
        """The place of a value that is computed from nothing but the labels at these places."""
        dtypes = {desc.name: as_dtype(desc.dtype) for desc in self._group.label_shapes}
        return self._place(entry, functools.partial(_evaluate, graph_of([entry]).nodes, entry, labels, dtypes))

    def reduction(self, output: int) -> Reduction:
        """An output that does not depend on the batch counts as a mean over it."""
        return self._reductions.get(self._group.symbol._heads[output].node, Reduction(has_rows=False, is_mean=True))

    @functools.cached_property
    def _reductions(self) -> dict[Node, Reduction]:
        return reductions(self._group)

    def rows_behind(self, output: int) -> int:
        """The place of how many of the batch's rows each row of an output is a sum or a mean of."""
        self.counts_rows = True
        return self._place(output, lambda arrays: self._rows_behind(arrays[output].shape[0]))

    def _rows_behind(self, height: int) -> NDArray:
        group = self._group
        if len(group.execs) == 1:
            rows = [rows_of_batch(group) or group.batch_size]
        else:
            rows = [stop - start for start, stop in group.spans(group.batch_size) if stop > start]
        return NDArray._wrap(Dense(np.repeat(rows, height // len(rows)), CPU))


def can_compute(entry: Entry, labels: Mapping[str, int]) -> bool:
    return all(node.op.is_pure(node.attrs) if node.op else node.name in labels for node in graph_of([entry]))


def _evaluate(
    nodes: Sequence[Node],
    entry: Entry,
    labels: Mapping[str, int],
    dtypes: Mapping[str, np.dtype],
    arrays: Sequence[Any],
) -> NDArray:
    values: dict[Entry, Buffer] = {}
    device = next((to_buffer(arrays[labels[node.name]]).device for node in nodes if node.op is None), CPU)
    for node in nodes:
        if node.op:
            inputs = [values[one] for one in node.inputs]
            values.update(zip(node.outputs, invoke(node.op, node.attrs, inputs, device, share=True)))
        else:
            label = NDArray._wrap(to_buffer(arrays[labels[node.name]]))
            values[Entry(node)] = label.astype(dtypes.get(node.name, node.dtype or "float32"), copy=False)._buffer
    return NDArray._wrap(values[entry])
