"""A table: its rows, its index and its placement."""

from __future__ import annotations

import bisect
import contextlib
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from symrt.ops.growing.hash_index import ABSENT
from symrt.ops.growing.index import GrowingIndex, as_ids
from symrt.ops.growing.placement import HERE, Placement, Undecided
from symrt.ops.growing.settings import Start
from symrt.storage.buffers import ROW_SPARSE, Buffer, Dense, RowBlock, RowSparse, allocate, block_height, set_rows
from symrt.storage.device import Array, Device, Shape
from symrt.storage.dtypes import INT64


class ParameterTable(Buffer):
    """A parameter that is read by rows. `buffer.table` gives it, unless the parameter is just an array.

    - `rows` is the array that this process holds, and that the optimizer updates. `rows.new_state` makes its states.
    - `index` is None if `rows` has a row for each place, in order. A growing one gives each id a slot.
    - `placement` says which process holds each id.

    A program is bound to `rows` if they are all here. Otherwise it is bound to the table itself, which it sees as an
    array of the `declared` storage type, and from which it fetches each batch's rows.
    """

    __slots__ = ("declared", "index", "name", "placement", "rows")
    stype = ROW_SPARSE

    def __init__(self, name: Any, shape: Shape, declared: str, rows: Buffer, placement: Placement = HERE) -> None:
        self.name, self.shape, self.declared, self.dtype, self.device = name, shape, declared, rows.dtype, rows.device
        self.rows, self.index, self.placement = rows, rows.index, placement

    @classmethod
    def undecided(
        cls, name: Any, shape: Shape, declared: str, dtype: np.dtype, device: Device, holders: int
    ) -> ParameterTable:
        """One that does not grow, and takes no memory until it is placed."""
        return cls(name, shape, declared, allocate(declared, (0, *shape[1:]), dtype, device), Undecided(holders))

    @property
    def table(self) -> ParameterTable:
        return self

    @property
    def grows(self) -> bool:
        return self.index is not None

    @property
    def is_bounded(self) -> bool:
        """Whether an id that training has met may yet have no row."""
        return self.grows and (self.index.growth.min_count > 1 or self.index.growth.max_rows is not None)

    def ids_at(self, places: np.ndarray) -> np.ndarray:
        """The rows of `rows` that hold these places."""
        return places.astype(INT64) * self.placement.size + self.placement.rank if self.grows else places

    def empty_rows(self, count: int) -> np.ndarray:
        return np.empty((count, *self.shape[1:]), self.dtype)

    # From any one holder. Ids and rows are on the host.

    def read(self, ids: np.ndarray) -> np.ndarray:
        """A copy of these ids' rows."""
        return self.placement.read(self, as_ids(ids)).reshape(ids.shape + self.shape[1:])

    def blocks(self) -> Iterator[RowBlock]:
        """All the rows that the table has, in ascending order, a block at a time."""
        held, step = self.ids() if self.grows else None, block_height(self.shape, self.dtype)
        count = self.shape[0] if held is None else len(held)
        for start in range(0, count, step):
            ids = np.arange(start, min(start + step, count)) if held is None else held[start : start + step]
            yield ids, self.read(ids)

    def add_to(self, out: Array) -> None:
        for ids, values in self.blocks():
            out[self.device.from_host(ids)] += self.device.from_host(values)

    # From any one holder of a growing table

    def count_ids(self) -> int:
        return sum(self.placement.ask(self, len))

    def count_bytes(self) -> int:
        return sum(self.placement.ask(self, operator.attrgetter("nbytes")))

    def ids(self) -> np.ndarray:
        """Those that have a row, in ascending order."""
        ids = np.concatenate(self.placement.ask(self, operator.methodcaller("ids")))
        ids.sort()
        return ids

    def holds(self, ids: np.ndarray) -> np.ndarray:
        """Whether each of a flat list of ids has a row."""
        return np.any(self.placement.ask(self, _holds, as_ids(ids)), axis=0)

    def drop(self, ids: np.ndarray) -> int:
        """Forget these ids, with their states and their counts. Returns how many had a row."""
        return sum(self.placement.ask(self, GrowingIndex.drop, as_ids(ids)))

    # On all the holders together

    def replace(self, blocks: Iterable[RowBlock]) -> None:
        """Hold just the rows that any holder gives. In a table that does not grow, the others are zeros."""
        if not self.grows:
            self._fill(self.rows, blocks, self)
            return
        given = self._gather(blocks, self)
        total = sum(self.placement.share(len(given[0])))
        self.placement.attempt(lambda: self.check_room(total))
        with self._whole_limit():
            set_rows(self.rows, *given)

    def part_of(self, like: Any, blocks: Iterable[RowBlock]) -> Buffer:
        """This holder's rows of another array of the table's height, such as a state."""
        if self.grows:
            part: Buffer = RowSparse(like.shape, like.dtype, self.device)
            set_rows(part, *self._gather(blocks, like))
        else:
            part = allocate(like.stype, (self.rows.shape[0], *like.shape[1:]), like.dtype, self.device)
            self._fill(part, blocks, like)
        return part

    def _fill(self, target: Buffer, blocks: Iterable[RowBlock], like: Any) -> None:
        device = self.device
        with device.current():
            if isinstance(target, RowSparse):
                target.store_all_rows()
            memory = Dense(target.dense_array(), device)
            memory.clear_written()
        for places, values in self.placement.deliver(blocks, like):
            with device.current():
                memory.array[device.from_host(places)] = device.from_host(values)

    def _gather(self, blocks: Iterable[RowBlock], like: Any) -> RowBlock:
        received = [(self.ids_at(places), values) for places, values in self.placement.deliver(blocks, like)]
        return in_order(received, like.shape, like.dtype)

    # On all the holders of a growing table together

    def check_room(self, count: int) -> None:
        """Raise unless so many rows fit."""
        self.index.growth.check_room(self.name, count)

    def share_start(self, start: Start) -> None:
        """New rows start as the first holder says, so a row does not depend on where it is."""
        self.placement.meet()
        self.index.start = self.placement.share(start)[0]

    def progress(self) -> dict[str, Any]:
        """What an exact resume needs beside the rows and their states, as one process would save it."""
        parts = self.placement.share(self.index.progress())
        return parts[0] | {key: interleave([part[key] for part in parts]) for key in parts[0] if key != "start"}

    def resume(self, progress: dict[str, Any]) -> None:
        """Go on from a result of `progress`, once the rows have been set."""
        own, (rank, size) = dict(progress), (self.placement.rank, self.placement.size)
        for key in progress.keys() - {"start"}:
            ids = progress["counted" if key == "counts" else key]
            own[key] = progress[key][ids % size == rank]
        with self._whole_limit():
            self.index.resume(own)

    @contextlib.contextmanager
    def _whole_limit(self) -> Iterator[None]:
        """Let a holder take all of `max_rows` for a moment, and then divide it among them."""
        index, most = self.index, self.index.growth.max_rows
        if most:
            index.set_limit(most)
        yield
        if most:
            index.set_limit(max(len(index), equal_share(most, self.placement.share(len(index)))))


def _holds(index: GrowingIndex, ids: np.ndarray) -> np.ndarray:
    return index.find(ids) != ABSENT


def in_order(blocks: Iterable[RowBlock], shape: Shape, dtype: np.dtype) -> RowBlock:
    """Some blocks of a table as one, with ascending row numbers."""
    rows, values = map(np.concatenate, zip((np.zeros(0, INT64), np.zeros((0, *shape[1:]), dtype)), *blocks))
    order = rows.argsort()
    return rows[order], values[order]


def equal_share(most: int, held: Sequence[int]) -> int:
    """How many of `most` rows each holder may have. One that was given more keeps them, at the others' expense."""
    too_many = bisect.bisect(range(most + 1), most, key=lambda share: sum(max(share, count) for count in held))
    return max(too_many - 1, 1)


def interleave(lists: Sequence[np.ndarray]) -> np.ndarray:
    """One list, through which each of these is spread evenly, in its own order."""
    if len(lists) == 1:
        return lists[0]
    positions = np.concatenate([(np.arange(len(one)) + 0.5) / max(len(one), 1) for one in lists])
    return np.concatenate(lists)[positions.argsort(kind="stable")]
