"""Metrics of class predictions and probabilities."""

from __future__ import annotations

import math
from collections import Counter
from typing import Any

import numpy as np

from symrt.storage.errors import MXNetIndexError, MXNetValueError
from symrt.training.metrics.base import Names, alias, check_average, check_label_shapes, register
from symrt.training.metrics.tally import ANY_LABEL, KeptRows, ScoredRows, Tally

_LEAST_PROBABILITY = 1e-10  # in a perplexity, as in MXNet


def _class_ids(label: np.ndarray) -> np.ndarray:
    """Labels that number the columns of the predictions."""
    with np.errstate(invalid="ignore"):
        ids = label.astype(np.int64).ravel()
    if (is_bad := (ids != label.ravel()) | (ids < 0)).any():
        raise MXNetValueError(
            f"a label is {label.ravel()[is_bad][0]:g}, but classes are whole numbers from 0. "
            "To leave rows out, give them a sample_weight of 0"
        )
    return ids


def _rounded(values: np.ndarray, role: str) -> np.ndarray:
    """Classes, of which one between 0 and 1 is the probability of class 1."""
    if values.dtype.kind != "f":
        return values.astype(np.int64)
    classes = np.rint(values)
    if (is_bad := (classes != values) & ((values < 0) | (values > 1))).any():
        raise MXNetValueError(
            f"a {role} is {values[is_bad][0]:g}, which is neither a class nor a probability. "
            "For real values, use a metric such as 'mse'"
        )
    return classes


def _is_one_column(label: np.ndarray, pred: np.ndarray) -> bool:
    return pred.size == label.size and (pred.shape == label.shape or pred.shape[:1] == label.shape[:1])


def _as_classes(label: np.ndarray, pred: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The true and the predicted classes, where each prediction is a class, or else the probability of class 1."""
    label, pred = label.ravel(), pred.ravel()
    if label.min() == -1 and ((pred > 0) & (pred < 1)).any():
        label = _from_signs(label)
    return _rounded(label, "label"), _rounded(pred, "prediction")


def _with_all_classes(label: np.ndarray, pred: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One column is the probability of class 1 in a binary model, so the column of class 0 is added."""
    if not _is_one_column(label, pred):
        return label, pred
    label, score = _binary(label, pred)
    _check_probabilities("a single column", score)
    return label > 0.5, np.stack([1 - score.astype(np.float64), score], axis=1)


def _check_probabilities(reader: str, score: np.ndarray) -> None:
    if score.min() < 0 or score.max() > 1:
        raise MXNetValueError(f"{reader} needs probabilities, but got {score.min()} to {score.max()}")


def _probability_of_label(label: np.ndarray, pred: np.ndarray) -> np.ndarray:
    """Each row's entry at its label."""
    ids = _class_ids(label)
    check_label_shapes(ids, pred)
    if ids.max() >= pred.shape[1]:
        raise MXNetIndexError(f"labels run from {ids.min()} to {ids.max()}, but there are {pred.shape[1]} classes")
    chosen = pred[np.arange(len(ids)), ids].astype(np.float64)
    _check_probabilities("a cross-entropy", chosen)
    return chosen


def _binary(label: np.ndarray, pred: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Flat labels, with -1 read as 0, and the scores of class 1: the second of two columns, or the only one."""
    if pred.shape[-1:] == (2,) and pred.size == 2 * label.size:
        pred = pred[..., 1]
    if pred.size != label.size:
        raise MXNetValueError(f"expected one or two scores per label, got labels {label.shape} and scores {pred.shape}")
    if label.min() < -1 or label.max() > 1:
        raise MXNetValueError(f"binary labels are 0 (or -1) and 1, but these run from {label.min()} to {label.max()}")
    return (_from_signs(label) if label.min() < 0 else label).ravel(), pred.ravel()


def _from_signs(label: np.ndarray) -> np.ndarray:
    """Labels of -1 and 1 as 0 and 1. Beside any other label, -1 may well mean that a label is missing."""
    if (others := label[np.abs(label) != 1]).size:
        raise MXNetValueError(
            f"binary labels are from 0 to 1, or else -1 and 1, but these have {label.min():g} and {others[0]:g}. "
            "To leave rows out, give them a sample_weight of 0"
        )
    return np.maximum(label, 0)


def _without(rows: ScoredRows, ignored: float | None) -> ScoredRows:
    """Give the rows with one label no weight."""
    if ignored is None or not (is_ignored := rows.label == ignored).any():
        return rows
    weights = rows.weights_for(is_ignored.size)
    weights = ~is_ignored if weights is None else np.where(is_ignored, 0, weights.reshape(is_ignored.shape))
    return rows._replace(label=np.where(is_ignored, ANY_LABEL, rows.label), weight=weights)


def _one_softmax_a_row(rows: ScoredRows, axis: int) -> ScoredRows:
    """A softmax's output as (rows, classes), and its labels as a class or the probabilities for each of those rows."""
    label, pred = rows.label, np.moveaxis(rows.pred, axis, -1)
    if label.shape == rows.pred.shape:
        label = np.moveaxis(label, axis, -1).reshape(-1, pred.shape[-1])
        return rows._replace(label=label, pred=pred.reshape(label.shape))
    if label.size == len(rows.pred):  # the classes are all the other axes
        pred = rows.pred.reshape(label.size, -1)
    return rows._replace(label=label.ravel(), pred=pred.reshape(-1, pred.shape[-1]))


class _OfClasses(Tally):
    """It reads the labels as the output layer that trains on them does."""

    _has_minus_one = False
    _other_label: float | None = None  # the first that was neither -1 nor 1

    def _measure(self, rows: ScoredRows) -> tuple[Any, float]:
        if rows.class_axis is not None:
            rows = _one_softmax_a_row(rows, rows.class_axis)
            if rows.label.ndim == 2:
                return self._of_probabilities(rows)
        rows = _without(rows, rows.ignored)
        measured = self._of_classes(rows)
        if rows.pred.size <= 2 * rows.label.size:
            self._check_signs(rows)
        return measured

    def reset(self) -> None:
        super().reset()
        self._has_minus_one, self._other_label = False, None

    def _check_signs(self, rows: ScoredRows) -> None:
        """Binary labels that mix -1 with 0 are refused, whichever batches they are in."""
        label = rows.label
        if self._other_label is None and (others := label[np.abs(label) != 1]).size:
            self._other_label = float(others[0])
        if label.min() == -1 and getattr(self, "ignore_label", None) != -1:
            self._has_minus_one |= bool((rows.pred != np.rint(rows.pred)).any())  # else the predictions are classes
        if self._has_minus_one and self._other_label is not None:
            _from_signs(np.array([-1, self._other_label]))

    def _of_classes(self, rows: ScoredRows) -> tuple[Any, float]:
        """The total and the count."""
        raise NotImplementedError

    def _of_probabilities(self, rows: ScoredRows) -> tuple[Any, float]:
        """The same, for a label with a probability for each class."""
        return self._of_classes(rows._replace(label=rows.label.argmax(1)))


@register
@alias("acc")
class Accuracy(_OfClasses):
    """The share of rows whose largest score along `axis` is at the label.

    One prediction for each label is a class or, between 0 and 1, the probability of class 1.

    Parameters
    ----------
    axis : int
        The predictions' axis of classes. A module takes a SoftmaxOutput's own.
    name : str
        What the value is called in logs and results.
    output_names, label_names : list of str, optional
        The outputs and the labels of a module that it reads. Given both, they are paired in order.
    """

    _measures_on_gpu = True

    def __init__(
        self, axis: int = 1, name: str = "accuracy", output_names: Names = None, label_names: Names = None
    ) -> None:
        super().__init__(name, output_names, label_names, axis=axis)
        self.axis = axis

    def _of_classes(self, rows: ScoredRows) -> tuple[float, float]:
        label, pred = rows.label, rows.pred
        if _is_one_column(label, pred):
            return rows.total(np.equal(*_as_classes(label, pred)))
        axis = self.axis if rows.class_axis is None else 1
        if not -pred.ndim <= axis < pred.ndim:
            raise MXNetValueError(f"predictions of shape {pred.shape} have no axis {axis}")
        return rows.total(np.equal(*check_label_shapes(_class_ids(label), pred.argmax(axis).ravel())))


@register
@alias("top_k_accuracy", "top_k_acc")
class TopKAccuracy(_OfClasses):
    """The share of rows whose label is among the `top_k` largest scores. Tied scores share their places.

    Parameters
    ----------
    top_k : int
        How many of the largest scores count.
    name : str
        What the value is called in logs and results.
    output_names, label_names : list of str, optional
        The outputs and the labels of a module that it reads. Given both, they are paired in order.
    """

    def __init__(
        self, top_k: int = 1, name: str = "top_k_accuracy", output_names: Names = None, label_names: Names = None
    ) -> None:
        if top_k < 1:
            raise MXNetValueError(f"top_k must be at least 1, got {top_k}")
        super().__init__(f"{name}_{top_k}", output_names, label_names, top_k=top_k)
        self.top_k = top_k

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"name": self.name.removesuffix(f"_{self.top_k}")}

    def _of_classes(self, rows: ScoredRows) -> tuple[float, float]:
        label, pred = _with_all_classes(rows.label, rows.pred)
        if pred.ndim != 2:
            raise MXNetValueError(f"{self.name} needs scores of shape (rows, classes), got {pred.shape}")
        ids, _ = check_label_shapes(_class_ids(label), pred)
        own = pred[np.arange(len(ids)), np.minimum(ids, pred.shape[1] - 1), None]
        chances = (self.top_k - (pred > own).sum(axis=1)) / (pred == own).sum(axis=1)
        return rows.total(chances.clip(0, 1) * (ids < pred.shape[1]))


@register
@alias("ce")
class CrossEntropy(_OfClasses):
    """The mean of -log(p + eps), where p is the probability predicted for the label.

    Parameters
    ----------
    eps : float
        Added to each probability, so that one of 0 has a finite logarithm.
    name : str
        What the value is called in logs and results.
    output_names, label_names : list of str, optional
        The outputs and the labels of a module that it reads. Given both, they are paired in order.
    """

    _measures_on_gpu = True

    def __init__(
        self, eps: float = 1e-12, name: str = "cross-entropy", output_names: Names = None, label_names: Names = None
    ) -> None:
        super().__init__(name, output_names, label_names, eps=eps)
        self.eps = eps

    def _of_classes(self, rows: ScoredRows) -> tuple[float, float]:
        return rows.total(-np.log(_probability_of_label(*_with_all_classes(rows.label, rows.pred)) + self.eps))

    def _of_probabilities(self, rows: ScoredRows) -> tuple[float, float]:
        return rows.total(-(rows.label * np.log(rows.pred.astype(np.float64) + self.eps)).sum(1))


@register
@alias("nll_loss")
class NegativeLogLikelihood(CrossEntropy):
    """`CrossEntropy` under another name.

    Parameters
    ----------
    eps : float
        Added to each probability, so that one of 0 has a finite logarithm.
    name : str
        What the value is called in logs and results.
    output_names, label_names : list of str, optional
        The outputs and the labels of a module that it reads. Given both, they are paired in order.
    """

    def __init__(
        self, eps: float = 1e-12, name: str = "nll-loss", output_names: Names = None, label_names: Names = None
    ) -> None:
        super().__init__(eps, name, output_names, label_names)


@register
class Perplexity(_OfClasses):
    """The exponential of the mean cross-entropy.

    Parameters
    ----------
    ignore_label : int or None
        The label of the positions that are left out.
    axis : int
        The predictions' axis of classes. A module takes a SoftmaxOutput's own.
    name : str
        What the value is called in logs and results.
    output_names, label_names : list of str, optional
        The outputs and the labels of a module that it reads. Given both, they are paired in order.
    """

    def __init__(
        self,
        ignore_label: int | None,
        axis: int = -1,
        name: str = "perplexity",
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        other_axis = {} if axis == -1 else {"axis": axis}
        super().__init__(name, output_names, label_names, ignore_label=ignore_label, **other_axis)
        self.ignore_label = ignore_label
        self.axis = axis

    def _of_classes(self, rows: ScoredRows) -> tuple[float, float]:
        rows = _without(rows, self.ignore_label)
        label, pred = rows.label, rows.pred
        if _is_one_column(label, pred):
            label, pred = _with_all_classes(label, pred)
        elif rows.class_axis is None:
            pred = np.moveaxis(pred, self.axis, -1).reshape(-1, pred.shape[self.axis])
        return rows.total(-np.log(np.maximum(_probability_of_label(label, pred), _LEAST_PROBABILITY)))

    def _of_probabilities(self, rows: ScoredRows) -> tuple[float, float]:
        return rows.total(-(rows.label * np.log(np.maximum(rows.pred, _LEAST_PROBABILITY, dtype=np.float64))).sum(1))

    def _value(self, total: float, count: float) -> float:
        return math.exp(total / count)


@register
@alias("binary_accuracy")
class BinaryAccuracy(_OfClasses):
    """The share of rows where the probability of class 1 exceeds `threshold` exactly if the label is 1.

    Parameters
    ----------
    threshold : float
        The score above which class 1 is predicted.
    name : str
        What the value is called in logs and results.
    output_names, label_names : list of str, optional
        The outputs and the labels of a module that it reads. Given both, they are paired in order.
    """

    _measures_on_gpu = True

    def __init__(
        self,
        threshold: float = 0.5,
        name: str = "binary_accuracy",
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        super().__init__(name, output_names, label_names, threshold=threshold)
        self.threshold = threshold

    def _of_classes(self, rows: ScoredRows) -> tuple[float, float]:
        label, score = _binary(rows.label, rows.pred)
        return rows.total((score > self.threshold) == (label > 0.5))


@register
@alias("log_loss")
class LogLoss(_OfClasses):
    """The binary cross-entropy of the probability of class 1.

    Parameters
    ----------
    eps : float
        How far from 0 and 1 the probability is kept.
    name : str
        What the value is called in logs and results.
    output_names, label_names : list of str, optional
        The outputs and the labels of a module that it reads. Given both, they are paired in order.
    """

    _measures_on_gpu = True

    def __init__(
        self, eps: float = 1e-12, name: str = "logloss", output_names: Names = None, label_names: Names = None
    ) -> None:
        super().__init__(name, output_names, label_names, eps=eps)
        self.eps = eps

    def _of_classes(self, rows: ScoredRows) -> tuple[float, float]:
        label, score = _binary(rows.label, rows.pred)
        _check_probabilities(self.name, score)
        p = score.astype(np.float64)
        p.clip(self.eps, 1 - self.eps, out=p)
        if ((label == 0) | (label == 1)).all():  # then one logarithm a row is enough
            p -= label == 0
            total, count = rows.total(np.log(np.abs(p, out=p), out=p))
        else:
            total, count = rows.total(label * np.log(p) + (1 - label) * np.log1p(-p))
        return -total, count

    def _of_probabilities(self, rows: ScoredRows) -> tuple[float, float]:
        return self._of_classes(rows._replace(label=rows.label[:, -1]))


def _in_order(pieces: list[Any]) -> tuple[np.ndarray, np.ndarray]:
    """The scores in ascending order, and their weights."""
    scores = np.concatenate([scores for scores, _ in pieces])
    if all(weights is None for _, weights in pieces):
        return np.sort(scores), np.broadcast_to(np.int64(1), scores.shape)
    order = np.argsort(scores)
    return scores[order], np.concatenate([np.ones(len(s)) if w is None else w for s, w in pieces])[order]


@register
class AUC(_OfClasses):
    """The exact area under the ROC curve over all rows, with ties counting half. It keeps one score a row.

    Parameters
    ----------
    name : str
        What the value is called in logs and results.
    output_names, label_names : list of str, optional
        The outputs and the labels of a module that it reads. Given both, they are paired in order.
    """

    def __init__(self, name: str = "auc", output_names: Names = None, label_names: Names = None) -> None:
        super().__init__(name, output_names, label_names)

    def _of_classes(self, rows: ScoredRows) -> tuple[KeptRows, int]:
        label, score = _binary(rows.label, rows.pred)
        weights = rows.weights_for(len(label))
        sides = ([(score[side], None if weights is None else weights[side])] for side in (label > 0.5, label <= 0.5))
        return KeptRows(zip(("positive", "negative"), sides)), len(label)

    def _value(self, total: KeptRows, count: float) -> float:
        (positive, weights), (negative, others) = _in_order(total["positive"]), _in_order(total["negative"])
        below = np.concatenate([[0], np.cumsum(others)])
        # Pairs ranked rightly count twice, and ties once.
        doubled = sum((below[np.searchsorted(negative, positive, side)] * weights).sum() for side in ("left", "right"))
        pairs = float(weights.sum()) * float(below[-1])
        return float(doubled) / (2 * pairs) if pairs else float("nan")


class _FromConfusion(_OfClasses):
    """A function of the true and false negatives and positives."""

    def __init__(self, name: str, output_names: Names, label_names: Names, average: str) -> None:
        check_average(average)
        super().__init__(name, output_names, label_names)

    def _of_classes(self, rows: ScoredRows) -> tuple[np.ndarray, int]:
        """The four counts, in the order of `_score`."""
        if rows.pred.size > 2 * rows.label.size:
            raise MXNetValueError(f"{self.name} is for two classes, but the predictions have shape {rows.pred.shape}")
        label, score = _binary(rows.label, rows.pred)
        if score.size == rows.pred.size:
            predicted = _rounded(score, "prediction") == 1
        else:
            predicted = score > rows.pred[..., 0].ravel()
        return np.bincount(2 * (label > 0.5) + predicted, rows.weights_for(len(label)), 4).astype(float), len(label)

    def _value(self, total: np.ndarray, count: float) -> float:
        return self._score(*total.tolist())

    def _score(self, true_neg: float, false_pos: float, false_neg: float, true_pos: float) -> float:
        raise NotImplementedError


@register
class F1(_FromConfusion):
    """The harmonic mean of precision and recall for class 1.

    Parameters
    ----------
    average : str
        Only 'micro', which is the value over all rows.
    name : str
        What the value is called in logs and results.
    output_names, label_names : list of str, optional
        The outputs and the labels of a module that it reads. Given both, they are paired in order.
    """

    def __init__(
        self, name: str = "f1", output_names: Names = None, label_names: Names = None, average: str = "micro"
    ) -> None:
        super().__init__(name, output_names, label_names, average)

    def _score(self, true_neg: float, false_pos: float, false_neg: float, true_pos: float) -> float:
        return 2 * true_pos / (2 * true_pos + false_pos + false_neg) if true_pos else 0.0


@register
class MCC(_FromConfusion):
    """Matthews' correlation coefficient for two classes.

    Parameters
    ----------
    average : str
        Only 'micro', which is the value over all rows.
    name : str
        What the value is called in logs and results.
    output_names, label_names : list of str, optional
        The outputs and the labels of a module that it reads. Given both, they are paired in order.
    """

    def __init__(
        self, name: str = "mcc", output_names: Names = None, label_names: Names = None, average: str = "micro"
    ) -> None:
        super().__init__(name, output_names, label_names, average)

    def _score(self, true_neg: float, false_pos: float, false_neg: float, true_pos: float) -> float:
        margins = (true_pos + false_pos) * (true_pos + false_neg) * (true_neg + false_pos) * (true_neg + false_neg)
        return (true_pos * true_neg - false_pos * false_neg) / math.sqrt(margins) if margins else 0.0


class _Confusion(Counter):
    """How often each (label, predicted class) pair occurred."""

    def __add__(self, other: Any) -> _Confusion:
        total = _Confusion(self)
        total.update(other or {})  # a metric that has seen nothing holds 0.0
        return total

    __radd__ = __iadd__ = __add__


@register
class PCC(_OfClasses):
    """Matthews' correlation coefficient for any number of classes, over all rows.

    Parameters
    ----------
    has_global_stats : bool
        Whether `get_global` carries on after `reset_local`.
    name : str
        What the value is called in logs and results.
    output_names, label_names : list of str, optional
        The outputs and the labels of a module that it reads. Given both, they are paired in order.
    """

    def __init__(
        self, name: str = "pcc", output_names: Names = None, label_names: Names = None, has_global_stats: bool = True
    ) -> None:
        super().__init__(name, output_names, label_names, has_global_stats=has_global_stats)

    def _of_classes(self, rows: ScoredRows) -> tuple[_Confusion, int]:
        if _is_one_column(rows.label, rows.pred):
            classes = _as_classes(rows.label, rows.pred)
        else:
            classes = check_label_shapes(_class_ids(rows.label), rows.pred.argmax(1).ravel())
        pairs, places = np.unique(np.stack(classes, axis=1), axis=0, return_inverse=True)
        times = np.bincount(places.ravel(), rows.weights_for(places.size))
        return _Confusion(dict(zip(map(tuple, pairs.tolist()), times.tolist()))), rows.label.size

    def _value(self, total: _Confusion, count: float) -> float:
        actual: Counter[int] = Counter()
        predicted: Counter[int] = Counter()
        for (label, guess), times in total.items():
            actual[label] += times
            predicted[guess] += times
        rows = total.total()
        right = sum(total[label, label] for label in actual)
        covariance = right * rows - sum(times * predicted[label] for label, times in actual.items())
        variances = math.prod(rows * rows - sum(n * n for n in side.values()) for side in (actual, predicted))
        return covariance / math.sqrt(variances) if variances > 0 else float("nan")
