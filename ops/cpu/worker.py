"""A worker's whole life: it fills the orders in the cache, the oldest first, and ends soon after they run out."""

from __future__ import annotations

import contextlib
import gc
import os
import pickle
import time
from pathlib import Path

from symrt.ops.cpu import cache

_LINGER = 2  # seconds. A model's next kernels are usually ordered within them, and starting again takes half of one


def work(orders: str, parent: int) -> None:
    """Any error ends it, which tells its parent to start no more."""
    gc.disable()
    folder, last_busy = Path(orders), time.monotonic()
    while True:
        if any(map(_fill, _oldest_first(folder))):
            last_busy = time.monotonic()
        elif os.getppid() != parent or time.monotonic() > last_busy + _LINGER:
            os._exit(0)  # tidying Numba away takes a tenth of a second
        else:
            time.sleep(0.01)


def _oldest_first(folder: Path) -> list[Path]:
    times = {}
    for order in folder.glob("[!.]*"):
        with contextlib.suppress(FileNotFoundError):
            times[order] = order.stat().st_mtime_ns
    return sorted(times, key=times.__getitem__)


def _fill(order: Path) -> bool:
    with cache.claim(order) as content:
        if not (isinstance(content, bytes) and content) or cache.has(order.name):
            return False
        recipe = pickle.loads(content)  # whoever can write it can also write machine code beside it
        if cache.symbol_of(recipe) != order.name:
            raise RuntimeError("symrt's files have changed since the process that gave this order started")
        cache.write(order.name, cache.build(recipe, order.name))
    return True
