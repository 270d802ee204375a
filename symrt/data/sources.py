"""Makes a Column from a list, or from a column of NumPy, pandas, Arrow or Polars.

Numbers and text are read where they lie, with no Python object for each value. None of those libraries is imported
here unless the user's column comes from it.
"""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from symrt.data.columns import Column, Lists, objects_of
from symrt.data.text import Text
from symrt.storage.errors import MXNetTypeError


def column_of(name: str, values: Any) -> Column:
    """One value for each row. A matrix gives a list for each."""
    if isinstance(values, Column):
        return values
    if isinstance(values, Text):
        return Column(name, values)
    if isinstance(values, str | bytes | Mapping) or not hasattr(values, "__len__") or getattr(values, "ndim", 1) == 0:
        raise MXNetTypeError(
            f"column {name!r} must have a value for each row, but is {values!r:.50}; put one row in a list"
        )
    column = None
    if isinstance(values, np.ndarray) or hasattr(values, "asnumpy"):
        column = _from_numpy(name, values if isinstance(values, np.ndarray) else values.asnumpy())
    elif is_a(values, "pandas", "Series", "Index") or is_a(values, "pandas.api.extensions", "ExtensionArray"):
        column = _from_pandas(name, getattr(values, "array", values))
    elif is_a(values, "pyarrow", "Array", "ChunkedArray"):
        column = _from_arrow(name, values)
    elif is_a(values, "polars", "Series") and _suits_arrow(values):
        column = _from_arrow(name, values.to_arrow())
    return Column.of_objects(name, objects_of(values)) if column is None else column


def named_columns(table: Any) -> list[tuple[Any, Any]] | None:
    """The names and columns of a dict, or of a pandas, Polars or Arrow table. Anything else gives None."""
    if is_a(table, "pyarrow", "Table", "RecordBatch"):
        return list(zip(table.schema.names, table.columns))
    if is_a(table, "polars", "DataFrame"):
        return list(zip(table.columns, table.get_columns()))
    return list(table.items()) if hasattr(table, "items") else None


def is_a(value: Any, library: str, *classes: str) -> bool:
    module = sys.modules.get(library)  # If it was never imported, it made no column.
    return module is not None and isinstance(value, tuple(getattr(module, name, ()) for name in classes))


def arrow_text(array: Any) -> Text:
    """An Arrow array of strings or bytes, in its own memory."""
    if not len(array):
        return Text.of_strings([])
    array = array.cast("large_binary")
    _, offsets, data = array.buffers()
    bounds = np.frombuffer(offsets, np.int64, len(array) + 1, 8 * array.offset)
    return Text.of_cells(np.frombuffer(data or b"", np.uint8), bounds[:-1], bounds[1:])


def _masked(column: Column, missing: np.ndarray) -> Column:
    if not missing.any():
        return column
    return column.but(missing=missing if column.missing is None else missing | column.missing)


def _coded(categories: Any, codes: np.ndarray, name: str) -> Column | None:
    if not len(categories):
        return None
    if len(categories) > len(codes):  # A few rows must not pay for a large vocabulary.
        categories, codes = categories.take(codes), np.arange(len(codes))
    column = column_of(name, categories)
    if column.storage == "L" or column.codes is not None:
        return None
    missing = None if column.missing is None else column.missing[codes]
    return column.but(codes=codes, missing=missing, is_categorical=True)


def _from_numpy(name: str, array: np.ndarray) -> Column | None:
    if array.ndim > 1:
        items = column_of(name, array.ravel() if array.ndim == 2 else list(array.reshape(-1, *array.shape[2:])))
        return Column(name, Lists.of_lengths(items, np.full(len(array), array.shape[1])))
    if array.dtype.kind not in "biufcMm" or (array.dtype.kind == "f" and array.itemsize > 8):
        return None
    column = Column(name, np.asarray(array))
    return _masked(column, np.ma.getmaskarray(array)) if is_a(array, "numpy.ma", "MaskedArray") else column


def _from_pandas(name: str, array: Any) -> Column | None:
    pandas = sys.modules["pandas"]
    if isinstance(array, pandas.arrays.ArrowExtensionArray):
        return _from_arrow(name, array.__arrow_array__())
    if isinstance(array, pandas.Categorical):
        column = _coded(array.categories, np.maximum(array.codes, 0), name)
        return None if column is None else _masked(column, array.codes < 0)
    if isinstance(array, pandas.arrays.IntegerArray | pandas.arrays.FloatingArray | pandas.arrays.BooleanArray):
        return _masked(Column(name, array.to_numpy(array.dtype.numpy_dtype, na_value=0)), array.isna())
    if isinstance(array.dtype, pandas.DatetimeTZDtype):
        return Column(name, array.tz_convert(None).to_numpy(), has_zone=True)
    return _from_numpy(name, np.asarray(array))


def _suits_arrow(series: Any) -> bool:
    return bool(importlib.util.find_spec("pyarrow")) and not any(
        kind in str(series.dtype) for kind in ("128", "Object")
    )


def _from_arrow(name: str, array: Any) -> Column | None:
    pyarrow = sys.modules["pyarrow"]
    kind, types = array.type, pyarrow.types
    is_bytes = types.is_binary(kind) or types.is_large_binary(kind) or types.is_binary_view(kind)
    is_text = is_bytes or types.is_string(kind) or types.is_large_string(kind) or types.is_string_view(kind)
    if isinstance(array, pyarrow.ChunkedArray):
        if is_text and array.num_chunks != 1:
            array = array.cast("large_binary")  # Joined, the chunks may outgrow 32-bit offsets.
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    column: Column | None = None
    if is_text:
        column = Column(name, arrow_text(array), is_bytes=is_bytes)
    elif types.is_dictionary(kind):
        column = _coded(array.dictionary, array.indices.fill_null(0).to_numpy(), name)
    elif types.is_integer(kind) or types.is_boolean(kind) or types.is_float32(kind) or types.is_float64(kind):
        filled = array.fill_null(False if types.is_boolean(kind) else 0) if array.null_count else array
        column = Column(name, filled.to_numpy(zero_copy_only=False))
    elif types.is_timestamp(kind) or types.is_date(kind) or types.is_duration(kind):
        return Column(name, array.to_numpy(zero_copy_only=False), has_zone=bool(getattr(kind, "tz", None)))
    elif types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        lengths = array.value_lengths().fill_null(0).to_numpy()
        return Column(name, Lists.of_lengths(column_of(name, array.flatten()), lengths))
    if column is None or not array.null_count:
        return column
    return _masked(column, array.is_null().to_numpy(zero_copy_only=False))
