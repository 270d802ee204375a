"""Has kernels compiled on other cores. Numba holds the interpreter, so that takes other processes.

Workers only fill the cache. A process that needs a kernel compiles it unless another has claimed it, so nothing depends
on them. Each holds one of a few seats, which all processes that use the cache share, so a crowd starts no more.

A recipe is code, so a worker takes them only from the process that started it, through a file that has no name. Unlike
a pipe, that never blocks the writer. A worker is not that process's child, which the program's `os.wait()` would get.
"""

from __future__ import annotations

import collections
import json
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import BinaryIO

from symrt.ops.cpu import cache
from symrt.ops.cpu.jit import Compiled, held_over_forks, kernel
from symrt.ops.cpu.threads import pool
from symrt.ops.cpu.worker import Need

_KERNELS_EACH = 4  # of Numba's. Starting a worker takes as long as compiling about three
_MOST_WORKERS = 5
_MOST_TRIES = 3  # to start workers for one kernel. They may be killed, or be unable to run or to write at all
# Its starter waits for the fork, so `site` comes later. Importing the packages whole would double the time to start.
_PROGRAM = """
import os
if os.fork():
    os._exit(0)
import json, site, sys, types
site.main()
sys.path[:], packages, starter = json.loads(sys.argv[1])
for name, path in packages.items():
    sys.modules[name] = types.ModuleType(name)
    sys.modules[name].__path__ = path
from symrt.ops.cpu.worker import work
work(starter)
"""

_starting = held_over_forks()  # or a forked child would hold a seat for life
_books: dict[Path, _OrderBook] = {}  # of the worker that this process last started in each seat
_tries = collections.Counter[str]()  # by symbol


class _OrderBook:
    """A worker's input. This process appends to it."""

    def __init__(self) -> None:
        with tempfile.TemporaryFile(dir=cache.cache_folder()) as stream:
            self.descriptor = os.dup(stream.fileno())
        self._ordered: set[tuple[str, Need]] = set()

    def add(self, kernels: Sequence[Compiled], need: Need) -> None:
        for one in kernels:
            if (one.symbol, need) not in self._ordered:
                os.write(self.descriptor, pickle.dumps((need, one.symbol, one.recipe)))
                self._ordered.add((one.symbol, need))


def replay_loop() -> Compiled:
    return kernel("replay", "replay")


def missing_among(kernels: Iterable[Compiled]) -> list[Compiled]:
    return [one for one in dict.fromkeys(kernels) if not one.is_at_hand()]


def load_all(kernels: Iterable[Compiled]) -> None:
    """Workers start from the front, and this process, which starts sooner, from the end. So put the slowest there."""
    missing = _numba_first(missing_among(kernels))
    order_if_many(missing)
    for one in [one for one in reversed(missing) if not one.load(waits=False)]:
        one.load()


def _numba_first(kernels: Iterable[Compiled]) -> list[Compiled]:
    """Those go to the workers, so that this process may not have to import Numba at all."""
    return sorted(kernels, key=lambda one: not one.is_of_numba)


def order_if_many(missing: Sequence[Compiled], need: Need = Need.WAITED_FOR) -> None:
    """For a process that will soon wait for these kernels, and then compile those that are left."""
    if pool.size > 1 and (_books or _workers_for(missing)):
        order(_numba_first(missing), need)


def order_in_case(kernels: Iterable[Compiled]) -> None:
    """Kernels that may never be needed. Those that are left when this process ends are not compiled."""
    order_if_many(missing_among(kernels), Need.IN_CASE)


def order(missing: Sequence[Compiled], need: Need = Need.STOOD_IN_FOR) -> bool:
    """Returns at once, with whether these kernels may come. While others hold the seats, it must be called again.

    Kernels too few to repay a worker's start go only to those that are running, unless a reference stands in for them.
    """
    is_embedded = not os.path.basename(sys.executable or "").lower().startswith("python")
    if not missing or is_embedded or not cache.CAN_CLAIM:
        return False
    count = max(min(_workers_for(missing), pool.size - 1, _MOST_WORKERS), int(need == Need.STOOD_IN_FOR))
    try:
        cache.make_folder()
        with _starting:
            for book in _books.values():
                book.add(missing, need)
            return _fill_seats(count, missing, need)
    except OSError:  # the cache cannot be written, or the system allows no more processes
        return False


def _workers_for(missing: Sequence[Compiled]) -> int:
    return sum(one.is_of_numba for one in missing) // _KERNELS_EACH


def _fill_seats(count: int, missing: Sequence[Compiled], need: Need) -> bool:
    """False if no more workers are to be tried."""
    symbols, has_started = {one.symbol for one in missing}, False
    for number in range(count):
        with open(path := cache.cache_folder() / f".seat{number}", "ab") as seat:
            if not cache.try_to_lock(seat):
                continue
            if not has_started:
                _tries.update(symbols)
            if max(_tries[symbol] for symbol in symbols) > _MOST_TRIES:
                return False
            if path in _books:
                os.close(_books.pop(path).descriptor)
            _books[path], has_started = _OrderBook(), True
            _books[path].add(missing, need)
            _start(seat, _books[path])
    return True


def _start(seat: BinaryIO, book: _OrderBook) -> None:
    packages = {name: list(map(os.path.abspath, sys.modules[name].__path__)) for name in ("symrt", "symrt.ops")}
    settings = json.dumps([list(map(os.path.abspath, sys.path)), packages, os.getpid()])
    subprocess.call(
        [sys.executable, "-P", "-S", "-c", _PROGRAM, settings],
        stdin=book.descriptor,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        cwd=os.sep,
        env=os.environ | {"SYMRT_CACHE_DIR": str(cache.cache_folder()), "OPENBLAS_NUM_THREADS": "1"},
        pass_fds=[seat.fileno()],
    )


def _close_books() -> None:
    while _books:
        os.close(_books.popitem()[1].descriptor)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_close_books)
