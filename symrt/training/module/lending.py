"""Showing a Module's values to an `epoch_end_callback`, which pays for a copy only of those that it keeps."""

from __future__ import annotations

import weakref
from collections.abc import Callable

from symrt.frontend.ndarray import NDArray
from symrt.storage.buffers import Buffer
from symrt.storage.writes import Reader
from symrt.training.arrays import Named
from symrt.training.callback import PeriodicSave
from symrt.training.module.interrupts import uninterrupted
from symrt.training.module.state import ModuleState


def call_with_values(callback: Callable[..., object], epoch: int, state: ModuleState) -> None:
    """The callback gets the module's own memory. An array that outlives the call then gets memory of its own."""
    if isinstance(callback, PeriodicSave):
        with state.lock:  # so that no other thread's step comes between two of the arrays
            callback(epoch, state.declaration.symbol, *state.parameters.gather(copy=False))
        return
    loan = _Loan(state)
    try:
        callback(epoch, state.declaration.symbol, *loan.lend())
    finally:
        loan.end()


class _Loan:
    """Where a write to the module's memory would not be enough, the callback gets a copy, and a write is passed on."""

    def __init__(self, state: ModuleState) -> None:
        self._state = state
        self._own: list[weakref.ref[NDArray]] = []
        self._copies: list[tuple[Reader, Buffer]] = []

    def lend(self) -> tuple[Named, Named]:
        with self._state.lock:
            arguments, auxiliary = self._state.parameters.gather(copy=False)
            return self._lend(arguments), self._lend(auxiliary)

    def _lend(self, arrays: Named) -> Named:
        parameters, lent = self._state.parameters, dict(arrays)
        for name, array in arrays.items():
            is_own = array is parameters.group.copies[name][0]
            if is_own and (parameters.is_sharded or parameters.may_write_in_place(name)):
                lent[name] = NDArray._wrap(array._buffer)
                self._own.append(weakref.ref(lent[name]))
            elif not parameters.is_sharded:  # one rank cannot set a value alone
                lent[name] = array.copy() if is_own else array
                self._copies.append((Reader({name: lent[name]._buffer}, [name]), lent[name]._buffer))
        return lent

    def end(self) -> None:
        with self._state.lock:
            for reader, buffer in self._copies:
                if name := reader.overwritten():
                    uninterrupted(self._state.parameters.assign, name, buffer)
            for reference in self._own:
                if (kept := reference()) is not None:
                    kept._buffer = kept.copy()._buffer
