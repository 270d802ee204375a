"""Metrics of real-valued predictions."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from symrt.storage.errors import MXNetValueError
from symrt.training.metrics.base import Names, alias, check_label_shapes, listed, pools_rows, register
from symrt.training.metrics.tally import Rows, Tally, mean_weight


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
    """By default ('macro') the mean of the batches' values; with `average='micro'`, the value over all rows."""

    def __init__(self, name: str, output_names: Names, label_names: Names, average: str) -> None:
        self._pooled = pools_rows(average)
        super().__init__(name, output_names, label_names, **({"average": average} if self._pooled else {}))

    def _measure(self, rows: Rows) -> tuple[float, float]:
        if (aligned := _aligned(rows.label, rows.pred)) is None:
            raise MXNetValueError(f"{self.name}: labels {rows.label.shape} do not fit predictions {rows.pred.shape}")
        losses = self._loss(np.subtract(*aligned, dtype=np.float64)).reshape(rows.batches, -1)
        if self._pooled:
            return rows.total(losses)
        if (weights := rows.weights_for(losses.size)) is None:
            return float(self._of_mean(losses.mean(axis=1)).sum()), rows.batches
        weights = weights.reshape(losses.shape)
        counts = weights.mean(axis=1)
        means = (losses * weights).mean(axis=1) / np.where(counts, counts, 1)
        return float((self._of_mean(means) * counts).sum()), float(counts.sum())

    def _value(self, total: float, count: float) -> float:
        return float(self._of_mean(total / count)) if self._pooled else total / count

    def _loss(self, errors: np.ndarray) -> np.ndarray:
        return np.square(errors, out=errors)

    def _of_mean(self, mean: Any) -> Any:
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

    def _of_mean(self, mean: Any) -> Any:
        return np.sqrt(mean)


@register
class MAE(_MeanError):
    """Mean absolute error: the mean over batches, or with `average='micro'` over all rows."""

    def __init__(
        self, name: str = "mae", output_names: Names = None, label_names: Names = None, *, average: str = "macro"
    ) -> None:
        super().__init__(name, output_names, label_names, average)

    def _loss(self, errors: np.ndarray) -> np.ndarray:
        return np.abs(errors, out=errors)


@register
class Loss(Tally):
    """The mean of the outputs, for a network that outputs its loss. Labels are ignored."""

    def __init__(self, name: str = "loss", output_names: Names = None, label_names: Names = None) -> None:
        super().__init__(name, output_names, label_names)

    def update(self, _: Any, preds: Any, sample_weight: Any = None) -> None:
        super().update(listed(preds), preds, sample_weight)

    def _measure(self, rows: Rows) -> tuple[float, float]:
        return rows.total(rows.pred)


class _Moments:
    """Count, means and centred products of (label, prediction) pairs. Merging them avoids the cancellation of sums."""

    def __init__(self, count: float, mean: np.ndarray, products: np.ndarray) -> None:
        self.count, self.mean, self.products = count, mean, products

    @classmethod
    def of(cls, rows: Rows) -> _Moments:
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
    """Pearson's correlation: the mean over batches, or with `average='micro'` over all rows."""

    def __init__(
        self, name: str = "pearsonr", output_names: Names = None, label_names: Names = None, average: str = "macro"
    ) -> None:
        self.average = average
        self._pooled = pools_rows(average)
        super().__init__(name, output_names, label_names, **({"average": average} if self._pooled else {}))

    def _measure(self, rows: Rows) -> tuple[Any, float]:
        check_label_shapes(rows.label.squeeze(), rows.pred.squeeze(), shape=True)
        if self._pooled:
            return _Moments.of(rows), rows.batches
        counted = [(batch, count) for batch in rows.split() if (count := mean_weight(batch))]
        return sum(_Moments.of(batch).correlation() * count for batch, count in counted), sum(n for _, n in counted)

    def _value(self, total: Any, count: float) -> float:
        return total.correlation() if self._pooled else total / count
