"""The arrays that a bound Module takes from each batch, and the axes along which their rows lie."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from symrt.data.batch import DataBatch, DataDesc
from symrt.frontend.ndarray import NDArray
from symrt.graph.symbolic import Node
from symrt.storage.buffers import Buffer, Csr
from symrt.storage.device import Shape
from symrt.storage.errors import MXNetTypeError, MXNetValueError
from symrt.training.arrays import concatenate, to_buffer

_MOST_GUESSES = 16  # each may cost a compilation


class BatchInputs:
    """`descs` has the data and then the labels. `places` has the place among them of each one that the graph reads."""

    def __init__(self, variables: Iterable[Node], data: list[DataDesc], labels: list[DataDesc]) -> None:
        self.descs, self.data_count = data + labels, len(data)
        self.axes = [DataDesc.get_batch_axis(desc.layout) for desc in self.descs]
        by_name = {node.name: node for node in variables}
        self.places = {by_name[desc.name]: place for place, desc in enumerate(self.descs) if desc.name in by_name}
        self._matrices: dict[int, Csr] = {}  # by place: the latest copy of another library's sparse matrix

    def size_of(self, shapes: Sequence[Shape]) -> int:
        """The rows of a batch of these shapes."""
        for shape, axis in zip(shapes[: self.data_count], self.axes):
            if 0 <= axis < len(shape):
                return shape[axis]
        return 1

    def likely_label_shapes(self, latest: Sequence[Shape], data: Sequence[Shape]) -> Iterator[tuple[Shape, ...]]:
        """A label keeps as many rows as some data input has, which may be its tokens or its histories."""
        rows = [(old[i], new[i]) for old, new, i in zip(latest, data, self.axes) if 0 <= i < min(len(old), len(new))]
        choices = []
        for shape, axis in zip(latest[self.data_count :], self.axes[self.data_count :]):
            followed = [with_rows(shape, axis, new) for old, new in rows if old == shape[axis]]
            choices.append(dict.fromkeys(followed or [shape]))
        return itertools.islice(itertools.product(*choices), _MOST_GUESSES)

    def share_of(self, shapes: Sequence[Shape], rows: int) -> list[Shape]:
        """The shapes that the graph reads on one of several contexts."""
        size = self.size_of(shapes)
        for node, place in self.places.items():
            if self.axes[place] >= 0 and shapes[place][self.axes[place]] != size:
                raise MXNetValueError(
                    f"{node.name!r} of shape {shapes[place]} cannot be split as a batch of {size} rows"
                )
        return [with_rows(shapes[place], self.axes[place], rows) for place in self.places.values()]

    def buffers_of(self, batch: Any) -> list[Buffer]:
        """A batch's data, then its labels if it has any and the module takes them."""
        try:
            data, labels = batch.data, getattr(batch, "label", None)
            if len(data) == self.data_count and isinstance(data, (list, tuple)):
                buffers: list[Buffer] = []
                for array in [*data, *labels] if labels and len(self.descs) > self.data_count else data:
                    buffers.append(array._buffer if isinstance(array, NDArray) else self._copied(array, len(buffers)))
                return buffers
        except (AttributeError, TypeError) as error:
            raise _not_a_batch(batch, error) from None
        names = [desc.name for desc in self.descs[: self.data_count]]
        raise MXNetValueError(f"expected a DataBatch whose data has one array for each of {names}")

    def _copied(self, array: Any, place: int) -> Buffer:
        """A graph that comes with every batch keeps its pattern while it is unchanged, and so is grouped once."""
        buffer = to_buffer(array, self._matrices.get(place))
        if isinstance(buffer, Csr):
            self._matrices[place] = buffer
        return buffer

    def joined(self, parts: list[Any]) -> DataBatch:
        """One batch from a list of one for each context."""
        try:
            data = merged([part.data for part in parts], self.axes)
            labels = merged([part.label or () for part in parts], self.axes[self.data_count :])
            return DataBatch(data, labels, sum(part.pad or 0 for part in parts))
        except (AttributeError, TypeError) as error:
            raise _not_a_batch(parts, error) from None


def _not_a_batch(given: Any, error: Exception) -> MXNetTypeError:
    return MXNetTypeError(f"expected a DataBatch with lists of arrays, got {type(given).__name__}: {error}")


def with_rows(shape: Shape, axis: int, rows: int) -> Shape:
    return shape if axis < 0 else shape[:axis] + (rows,) + shape[axis + 1 :]


def merged(by_context: Sequence[Sequence[NDArray]], axes: Sequence[int], merge: bool = True) -> list[Any]:
    """Each array from its parts. Without `merge`, the list of those."""
    by_array = [list(parts) for parts in zip(*by_context)]
    if not merge:
        return by_array
    return [parts[0] if axis < 0 else concatenate(parts, axis) for parts, axis in zip(by_array, axes)]
