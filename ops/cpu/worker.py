"""A worker's whole life: it compiles what its starter has ordered, and ends soon after the orders run out."""

from __future__ import annotations

import contextlib
import enum
import gc
import io
import os
import pickle
import time
from collections.abc import Iterator

from symrt.ops.cpu import cache

_LINGER = 2  # seconds. A model's next kernels are usually ordered within them, and starting again takes half of one
_BOOK = 0  # the standard input, whose position is the starter's


class Need(enum.IntEnum):
    """Why a kernel is ordered. The lower ones are compiled first."""

    WAITED_FOR = 0
    IN_CASE = 1  # it is dropped when the starter ends
    STOOD_IN_FOR = 2  # a reference does its work meanwhile


Order = tuple[Need, str, cache.Recipe]  # the second is the kernel's symbol


def work(starter: int) -> None:
    """Any error ends it. It makes no folder, so it does not bring back a cache that has been deleted."""
    gc.disable()
    for need, symbol, recipe in _orders(starter):
        if not cache.has(symbol) and (need != Need.IN_CASE or _is_alive(starter)):
            _fill(symbol, recipe)
    os._exit(0)  # tidying Numba away takes a tenth of a second


def _orders(starter: int) -> Iterator[Order]:
    """By their need, and then the oldest first."""
    left: list[Order] = []
    place, last_busy = 0, time.monotonic()
    while True:
        may_get_more = _is_alive(starter) and time.monotonic() < last_busy + _LINGER
        rest, first = io.BytesIO(os.pread(_BOOK, os.fstat(_BOOK).st_size - place, place)), place
        with contextlib.suppress(EOFError, pickle.UnpicklingError):  # there is no other, or it is being written
            while True:
                left.append(pickle.load(rest))
                place = first + rest.tell()
        if left:
            left.sort(key=lambda order: order[0])
            yield left.pop(0)
            last_busy = time.monotonic()
        elif may_get_more:
            time.sleep(0.01)
        else:
            return


def _is_alive(process: int) -> bool:
    try:
        os.kill(process, 0)
    except OSError:
        return False
    return True


def _fill(symbol: str, recipe: cache.Recipe) -> None:
    if cache.symbol_of(recipe) != symbol:
        raise RuntimeError("symrt's files have changed since the process that gave this order started")
    with cache.claim(symbol) as is_mine:
        if is_mine and not cache.has(symbol):
            cache.write(symbol, cache.build(recipe, symbol))
