"""Work done on other threads, ahead of the caller.

`concurrent.futures` and `Thread.start` take and release locks in Python code, which Ctrl-C can cut short. These threads
use only the primitives that are written in C.
"""

from __future__ import annotations

import _thread
import atexit
import functools
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from queue import SimpleQueue
from typing import Any, TypeAlias

from symrt.ops.cpu.threads import thread_count

_MOST_THREADS = 8  # Each holds a chunk in memory, and more would only wait for the one that reads the file.
_SECONDS_AT_EXIT = 2  # A thread may be waiting on a pipe that nobody closes.
_END = object()

_Tasks: TypeAlias = "SimpleQueue[weakref.ref[BackgroundCall] | None]"
_running: dict[Any, _Tasks] = {}  # For each thread, a lock that it holds and its tasks.


class BackgroundCall:
    """A call that is made once, by the first thread that comes to it."""

    def __init__(self, work: Callable[[], Any]) -> None:
        self._work: Callable[[], Any] | None = work
        self._value: Any = None
        self._error: Exception | None = None
        self._turn, self._unfinished = threading.Lock(), threading.Lock()
        self._unfinished.acquire()

    def run(self, caught: Any = Exception) -> None:
        with self._turn:
            if self._work is not None:
                try:
                    self._value = self._work()
                except caught as error:
                    self._error = error
                self._work = None
                self._unfinished.release()

    def wait(self) -> None:
        with self._unfinished:
            pass

    def result(self) -> Any:
        """What the call returned or raised. If no thread has begun it, the caller makes it."""
        self.run()
        if self._error is not None:
            raise self._error
        return self._value


class Workers:
    """Threads that run tasks in the order given. They end when this object is dropped, and do not survive a fork.

    `submit` takes a weak reference. On a busy machine the caller makes many calls itself before a thread comes to them,
    and the queue must not keep their results.
    """

    def __init__(self, count: int) -> None:
        self._tasks: _Tasks = SimpleQueue()
        self.submit = self._tasks.put
        weakref.finalize(self, self._tasks.put, None)
        for _ in range(count):
            _thread.start_new_thread(_serve, (self._tasks,))


def _serve(tasks: _Tasks) -> None:
    with (alive := threading.Lock()):
        _running[alive] = tasks
        while (reference := tasks.get()) is not None:
            if (task := reference()) is not None:
                task.run(BaseException)
            del task
        tasks.put(None)  # For the next thread.
        del _running[alive]


@atexit.register
def _stop_threads() -> None:
    """A thread that is still inside compiled code when Python shuts down may abort the process."""
    for alive, tasks in _running.copy().items():
        tasks.put(None)
        alive.acquire(timeout=_SECONDS_AT_EXIT)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_running.clear)


def ahead(work: Callable[[Any], Any], items: Iterable[Any], most_threads: int = _MOST_THREADS) -> Iterator[Any]:
    """Like `map(work, items)`, with a few results prepared on other threads before they are asked for.

    The items are drawn one at a time and in order, and `work` runs on several at once. The first result is computed
    by the caller, so a short input starts no thread.
    """
    source = iter(items)

    def draw(previous: BackgroundCall | None) -> Any:
        return _END if previous is not None and previous.result() is _END else next(source, _END)

    def finish(drawn: BackgroundCall) -> Any:
        return _END if (item := drawn.result()) is _END else work(item)

    if (first := next(source, _END)) is _END:
        return
    yield work(first)
    del first
    drawn = BackgroundCall(functools.partial(draw, None))
    if drawn.result() is _END:
        return
    count = min(thread_count(), most_threads) if thread_count() > 1 else 0
    workers = Workers(count)
    pending: deque[BackgroundCall] = deque()
    while True:
        while len(pending) <= count:
            pending.append(BackgroundCall(functools.partial(finish, drawn)))
            if count:
                workers.submit(weakref.ref(pending[-1]))
            drawn = BackgroundCall(functools.partial(draw, drawn))
        if (result := pending.popleft().result()) is _END:
            return
        yield result
