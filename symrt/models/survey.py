"""Reads a column part by part, in bounded memory, and then chooses its encodings."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

import numpy as np

from symrt.models.columns import INTEGER, LIST, NUMERIC, REAL, TEXT, TIME, Column
from symrt.models.encodings import GROWING_HEIGHT, Bag, Binned, Category, Encoding, Hashed, Scaled, Vocabulary
from symrt.models.errors import BadType

CATEGORIES = ("vocabulary", "hash", "grow")
ROLES = ("auto", "category", *CATEGORIES, "number", "scaled", "binned", "drop")

_ID_NAME = re.compile(r"(.*[\W_])?(id|Id|ID)|.*[a-z0-9](Id|ID)")
_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?(e[-+][0-9]+)?|True|False")
_EXACT = 2.0**53  # Above this, a float cannot tell neighbouring whole numbers apart.
_SAMPLE_SIZE = 1 << 15
_MERGED_ROWS = 1 << 15
_LEAST_REPEATS = 3  # How often its values occur on average, if a column of whole numbers may hold ids.


class Settings(NamedTuple):
    categories: str
    min_count: int
    max_categories: int
    bins: int
    hash_size: int


class Survey:
    """`role` is one of ROLES. The first part decides what "auto" leaves open."""

    def __init__(self, first: Column, role: str, settings: Settings) -> None:
        self._name, self._settings = first.name, settings
        self._method = role if role in CATEGORIES else settings.categories
        self._is_list = first.declared_kind == LIST
        self._role = _role_of(first) if role == "auto" else "category" if role in CATEGORIES else role
        self._is_category = self._role == "category"
        if self._is_list and not self._is_category:
            raise BadType(f"column {self._name!r} holds lists, which cannot be {role!r}")
        self._may_be_ids = role == "auto" and self._role == "number"
        self._counter = Counter(settings.max_categories, settings.min_count)
        self._sample, self._stride, self._rng = np.zeros(0), 1, np.random.default_rng(0)
        self._has_numbers = self.has_times = False
        self._kinds: set[str] = set()

    def add(self, column: Column) -> None:
        self.has_times |= column.declared_kind == TIME
        if self._is_category:
            column = column.items()[0] if self._is_list else column
            self._note_kind(column)
            if self._method == "vocabulary":
                self._counter.add(column)
            return
        known = column.numbers[~np.isnan(column.numbers)]
        self._may_be_ids = self._may_be_ids and bool((known == np.trunc(known)).all() and (abs(known) < _EXACT).all())
        if self._may_be_ids:
            self._counter.add(Column(self._name, column.numbers))
        # Each number has the same chance to be in the sample, which halves whenever the sample is full.
        self._sample = np.append(self._sample, known[self._rng.random(len(known)) * self._stride < 1])
        while len(self._sample) > 2 * _SAMPLE_SIZE:
            self._sample, self._stride = self._sample[self._rng.random(len(self._sample)) < 0.5], 2 * self._stride

    def encodings(self) -> list[Encoding]:
        if self._is_category:
            category = self._category(of_numbers=False)
            return [Bag(self._name, category) if self._is_list else category]
        chosen: list[Encoding] = []
        if self._role != "scaled":
            chosen.append(Binned.fit(self._name, self._sample, self._settings.bins))
        if self._role == "scaled" or (self._role == "number" and len(np.unique(self._sample)) > 2):
            chosen.append(Scaled.fit(self._name, self._sample))
        if self._may_be_ids and self._settings.bins < self._counter.distinct() <= self._counter.rows / _LEAST_REPEATS:
            chosen.append(self._category(of_numbers=True))
        return chosen

    def dtype(self) -> str:
        """The type that best holds the column's values, or its lists' items: "float64", "int64" or "str"."""
        if not self._is_category:
            return "float64"
        if self._is_list or not self._kinds or not self._kinds <= {INTEGER, REAL, TIME}:
            return "str"
        values, _ = self._counter.frequent()
        if not all(re.fullmatch(r"(-?[1-9][0-9]*|0)?", value) for value in values):
            return "str"
        largest = max((abs(int(value)) for value in values if value), default=0)
        if self._kinds == {INTEGER} and "" not in values:
            return "int64" if largest < 2**63 else "str"
        return "float64" if largest < _EXACT else "str"

    def _note_kind(self, column: Column) -> None:
        if column.declared_kind == LIST:
            raise BadType(f"column {self._name!r} holds lists of lists, or lists only in some parts")
        if not self._kinds and len(column):
            sample = column.sample()
            self._has_numbers = not sample or any(map(_NUMBER.fullmatch, sample))
            is_whole = sample and all(re.fullmatch(r"-?[0-9]+", text) for text in sample)
            is_untyped = type(column).declared_kind == TEXT
            self._kinds.add(INTEGER if is_untyped and is_whole else column.declared_kind)

    def _category(self, of_numbers: bool) -> Category:
        accept_numbers = of_numbers or self._has_numbers
        if self._method != "vocabulary":
            rows = self._settings.hash_size if self._method == "hash" else GROWING_HEIGHT
            return Hashed(self._name, accept_numbers, of_numbers, rows)
        values, keys = self._counter.frequent()
        return Vocabulary(self._name, accept_numbers or any(map(_NUMBER.fullmatch, values)), of_numbers, values, keys)


def check_kind(column: Column, only_integers: bool, takes_times: bool) -> None:
    """Refuse a column that could be encoded, but is plainly not what was fitted."""
    if column.declared_kind == TIME and not takes_times:
        raise BadType(f"column {column.name!r} now holds times, but did not when the model was fitted")
    if only_integers and column.declared_kind == TEXT:
        sample = column.sample()
        if sample and not any(map(_NUMBER.fullmatch, sample)):
            raise BadType(
                f"column {column.name!r} held integers when the model was fitted, but now holds text: {sample[0]!r:.50}"
            )


def _role_of(column: Column) -> str:
    if column.is_declared_category or _ID_NAME.fullmatch(column.name) or column.kind not in NUMERIC:
        return "category"
    return "category" if column.kind == INTEGER and np.nanmax(abs(column.numbers), initial=0) >= _EXACT else "number"


class Counter:
    """Counts values by their keys. When there are too many to hold, the rarest are forgotten."""

    def __init__(self, most: int, min_count: int) -> None:
        self._most, self._min_count, self.rows = most, min_count, 0
        self._keys, self._counts, self._texts = np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0, object)
        self._waiting: list[Column] = []

    def add(self, column: Column) -> None:
        self._waiting.append(column)
        self.rows += len(column)
        if sum(map(len, self._waiting)) >= _MERGED_ROWS:
            self._merge()

    def distinct(self) -> int:
        self._merge()
        return len(self._keys)

    def frequent(self) -> tuple[list[str], np.ndarray]:
        """The text and the keys of the values to keep, the most frequent first."""
        self._merge()
        order = np.argsort(-self._counts, kind="stable")[: self._most]
        kept = order[self._counts[order] >= self._min_count]
        return self._texts[kept].tolist(), self._keys[kept]

    def _merge(self) -> None:
        columns, self._waiting = [column for column in self._waiting if len(column)], []
        if not columns:
            return
        keys, rows, counts = np.unique(
            np.concatenate([c.keys() for c in columns]), return_index=True, return_counts=True
        )
        places = self._keys.searchsorted(keys)
        is_new = np.append(self._keys, -1)[places] != keys
        fillers: Any = keys[is_new], 0, None
        self._keys, self._counts, self._texts = (
            np.insert(array, places[is_new], filler)
            for array, filler in zip((self._keys, self._counts, self._texts), fillers)
        )
        places = self._keys.searchsorted(keys)
        before = self._counts[places]
        self._counts[places] += counts
        # Text is made only for the values that have just become frequent enough.
        is_due = (before < self._min_count) & (before + counts >= self._min_count)
        for column in columns:
            is_here = is_due & (rows >= 0) & (rows < len(column))
            self._texts[places[is_here]] = column.texts(rows[is_here])
            rows = rows - len(column)
        if len(self._keys) > 2 * self._most:
            kept = np.sort(np.argsort(-self._counts, kind="stable")[: self._most])
            self._keys, self._counts, self._texts = self._keys[kept], self._counts[kept], self._texts[kept]
