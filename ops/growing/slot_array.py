"""The weights of a growing table, or one of their states, as a row_sparse array."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from symrt.ops.core.extensible import Extensible
from symrt.ops.growing.hash_index import ABSENT, DISCARDED
from symrt.ops.growing.index import GrowingIndex, as_ids
from symrt.ops.growing.settings import Growth, Start
from symrt.ops.growing.table import ParameterTable
from symrt.storage.buffers import ROW_SPARSE, Buffer, RowSparse, RowSparseBase
from symrt.storage.device import Array, Device, Shape
from symrt.storage.guarded import Guarded, guard


class SlotArray(RowSparseBase):
    """A row for each id of `index`, in the memory `slots`. `indices` and `values` are sorted copies of it all.

    Ids may be on the host or on the device. Writing the row of an absent id does nothing. Only `set` and `clear` of the
    weights change which ids there are.
    """

    __slots__ = ("index", "slots")
    index: GrowingIndex

    def __init__(self, height: int, index: GrowingIndex, slots: Extensible) -> None:
        self.shape, self.dtype, self.device = (height, *slots.shape[1:]), slots.dtype, slots.device
        self.index, self.slots, self.width, self.pending = index, slots, math.prod(slots.shape[1:]), None

    @classmethod
    def of_new_table(
        cls, name: str, growth: Growth, start: Start, shape: Shape, dtype: np.dtype, device: Device
    ) -> SlotArray:
        """The weights of an empty table."""
        kind = GrowingIndex
        if device.kind == "gpu" and growth.min_count == 1 and growth.max_rows is None:
            from symrt.ops.cuda.growing import DeviceIndex

            kind = DeviceIndex
        index = kind(name, growth, start, shape[1:], dtype, device)
        return cls(shape[0], index, index.weights)

    @property
    def table(self) -> ParameterTable:
        # Made on demand, since a table and rows that held each other would keep their memory until a collection.
        return ParameterTable(self.index.name, self.shape, ROW_SPARSE, self)

    def new_state(self, stype: str, row: Shape, dtype: np.dtype, mirrors: bool = False) -> SlotArray:
        with self._locked():
            slots = self.index.new_array(row, dtype, self.device)
            if mirrors:
                self.index.mirrors.add(slots)
        return SlotArray(self.shape[0], self.index, slots)

    def as_state(self, state: Buffer, mirrors: bool = False) -> Buffer:
        if state.index is self.index or state.shape[:1] != self.shape[:1]:
            return state
        moved = self.new_state(ROW_SPARSE, state.shape[1:], state.dtype, mirrors)
        moved.assign(state)
        return moved

    def _locked(self) -> contextlib.AbstractContextManager[Any]:
        return self.index.lock

    def _memory_at(self, slots: Array) -> Array:
        """The memory, for reading or writing just these slots."""
        return self.slots.array

    def count_rows(self) -> int:
        return len(self.index)

    @property
    def is_full(self) -> bool:
        return False

    @property
    def indices(self) -> Array:
        with self._locked(), self.device.current():
            ids = self.index.ids()
            ids.sort()
            return self.device.from_host(ids)

    @property
    def values(self) -> Array:
        with self._locked():
            values = self.read_rows(self.indices)
        if self.device.kind == "cpu":
            values.flags.writeable = False  # a write would be lost
        return values

    def memory_of(self, rows: Array | None = None) -> tuple[Array, Array | slice]:
        if rows is None:
            return self.slots.array, slice(self.index.used)
        slots = self.slots_of(rows)
        return self._memory_at(slots), slots

    def _on_host(self, ids: Array) -> np.ndarray:
        return as_ids(ids if isinstance(ids, np.ndarray) else self.device.to_host(ids))

    def _on_device(self, array: Array) -> Array:
        return self.device.from_host(array) if isinstance(array, np.ndarray) else array

    def slots_of(self, ids: Array, absent: int = ABSENT) -> Array:
        return self._on_device(self.index.find(self._on_host(ids), absent))

    def read_rows(self, rows: Array) -> Array:
        with self._locked(), self.device.current():
            slots = self.slots_of(rows)
            return self._memory_at(slots).take(slots, axis=0).reshape(rows.shape + self.shape[1:])

    def blocks(self, indices: Array, height: int) -> Iterator[Array]:
        return (self.read_rows(indices[first : first + height]) for first in range(0, len(indices), height))

    def write_rows(self, rows: Array, values: Array) -> None:
        with self._locked(), self.device.current():
            values = self.device.castable(self._on_device(values), self.dtype)
            slots = self.slots_of(rows, DISCARDED)
            self._memory_at(slots)[slots] = values

    def update_by(self, update: Callable[[Buffer], object], gradient: RowSparse) -> None:
        """Take a step with a user's code. It gets only the rows that the table has, or it might add others."""
        (places,) = (self.index.find(self._on_host(gradient.indices)) != ABSENT).nonzero()
        own, places = RowSparse(gradient.shape, gradient.dtype, self.device), self._on_device(places)
        own.set(gradient.indices[places], gradient.values[places])
        update(own)
        self.index.end_step()

    def set(self, indices: Array, values: Array) -> None:
        with self._locked(), self.device.current():
            if self.slots is self.index.weights:
                self.index.hold_only(self._on_host(indices))
            self.slots.array[: self.index.used] = 0
            # Not by `write_rows`, which would end the step that a resumed run is in the middle of.
            values = self.device.castable(self._on_device(values), self.dtype)
            self.slots.array[self.slots_of(indices)] = values.reshape((len(indices), *self.shape[1:]))
            self.slots.array[ABSENT] = 0

    def clear(self) -> None:
        with self._locked(), self.device.current():
            if self.slots is self.index.weights:
                self.index.clear()
            else:
                self.slots.array[: self.index.used] = 0


class _GuardedSlots(Guarded, SlotArray):
    """Its rows may be behind: see storage/guarded.py."""

    __slots__ = ()

    @property
    def slots(self) -> Extensible:  # type: ignore[override]
        return self._settled()  # type: ignore[return-value]

    @property
    def indices(self) -> Array:
        self._settled()  # whoever asks is about to read every row
        return super().indices

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        """In the order in which a step takes them."""
        with getattr(self.backlog, "lock", self.index.lock), self.index.lock:
            yield

    def _memory_at(self, slots: Array) -> Array:
        return super().current_at(slots).dense_array()

    def current_at(self, rows: Array) -> Buffer:
        return self


@guard.register
def _guard_slots(buffer: SlotArray) -> None:
    buffer.unguarded = buffer.slots
    del buffer.slots
    buffer._backlog, buffer.__class__ = None, _GuardedSlots  # type: ignore[attr-defined]


def shared_index(first: Buffer, *others: Buffer) -> GrowingIndex | None:
    """The index of a growing table and its states, if that is what these are."""
    return first.index if all(one.index is first.index for one in others) else None
