"""The ways to give a column's values ids. Their fields are what is saved."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Self

import numpy as np

from symrt.data.columns import Column
from symrt.data.hashing import keys_of
from symrt.data.kernels import forms
from symrt.data.values import folded
from symrt.models.errors import BadType
from symrt.models.key_index import KeyIndex

UNKNOWN = 0  # the id of a value that a vocabulary lacks, and of a missing number
GROWING_HEIGHT = 2**63 - 1
_FEW_ROWS = 400  # Up to here, a dict finds values in less time than it takes to hash them by a kernel.

_KINDS = {
    "booleans": [forms.BOOLEAN],
    "numbers": [forms.INTEGER, forms.CODE, forms.REAL, forms.ROUNDED],
    "text": [forms.TEXT],
}


def kinds_in(counts: list[int]) -> list[str]:
    """The kinds of values among some counts of forms."""
    return [kind for kind, own in _KINDS.items() if any(counts[form] for form in own)]


@dataclass
class Category:
    """Gives each value an id. The defaults are those of a saved model that lacks the field.

    Unless it does `accept_numbers`, a column that is typed as numbers is an error. If `of_numbers`, the column also has
    a number's encodings. If it `is_tidy`, a value is hashed by its one text, and otherwise as it is written. `kinds`
    are those that the fitted values had or could have had. If it `folds_spelling`, values are compared `folded`.
    """

    column: str
    accept_numbers: bool
    of_numbers: bool
    _: KW_ONLY
    is_tidy: bool = False
    drops_zeros: bool = False
    folds_spelling: bool = False
    kinds: list[str] = field(default_factory=list)

    @property
    def size(self) -> int:
        raise NotImplementedError

    def ids(self, column: Column) -> np.ndarray:
        return self.ids_of_values(self.values_of(column))

    def ids_of_values(self, values: Column) -> np.ndarray:
        """The ids of a result of `values_of`."""
        raise NotImplementedError

    def values_of(self, column: Column) -> Column:
        """The column as it is hashed and counted."""
        if self.of_numbers:  # No id is too large for a float, so a number that is must not be mistaken for one.
            return Column(self.column, column.numbers.clip(1 - 2**53, 2**53 - 1)).tidied()
        self._check(column)
        return column.tidied(self.drops_zeros) if self.is_tidy else column

    def values_in(self, column: Column) -> list[Column]:
        """The values to count, as a bag gives its own."""
        return [self.values_of(column)]

    def _check(self, column: Column) -> None:
        """Refuse values that could only be unknown ones because their form has changed. Each row is judged alone."""
        if column.is_list:
            raise self._changed("single values", "lists")
        if self.accept_numbers and not self.kinds:
            return
        found = kinds_in(np.bincount(column.forms, minlength=forms.COUNT).tolist())
        if not self.accept_numbers and found and column.has_typed_numbers:
            raise self._changed("codes with leading zeros" if self.kinds == ["numbers"] else "text", found[0])
        new = [kind for kind in found if kind not in self.kinds]
        if self.kinds and new and (self.is_tidy or new == found):  # A model of version 1 took text among its integers.
            cure = "give None for it"
            if "text" in self.kinds:
                cure += f" or, if such values belong here, fit with columns={{{self.column!r}: 'category'}}"
            raise column.error(
                np.isin(column.forms, _KINDS[new[0]]).argmax(),
                f"is unlike the values that the model was fitted on, which were {' and '.join(self.kinds)}; {cure}",
            )

    def _changed(self, fitted: str, found: str) -> BadType:
        return BadType(f"column {self.column!r} held {fitted} when the model was fitted, but now holds {found}")


@dataclass
class Vocabulary(Category):
    """Numbers the `values` from 1, and finds them by their `keys`. The text of a missing value is empty.

    The last values may have come after fitting, and have `later_ids` outside the vocabulary's own range. `spellings`
    pairs other ways in which a value was written with its text.
    """

    values: list[str] = field(default_factory=list)
    keys: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    later_ids: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    spellings: list[list[str]] = field(default_factory=list)

    @property
    def size(self) -> int:
        return len(self.values) - len(self.later_ids) + 1

    @property
    def value_ids(self) -> np.ndarray:
        return np.append(np.arange(1, self.size), self.later_ids)

    def ids(self, column: Column) -> np.ndarray:
        """Most values are written as they were in fitting, and need neither checks nor tidying."""
        storage = column.storage
        if not (storage == "T" and not column.is_bytes) and not (storage in "iu" and self.accept_numbers):
            return super().ids(column)
        if len(column) > _FEW_ROWS:
            ids = self._index.find(keys_of(column))
        else:
            texts = ("" if value is None else str(value) for value in column.objects())
            ids = np.array([self._ids_by_text.get(text, UNKNOWN) for text in texts], np.int64)
        (rows,) = (ids == UNKNOWN).nonzero()
        if len(rows):
            ids[rows] = super().ids(column if len(rows) == len(ids) else column.take(rows))
        return ids

    def ids_of_values(self, values: Column) -> np.ndarray:
        ids = self._index.find(keys_of(values))
        if self.folds_spelling and (is_unknown := ids == UNKNOWN).any():
            ids[is_unknown] = self._folded_index.find(keys_of(values.folded())[is_unknown])
        return ids

    def extended(
        self, values: list[str], keys: np.ndarray, spellings: Mapping[str, str], first_id: int | None = None
    ) -> Self:
        """With more values, whose ids start at `first_id`, or else follow the others.

        Values that fold alike become one, under the spelling that comes first.
        """
        firsts: dict[str, int] = {}
        places = {text: firsts.setdefault(self._fold(text), place) for place, text in enumerate(values)}
        kept = list(firsts.values())
        written = [[old, values[places[text]]] for old, text in spellings.items() if text in places]
        written += [[text, values[place]] for text, place in places.items() if text != values[place]]
        later_ids = self.later_ids if first_id is None else np.append(self.later_ids, first_id + np.arange(len(kept)))
        return dataclasses.replace(
            self,
            values=self.values + [values[place] for place in kept],
            keys=np.append(self.keys, keys[kept]),
            later_ids=later_ids,
            spellings=self.spellings + written,
        )

    def _fold(self, text: str) -> str:
        return folded(text) if self.folds_spelling else text

    @functools.cached_property
    def _ids_by_text(self) -> dict[str, int]:
        return dict(zip(self.values, self.value_ids.tolist()))

    @functools.cached_property
    def _index(self) -> KeyIndex:
        return KeyIndex(self.keys, self.value_ids, UNKNOWN)

    @functools.cached_property
    def _folded_index(self) -> KeyIndex:
        return KeyIndex(keys_of(Column.of_objects(self.column, self.values).folded()), self.value_ids, UNKNOWN)


@dataclass
class Hashed(Category):
    """Hashes values into `rows` ids. With GROWING_HEIGHT of them, they are the ids of a table that grows."""

    rows: int

    @property
    def size(self) -> int:
        return self.rows

    def ids_of_values(self, values: Column) -> np.ndarray:
        return keys_of(values.folded() if self.folds_spelling else values) % self.rows
