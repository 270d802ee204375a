"""What is predicted: the labels as numbers, the layer that trains on them, and the loss that judges a model."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

import symrt as mx
from symrt.models.columns import text_of
from symrt.models.errors import BadValue
from symrt.models.frames import listed

sym: Any = mx.sym
Symbol = mx.sym.Symbol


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

    def encode(self, labels: np.ndarray) -> np.ndarray:
        """As with ids, 1, 1.0 and "1" are one class."""
        numbers = {text_of(label): number for number, label in enumerate(self.classes.tolist())}
        found, places = np.unique(labels, return_inverse=True)
        if unknown := [label for label in found.tolist() if text_of(label) not in numbers]:
            raise BadValue(f"the labels {listed(unknown)} are not among the classes {listed(self.classes.tolist())}")
        return np.array([numbers[text_of(label)] for label in found.tolist()], np.float32)[places]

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
    """The network predicts `(label - mean) / unit`, so that one set of defaults suits labels on any scale."""

    mean: float
    unit: float
    outputs = 1

    def first_bias(self) -> np.ndarray:
        return np.zeros(1)

    def encode(self, labels: np.ndarray) -> np.ndarray:
        return ((labels - self.mean) / self.unit).astype(np.float32)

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
        return {"mean": self.mean, "unit": self.unit}


Objective = Classes | Quantity


def objective_from_state(state: dict[str, Any]) -> Objective:
    return (
        Classes(np.array(state["classes"], state["dtype"]), state["shares"])
        if "classes" in state
        else Quantity(**state)
    )


class ClassSurvey:
    """Counts the classes part by part. They are `given`, or else those that occur."""

    def __init__(self, given: Any = None) -> None:
        self._is_given = given is not None
        self._classes = np.unique(given) if self._is_given else None
        self._totals: dict[str, float] = {}

    def add(self, labels: np.ndarray, weights: np.ndarray) -> None:
        found, places = np.unique(labels, return_inverse=True)
        if not self._is_given:
            self._classes = found if self._classes is None else np.union1d(self._classes, found)
        for label, total in zip(map(text_of, found.tolist()), np.bincount(places, weights)):
            self._totals[label] = self._totals.get(label, 0) + total

    def objective(self, mean_weight: float) -> Classes:
        assert self._classes is not None
        totals = np.array([self._totals.get(text_of(label), 0) for label in self._classes.tolist()]) / mean_weight
        if len(present := self._classes if self._is_given else self._classes[totals > 0]) < 2:
            raise BadValue(
                f"the labels have one class only, {listed(present.tolist())}; a classifier needs two or more"
            )
        return Classes(self._classes, (totals + 0.5) / (totals + 0.5).sum())


class QuantitySurvey:
    """Finds the labels' mean and spread part by part."""

    def __init__(self) -> None:
        self._parts: list[tuple[float, float, float]] = []  # the weight, the mean and the variance of each

    def add(self, labels: np.ndarray, weights: np.ndarray) -> None:
        if weights.any():
            mean = np.average(labels, weights=weights)
            self._parts.append((weights.sum(), mean, np.average(np.square(labels - mean), weights=weights)))

    def objective(self, mean_weight: float) -> Quantity:
        weights, means, variances = np.array(self._parts).T
        mean = np.average(means, weights=weights)
        deviation = np.sqrt(np.average(variances + np.square(means - mean), weights=weights))
        return Quantity(float(mean), float(deviation / 2 or abs(mean) or 1))
