"""The second reading of a column: what its role's encodings must learn."""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

import numpy as np

from symrt.data.columns import Column
from symrt.data.kernels import forms
from symrt.models.categories import GROWING_HEIGHT, Category, Hashed, Vocabulary, kinds_in
from symrt.models.counting import NumberSample, ValueCounter
from symrt.models.encodings import DAY, Bag, Binned, Calendar, Encoding, Scaled, Vector
from symrt.models.errors import BadValue
from symrt.models.roles import CATEGORIES, NUMBERS, Profile
from symrt.models.timing import TimeReading

_LEAST_REPEATS = 3  # How often its values occur on average, if a column of whole numbers may hold ids.
_LEAST_SPAN_OF_A_TREND = 2 * 365 * DAY  # Over less, a slope may be a season's, which would go on for ever.


class Settings(NamedTuple):
    categories: str
    min_count: int
    max_categories: int
    bins: int
    hash_size: int


class Survey:
    """Learns from a column part by part. Times come to it as seconds."""

    dtype = "float64"  # that best holds the column's values, or its lists' items

    def add(self, column: Column) -> None:
        raise NotImplementedError

    def encodings(self) -> list[Encoding]:
        raise NotImplementedError

    def known_share(self) -> float:
        """The share of the values read that the encodings tell apart from unknown ones."""
        return 1.0


def survey_for(
    profile: Profile, role: str, time: TimeReading | None, settings: Settings, is_first_part: bool
) -> Survey:
    if role == "vector":
        return VectorSurvey(profile)
    if role in NUMBERS or role == "time":
        return NumberSurvey(profile, role, time is not None and time.has_date, settings, is_first_part)
    return CategorySurvey(profile, role, time is not None, settings)


class CategorySurvey(Survey):
    """For single values, lists and text."""

    def __init__(self, profile: Profile, role: str, is_time: bool, settings: Settings) -> None:
        self._method, self._settings = role if role in CATEGORIES else settings.categories, settings
        self._counter = ValueCounter(settings.max_categories, settings.min_count)
        values, name = profile.items or profile, profile.name
        if role == "text" or is_time or role in NUMBERS:
            self._category = Category(name, True, role in NUMBERS, is_tidy=role != "text")
        elif role == "tags":
            self._category = Category(name, True, False, is_tidy=True, folds_spelling=not values.case_matters)
        else:
            kinds = kinds_in(values.counts.tolist())
            self._category = Category(
                name,
                accept_numbers=values.has_typed_numbers or (kinds != ["text"] and not values.needs_its_zeros),
                of_numbers=False,
                is_tidy=True,
                drops_zeros=not values.needs_its_zeros,
                folds_spelling=not values.case_matters,
                kinds=[] if profile.given == "category" and "text" in kinds else sorted({*kinds, *values.chance_kinds}),
            )
        self._bag = None
        if role in ("text", "tags") or profile.items:
            self._bag = Bag(name, self._category, role == "text", profile.separator if role == "tags" else "")
        self._needs_no_reading = profile.is_tidy and not (self._bag or is_time or role in NUMBERS)
        self.dtype = "str" if self._bag else profile.category_dtype()

    def add(self, column: Column) -> None:
        if self._method != "vocabulary" and not self._category.of_numbers:
            return
        if self._needs_no_reading:
            self._counter.add(column)
        else:
            for values in (self._bag or self._category).values_in(column):
                self._counter.add(values)

    def repeats_like_ids(self) -> bool:
        return self._settings.bins < self._counter.distinct() <= self._counter.rows / _LEAST_REPEATS

    def encodings(self) -> list[Encoding]:
        category: Category
        if self._method == "vocabulary":
            values, keys, _ = self._counter.frequent()
            category = Vocabulary(**vars(self._category)).extended(values, keys, self._counter.spellings)
        else:
            rows = self._settings.hash_size if self._method == "hash" else GROWING_HEIGHT
            category = Hashed(**vars(self._category), rows=rows)
        return [category if self._bag is None else dataclasses.replace(self._bag, items=category)]

    def known_share(self) -> float:
        if self._method != "vocabulary":
            return 1.0
        return float(self._counter.frequent()[2].sum() / max(self._counter.rows, 1))


class NumberSurvey(Survey):
    """For numbers and times. After a first part, later rows may vary in ways that it does not."""

    def __init__(self, profile: Profile, role: str, has_dates: bool, settings: Settings, is_first_part: bool) -> None:
        self._has_dates, self._is_first_part = has_dates, is_first_part
        self._name, self._role, self._bins, self._sample = profile.name, role, settings.bins, NumberSample()
        self._ids = CategorySurvey(profile, role, False, settings) if profile.may_hold_ids else None

    def add(self, column: Column) -> None:
        self._sample.add(column.numbers[~np.isnan(column.numbers)])
        if self._ids:
            self._ids.add(column)

    def encodings(self) -> list[Encoding]:
        name, sample = self._name, self._sample.numbers
        chosen: list[Encoding] = [] if self._role == "scaled" else [Binned.fit(name, sample, self._bins)]
        has_slope = len(np.unique(sample)) > 2
        if has_slope and self._role == "time" and self._has_dates:
            has_slope = bool(np.ptp(np.quantile(sample, [0.005, 0.995])) >= _LEAST_SPAN_OF_A_TREND)
        if self._role == "scaled" or (self._role != "binned" and (has_slope or self._is_first_part)):
            chosen.append(Scaled.fit(name, sample))
        if self._role == "time":
            has_hours = self._is_first_part or (sample % DAY).any()
            parts = ["hour", "weekday", "month"] if has_hours else ["weekday", "month"]
            chosen += [Calendar(name, part) for part in parts]
        if self._ids and self._ids.repeats_like_ids():
            chosen += self._ids.encodings()
        return chosen


class VectorSurvey(Survey):
    def __init__(self, profile: Profile) -> None:
        if not profile.lengths or profile.counts[forms.MISSING] < profile.counts.sum():
            raise BadValue(f"column {profile.name!r} must hold lists of numbers to be a 'vector'")
        self._name, self._length = profile.name, max(profile.lengths)
        self._counts, self._means, self._squares = np.zeros((3, self._length))

    def add(self, column: Column) -> None:
        """Chan's way to merge variances, which a large mean does not disturb."""
        vectors = Vector.matrix_of(column, self._length)
        counts = (~np.isnan(vectors)).sum(axis=0)
        means = np.nansum(vectors, axis=0) / np.maximum(counts, 1)
        shift, share = means - self._means, counts / np.maximum(self._counts + counts, 1)
        self._squares += np.nansum(np.square(vectors - means), axis=0) + np.square(shift) * share * self._counts
        self._means += shift * share
        self._counts += counts

    def encodings(self) -> list[Encoding]:
        deviations = np.sqrt(self._squares / np.maximum(self._counts, 1))
        is_constant = deviations <= 1e-12 * abs(self._means)
        return [Vector(self._name, self._means, np.where(is_constant, 1, deviations))]
