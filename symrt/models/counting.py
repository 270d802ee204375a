"""Summaries of a column that is read part by part. Each takes bounded memory."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from symrt.data.columns import Column
from symrt.data.hashing import keys_of

_MERGED_ROWS = 1 << 15


class ValueCounter:
    """Counts values by their keys. When there are too many to hold, the rarest are forgotten."""

    def __init__(self, most: int, min_count: int) -> None:
        self._most, self._min_count, self.rows = most, min_count, 0
        self._keys, self._counts, self._texts = np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0, object)
        self._waiting: list[Column] = []
        self.spellings: dict[str, str] = {}  # the other ways in which values were written

    def add(self, column: Column) -> None:
        self._waiting.append(column)
        self.rows += len(column)
        self.spellings.update(itertools.islice(column.spellings.items(), max(self._most - len(self.spellings), 0)))
        if sum(map(len, self._waiting)) >= _MERGED_ROWS:
            self._merge()

    def distinct(self) -> int:
        self._merge()
        return len(self._keys)

    def frequent(self) -> tuple[list[str], np.ndarray, np.ndarray]:
        """The text, the keys and the counts of the values to keep, the most frequent first."""
        self._merge()
        order = np.argsort(-self._counts, kind="stable")[: self._most]
        kept = order[self._counts[order] >= self._min_count]
        return self._texts[kept].tolist(), self._keys[kept], self._counts[kept]

    def _merge(self) -> None:
        columns, self._waiting = [column for column in self._waiting if len(column)], []
        if not columns:
            return
        all_keys = np.concatenate([keys_of(column) for column in columns])
        order = all_keys.argsort()  # np.unique would sort stably, which takes several times as long.
        firsts = np.flatnonzero(np.diff(all_keys[order], prepend=-1))
        keys, rows, counts = all_keys[order[firsts]], order[firsts], np.diff(firsts, append=len(order))
        places = self._keys.searchsorted(keys)
        is_new = np.append(self._keys, -1)[places] != keys
        fillers: Any = keys[is_new], 0, None
        self._keys, self._counts, self._texts = (
            np.insert(array, places[is_new], filler)
            for array, filler in zip((self._keys, self._counts, self._texts), fillers)
        )
        places = self._keys.searchsorted(keys)
        before = self._counts[places]
        self._counts[places] += counts
        # Text is made only for the values that have just become frequent enough.
        is_due = (before < self._min_count) & (before + counts >= self._min_count)
        for column in columns:
            is_here = is_due & (rows >= 0) & (rows < len(column))
            self._texts[places[is_here]] = column.take(rows[is_here]).spelled()
            rows = rows - len(column)
        if len(self._keys) > 2 * self._most:
            kept = np.sort(np.argsort(-self._counts, kind="stable")[: self._most])
            self._keys, self._counts, self._texts = self._keys[kept], self._counts[kept], self._texts[kept]


class NumberSample:
    """Each number has the same chance to be among `numbers`, however the column is cut into parts."""

    _SIZE = 1 << 16

    def __init__(self) -> None:
        self.numbers, self._lots, self._rng = np.zeros(0), np.zeros(0), np.random.default_rng(0)
        self._limit = 1.0  # It halves whenever the sample is full.

    def add(self, numbers: np.ndarray) -> None:
        lots = self._rng.random(len(numbers))
        is_drawn = lots < self._limit
        self.numbers, self._lots = np.append(self.numbers, numbers[is_drawn]), np.append(self._lots, lots[is_drawn])
        while len(self.numbers) > self._SIZE:
            self._limit /= 2
            is_kept = self._lots < self._limit
            self.numbers, self._lots = self.numbers[is_kept], self._lots[is_kept]


class DistinctSample:
    """The distinct texts with the smallest keys. They are a fair sample, whatever the order of the rows."""

    _SIZE = 512

    def __init__(self) -> None:
        self._texts: dict[int, str] = {}
        self._limit = 2**63 - 1

    @property
    def texts(self) -> list[str]:
        return list(self._texts.values())

    @property
    def estimated_count(self) -> float:
        """How many distinct texts there are in all."""
        return len(self._texts) * 2**63 / self._limit

    def add(self, column: Column) -> None:
        keys = keys_of(column)
        rows = np.flatnonzero(keys < self._limit)
        keys, firsts = (part[: self._SIZE] for part in np.unique(keys[rows], return_index=True))
        is_new = np.array([key not in self._texts for key in keys.tolist()], bool)
        if not is_new.any():
            return
        self._texts.update(zip(keys[is_new].tolist(), column.take(rows[firsts[is_new]]).spelled()))
        if len(self._texts) >= self._SIZE:
            self._texts = dict(sorted(self._texts.items())[: self._SIZE])
            self._limit = max(self._texts)
