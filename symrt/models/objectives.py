"""What is predicted: the labels as numbers, the layer that trains on them, and the loss that judges a model."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

import symrt as mx
from symrt.data.columns import Column
from symrt.data.frames import listed
from symrt.models.errors import BadValue
from symrt.models.labels import Label, classes_of, distinct_labels, refuse_missing

sym: Any = mx.sym
Symbol = mx.sym.Symbol

_LEAST_REACH = 2000.0  # a thousand standard deviations


@dataclass
class Classes:
    """`shares` are the classes' shares of the rows. Two classes have one score: that of the second."""

    classes: np.ndarray
    shares: np.ndarray

    @property
    def outputs(self) -> int:
        return 1 if len(self.classes) == 2 else len(self.classes)

    def first_bias(self) -> np.ndarray:
        logs = np.log(self.shares)
        return logs[1:] - logs[0] if self.outputs == 1 else logs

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

    def to_state(self) -> dict[str, Any]:
        return {"classes": self.classes.tolist(), "dtype": self.classes.dtype.str, "shares": self.shares}


@dataclass
class Quantity:
    """The network predicts `(label - mean) / unit`, so that one set of defaults suits labels on any scale.

    A label beyond `reach` units is refused: its one gradient would stop AdaGrad from ever learning those weights again.
    """

    mean: float
    unit: float
    reach: float = _LEAST_REACH
    outputs = 1

    def first_bias(self) -> np.ndarray:
        return np.zeros(1)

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

    def to_state(self) -> dict[str, Any]:
        return {"mean": self.mean, "unit": self.unit, "reach": self.reach}


Objective = Classes | Quantity


def objective_from_state(state: dict[str, Any]) -> Objective:
    return (
        Classes(np.array(state["classes"], state["dtype"]), state["shares"])
        if "classes" in state
        else Quantity(**state)
    )


class ClassSurvey:
    """Counts the classes part by part. They are `given`, or else those that occur, as an array of `dtype`."""

    def __init__(self, given: Any = None, dtype: Any = None) -> None:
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
        return Classes(classes, (totals + 0.5) / (totals + 0.5).sum())


class QuantitySurvey:
    """Finds the labels' mean and spread part by part."""

    def __init__(self) -> None:
        self._parts: list[tuple[float, float, float]] = []  # the weight, the mean and the variance of each
        self._least, self._most = np.inf, -np.inf

    def add(self, column: Column, weights: np.ndarray) -> None:
        labels = Quantity.truth(column)
        self._least, self._most = min(self._least, labels.min()), max(self._most, labels.max())
        if weights.any():
            mean = np.average(labels, weights=weights)
            self._parts.append((weights.sum(), mean, np.average(np.square(labels - mean), weights=weights)))

    def objective(self, mean_weight: float) -> Quantity:
        weights, means, variances = np.array(self._parts).T
        mean = np.average(means, weights=weights)
        deviation = np.sqrt(np.average(variances + np.square(means - mean), weights=weights))
        if not np.isfinite(deviation):
            raise BadValue(f"the labels, from {self._least:.3g} to {self._most:.3g}, are too large to be squared")
        unit = float(deviation / 2 or abs(mean) or 1)
        return Quantity(float(mean), unit, max(_LEAST_REACH, float(self._most - self._least) / unit))
