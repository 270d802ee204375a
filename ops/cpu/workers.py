"""Compiles a model's first kernels on several cores. Numba holds the interpreter, so that takes other processes.

They only fill the cache, starting from the end of the list. This process starts from the front, and compiles whatever
it does not find there, so nothing depends on them.
"""

from __future__ import annotations

import contextlib
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Iterable

from symrt.ops.cpu.jit import Compiled, cache_folder, load
from symrt.ops.cpu.threads import pool

_KERNELS_EACH = 4  # starting a worker takes as long as compiling about three
_MOST_WORKERS = 5
_PROGRAM = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import work; work()"


def load_all(kernels: Iterable[Compiled]) -> None:
    missing = [kernel for kernel in dict.fromkeys(kernels) if not kernel.is_at_hand()]
    count = min(len(missing) // _KERNELS_EACH - 1, pool.size - 1, _MOST_WORKERS)
    if not os.path.basename(sys.executable or "").lower().startswith("python"):  # Python is embedded
        count = 0
    with contextlib.ExitStack() as workers:
        for number in range(count):
            with contextlib.suppress(OSError), tempfile.TemporaryFile() as orders:
                cache_folder().mkdir(parents=True, exist_ok=True, mode=0o700)
                pickle.dump([kernel.recipe for kernel in missing[::-1][number::count]], orders)
                orders.seek(0)
                command, nowhere = [sys.executable, "-P", "-c", _PROGRAM, *map(str, sys.path)], subprocess.DEVNULL
                worker = workers.enter_context(subprocess.Popen(command, stdin=orders, stdout=nowhere, stderr=nowhere))
                workers.callback(worker.kill)
        for kernel in missing:
            assert kernel.address


def work() -> None:
    for recipe in pickle.load(sys.stdin.buffer):
        load(recipe)
