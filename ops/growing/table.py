"""Growing tables and their optimizer states, as row_sparse buffers whose rows lie in slots."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import Any, NoReturn

import numpy as np

from symrt.ops.core.extensible import Extensible
from symrt.ops.growing.index import ABSENT, DISCARDED, Index
from symrt.ops.growing.settings import Growth, Start
from symrt.storage.buffers import Buffer, RowSparse
from symrt.storage.device import CPU, Array, Device, Shape
from symrt.storage.dtypes import INT64
from symrt.storage.errors import MXNetError

_BLOCK = 2**20  # elements that are drawn or copied at a time


class SlotRows(RowSparse):
    """A row for each id of an index. A write cannot change which rows there are, and skips those that are absent.

    `slots` is the memory. `indices` and `values` are sorted copies, so reading them costs the whole table.
    """

    __slots__ = ("index", "mirrors", "slots")

    def __init__(self, shape: Shape, dtype: np.dtype, device: Device, index: Index, mirrors: bool = False) -> None:
        self.shape, self.dtype, self.device, self.width = shape, dtype, device, math.prod(shape[1:])
        self.index, self.pending = index, None
        self.mirrors = mirrors  # a new row starts as the table's does, and not at zero
        with index.lock:
            self.slots = Extensible(shape[1:], dtype, device, index.capacity)
            index.columns.add(self)

    def new_state(self, row: Shape, dtype: np.dtype, mirrors: bool = False) -> SlotRows:
        """An array of zeros that gains and loses rows together with this one."""
        return SlotRows((self.shape[0], *row), dtype, self.device, self.index, mirrors)

    @property
    def count(self) -> int:
        return len(self.index)

    @property
    def is_full(self) -> bool:
        """Never, so that nobody takes `values` for the memory."""
        return False

    @property
    def indices(self) -> Array:
        with self.index.lock, self.device.current():
            ids = self.index.ids()
            ids.sort()
            return self.device.from_host(ids)

    @property
    def values(self) -> Array:
        with self.index.lock:
            values = self.read_rows(self.indices)
        if self.device.kind == "cpu":
            values.flags.writeable = False  # a write would be lost
        return values

    @property
    def row_buffer(self) -> Array:
        return self.indices

    @property
    def value_buffer(self) -> Array:
        return self.values.reshape(-1)

    def _on_host(self, ids: Array) -> np.ndarray:
        return np.ascontiguousarray(ids if isinstance(ids, np.ndarray) else self.device.to_host(ids), INT64).reshape(-1)

    def _here(self, array: Array) -> Array:
        return self.device.from_host(array) if isinstance(array, np.ndarray) else array

    def slots_of(self, ids: Array, absent: int = ABSENT) -> Array:
        """On the table's device. They hold while the index's lock is held."""
        return self._here(self.index.find(self._on_host(ids), absent))

    def read_rows(self, rows: Array) -> Array:
        with self.index.lock, self.device.current():
            return self.slots.array.take(self.slots_of(rows), axis=0).reshape(rows.shape + self.shape[1:])

    def blocks(self, indices: Array, height: int) -> Iterator[Array]:
        return (self.read_rows(indices[first : first + height]) for first in range(0, len(indices), height))

    def write_rows(self, rows: Array, values: Array) -> None:
        with self.index.lock, self.device.current():
            self.slots.array[self.slots_of(rows, DISCARDED)] = self.device.castable(self._here(values), self.dtype)

    def set(self, indices: Array, values: Array) -> None:
        with self.index.lock:
            self._zero()
            self.write_rows(indices, values.reshape((len(indices), *self.shape[1:])))

    def _set_all(self, values: Array) -> None:
        self.set(np.arange(self.shape[0]), values)

    def _zero(self) -> None:
        with self.index.lock, self.device.current():
            self.slots.array[: self.index.used] = 0

    def clear(self) -> None:
        self._zero()

    def _refuse(self, *_: Any) -> NoReturn:
        raise MXNetError(
            "a growing table holds only the rows that training has met, so it cannot be written as a whole"
        )

    resize = store_all_rows = insert_rows = _adopt_all = _refuse  # type: ignore[assignment]


class GrowingRows(SlotRows):
    """A table that gains rows. `meet` finds or adds them, `drop` removes them, and `indices` lists them.

    `read_rows` and `write_rows` reach them by id, so `apply_rule` updates them, with states from `new_state`.
    Ids are below the table's height, and may be on the host or on its device.
    """

    __slots__ = ("_counts", "growth", "hides_zeros", "start")

    def __init__(self, shape: Shape, dtype: np.dtype, device: Device, growth: Growth, start: Start) -> None:
        super().__init__(shape, dtype, device, Index(growth.max_rows), mirrors=True)
        self.growth, self.start = growth, start
        self.hides_zeros = False  # copies leave out its rows of zeros, so `set` keeps the rows that it is not given
        # The counts are a bounded table too. One that is dropped starts again, so no id is ever admitted early.
        self._counts: GrowingRows | None = None
        if growth.min_count > 1:
            self._counts = GrowingRows(shape[:1], INT64, CPU, Growth(max_rows=growth.max_counts), Start())

    @property
    def nbytes(self) -> int:
        """The memory in use, with that of the states, the index and the counts."""
        row = sum(one.width * one.dtype.itemsize for one in self.index.columns)
        return row * self.index.used + self.index.nbytes + (self._counts.nbytes if self._counts else 0)

    def meet(
        self, ids: Array, slots: np.ndarray | None = None, starts_step: bool = True, padding: int | None = None
    ) -> np.ndarray:
        """Training has seen each of `ids` but `padding` once more. Returns their slots; ABSENT means not admitted.

        `slots` are what the index has just given for them, if that is known. They are then changed in place.
        """
        ids, index = self._on_host(ids), self.index
        with index.lock:
            slots = index.find(ids) if slots is None else slots
            if starts_step:
                index.start_step()
            index.touch(slots)
            (absent,) = (slots == ABSENT).nonzero()
            absent = absent if padding is None else absent[ids[absent] != padding]
            if len(absent) and self._counts:
                self._add(self._counted(self._counts, ids[absent]), self.start)
                slots[absent] = index.find(ids[absent])
            elif len(absent):
                slots[absent] = self._add(ids[absent], self.start)
        return slots

    def _counted(self, counts: GrowingRows, ids: np.ndarray) -> np.ndarray:
        """Count some absent ids. Returns those that have now been seen often enough."""
        ids, times = np.unique(ids, return_counts=True)
        slots = counts.index.find(ids)
        times += counts.slots.array[slots]
        is_ready = times >= self.growth.min_count
        counts.index.remove(slots[is_ready])
        slots = counts.meet(ids[~is_ready], slots[~is_ready])
        counts.slots.array[slots] = times[~is_ready]
        counts.slots.array[ABSENT] = 0
        return ids[is_ready]

    def _add(self, ids: np.ndarray, start: Start) -> np.ndarray:
        slots, new = self.index.add(ids)
        step = max(_BLOCK // max(self.width, 1), 1)
        try:
            with self.device.current():
                for places in (new[first : first + step] for first in range(0, len(new), step)):
                    values = start.rows(ids[places], self.shape[1:]).astype(self.dtype)
                    values, own = self._here(values), self._here(slots[places])
                    for one in self.index.columns:
                        one.slots.array[own] = values if one.mirrors else 0
        except BaseException:  # such as an interrupt: a slot may still hold another id's row
            self.index.remove(slots[new])
            raise
        return slots

    def drop(self, ids: Array) -> int:
        """Forget these ids: their rows, their states and their counts. Returns how many had a row."""
        with self.index.lock:
            before = self.count
            self.index.remove(self.index.find(self._on_host(ids)))
            if self._counts:
                self._counts.drop(self._on_host(ids))
            return before - self.count

    def check_room(self, count: int) -> None:
        if count > (self.growth.max_rows or count):
            raise MXNetError(f"{count:,} rows do not fit in a growing table with max_rows={self.growth.max_rows:,}")

    def set(self, indices: Array, values: Array) -> None:
        """Hold just these rows. Those that it has already keep their states and their ages."""
        ids, index = self._on_host(indices), self.index
        self.check_room(len(ids))
        with index.lock:
            slots = index.find(ids)
            absent = ids[slots == ABSENT]
            if self.hides_zeros and len(index) + len(absent) <= (index.limit or math.inf):
                self._zero()
            else:
                is_unwanted = np.ones(index.used, bool)
                is_unwanted[slots] = False
                index.remove(np.flatnonzero(is_unwanted))
            self._add(absent, Start())
            self.write_rows(ids, values.reshape((len(ids), *self.shape[1:])))

    def clear(self) -> None:
        """Drop every row and every count."""
        with self.index.lock:
            self.index.remove(np.arange(2, self.index.used))
            if self._counts:
                self._counts.clear()

    def progress(self) -> dict[str, Any]:
        """What an exact resume needs, beside the rows and their states: plain data and NumPy arrays."""
        with self.index.lock:
            found: dict[str, Any] = {"start": dict(vars(self.start))}
            if self.index.limit or self.hides_zeros:
                found["ids"] = self.index.oldest_first()
            if self._counts:
                counted = self._counts.index.oldest_first()
                found |= {"counted": counted, "counts": self._counts.read_rows(counted)}
            return found

    def resume(self, progress: dict[str, Any]) -> None:
        """Go on from a result of `progress`, once the rows have been set."""
        with self.index.lock:
            self.start = Start(**progress["start"])
            if "ids" in progress:
                others = np.setdiff1d(self.index.ids(), progress["ids"], assume_unique=True)
                rows = self.device.to_host(self.read_rows(others)).reshape(len(others), self.width)
                self.drop(others[~rows.any(axis=1)])  # `set` may have kept them
                self._put_in_order(progress["ids"])
            if self._counts and "counted" in progress:
                self._counts.clear()
                self._counts._put_in_order(progress["counted"][-self.growth.max_counts :])
                self._counts.write_rows(progress["counted"], progress["counts"])

    def _put_in_order(self, ids: np.ndarray) -> None:
        """Make these the newest rows. Those that are absent, and fit, are zeros."""
        ids, index = self._on_host(ids), self.index
        index.start_step()
        index.touch(index.find(ids))  # so that none of them makes room for another
        slots = self._add(ids, Start())
        index.start_step()
        index.touch(slots)


def shared_index(first: Buffer, *others: Buffer) -> Index | None:
    """The index of a growing table and its states, if that is what these are."""
    index = first.index if isinstance(first, SlotRows) else None
    return index if all(isinstance(one, SlotRows) and one.index is index for one in others) else None


class Locks:
    """The locks of the growing tables among some buffers, as one. They are always taken in the same order."""

    def __init__(self, tables: Iterable[Buffer]) -> None:
        self._locks = sorted({table.index.lock for table in tables if isinstance(table, SlotRows)}, key=id)

    def __bool__(self) -> bool:
        return bool(self._locks)

    def __enter__(self) -> None:
        for lock in self._locks:
            lock.acquire()

    def __exit__(self, *_: object) -> None:
        for lock in self._locks:
            lock.release()
