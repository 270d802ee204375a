"""Columns of categories from any library, in the few forms that the hashing kernels read.

NumPy, pandas, Arrow and Polars columns are read where they lie, with no Python string for each value. None of those
libraries is imported here unless the user's column comes from it.
"""

from __future__ import annotations

import enum
import importlib.util
import itertools
import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from symrt.data.kernels import compiled
from symrt.data.text import Text, encoded

_FEW_ROWS = 400
_LISTS = (list, set, frozenset, np.ndarray)  # A tuple is one value, such as a pair of crossed fields.


class Origin(enum.Enum):
    """Where columns come from. It decides what the 32-bit hash makes of lists and missing values."""

    PYTHON = enum.auto()  # A dict or a pandas frame: every value is its `str`.
    ARROW = enum.auto()  # An Arrow or Polars table: a list is a bag.
    FILE = enum.auto()  # A list is a bag, and a missing value is blank.


@dataclass
class Integers:
    """Whole numbers, which are spelled a few rows at a time."""

    numbers: np.ndarray
    point: bool = False  # Whether they end in ".0".

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, rows: slice) -> Text:
        numbers = self.numbers[rows].astype(np.int64)
        text, (starts, ends) = np.empty(22 * len(numbers), np.uint8), np.empty((2, len(numbers)), np.int64)
        compiled("hashing", "spell_integers")(numbers, self.numbers.dtype.kind != "u", self.point, text, starts, ends)
        return Text.of_cells(text, starts, ends)


@dataclass
class Coded:
    """Row r has the value `categories[codes[r]]`."""

    categories: Any
    codes: np.ndarray


@dataclass
class Masked:
    """The rows in `missing` have the value `text`, and the others that of `values`."""

    values: Any
    missing: np.ndarray
    text: str


@dataclass
class Bags:
    """Row r has the values `items[bounds[r] : bounds[r + 1]]`."""

    items: Any
    bounds: np.ndarray


Form = Text | Integers | Coded | Masked | Bags


class Converter:
    """Gives a column's values the text by which they are hashed.

    If `canonical`, an id has one text whatever its type. Otherwise a value's text is its `str`. `doubts` collects
    the kinds of values that the same id might not always have.
    """

    def __init__(self, canonical: bool, origin: Origin) -> None:
        self._canonical, self._origin = canonical, origin
        self.doubts: list[str] = []

    def few_plain_values(self, column: Any) -> list[str] | None:
        """The texts of a short column of strings or integers. Reading it in place would cost more than making them."""
        if len(column) > _FEW_ROWS or isinstance(column, Text) or hasattr(column, "asnumpy"):
            return None
        values = column.to_pylist() if hasattr(column, "to_pylist") else self._as_list(column)
        return list(map(str, values)) if set(map(type, values)) <= {str, int} and len(values) == len(column) else None

    def convert(self, column: Any) -> Form:
        if isinstance(column, Text):
            return column
        if _is_a(column, "pandas", "Series", "Index", "Categorical"):
            form = self._pandas(sys.modules["pandas"].Series(column, copy=False))
        elif _is_a(column, "pyarrow", "Array", "ChunkedArray"):
            form = self._arrow(column, lambda row: None)
        elif _is_a(column, "polars", "Series") and importlib.util.find_spec("pyarrow"):
            form = self._polars(column)
        else:
            column = column.asnumpy() if hasattr(column, "asnumpy") else column
            form = self._numpy(column) if type(column) is np.ndarray else None
        return self._objects(self._as_list(column)) if form is None else form

    def _as_list(self, column: Any) -> list[Any]:
        if self._canonical and isinstance(column, np.ndarray) and column.dtype.kind == "M":
            column = column.astype("datetime64[us]") if column.dtype == "datetime64[ns]" else column
        if hasattr(column, "to_pylist") and self._has_bags:
            return column.to_pylist()
        if _is_a(column, "polars", "Series") and self._has_bags:
            return column.to_list()
        return column.tolist() if hasattr(column, "tolist") else list(column)

    @property
    def _has_bags(self) -> bool:
        return self._canonical or self._origin is not Origin.PYTHON

    def _numpy(self, array: np.ndarray) -> Form | None:
        if array.dtype.kind in "iu":
            return Integers(array)
        if array.dtype.kind == "b":
            return Coded(Text.of_strings(["False", "True"]), array.astype(np.uint8))
        return self._floats(array) if array.dtype.kind == "f" and array.itemsize <= 8 else None

    def _floats(self, array: np.ndarray) -> Form:
        missing = np.isnan(array)
        known = np.where(missing, 0, array) if missing.any() else array
        form: Form
        # Python writes larger floats with an exponent, and negative zero with its sign.
        is_plain = (known == np.trunc(known)) & (abs(known) < np.float64(1e16)) & (np.signbit(known) == (known < 0))
        if is_plain.all():
            self._note_whole_floats(float(abs(known).max(initial=0)), array.dtype)
            form = Integers(known.astype(np.int64), point=not self._canonical)
        else:
            patterns, codes = np.unique(known.view(f"u{array.itemsize}"), return_inverse=True)
            distinct = patterns.view(array.dtype)
            form = Coded(self._objects(list(distinct) if self._canonical else distinct.tolist()), codes)
        return self._masked(form, missing, lambda row: math.nan)

    def _note_whole_floats(self, largest: float, dtype: Any) -> None:
        if largest >= 2.0 ** (np.finfo(dtype).nmant + 1):
            self.doubts.append("rounded")
        elif not self._canonical:
            self.doubts.append("floats")

    def _masked(self, form: Form, missing: np.ndarray, value_at: Callable[[int], Any]) -> Form:
        """`value_at` gives the object by which the column's library shows a missing row."""
        if not missing.any():
            return form
        if self._canonical or self._origin is Origin.FILE:
            return Masked(form, missing, "")
        self.doubts.append("missing")
        return Masked(form, missing, str(value_at(int(missing.argmax()))))

    def _pandas(self, series: Any) -> Form | None:
        pandas, dtype = sys.modules["pandas"], series.dtype

        def value_at(row: int) -> Any:
            return series.iloc[row : row + 1].tolist()[0]

        if isinstance(dtype, np.dtype):
            return self._numpy(series.to_numpy())
        if isinstance(series.array, pandas.arrays.ArrowExtensionArray):
            return self._arrow(series.array.__arrow_array__(), value_at)
        if isinstance(dtype, pandas.CategoricalDtype):
            codes = series.array.codes
            form = self._coded(dtype.categories, np.maximum(codes, 0))
            return form and self._masked(form, codes < 0, value_at)
        if isinstance(
            series.array, pandas.arrays.IntegerArray | pandas.arrays.FloatingArray | pandas.arrays.BooleanArray
        ):
            form = self._numpy(series.to_numpy(dtype.numpy_dtype, na_value=0))
            return None if form is None else self._masked(form, series.isna().to_numpy(), value_at)
        return None

    def _coded(self, categories: Any, codes: np.ndarray) -> Form | None:
        if not len(categories):
            return None
        if len(categories) > len(codes):  # A few rows must not pay for a large vocabulary.
            categories, codes = categories.take(codes), np.arange(len(codes))
        form = self.convert(categories)
        return None if isinstance(form, Bags) else Coded(form, codes)

    def _polars(self, series: Any) -> Form | None:
        dtype, polars = series.dtype, sys.modules["polars"]
        is_plain = dtype in (polars.String, polars.Categorical, polars.Enum, polars.Boolean) or dtype.is_numeric()
        if not (is_plain or dtype in (polars.List, polars.Array)) or "128" in str(dtype):
            return None
        return self._arrow(series.to_arrow(), lambda row: None)

    def _arrow(self, array: Any, value_at: Callable[[int], Any]) -> Form | None:
        pyarrow = sys.modules["pyarrow"]
        kind, types = array.type, pyarrow.types
        is_text = kind in ("string", "large_string", "string_view")
        is_text |= self._canonical and kind in ("binary", "large_binary", "binary_view")
        if isinstance(array, pyarrow.ChunkedArray):
            if is_text and array.num_chunks != 1:
                array = array.cast("large_binary")  # Joined, the chunks may outgrow 32-bit offsets.
            array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
        form: Form | None = None
        if is_text:
            form = arrow_text(array)
        elif types.is_dictionary(kind):
            form = self._coded(array.dictionary, array.indices.fill_null(0).to_numpy())
        elif types.is_integer(kind) or types.is_boolean(kind) or kind in ("float32", "float64"):
            filled = array.fill_null(False if types.is_boolean(kind) else 0) if array.null_count else array
            form = self._numpy(filled.to_numpy(zero_copy_only=False))
        elif self._has_bags and (types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind)):
            return self._bags(array.flatten(), array.value_lengths().fill_null(0).to_numpy())
        if form is None or not array.null_count:
            return form
        return self._masked(form, array.is_null().to_numpy(zero_copy_only=False), value_at)

    def _bags(self, items: Any, lengths: Any) -> Form:
        form, bounds = self.convert(items), np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])
        return Bags(form.items, form.bounds[bounds]) if isinstance(form, Bags) else Bags(form, bounds)

    def _objects(self, values: list[Any]) -> Form:
        kinds = set(map(type, values))
        if kinds <= {str}:
            return Text.of_strings(values)
        if any(issubclass(kind, _LISTS) for kind in kinds):
            if self._has_bags:
                bags = [_as_bag(value) for value in values]
                return self._bags(list(itertools.chain.from_iterable(bags)), list(map(len, bags)))
            self.doubts.append("lists")
        if kinds == {int} and min(values) >= -(2**63) and max(values) < 2**63:
            return Integers(np.array(values, np.int64))
        if not all(issubclass(kind, str | int | np.integer) for kind in kinds):
            self._look_over(values)
        if self._canonical:
            return Text.of_bytes(list(map(_canonical_text, values)))
        if self._origin is Origin.FILE:
            values = ["" if _is_missing(value) else value for value in values]
        return Text.of_strings(list(map(str, values)))

    def _look_over(self, values: list[Any]) -> None:
        floats: list[Any] = [value for value in values if isinstance(value, float | np.floating) and value == value]
        if floats and all(value.is_integer() for value in floats):
            largest = max(floats, key=abs)
            self._note_whole_floats(float(abs(largest)), type(largest))
        if not self._canonical and self._origin is not Origin.FILE and any(map(_is_missing, values)):
            self.doubts.append("missing")
        if not self._canonical and any(isinstance(value, bytes) for value in values):
            self.doubts.append("bytes")


def named_columns(frame: Any) -> tuple[list[tuple[Any, Any]], Origin] | None:
    """The names and columns of a dict, or of a pandas, Polars or Arrow table. Anything else gives None."""
    if _is_a(frame, "pyarrow", "Table", "RecordBatch"):
        return list(zip(frame.schema.names, frame.columns)), Origin.ARROW
    if _is_a(frame, "polars", "DataFrame"):
        return list(zip(frame.columns, frame.get_columns())), Origin.ARROW
    return (list(frame.items()), Origin.PYTHON) if hasattr(frame, "items") else None


def arrow_text(array: Any) -> Text:
    """An Arrow array of strings or bytes, in its own memory."""
    if not len(array):
        return Text.of_strings([])
    array = array.cast("large_binary")
    _, offsets, data = array.buffers()
    bounds = np.frombuffer(offsets, np.int64, len(array) + 1, 8 * array.offset)
    return Text.of_cells(np.frombuffer(data or b"", np.uint8), bounds[:-1], bounds[1:])


def _is_a(value: Any, library: str, *classes: str) -> bool:
    module = sys.modules.get(library)  # If it was never imported, it made no column.
    return module is not None and isinstance(value, tuple(getattr(module, name, ()) for name in classes))


def _is_missing(value: Any) -> bool:
    if isinstance(value, float | np.floating | np.datetime64):
        return bool(value != value)
    return value is None or type(value).__name__ in ("NAType", "NaTType")


def _as_bag(value: Any) -> list[Any]:
    if isinstance(value, np.ndarray):
        return list(value.ravel())
    return list(value) if isinstance(value, _LISTS) else [] if _is_missing(value) else [value]


def _canonical_text(value: Any) -> bytes:
    if isinstance(value, bytes):
        return value
    if isinstance(value, float | np.floating) and value.is_integer():
        return b"%d" % int(value)
    return b"" if _is_missing(value) else encoded(str(value))
