"""The first reading of a column: what all its values are like, and so which role suits it."""

from __future__ import annotations

import re

import numpy as np

from symrt.data.columns import Column
from symrt.data.kernels import forms
from symrt.data.times import ORDERS, read_time
from symrt.data.values import EXACT, read_list
from symrt.models import phrases
from symrt.models.counting import DistinctSample
from symrt.models.errors import BadValue
from symrt.models.timing import TimeProfile, TimeReading

CATEGORIES = ("vocabulary", "hash", "grow")
NUMBERS = ("number", "scaled", "binned")
TIMES = ("time", *(f"time:{order}" for order in ORDERS))
ROLES = ("auto", "category", *CATEGORIES, *NUMBERS, "tags", "text", *TIMES, "vector", "drop")

_ID_NAME = re.compile(r"(.*[\W_])?(id|Id|ID)|.*[a-z0-9](Id|ID)")
_PROBES = 16  # cells of a part, which decide whether all its cells are tried as times or as lists
_MOST = 0.75  # A column is of one kind if this share of it is. The other cells are then errors.
_STRAY_CODES = 0.05  # Below this share, cells such as 007 are numbers that somebody padded.
_FEW_VALUES = 32  # So few numbers are learned as well by a category.
_COUNTED_NUMBERS = 4096
# Phrases are text if they seldom repeat, and sentences always are.
_PHRASE_WORDS, _SENTENCE_WORDS, _PHRASE_REPEATS = 1.5, 6, 5


class Profile:
    """What a column holds. It does not depend on the source, or on how the rows are cut into parts."""

    def __init__(self, name: str, role: str) -> None:
        self.name, self.given = name, role
        self.counts = np.zeros(forms.COUNT, np.int64)
        self.items: Profile | None = None  # if it holds lists
        self.lengths: set[int] = set()  # of the lists that are not empty
        self.has_missing = self.has_typed_numbers = self.has_floats = False
        self._is_categorical = self._has_typed_times = self._has_typed_text = False
        self.is_tidy = True  # Every value is written as its one text.
        self._largest = 0.0
        self._longest_code, self._fewest_digits = 0, np.inf
        self._numbers, self._texts = np.zeros(0), DistinctSample()
        self._times = TimeProfile(name)
        self._stray_text = ""  # the start of an error about the first cell that is no number

    def add(self, column: Column) -> None:
        self._is_categorical |= column.is_categorical
        may_hold_lists = self.given not in ("text", "tags") and not self.counts[forms.TEXT]
        if column.is_list or (may_hold_lists and _holds_written_lists(column)):
            self._add_lists(column)
            return
        counts = np.bincount(column.forms, minlength=forms.COUNT)
        self.counts += counts
        self.is_tidy &= column.is_tidy and not counts[forms.CODE] and not counts[forms.ROUNDED]
        self.has_missing |= bool(counts[forms.MISSING])
        if counts[forms.MISSING] == len(column):
            return
        self.has_typed_numbers |= column.has_typed_numbers
        self.has_floats |= column.has_floats
        self._has_typed_times |= column.is_time
        self._has_typed_text |= not (column.is_untyped or column.has_typed_numbers or column.is_time)
        if counts[forms.INTEGER : forms.TEXT].any():
            self._add_numbers(column)
        if counts[forms.TEXT]:
            self._add_text(column.take(np.flatnonzero(column.forms == forms.TEXT)))

    def role(self) -> str:
        role = self._guess() if self.given == "auto" else "time" if self.given in TIMES else self.given
        if self.items is not None and role not in ("vector", "tags", "category", *CATEGORIES):
            raise BadValue(f"column {self.name!r} holds lists, which cannot be {role!r}")
        return role

    def time_reading(self, role: str) -> TimeReading | None:
        """How the column becomes seconds, if its role calls for that."""
        if role == "time" or (self._has_typed_times and role != "text") or (role in NUMBERS and self._times.count):
            return self._times.reading(self.given.partition(":")[2])
        return None

    @property
    def separator(self) -> str:
        """Between its tags."""
        return phrases.commonest_separator(self._texts.texts)

    @property
    def case_matters(self) -> bool:
        texts = self._texts.texts
        if self.given == "tags" or phrases.are_tags(texts):
            texts = list({part.strip() for text in texts for part in text.split(self.separator)})
        return phrases.case_matters(texts)

    @property
    def chance_kinds(self) -> list[str]:
        """What a text of this column may happen to look like: a hexadecimal id a number, or a title a boolean."""
        chances = {
            "numbers": phrases.may_be_digits(self._texts.texts),
            "booleans": len(self._texts.texts) > _FEW_VALUES,
        }
        return [kind for kind, is_possible in chances.items() if is_possible]

    @property
    def may_hold_ids(self) -> bool:
        """Whether it holds only whole numbers, and nobody has said what they are."""
        return self.given == "auto" and self._has_only(forms.INTEGER, forms.CODE)

    @property
    def needs_its_zeros(self) -> bool:
        """Whether two codes, such as 01 and 001, could differ in their leading zeros alone."""
        return self._longest_code > self._fewest_digits

    def category_dtype(self) -> str:
        """The type that best holds the values as categories: "float64", "int64" or "str"."""
        if self._has_typed_times:
            return "float64"
        if self._has_typed_text or not self.counts[forms.INTEGER] or not self._has_only(forms.INTEGER):
            return "str"
        if not self.has_floats and not self.has_missing:
            return "int64" if self._largest < 2**63 else "str"
        return "float64" if self._largest < EXACT else "str"

    @property
    def filled_share(self) -> float:
        return float(1 - self.counts[forms.MISSING] / max(self.counts.sum(), 1))

    @property
    def is_blank(self) -> bool:
        """Whether its role had to be guessed without a single value."""
        return self.given == "auto" and self.items is None and self._has_only()

    def _has_only(self, *allowed: int) -> bool:
        return bool(self.counts[[forms.MISSING, *allowed]].sum() == self.counts.sum())

    def _add_lists(self, column: Column) -> None:
        lengths = column.lists.lengths
        self.items = self.items or Profile(self.name, "category")
        self.items.add(column.lists.items)
        self.lengths.update(np.unique(lengths[lengths > 0]).tolist())
        self.has_missing |= not lengths.all()

    def _add_numbers(self, column: Column) -> None:
        numbers, read = column.loose_numbers, column.forms
        if len(whole := numbers[read == forms.INTEGER]):
            self._largest = max(self._largest, abs(whole).max())
            if (whole >= 0).any():
                self._fewest_digits = min(self._fewest_digits, len(str(int(whole[whole >= 0].min()))))
        if len(rows := np.flatnonzero(read == forms.CODE)):
            lengths = set(map(len, column.take(rows).texts()))
            self._longest_code = max(self._longest_code, *lengths)
            self._fewest_digits = min(self._fewest_digits, *lengths)
        if self.given == "auto" and len(self._numbers) < _COUNTED_NUMBERS:
            self._numbers = np.union1d(self._numbers, numbers[~np.isnan(numbers)])[:_COUNTED_NUMBERS]

    def _add_text(self, column: Column) -> None:
        if column.is_time or not np.isnan([read_time(text)[: len(ORDERS)] for text in _probes(column)]).all():
            self._times.add(column)
        if not column.is_time:
            self._texts.add(column.tidied())
            self._stray_text = self._stray_text or str(column.error(0, ""))

    def _guess(self) -> str:
        filled = self.counts.sum() - self.counts[forms.MISSING]
        if self.items is not None:
            return self._guess_for_lists(self.items)
        if _ID_NAME.fullmatch(self.name) or not filled:
            return "category"
        if self._is_categorical:  # A frame's text is often made categorical just to save memory.
            return self._guess_for_text(filled)
        if self._times.count >= _MOST * filled:
            return "time"
        if not self.counts[forms.TEXT]:
            has_large_ids = self._largest >= EXACT and self._has_only(forms.INTEGER, forms.CODE)
            return "category" if self._holds_codes(filled) or has_large_ids else "number"
        self._refuse_written_quantities(filled)
        return self._guess_for_text(filled)

    def _guess_for_text(self, filled: int) -> str:
        texts = self._texts.texts
        if phrases.are_tags(texts):
            return "tags"
        words, seldom_repeats = phrases.mean_words(texts), self._texts.estimated_count * _PHRASE_REPEATS >= filled
        if self._is_categorical:
            return "text" if words >= _SENTENCE_WORDS and seldom_repeats else "category"
        has_parts = words >= _PHRASE_WORDS or phrases.are_addresses(texts)
        return "text" if words >= _SENTENCE_WORDS or (has_parts and seldom_repeats) else "category"

    def _refuse_written_quantities(self, filled: int) -> None:
        """As categories they would teach almost nothing."""
        texts, has_many = self._texts.texts, self._texts.estimated_count > _FEW_VALUES
        if (not self._holds_codes(filled) and self._is_mostly_numbers(filled)) or (
            has_many and phrases.have_one_unit(texts)
        ):
            cause = (
                "is not a number, but the column seems to hold numbers. Write them plainly or leave such cells blank"
            )
        elif has_many and phrases.are_joined_floats(texts):
            cause = "seems to hold several numbers. Give each a column, or write them as a list, such as [0.5, 2]"
        else:
            return
        raise BadValue(
            f"{self._stray_text}{cause}; or, to fit it as categories, pass columns={{{self.name!r}: 'category'}}"
        )

    def _guess_for_lists(self, items: Profile) -> str:
        is_numeric = items._has_only(forms.INTEGER, forms.REAL, forms.ROUNDED)
        if not is_numeric or _ID_NAME.fullmatch(self.name.removesuffix("s")):
            return "category"
        if items.counts[forms.REAL] and len(self.lengths) > 1:
            raise BadValue(
                f"column {self.name!r} holds lists of {min(self.lengths)} to {max(self.lengths)} floats, but vectors "
                f"must have one length; to take each float as a category, pass columns={{{self.name!r}: 'category'}}"
            )
        return "vector" if len(self.lengths) == 1 and (items.counts[forms.REAL] or items.has_floats) else "category"

    def _holds_codes(self, filled: int) -> bool:
        """Whether leading zeros are common, or fill the values up to one width, as in postal codes."""
        codes, has_one_width = self.counts[forms.CODE], not self.counts[forms.REAL] and not self.needs_its_zeros
        return bool(codes and (has_one_width or codes >= _STRAY_CODES * filled))

    def _is_mostly_numbers(self, filled: int) -> bool:
        """Whether these are quantities with some stray cells, which a category would learn badly."""
        formatted = phrases.share_of_formatted_numbers(self._texts.texts)
        numeric_rows = filled - (1 - formatted) * self.counts[forms.TEXT]
        numeric_values = len(self._numbers) + formatted * self._texts.estimated_count
        other_values = (1 - formatted) * self._texts.estimated_count
        has_many = numeric_values > max(_FEW_VALUES, 10 * other_values)
        are_quantities = self.counts[forms.REAL] or formatted  # and not a few grades, such as 1, 2, 3 and "4+"
        return bool(has_many or (are_quantities and numeric_rows >= _MOST * filled))


def _probes(column: Column) -> list[str]:
    return column.take(slice(0, None, len(column) // _PROBES + 1)).spelled()


def _holds_written_lists(column: Column) -> bool:
    if column.storage not in "TO" or not len(rows := np.flatnonzero(column.forms == forms.TEXT)):
        return False
    return all(read_list(text) is not None for text in _probes(column.take(rows)))
