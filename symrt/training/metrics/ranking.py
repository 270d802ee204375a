"""Metrics of the first k items of each user's ranking."""

from __future__ import annotations

from typing import Any

import numpy as np

from symrt.data.batch import whole_number
from symrt.frontend.foreign import is_sparse_matrix
from symrt.storage.errors import MXNetIndexError, MXNetValueError
from symrt.training.metrics.base import Names, alias, register, to_numpy
from symrt.training.metrics.tally import ScoredRows, Tally, has_nan

_IDS_ARE_INTEGERS = "A ranking must have an integer dtype; floats are read as a score for each item"


class _AtK(Tally):
    """A mean, over the rows that have a relevant item, of what the ranking gained over what there was to gain."""

    def __init__(self, k: int, name: str, output_names: Names, label_names: Names) -> None:
        self.k = whole_number("k", k)
        super().__init__(f"{name}@{self.k}", output_names, label_names, k=self.k)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"name": self.name.removesuffix(f"@{self.k}")}

    def _joins_batches(self, rank: int) -> bool:
        return False

    def _rows_of(self, label: Any, pred: Any, weight: Any = None) -> ScoredRows:
        """Each row's two numbers stand in for its label and prediction, so that sparse labels are never made dense."""
        pred, weight = to_numpy(pred), None if weight is None else to_numpy(weight)
        if getattr(label, "stype", None) == "csr":
            label = label.asscipy()
        label = label.tocsr() if is_sparse_matrix(label) else to_numpy(label)
        if pred.ndim != 2 or label.ndim > 2 or label.shape[:1] != pred.shape[:1]:
            raise MXNetValueError(f"{self.name} needs a row for each user, but got {label.shape} and {pred.shape}")
        if not len(pred) or has_nan(pred) or has_nan(label.data if is_sparse_matrix(label) else label):
            return ScoredRows(np.ones(len(pred)), np.full(len(pred), np.nan))
        relevant = self._relevance(label, pred)
        gains = _gains_by_score if pred.dtype.kind == "f" else _gains_by_ranking
        return ScoredRows(self._possible(relevant), self._gained(gains(relevant, pred, self.k)), weight)

    def _relevance(self, label: Any, pred: np.ndarray) -> Any:
        """What each item is worth to each user, as a CSR matrix."""
        import scipy.sparse

        are_scores = pred.dtype.kind == "f"
        if label.ndim == 1 or label.shape[1] == 1:
            ids = to_numpy(label).astype(np.int64).ravel()
            width = pred.shape[1] if are_scores else max(ids.max(), int(pred.max(initial=0))) + 1
            if ids.max() >= width:
                raise MXNetIndexError(f"a label is {ids.max()}, but there are {width} scores. {_IDS_ARE_INTEGERS}")
            (rows,) = np.nonzero(ids >= 0)
            label = scipy.sparse.coo_array((np.ones(len(rows)), (rows, ids[rows])), shape=(len(ids), width))
        relevant = scipy.sparse.csr_array(label if is_sparse_matrix(label) else label.astype(float), copy=True)
        relevant.sum_duplicates()
        relevant, width = relevant.astype(np.float64).maximum(0), relevant.shape[1]
        relevant.eliminate_zeros()
        if not are_scores and pred.max(initial=-1) >= width:
            raise MXNetIndexError(f"the ranking has item {pred.max()}, but the labels have {width} columns")
        if are_scores and pred.shape[1] != width:
            raise MXNetValueError(
                f"the labels have {width} items, but there are {pred.shape[1]} scores. {_IDS_ARE_INTEGERS}"
            )
        return relevant

    def _measure(self, rows: ScoredRows) -> tuple[float, float]:
        weights = rows.weights_for(len(rows.label))
        counted = (rows.label > 0) * (1.0 if weights is None else weights)
        return float((counted * rows.pred / np.where(rows.label > 0, rows.label, 1)).sum()), float(counted.sum())

    def _gained(self, gains: np.ndarray) -> np.ndarray:
        """What each row earns, from the relevance of the item at each of its places."""
        raise NotImplementedError

    def _possible(self, relevant: Any) -> np.ndarray:
        """What each row's earnings are divided by."""
        raise NotImplementedError


def _gains_by_ranking(relevant: Any, ranking: np.ndarray, k: int) -> np.ndarray:
    """The relevance at each of the first k places. Padding and repeats gain nothing."""
    ranking = ranking[:, :k].astype(np.int64)
    rows, places = np.nonzero((ranking >= 0) & _is_first_in_row(ranking))
    gains = np.zeros(ranking.shape)
    if len(rows):
        gains[rows, places] = relevant[rows, ranking[rows, places]]
    return gains


def _gains_by_score(relevant: Any, scores: np.ndarray, k: int) -> np.ndarray:
    """The relevance that is expected at each of the first k places, if items with equal scores come in any order."""
    k = min(k, scores.shape[1])
    best = np.sort(np.partition(scores, -k)[:, -k:])[:, ::-1]
    # Number each row's runs of equal scores. Only the last run can reach beyond the first k.
    starts = np.ones(best.shape, bool)
    starts[:, 1:] = best[:, 1:] != best[:, :-1]
    runs = starts.cumsum().reshape(best.shape) - 1
    sizes = np.bincount(runs.ravel())
    sizes[runs[:, -1]] = (scores == best[:, -1:]).sum(axis=1)
    rows, columns = np.nonzero(scores > best[:, -1:])
    order = np.lexsort((-scores[rows, columns], rows))
    rows, columns, places = rows[order], columns[order], np.arange(len(rows)) - rows.searchsorted(rows)
    totals = np.zeros(len(sizes))
    if len(rows):
        totals += np.bincount(runs[rows, places], relevant[rows, columns], len(sizes))
    stored = relevant.tocoo()
    is_in_last = scores[stored.row, stored.col] == best[stored.row, -1]
    totals[runs[:, -1]] = np.bincount(stored.row, stored.data * is_in_last, len(scores))
    return (totals / sizes)[runs]


def _is_first_in_row(ranking: np.ndarray) -> np.ndarray:
    order, is_first = ranking.argsort(kind="stable"), np.ones(ranking.shape, bool)
    np.put_along_axis(is_first, order[:, 1:], np.diff(np.take_along_axis(ranking, order, 1)) != 0, 1)
    return is_first


def _discounts(places: np.ndarray) -> np.ndarray:
    return 1 / np.log2(places + 2)


@register
@alias("recall_at_k")
class RecallAtK(_AtK):
    """The share of a user's relevant items that are among the first `k`, averaged over the users who have any.

    Labels are a matrix of users by items, sparse or dense, that is above 0 where an item is relevant. Or they are one
    item's number for each user. Predictions are integers that rank items, best first, or a float score for every item.
    Items with equal scores get the mean over all their orders.

    Parameters
    ----------
    k : int
        How many of the first places count.
    name : str
        What the value is called in logs and results.
    output_names, label_names : list of str, optional
        The outputs and the labels of a module that it reads. Given both, they are paired in order.
    """

    def __init__(
        self, k: int = 10, name: str = "recall", output_names: Names = None, label_names: Names = None
    ) -> None:
        super().__init__(k, name, output_names, label_names)

    def _relevance(self, label: Any, pred: np.ndarray) -> Any:
        return super()._relevance(label, pred).sign()

    def _gained(self, gains: np.ndarray) -> np.ndarray:
        return gains.sum(axis=1)

    def _possible(self, relevant: Any) -> np.ndarray:
        return np.diff(relevant.indptr)


@register
@alias("ndcg_at_k", "ndcg")
class NDCGAtK(_AtK):
    """The sum of relevance / log2(1 + place) over the first `k` places, as a share of the best ranking's sum.

    It takes the same labels and predictions as `RecallAtK`, and likewise leaves out users with no relevant item.

    Parameters
    ----------
    k : int
        How many of the first places count.
    name : str
        What the value is called in logs and results.
    output_names, label_names : list of str, optional
        The outputs and the labels of a module that it reads. Given both, they are paired in order.
    """

    def __init__(self, k: int = 10, name: str = "ndcg", output_names: Names = None, label_names: Names = None) -> None:
        super().__init__(k, name, output_names, label_names)

    def _gained(self, gains: np.ndarray) -> np.ndarray:
        return gains @ _discounts(np.arange(gains.shape[1]))

    def _possible(self, relevant: Any) -> np.ndarray:
        rows = np.repeat(np.arange(relevant.shape[0]), np.diff(relevant.indptr))
        gains, places = relevant.data[np.lexsort((-relevant.data, rows))], np.arange(len(rows)) - relevant.indptr[rows]
        return np.bincount(rows, gains * _discounts(places) * (places < self.k), relevant.shape[0])
