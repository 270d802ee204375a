"""A launch: a compiled CPU kernel, its arguments and its range, as data that one native loop replays."""

from __future__ import annotations

import array
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from symrt.ops.core.sizes import Dimension, Size
from symrt.storage.buffers import Buffer


class Parts(NamedTuple):
    """How many parts of at least `least` items a size has, from 1 to `most`.

    It depends on the size alone, so sums that are taken part by part have the same bits with any number of threads.
    """

    size: Any
    least: int
    most: int = 64
    times: int = 1  # a factor, for a range with several items in each part


class Count:
    """A number that a step in Python sets for the launches after it."""

    def __init__(self) -> None:
        self.word = array.array("q", [0])


@dataclass(eq=False, slots=True)
class Launch:
    """`kernel` is run on pieces of `range(over)`, on any threads, so no item may depend on another.

    An array argument is a dense buffer, a flat NumPy array that only this launch uses, or the `Dimension` that the
    kernel sets. An int may also be a `Size`, `Parts` or a `Count`. Kernels never ask a buffer for its length.
    """

    kernel: Any
    arguments: Sequence[Any]
    writes: Sequence[Buffer | Dimension]
    over: Any = 1
    work: Any = 0  # about how many elements it streams
    # If `over` is a multiple of some array's rows: those rows, and the buffers of which a row's items touch only that
    # row. Launches that meet only in such buffers run back to back on a tile of rows, while it is in the cache.
    rows: Any = None
    by_row: Sequence[Buffer] = ()
    layout: Buffer | None = None  # a grouping's: the kernel's range is its parts, each a stretch of `rows`
    # Called if the kernel returns anything but 0, once its stage is over. It raises, or mends the result.
    on_failure: Callable[[], object] | None = None
    # An instruction's launches that write one buffer each write their own part, unless the later one is `in_turn`.
    in_turn: bool = field(default=False, kw_only=True)


@dataclass(eq=False)
class Chain:
    """Launches that run one after another on each tile of `rows`. Without rows there is one launch."""

    rows: Any = None
    layout: Buffer | None = None
    launches: list[Launch] = field(default_factory=list)


def rows_of(launch: Launch) -> Any:
    """The rows by which a launch can be tiled, if there are any, and enough of them."""
    rows, over = launch.rows, launch.over
    if type(rows) is not Size:
        return (
            rows if rows and type(over) is int and (rows >= 32 or launch.layout) and over and not over % rows else None
        )
    if launch.layout or over == rows:
        return rows
    ratio = type(over) is Size and len(rows.terms) == 1 and over.terms.keys() == rows.terms.keys()
    return rows if ratio and sum(over.terms.values()) % sum(rows.terms.values()) == 0 else None
