"""The kernels of a `CatchUp`. ops/internal/catch_up.py describes their arrays, `block` and the `least` values."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from symrt.ops.cpu import simd
from symrt.ops.cpu.generator import evaluate, read_constants
from symrt.ops.cpu.traced import Mutable, Pointer, Span, Traced, loop, when

if TYPE_CHECKING:
    from symrt.ops.cpu.generated import Formula

_LISTED, _STAMPS_AHEAD, _ROWS_AHEAD = 1024, 64, 16  # ids


def catch_up(
    start: Traced,
    stop: Traced,
    parts: Traced,
    count: Traced,
    ids: Pointer,
    kept: Traced,
    clock: Pointer,
    history: Pointer,
    stamps: Pointer,
    factor_constants: list[Any],
    constants: list[Any],
    width: Traced,
    arrays: list[Pointer],
    *,
    factors: Formula,
    results: Formula,
    entries: int,
    block: int,
    least: float,
    lanes: int,
    exact: bool,
) -> None:
    """The range is of `parts`, among which rows are dealt by a hash. So only one thread meets a row, however often.

    It lists some rows that are behind, with no branch, finds their factors, and then moves them while it fetches the
    later ones. That last loop waits for memory, so the shorter it is, the more rows are on their way at once.
    """
    whole, size, now = Span(lanes, lanes), lanes if exact else width, clock[0]
    factor_numbers, numbers = read_constants(factors, factor_constants), read_constants(results, constants, lanes)
    rows, times, spare = simd.on_stack(ids, _LISTED), simd.on_stack(stamps, _LISTED), simd.on_stack(stamps, 1)
    found = [simd.on_stack(arrays[0], _LISTED) for _ in factors.results]
    spare[0] = now

    def list_rows(first: Traced) -> Traced:
        listed = Mutable(0)
        for i in loop(first, simd.minimum(first + _LISTED, count)):
            row = ids[i]
            simd.prefetch(stamps, ids[simd.minimum(i + _STAMPS_AHEAD, count - 1)], Span(1, 1))
            part = ((row >> 4) * 40503 & 65535) * parts >> 16  # the stamps of a cache line stay together
            stamp = simd.where((start <= part) & (part < stop) & (row != kept), simd.shifted(stamps, row), spare)
            since = stamp[0]
            stamp[0], rows[listed], times[listed] = now, row, since
            listed += since != now
            simd.prefetch(history, (block + since) * entries, Span(entries, 8))
        return listed

    def find_factors(i: Traced) -> None:
        places = block + times[i], times[i] // block
        products = [history[place * entries + entry] for place in places for entry in range(entries)]
        for own, factor in zip(found, evaluate(factors, products, factor_numbers)):
            own[i] = _unless_tiny(factor, least)

    def fetch(i: Traced) -> None:
        begin = rows[i] * size
        for left in loop(0, size, lanes):
            for array in arrays:
                simd.prefetch(array, begin + left, Span(size - left, lanes))

    def move(i: Traced) -> None:
        begin, of_row = rows[i] * size, [simd.full(own, own[i], whole) for own in found]
        for left in loop(0, size, lanes):
            part = Span(size - left, lanes)
            old = [simd.load(array, begin + left, part) for array in arrays]
            for array, result in zip(arrays, evaluate(results, old + of_row, numbers)):
                simd.store(array, begin + left, result, part)

    first_behind = Mutable(count)  # before an update, usually none is
    for i in loop(0, first_behind):
        with when(stamps[ids[i]] != now):
            first_behind.set(i)
    for first in loop(first_behind, count, _LISTED):
        listed = list_rows(first)
        for i in loop(0, listed):
            find_factors(i)
        for i in loop(0, simd.minimum(listed, _ROWS_AHEAD)):
            fetch(i)
        for i in loop(0, listed):
            fetch(simd.minimum(i + _ROWS_AHEAD, listed - 1))
            move(i)


def note_step(
    start: Traced,
    stop: Traced,
    count: Traced,
    ids: Pointer,
    clock: Pointer,
    history: Pointer,
    stamps: Pointer,
    constants: list[Any],
    settings: Pointer,
    *,
    advanced: Formula,
    identity: tuple[float, ...],
    block: int,
    least: float,
) -> None:
    numbers, rates = read_constants(advanced, constants), [settings[0], settings[1]]
    now, entries = clock[0], len(identity)
    current = now // block
    for place in (current, block + now):
        for entry, value in enumerate(identity):
            history[place * entries + entry] = value
    for begin, end in ((0, current), (block + current * block, block + now + 1)):
        for place in loop(begin, end):
            product = [history[place * entries + entry] for entry in range(entries)]
            for entry, result in enumerate(evaluate(advanced, product + rates, numbers)):
                history[place * entries + entry] = _unless_tiny(result, least)
    for i in loop(0, count):
        stamps[ids[i]] = now + 1
    clock[0] = now + 1


def _unless_tiny(value: Traced, least: float) -> Traced:
    return simd.where(simd.absolute(value) > least, value, 0.0)
