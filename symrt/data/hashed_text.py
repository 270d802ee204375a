"""The text by which `hash_ids` and `hash_features` hash a value. Saved models depend on it, so it cannot change.

With 64 bits an id has one text whatever its type, but text is taken as it is. With 32 bits a value's text is its `str`.
"""

from __future__ import annotations

import enum
from typing import Any, NamedTuple

import numpy as np

from symrt.data.columns import Column, Lists, objects_of
from symrt.data.kernels import compiled
from symrt.data.sources import column_of
from symrt.data.text import FEW_ROWS, Text, encoded
from symrt.data.values import exact_below, is_missing
from symrt.storage.errors import MXNetValueError

_BAGS = (list, set, frozenset, np.ndarray)  # A tuple is one value, such as a pair of crossed fields.
_CURE = "; pass bits=64 to hash an id alike in every type and library, or bits=32 to hash each value's str"
_DOUBTS = {
    "floats": "holds whole floats, and with 32 bits 1.0 hashes otherwise than 1 and '1'" + _CURE,
    "missing": "has missing values, and with 32 bits None, NaN, NA and a blank each hash differently" + _CURE,
    "bytes": "holds bytes, and with 32 bits b'a' hashes otherwise than 'a'" + _CURE,
    "lists": "holds lists; pass bits=64 to hash their items, or bits=32 to hash each list whole",
    "rounded": "holds floats too large to tell neighbouring ids apart; load the ids as integers or text",
}


class ColumnSource(enum.Enum):
    """Where columns come from. It decides what the 32-bit hash makes of lists and missing values."""

    PYTHON = enum.auto()  # A dict or a pandas frame: every value is its `str`.
    ARROW = enum.auto()  # An Arrow or Polars table: a list is a bag.
    FILE = enum.auto()  # A list is a bag, and a missing value is blank.


class Spelled(NamedTuple):
    """A column of text or integers, or of lists of those, and the text of the rows that it marks as missing."""

    column: Column
    missing_text: str = ""


class Speller:
    """Gives columns their text for one of the hashes. Unless `takes_any_str`, a doubtful value is an error."""

    def __init__(self, is_wide: bool, takes_any_str: bool, origin: ColumnSource) -> None:
        self._is_wide, self._takes_any_str = is_wide, takes_any_str
        self._has_bags = is_wide or origin is not ColumnSource.PYTHON
        self._has_blanks = is_wide or origin is ColumnSource.FILE

    def spell(self, fields: list[tuple[Any, Any]]) -> list[Spelled]:
        few, at, result = [_few_plain_values(values) for _, values in fields], 0, []
        # A short request's columns share one text, and so one call of the kernel.
        shared = Text.of_strings([text for texts in few for text in texts or ()])
        for (name, values), texts in zip(fields, few):
            if texts is None:
                result.append(self.spelled(name, values))
            else:
                result.append(Spelled(Column(name, shared[at : at + len(texts)])))
                at += len(texts)
        return result

    def spelled(self, name: Any, values: Any) -> Spelled:
        if isinstance(values, Text):  # A file's columns come here again with every block.
            return Spelled(Column(name, values))
        if isinstance(values, Column) and self._is_wide and values.storage in "iuT":
            return Spelled(values)
        column = column_of(name, values)
        if not self._can_read(column):
            column = Column.of_objects(name, self._objects(values))
        missing_text = ""
        if not self._has_blanks and (row := _first_missing(column)) is not None:
            self._doubt(name, "missing")
            missing_text = str(self._objects(_one_row(values, row))[0])
        return Spelled(self._as_text(column), missing_text)

    def _can_read(self, column: Column) -> bool:
        """Whether the column still shows all that decides its values' text."""
        if column.storage == "L":
            return self._has_bags and self._can_read(column.values.items)
        return column.storage in "biufTO" and (self._is_wide or not column.is_bytes)

    def _objects(self, values: Any) -> list[Any]:
        if isinstance(values, Column):
            return values.objects()
        if self._is_wide and isinstance(values, np.ndarray) and values.dtype == "datetime64[ns]":
            values = values.astype("datetime64[us]")
        return list(values) if hasattr(values, "to_pylist") and not self._has_bags else objects_of(values)

    def _as_text(self, column: Column) -> Column:
        if column.storage in "iuT":
            return column
        if column.storage == "L":
            return self._bags(column.name, *column.values)
        if column.storage == "b":
            return _recoded(column, Text.of_strings(["False", "True"]), column.values.astype(np.uint8))
        return self._floats(column) if column.storage == "f" else self._of_objects(column)

    def _bags(self, name: str, items: Column, bounds: np.ndarray) -> Column:
        if not self._has_blanks and items.missing is not None:
            items = Column.of_objects(name, items.objects())
        items = self._as_text(items)
        inner = items.values
        return Column(name, Lists(inner.items, inner.bounds[bounds]) if items.storage == "L" else Lists(items, bounds))

    def _floats(self, column: Column) -> Column:
        array = column.values
        if self._is_wide and (array == np.trunc(array)).all() and (abs(array) < exact_below(array.dtype)).all():
            return column.but(values=array.astype(np.int64))
        patterns, places = np.unique(array.view(f"u{array.itemsize}"), return_inverse=True)
        found = patterns.view(array.dtype)
        return _recoded(column, self._texts(column.name, list(found) if self._is_wide else found.tolist()), places)

    def _of_objects(self, column: Column) -> Column:
        objects = column.values.tolist()
        if any(issubclass(kind, _BAGS) for kind in set(map(type, objects))):
            if self._has_bags:
                lists = Lists.of_rows(column.name, list(map(_as_bag, column.objects())))
                return self._bags(column.name, *lists)
            self._doubt(column.name, "lists")
        return column.but(values=self._texts(column.name, objects))

    def _texts(self, name: str, objects: list[Any]) -> Text:
        if not self._takes_any_str:
            for value in objects:
                if not isinstance(value, str | int) and (doubt := self._doubt_about(value)):
                    self._doubt(name, doubt)
        if self._is_wide:
            return Text.of_bytes(list(map(wide_text, objects)))
        return Text.of_strings(["" if self._has_blanks and is_missing(value) else str(value) for value in objects])

    def _doubt_about(self, value: Any) -> str | None:
        if isinstance(value, float | np.floating) and value.is_integer():
            return "rounded" if abs(float(value)) >= exact_below(type(value)) else None if self._is_wide else "floats"
        if not self._has_blanks and is_missing(value):
            return "missing"
        return "bytes" if not self._is_wide and isinstance(value, bytes) else None

    def _doubt(self, name: Any, doubt: str) -> None:
        if not self._takes_any_str:
            raise MXNetValueError(f"the field {name!r} {_DOUBTS[doubt]}")


def wide_text(value: Any) -> bytes:
    """What the 64-bit hash is given for an object. It then drops the ".0" of a whole number."""
    if isinstance(value, bytes):
        return value
    if isinstance(value, float | np.floating) and value.is_integer():
        return b"%d" % int(value)
    return b"" if is_missing(value) else encoded(str(value))


def text_in(column: Column, rows: slice) -> Text:
    """Some rows of a spelled column that has no codes. Integers are written out only now, a few rows at a time."""
    if column.storage == "T":
        return column.values[rows]
    numbers = column.values[rows].astype(np.int64)
    text, (starts, ends) = np.empty(20 * len(numbers), np.uint8), np.empty((2, len(numbers)), np.int64)
    compiled("hashing", "spell_integers")(numbers, column.storage == "i", text, starts, ends)
    return Text.of_cells(text, starts, ends)


def _few_plain_values(values: Any) -> list[str] | None:
    """The texts of a short column of strings or integers. Reading it in place would cost more than making them."""
    if len(values) > FEW_ROWS or isinstance(values, Text | Column) or hasattr(values, "asnumpy"):
        return None
    if isinstance(values, np.ndarray) and values.dtype.kind == "M":  # tolist makes integers of some
        return None
    objects = objects_of(values)
    return list(map(str, objects)) if set(map(type, objects)) <= {str, int} and len(objects) == len(values) else None


def _first_missing(column: Column) -> int | None:
    return int(column.missing.argmax()) if column.missing is not None and column.missing.any() else None


def _one_row(values: Any, row: int) -> Any:
    if isinstance(values, Column):
        return values.take([row])
    one = getattr(values, "iloc", values)[row : row + 1]
    return one.to_pylist() if hasattr(one, "to_pylist") else one


def _recoded(column: Column, text: Text, places: np.ndarray) -> Column:
    return column.but(values=text, codes=places if column.codes is None else places[column.codes])


def _as_bag(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.ravel()
    return list(value) if isinstance(value, _BAGS) else [] if is_missing(value) else [value]
