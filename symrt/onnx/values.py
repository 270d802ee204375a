"""What stands for a symbol's arrays in an ONNX graph, and one node as its converter sees it."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from symrt.onnx.primitives import computing_dtype, converted
from symrt.onnx.writer import GraphWriter
from symrt.ops.core.attributes import Attrs
from symrt.ops.core.record import Operator
from symrt.storage.errors import MXNetError

# A size is a number, the name of a free size such as "batch", or None if it depends on those in another way.
Shape = tuple[Any, ...]


class CsrArrays(NamedTuple):
    """ONNX computes on dense arrays only, so a CSR matrix is its three arrays. The last two are int64."""

    data: str
    indices: str
    indptr: str
    may_repeat: bool = True  # whether a row may name a column twice, which then stands for the sum


class StoredRows(NamedTuple):
    """A row_sparse table. `data` holds the rows that `ids` lists, and then one that stands for all the others."""

    data: str
    ids: np.ndarray


Exported = str | CsrArrays | StoredRows  # a dense array is the name of its value


class Inexpressible(MXNetError):
    """Says, of a node, why it cannot be exported."""


@dataclasses.dataclass
class Site:
    """One application of an operator. `shapes` and `dtypes` are those of its inputs."""

    graph: GraphWriter
    operator: Operator
    attrs: Attrs
    inputs: list[Any]
    shapes: list[Shape]
    dtypes: list[np.dtype]
    output_shapes: list[Shape]
    dtype: np.dtype
    free_sizes: Mapping[str, str]

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        return self.graph.op(kind, *inputs, **attributes)

    def number(self, value: Any) -> np.ndarray:
        """A constant of the output's dtype."""
        return np.array(value).astype(self.dtype)

    def as_output(self, value: str) -> str:
        return self.graph.cast(value, self.dtype)

    def with_masks_converted(self) -> Site:
        """For a product, in which integers beside floats become floats."""
        inputs = list(self.inputs)
        for place, (value, dtype) in enumerate(zip(self.inputs, self.dtypes)):
            if dtype != self.dtype and isinstance(value, CsrArrays):
                inputs[place] = value._replace(data=self.as_output(value.data))
            elif dtype != self.dtype and isinstance(value, str):
                inputs[place] = self.as_output(value)
        return dataclasses.replace(self, inputs=inputs)

    def check_is_float(self) -> None:
        if self.dtype.kind != "f":
            raise Inexpressible(f"its result would be rounded to {self.dtype}; cast its input to a float")

    def axis(self, axis: int) -> int:
        """An axis of the first input, counted from the start."""
        return axis % len(self.shapes[0])

    def length(self, value: str, axis: int) -> str:
        """The size of one axis, as a vector of one number."""
        return self.op("Shape", value, start=axis, end=axis + 1)

    def sizes(self, shape: Sequence[int | str | None], may_infer: bool = False) -> str:
        """A shape as a vector. If `may_infer`, one size that has no name becomes -1."""
        if shape.count(None) > may_infer:
            raise Inexpressible("its shape depends on the batch size in a way that the exporter cannot follow")
        parts = [
            self.free_sizes[size] if isinstance(size, str) else np.array([-1 if size is None else size])
            for size in shape
        ]
        return self.op("Concat", *parts, axis=0)

    def reshaped(self, value: str, shape: Shape | None = None) -> str:
        """A value in another shape, by default the output's."""
        shape = self.output_shapes[0] if shape is None else shape
        if sum(not isinstance(size, int) for size in shape) <= 1 and 0 not in shape:
            return self.op("Reshape", value, np.array([size if isinstance(size, int) else -1 for size in shape]))
        return self.op("Reshape", value, self.sizes(shape, may_infer=True), allowzero=1)

    def along(self, vector: str, axis: int) -> str:
        """A vector in the shape that broadcasts along one axis of the first input."""
        return self.op("Reshape", vector, np.array([-1] + [1] * (len(self.shapes[0]) - axis - 1)))

    def size(self, place: int, axis: int) -> int | str:
        """The size of an input's axis: a number if it is fixed, and else a value of the graph."""
        size = self.shapes[place][axis]
        return size if isinstance(size, int) else self.length(self.inputs[place], axis)

    def filled(self, value: Any, sizes: Any) -> str:
        return self.op("Expand", self.number(value), sizes)


Converter = Callable[[Site], Any]  # gives an Exported, or a list of them


def computed(converter: Converter) -> Converter:
    """The converter, on inputs and an output in dtypes that runtimes compute in.

    The rows of a row_sparse table are left for the converter to cast, once it has picked those that it needs.
    """

    def widened(graph: GraphWriter, value: Any, dtype: np.dtype) -> Exported:
        if isinstance(value, CsrArrays):
            return value._replace(data=converted(graph, value.data, dtype, computing_dtype(dtype)))
        return value if isinstance(value, StoredRows) else converted(graph, value, dtype, computing_dtype(dtype))

    def convert(site: Site) -> Any:
        graph, dtype, dtypes = site.graph, computing_dtype(site.dtype), list(map(computing_dtype, site.dtypes))
        inputs = [widened(graph, *one) for one in zip(site.inputs, site.dtypes)]
        result = converter(dataclasses.replace(site, inputs=inputs, dtypes=dtypes, dtype=dtype))
        return converted(graph, result, dtype, site.dtype)

    return convert


def of_floats(converter: Converter) -> Converter:
    """Like `computed`, for an operator that divides. On integers, symrt rounds at each of its steps."""

    def convert(site: Site) -> Any:
        site.check_is_float()
        return computed(converter)(site)

    return convert
