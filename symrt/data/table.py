"""What the tables of every file format share: columns are found by name or position, and taken as text or numbers."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import Any

import numpy as np

from symrt.data.files import quoted
from symrt.data.headers import plain_name
from symrt.data.stream import value_dtype
from symrt.data.text import Text
from symrt.data.values import MISSING, WORDS
from symrt.storage.errors import MXNetError, MXNetValueError

Column = str | int


class Header:
    """A file's columns. All its tables share one, so that a name is looked up once.

    Any names beyond `width` belong to columns that only their name finds.
    """

    def __init__(self, path: str, names: list[str] | None, width: int) -> None:
        self.path, self.names, self.width = path, names, width
        self._by_name = _places(names or ())

    @functools.cached_property
    def _by_plain_name(self) -> dict[str, list[int]]:
        return _places(map(plain_name, self.names or ()))

    def matches(self, column: Column) -> list[int]:
        if isinstance(column, str):
            return self._by_name.get(column) or self._by_plain_name.get(plain_name(column), [])
        inside = isinstance(column, (int, np.integer)) and -self.width <= column < self.width
        return [int(column) % self.width] if inside else []

    def position(self, column: Column) -> int:
        matches = self.matches(column)
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise MXNetValueError(f"{self.path}: columns {matches} are all called {column!r}; give a position")
        names = ", ".join(quoted(name) for name in (self.names or ())[:60])
        found = f"its columns are {names}" if names else f"it has {self.width} columns and no header"
        raise MXNetValueError(f"{self.path} has no column {column!r}: {found}")


def _places(names: Iterable[str]) -> dict[str, list[int]]:
    places: dict[str, list[int]] = {}
    for place, name in enumerate(names):
        places.setdefault(name, []).append(place)
    return places


class Table:
    """Rows of a CSV or Parquet file. A column is given by its position or by its name, in any case and spacing.

    `table[column]` is the column as the hashing functions take it, with no Python string made.
    """

    _header: Header
    decimal = "."  # The decimal mark of numbers that are written as text.

    @functools.cached_property
    def names(self) -> list[Column]:
        """The header's names, or the positions 0, 1, ... if there is no header."""
        return list((self._header.names or range(self._header.width))[: self._header.width])

    def __len__(self) -> int:
        raise NotImplementedError

    def __contains__(self, column: Column) -> bool:
        return bool(self._header.matches(column))

    def __iter__(self) -> Iterator[Column]:
        return iter(self.names)

    def __getitem__(self, column: Column) -> Any:
        return self._column(self._header.position(column))

    def __repr__(self) -> str:
        return f"<Table of {len(self)} rows from {self._header.path}, with columns {self.names}>"

    def keys(self) -> list[Column]:
        return self.names

    def items(self) -> list[tuple[Column, Any]]:
        """Each column with its name."""
        return [(name, self._column(place)) for place, name in enumerate(self.names)]

    def position(self, column: Column) -> int:
        """Where a column is, counting from 0."""
        return self._header.position(column)

    def name(self, column: Column) -> Column:
        """A column's name as the file spells it, or its position if there is no header."""
        return self._name(self.position(column))

    def where(self, row: int) -> str:
        """The file and the line of a row, for a message."""
        raise NotImplementedError

    def text(self, column: Column) -> np.ndarray:
        """A column as NumPy strings. In a CSV file the spaces around them are removed."""
        return np.asarray(self._text(self.position(column)))

    def numbers(self, column: Column, missing: float | None = None, dtype: Any = None) -> np.ndarray:
        """A column as a NumPy array of finite numbers.

        Parameters
        ----------
        column : str or int
            Its name or position.
        missing : float, optional
            The value of a blank, NA or NaN. Without it they are errors.
        dtype : optional
            By default float32. If that would round a whole number, it is float64, or int64 beyond 2**53.
        """
        places = range(place := self.position(column), place + 1)
        if dtype is not None:
            return self._numbers(places, dtype, missing)[:, 0]
        numbers = self._numbers(places, np.float64, missing)[:, 0]
        if not (rounded := _rounded_by_float32(numbers)).any():
            return self._numbers(places, np.float32, missing)[:, 0]
        rows = np.flatnonzero(rounded & (abs(numbers) >= 2**53))
        if not any(text.lstrip("+-").isdigit() for text in self._text(place)[rows].tolist()):
            return numbers
        if missing != missing and np.isnan(numbers).any():
            raise self._cell_error(rows[0], place, "needs int64, which has no NaN; give `missing` a whole number")
        return self._numbers(places, np.int64, None if missing != missing else missing)[:, 0]

    def _name(self, place: int) -> Column:
        return self._header.names[place] if self._header.names else place

    def _column(self, place: int) -> Any:
        raise NotImplementedError

    def _text(self, place: int) -> Text:
        raise NotImplementedError

    def _rows(self, rows: slice) -> Table:
        raise NotImplementedError

    def _read_plainly(self, places: range, integers: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Columns as float64 or int64, with masks of the cells that are blank and of those that need more care."""
        raise NotImplementedError

    def _matrix(self, width: int, name: str, dtype: Any) -> np.ndarray:
        """All the columns, which must be `width`. NaN and infinity are values here."""
        if self._header.width < width or (row := self._first_row_wider_than(width)) is not None:
            cause = f"the row has {self._header.width} fields, but {name} needs {width}"
            raise self._error(0 if self._header.width < width else row or 0, cause)
        return self._numbers(range(width), dtype, None, finite=False)

    def _first_row_wider_than(self, width: int) -> int | None:
        return 0 if self._header.width > width else None

    def _numbers(
        self, places: range, given: Any, missing: float | None, finite: bool = True, option: str = "dtype"
    ) -> np.ndarray:
        """If no dtype is `given` they are float32, and rounding a whole number is an error that names `option`."""
        dtype = np.dtype(value_dtype(given, "fiu"))
        exact, blank, unread = self._read_plainly(places, dtype.kind != "f")
        with np.errstate(over="ignore"):
            numbers = exact.astype(dtype)
        unread |= np.isinf(numbers) if dtype.kind == "f" else (numbers != exact) | ((numbers < 0) != (exact < 0))
        if missing is None:
            unread |= blank
        elif blank.any():
            numbers[blank] = missing
        for at in np.flatnonzero(unread.any(axis=0)).tolist():
            rows = np.flatnonzero(unread[:, at])
            texts, values = self._text(places[at])[rows].tolist(), {}
            for text in dict.fromkeys(texts):
                try:
                    values[text] = _number(self._with_point(text), dtype, missing, finite)
                except ValueError as cause:
                    raise self._cell_error(int(rows[texts.index(text)]), places[at], str(cause)) from None
            numbers[rows, at] = np.array([values[text] for text in texts], dtype)
        if given is None and (rounded := _rounded_by_float32(exact)).any():
            row, at = divmod(int(rounded.argmax()), len(places))
            cure = f"pass {option}='int64' or 'float64' to keep it, or {option}='float32' if rounding does no harm"
            raise self._cell_error(row, places[at], f"is too large a whole number for float32; {cure}")
        return numbers

    def _with_point(self, text: str) -> str:
        return text

    def _cell_error(self, row: int, place: int, cause: str) -> MXNetError:
        return self._error(row, f"{quoted(self._text(place)[row])} in column {self._name(place)!r} {cause}")

    def _error(self, row: int, cause: str) -> MXNetError:
        return MXNetValueError(f"{self.where(row)}: {cause}")


def _rounded_by_float32(numbers: np.ndarray) -> np.ndarray:
    """A mask of the whole numbers that float32 would change. From 2**53 on, float64 may have changed them already."""
    sizes = abs(numbers)
    rounded = (sizes > 2**24) & (sizes <= 2.0**64)
    large = sizes[rounded]
    rounded[rounded] = (large == large.round()) & ((large != large.astype(np.float32)) | (large >= 2**53))
    return rounded


def _number(text: str, dtype: np.dtype, missing: float | None, finite: bool) -> float:
    """One cell that needs care. The ValueError ends a sentence about it."""
    text = text.strip().replace("\N{MINUS SIGN}", "-")
    if text.lower() in MISSING and (finite or text.lower() not in ("nan", "-nan")):
        if missing is None:
            raise ValueError("is a missing value, where a number is needed")
        return missing
    if text.lower() in ("true", "false"):
        return WORDS[text.lower()].number
    try:
        number = float(text.replace("_", "!"))  # Python reads 1_0 as 10.
    except ValueError:
        raise ValueError("is not a number") from None
    if dtype.kind != "f":
        exact = Decimal(text) if 0 < abs(number) <= 2**64 else number  # A float would round a large id.
        if not (np.iinfo(dtype).min <= exact <= np.iinfo(dtype).max and exact == int(exact)):
            raise ValueError(f"is not a whole number that fits {dtype}")
        return int(exact)
    if not abs(number) <= float(np.finfo(dtype).max) and (finite or math.isfinite(number)):
        raise ValueError(f"is not a finite {dtype}")
    return number
