"""Buffers whose shapes hold symbols, and the values that those symbols have in one program."""

from __future__ import annotations

import array
import math
import weakref
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from symrt.ops.core.sizes import Dimension, Size, Term, symbol_of
from symrt.storage.buffers import CSR, DENSE, Buffer, Csr, Dense, RowSparse, allocate
from symrt.storage.device import Array, Device, Shape
from symrt.storage.dtypes import UINT8

_LEAST_BYTES = 8  # a kernel that looks ahead may read the first element of an empty array


class Memory:
    """A flat array that may be replaced. Launches read the `array` field itself, so they follow it when it moves."""

    __slots__ = ("__weakref__", "array", "device", "needs")

    def __init__(self, device: Device, needs: Iterable[Any] = ()) -> None:
        self.device, self.needs = device, set(needs)  # the sizes in bytes that must fit; none, if the array is lent
        self.array: Array = device.empty((0,), UINT8)


class SizeValues:
    """The value of each symbol, and the memory that grows with them. Memory never shrinks.

    There is room for the largest value that each symbol, and each product of symbols, has had. So many short lists and
    a few long ones do not make room for many long ones.
    """

    def __init__(self, dimensions: Iterable[Dimension] = ()) -> None:
        self.places = {dimension: place for place, dimension in enumerate(dict.fromkeys(dimensions))}
        self.values = array.array("q", [0] * len(self.places))  # launches hold addresses in this, so it never moves
        # It is replaced whenever memory may have moved.
        self.capacities: dict[Term, int] = {(dimension,): 0 for dimension in self.places if not dimension.at_most}
        self._products: dict[Dimension, list[Term]] = {}  # those among the capacities that have each symbol
        self._growing: weakref.WeakSet[Memory] = weakref.WeakSet()

    def __getitem__(self, dimension: Dimension) -> int:
        return self.values[self.places[dimension]]

    def __setitem__(self, dimension: Dimension, value: int) -> None:
        if dimension in self._products or value > self.capacities.get((dimension,), value):
            self._make_room({dimension: value})
        self.values[self.places[dimension]] = value

    def update(self, values: Mapping[Dimension, int]) -> None:
        """Set several symbols at once, with no room for the sizes between the old and the new."""
        self._make_room(values)
        for dimension, value in values.items():
            self.values[self.places[dimension]] = value

    def _make_room(self, values: Mapping[Dimension, int]) -> None:
        grown: dict[Term, int] = {}
        for dimension in values:
            for term in ((dimension,), *self._products.get(dimension, ())):
                value = math.prod([values[one] if one in values else self[one] for one in term])
                if value > (capacity := self.capacities.get(term, value)):
                    grown[term] = value + value // 8 if capacity or dimension.conditions is None else value
        if grown:
            capacities = self.capacities | grown
            for memory in list(self._growing):
                self._fit(memory, capacities)
            self.capacities = capacities  # last, so that an interrupt cannot leave a capacity that is not there

    def of(self, size: Any) -> int:
        return size.evaluate(self.__getitem__) if type(size) is Size else size

    def allocate(self, device: Device, needs: Iterable[Any]) -> Memory:
        """Memory for the largest of some sizes in bytes, now and as they grow."""
        memory = Memory(device, needs)
        self._fit(memory, self.capacities)
        if any(type(need) is Size for need in memory.needs):
            self._growing.add(memory)
        return memory

    def _most(self, size: Any, capacities: dict[Term, int]) -> int:
        if type(size) is not Size:
            return size
        # A negative term, as in `rows - others`, may be as small as nothing.
        return sum(factor * self._most_of(term, capacities) for term, factor in size.terms.items() if factor > 0)

    def _most_of(self, term: Term, capacities: dict[Term, int]) -> int:
        for place, dimension in enumerate(term):
            if dimension.at_most:
                others = math.prod(one.size for one in term[:place] + term[place + 1 :])
                return min(self._most(bound * others, capacities) for bound in dimension.at_most)
        if term and term not in capacities:  # nobody has noted this product's past values, so assume the worst
            for dimension in term:
                self._products.setdefault(dimension, []).append(term)
            capacities[term] = math.prod(capacities[(dimension,)] for dimension in term)
        return capacities[term] if term else 1

    def _fit(self, memory: Memory, capacities: dict[Term, int]) -> None:
        old, needed = memory.array, max(_LEAST_BYTES, *(self._most(need, capacities) for need in memory.needs))
        if needed > len(old):
            new = memory.device.empty((needed,), UINT8)  # pages that no batch reaches cost nothing
            if len(old):
                with memory.device.current():
                    new[: len(old)] = old  # it may hold what the last gradient is made from
            memory.array = new

    def buffer(self, stype: str, dims: Shape, dtype: np.dtype, device: Device) -> Buffer:
        """An unset buffer. It is an ordinary one unless `dims` hold symbols."""
        if not any(type(size) is Size for size in dims):
            return allocate(stype, dims, dtype, device, zeroed=False)
        if stype == DENSE:
            return Elastic(self, dims, dtype, device)
        return (_ElasticCsr if stype == CSR else _ElasticRows)(self, dims, dtype, device)


class Elastic(Dense):
    """A dense buffer of a program's own, at the start of a `Memory`. It must never reach a user: its shape changes.

    A view has the memory of its `base`. Any other takes its own when it is first used, unless it has been given some.
    """

    __slots__ = ("_array", "_key", "_memory", "_recipe", "_source", "base", "dims", "sizes")

    def __init__(
        self, sizes: SizeValues, dims: Shape, dtype: np.dtype, device: Device, base: Elastic | None = None
    ) -> None:
        self.sizes, self.dims, self.dtype, self.device = sizes, dims, dtype, device  # type: ignore[misc]
        self.base: Elastic | None = base and (base.base or base)
        self._memory: Memory | None = None
        # Each size as a number, or as the place of the symbol that it is. Anything else must be worked out.
        self._recipe = tuple([(size, sizes.places.get(symbol_of(size))) for size in dims])  # type: ignore[arg-type]
        self._source = self._array = None
        self._key: Shape | None = None

    @property
    def nbytes(self) -> Any:
        return math.prod(self.dims) * self.dtype.itemsize

    @property
    def has_memory(self) -> bool:
        return self._memory is not None

    @property
    def memory(self) -> Memory:
        if self._memory is None:
            self._memory = self.base.memory if self.base else self.sizes.allocate(self.device, [self.nbytes])
        return self._memory

    @memory.setter
    def memory(self, memory: Memory) -> None:
        self._memory = memory

    def own_memory(self) -> None:
        """Take memory now, so that no plan gives it a block to share."""
        self._memory = self.memory

    def lent(self) -> Elastic:
        """This buffer, with memory that will be pointed at arrays of others."""
        self._memory = Memory(self.device)
        return self

    @property
    def shape(self) -> Shape:  # type: ignore[override]
        sizes, shape = self.sizes, []
        for size, place in self._recipe:
            if place is not None:
                shape.append(sizes.values[place])
            else:
                shape.append(sizes.of(size) if type(size) is Size else size)
        return tuple(shape)

    @property
    def array(self) -> Array:
        source, shape = (self._memory or self.memory).array, self.shape
        if source is not self._source or shape != self._key:
            start = source[: math.prod(shape) * self.dtype.itemsize // source.itemsize]
            self._source, self._key, self._array = source, shape, start.view(self.dtype).reshape(shape)
        return self._array

    @property
    def flat(self) -> Array:
        return self.array.reshape(-1)


class _ElasticSparse:
    """The content fits the shape only once an instruction has written it."""

    def __init__(self, sizes: SizeValues, dims: Shape, dtype: np.dtype, device: Device) -> None:
        self.sizes, self._dims = sizes, dims
        super().__init__(self.shape, dtype, device)  # type: ignore[call-arg]

    @property
    def dims(self) -> Shape:
        return self._dims

    @property
    def shape(self) -> Shape:
        return tuple(map(self.sizes.of, self._dims))

    @shape.setter
    def shape(self, shape: Shape) -> None:
        """The base class's constructor sets it."""


class _ElasticCsr(_ElasticSparse, Csr):
    pass


class _ElasticRows(_ElasticSparse, RowSparse):
    def __init__(self, sizes: SizeValues, dims: Shape, dtype: np.dtype, device: Device) -> None:
        super().__init__(sizes, (dims[0], *map(int, dims[1:])), dtype, device)


def owner(buffer: Any) -> object:
    """Equal for buffers that may overlap."""
    if type(buffer) is Elastic:
        return buffer.base or buffer
    if not isinstance(buffer, Dense):
        return buffer
    base = getattr(buffer.array, "base", None)
    return id(buffer.array if base is None else base)


def is_lent(buffer: Buffer) -> bool:
    return type(buffer) is Elastic and not buffer.memory.needs


def view(buffer: Any, dims: Shape) -> Dense:
    """A dense buffer's memory in another shape."""
    if type(buffer) is Elastic:
        return Elastic(buffer.sizes, dims, buffer.dtype, buffer.device, buffer)
    return Dense(buffer.dense_array().reshape(dims), buffer.device)


def snapshot(buffer: Buffer) -> Buffer:
    """An ordinary buffer for what a program's buffer holds now. A dense one shares its memory."""
    if type(buffer) is Elastic:
        return Dense(buffer.array, buffer.device)
    return buffer.copy() if isinstance(buffer, _ElasticSparse) else buffer
