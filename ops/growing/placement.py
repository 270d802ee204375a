"""Where a table's rows are. symrt/distributed/tables.py has the placement over ranks."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import numpy as np

from symrt.storage.buffers import RowBlock, host_rows

T = TypeVar("T")


class Placement:
    """All in this process. In general, id `i` is with the holder `i % size`, at the *place* `i // size`."""

    is_here = True
    rank, size = 0, 1
    fetcher: Any  # gives a program the rows that are not here: see symrt/distributed/fetching.py

    # On all the holders together

    def meet(self) -> None:
        """Wait for the other holders."""

    def share(self, value: T) -> list[T]:
        """Each holder's value."""
        return [value]

    def attempt(self, work: Callable[[], T]) -> T:
        """Do some work of this holder's own. If it raises on any, this raises on all."""
        return work()

    def deliver(self, blocks: Iterable[RowBlock], like: Any) -> Iterator[RowBlock]:
        """The places and the values of this holder's rows, among the blocks of an array that all holders give."""
        return iter(blocks)

    # From any one holder

    def read(self, table: Any, ids: np.ndarray) -> np.ndarray:
        """The rows of a flat list of ids."""
        return host_rows(table.rows, ids)

    def ask(self, table: Any, question: Callable[..., T], *arguments: Any) -> list[T]:
        """What `question(index, *arguments)` gives for each holder's index. A question must be picklable."""
        return [question(table.index, *arguments)]


HERE = Placement()


class Undecided(Placement):
    """Of a table that has no rows yet, because it may be spread over `size` ranks."""

    is_here = False

    def __init__(self, size: int) -> None:
        self.size = size
