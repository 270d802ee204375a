"""Which rank holds each row that a rank wants, for all its tables at once.

Of P ranks, rank r holds the rows r, r + P, r + 2P and so on, so ids in order of frequency load all ranks alike.
A row's place is its number within its shard.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from symrt.distributed.ranks import Ranks, Transfer
from symrt.distributed.stages import Run, Stages
from symrt.ops.core.kernel import LARGE
from symrt.storage.dtypes import INT32, INT64

NO_ROWS = np.zeros(0, INT64)


class RankLists(NamedTuple):
    """A stretch of `numbers` for each rank and table. `starts` and `counts` have a row for each rank."""

    numbers: np.ndarray
    starts: np.ndarray
    counts: np.ndarray

    def of(self, table: int) -> np.ndarray:
        """A table's numbers, rank after rank."""
        spans = zip(self.starts[:, table].tolist(), self.counts[:, table].tolist())
        return np.concatenate([self.numbers[start : start + count] for start, count in spans])

    def only(self, tables: Sequence[int]) -> RankLists:
        return RankLists(self.numbers, self.starts.take(tables, axis=1), self.counts.take(tables, axis=1))


class RowRequest(NamedTuple):
    """What a rank knows once all have said which rows they mean."""

    own: RankLists  # its own rows, as positions in its list for each table, by the rank that holds them
    asked: RankLists  # the places in its shards, by the rank that named them


def starts_of(counts: np.ndarray) -> np.ndarray:
    """Where each stretch starts, if they lie one after another."""
    return counts.cumsum().reshape(counts.shape) - counts


@functools.cache
def routing_kernel(name: str, real: np.dtype | None = None, index: np.dtype | None = None, **constants: Any) -> Any:
    from symrt.ops.cpu.jit import kernel

    return kernel("routing", name, real, index, **constants)


class Route:
    """A list of rows for each table, sorted by the ranks that hold them. Tables with the same list share the work.

    `note` has a row for each rank, which tells it what will come: how many places, and each table's stretch of them.
    """

    def __init__(self, rows: Sequence[np.ndarray], ranks: int, dtype: np.dtype, stages: Stages | None) -> None:
        lists = {id(one): one for one in rows}
        if stages and sum(map(len, lists.values())) >= LARGE:
            self.places, self.own = _sort_compiled(list(lists.values()), ranks, dtype, stages)
        else:
            self.places, self.own = _sort(list(lists.values()), ranks, dtype)
        self.lengths, self.firsts = self.own.counts.sum(axis=1), self.own.starts[:, :1]
        if len(lists) < len(rows):
            columns = {key: column for column, key in enumerate(lists)}
            self.own = self.own.only([columns[id(one)] for one in rows])
        self.note = np.concatenate([self.lengths[:, None], self.own.starts - self.firsts, self.own.counts], axis=1)

    def send(self, ranks: Ranks, notes: np.ndarray | None = None) -> RowRequest:
        """On all ranks together. `notes` has the row of each rank's `note` for this one, if they have come already."""
        notes, tables = ranks.transpose(self.note) if notes is None else notes, self.own.counts.shape[1]
        lengths = notes[:, 0]
        firsts = starts_of(lengths)
        places = np.empty(firsts[-1] + lengths[-1], self.places.dtype)
        outgoing = Transfer(self.places, self.lengths.tolist(), self.firsts[:, 0].tolist())
        ranks.exchange(outgoing, Transfer(places, lengths.tolist(), firsts.tolist()))
        starts, counts = notes[:, 1 : 1 + tables] + firsts[:, None], notes[:, 1 + tables : 1 + 2 * tables].copy()
        return RowRequest(self.own, RankLists(places, starts, counts))


def note_length(tables: int) -> int:
    return 1 + 2 * tables


def _sort(lists: Sequence[np.ndarray], ranks: int, dtype: np.dtype) -> tuple[np.ndarray, RankLists]:
    """The places, and the position of each in its list."""
    places, owners = np.divmod(np.concatenate(lists, dtype=INT64), ranks)
    cells = owners * len(lists) + np.repeat(np.arange(len(lists)), list(map(len, lists)))
    counts = np.bincount(cells, minlength=ranks * len(lists)).reshape(ranks, -1)
    order = cells.astype(np.min_scalar_type(counts.size)).argsort(kind="stable")  # small enough for a radix sort
    positions = np.concatenate([np.arange(len(one), dtype=INT32) for one in lists])
    return places[order].astype(dtype), RankLists(positions[order], starts_of(counts), counts)


def _sort_compiled(
    lists: Sequence[np.ndarray], ranks: int, dtype: np.dtype, stages: Stages
) -> tuple[np.ndarray, RankLists]:
    count = routing_kernel("count_owners", RANKS=ranks, COUNTERS=4 * ranks)
    sort = routing_kernel("sort_by_owner", None, dtype, RANKS=ranks)
    given = [(len(rows), np.ascontiguousarray(rows, INT64), len(lists), column) for column, rows in enumerate(lists)]
    counts = np.empty((ranks, len(lists)), INT64)
    stages([Run(count, 1, 2 * first[0], (*first, counts)) for first in given])
    starts, total = starts_of(counts), sum(map(len, lists))
    places, order = np.empty(total, dtype), np.empty(total, INT32)
    stages([Run(sort, 1, 6 * first[0], (*first, starts, places, order)) for first in given])
    return places, RankLists(order, starts, counts)
