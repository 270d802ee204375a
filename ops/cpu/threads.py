"""A small pool of threads for range kernels.

A kernel computes each item of its range on its own, so the bits do not depend on who computes it. The caller always
works too, and does everything if the helpers are slow to come or are busy for another Python thread.
"""

from __future__ import annotations

import atexit
import os
import queue
import sys
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from symrt.ops.core.kernel import Step

MOST_THREADS = 8
SHARED_FROM = 100_000  # units of work, each about one element streamed: some 20 microseconds
_CHUNKS_PER_THREAD = 16
_NOTHING = np.zeros(1, np.int64)


def thread_count() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    setting = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return max(int(setting), 1) if setting.isdecimal() else min(cores, MOST_THREADS)


class _Pool:
    def __init__(self) -> None:
        self.size = thread_count()
        self.in_use = threading.Lock()
        self.announced = np.zeros(1, np.int64)  # the number of the latest job, which its kernel sets
        self.job: tuple[Any, ...] | None = None
        self.helpers: list[threading.Thread] = []
        self.asleep: list[None] = []
        self.alarms: queue.SimpleQueue[bool] = queue.SimpleQueue()

    def share(
        self, kernel: Callable[..., None], total: int, arguments: tuple[Any, ...], meanwhile: Step | None
    ) -> None:
        if len(self.helpers) < self.size - 1:
            self._start_helper()
        number, counters = self.announced.item() + 1, np.zeros(3, np.int64)
        chunk = -(-total // (self.size * _CHUNKS_PER_THREAD))
        self.job = kernel, counters, number, total, chunk, arguments
        while self.asleep:
            self.asleep.pop()
            self.alarms.put(True)
        try:
            if meanwhile:
                self.announced[0] = number
                meanwhile()
        finally:
            kernel(self.announced, counters, number, total, chunk, *arguments)

    def _start_helper(self) -> None:
        helper = threading.Thread(target=self._help, name="symrt-kernels", daemon=True)
        try:
            helper.start()
            self.helpers.append(helper)
        except RuntimeError:  # the system allows no more threads
            self.size = len(self.helpers) + 1

    def _help(self) -> None:
        while True:
            latest = 0
            while (job := self.job) and job[2] != latest:
                latest = job[2]
                job[0](self.announced, job[1], -latest, job[3], job[4], *job[5])
            self.asleep.append(None)
            if not self.alarms.get():
                return

    def stop(self) -> None:
        """No helper may be inside compiled code when the interpreter ends."""
        self.size = 1
        for _ in self.helpers:
            self.alarms.put(False)
        for helper in self.helpers:
            helper.join(1)


_pool = _Pool()


def run_range(
    kernel: Callable[..., None], total: int, work: int, *arguments: Any, meanwhile: Step | None = None
) -> None:
    """Run a range kernel over `range(total)`, on several threads if there is enough `work`.

    Only in that case the caller runs `meanwhile`, while the helpers make a start.
    """
    pool = _pool
    if work < SHARED_FROM or pool.size == 1 or total < 2 or not pool.in_use.acquire(False):
        kernel(_NOTHING, _NOTHING, 0, total, total or 1, *arguments)
        return
    try:
        pool.share(kernel, total, arguments, meanwhile)
    finally:
        pool.job = None
        pool.in_use.release()


def limit(count: int) -> None:
    """Use no more threads than this, as each of several ranks on one machine must."""
    _pool.size = min(_pool.size, count)


def _start_afresh() -> None:
    global _pool
    _pool = _Pool()


atexit.register(lambda: _pool.stop())
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_start_afresh)
