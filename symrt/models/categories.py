"""The ways to give a column's values ids. Their fields are what is saved."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, field
from typing import Self

import numpy as np

from symrt.data.columns import Column
from symrt.data.hashing import keys_of
from symrt.data.kernels import forms
from symrt.models.errors import BadType

UNKNOWN = 0  # the id of a value that a vocabulary lacks, and of a missing number
GROWING_HEIGHT = 2**63 - 1

_KINDS = {
    "booleans": [forms.BOOLEAN],
    "numbers": [forms.INTEGER, forms.CODE, forms.REAL, forms.ROUNDED],
    "text": [forms.TEXT],
}
_ENOUGH_TO_TELL = 20  # So many numbers in a row are no longer text that happens to be digits.
_MOST_NAMES = 1000  # A larger vocabulary is taken to be of ids, in which letter case matters.


def kinds_in(counts: list[int]) -> list[str]:
    """The kinds of values among some counts of forms."""
    return [kind for kind, own in _KINDS.items() if any(counts[form] for form in own)]


@dataclass
class Category:
    """Gives each value an id. The defaults are those of a saved model that lacks the field.

    Unless it does `accept_numbers`, a column that is typed as numbers is an error. If `of_numbers`, the column also has
    a number's encodings. If it `is_tidy`, a value is hashed by its one text, and otherwise as it is written. `kinds`
    are those of the fitted values.
    """

    column: str
    accept_numbers: bool
    of_numbers: bool
    _: KW_ONLY
    is_tidy: bool = False
    drops_zeros: bool = False
    kinds: list[str] = field(default_factory=list)

    @property
    def size(self) -> int:
        raise NotImplementedError

    def ids(self, keys: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def to_hash(self, column: Column) -> Column:
        """The column whose keys `ids` takes."""
        if self.of_numbers:  # No id is too large for a float, so a number that is must not be mistaken for one.
            return Column(self.column, column.numbers.clip(1 - 2**53, 2**53 - 1))
        self._check(column)
        return column.tidied(self.drops_zeros) if self.is_tidy else column

    def values_in(self, column: Column) -> Iterator[Column]:
        """The values to count."""
        values = self.to_hash(column)
        yield values.tidied() if self.of_numbers else values  # so that 7.0 is written as 7

    def _check(self, column: Column) -> None:
        """Refuse values that could be encoded, but only as unknown ones because their form has changed."""
        if column.is_list:
            raise self._changed("single values", "lists")
        if self.accept_numbers and not self.kinds:
            return
        counts = np.bincount(column.forms, minlength=forms.COUNT).tolist()
        found = kinds_in(counts)
        if found and column.has_typed_numbers and not self.accept_numbers:
            raise self._changed("codes with leading zeros" if "numbers" in self.kinds else "text", found[0])
        if not self.kinds or not (new := [kind for kind in found if kind not in self.kinds]):
            return
        fitted = " and ".join(self.kinds)
        if self.is_tidy and "text" not in self.kinds:
            row = np.isin(column.forms, _KINDS[new[0]]).argmax()
            raise column.error(row, f"is unlike the values that the model was fitted on, which were {fitted}")
        if new == found and (column.is_untyped or len(column) - counts[forms.MISSING] >= _ENOUGH_TO_TELL):
            raise self._changed(fitted, found[0])

    def _changed(self, fitted: str, found: str) -> BadType:
        return BadType(f"column {self.column!r} held {fitted} when the model was fitted, but now holds {found}")


@dataclass
class Vocabulary(Category):
    """Numbers the `values` from 1, and finds them by their `keys`. The text of a missing value is empty.

    The last values may have come after fitting, and have `later_ids` outside the vocabulary's own range. `spellings`
    pairs other ways in which a value was written with its text.
    """

    values: list[str]
    keys: np.ndarray
    later_ids: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    spellings: list[list[str]] = field(default_factory=list)

    @property
    def size(self) -> int:
        return len(self.values) - len(self.later_ids) + 1

    @property
    def value_ids(self) -> np.ndarray:
        return np.append(np.arange(1, self.size), self.later_ids)

    def ids(self, keys: np.ndarray) -> np.ndarray:
        known, ids = self._index
        places = known.searchsorted(keys)
        return np.where(known[places] == keys, ids[places], UNKNOWN)

    def other_cases(self) -> dict[str, int]:
        """The ids of names in another letter case, wherever that leaves no doubt."""
        if not self.is_tidy or self.size > _MOST_NAMES:
            return {}
        ids = dict(zip(self.values[:_MOST_NAMES], self.value_ids.tolist()))
        others: dict[str, int] = {}
        for text, number in ids.items():
            for other in dict.fromkeys([text.lower(), text.upper(), text.title(), text.capitalize()]):
                others[other] = UNKNOWN if other in others else number
        known = set(self.values)
        return {text: number for text, number in others.items() if number != UNKNOWN and text not in known}

    def extended(self, values: list[str], keys: np.ndarray, first_id: int | None) -> Self:
        """With more values, whose ids start at `first_id`, or else follow the others."""
        later_ids = self.later_ids if first_id is None else np.append(self.later_ids, first_id + np.arange(len(keys)))
        return dataclasses.replace(
            self, values=self.values + values, keys=np.append(self.keys, keys), later_ids=later_ids
        )

    @functools.cached_property
    def _index(self) -> tuple[np.ndarray, np.ndarray]:
        """The keys in order, and the id of each. Both end in an entry that is above every key."""
        others = self.other_cases()
        other_keys = keys_of([Column.of_objects(self.column, list(others))])[:, 0]
        keys = np.concatenate([self.keys, other_keys, [GROWING_HEIGHT]])
        order = keys.argsort()
        return keys[order], np.append(self.value_ids, [*others.values(), UNKNOWN])[order]


@dataclass
class Hashed(Category):
    """Hashes values into `rows` ids. With GROWING_HEIGHT of them, they are the ids of a table that grows."""

    rows: int

    @property
    def size(self) -> int:
        return self.rows

    def ids(self, keys: np.ndarray) -> np.ndarray:
        return keys % self.rows
