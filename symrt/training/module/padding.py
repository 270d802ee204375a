"""How many rows a batch has, and its arrays without the rows that only fill it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from symrt.data.batch import DataDesc
from symrt.frontend.ndarray import NDArray
from symrt.training.arrays import rows_between, to_buffer
from symrt.training.module.executor_group import ExecutorGroup


def batch_axes(descs: Sequence[DataDesc]) -> list[int]:
    return [DataDesc.get_batch_axis(desc.layout) for desc in descs]


def _rows(shapes: Sequence[Sequence[int]], axes: Sequence[int]) -> list[int]:
    return [shape[axis] for shape, axis in zip(shapes, axes) if 0 <= axis < len(shape)]


def rows_of_batch(group: ExecutorGroup) -> int | None:
    """The latest batch's samples. If its inputs differ in rows, the labels or else the outputs show which count.

    None if they do not.
    """
    data, labels = group.data_shapes, group.label_shapes
    sizes = set(_rows([desc.shape for desc in data], batch_axes(data)))
    if len(sizes) <= 1:
        return max(sizes, default=1)
    of_labels = sizes.intersection(_rows([desc.shape for desc in labels], batch_axes(labels)))
    agreeing = of_labels or sizes.intersection(_rows(group.output_shapes(), group.output_axes))
    return agreeing.pop() if len(agreeing) == 1 else None


def without_padding(arrays: Sequence[Any], axes: Sequence[int], pad: int, size: int) -> list[Any]:
    """The arrays less the last `pad` of a batch's `size` rows, each of which may fill several of an array's."""
    kept = []
    for array, axis in zip(arrays, axes):
        if pad and axis >= 0 and array.shape[axis] % size == 0:
            array = rows_between(NDArray._wrap(to_buffer(array)), axis, 0, array.shape[axis] // size * (size - pad))
        kept.append(array)
    return kept
