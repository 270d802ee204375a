"""The locks of Modules. A fork waits for them, so that a child never inherits half a step."""

from __future__ import annotations

import os
import threading
import weakref

_PATIENCE = 1.0  # seconds

_locks: weakref.WeakSet[threading.RLock] = weakref.WeakSet()
_registry = threading.RLock()
_held: list[threading.RLock] = []


def new_lock() -> threading.RLock:
    with _registry:
        _locks.add(lock := threading.RLock())
    return lock


def _take_all() -> None:
    # The thread that has one lock may be waiting for another, so they are given back whenever one cannot be had.
    while True:
        _registry.acquire()
        _held.append(_registry)
        for lock in list(_locks):
            if not lock.acquire(timeout=_PATIENCE):
                break
            _held.append(lock)
        else:
            return
        _release_all()
        with lock:
            pass


def _release_all() -> None:
    # If Ctrl-C ended the wait, some other thread's fork may have the list.
    with _registry:
        while _held:
            _held.pop().release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_take_all, after_in_parent=_release_all, after_in_child=_release_all)
