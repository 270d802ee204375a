"""Metrics of real-valued predictions."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from symrt.storage.errors import MXNetValueError
from symrt.training.metrics.base import Names, alias, check_average, check_label_shapes, register
from symrt.training.metrics.tally import ScoredRows, Tally


def _aligned(label: np.ndarray, pred: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """The two in shapes under which each row meets only its own row, or None if they have no such shapes."""
    short, other = sorted((label.squeeze().shape, pred.squeeze().shape), key=len)
    if label.size == pred.size and (short == other or len(short) <= 1 or len(label) == len(pred)):
        return label.ravel(), pred.ravel()
    if label.shape[:1] != pred.shape[:1]:
        return None
    if len(label) in (label.size, pred.size):
        return label.reshape(len(label), -1), pred.reshape(len(pred), -1)
    fits = label.ndim == pred.ndim and all(a == b or 1 in (a, b) for a, b in zip(label.shape, pred.shape))
    return (label, pred) if fits else None


class _MeanError(Tally):
    _measures_on_gpu = True

    def __init__(self, name: str, output_names: Names, label_names: Names, average: str) -> None:
        check_average(average)
        super().__init__(name, output_names, label_names)

    def _measure(self, rows: ScoredRows) -> tuple[float, float]:
        if rows.class_axis is not None and rows.label.shape != rows.pred.shape:
            raise MXNetValueError(f"{self.name} would subtract probabilities from class numbers. Use 'acc' or 'ce'")
        if (aligned := _aligned(rows.label, rows.pred)) is None:
            raise MXNetValueError(f"{self.name}: labels {rows.label.shape} do not fit predictions {rows.pred.shape}")
        return rows.total(self._loss(np.subtract(*aligned, dtype=np.float64)))

    def _loss(self, errors: np.ndarray) -> np.ndarray:
        return np.square(errors, out=errors)


@register
class MSE(_MeanError):
    """The mean squared error.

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
        self, name: str = "mse", output_names: Names = None, label_names: Names = None, *, average: str = "micro"
    ) -> None:
        super().__init__(name, output_names, label_names, average)


@register
class RMSE(_MeanError):
    """The root of the mean squared error.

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
        self, name: str = "rmse", output_names: Names = None, label_names: Names = None, *, average: str = "micro"
    ) -> None:
        super().__init__(name, output_names, label_names, average)

    def _value(self, total: float, count: float) -> float:
        return math.sqrt(total / count)


@register
class MAE(_MeanError):
    """The mean absolute error.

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
        self, name: str = "mae", output_names: Names = None, label_names: Names = None, *, average: str = "micro"
    ) -> None:
        super().__init__(name, output_names, label_names, average)

    def _loss(self, errors: np.ndarray) -> np.ndarray:
        return np.abs(errors, out=errors)


@register
class Loss(Tally):
    """The mean of the outputs, for a network that outputs its loss. Labels are ignored.

    In a module, a loss that is a mean or a sum over its batch gives the mean over all rows too.

    Parameters
    ----------
    name : str
        What the value is called in logs and results.
    output_names : list of str, optional
        The outputs of a module that it reads. By default, those of MakeLoss.
    label_names : list of str, optional
        Not used.
    """

    _measures_on_gpu = True

    def __init__(self, name: str = "loss", output_names: Names = None, label_names: Names = None) -> None:
        super().__init__(name, output_names, label_names)

    def _paired(self, labels: Any, preds: Any) -> tuple[Any, Any]:
        return preds, preds

    def _measure(self, rows: ScoredRows) -> tuple[float, float]:
        if rows.divisor is None:
            return rows.total(rows.pred)
        return float(rows.pred.sum(dtype=np.float64)) * rows.divisor, rows.total(rows.pred)[1]


class _Moments:
    """Count, means and centred products of (label, prediction) pairs. Merging them avoids the cancellation of sums."""

    def __init__(self, count: float, mean: np.ndarray, products: np.ndarray) -> None:
        self.count, self.mean, self.products = count, mean, products

    @classmethod
    def of(cls, rows: ScoredRows) -> _Moments:
        pairs = np.stack([rows.label.ravel(), rows.pred.ravel()], dtype=np.float64)
        weights = rows.weights_for(rows.label.size)
        count = rows.label.size if weights is None else float(weights.sum())
        mean = np.average(pairs, axis=1, weights=weights if count else None)
        pairs -= mean[:, None]
        return cls(count, mean, (pairs if weights is None else pairs * weights) @ pairs.T)

    def __add__(self, other: _Moments | float) -> _Moments:
        if not isinstance(other, _Moments) or not other.count:  # a metric that has seen nothing holds 0.0
            return self
        count, shift = self.count + other.count, other.mean - self.mean
        products = self.products + other.products + np.outer(shift, shift) * (self.count * other.count / count)
        return _Moments(count, self.mean + shift * (other.count / count), products)

    __radd__ = __add__

    def correlation(self) -> float:
        scale = math.sqrt(self.products[0, 0] * self.products[1, 1])
        return float(self.products[0, 1]) / scale if scale else float("nan")


@register
@alias("pearsonr")
class PearsonCorrelation(Tally):
    """Pearson's correlation between the labels and the predictions.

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
        self, name: str = "pearsonr", output_names: Names = None, label_names: Names = None, average: str = "micro"
    ) -> None:
        check_average(average)
        super().__init__(name, output_names, label_names)

    def _measure(self, rows: ScoredRows) -> tuple[Any, float]:
        check_label_shapes(rows.label.squeeze(), rows.pred.squeeze(), shape=True)
        return _Moments.of(rows), rows.label.size

    def _value(self, total: _Moments, count: float) -> float:
        return total.correlation()
