"""Finds where a CSV file's table starts, and whether its first row holds names.

A line is set aside only if it cannot be a row of data. Where it could be, the error names the option that settles it.
"""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Collection
from typing import Any, NamedTuple

from symrt.data.files import line_error, quoted
from symrt.data.values import MISSING
from symrt.storage.errors import MXNetError

NUMBER = re.compile(r"[+\N{MINUS SIGN}-]?(\d[\d.,]*|\.\d+)(e[+-]?\d+)?|[+-]?(nan|inf)", re.IGNORECASE)

MOST_TITLES = 20
_USUAL_WORDS = {"id", "user", "item", "customer", "product", "name", "label", "target", "class", "category", "text"}
_BY_CHANCE = 1e-3
_YEARS = range(1900, 2100)


class TextRow(NamedTuple):
    line: int  # Counting the file's lines from 1.
    fields: list[str]

    @property
    def filled(self) -> int:
        return len(self.fields) - self.fields.count("")

    @property
    def span(self) -> int:
        """The number of fields, less the blank ones at the end."""
        return next((place + 1 for place in reversed(range(len(self.fields))) if self.fields[place]), 0)

    @property
    def is_all_text(self) -> bool:
        return not any(map(NUMBER.fullmatch, self.fields))

    def doubt(self, path: str, readings: str) -> MXNetError:
        text = quoted(" ".join(filter(None, self.fields[:20]))) if self.filled else "this empty row"
        return line_error(path, self.line, f"{text} may be {readings}")


def plain_name(name: str) -> str:
    """A column's name without its case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", name).casefold() or name


def words_of(name: str) -> list[str]:
    """`userId` and `USER_ID` both give user and id."""
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def usual_width(rows: list[TextRow]) -> int:
    return Counter(len(row.fields) for row in reversed(rows)).most_common(1)[0][0] if rows else 0


def holds_numbers(rows: list[TextRow], place: int) -> bool:
    """Whether most of a column's values are numbers."""
    values = _values(rows, place)
    return 2 * sum(bool(NUMBER.fullmatch(value)) for value in values) > len(values)


def heads_numbers(row: TextRow, below: list[TextRow]) -> bool:
    return any(_is_word(name) and holds_numbers(below, place) for place, name in enumerate(row.fields))


def count_titles(path: str, rows: list[TextRow], header: bool | None, named: Collection[Any]) -> int:
    """How many rows stand above the table. `named` are columns that the user has asked for."""
    width = usual_width(rows)
    span = max((row.span for row in rows if len(row.fields) == width), default=0)

    def is_title(row: TextRow) -> bool:
        has_other_width = len(row.fields) < span or row.span > width
        return has_other_width or (span > 1 and row.span == 1 and row.is_all_text)

    count = len(list(itertools.takewhile(is_title, rows[:-1])))
    if count and not _is_asked_for(rows[0], named, least=2):
        first, *below = rows[count:]
        if header is not False and _is_surely_header(first, below, named):
            return count
        # A line of the table's width is a row, if the user has said which kind the first row is.
        if header is None or len(rows[0].fields) < span:
            cure = f"pass skip_rows={rows[count - 1].line} to skip it, or skip_rows=0 to read it"
            raise rows[0].doubt(path, f"a title or a part of the table; {cure}")
    if header is None and (later := _later_header(rows, named)):
        cure = f"pass skip_rows={later.line - 1} if it is the header, or skip_rows=0 if it is data"
        raise later.doubt(path, f"the header, a row of units or data; {cure}, and delete a row of units")
    return 0


def has_header(path: str, rows: list[TextRow], named: Collection[Any]) -> bool:
    """Whether the first of the rows holds names."""
    first, *below = rows
    if _is_surely_header(first, below, named):
        return True
    if first.is_all_text or _numbers_the_columns(first, below) or _words_above_numbers(first, below, least=2):
        raise first.doubt(path, "the header or a row of data; pass header=True or header=False")
    return False


def _values(rows: list[TextRow], place: int) -> list[str]:
    return [row.fields[place] for row in rows if place < len(row.fields) and row.fields[place].lower() not in MISSING]


def _is_word(field: str) -> bool:
    return not NUMBER.fullmatch(field) and field.lower() not in MISSING and bool(field.strip("-. "))


def _has_digit(field: str) -> bool:
    return any(map(str.isdigit, field))


def _is_asked_for(row: TextRow, named: Collection[Any], least: int = 1) -> bool:
    asked = {plain_name(column) for column in named if isinstance(column, str) and not NUMBER.fullmatch(column)}
    return len(asked.intersection(map(plain_name, filter(None, row.fields)))) >= least


def _is_surely_header(row: TextRow, below: list[TextRow], named: Collection[Any]) -> bool:
    """Whether the user has asked for one of the row's fields, or they are unlike the values below them."""
    if _is_asked_for(row, named):
        return True
    below = [other for other in below if other.fields != row.fields]  # Joined files repeat their header.
    if numbers := sum(bool(NUMBER.fullmatch(field)) for field in row.fields):  # A name may be 2023, or inf.
        return len({row.fields[place] for place in _words_above_numbers(row, below, least=2)}) > numbers
    chance = 1.0  # That a row of data would have only values that no other row has.
    for place, name in enumerate(row.fields):
        values = _values(below, place)
        if not _is_word(name) or name in values:
            continue
        heads_codes = len(values) > 2 and all(map(_has_digit, values)) and not _has_digit(name)
        if holds_numbers(below, place) or heads_codes:
            return True
        if (usual := _USUAL_WORDS.intersection(words_of(name))) and usual.isdisjoint(words_of(" ".join(values))):
            return True
        chance *= (1 + list(Counter(values).values()).count(1)) / (1 + len(values))
    return chance < _BY_CHANCE and not any(name in _values(below, place) for place, name in enumerate(row.fields))


def _words_above_numbers(row: TextRow, below: list[TextRow], least: int) -> list[int]:
    """The columns in which the row has a word, and the rows below have nothing but numbers."""
    columns = ((place, _values(below, place)) for place, name in enumerate(row.fields) if _is_word(name))
    return [place for place, values in columns if len(values) >= least and all(map(NUMBER.fullmatch, values))]


def _later_header(rows: list[TextRow], named: Collection[Any]) -> TextRow | None:
    """A row below the first that looks like a header too."""
    for at, row in enumerate(rows[1:MOST_TITLES], 1):
        if not row.is_all_text or row.fields == rows[0].fields:
            continue
        if _is_asked_for(row, named) and not _is_asked_for(rows[0], named):
            return row
        for place in _words_above_numbers(row, rows[at + 1 :], least=at + (row.filled == 1)):
            above = _values(rows[:at], place)
            if row.fields[place] not in above and not any(map(NUMBER.fullmatch, above)):
                return row
    return None


def _numbers_the_columns(row: TextRow, below: list[TextRow]) -> bool:
    """Whether the row's numbers run 0, 1, 2, as pandas writes them, or are years, above values of another kind."""
    places = [place for place, field in enumerate(row.fields) if NUMBER.fullmatch(field)]
    if len(places) < 2 or not all(re.fullmatch(r"\d{1,7}", row.fields[place]) for place in places):
        return False
    numbers = [int(row.fields[place]) for place in places]
    if numbers != list(range(numbers[0], numbers[0] + len(numbers))):
        return False
    kind = r"(19|20)\d\d" if numbers[0] in _YEARS else r"[+-]?\d+"
    values = [value for place in places for value in _values(below, place)]
    is_unlike = 2 * sum(bool(re.fullmatch(kind, value)) for value in values) < len(values)
    return is_unlike and (numbers[0] == 0 or numbers[0] in _YEARS)
