"""Threads that take turns at one executor, whose outputs each forward pass overwrites."""

from __future__ import annotations

import functools
import threading
import weakref
from collections.abc import Sequence
from typing import Any

from symrt.frontend.ndarray import NDArray
from symrt.storage.buffers import Buffer
from symrt.storage.errors import MXNetError

_STORED: Any = vars(NDArray)["_buffer"]  # the slot itself


class Turns:
    """`overtaken` has the threads whose latest forward pass was followed by another thread's."""

    def __init__(self, outputs: Sequence[NDArray]) -> None:
        self.lock, self.overtaken = threading.RLock(), weakref.WeakSet[threading.Thread]()
        self._latest: threading.Thread | None = None
        self._unguarded = [weakref.ref(output) for output in outputs]

    def take(self) -> None:
        """Call this under the lock, before a forward pass."""
        thread = threading.current_thread()
        if thread is self._latest:
            return
        if self._latest is not None:
            self.overtaken.add(self._latest)
            while self._unguarded:  # only now, so that one thread pays nothing for reading them
                if (output := self._unguarded.pop()()) is not None:
                    output._turns, output.__class__ = self, _guarded(type(output))  # type: ignore[arg-type]
        self.overtaken.discard(thread)
        self._latest = thread

    def check(self) -> None:
        if threading.current_thread() in self.overtaken:
            raise MXNetError(
                "another thread has run forward on this executor since this one did, and has overwritten its results. "
                "Give each thread its own executor, or hold a lock until the results are copied"
            )


@functools.cache
def _guarded(kind: type[NDArray]) -> type[NDArray]:
    """The class of an output that an overtaken thread cannot read."""

    def read(output: NDArray) -> Buffer:
        output._turns.check()
        return _STORED.__get__(output)

    members = {"__slots__": (), "__module__": kind.__module__, "_buffer": property(read, _STORED.__set__)}
    return type(kind.__name__, (kind,), members)
