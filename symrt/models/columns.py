"""One column of any library's table, as numbers, as keys, as text or as lists."""

from __future__ import annotations

import datetime
import functools
import importlib.util
import itertools
import math
import numbers
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

import symrt as mx
from symrt.models.errors import BadType, BadValue

# What a column holds. BLANK is nothing but missing values, and a TIME counts as its seconds since 1970.
BLANK, BOOL, INTEGER, REAL, TIME, TEXT, LIST = "blanks", "booleans", "integers", "numbers", "times", "text", "lists"
NUMERIC = (BOOL, INTEGER, REAL, TIME)

_NUMPY_KINDS = {"b": BOOL, "i": INTEGER, "u": INTEGER, "f": REAL, "M": TIME, "m": TIME, "U": TEXT, "S": TEXT, "T": TEXT}
_LISTS = (list, tuple, set, frozenset, np.ndarray)
_WORDS = dict.fromkeys(["", "na", "n/a", "nan", "null", "none", "?"], math.nan) | {"true": 1.0, "false": 0.0}
_WHOLE = re.compile(r"(-?[0-9]+)\.0+")
# Numbers as people write them, such as $1,200.50.
_LOOKS_NUMERIC = re.compile(r"[-+(]?[$€£]?\s?-?(\d*|\d{1,3}([,.'\s]\d{3})+)([.,]?\d+)?(?<=\d)\s?[%$€£)]?")
_SAMPLED_CELLS = 1000


def column_of(name: str, values: Any) -> Column:
    library = type(values).__module__.partition(".")[0]
    if library == "pandas":
        return _pandas_column(name, values)
    if library == "polars":
        has_arrow = importlib.util.find_spec("pyarrow") and not values.dtype.is_object()
        return column_of(name, values.to_arrow() if has_arrow else values.to_list())
    if library == "pyarrow":
        return ArrowColumn(name, values)
    if isinstance(values, str | bytes | Mapping) or not hasattr(values, "__len__") or getattr(values, "ndim", 1) == 0:
        raise BadType(f"column {name!r} must have a value for each row, but is {values!r:.50}; put one row in a list")
    if isinstance(values, mx.nd.NDArray):
        values = values.asnumpy()
    if not isinstance(values, np.ndarray) or values.ndim > 1:
        values = np.fromiter(values, object, len(values))
    return Column(name, values)


def _pandas_column(name: str, series: Any) -> Column:
    if isinstance(series.dtype, np.dtype):
        return Column(name, series.to_numpy())
    array = getattr(series, "array", series)
    if getattr(array.dtype, "storage", None) == "pyarrow":
        return ArrowColumn(name, array.__arrow_array__())
    if array.dtype.kind == "M":
        return Column(name, array.tz_convert(None).to_numpy())
    return PandasColumn(name, array)


def is_missing(value: Any) -> bool:
    if isinstance(value, float | np.floating | np.datetime64 | np.timedelta64):
        return bool(value != value)
    return value is None or type(value).__name__ in ("NAType", "NaTType")


def text_of(value: Any) -> str:
    """The one text of a value. Values with the same text have the same key."""
    if isinstance(value, bytes):
        value = value.decode(errors="surrogateescape")
    if isinstance(value, str):
        return whole[1] if value.endswith("0") and (whole := _WHOLE.fullmatch(value)) else str(value)
    if isinstance(value, float | np.floating) and value.is_integer():
        return str(int(value))
    return "" if is_missing(value) else str(value)


def keys_of(columns: list[Column]) -> np.ndarray:
    """A 63-bit hash of each value, the same for 7, 7.0 and "7": (rows, columns). The columns' names must differ."""
    return np.asarray(mx.io.hash_ids({column.name: column.hashable() for column in columns}, bits=64), copy=False)


class Column:
    """A column that is a NumPy vector. The subclasses read other libraries' columns where they lie."""

    is_declared_category = False

    def __init__(self, name: str, values: Any) -> None:
        self.name, self.values = name, values

    def __len__(self) -> int:
        return len(self.values)

    @functools.cached_property
    def kind(self) -> str:
        if self.values.dtype.kind == "c":
            raise BadValue(f"Complex data not supported: see column {self.name!r}")
        return _NUMPY_KINDS.get(self.values.dtype.kind) or self._kind_of_objects(self.values.tolist())

    @property
    def declared_kind(self) -> str:
        """The kind, if the table has types. In a CSV file any column may be read as text."""
        return self.kind

    def keys(self) -> np.ndarray:
        return keys_of([self])[:, 0]

    def hashable(self) -> Any:
        """The column as `hash_ids` takes it."""
        return self.numbers if self.declared_kind == TIME else self.values

    def texts(self, rows: np.ndarray) -> list[str]:
        return list(map(text_of, self.numbers[rows] if self.declared_kind == TIME else self.take(rows)))

    def sample(self) -> list[str]:
        """Some values from all over the column, less the missing ones."""
        return list(filter(None, self.texts(np.arange(0, len(self), len(self) // _SAMPLED_CELLS + 1))))

    @functools.cached_property
    def numbers(self) -> np.ndarray:
        """As float64, with NaN for a missing value."""
        if self.declared_kind == LIST:
            raise BadType(f"column {self.name!r} must hold numbers, but holds lists")
        values = self._numbers()
        if (is_infinite := np.isinf(values)).any():
            raise BadValue(
                f"column {self.name!r} holds infinity in row {is_infinite.argmax()}; make it NaN, or clip it"
            )
        return values

    def items(self) -> tuple[Column, np.ndarray]:
        """The items of all the lists as one column, and the length of each list."""
        rows = self.take(np.arange(len(self)))
        for row, value in enumerate(rows):
            if not (isinstance(value, _LISTS) or is_missing(value) or value == ""):
                raise BadType(f"column {self.name!r} must hold lists, but row {row} holds {value!r:.50}")
        rows = [value if isinstance(value, _LISTS) else () for value in rows]
        return column_of(self.name, list(itertools.chain.from_iterable(rows))), np.array(list(map(len, rows)), np.int64)

    def take(self, rows: np.ndarray) -> list[Any]:
        taken = self.values[rows]
        return list(taken) if taken.dtype.kind == "f" else taken.tolist()  # float32 has shorter text than float

    def _numbers(self) -> np.ndarray:
        if self.values.dtype.kind in "Mm":
            start = np.datetime64(0, "s") if self.values.dtype.kind == "M" else np.timedelta64(0, "s")
            return (self.values - start) / np.timedelta64(1, "s")
        return (
            self.values.astype(np.float64) if self.kind in NUMERIC and self.values.dtype != object else self._parsed()
        )

    def _parsed(self) -> np.ndarray:
        values = self.take(np.arange(len(self)))
        result = np.empty(len(values))
        for row, value in enumerate(values):
            try:
                result[row] = _number(value)
            except (TypeError, ValueError, OverflowError):
                raise BadType(f"column {self.name!r} must hold numbers, but row {row} holds {value!r:.50}") from None
        return result

    def _kind_of_objects(self, values: list[Any]) -> str:
        types = set(map(type, values))
        if any(issubclass(one, Mapping) for one in types):
            raise BadType(f"column {self.name!r} holds a dict, but an argument must be a string, a number or a list")
        if any(issubclass(one, _LISTS) for one in types):
            return LIST
        if any(issubclass(one, str | bytes) for one in types):
            return TEXT
        types = {type(value) for value in values if not is_missing(value)}
        times = datetime.date | datetime.timedelta | np.datetime64 | np.timedelta64
        kinds = {BOOL: bool | np.bool_, TIME: times, INTEGER: numbers.Integral, REAL: numbers.Number}
        found = (kind for kind, base in kinds.items() if all(issubclass(one, base) for one in types))
        return next(found, TEXT) if types else BLANK


def _number(value: Any) -> float:
    if isinstance(value, str):
        word = value.strip().lower()
        return _WORDS[word] if word in _WORDS else float(word.replace("_", "!"))  # Python reads 1_0 as 10.
    if is_missing(value):
        return math.nan
    if isinstance(value, datetime.datetime):
        return value.replace(tzinfo=value.tzinfo or datetime.UTC).timestamp()
    if isinstance(value, datetime.date | np.datetime64):
        value = np.datetime64(value) - np.datetime64(0, "s")
    return float(np.timedelta64(value) / np.timedelta64(1, "s") if isinstance(value, _SPANS) else value)


_SPANS = (datetime.timedelta, np.timedelta64)


class PandasColumn(Column):
    """A pandas array with a dtype of pandas' own, such as a categorical or Int64."""

    def __init__(self, name: str, values: Any) -> None:
        super().__init__(name, values)
        self.is_declared_category = hasattr(values, "categories")

    @functools.cached_property
    def kind(self) -> str:
        if self.is_declared_category:
            return column_of(self.name, self.values.categories[:_SAMPLED_CELLS]).kind
        return _NUMPY_KINDS.get(self.values.dtype.kind, TEXT)

    def hashable(self) -> Any:
        import pandas

        return self.numbers if self.kind == TIME else pandas.Series(self.values, copy=False)

    def take(self, rows: np.ndarray) -> list[Any]:
        return self.values.take(rows).tolist()

    def _numbers(self) -> np.ndarray:
        if self.is_declared_category:
            return np.append(column_of(self.name, self.values.categories).numbers, np.nan)[self.values.codes]
        return self.values.to_numpy(np.float64, na_value=np.nan) if self.kind in NUMERIC else self._parsed()


class ArrowColumn(Column):
    def __init__(self, name: str, values: Any) -> None:
        super().__init__(name, values)
        self.is_declared_category = hasattr(values.type, "index_type")

    @functools.cached_property
    def kind(self) -> str:
        from pyarrow import types

        own = self.values.type.value_type if self.is_declared_category else self.values.type
        if types.is_struct(own) or types.is_map(own):
            raise BadType(f"column {self.name!r} has the type {own}; give each of its parts a column")
        tests = {
            BLANK: [types.is_null],
            BOOL: [types.is_boolean],
            INTEGER: [types.is_integer],
            REAL: [types.is_floating, types.is_decimal],
            TIME: [types.is_timestamp, types.is_date, types.is_duration],
            LIST: [types.is_nested],
        }
        return next((kind for kind, checks in tests.items() if any(check(own) for check in checks)), TEXT)

    def items(self) -> tuple[Column, np.ndarray]:
        import pyarrow.compute

        if self.kind != LIST:
            return super().items()
        lengths = pyarrow.compute.list_value_length(self.values).fill_null(0).to_numpy()
        return ArrowColumn(self.name, pyarrow.compute.list_flatten(self.values)), lengths

    def take(self, rows: np.ndarray) -> list[Any]:
        values = self.values.cast("large_string") if self.values.type == "string_view" else self.values
        taken = values.take(rows)
        return list(taken.to_numpy(zero_copy_only=False)) if taken.type == "float32" else taken.to_pylist()

    def _numbers(self) -> np.ndarray:
        if self.kind not in NUMERIC or self.is_declared_category:
            return self._parsed()
        values = self.values if self.kind == TIME else self.values.cast("float64", safe=False)
        return Column(self.name, values.to_numpy(zero_copy_only=False)).numbers


class CsvColumn(Column):
    """A column of a CSV file. It has no type, so it holds numbers if all its cells can be read as numbers."""

    declared_kind = TEXT

    def __init__(self, name: str, table: Any, key: str | int) -> None:
        super().__init__(name, table[key])
        self._table, self._key = table, key

    @functools.cached_property
    def kind(self) -> str:
        sample = [text for text in self.sample() if text.lower() not in _WORDS]
        if any(re.fullmatch(r"0\d+", text) for text in sample):  # a code, such as 00123
            return TEXT
        try:
            known = self.numbers[~np.isnan(self.numbers)]
        except BadValue:
            if sample and np.mean([bool(_LOOKS_NUMERIC.fullmatch(text)) for text in sample]) >= 0.75:
                raise
            return TEXT
        return BLANK if not len(known) else INTEGER if (known == np.trunc(known)).all() else REAL

    def take(self, rows: np.ndarray) -> list[Any]:
        return self.values[rows].tolist()

    def _numbers(self) -> np.ndarray:
        try:
            return self._table.numbers(self._key, missing=np.nan, dtype="float64")
        except mx.MXNetError as error:
            if {text.lower() for text in self.sample()} <= _WORDS.keys():  # true and false
                try:
                    return self._parsed()
                except BadValue:
                    pass
            raise BadValue(f"{error}. To fit it as categories, pass columns={{{self.name!r}: 'category'}}") from None
