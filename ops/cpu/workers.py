"""Has kernels compiled on other cores. Numba holds the interpreter, so that takes other processes.

Workers only fill the cache. A process that needs a kernel compiles it unless another has claimed it, so nothing depends
on them. Each holds one of a few seats, which all processes that use the cache share, so a crowd starts no more.
"""

from __future__ import annotations

import atexit
import contextlib
import json
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

from symrt.ops.cpu import cache
from symrt.ops.cpu.jit import Compiled, held_over_forks, kernel
from symrt.ops.cpu.threads import pool

_KERNELS_EACH = 4  # of Numba's. Starting a worker takes as long as compiling about three
_MOST_WORKERS = 5
# The packages are left empty, since importing them whole would double the time that a worker takes to start.
_PROGRAM = """
import json, sys, types
sys.path[:], packages, *arguments = json.loads(sys.argv[1])
for name, path in packages.items():
    sys.modules[name] = types.ModuleType(name)
    sys.modules[name].__path__ = path
from symrt.ops.cpu.worker import work
work(*arguments)
"""

_starting = held_over_forks()  # or a forked child would hold a seat or an order's lock for life
_running: list[subprocess.Popen[bytes]] = []
_has_failed = threading.Event()


def replay_loop() -> Compiled:
    return kernel("replay", "replay")


def missing_among(kernels: Iterable[Compiled]) -> list[Compiled]:
    return [one for one in dict.fromkeys(kernels) if not one.is_at_hand()]


def load_all(kernels: Iterable[Compiled]) -> None:
    """Workers start from the front, and this process, which starts sooner, from the end. So put the slowest there."""
    missing = missing_among(kernels)
    order_if_many(missing)
    for one in [one for one in reversed(missing) if not one.load(waits=False)]:
        one.load()


def order_if_many(missing: Sequence[Compiled]) -> None:
    """For a process that will soon wait for these kernels, and then compile those that are left."""
    if missing and pool.size > 1 and (_running or _workers_for(missing)):
        order(missing)


def order_in_case(kernels: Iterable[Compiled]) -> None:
    """Kernels that may never be needed. The orders that are left when this process ends are withdrawn."""
    missing = missing_among(kernels)
    order_if_many(missing)
    for one in missing:
        atexit.register(cache.withdraw, cache.orders_folder() / one.symbol)


def order(missing: Sequence[Compiled]) -> bool:
    """Returns at once, with whether a worker will compile these kernels."""
    is_embedded = not os.path.basename(sys.executable or "").lower().startswith("python")
    if is_embedded or _has_failed.is_set() or not cache.CAN_CLAIM:
        return False
    try:
        cache.make_folder()
        (folder := cache.orders_folder()).mkdir(exist_ok=True, mode=0o700)
        with _starting:
            for one in missing:
                _place(folder / one.symbol, pickle.dumps(one.recipe))
            for seat in range(max(min(_workers_for(missing), pool.size - 1, _MOST_WORKERS), 1)):
                _start_if_free(folder / f".seat{seat}")
    except (OSError, RuntimeError):  # the cache cannot be written, or the system allows no more processes or threads
        return False
    return True


def _workers_for(missing: Sequence[Compiled]) -> int:
    return sum(one.is_of_numba for one in missing) // _KERNELS_EACH


def _place(path: Path, content: bytes) -> None:
    with contextlib.suppress(FileExistsError, FileNotFoundError), open(path, "xb") as stream:
        if cache.try_to_lock(stream):
            stream.write(content)
            stream.flush()
            os.utime(path, ns=(time.time_ns(),) * 2)  # a file's own clock is too coarse to keep their order


def _start_if_free(seat_path: Path) -> None:
    with open(seat_path, "ab") as seat:
        if not cache.try_to_lock(seat):
            return
        packages = {name: list(map(os.path.abspath, sys.modules[name].__path__)) for name in ("symrt", "symrt.ops")}
        settings = json.dumps([list(map(os.path.abspath, sys.path)), packages, str(seat_path.parent), os.getpid()])
        variables = os.environ | {"SYMRT_CACHE_DIR": str(cache.cache_folder()), "OPENBLAS_NUM_THREADS": "1"}
        nowhere = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        command = [sys.executable, "-P", "-c", _PROGRAM, settings]
        worker = subprocess.Popen(command, cwd=os.sep, env=variables, pass_fds=[seat.fileno()], **nowhere)  # type: ignore[call-overload]
    _running.append(worker)
    threading.Thread(target=_see_off, args=(worker,), name="symrt compiler", daemon=True).start()


def _see_off(worker: subprocess.Popen[bytes]) -> None:
    if worker.wait() not in (0, -signal.SIGINT):  # Ctrl-C in a notebook reaches it too
        _has_failed.set()
    _running.remove(worker)


def _disown() -> None:
    for worker in _running:
        worker.returncode = 0  # or Python warns that it is still running
    _running.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown)
