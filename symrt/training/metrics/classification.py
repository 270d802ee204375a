"""Metrics of class predictions and probabilities."""

from __future__ import annotations

import math
from collections import Counter
from typing import Any

import numpy as np

from symrt.storage.errors import MXNetIndexError, MXNetValueError
from symrt.training.metrics.base import Names, Tally, alias, check_label_shapes, pools_rows, register


def _class_ids(label: np.ndarray) -> np.ndarray:
    return label.astype(np.int64).ravel()


def _probability_of_label(label: np.ndarray, pred: np.ndarray) -> np.ndarray:
    """Each row's entry at its label."""
    ids = _class_ids(label)
    check_label_shapes(ids, pred)
    if pred.ndim < 2:
        raise MXNetIndexError(
            f"expected one probability per class, got shape {pred.shape}; 'logloss' takes one per row"
        )
    if ids.min() < -pred.shape[1] or ids.max() >= pred.shape[1]:
        raise MXNetIndexError(f"labels run from {ids.min()} to {ids.max()}, but there are {pred.shape[1]} classes")
    return pred[np.arange(len(ids)), ids].astype(np.float64)


def _binary(label: np.ndarray, pred: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Flat labels, with -1 read as 0, and the scores of class 1: the second of two columns, or the only one."""
    if pred.shape[-1:] == (2,) and pred.size == 2 * label.size:
        pred = pred[..., 1]
    if pred.size != label.size:
        raise MXNetValueError(f"expected one or two scores per label, got labels {label.shape} and scores {pred.shape}")
    if label.min() < -1 or label.max() > 1:
        raise MXNetValueError(f"binary labels are 0 (or -1) and 1, but these run from {label.min()} to {label.max()}")
    return np.maximum(label.ravel(), 0), pred.ravel()


@register
@alias("acc")
class Accuracy(Tally):
    """The share of rows whose largest score along `axis` is at the label. A label-shaped prediction is a class."""

    def __init__(
        self, axis: int = 1, name: str = "accuracy", output_names: Names = None, label_names: Names = None
    ) -> None:
        super().__init__(name, output_names, label_names, axis=axis)
        self.axis = axis

    def _measure(self, label: np.ndarray, pred: np.ndarray) -> tuple[Any, int]:
        if pred.shape != label.shape:
            if not -pred.ndim <= self.axis < pred.ndim:
                raise MXNetValueError(f"predictions of shape {pred.shape} have no axis {self.axis}")
            pred = pred.argmax(self.axis)
        label, pred = check_label_shapes(_class_ids(label), _class_ids(pred))
        return np.count_nonzero(label == pred), len(label)


@register
@alias("top_k_accuracy", "top_k_acc")
class TopKAccuracy(Tally):
    """The share of rows whose label is among the `top_k` largest scores."""

    def __init__(
        self, top_k: int = 1, name: str = "top_k_accuracy", output_names: Names = None, label_names: Names = None
    ) -> None:
        if top_k < 1:
            raise MXNetValueError(f"top_k must be at least 1, got {top_k}")
        super().__init__(f"{name}_{top_k}", output_names, label_names, top_k=top_k)
        self.top_k = top_k

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"name": self.name.removesuffix(f"_{self.top_k}")}

    def _measure(self, label: np.ndarray, pred: np.ndarray) -> tuple[Any, int]:
        if pred.ndim != 2:
            raise MXNetValueError(f"{self.name} needs scores of shape (rows, classes), got {pred.shape}")
        ids, _ = check_label_shapes(_class_ids(label), pred)
        k = min(self.top_k, pred.shape[1])
        return np.count_nonzero(np.argpartition(pred, -k)[:, -k:] == ids[:, None]), len(ids)


@register
@alias("ce")
class CrossEntropy(Tally):
    """The mean of -log(p + eps), where p is the probability predicted for the label."""

    def __init__(
        self, eps: float = 1e-12, name: str = "cross-entropy", output_names: Names = None, label_names: Names = None
    ) -> None:
        super().__init__(name, output_names, label_names, eps=eps)
        self.eps = eps

    def _measure(self, label: np.ndarray, pred: np.ndarray) -> tuple[float, int]:
        return -float(np.log(_probability_of_label(label, pred) + self.eps).sum()), label.size


@register
@alias("nll_loss")
class NegativeLogLikelihood(CrossEntropy):
    """`CrossEntropy` under another name."""

    def __init__(
        self, eps: float = 1e-12, name: str = "nll-loss", output_names: Names = None, label_names: Names = None
    ) -> None:
        super().__init__(eps, name, output_names, label_names)


@register
class Perplexity(Tally):
    """The exponential of the mean cross-entropy, leaving out positions labelled `ignore_label`."""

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

    def _measure(self, label: np.ndarray, pred: np.ndarray) -> tuple[float, int]:
        classes = pred.shape[self.axis]
        ids = _class_ids(label)
        chosen = _probability_of_label(ids.clip(0, classes - 1), np.moveaxis(pred, self.axis, -1).reshape(-1, classes))
        if self.ignore_label is not None:
            chosen = chosen[ids != self.ignore_label]
        return -float(np.log(np.maximum(chosen, 1e-10)).sum()), len(chosen)

    def _value(self, total: float, count: float) -> float:
        return math.exp(total / count)


@register
@alias("binary_accuracy")
class BinaryAccuracy(Tally):
    """The share of rows where the probability of class 1 exceeds `threshold` exactly if the label is 1."""

    def __init__(
        self,
        threshold: float = 0.5,
        name: str = "binary_accuracy",
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        super().__init__(name, output_names, label_names, threshold=threshold)
        self.threshold = threshold

    def _measure(self, label: np.ndarray, pred: np.ndarray) -> tuple[Any, int]:
        label, score = _binary(label, pred)
        return np.count_nonzero((score > self.threshold) == (label > 0.5)), len(label)


@register
@alias("log_loss")
class LogLoss(Tally):
    """Binary cross-entropy of the probability of class 1, which is kept at least `eps` away from 0 and 1."""

    def __init__(
        self, eps: float = 1e-12, name: str = "logloss", output_names: Names = None, label_names: Names = None
    ) -> None:
        super().__init__(name, output_names, label_names, eps=eps)
        self.eps = eps

    def _measure(self, label: np.ndarray, pred: np.ndarray) -> tuple[float, int]:
        label, score = _binary(label, pred)
        if score.min() < 0 or score.max() > 1:
            raise MXNetValueError(f"{self.name} needs probabilities, but got {score.min()} to {score.max()}")
        p = score.astype(np.float64).clip(self.eps, 1 - self.eps)
        return -float((label * np.log(p) + (1 - label) * np.log1p(-p)).sum()), len(label)


class _Scores:
    """The scores of the positive and of the negative rows, a batch at a time."""

    def __init__(self, positive: list[np.ndarray], negative: list[np.ndarray]) -> None:
        self.positive, self.negative = positive, negative

    def __iadd__(self, other: _Scores | float) -> _Scores:
        if isinstance(other, _Scores):  # a metric that has seen nothing holds 0.0
            self.positive += other.positive
            self.negative += other.negative
        return self

    def __add__(self, other: _Scores | float) -> _Scores:
        return _Scores(self.positive.copy(), self.negative.copy()).__iadd__(other)

    __radd__ = __add__

    def area(self) -> float:
        positive, negative = np.sort(np.concatenate(self.positive)), np.sort(np.concatenate(self.negative))
        # Sorting puts NaN last.
        if not (len(positive) and len(negative)) or np.isnan(positive[-1]) or np.isnan(negative[-1]):
            return float("nan")
        # Pairs ranked rightly count twice, and ties once.
        doubled = sum(int(np.searchsorted(negative, positive, side).sum()) for side in ("left", "right"))
        return doubled / (2 * len(positive) * len(negative))


@register
class AUC(Tally):
    """The exact area under the ROC curve over all rows, with ties counting half. It keeps one score a row."""

    def __init__(self, name: str = "auc", output_names: Names = None, label_names: Names = None) -> None:
        super().__init__(name, output_names, label_names)

    def _measure(self, label: np.ndarray, pred: np.ndarray) -> tuple[_Scores, int]:
        label, score = _binary(label, pred)
        return _Scores([score[label > 0.5]], [score[label <= 0.5]]), len(label)

    def _value(self, total: _Scores, count: float) -> float:
        return total.area()


class _FromConfusion(Tally):
    """A function of the binary confusion counts: the mean over batches, or with 'micro' its value over all rows."""

    def __init__(self, name: str, output_names: Names, label_names: Names, average: str) -> None:
        self.average = average
        self._pooled = pools_rows(average)
        super().__init__(name, output_names, label_names, **({"average": average} if self._pooled else {}))

    def _measure(self, label: np.ndarray, pred: np.ndarray) -> tuple[Any, float]:
        ids, _ = check_label_shapes(_class_ids(label), pred)
        if len(np.unique(ids)) > 2:
            raise MXNetValueError(f"{self.name} is for two classes, but the labels hold {np.unique(ids).tolist()}")
        predicted = pred.ravel() > 0.5 if pred.size == ids.size else pred.argmax(1).ravel() == 1
        counts = np.bincount(2 * (ids == 1) + predicted, minlength=4).astype(np.float64)
        return (counts, len(ids)) if self._pooled else self._one_batch(self._score(*counts.tolist()))

    def _value(self, total: Any, count: float) -> float:
        return self._score(*total.tolist()) if self._pooled else total / count

    def _score(self, true_neg: float, false_pos: float, false_neg: float, true_pos: float) -> float:
        raise NotImplementedError


@register
class F1(_FromConfusion):
    """The harmonic mean of precision and recall for class 1."""

    def __init__(
        self, name: str = "f1", output_names: Names = None, label_names: Names = None, average: str = "macro"
    ) -> None:
        super().__init__(name, output_names, label_names, average)

    def _score(self, true_neg: float, false_pos: float, false_neg: float, true_pos: float) -> float:
        return 2 * true_pos / (2 * true_pos + false_pos + false_neg) if true_pos else 0.0


@register
class MCC(_FromConfusion):
    """Matthews' correlation coefficient for two classes."""

    def __init__(
        self, name: str = "mcc", output_names: Names = None, label_names: Names = None, average: str = "macro"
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

    __radd__ = __add__


@register
class PCC(Tally):
    """Matthews' correlation coefficient for any number of classes, over all rows."""

    def __init__(
        self, name: str = "pcc", output_names: Names = None, label_names: Names = None, has_global_stats: bool = True
    ) -> None:
        super().__init__(name, output_names, label_names, has_global_stats=has_global_stats)

    def _measure(self, label: np.ndarray, pred: np.ndarray) -> tuple[_Confusion, int]:
        ids, predicted = check_label_shapes(
            _class_ids(label), _class_ids(pred if pred.shape == label.shape else pred.argmax(1))
        )
        return _Confusion(zip(ids.tolist(), predicted.tolist())), 1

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
        return covariance / math.sqrt(variances) if variances else float("nan")
