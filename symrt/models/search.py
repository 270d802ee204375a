"""Chooses the network and its penalties, by training candidates and judging them on held-out rows."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from symrt.models.encoder import Encoder
from symrt.models.judging import Judge, Verdict
from symrt.models.learner import Learner
from symrt.models.training import TrainingResult

# Where the search starts, and what is used without one. More fields make more pairs, which need a larger penalty.
USUAL_L2, _FACTOR_L2_A_FIELD, _LEAST_FACTOR_L2 = 3.0, 3.0, 15.0
_STEP, _MOST_STEPS = 2.5, 5
_MOST_FFM_FIELDS = 16  # Its cost grows as the square of the fields.
_EPOCH_LIMITS = 10, 100  # for the largest tables, and for the smallest

# An optional candidate is tried only if the search's work is then likely to stay below this. Work is counted and not
# timed, so that a fit repeats. Its unit is one value of the rows passing once through a factorization machine.
_WORK = 1.2e8
_COSTS = {"linear": 0.3, "fm": 1.0, "deepfm": 2.0, "ffm": 2.5, "dcn": 4.0}


class Candidate(NamedTuple):
    model: Any  # a name in `networks`, or a function
    l2: float
    factor_l2: float
    number_ids: bool = True  # whether whole numbers that repeat are also taken as ids
    label_means: bool = False


def default_candidate(settings: Any, encoder: Encoder) -> Candidate:
    """What is trained if there are no held-out rows to choose by."""
    factor_l2 = max(_FACTOR_L2_A_FIELD * len(encoder.encodings), _LEAST_FACTOR_L2)
    return Candidate(
        ("fm" if encoder.dtypes else "linear") if settings.model == "auto" else settings.model,
        USUAL_L2 if settings.l2 == "auto" else settings.l2,
        factor_l2 if settings.factor_l2 == "auto" else settings.factor_l2,
        label_means=settings.label_means is True,
    )


class Search:
    """Chooses what `settings` leaves "auto". `attempt` trains a candidate on rows that have `values` values."""

    def __init__(
        self,
        settings: Any,
        encoder: Encoder,
        values: int,
        suits_means: bool,
        judge: Judge,
        attempt: Callable[[Candidate, int], tuple[Learner, TrainingResult]],
    ) -> None:
        self._settings, self._encoder, self._values, self._attempt = settings, encoder, values, attempt
        self._judge, self._suits_means = judge, suits_means and len(encoder.roles) > 1
        self._has_number_ids = len(encoder.without_number_ids().encodings) < len(encoder.encodings)
        self._work = self._latest_epochs = 0.0
        self._latest: dict[Candidate, Learner] = {}
        self.outcomes: dict[Candidate, TrainingResult] = {}

    def best(self) -> Candidate:
        """Start with the linear model, which is cheap, and build on what suits it."""
        model, linear = self._settings.model, default_candidate(self._settings, self._encoder)._replace(model="linear")
        if model in ("auto", "linear") or (self._settings.l2 == "auto" and self._values * 10 < _WORK):
            linear = self._descend(self._either_way(linear, _WORK), "l2", _WORK / 4)
        if model == "linear":
            return linear
        first, *others = self._rivals() if model == "auto" else [model]
        best = self._either_way(linear._replace(model=first), _WORK)
        if model == "auto" and self._settings.label_means == "auto" and self._suits_means:
            # They make a model larger and slower, so a gain that chance might give is not enough.
            with_means = self._better(best, best._replace(label_means=True), _WORK)
            best = with_means if self._is_clearly_better(with_means, best) else best
        for other in others:
            best = self._better(best, best._replace(model=other), _WORK)
        best = self._descend(best, "factor_l2", _WORK)
        return linear if model == "auto" and not self._is_clearly_better(best, linear) else best

    def learner_of(self, candidate: Candidate) -> Learner:
        """Only the latest is kept, so another is trained again."""
        if candidate not in self._latest:
            self._try(candidate)
        return self._latest[candidate]

    def forget_learner(self) -> None:
        self._latest = {}

    def _rivals(self) -> list[str]:
        if not self._encoder.dtypes:  # A sparse matrix has no fields for the others to tell apart.
            return ["fm"]
        return ["deepfm", "ffm"] if 2 <= len(self._encoder.encodings) <= _MOST_FFM_FIELDS else ["deepfm"]

    def _epoch_cost(self, candidate: Candidate) -> float:
        return self._values * _COSTS.get(candidate.model, _COSTS["deepfm"])

    def _try(self, candidate: Candidate) -> None:
        self.forget_learner()
        cost = self._epoch_cost(candidate)
        self._latest[candidate], outcome = self._attempt(candidate, int(np.clip(_WORK / 2 / cost, *_EPOCH_LIMITS)))
        self.outcomes[candidate], self._latest_epochs = outcome, outcome.spent
        self._work += outcome.spent * cost

    def _verdict(self, candidate: Candidate) -> Verdict:
        if candidate not in self.outcomes:
            self._try(candidate)
        return self.outcomes[candidate].verdict

    def _better(self, best: Candidate, other: Candidate, most_work: float) -> Candidate:
        verdict = self._verdict(best)
        is_affordable = self._work + self._latest_epochs * self._epoch_cost(other) <= most_work
        return other if is_affordable and self._judge.is_better(self._verdict(other), verdict) else best

    def _either_way(self, start: Candidate, most_work: float) -> Candidate:
        """Nothing but the labels can tell whether whole numbers are ids. If they are not, their ids are noise."""
        other = start._replace(number_ids=not start.number_ids) if self._has_number_ids else start
        return self._better(start, other, most_work)

    def _descend(self, start: Candidate, penalty: str, most_work: float) -> Candidate:
        """Change one penalty step by step, for as long as that helps."""
        if getattr(self._settings, penalty) != "auto":
            return start
        best = start
        for factor in (_STEP, 1 / _STEP):
            for _ in range(_MOST_STEPS):
                change: dict[str, Any] = {penalty: float(f"{getattr(best, penalty) * factor:.2g}")}
                other = best._replace(**change)
                if (best := self._better(best, other, most_work)) != other:
                    break
            if best != start:
                break
        return best

    def _is_clearly_better(self, candidate: Candidate, other: Candidate) -> bool:
        return self._judge.is_clearly_better(self._verdict(candidate), self._verdict(other))
