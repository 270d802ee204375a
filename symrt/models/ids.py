"""The ids of a recommender's users or items.

An id keeps its spelling, since it is handed back. Any spelling of the same value finds it, as 7 finds "007".
"""

from __future__ import annotations

import functools
import itertools
import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from symrt.data.columns import Column, distinct
from symrt.data.frames import listed
from symrt.data.kernels import forms
from symrt.data.sources import column_of
from symrt.data.values import PADDING, read
from symrt.models.errors import BadType, BadValue

UNKNOWN = -1  # as a place

_IN_THOUSANDS = re.compile(r"[1-9][0-9]{0,2}([,.'\s][0-9]{3})+")


class Ids:
    """Distinct ids in ascending order: all int64, or else all text."""

    def __init__(self, noun: str, values: np.ndarray) -> None:
        self.noun, self.values = noun, values

    def __len__(self) -> int:
        return len(self.values)

    @classmethod
    def of(cls, noun: str, parts: Sequence[np.ndarray]) -> Ids:
        """From results of `read_ids`."""
        if all(part.dtype != object for part in parts):
            return cls(noun, np.unique(np.concatenate(parts)))
        texts = dict.fromkeys(itertools.chain.from_iterable(map(_texts, parts)))
        by_letters = {_composed(text): text for text in reversed(texts)}
        return cls(noun, np.array(sorted(by_letters.values()), object))

    def extended(self, parts: Sequence[np.ndarray]) -> tuple[Ids, np.ndarray]:
        """With the new ids among some results of `read_ids`, and the places that the old ones then have."""
        new = [ids for part in parts if len(ids := part[self.places(part) == UNKNOWN])]
        if not new:
            return self, np.arange(len(self))
        both = self.values, Ids.of(self.noun, new).values
        if any(ids.dtype == object for ids in both):
            both = np.array(_texts(both[0]), object), np.array(_texts(both[1]), object)
        values, places = np.unique(np.concatenate(both), return_inverse=True)
        return Ids(self.noun, values), places[: len(self)]

    def places(self, ids: np.ndarray) -> np.ndarray:
        """Where each of some ids from `read_ids` is, or UNKNOWN."""
        places = self._places_as_spelled(ids)
        if len(rows := np.flatnonzero(places == UNKNOWN)):
            texts, which = distinct(_texts(ids[rows]))
            places[rows] = np.array(list(map(self._place_by_value, texts, _values_of(texts))))[which]
        return places

    def asked_places(self, column: Column, allows_new: bool, allows_missing: bool = False) -> np.ndarray:
        """Where the ids that a caller asks about are. A new id must be of a kind that is known: a number, or text."""
        _refuse_lists(column)
        places = np.full(len(column), UNKNOWN)
        if self.values.dtype == object:  # A saved model may hold an id that `read_ids` would refuse, such as "NA".
            places = self._places_as_spelled(np.array(column.spelled(), object))
        rows = np.flatnonzero(places == UNKNOWN)
        if allows_missing:
            rows = rows[column.forms[rows] != forms.MISSING]
        ids = read_ids(column.take(rows))
        places[rows] = self.places(ids)
        new = ids[places[rows] == UNKNOWN].tolist()
        if new and not allows_new:
            raise BadValue(f"the model was fitted without the {self.noun} {listed(new, 5)}")
        for one in new:
            if _is_digits(str(one)) not in self._kinds:
                examples = listed(self.values[:4].tolist(), 3)
                raise BadValue(f"{one!r:.60} is of another kind than the model's {self.noun}s, which are {examples}")
        return places

    def at(self, places: np.ndarray) -> np.ndarray:
        """The ids at these places. UNKNOWN gives None among texts, and -1 among numbers."""
        ids = self.values[places]
        ids[places == UNKNOWN] = None if ids.dtype == object else -1
        return ids

    def _places_as_spelled(self, ids: np.ndarray) -> np.ndarray:
        if self.values.dtype == object:
            return np.fromiter(map(self._by_text.get, _texts(ids), itertools.repeat(UNKNOWN)), np.int64, len(ids))
        if ids.dtype == object:
            places, are_numbers = np.full(len(ids), UNKNOWN), np.fromiter(map(_is_plain_integer, ids), bool)
            places[are_numbers] = self._places_as_spelled(ids[are_numbers].astype(np.int64))
            return places
        places = np.minimum(self.values.searchsorted(ids), len(self) - 1)
        return np.where(self.values[places] == ids, places, UNKNOWN)

    def _place_by_value(self, text: str, value: str) -> int:
        places = self._respelled.get(value, [])
        if value != text and (plain := self._places_as_spelled(np.array([value], object))[0]) != UNKNOWN:
            places = [plain, *places]
        if len(places) > 1:
            found = listed(self.values[places].tolist(), 5)
            raise BadValue(f"the {self.noun} {text} may be any of {found}; load the ids as text, as they are written")
        return places[0] if places else UNKNOWN

    @functools.cached_property
    def _by_text(self) -> dict[str, int]:
        return {text: place for place, text in enumerate(self.values.tolist())}

    @functools.cached_property
    def _respelled(self) -> dict[str, list[int]]:
        """By their value, the places of the ids that are not spelled as it is."""
        places: dict[str, list[int]] = {}
        if self.values.dtype == object:
            texts = self.values.tolist()
            for place, (text, value) in enumerate(zip(texts, _values_of(texts))):
                if text != value:
                    places.setdefault(value, []).append(place)
        return places

    @functools.cached_property
    def _kinds(self) -> set[bool]:
        """Whether each id is written in digits."""
        return set(map(_is_digits, self.values.tolist())) if self.values.dtype == object else {True}


def read_ids(column: Column) -> np.ndarray:
    """A column as int64 if it holds whole numbers, and otherwise as text. 7, 7.0, "7" and " 7.0" are one id."""
    _refuse_lists(column)
    if (is_missing := column.forms == forms.MISSING).any():
        raise column.error(is_missing.argmax(), "is a missing value, and no id; drop such rows, or rename the id")
    tidy = column.tidied()  # It refuses floats that may have merged ids.
    if tidy.storage in "iu" and np.can_cast(tidy.values.dtype, np.int64):
        return (tidy.values if tidy.codes is None else tidy.values[tidy.codes]).astype(np.int64)
    spellings, which = distinct(column.spelled())
    texts = [_trimmed(text, column.decimal) for text in spellings]
    if not (column.is_untyped or column.has_typed_numbers):
        return np.array(texts, object)[which]
    # A CSV file has no types, so its ids are numbers if they are written as numbers are.
    others = [text for text in texts if not _is_plain_integer(text)]
    if not others:
        return np.array(list(map(int, texts)), np.int64)[which]
    if column.is_untyped and len(others) < len(texts) and all(map(_IN_THOUSANDS.fullmatch, others)):
        row = (which == texts.index(others[0])).argmax()
        raise column.error(row, "may be a number with a thousands separator; remove those, or load the ids as text")
    return np.array(texts, object)[which]


def asked_ids(name: str, given: Any) -> tuple[Column, bool]:
    """The ids that a caller asks about, and whether that was one id and not a list."""
    if isinstance(given, Iterator):
        given = list(given)
    if len(getattr(given, "shape", ())) > 1:
        raise BadType(f"{name} must be one id or a list of them, not a table of the shape {given.shape}")
    is_one = isinstance(given, str | bytes) or not hasattr(given, "__len__")
    return column_of(name, [given] if is_one else given), is_one


def _refuse_lists(column: Column) -> None:
    if column.is_list:
        raise BadType(f"{column.name!r} must hold one id in each row, but holds lists")


def _trimmed(text: str, decimal: str) -> str:
    """Without padding, and without the decimals of a whole number."""
    text = text.strip(PADDING)
    whole, _, decimals = text.partition(decimal)
    return whole if decimals and not decimals.strip("0") and _is_digits(whole) else text


def _texts(ids: np.ndarray) -> list[str]:
    return ids.tolist() if ids.dtype == object else list(map(str, ids.tolist()))


def _values_of(texts: list[str]) -> list[str]:
    """Each id as it is written after being read as a number or a boolean, if it is one."""
    values = [read(_composed(text)) for text in texts]
    return [value.text.lstrip("0") or "0" if value.form == forms.CODE else value.text for value in values]


def _composed(text: str) -> str:
    """An accent may be a part of its letter, or a character of its own."""
    return unicodedata.normalize("NFC", text)


def _is_digits(text: str) -> bool:
    return text.removeprefix("-").isdecimal()


def _is_plain_integer(text: str) -> bool:
    return _is_digits(text) and len(text) <= 20 and str(int(text)) == text and -(2**63) <= int(text) < 2**63
