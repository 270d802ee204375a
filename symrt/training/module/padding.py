"""How many rows a batch has, and its arrays without the rows that only fill it."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

from symrt.data.batch import DataDesc
from symrt.frontend.ndarray import NDArray
from symrt.storage.errors import MXNetError, MXNetValueError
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
        if pad and 0 <= axis < len(array.shape) and array.shape[axis] % size == 0:
            array = rows_between(NDArray._wrap(to_buffer(array)), axis, 0, array.shape[axis] // size * (size - pad))
        kept.append(array)
    return kept


def real_rows(group: ExecutorGroup, batch: Any, is_train: bool) -> Any:
    """A batch without its padding.

    If the graph cannot take fewer rows, training raises. Otherwise the batch stays whole, and its outputs can be cut.
    """
    arrays = list(map(NDArray._wrap, buffers := group.inputs.buffers_of(batch)))
    group.adapt(buffers)
    size, count = rows_of_batch(group) or group.batch_size, len(group.data_shapes)
    if not 0 <= batch.pad <= size:
        raise MXNetValueError(f"the batch has {size} rows, but its pad is {batch.pad}")
    axes = batch_axes(group.data_shapes + group.label_shapes)
    # An input with a multiple of the batch's rows may have several for each, or have nothing to do with them.
    exact = [axis if _rows([array.shape], [axis]) == [size] else -1 for array, axis in zip(arrays, axes)]
    for chosen in (exact, axes):
        kept = without_padding(arrays, chosen, batch.pad, size)
        try:
            group.adapt([array._buffer for array in kept])
        except MXNetError as error:
            cause = error
            continue
        real = copy.copy(batch)
        real.data, real.pad = kept[:count], 0
        if batch.label:
            labels = [NDArray._wrap(to_buffer(label)) for label in batch.label]  # a metric may read unbound ones
            real.label = kept[count:] or without_padding(labels, [0] * len(labels), batch.pad, size)
        return real
    if is_train:
        raise MXNetValueError(
            f"{batch.pad} of this batch's {size} rows are padding, which must not be trained on, but the graph cannot "
            "take fewer rows. Write the batch axis as 0 or -1 in its shapes, or give the iterator "
            f"last_batch_handle='roll_over' or 'discard'. With {size - batch.pad} rows: {cause}"
        )
    return batch
