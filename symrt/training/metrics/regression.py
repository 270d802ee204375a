"""Metrics of real-valued predictions."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from symrt.storage.errors import MXNetValueError
from symrt.training.metrics.base import Names, Tally, alias, check_label_shapes, listed, pools_rows, register, to_numpy


class _MeanError(Tally):
    """By default ('macro') the mean of the batches' values; with `average='micro'`, the value over all rows."""

    def __init__(self, name: str, output_names: Names, label_names: Names, average: str) -> None:
        self._pooled = pools_rows(average)
        super().__init__(name, output_names, label_names, **({"average": average} if self._pooled else {}))

    def _measure(self, label: np.ndarray, pred: np.ndarray) -> tuple[float, float]:
        label, pred = (array[:, None] if array.ndim == 1 else array for array in (label, pred))
        try:
            errors = np.subtract(label, pred, dtype=np.float64)
        except ValueError:
            raise MXNetValueError(f"{self.name}: labels {label.shape} do not fit predictions {pred.shape}") from None
        total = self._total(errors.ravel())
        return (total, errors.size) if self._pooled else self._one_batch(self._of_mean(total / errors.size))

    def _value(self, total: float, count: float) -> float:
        return self._of_mean(total / count) if self._pooled else total / count

    def _total(self, errors: np.ndarray) -> float:
        return float(np.square(errors).sum())

    def _of_mean(self, mean: float) -> float:
        return mean


@register
class MSE(_MeanError):
    """Mean squared error: the mean over batches, or with `average='micro'` over all rows."""

    def __init__(
        self, name: str = "mse", output_names: Names = None, label_names: Names = None, *, average: str = "macro"
    ) -> None:
        super().__init__(name, output_names, label_names, average)


@register
class RMSE(_MeanError):
    """Root mean squared error: the mean of the batches' roots, or with `average='micro'` one root over all rows."""

    def __init__(
        self, name: str = "rmse", output_names: Names = None, label_names: Names = None, *, average: str = "macro"
    ) -> None:
        super().__init__(name, output_names, label_names, average)

    def _of_mean(self, mean: float) -> float:
        return math.sqrt(mean)


@register
class MAE(_MeanError):
    """Mean absolute error: the mean over batches, or with `average='micro'` over all rows."""

    def __init__(
        self, name: str = "mae", output_names: Names = None, label_names: Names = None, *, average: str = "macro"
    ) -> None:
        super().__init__(name, output_names, label_names, average)

    def _total(self, errors: np.ndarray) -> float:
        return float(np.abs(errors).sum())


@register
class Loss(Tally):
    """The mean of the outputs, for a network that outputs its loss. Labels are ignored."""

    def __init__(self, name: str = "loss", output_names: Names = None, label_names: Names = None) -> None:
        super().__init__(name, output_names, label_names)

    def update(self, _: Any, preds: Any) -> None:
        for pred in map(to_numpy, listed(preds)):
            self._add(float(pred.sum(dtype=np.float64)), pred.size)


class _Moments:
    """Count, means and centred products of (label, prediction) pairs. Merging them avoids the cancellation of sums."""

    def __init__(self, count: int, mean: np.ndarray, products: np.ndarray) -> None:
        self.count, self.mean, self.products = count, mean, products

    @classmethod
    def of(cls, label: np.ndarray, pred: np.ndarray) -> _Moments:
        pairs = np.stack([label.ravel(), pred.ravel()], dtype=np.float64)
        mean = pairs.mean(axis=1)
        pairs -= mean[:, None]
        return cls(label.size, mean, pairs @ pairs.T)

    def __add__(self, other: _Moments | float) -> _Moments:
        if not isinstance(other, _Moments):  # the 0.0 of a metric that has seen nothing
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
    """Pearson's correlation: the mean over batches, or with `average='micro'` over all rows."""

    def __init__(
        self, name: str = "pearsonr", output_names: Names = None, label_names: Names = None, average: str = "macro"
    ) -> None:
        self.average = average
        self._pooled = pools_rows(average)
        super().__init__(name, output_names, label_names, **({"average": average} if self._pooled else {}))

    def _measure(self, label: np.ndarray, pred: np.ndarray) -> tuple[Any, float]:
        check_label_shapes(label.squeeze(), pred.squeeze(), shape=True)
        moments = _Moments.of(label, pred)
        return (moments, 1) if self._pooled else self._one_batch(moments.correlation())

    def _value(self, total: Any, count: float) -> float:
        return total.correlation() if self._pooled else total / count
