"""What the labels have been for each id and for some pairs of ids, as inputs of a network."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

PAIR_FACTOR = 2**31  # A key is the first id times this, plus the second. A single id is paired with itself.
LOG_SCALE = 3.0  # It brings the logarithms of counts near the other inputs.
IS_FRESH = "means_are_fresh"  # the input that is 1 for the rows which may train the layers that read the means
_FOLDS = 32
_MOST_FIELDS, _MOST_PAIRS = 16, 12
_MOST_KEYS = 2**21
_MANY_ALIKE = 8  # Among this many rows with the same ids, one label hardly shows.
_ROW_FACTOR = 0x1E3779B97F4A7C15
_SAMPLE_KEYS = 2**21  # The pairs are chosen on as many rows as have this many keys.


@dataclass(frozen=True)
class Totals:
    """A row of `sums` for each of the ascending `keys`, and a last row of zeros for every other key."""

    keys: np.ndarray
    sums: np.ndarray

    @classmethod
    def empty(cls, width: int) -> Self:
        return cls(np.zeros(0, np.int64), np.zeros((1, width), np.float32))

    def of(self, keys: np.ndarray) -> np.ndarray:
        places = self.keys.searchsorted(keys)
        is_known = self.keys.take(places, mode="clip") == keys if len(self.keys) else np.zeros(keys.shape, bool)
        return self.sums.take(np.where(is_known, places, -1), axis=0)

    def plus(self, keys: np.ndarray, sums: np.ndarray) -> Self:
        """If there are too many keys, those with the least in the first column are forgotten."""
        keys, sums = np.append(self.keys, keys), np.vstack([self.sums[:-1], sums])
        order = keys.argsort(kind="stable")  # Most come in ascending runs, which this sort only merges.
        keys = keys[order]
        firsts = np.flatnonzero(np.append(True, keys[1:] != keys[:-1]))
        keys, sums = keys[firsts], np.add.reduceat(sums[order], firsts)
        if len(keys) > _MOST_KEYS:
            heaviest = np.sort(np.argpartition(-sums[:, 0], _MOST_KEYS)[:_MOST_KEYS])
            keys, sums = keys[heaviest], sums[heaviest]
        return replace(self, keys=keys, sums=np.vstack([sums, self.sums[-1:]], dtype=np.float32))


@dataclass(frozen=True)
class LabelMeans:
    """Each row of `pairs` names two columns of `ids`.

    For each pair of ids, `totals` has its rows' weight, and the weighted sums of their *targets*: labels, scaled to a
    mean of 0 and a spread of 1. For each whole row of ids, `rows` has a count, and then the same.
    """

    pairs: np.ndarray
    totals: Totals
    rows: Totals

    @classmethod
    def chosen_on(cls, ids: np.ndarray, targets: np.ndarray) -> Self:
        """With no totals yet: for the columns that have most values, and the pairs of them that tell most."""
        variety = np.array([len(np.unique(column)) for column in ids[: _SAMPLE_KEYS // _MOST_FIELDS].T])
        fields = sorted(np.argsort(-variety, kind="stable")[:_MOST_FIELDS].tolist())
        singles, pairs = [(field, field) for field in fields], list(itertools.combinations(fields, 2))
        if len(pairs) > _MOST_PAIRS:
            rows = _SAMPLE_KEYS // len(pairs)
            gains = _gains(ids[:rows], targets[:rows], fields, pairs)
            pairs = sorted(pairs, key=lambda pair: -gains[pair])[:_MOST_PAIRS]
        return cls(np.array(singles + pairs), Totals.empty(1 + targets.shape[1]), Totals.empty(2 + targets.shape[1]))

    @property
    def width(self) -> int:
        return len(self.pairs) * (self.totals.sums.shape[1] + 1)

    def inputs(self, ids: np.ndarray) -> np.ndarray:
        """For rows whose labels are not among the totals."""
        return _inputs(self.totals.of(_keys(ids, *self.pairs.T))).reshape(len(ids), self.width)

    def after(
        self, ids: np.ndarray, targets: np.ndarray, weights: np.ndarray, first_ids: np.ndarray | None = None
    ) -> tuple[Self, dict[str, np.ndarray]]:
        """The means with these rows too, which must be in random order, and the inputs to train on the rows with.

        A row must not see its own label. Nor should it see all but its own, since a network that has learned the whole
        total could subtract. So the rows are dealt into folds, and each sees the earlier rows and the other folds.

        Rows that may have been given before come with `first_ids`, which they would have had before vocabularies grew.
        One that is like earlier rows does not see them, and is not counted again, unless there are many such.
        Either way its means still depend on what may be its own label, so the layers that read them must not learn
        from it.
        """
        own = np.column_stack([np.ones(len(ids)), weights, targets * weights[:, None]])
        row_keys, twins, first_twins = _row_keys(ids), np.zeros_like(own), np.zeros_like(own)
        if first_ids is not None:
            twins, first_twins = self.rows.of(row_keys), self.rows.of(_row_keys(first_ids))
            first_twins[(first_ids == ids).all(axis=1)] = 0
            own[(twins[:, 0] > 0) & (twins[:, 0] < _MANY_ALIKE)] = 0
        twin, first_twin = _hidden(twins), _hidden(first_twins)
        is_as_first = ids == (ids if first_ids is None else first_ids)
        inputs, keys, sums = np.empty((len(ids), len(self.pairs), own.shape[1]), np.float32), [], []
        for place, (first, second) in enumerate(self.pairs):
            distinct, places, added, of_other_folds = _tallied(_keys(ids, first, second), own[:, 1:])
            earlier = self.totals.of(distinct)[places] - twin
            earlier -= first_twin * (is_as_first[:, first] & is_as_first[:, second])[:, None]
            inputs[:, place] = _inputs(np.where(earlier[:, :1] > 0, earlier, 0) + of_other_folds)
            keys.append(distinct)
            sums.append(added)
        totals, rows = self.totals.plus(np.concatenate(keys), np.vstack(sums)), self.rows.plus(row_keys, own)
        is_fresh = (twins[:, :1] + first_twins[:, :1] == 0).astype(np.float32)
        means = replace(self, totals=totals, rows=rows)
        return means, {"means": inputs.reshape(len(ids), self.width), IS_FRESH: is_fresh}

    def to_state(self) -> dict[str, Any]:
        return {"pairs": self.pairs, "totals": vars(self.totals), "rows": vars(self.rows)}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return cls(state["pairs"], Totals(**state["totals"]), Totals(**state["rows"]))


def _hidden(twins: np.ndarray) -> np.ndarray:
    """A row may be any earlier one with its ids. So it sees none of a few, and of many all but an average one."""
    counts = twins[:, :1]
    return twins[:, 1:] / np.where(counts < _MANY_ALIKE, 1, counts)


def _row_keys(ids: np.ndarray) -> np.ndarray:
    keys = np.zeros(len(ids), np.int64)
    for column in ids.T:
        keys = keys * _ROW_FACTOR + column
    return keys


def _keys(ids: np.ndarray, first: int | np.ndarray, second: int | np.ndarray) -> np.ndarray:
    """Those of 63-bit ids wrap around, and in practice still never meet."""
    return ids[:, first].astype(np.int64) * PAIR_FACTOR + ids[:, second]


def _inputs(totals: np.ndarray) -> np.ndarray:
    """The means, drawn towards 0 as if by one more row, and two measures of how many rows they rest on."""
    count = totals[..., :1] + 1
    return np.concatenate([totals[..., 1:] / count, 2 / count - 1, np.log(count) / LOG_SCALE - 1], axis=-1)


def _sums(places: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.column_stack([np.bincount(places, column) for column in values.T])


def _tallied(keys: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, ...]:
    """The distinct keys, each row's place among them, their sums, and each row's sum over the other folds."""
    distinct, places = np.unique(keys, return_inverse=True)
    _, cells = np.unique(places * _FOLDS + np.arange(len(keys)) % _FOLDS, return_inverse=True)
    sums = _sums(places, values)
    return distinct, places, sums, sums[places] - _sums(cells, values)[cells]


def _gains(
    ids: np.ndarray, targets: np.ndarray, fields: list[int], pairs: list[tuple[int, int]]
) -> dict[tuple[int, int], float]:
    """For each pair, how much squared error its inputs remove, in a linear fit that has those of its two columns."""
    own = np.column_stack([np.ones(len(ids)), targets])

    def inputs_of(first: int, second: int) -> np.ndarray:
        places = np.unique(_keys(ids, first, second), return_inverse=True)[1]
        return _inputs(_sums(places, own)[places] - own)

    def explained(x: np.ndarray) -> float:
        products = x.T @ targets
        return float((products * np.linalg.solve(x.T @ x + np.eye(x.shape[1]), products)).sum())

    singles, gains = {field: inputs_of(field, field) for field in fields}, {}
    for first, second in pairs:
        known = np.hstack([own[:, :1], singles[first], singles[second]])
        gains[first, second] = explained(np.hstack([known, inputs_of(first, second)])) - explained(known)
    return gains
