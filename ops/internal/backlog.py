"""The steps that a table's rows have missed."""

from __future__ import annotations

import gc
import mmap
import operator
import weakref
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, ClassVar

from symrt.ops.core.catch_up import CatchUp
from symrt.ops.core.elastic import Elastic, SizeValues
from symrt.ops.core.kernel import LARGE, Call, bind_step
from symrt.ops.core.sizes import Dimension
from symrt.ops.internal.catch_up import BLOCK, CATCH_UP
from symrt.storage.buffers import Buffer, Dense
from symrt.storage.device import Array, Device
from symrt.storage.dtypes import FLOAT64, INT32, INT64
from symrt.storage.guarded import Guarded, guard, is_any_viewed

_FEWEST_STEPS, _MOST_STEPS = 4 * BLOCK, BLOCK * BLOCK  # that the history has room for
_ROWS_A_STEP = 16  # on average, that are settled because the history is full, unless it has `_MOST_STEPS`
_SETTLED_AT_ONCE = 2**18  # rows
_HUGE_PAGE = 2**21 // INT32.itemsize  # stamps
_ZERO_OUT = operator.methodcaller("fill", 0)


def _new_stamps(count: int, device: Device) -> Array:
    """They are read at random, so many of them should lie on huge pages, which NumPy asks for only from 4 MiB."""
    if device.kind != "cpu" or count < _HUGE_PAGE // 2:
        return device.zeros((count,), INT32)
    room = device.zeros((count + 2 * _HUGE_PAGE,), INT32)
    return room[-(room.ctypes.data // INT32.itemsize) % _HUGE_PAGE :][:count]


def _commit(array: Array) -> None:
    """Write to each page now. Settling would anyway, and until then a step would wait for one with each new row."""
    array[:: mmap.PAGESIZE // array.itemsize] *= 1


class Backlog:
    """`arrays` are a weight and those of its states that `form` moves. It guards them, and ends their earlier backlogs.

    Whoever runs its instructions holds `lock`.
    """

    changes: ClassVar[int] = 0  # how many have begun or ended, so that nobody need look at their buffers while it stays

    def __init__(
        self, form: CatchUp, arrays: Sequence[Any], kept_row: int | None, lock: AbstractContextManager[Any]
    ) -> None:
        self.form, self.kept_row, self.lock = form, kept_row, lock
        self._arrays = list(map(weakref.ref, arrays))  # they hold this
        weight, self._device = arrays[0], arrays[0].device
        self._steps = 0  # `_steps` is at least the clock, which a GPU cannot be asked for
        self.room = min(max(weight.shape[0] // _ROWS_A_STEP, _FEWEST_STEPS), _MOST_STEPS)
        with self._device.current():
            self.clock = Dense(self._device.zeros((1,), INT32), self._device)
            self.history = Dense(self._device.zeros((BLOCK + self.room, form.entries), FLOAT64), self._device)
            if weight.index is None:
                self.stamps = Dense(_new_stamps(weight.shape[0], self._device), self._device)
            else:
                self.stamps = weight.index.new_array((), INT32, self._device, start=self.clock)
        for array in arrays:
            if array.backlog is not None:
                array.backlog.end()
            if not isinstance(array, Guarded):
                guard(array)
        self.memories: list[Dense] = [array.unguarded for array in arrays]
        self._viewable = self.memories if weight.index is None else []  # a growing table gives out only copies
        if self._device.kind == "cpu" and weight.index is None:
            for memory in (self.stamps, *self.memories[1:]):
                _commit(memory.flat)
        self._times_viewed = 0
        self._count = Dimension("rows", LARGE)
        self._rows = Elastic(SizeValues([self._count]), (self._count.size,), INT64, self._device).lent()
        self._run: Callable[[], object] | None = None
        for array in arrays:
            array.backlog = self
        Backlog.changes += 1

    def suits(self, form: CatchUp, arrays: Sequence[Buffer], kept_row: int | None) -> bool:
        return (form, list(arrays), kept_row) == (self.form, [one() for one in self._arrays], self.kept_row)

    @property
    def attrs(self) -> dict[str, Any]:
        """Of its instructions."""
        return {"form": self.form, "kept_row": -1 if self.kept_row is None else self.kept_row}

    @property
    def ledger(self) -> tuple[Dense, Dense, Dense]:
        """The inputs of its instructions that follow the rows."""
        return self.clock, self.history, self.stamps

    def expect_step(self) -> None:
        """Before a `_note_step`."""
        if self._steps >= self.room - 1:
            self.settle()
        self._steps += 1

    def after_step(self) -> bool:
        """After a `_note_step`, even one that failed. Returns whether every row had to follow, for a view's sake."""
        self._steps = self._steps or 1  # the step itself may have read the table whole
        if not is_any_viewed(self._viewable):
            return False
        self._times_viewed += 1
        if self._times_viewed == 2:  # by now a program has been linked again, and its earlier kernels are garbage
            gc.collect()
        self.settle()
        return True

    def catch_up(self, rows: Array) -> None:
        """Bring the rows at these places in memory up to date."""
        with self.lock:
            if self._steps and rows.size:
                with self._device.current():
                    self._catch_up(self._device.xp.ascontiguousarray(rows, INT64).reshape(-1))

    def _catch_up(self, rows: Array) -> None:
        sizes = self._rows.sizes
        sizes[self._count], self._rows.memory.array = len(rows), rows
        if self._run is None:
            inputs = [self._rows, *self.ledger, *self.memories]
            self._run = bind_step(
                Call(CATCH_UP, CATCH_UP.parse(self.attrs), None, inputs, (), self._device, sizes=sizes)
            )
        self._run()

    def settle(self) -> None:
        """Bring every row up to date, and start the history afresh."""
        if not self._steps:
            return
        with self.lock, self._device.current():
            height = len(self.stamps.flat) if self._steps else 0
            for first in range(0, height, _SETTLED_AT_ONCE):
                self._catch_up(self._device.xp.arange(first, min(first + _SETTLED_AT_ONCE, height), dtype=INT64))
            list(map(_ZERO_OUT, (self.stamps.flat, self.clock.flat)))  # in one call, which Ctrl-C cannot split
            self._steps = 0

    def end(self) -> None:
        """Settle for good."""
        with self.lock:
            self.settle()
            Backlog.changes += 1
            for reference in self._arrays:
                if (array := reference()) is not None and array.backlog is self:
                    array.backlog = None
