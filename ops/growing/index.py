"""The index of a growing table: which ids have a row, which get one, and which make room."""

from __future__ import annotations

import math
import threading
import weakref
from typing import Any

import numpy as np

from symrt.ops.core.extensible import Extensible
from symrt.ops.growing.hash_index import ABSENT, HashIndex
from symrt.ops.growing.settings import Growth, Start
from symrt.storage.buffers import Dense
from symrt.storage.device import CPU, Device, Shape
from symrt.storage.dtypes import INT64

_DRAWN_AT_ONCE = 2**20  # elements
_ZEROS = Start()


class GrowingIndex(HashIndex):
    """The weights and all their states have a row for each slot, so they gain and lose rows together."""

    def __init__(self, name: str, growth: Growth, start: Start, row: Shape, dtype: np.dtype, device: Device) -> None:
        super().__init__(growth.max_rows)
        self.name, self.growth, self.start = name, growth, start
        self._starts = weakref.WeakKeyDictionary[Extensible, Dense]()
        self.weights = self.new_array(row, dtype, device)
        self.mirrors = weakref.WeakSet([self.weights])  # the arrays whose new rows are drawn; the others' are zeros
        self.hides_zeros = (
            False  # copies leave out the rows of zeros, so `hold_only` keeps the ids that it is not given
        )
        self.lock = threading.RLock()  # programs take turns under their Module's; a KVStore reads without that
        self._counts = _Counts(growth.max_counts) if growth.min_count > 1 else None

    @property
    def nbytes(self) -> int:
        return super().nbytes + (0 if self._counts is None else self._counts.nbytes)

    def new_array(self, row: Shape, dtype: np.dtype, device: Device, start: Dense | None = None) -> Extensible:
        """With a `start`, a row that is gained is what that buffer then holds."""
        array = super().new_array(row, dtype, device)
        if start is not None:
            self._starts[array] = start
        return array

    def meet(self, ids: np.ndarray, slots: np.ndarray | None = None, is_real: np.ndarray | None = None) -> np.ndarray:
        """Training has seen each of `ids` once more, or each that `is_real`. Returns their slots, or ABSENT.

        `slots` are what `find` has just given for them, if that is known. They are then changed in place.
        """
        with self.lock:
            slots = self.find(ids) if slots is None else slots
            self.touch(slots if is_real is None else slots[is_real])
            (absent,) = (slots == ABSENT).nonzero()
            absent = absent if is_real is None else absent[is_real[absent]]
            if len(absent) and self._counts is not None:
                self._add_rows(self._counts.count(ids[absent], self.growth.min_count), self.start)
                slots[absent] = self.find(ids[absent])
            elif len(absent):
                slots[absent] = self._add_rows(ids[absent], self.start)
        return slots

    def _add_rows(self, ids: np.ndarray, start: Start) -> np.ndarray:
        slots, new = self.add(ids)
        device, row = self.weights.device, self.weights.shape[1:]
        step = max(_DRAWN_AT_ONCE // max(math.prod(row), 1), 1)
        try:
            with device.current():
                for first in range(0, len(new), step):
                    places = new[first : first + step]
                    values = device.from_host(start.rows(ids[places], row).astype(self.weights.dtype))
                    own = device.from_host(slots[places])
                    for array in self.arrays:
                        array.array[own] = values if array in self.mirrors else 0
                    for array, held in self._starts.items():
                        array.array[own] = held.array
        except BaseException:  # such as an interrupt: a slot may still hold another id's row
            self.remove(slots[new])
            raise
        return slots

    def drop(self, ids: np.ndarray) -> int:
        """Forget these ids: their rows, their states and their counts. Returns how many had a row."""
        with self.lock:
            before = len(self)
            self.remove(self.find(ids))
            if self._counts is not None:
                self._counts.remove(self._counts.find(ids))
            return before - len(self)

    def clear(self) -> None:
        """Drop every row and every count."""
        with self.lock:
            super().clear()
            if self._counts is not None:
                self._counts.clear()

    def hold_only(self, ids: np.ndarray) -> None:
        """Have a row for just these distinct ids. Those that have one keep it, with its states and its age."""
        self.growth.check_room(self.name, len(ids))
        with self.lock:
            slots = self.find(ids)
            absent = ids[slots == ABSENT]
            if not self.hides_zeros or len(self) + len(absent) > (self.limit or math.inf):
                is_unwanted = np.ones(self.used, bool)
                is_unwanted[slots] = False
                self.remove(np.flatnonzero(is_unwanted))
            self._add_rows(absent, _ZEROS)

    def progress(self) -> dict[str, Any]:
        """What an exact resume needs, beside the rows and their states: plain data and NumPy arrays."""
        with self.lock:
            found: dict[str, Any] = {"start": dict(vars(self.start))}
            if self.limit or self.hides_zeros:
                found["ids"] = self.oldest_first()
            if self.limit:
                found["in_use"] = self.in_use(found["ids"])
            if self._counts is not None:
                counted = self._counts.oldest_first()
                found |= {"counted": counted, "counts": self._counts.times.array[self._counts.find(counted)]}
            return found

    def resume(self, progress: dict[str, Any]) -> None:
        """Go on from a result of `progress`, once the rows have been set."""
        with self.lock:
            self.start = Start(**progress["start"])
            if "ids" in progress:
                self._drop_zero_rows(np.setdiff1d(self.ids(), progress["ids"], assume_unique=True))
                self._put_in_order(as_ids(progress["ids"]))
            if "in_use" in progress:
                self.touch(self.find(as_ids(progress["in_use"])))
            if self._counts is not None and "counted" in progress:
                self._counts.restore(as_ids(progress["counted"]), progress["counts"])

    def _drop_zero_rows(self, ids: np.ndarray) -> None:
        """`hold_only` may have kept them."""
        device = self.weights.device
        with device.current():
            rows = device.to_host(self.weights.array[device.from_host(self.find(ids))])
        self.drop(ids[~rows.any(axis=tuple(range(1, rows.ndim)))])

    def _put_in_order(self, ids: np.ndarray) -> None:
        """Make these the newest rows. Those that are absent, and fit, are zeros."""
        self.end_step()
        self.touch(self.find(ids))  # so that none of them makes room for another
        slots = self._add_rows(ids, _ZEROS)
        self.end_step()
        self.touch(slots)
        self.end_step()


class _Counts(HashIndex):
    """How often training has seen some ids that have no row. A forgotten count starts again, so none is too high."""

    def __init__(self, limit: int) -> None:
        super().__init__(limit)
        self.times: Extensible = self.new_array((), INT64, CPU)

    def count(self, ids: np.ndarray, enough: int) -> np.ndarray:
        """Count each of `ids` once more. Returns, and forgets, those that have now been seen `enough` times."""
        ids, times = np.unique(ids, return_counts=True)
        slots = self.find(ids)
        times += self.times.array[slots]
        is_ready = times >= enough
        self.remove(slots[is_ready])
        self.touch(slots[~is_ready])
        self._write(ids[~is_ready], times[~is_ready])
        return ids[is_ready]

    def restore(self, oldest_first: np.ndarray, times: np.ndarray) -> None:
        newest = slice(-(self.limit or 0), None)
        self.clear()
        self._write(oldest_first[newest], times[newest])

    def _write(self, ids: np.ndarray, times: np.ndarray) -> None:
        slots, _ = self.add(ids)
        self.times.array[slots] = times
        self.times.array[ABSENT] = 0  # the slot of those that found no room
        self.end_step()


def as_ids(ids: np.ndarray) -> np.ndarray:
    """As an index takes them."""
    return np.ascontiguousarray(ids, INT64).reshape(-1)
