"""Showing a Module's values to an `epoch_end_callback`, which pays for a copy only of those that it keeps."""

from __future__ import annotations

import weakref
from collections.abc import Callable

from symrt.frontend.ndarray import NDArray
from symrt.training.arrays import Named
from symrt.training.callback import PeriodicSave
from symrt.training.module.state import ModuleState


def call_with_values(callback: Callable[..., object], epoch: int, state: ModuleState) -> None:
    """The callback gets the module's own memory. An array that outlives the call then gets memory of its own."""
    if isinstance(callback, PeriodicSave):
        with state.lock:  # so that no other thread's step comes between two of the arrays
            callback(epoch, state.declaration.symbol, *state.parameters.gather(copy=False))
        return
    lent: list[weakref.ref[NDArray]] = []
    try:
        callback(epoch, state.declaration.symbol, *_lend(state, lent))
    finally:
        with state.lock:
            for reference in lent:
                if (kept := reference()) is not None:
                    kept._buffer = kept.copy()._buffer


def _lend(state: ModuleState, lent: list[weakref.ref[NDArray]]) -> tuple[Named, Named]:
    with state.lock:
        values = state.parameters.gather(copy=False)
        for arrays in values:
            for name, array in arrays.items():
                if array is state.group.copies[name][0]:
                    arrays[name] = NDArray._wrap(array._buffer)
                    lent.append(weakref.ref(arrays[name]))
    return values
