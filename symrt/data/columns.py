"""The one column type. sources.py makes it from any library's column, and values.py says what its values are."""

from __future__ import annotations

import dataclasses
import datetime
import functools
import itertools
import numbers
from collections.abc import Callable, Mapping, MappingView, Sequence
from typing import Any, NamedTuple

import numpy as np

from symrt.data import values as rule
from symrt.data.kernels import compiled, forms
from symrt.data.text import Text, encoded
from symrt.data.times import NO_TIME, ORDERS, read_time
from symrt.storage.errors import MXNetTypeError, MXNetValueError

LIST_TYPES = (list, tuple, set, frozenset, np.ndarray)

_LONGEST_NUMBER = 48  # that the kernel reads
_WORDS = (
    np.array([int.from_bytes(word.encode()) for word in rule.WORDS], np.int64),
    np.array([value.form for value in rule.WORDS.values()], np.uint8),
    np.array([value.number for value in rule.WORDS.values()]),
)


class Lists(NamedTuple):
    """Row r holds the values `bounds[r]` to `bounds[r + 1]` of `items`."""

    items: Column
    bounds: np.ndarray

    @classmethod
    def of_lengths(cls, items: Column, lengths: Any) -> Lists:
        return cls(items, np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)]))

    @classmethod
    def of_rows(cls, name: str, rows: Sequence[Any]) -> Lists:
        filled = [row for row in rows if len(row)]
        dtypes = {row.dtype if type(row) is np.ndarray and row.ndim == 1 else np.dtype(object) for row in filled}
        if len(dtypes) == 1 and dtypes.pop().kind in "iuf":
            items = Column(name, np.concatenate(filled))
        else:
            items = Column.of_objects(name, list(itertools.chain.from_iterable(filled)))
        return cls.of_lengths(items, list(map(len, rows)))

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.bounds)

    @property
    def rows(self) -> np.ndarray:
        """The row of each item."""
        return np.arange(len(self.bounds) - 1).repeat(self.lengths)


_STORAGES = {Text: "T", Lists: "L"}


class TimeFields(NamedTuple):
    """The fields of each row's `Time`. `readings` has a row of seconds for each order of day, month and year."""

    readings: np.ndarray
    has_zone: np.ndarray
    has_date: np.ndarray

    @property
    def seconds(self) -> np.ndarray:
        """By any order that gives a time."""
        return np.fmin.reduce(self.readings)

    @property
    def is_doubtful(self) -> np.ndarray:
        return np.fmax.reduce(self.readings) > self.seconds


class _Cells(NamedTuple):
    """What each stored value is. `is_respelled` marks the text that may differ from its value's one text."""

    forms: np.ndarray
    numbers: np.ndarray
    is_respelled: np.ndarray | None = None

    def take(self, rows: Any) -> _Cells:
        is_respelled = None if self.is_respelled is None else self.is_respelled[rows]
        return _Cells(self.forms[rows], self.numbers[rows], is_respelled)


@dataclasses.dataclass(eq=False)
class Column:
    """A named column, read where it lies. `values` are text, a NumPy vector (of objects, at worst) or lists.

    Row r holds `values[codes[r]]`, or `values[r]` if there are no codes, unless it is marked as `missing`.
    """

    name: str
    values: Any
    codes: np.ndarray | None = None
    missing: np.ndarray | None = None
    has_zone: bool = False  # of datetime64 values, which are then in UTC
    is_bytes: bool = False
    is_categorical: bool = False
    is_untyped: bool = False  # It comes from a CSV file.
    decimal: str = "."
    where: Callable[[int], str] = "row {}".format
    spellings: Mapping[str, str] = dataclasses.field(default_factory=dict)  # what `tidied` has changed, and into what

    @classmethod
    def of_objects(cls, name: str, objects: list[Any]) -> Column:
        types = set(map(type, objects))
        if types <= {str, np.str_}:
            return cls(name, Text.of_strings(objects))
        if types in ({float}, {bool}) or (types == {int} and min(objects) >= -(2**63) and max(objects) < 2**63):
            return cls(name, np.array(objects, types.pop()))
        if other_lists := set(filter(_is_other_list, types)):
            objects = [objects_of(value) if type(value) in other_lists else value for value in objects]
        return cls(name, np.fromiter(objects, object, len(objects)))

    def __len__(self) -> int:
        if isinstance(self.values, Lists):
            return len(self.values.bounds) - 1
        return len(self.values if self.codes is None else self.codes)

    def but(self, **changes: Any) -> Column:
        """A copy with some fields changed."""
        return dataclasses.replace(self, **changes)

    def take(self, rows: Any) -> Column:
        """Some rows of a column of single values, by a slice or by their positions."""
        part = {"values": self.values[rows]} if self.codes is None else {"codes": self.codes[rows]}
        places = range(len(self))[rows] if isinstance(rows, slice) else rows
        missing = None if self.missing is None else self.missing[rows]
        where = self.where  # and not `self`, whose values and readings the part must not keep alive
        taken = self.but(**part, missing=missing, where=lambda row: where(places[row]))
        if (cells := vars(self).get("_cells")) is not None:  # They have been read already.
            vars(taken)["_cells"] = cells.take(rows) if self.codes is None else cells
        return taken

    def error(self, row: Any, cause: str) -> MXNetValueError:
        """`cause` follows the quoted value of a row."""
        (value,) = self.take([int(row)]).objects()
        value = value.item() if isinstance(value, np.generic) else value
        return MXNetValueError(f"{self.where(int(row))}: {value!r:.60} in column {self.name!r} {cause}")

    # What the source declares

    @property
    def storage(self) -> str:
        """NumPy's letter for the kind of `values`, with "T" for text and "L" for lists."""
        return _STORAGES.get(type(self.values)) or self.values.dtype.kind

    @property
    def is_list(self) -> bool:
        return self.storage == "L" or self._has_objects(LIST_TYPES)

    @property
    def is_time(self) -> bool:
        return self.storage == "M" or self._has_objects(datetime.date | np.datetime64)

    @property
    def is_span(self) -> bool:
        return self.storage == "m" or self._has_objects(datetime.timedelta | np.timedelta64)

    @property
    def has_floats(self) -> bool:
        return self.storage == "f" or self._has_objects(float | np.floating)

    @property
    def has_typed_numbers(self) -> bool:
        """Whether it holds numbers or booleans as such, and not only as text."""
        return self.storage in "biuf" or self.is_span or self._has_objects(numbers.Number | np.bool_)

    @functools.cached_property
    def _object_types(self) -> set[type]:
        return {type(value) for value in self.values.tolist() if not rule.is_missing(value)}

    def _has_objects(self, base: Any) -> bool:
        return self.storage == "O" and any(issubclass(kind, base) for kind in self._object_types)

    # What the values are

    @functools.cached_property
    def forms(self) -> np.ndarray:
        """Each row's form, as in kernels/forms.py. A time counts as text."""
        return self._by_row(self._cells.forms, forms.MISSING)

    @functools.cached_property
    def loose_numbers(self) -> np.ndarray:
        """As float64, with NaN for whatever is no number."""
        return self._by_row(self._cells.numbers, np.nan)

    @functools.cached_property
    def numbers(self) -> np.ndarray:
        """As finite float64, with NaN for a missing value. Times that are typed as such are their seconds."""
        if self.is_list:
            raise MXNetValueError(f"column {self.name!r} must hold numbers, but holds lists")
        if self.is_time:
            return self.times.seconds
        if (is_text := self.forms == forms.TEXT).any():
            raise self.error(is_text.argmax(), "is not a number")
        if (is_infinite := np.isinf(self.loose_numbers)).any():
            raise self.error(is_infinite.argmax(), "is infinity; make it NaN, or clip it")
        return self.loose_numbers

    @functools.cached_property
    def times(self) -> TimeFields:
        if self.storage == "M":
            seconds = self._by_row((self.values - np.datetime64(0, "s")) / np.timedelta64(1, "s"), np.nan)
            return TimeFields(
                np.stack([seconds] * len(ORDERS)), np.full(len(self), self.has_zone), np.full(len(self), True)
            )
        texts, places = distinct(self.spelled())
        read = np.fromiter(itertools.chain.from_iterable(map(read_time, texts)), float).reshape(-1, len(NO_TIME))
        *readings, has_zone, has_date = read[places].T
        return TimeFields(np.stack(readings), has_zone > 0, has_date > 0)

    @functools.cached_property
    def lists(self) -> Lists:
        """The rows as lists, which may be written as text. A missing one is empty."""
        return self.split("")

    def split(self, separator: str) -> Lists:
        """As `lists`, but text that is no written list is cut at `separator`."""
        lists = self.values if self.storage == "L" else Lists.of_rows(self.name, self._rows_as_lists(separator))
        where = self.where
        items = lists.items.but(where=lambda item: where(int(lists.bounds.searchsorted(item, "right")) - 1))
        if items.is_list:
            raise MXNetValueError(f"column {self.name!r} holds lists of lists; flatten them")
        return Lists(items, lists.bounds)

    def objects(self) -> list[Any]:
        """Each row as a Python object, or None."""
        values = self.values if self.codes is None else self.values[self.codes]
        found = list(values) if self.storage in "fMm" else values.tolist()  # float32 has shorter text than float
        if self.missing is None:
            return found
        return [None if is_missing else value for value, is_missing in zip(found, self.missing.tolist())]

    def spelled(self) -> list[str]:
        """Each row as a file would hold it."""
        is_plain = self.storage in "Tiu" and self.missing is None
        return list(map(str if is_plain else rule.spelled, self.objects()))

    def texts(self) -> list[str]:
        """Each row's one text. That of a missing value is empty."""
        return self.tidied().spelled()

    @property
    def is_tidy(self) -> bool:
        """Whether it is text that `tidied` would leave as it is, unless that drops zeros."""
        return self.storage == "T" and not self.is_bytes and not np.asarray(self._cells.is_respelled).any()

    def tidied(self, drops_zeros: bool = False) -> Column:
        """The column as categories: it holds integers, or each value's one text. Codes may lose their leading zeros."""
        if self.storage in "iu":
            return self
        if np.count_nonzero(is_rounded := self._is_rounded()):
            raise self.error(
                is_rounded.argmax(), "is a float too large to tell ids apart; load the column as integers or as text"
            )
        if self.storage in "bfMm":
            return self._tidied_array()
        text, cells = self._text, self._cells
        assert cells.is_respelled is not None
        (rows,) = np.nonzero(cells.is_respelled | (cells.forms == forms.CODE) if drops_zeros else cells.is_respelled)
        if not len(rows):
            return self if text is self.values else self.but(values=text)
        found, places = distinct(text[rows].tolist())
        read = [rule.read(one, self.decimal) for one in found]
        tidy = [v.text.lstrip("0") or "0" if drops_zeros and v.form == forms.CODE else v.text for v in read]
        spellings = {old: new for old, new in zip(found, tidy) if old != new}
        return self.but(values=text.patched(rows, Text.of_strings(tidy)[places]), decimal=".", spellings=spellings)

    def folded(self) -> Column:
        """A tidied column with its text as `values.folded` gives it."""
        return self.but(values=self.values.folded()) if self.storage == "T" else self

    def rows_where(self, find: Callable[[Text], np.ndarray]) -> np.ndarray:
        """The rows whose text is at one of the places that `find` gives."""
        is_found = np.zeros(len(self._text), bool)
        is_found[find(self._text)] = True
        return np.flatnonzero(self._by_row(is_found, False))

    def _is_rounded(self) -> np.ndarray:
        if self.storage == "f":  # A narrow float runs out of whole numbers sooner.
            return np.isfinite(self.loose_numbers) & (abs(self.loose_numbers) >= rule.exact_below(self.values.dtype))
        return self.forms == forms.ROUNDED

    def _tidied_array(self) -> Column:
        is_missing = self.forms == forms.MISSING
        if self.storage == "f" and np.isin(self._cells.forms, (forms.INTEGER, forms.MISSING)).all():
            whole = np.nan_to_num(self._cells.numbers).astype(np.int64)
            return self.but(values=whole, missing=is_missing if is_missing.any() else None)
        found, places = np.unique(self.values, return_inverse=True)
        text = Text.of_strings([rule.read(rule.spelled(value)).text for value in found])
        return self.but(values=text, codes=places if self.codes is None else places[self.codes])

    def _rows_as_lists(self, separator: str) -> list[Any]:
        rows = self.objects()
        for row, value in enumerate(rows):
            if not isinstance(value, LIST_TYPES):
                text = rule.spelled(value)
                rows[row] = () if text.strip().lower() in rule.MISSING else rule.read_list(text)
                if rows[row] is None and separator:
                    rows[row] = text.split(separator)
                elif rows[row] is None:
                    raise self.error(row, "is not a list")
        return rows

    def _by_row(self, stored: np.ndarray, if_missing: Any) -> np.ndarray:
        by_row = stored if self.codes is None else stored[self.codes]
        return by_row if self.missing is None else np.where(self.missing, if_missing, by_row)

    @functools.cached_property
    def _text(self) -> Text:
        if self.storage == "T" and not self.is_bytes:
            return self.values
        if self.storage == "T":
            rows = np.flatnonzero(self.values.lengths() == rule.UUID_BYTES)
            found = [text.encode(errors="surrogateescape") for text in self.values[rows].tolist()]
            return self.values.patched(rows, _text_of(found)) if len(rows) else self.values
        if self._has_objects(Mapping):
            raise MXNetTypeError(
                f"column {self.name!r} holds a dict, but an argument must be a string, a number or a list; "
                "give each of its parts a column"
            )
        return _text_of(self.values.tolist())

    @functools.cached_property
    def _cells(self) -> _Cells:
        if self.is_list:
            raise MXNetValueError(f"column {self.name!r} must hold single values, but holds lists")
        if self.storage == "c":
            raise MXNetValueError(f"Complex data not supported: see column {self.name!r}")
        return _read_text(self._text, self.decimal) if self.storage in "TO" else _read_array(self.values)


def objects_of(values: Any) -> list[Any]:
    """The Python objects by which a column's own library shows its values."""
    values = values.asnumpy() if hasattr(values, "asnumpy") else values
    for method in ("to_pylist", "tolist", "to_list", "as_py"):
        if hasattr(values, method):
            return getattr(values, method)()
    return list(values)


def _is_other_list(kind: type) -> bool:
    """Such as a range, or a column of pandas, Polars or Arrow, which would otherwise be read as its printed text."""
    if issubclass(kind, (*LIST_TYPES, str, bytes, bytearray, memoryview, np.generic)):
        return False
    return issubclass(kind, Sequence | MappingView) or (hasattr(kind, "__array__") and hasattr(kind, "__len__"))


def distinct(texts: list[str]) -> tuple[list[str], np.ndarray]:
    """The distinct texts in the order of their coming, and the place of each text among them."""
    places = dict(zip(dict.fromkeys(texts), itertools.count()))
    return list(places), np.fromiter(map(places.__getitem__, texts), np.int64, len(texts))


def _text_of(objects: list[Any]) -> Text:
    def bytes_of(value: Any) -> bytes:
        text = rule.spelled(value)
        return text.encode(errors="surrogateescape") if isinstance(value, bytes) else encoded(text)

    return Text.of_bytes(list(map(bytes_of, objects)))


def _read_array(array: np.ndarray) -> _Cells:
    kind = array.dtype.kind
    if kind == "M":
        return _Cells(np.where(np.isnat(array), forms.MISSING, forms.TEXT), np.full(len(array), np.nan))
    found = array / np.timedelta64(1, "s") if kind == "m" else array.astype(np.float64)
    if kind in "biu":
        return _Cells(np.full(len(array), forms.BOOLEAN if kind == "b" else forms.INTEGER, np.uint8), found)
    read = np.where(found == np.trunc(found), np.uint8(forms.INTEGER), np.uint8(forms.REAL))
    read[abs(found) >= rule.EXACT], read[np.isnan(found)] = forms.ROUNDED, forms.MISSING
    return _Cells(read, found)


def _read_text(text: Text, decimal: str) -> _Cells:
    read, found, scratch = np.empty(len(text), np.uint8), np.empty(len(text)), np.empty(_LONGEST_NUMBER, np.uint8)
    cells = text.data, text.starts, text.ends, text.first, text.step
    compiled("values", "read_cells")(*cells, ord(decimal), *_WORDS, scratch, read, found)
    is_respelled = read >= forms.UNSURE
    if not np.count_nonzero(is_respelled):
        return _Cells(read, found, is_respelled)
    if len(rows := np.flatnonzero(read == forms.UNSURE)):
        texts, places = distinct(text[rows].tolist())
        read_forms, _, read_numbers = zip(*(rule.read(one, decimal) for one in texts))
        read[rows], found[rows] = np.array(read_forms)[places], np.array(read_numbers)[places]
    return _Cells(read % forms.RESPELLED, found, is_respelled)
