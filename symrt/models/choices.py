"""Which users chose which items, how strongly, and when last."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

_HALF_LIFE_IN_A_HISTORY = 5  # choices
_HALF_LIFE_OF_A_TREND = 0.05  # of all choices


class Choices(NamedTuple):
    matrix: Any  # CSR and sorted, of users by items, with each pair's weight
    times: np.ndarray | None  # one for each entry

    @classmethod
    def of_events(
        cls, users: np.ndarray, items: np.ndarray, weights: np.ndarray, times: np.ndarray | None, shape: tuple[int, int]
    ) -> Choices:
        """A pair has the largest weight of its events and the latest time. So an event may be given twice."""
        (rows,) = weights.nonzero()
        keys = users[rows].astype(np.int64) * shape[1] + items[rows]
        order = keys.argsort(kind="stable")
        rows, starts = rows[order], np.flatnonzero(np.diff(keys[order], prepend=-1))
        indptr = users[rows[starts]].searchsorted(np.arange(shape[0] + 1))
        matrix = scipy.sparse.csr_array(
            (np.maximum.reduceat(weights[rows], starts), items[rows[starts]], indptr), shape
        )
        return cls(matrix, None if times is None else np.maximum.reduceat(times[rows], starts))

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.matrix.indptr)

    @property
    def owners(self) -> np.ndarray:
        """The user of each entry."""
        return np.arange(self.matrix.shape[0]).repeat(self.lengths)

    def moved(self, user_places: np.ndarray, item_places: np.ndarray, shape: tuple[int, int]) -> Choices:
        """Among more users and items."""
        users, items = user_places[self.owners], item_places[self.matrix.indices]
        return self.of_events(users, items, self.matrix.data, self.times, shape)

    def joined(self, others: Choices) -> Choices:
        both = [(one.owners, one.matrix.indices, one.matrix.data) for one in (self, others)]
        users, items, weights = map(np.concatenate, zip(*both))
        times = None if self.times is None else np.concatenate([self.times, others._times])
        return self.of_events(users, items, weights, times, self.matrix.shape)

    def where(self, is_kept: np.ndarray) -> Choices:
        """Some of the entries."""
        return self.of_events(
            self.owners, self.matrix.indices, self.matrix.data * is_kept, self.times, self.matrix.shape
        )

    def is_among(self, others: Choices) -> np.ndarray:
        """For each entry, whether the others have that pair."""
        ours, theirs = (one.owners * self.matrix.shape[1] + one.matrix.indices for one in (self, others))
        return np.isin(ours, theirs, assume_unique=True)

    def of_users(self, rows: np.ndarray) -> Choices:
        """A row for each of these users, which is empty for a place of -1."""
        ends = self.matrix.indptr[rows + 1]
        lengths = np.where(rows < 0, 0, ends - self.matrix.indptr[rows])
        indptr = np.concatenate([[0], lengths.cumsum()])
        entries = np.arange(indptr[-1]) + (ends - indptr[1:]).repeat(lengths)
        parts = self.matrix.data[entries], self.matrix.indices[entries], indptr
        matrix = scipy.sparse.csr_array(parts, (len(rows), self.matrix.shape[1]))
        return Choices(matrix, None if self.times is None else self.times[entries])

    def recent(self) -> Any:
        """The matrix, with each weight lowered by the number of that user's later choices."""
        ranks = np.unique(self._times, return_inverse=True)[1]
        keys = self.owners * len(ranks) + ranks
        later = self.matrix.indptr[1:][self.owners] - np.sort(keys).searchsorted(keys, "right")
        matrix = self.matrix.copy()
        matrix.data *= 0.5 ** (later / _HALF_LIFE_IN_A_HISTORY)
        return matrix

    def counts(self) -> np.ndarray:
        """Each item's total weight, in units of the mean weight."""
        return self._totals(self.matrix.data)

    def recent_counts(self) -> np.ndarray:
        """The same, with each weight lowered by the share of all choices that came later."""
        later = 1 - np.sort(self._times).searchsorted(self._times, "right") / self.matrix.nnz
        return self._totals(self.matrix.data * 0.5 ** (later / _HALF_LIFE_OF_A_TREND))

    @property
    def _times(self) -> np.ndarray:
        assert self.times is not None
        return self.times

    def _totals(self, weights: np.ndarray) -> np.ndarray:
        return np.bincount(self.matrix.indices, weights, self.matrix.shape[1]) / self.matrix.data.mean(dtype=float)
