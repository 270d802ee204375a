"""How good a model's predictions for the held-out rows are."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import get_scorer, get_scorer_names

from symrt.models.encoded import Encoded, count_of
from symrt.models.errors import BadValue
from symrt.models.objectives import Classes, Objective

_TOLERANCE = 2e-4  # To lower the loss by a smaller part of it does not count as doing better.
_PART_AS_MADE = 0.01  # Levels still count a little, and so decide where nothing else tells models apart.


@dataclass
class Verdict:
    """`losses` are those of the held-out rows, times their weights. `score` is the scorer's, if there is one.

    If they are those of levelled predictions, `as_made` is the verdict on the predictions themselves.
    """

    losses: np.ndarray
    score: float | None = None
    as_made: Verdict | None = None

    @property
    def loss(self) -> float:
        return float(self.losses.mean())

    @property
    def cost(self) -> float:
        """What is to be made small."""
        return self.loss if self.score is None else -self.score

    def described(self) -> dict[str, float]:
        if self.as_made:
            return self.as_made.described() | {"levelled": self.loss if self.score is None else self.score}
        return {"loss": self.loss} if self.score is None else {"loss": self.loss, "score": self.score}


def scorer_of(scoring: Any) -> Callable[..., float] | None:
    if callable(scoring):
        return scoring
    if scoring in ("loss", None):
        return None
    names = get_scorer_names()
    if scoring not in names:
        near = [name for name in names if str(scoring).lower() in name][:1]
        near = near or difflib.get_close_matches(str(scoring), names, 1) or ["roc_auc"]
        raise BadValue(f"scoring must be 'loss', or a scikit-learn scorer such as {near[0]!r}, not {scoring!r}")
    return get_scorer(scoring)


class Judge:
    """Gives verdicts on predictions for `rows`.

    `periods` are the places of the rows of each stretch of time, if they are the latest. A period's rows share one
    surprise, which counts as thousands of errors and would choose whichever model happens to lean its way. So its
    predictions are *levelled*: moved together to where they suit its labels.
    """

    def __init__(self, objective: Objective, rows: Encoded, scoring: Any, periods: Sequence[np.ndarray] = ()) -> None:
        self._objective, self._labels, self._scorer = objective, rows["label"], scorer_of(scoring)
        self._scoring, self._periods = scoring, periods
        self._weights = rows["sample_weight"] / rows["sample_weight"].mean()
        # This also finds a scorer that does not suit the labels, before any training.
        self._of_constant = self.verdict(np.tile(objective.first_prediction(), (count_of(rows), 1)))

    def least_gain(self, verdict: Verdict) -> float:
        """The least fall in cost that matters.

        An easy label's loss falls by a steady part of itself for ever, so a gain is also held against all earlier ones.
        """
        gained = self._of_constant.cost - verdict.cost
        return max(_TOLERANCE * abs(verdict.cost), self._objective.least_gain * gained)

    def verdict(self, predictions: np.ndarray) -> Verdict:
        as_made = self._plain_verdict(predictions)
        if not self._periods or not np.isfinite(as_made.cost):
            return as_made
        levelled = predictions.astype(np.float64)
        for rows in self._periods:
            levelled[rows] = self._objective.levelled(levelled[rows], self._labels[rows], self._weights[rows])
        verdict = self._plain_verdict(levelled)
        losses, score = verdict.losses + _PART_AS_MADE * (as_made.losses - verdict.losses), verdict.score
        if score is not None and as_made.score is not None:
            score += _PART_AS_MADE * (as_made.score - score)
        return Verdict(losses, score, as_made)

    def is_better(self, verdict: Verdict, other: Verdict) -> bool:
        if not np.isfinite(other.cost):
            return bool(np.isfinite(verdict.cost))
        return other.cost - verdict.cost > self.least_gain(other)

    def is_clearly_better(self, verdict: Verdict, other: Verdict) -> bool:
        """By more than the standard error of the difference, which chance would often give. A score has none."""
        if self._scorer is not None:
            return self.is_better(verdict, other)
        with np.errstate(invalid="ignore"):
            gains = other.losses - verdict.losses
            return bool(gains.mean() > gains.std() / np.sqrt(len(gains)))

    def _plain_verdict(self, predictions: np.ndarray) -> Verdict:
        losses = self._objective.row_losses(predictions, self._labels) * self._weights
        if self._scorer is None or not np.isfinite(losses).all():
            return Verdict(losses)
        return Verdict(losses, self._score(self._scorer, self._objective.decode(predictions)))

    def _score(self, scorer: Callable[..., float], predictions: np.ndarray) -> float:
        objective, weights = self._objective, self._weights
        model: BaseEstimator = _KnownNumbers()
        if isinstance(objective, Classes):
            model, weights = _KnownClasses(objective.classes), weights / objective.weights_of(self._labels)
        options = {} if np.allclose(weights, weights[0]) else {"sample_weight": weights}
        try:
            score = float(scorer(model, predictions, objective.as_given(self._labels), **options))
        except (ValueError, TypeError, AttributeError) as error:
            advice = "A function of the labels and the predictions must be wrapped by sklearn.metrics.make_scorer"
            if isinstance(self._scoring, str):
                advice = "Choose a scorer that suits these labels"
            raise BadValue(f"scoring={self._scoring!r} cannot score the held-out rows: {error}. {advice}") from error
        if np.isnan(score):
            raise BadValue(f"scoring={self._scoring!r} gives NaN for the held-out rows, which may lack a class")
        return score


class _KnownNumbers(RegressorMixin, BaseEstimator):
    """A scorer wants an estimator and rows. These estimators are given their predictions in place of the rows."""

    def predict(self, predictions: np.ndarray) -> np.ndarray:
        return predictions


class _KnownClasses(ClassifierMixin, BaseEstimator):
    def __init__(self, classes: np.ndarray) -> None:
        self.classes = self.classes_ = classes

    def predict_proba(self, probabilities: np.ndarray) -> np.ndarray:
        return probabilities

    def predict(self, probabilities: np.ndarray) -> np.ndarray:
        return self.classes_[probabilities.argmax(axis=1)]
