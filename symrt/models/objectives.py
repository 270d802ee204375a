"""What is predicted: the labels as numbers, the layer that trains on them, and the loss that judges a model."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.special

import symrt as mx
from symrt.data.columns import Column
from symrt.data.frames import listed
from symrt.models.errors import BadValue
from symrt.models.labels import Label, classes_of, distinct_labels, refuse_missing

sym: Any = mx.sym
Symbol = mx.sym.Symbol

_LEAST_REACH = 2000.0  # a thousand standard deviations
_LEAST_LOG = -20.0  # of a prediction over the mean label
_MOST_TARGET = 5.0  # standard deviations
_SAMPLE_SIZE = 20_000
_LEVELLING_ROUNDS = 4


@dataclass
class Classes:
    """`shares` are the classes' shares of the rows. Two classes have one score: that of the second.

    A row's weight is multiplied by its class's, among `weights`.
    """

    classes: np.ndarray
    shares: np.ndarray
    weights: np.ndarray | None = None
    least_gain = 1e-3  # see `Judge.least_gain`
    score_scale = 1.0, 0.0

    @property
    def outputs(self) -> int:
        return 1 if len(self.classes) == 2 else len(self.classes)

    def first_bias(self) -> np.ndarray:
        logs = np.log(self.shares)
        return logs[1:] - logs[0] if self.outputs == 1 else logs

    def first_prediction(self) -> np.ndarray:
        return self.shares[-self.outputs :]

    def targets(self, labels: np.ndarray) -> np.ndarray:
        """The labels with a column for each output, a mean of 0 and a spread of 1."""
        shares, numbers = self.shares[-self.outputs :], np.arange(len(self.classes))[-self.outputs :]
        return ((labels[:, None] == numbers) - shares) / np.sqrt(shares * (1 - shares))

    def weights_of(self, labels: np.ndarray) -> np.ndarray:
        return np.ones(len(labels)) if self.weights is None else self.weights[labels.astype(int)]

    def as_given(self, labels: np.ndarray) -> np.ndarray:
        return self.classes[labels.astype(int)]

    def truth(self, column: Column) -> np.ndarray:
        """The number of each label's class, or -1. As with ids, 1, 1.0 and "1" are one class."""
        classes = list(enumerate(map(Label.of, self.classes)))
        by_text = {label.value.text: number for number, label in classes}
        by_spelling = {label.written: number for number, label in classes}
        labels, places = distinct_labels(column)
        return np.array([by_spelling.get(one.written, by_text.get(one.value.text, -1)) for one in labels])[places]

    def encode(self, column: Column) -> np.ndarray:
        numbers = self.truth(column)
        if unknown := list(dict.fromkeys(column.take(np.flatnonzero(numbers < 0)).spelled())):
            raise BadValue(f"the labels {listed(unknown)} are not among the classes {listed(self.classes.tolist())}")
        return numbers.astype(np.float32)

    def prediction(self, scores: Symbol) -> Symbol:
        return (sym.sigmoid if self.outputs == 1 else sym.softmax)(scores, name="probabilities")

    def loss(self, scores: Symbol, label: Symbol, weight: Symbol) -> Symbol:
        layer = sym.LogisticRegressionOutput if self.outputs == 1 else sym.SoftmaxOutput
        return layer(scores, label, sample_weight=weight)

    def decode(self, predictions: np.ndarray) -> np.ndarray:
        """A probability for each class."""
        predictions = predictions.astype(np.float64)
        if self.outputs == 1:
            return np.hstack([1 - predictions, predictions])
        return predictions / predictions.sum(axis=1, keepdims=True)  # so that they add up to 1 in float64 too

    def row_losses(self, predictions: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return -np.log(np.maximum(self.decode(predictions)[np.arange(len(labels)), labels.astype(int)], 1e-7))

    def levelled(self, predictions: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The predictions, with the bias that suits these rows. One more row of each class keeps that finite."""
        probabilities, factors = self.decode(predictions), np.ones(len(self.classes))
        wanted = np.bincount(labels.astype(int), weights, len(self.classes))
        for _ in range(_LEVELLING_ROUNDS):
            found = (weights / (probabilities @ factors)) @ probabilities * factors
            factors *= (wanted + 1) / (found + 1)
        return (probabilities * factors / (probabilities @ factors)[:, None])[:, -self.outputs :]

    def to_state(self) -> dict[str, Any]:
        return vars(self) | {"classes": self.classes.tolist(), "dtype": self.classes.dtype.str}


@dataclass
class Quantity:
    """The network predicts `(label - mean) / unit`, so that one set of defaults suits labels on any scale.

    A label beyond `reach` units is refused: its one gradient would stop AdaGrad from ever learning those weights again.
    """

    mean: float
    unit: float
    reach: float = _LEAST_REACH
    outputs = 1
    least_gain = 1e-5  # An error is felt as its root, so gains go on mattering for longer than a classifier's.

    def first_bias(self) -> np.ndarray:
        return np.zeros(1)

    def first_prediction(self) -> np.ndarray:
        return np.zeros(1)

    def as_given(self, labels: np.ndarray) -> np.ndarray:
        return labels.astype(np.float64) * self.unit + self.mean

    def targets(self, labels: np.ndarray) -> np.ndarray:
        return np.clip((self.as_given(labels)[:, None] - self.mean) / (2 * self.unit), -_MOST_TARGET, _MOST_TARGET)

    @property
    def score_scale(self) -> tuple[float, float]:
        """The factor and the term that bring a score to the label's unit."""
        return self.unit, self.mean

    @staticmethod
    def truth(column: Column) -> np.ndarray:
        refuse_missing(column, np.isnan(column.numbers))
        return column.numbers

    def encode(self, column: Column) -> np.ndarray:
        scaled = (self.truth(column) - self.mean) / self.unit
        if (is_far := ~(abs(scaled) <= self.reach)).any():
            raise column.error(
                is_far.argmax(),
                f"is too far from the fitted labels, whose mean is {self.mean:.6g}, to be learned beside them; "
                "clip it or drop its row, or fit anew",
            )
        return scaled.astype(np.float32)

    def prediction(self, scores: Symbol) -> Symbol:
        return sym.identity(scores, name="prediction")

    def loss(self, scores: Symbol, label: Symbol, weight: Symbol) -> Symbol:
        # At a quarter of its size, the squared error bends as the log loss does, and suits the same penalties.
        return sym.LinearRegressionOutput(scores, label, grad_scale=0.25, sample_weight=weight)

    def decode(self, predictions: np.ndarray) -> np.ndarray:
        return predictions[:, 0].astype(np.float64) * self.unit + self.mean

    def row_losses(self, predictions: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return np.square((predictions[:, 0].astype(np.float64) - labels) * self.unit)

    def levelled(self, predictions: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The predictions, with the bias that suits these rows."""
        return predictions + np.average(labels - predictions[:, 0], weights=weights)

    def to_state(self) -> dict[str, Any]:
        return dict(vars(self))


@dataclass
class Quantile(Quantity):
    """The pinball loss. `mean` is that quantile of all the labels."""

    quantile: float = 0.5

    def loss(self, scores: Symbol, label: Symbol, weight: Symbol) -> Symbol:
        spread = np.sqrt(self.quantile * (1 - self.quantile))
        is_above = (scores > label[:, None]).astype("float32")
        return _with_slopes(scores, (is_above - self.quantile) * float(0.5 / spread), weight)

    def row_losses(self, predictions: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return self.losses(self.as_given(labels), self.decode(predictions))

    def levelled(self, predictions: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
        errors = labels - predictions[:, 0]
        return predictions + np.quantile(errors, self.quantile, weights=weights, method="inverted_cdf")

    def losses(self, y: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        errors = y - predicted
        return np.maximum(self.quantile * errors, (self.quantile - 1) * errors)


@dataclass
class Tweedie(Quantity):
    """Labels of 0 or more, whose variance grows as their mean to the `power`. With a power of 1 they are Poisson's.

    The prediction is `mean * exp(score * log_unit)`. So near the mean a score is what it is for least squares.
    """

    power: float = 1.0

    @property
    def log_unit(self) -> float:
        return min(self.unit / self.mean, 1.0)

    @property
    def score_scale(self) -> tuple[float, float]:
        """They make it the logarithm of the prediction."""
        return self.log_unit, float(np.log(self.mean))

    @property
    def log_limits(self) -> tuple[float, float]:
        """They keep a prediction finite and above 0, however far out a row is."""
        return _LEAST_LOG, float(np.log1p(self.reach * self.unit / self.mean))

    def as_given(self, labels: np.ndarray) -> np.ndarray:
        return labels.astype(np.float64) * self.mean

    @staticmethod
    def truth(column: Column) -> np.ndarray:
        _refuse_negative(column)
        return Quantity.truth(column)

    def encode(self, column: Column) -> np.ndarray:
        super().encode(column)  # It refuses a label that is negative or out of reach.
        return (column.numbers / self.mean).astype(np.float32)

    def loss(self, scores: Symbol, label: Symbol, weight: Symbol) -> Symbol:
        logs = sym.clip(scores * self.log_unit, *self.log_limits)
        slopes = (sym.exp(logs) - label[:, None]) * sym.exp(logs * (1 - self.power))
        return _with_slopes(scores, slopes * (0.25 * self.mean / self.unit), weight)

    def decode(self, predictions: np.ndarray) -> np.ndarray:
        return self.mean * np.exp(np.clip(predictions[:, 0].astype(np.float64) * self.log_unit, *self.log_limits))

    def row_losses(self, predictions: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return self.losses(self.as_given(labels), self.decode(predictions))

    def levelled(self, predictions: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """One more row at the mean keeps the bias finite."""
        means = self.decode(predictions) / self.mean
        shares = weights * means ** (1 - self.power)
        return predictions + np.log((shares @ labels + 1) / (shares @ means + 1)) / self.log_unit

    def losses(self, y: np.ndarray, mean: np.ndarray) -> np.ndarray:
        """The deviance of each label from its predicted mean."""
        power = self.power
        if power == 1:
            return 2 * (scipy.special.xlogy(y, y / mean) - y + mean)
        own = y ** (2 - power) / ((1 - power) * (2 - power))
        return 2 * (own - y * mean ** (1 - power) / (1 - power) + mean ** (2 - power) / (2 - power))


Objective = Classes | Quantity


def objective_from_state(state: dict[str, Any]) -> Objective:
    if "classes" in state:
        return Classes(np.array(state["classes"], state["dtype"]), state["shares"], state.get("weights"))
    if "power" in state:
        return Tweedie(**state)
    return Quantile(**state) if "quantile" in state else Quantity(**state)


def _with_slopes(scores: Symbol, slopes: Symbol, weight: Symbol) -> Symbol:
    """A loss with these derivatives. Each objective gives them the log loss's spread, to suit the same penalties."""
    return sym.MakeLoss(scores * sym.BlockGrad(slopes * weight[:, None]))


def _refuse_negative(column: Column) -> None:
    if (is_negative := column.numbers < 0).any():
        raise column.error(is_negative.argmax(), "is below 0, which the Poisson and Tweedie losses do not allow")


class ClassSurvey:
    """Counts the classes part by part. They are `given`, or else those that occur, as an array of `dtype`."""

    def __init__(self, given: Any = None, dtype: Any = None, class_weight: Any = None) -> None:
        self._class_weight = class_weight
        self._given, self._dtype = None if given is None else np.unique(given), dtype
        self._labels: dict[str, Label] = {}
        self._totals: dict[str, float] = {}

    def add(self, column: Column, weights: np.ndarray) -> None:
        labels, places = distinct_labels(column)
        for label, total in zip(labels, np.bincount(places, weights)):
            self._labels.setdefault(label.name, label)
            self._totals[label.name] = self._totals.get(label.name, 0) + total

    def objective(self, mean_weight: float) -> Classes:
        found = classes_of(list(self._labels.values()), self._dtype)
        classes = np.unique(found) if self._given is None else self._given
        numbers = Classes(classes, np.zeros(0)).encode(Column.of_objects("y", list(found)))
        totals = np.bincount(numbers.astype(int), list(self._totals.values()), len(classes)) / mean_weight
        if len(present := classes[totals > 0] if self._given is None else classes) < 2:
            raise BadValue(
                f"the labels have one class only, {listed(present.tolist())}; a classifier needs two or more"
            )
        weights = self._weights(classes, totals)
        if weights is not None:
            weights = weights / np.average(weights, weights=totals)  # so that the penalties mean what they did
            totals = totals * weights
        return Classes(classes, (totals + 0.5) / (totals + 0.5).sum(), weights)

    def _weights(self, classes: np.ndarray, totals: np.ndarray) -> np.ndarray | None:
        if isinstance(self._class_weight, Mapping):
            named = Column.of_objects("class_weight", list(self._class_weight))
            numbers, weights = Classes(classes, totals).truth(named), np.ones(len(classes))
            if (numbers < 0).any():
                raise BadValue(
                    f"class_weight names {list(self._class_weight)[numbers.argmin()]!r}, "
                    f"which is not among the classes {listed(classes.tolist())}"
                )
            weights[numbers] = list(self._class_weight.values())
            return weights
        if self._class_weight is None:
            return None
        if not totals.all():
            raise BadValue(
                f"class_weight='balanced' needs rows of every class, and {listed(classes[totals == 0].tolist())} has "
                "none; give the weights as a dict"
            )
        return 1 / totals


class QuantitySurvey:
    """Finds the labels' mean and spread part by part. With a `power` or a `quantile`, the loss is that one."""

    def __init__(self, power: float | None = None, quantile: float | None = None) -> None:
        self._power, self._quantile = power, quantile
        self._parts: list[tuple[float, float, float]] = []  # the weight, the mean and the variance of each
        self._least, self._most = np.inf, -np.inf
        self._sample, self._rng = np.zeros((0, 3)), np.random.default_rng(0)  # a lot, a label and a weight in each row

    def add(self, column: Column, weights: np.ndarray) -> None:
        labels = Quantity.truth(column)
        if self._power is not None:
            _refuse_negative(column)
        self._least, self._most = min(self._least, labels.min()), max(self._most, labels.max())
        if weights.any():
            mean = np.average(labels, weights=weights)
            self._parts.append((weights.sum(), mean, np.average(np.square(labels - mean), weights=weights)))
        if self._quantile is not None:
            rows = np.column_stack([self._rng.random(len(labels)), labels, weights])[weights > 0]
            rows = np.vstack([self._sample, rows])
            self._sample = rows[rows[:, 0].argsort()[:_SAMPLE_SIZE]]

    def objective(self, mean_weight: float) -> Quantity:
        weights, means, variances = np.array(self._parts).T
        mean = float(np.average(means, weights=weights))
        deviation = np.sqrt(np.average(variances + np.square(means - mean), weights=weights))
        if not np.isfinite(deviation):
            raise BadValue(f"the labels, from {self._least:.3g} to {self._most:.3g}, are too large to be squared")
        if self._quantile is not None:  # Outliers are a reason to choose this loss, so they must not set its scale.
            low, mean, high = self._quantiles([0.05, self._quantile, 0.95])
            deviation = (high - low) / 3.3 or deviation  # as for a normal distribution
        unit = float(deviation / 2 or abs(mean) or 1)
        reach = max(_LEAST_REACH, float(self._most - self._least) / unit)
        if self._quantile is not None:
            return Quantile(mean, unit, reach, self._quantile)
        if self._power is None:
            return Quantity(mean, unit, reach)
        if not mean:
            raise BadValue("every label is 0, and the Poisson and Tweedie losses need some that are above it")
        return Tweedie(mean, unit, reach, self._power)

    def _quantiles(self, shares: list[float]) -> list[float]:
        _, labels, weights = self._sample[self._sample[:, 1].argsort()].T
        totals = weights.cumsum()
        return labels[totals.searchsorted(np.multiply(shares, totals[-1]))].tolist()
