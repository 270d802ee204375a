"""The pool of threads that share launches. They live in kernels/replay.py, and never return to Python.

A kernel computes each item of its range on its own, so the bits do not depend on who computes it.
"""

from __future__ import annotations

import array
import contextlib
import ctypes
import math
import os
import threading
from pathlib import Path
from typing import Any

from symrt.ops.cpu import records
from symrt.ops.cpu.jit import WORD, kernel


def cpu_quota(root: Path = Path("/")) -> float:
    """How many cores' time this process's control groups allow, as in a container."""
    quota, groups = math.inf, root / "sys/fs/cgroup"
    with contextlib.suppress(OSError, ValueError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if controllers and "cpu" not in controllers.split(","):
                continue
            files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
            # Version 1 may list the controllers in another order than the name of their folder has them.
            mounts = [one for one in groups.iterdir() if "cpu" in one.name.split(",")] if controllers else [groups]
            own = Path(name.lstrip("/"))
            for folder in (mount / part for mount in mounts for part in (own, *own.parents)):
                with contextlib.suppress(OSError, ValueError):  # no limit is written as "max", or as -1
                    allowed, period = map(int, " ".join((folder / file).read_text() for file in files).split())
                    quota = min(quota, allowed / period) if allowed > 0 < period else quota
    return quota


def thread_count() -> int:
    """$OMP_NUM_THREADS, or one thread for each core that this process may use."""
    setting = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if setting.isdecimal():
        return max(int(setting), 1)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(int(min(cores, cpu_quota())), 1)


def _python_function(name: str, result: type | None, *parameters: type) -> Any:
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


_allocate = _python_function("PyMem_RawCalloc", ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t)
_new_lock = _python_function("PyThread_allocate_lock", ctypes.c_void_p)
_acquire = _python_function("PyThread_acquire_lock", ctypes.c_int, ctypes.c_void_p, ctypes.c_int)
_release = _python_function("PyThread_release_lock", None, ctypes.c_void_p)


class Pool:
    def __init__(self) -> None:
        self.size = thread_count()
        self.address = array.array("q", [0])  # launch tables read it here, and so follow it after a fork
        self.renew()

    def renew(self) -> None:
        """Start with no helpers, as a forked child must. The memory is never freed, because helpers never end."""
        length = records.SEATS + self.size * records.SEAT_BYTES
        memory = _allocate(length + records.SEAT_BYTES, 1)
        self.address[0] = memory + -memory % records.SEAT_BYTES
        self._words = (ctypes.c_int64 * (length // WORD)).from_address(self.address[0])
        self._words[records.SIZE // WORD] = 1
        for field, function in ((records.ACQUIRE, _acquire), (records.RELEASE, _release)):
            self._words[field // WORD] = ctypes.cast(function, ctypes.c_void_p).value or 0
        self.is_started, self._starting, self._seated = False, threading.Lock(), 1

    def start(self) -> None:
        serve = kernel("replay", "replay").run
        with self._starting:
            while self._seated < self.size:
                number, lock = self._seated, _new_lock()
                _acquire(lock, 1)
                self._words[(records.SEATS + number * records.SEAT_BYTES + records.LOCK) // WORD] = lock
                self._seated += 1
                helper = threading.Thread(target=serve, args=(0, number, self.address[0]), name="symrt", daemon=True)
                try:
                    helper.start()
                except RuntimeError:  # the system allows no more threads
                    self.size = number
            self._words[records.SIZE // WORD], self.is_started = self.size, True

    def limit(self, count: int) -> None:
        """Use no more threads than this, as each of several ranks on one machine must."""
        self.size = min(self.size, count)
        self._words[records.SIZE // WORD] = min(self.size, self._seated)


pool = Pool()
limit = pool.limit
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=pool.renew)
