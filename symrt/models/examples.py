"""Rows with their labels and weights, which may be arrays or columns of the rows themselves."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import column_or_1d

from symrt.models.columns import BLANK, BOOL, INTEGER, LIST, REAL, TEXT, Column, CsvColumn, column_of
from symrt.models.errors import BadType, BadValue
from symrt.models.frames import Frame, frame_of, frames_of, is_file


class Examples:
    """Each pass gives frames, with the labels and the weights of their rows. A file is read anew for each pass."""

    def __init__(self, rows: Any, y: Any, weights: Any, are_classes: bool, read_options: Mapping[str, Any] | None):
        if y is None:
            raise BadValue("the model requires y to be passed, but the target y is None")
        self.is_streamed = is_file(rows)
        self._rows, self._read_options = rows if self.is_streamed else frame_of(rows), read_options
        self._given = {"y": _checked("y", y), "sample_weight": _checked("sample_weight", weights)}
        self.named_columns = [given for given in self._given.values() if isinstance(given, str | int)]
        self._are_classes, self._label_kind = are_classes, BLANK

    def __iter__(self) -> Iterator[tuple[Frame, np.ndarray, np.ndarray]]:
        start = 0
        for frame in frames_of(self._rows, self._read_options):
            if frame.rows:
                y, weights = (self._column(role, frame, start) for role in self._given)
                yield (
                    frame,
                    self._labels(y, start),
                    np.ones(frame.rows) if weights is None else _weights(weights, start),
                )
            start += frame.rows
        for role, given in self._given.items():
            if isinstance(given, np.ndarray) and len(given) != start:
                raise BadValue(f"{role} has {len(given)} values for {start} rows")

    def _column(self, role: str, frame: Frame, start: int) -> Any:
        given = self._given[role]
        if not isinstance(given, np.ndarray):
            return None if given is None else frame.column(str(given))
        if len(given) < start + frame.rows:
            raise BadValue(
                f"{role} has {len(given)} values for {'at least ' * self.is_streamed}{start + frame.rows} rows"
            )
        return column_of(role, given[start : start + frame.rows])

    def _labels(self, column: Column, start: int) -> np.ndarray:
        if not self._are_classes:
            _refuse_missing(column, np.isnan(column.numbers), start)
            return column.numbers
        if column.declared_kind == LIST:
            raise BadType(f"Unknown label type: {column.name!r} holds lists")
        _, rows, places = np.unique(column.keys(), return_index=True, return_inverse=True)
        texts = np.array(column.texts(rows), object)
        _refuse_missing(column, (texts == "")[places], start)
        if self._label_kind == BLANK:  # A file's first part decides.
            self._label_kind = _kind_of_labels(column, texts)
        if self._label_kind in (INTEGER, REAL):
            _refuse_missing(column, np.isnan(column.numbers), start)
            if type_of_target(column.numbers[rows]) == "continuous":
                raise BadValue(
                    f"Unknown label type: {column.name!r} is continuous; SparseRegressor predicts quantities"
                )
        if type(column) is Column and (column.values.dtype != object or self._label_kind != TEXT):
            return np.array(column.values.tolist()) if column.values.dtype == object else column.values
        if self._label_kind in (BOOL, INTEGER, REAL):
            return column.numbers.astype({BOOL: bool, INTEGER: np.int64, REAL: np.float64}[self._label_kind])
        return (texts if isinstance(column, CsvColumn) else np.array(column.take(rows), object))[places]


def _kind_of_labels(column: Column, texts: np.ndarray) -> str:
    if isinstance(column, CsvColumn) and {text.lower() for text in texts} <= {"true", "false"}:
        return BOOL
    if (
        column.kind == TEXT
        and len({isinstance(value, str) for value in column.take(np.arange(len(column))[:9999])}) > 1
    ):
        raise BadType(f"Unknown label type: {column.name!r} mixes text with other values")
    return TEXT if column.kind == BLANK else column.kind


def _checked(role: str, given: Any) -> Any:
    """None, a column's name, or a vector."""
    if given is None or (isinstance(given, str | int) and role == "y") or isinstance(given, str):
        return given
    array = np.asarray(given)
    if array.ndim == 1:
        return array
    try:
        return column_or_1d(array, warn=True)
    except ValueError:
        raise BadValue(f"{role} should be a 1d array or a column's name, but has the shape {array.shape}") from None


def _weights(column: Column, start: int) -> np.ndarray:
    if (is_bad := ~(column.numbers >= 0)).any():
        raise BadValue(
            f"the weight of row {start + is_bad.argmax()} is {column.numbers[is_bad][0]}, and must be 0 or more"
        )
    return column.numbers


def _refuse_missing(column: Column, is_missing: np.ndarray, start: int) -> None:
    if is_missing.any():
        raise BadValue(f"the label {column.name!r} is missing (blank or NaN) in row {start + is_missing.argmax()}")
