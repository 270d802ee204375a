"""Whether dates that span under two years show a lasting change in the labels, or what may be a season.

Over so short a time a month says what the date's bins say, and takes half of it. That suits a season, which comes back.
But labels that have only risen would be predicted to fall, when the next month is a new one or last year's.
"""

from __future__ import annotations

import numpy as np
from sklearn.isotonic import isotonic_regression

from symrt.models.encoder import Encoder
from symrt.models.encodings import DAY, Binned, Calendar, Encoding, Scaled
from symrt.models.examples import Examples
from symrt.models.objectives import Objective

_LEAST_SPAN_OF_SEASONS = 270 * DAY  # Over less, no month comes again within a quarter of a year.
_ROWS_AT_ONCE = 8192  # Each has a target for every class.
_LEAST_PERIODS, _MOST_PERIODS = 5, 16
# The parts of the periods' differences, beyond chance, that a fit must explain. Of a year's sine wave, a curve that
# goes one way explains under 0.8. Of a single step, a line explains up to 0.75.
_ONE_WAY, _STEADY = 0.97, 0.9
_LEAST_EVIDENCE = 16  # What a line explains, over what it would by chance: four standard errors.


def with_trends(encoder: Encoder, examples: Examples, objective: Objective) -> Encoder:
    """A date keeps its month only if there may be seasons. It gains a slope if the labels change steadily."""
    courses = {bins.column: _Course(bins, objective.outputs) for bins in _dates_without_a_slope(encoder)}
    if not courses:
        return encoder
    for frame, y, weights in examples:
        labels = objective.encode(y)
        for name, course in courses.items():
            times = encoder.times[name].seconds(frame.column(name)).numbers
            for start in range(0, frame.rows, _ROWS_AT_ONCE):
                rows = slice(start, start + _ROWS_AT_ONCE)
                course.add(times[rows], objective.targets(labels[rows]), weights[rows])
    encodings = list(encoder.encodings)
    for name, course in courses.items():
        month = next(place for place, one in enumerate(encodings) if _is_month_of(one, name))
        by_a_line, by_one_way = course.explained()
        if by_a_line >= _STEADY:
            encodings[month] = Scaled.fit(name, course.edges)
        elif by_one_way >= _ONE_WAY or course.span < _LEAST_SPAN_OF_SEASONS:
            del encodings[month]
    return encoder.with_encodings(encodings)


def _is_month_of(encoding: Encoding, name: str) -> bool:
    return isinstance(encoding, Calendar) and (encoding.column, encoding.part) == (name, "month")


def _dates_without_a_slope(encoder: Encoder) -> list[Binned]:
    dated = {name for name, reading in encoder.times.items() if reading.has_date and encoder.roles[name] == "time"}
    dated -= {scaled.column for scaled in encoder.scaled}
    return [one for one in encoder.encodings if isinstance(one, Binned) and one.column in dated and len(one.edges) > 1]


class _Course:
    """Sums the rows of each period, which is one or more of a date's bins."""

    def __init__(self, bins: Binned, outputs: int) -> None:
        step = -(-(len(bins.edges) + 1) // _MOST_PERIODS)
        self.edges = bins.edges[step - 1 :: step]
        # A stray date, such as 1970-01-01, must not move its period.
        margin = 2 * np.diff(bins.edges).max()
        self._limits = bins.edges[0] - margin, bins.edges[-1] + margin
        self._first, self._last = np.inf, -np.inf
        self._sums = np.zeros((4 + outputs, len(self.edges) + 1))

    @property
    def span(self) -> float:
        return self._last - self._first

    def add(self, times: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> None:
        is_there = ~np.isnan(times)
        times, targets, weights = times[is_there].clip(*self._limits), targets[is_there], weights[is_there]
        self._first, self._last = times.min(initial=self._first), times.max(initial=self._last)
        periods = self.edges.searchsorted(times)
        for sums, values in zip(self._sums, [1, weights, times, np.square(targets).sum(axis=1), *targets.T]):
            sums += np.bincount(periods, weights * values, len(sums))

    def explained(self) -> tuple[float, float]:
        """The parts of the differences among the periods' mean targets that a line and a one-way curve explain."""
        sums = self._sums[:, self._sums[0] > 0]
        if (count := sums.shape[1]) < _LEAST_PERIODS:
            return 0, 0
        weights, (own_weights, times, squares), means = sums[0], sums[1:4] / sums[0], sums[4:] / sums[0]
        # What chance adds to the weighted square of one period's mean.
        chance = np.mean(own_weights) * np.average(squares - np.square(means).sum(axis=0), weights=weights)
        times = times - np.average(times, weights=weights)
        means = means - np.average(means, axis=1, weights=weights)[:, None]
        slopes = means @ (weights * times) / (weights @ np.square(times))
        line = np.outer(slopes, times)
        curve = [isotonic_regression(one, sample_weight=weights) for one in means * np.sign(slopes)[:, None]]
        total, of_line, of_curve = (np.square(fit).sum(axis=0) @ weights for fit in (means, line, curve))
        if of_line <= _LEAST_EVIDENCE * max(chance, 0):
            return 0, 0
        real = total - (count - 2) * chance
        return of_line / real, of_curve / real
