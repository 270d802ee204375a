"""A worker's whole life: it compiles what its starter has ordered, in turn, and ends soon after the orders run out."""

from __future__ import annotations

import gc
import io
import os
import pickle
import time
from collections.abc import Iterator

from symrt.ops.cpu import cache

_LINGER = 2  # seconds. A model's next kernels are usually ordered within them, and starting again takes half of one
_BOOK = 0  # the standard input, whose position is the starter's


def work(starter: int) -> None:
    """Any error ends it. It makes no folder, so it does not bring back a cache that has been deleted."""
    gc.disable()
    for symbol, recipe, is_needed in _orders(starter):
        if not cache.has(symbol) and (is_needed or _is_alive(starter)):
            _fill(symbol, recipe)
    os._exit(0)  # tidying Numba away takes a tenth of a second


def _orders(starter: int) -> Iterator[tuple[str, cache.Recipe, bool]]:
    place, last_busy = 0, time.monotonic()
    while True:
        may_get_more = _is_alive(starter) and time.monotonic() < last_busy + _LINGER
        rest = io.BytesIO(os.pread(_BOOK, os.fstat(_BOOK).st_size - place, place))
        try:
            order = pickle.load(rest)
        except (EOFError, pickle.UnpicklingError):  # there is none, or it is being written
            if not may_get_more:
                return
            time.sleep(0.01)
            continue
        yield order
        place, last_busy = place + rest.tell(), time.monotonic()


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
