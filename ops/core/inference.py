"""What shape and dtype rules are written with. Rules work on partial knowledge, in both directions."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Generic, TypeVar

import numpy as np

from symrt.ops.core.attributes import Attrs
from symrt.storage.device import Shape
from symrt.storage.errors import MXNetError

UNKNOWN = -1  # a size that is not known yet; a shape whose rank is not known is None
T = TypeVar("T")


class Facts(Generic[T]):
    """What is known about one node's inputs and outputs. A rule adds to it; a contradiction raises."""

    noun: str
    cure = ""  # what to do about a contradiction

    def __init__(self, attrs: Attrs, names: Sequence[str], inputs: list[T | None], outputs: list[T | None]) -> None:
        self.attrs, self.names, self.inputs, self.outputs = attrs, names, inputs, outputs

    @staticmethod
    def merge(known: T, claimed: T) -> T | None:
        """Both facts together, or None if they contradict each other."""
        return known if known == claimed else None

    @staticmethod
    def describe(fact: T) -> str:
        return str(fact)

    @staticmethod
    def is_complete(fact: T | None) -> bool:
        return fact is not None

    def _learn(self, facts: list[T | None], i: int, claimed: T | None) -> None:
        known = facts[i]
        if claimed is None or claimed is known:
            return
        merged = claimed if known is None else self.merge(known, claimed)
        if merged is None:
            assert known is not None
            what = f"input {self.names[i]!r}" if facts is self.inputs else f"output {i}"
            conflict = f"{what} has {self.noun} {self.describe(known)}, but {self.describe(claimed)} is needed"
            raise MXNetError(conflict + self.cure)
        facts[i] = merged

    def set_input(self, i: int, fact: T | None) -> None:
        self._learn(self.inputs, i, fact)

    def set_output(self, i: int, fact: T | None) -> None:
        self._learn(self.outputs, i, fact)

    def unify(self, inputs: Iterable[int] | None = None, outputs: Iterable[int] | None = None) -> T | None:
        """Declare the given inputs and outputs (by default, all) equal, and return what is known of them."""
        places = [(self.inputs, i) for i in (range(len(self.inputs)) if inputs is None else inputs)]
        places += [(self.outputs, i) for i in (range(len(self.outputs)) if outputs is None else outputs)]
        common = None
        for facts, i in places + places[:-1]:
            self._learn(facts, i, common)
            common = facts[i]
        return common


class Shapes(Facts[Shape]):
    noun = "shape"

    @staticmethod
    def merge(known: Shape, claimed: Shape) -> Shape | None:
        if known == claimed:
            return known
        if len(known) != len(claimed) or any(a != b and UNKNOWN not in (a, b) for a, b in zip(known, claimed)):
            return None
        return tuple(b if a == UNKNOWN else a for a, b in zip(known, claimed))

    @staticmethod
    def describe(fact: Shape) -> str:
        return describe_shape(fact)

    @staticmethod
    def is_complete(fact: Shape | None) -> bool:
        return is_complete(fact)


class Dtypes(Facts[np.dtype]):
    noun = "dtype"
    cure = "; convert one side with astype"


ShapeRule = Callable[[Shapes], object]
DtypeRule = Callable[[Dtypes], object]


def describe_shape(shape: Shape) -> str:
    return str(shape).replace(str(UNKNOWN), "?")


def is_complete(shape: Shape | None) -> bool:
    return shape is not None and UNKNOWN not in shape


def product(sizes: Sequence[int]) -> int:
    """The product of sizes, any of which may be unknown."""
    if len(sizes) == 1:
        return sizes[0]
    return UNKNOWN if UNKNOWN in sizes else math.prod(sizes)


def normalize_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise MXNetError(f"axis {axis} is out of range for an array of {rank} dimensions")
    return axis % rank


def normalize_axes(axes: Sequence[int], rank: int) -> tuple[int, ...]:
    normalized = tuple(normalize_axis(axis, rank) for axis in axes)
    if len(set(normalized)) < len(normalized):
        raise MXNetError(f"{tuple(axes)} names an axis twice")
    return normalized


def with_size(shape: Shape, axis: int, *sizes: int) -> Shape:
    """`shape` with the size at `axis` replaced by any number of others. There are no 0-d shapes."""
    axis = normalize_axis(axis, len(shape))
    return shape[:axis] + sizes + shape[axis + 1 :] or (1,)


def split_at(shape: Shape, axis: int) -> tuple[int, int, int]:
    """The number of elements before `axis`, along it, and after it."""
    axis = normalize_axis(axis, len(shape))
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])


def left_pad(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + shape


def broadcast_shapes(*shapes: Shape) -> Shape:
    if shapes.count(shapes[0]) == len(shapes):
        return shapes[0]
    rank = max(map(len, shapes))
    result = []
    for sizes in zip(*(left_pad(shape, rank) for shape in shapes)):
        stretched = [size for size in sizes if size not in (1, UNKNOWN)]
        if any(size != stretched[0] for size in stretched):
            raise MXNetError(f"shapes {' and '.join(map(describe_shape, shapes))} cannot be broadcast together")
        result.append(stretched[0] if stretched else min(sizes))
    return tuple(result)


def all_same(facts: Facts[Any]) -> None:
    """The rule, for shapes or dtypes, that every input and output has the same."""
    facts.unify()


def all_floats(dtypes: Dtypes) -> None:
    """The rule that every input and output has one dtype, which is not an integer's."""
    if (dtype := dtypes.unify()) is not None and dtype.kind != "f":
        raise MXNetError(f"it needs floats, not {dtype}; convert the input with astype('float32')")


def like_input(index: int) -> Callable[[Facts[Any]], object]:
    """The rule that the outputs are like one input. The others, such as ids, are free."""
    return lambda facts: facts.unify([index])


def fixed_dtype(dtype: np.dtype) -> DtypeRule:
    """The rule that the output has this dtype, whatever the inputs have."""
    return lambda dtypes: dtypes.set_output(0, dtype)


def from_inputs(output_shape: Callable[..., Shape], partial: bool = True) -> ShapeRule:
    """A forward-only rule from `output_shape(attrs, *input_shapes)`, which gives the shape of every output.

    It is called once the ranks are known or, unless `partial`, once every size is.
    """

    def rule(shapes: Shapes) -> None:
        if all(shape is not None if partial else is_complete(shape) for shape in shapes.inputs):
            shape = tuple(output_shape(shapes.attrs, *shapes.inputs)) or (1,)
            for i in range(len(shapes.outputs)):
                shapes.set_output(i, shape)

    return rule


def dtype_attribute(dtypes: Dtypes) -> None:
    """The rule that the output's dtype is the `dtype` attribute or, if that is None, the first input's."""
    if dtypes.attrs.dtype is not None:
        dtypes.set_output(0, dtypes.attrs.dtype)
    elif dtypes.inputs:
        dtypes.unify([0], [0])


shape_attribute = from_inputs(lambda attrs, *_: attrs.shape)
