"""Rows with their labels and weights, which may be arrays or columns of the rows themselves."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from sklearn.utils.validation import column_or_1d

from symrt.data.columns import Column
from symrt.data.frames import Frame, frame_of, frames_of, is_file
from symrt.data.hashing import keys_of
from symrt.data.kernels import forms
from symrt.data.sources import column_of, is_a
from symrt.models.errors import BadType, BadValue


class Examples:
    """Each pass gives frames, with the labels and the weights of their rows. A file is read anew for each pass.

    `known_names` are other columns that the rows may have, which show a file's header.
    """

    def __init__(
        self, rows: Any, y: Any, weights: Any, read_options: Mapping[str, Any] | None, known_names: Iterable[Any]
    ) -> None:
        if y is None:
            raise BadValue("the model requires y to be passed, but the target y is None")
        given = {"y": y, "sample_weight": weights}
        for role, values in given.items():
            _check_index(rows, role, values)
        self.is_streamed = is_file(rows)
        self._rows, self._read_options = rows if self.is_streamed else frame_of(rows), read_options
        self._given = {role: _checked(role, values) for role, values in given.items()}
        self.named_columns = [given for given in self._given.values() if isinstance(given, str | int)]
        self.label_dtype = _dtype_of_labels(y)
        self._known_names = [*self.named_columns, *known_names]
        self._label_name = y if isinstance(y, str) else getattr(y, "name", None)

    def __iter__(self) -> Iterator[tuple[Frame, Column, np.ndarray]]:
        start, has_own_labels = 0, not isinstance(self._given["y"], Column)
        for frame in frames_of(self._rows, self._read_options, self._known_names, keep_blank_rows=not has_own_labels):
            if frame.rows:
                y, weights = (self._column(role, frame, start) for role in self._given)
                self._refuse_repeated_header(frame, y)
                frame.labels = y
                yield frame, y, np.ones(frame.rows) if weights is None else _weights(weights)
            start += frame.rows
        for role, given in self._given.items():
            if isinstance(given, Column) and len(given) != start:
                raise BadValue(f"{role} has {len(given)} values for {start} rows")

    def frames(self) -> Iterator[Frame]:
        return (frame for frame, _, _ in self)

    def _column(self, role: str, frame: Frame, start: int) -> Any:
        given = self._given[role]
        if not isinstance(given, Column):
            return None if given is None else frame.column(str(given))
        if len(given) < start + frame.rows:
            raise BadValue(
                f"{role} has {len(given)} values for {'at least ' * self.is_streamed}{start + frame.rows} rows"
            )
        return given.take(slice(start, start + frame.rows))

    def _refuse_repeated_header(self, frame: Frame, y: Column) -> None:
        """A reader of files finds these itself, but a table in memory may come from files that were joined."""
        others = [name for name in frame.names if name != self._label_name]
        if self.is_streamed or not others or not isinstance(self._label_name, str) or y.storage not in "TO":
            return
        if y.is_list or not (y.forms == forms.TEXT).any():
            return
        rows = np.flatnonzero(keys_of(y) == keys_of(Column.of_objects(y.name, [self._label_name])))
        if len(rows) and not (first := frame.column(others[0])).is_list:
            names = first.take(rows).spelled()
            if others[0] in names:
                raise y.error(rows[names.index(others[0])], "is part of a repeated header; drop that row")


def _checked(role: str, given: Any) -> Any:
    """None, a column's name, or a column."""
    if given is None or (isinstance(given, str | int) and role == "y") or isinstance(given, str):
        return given
    array = np.asanyarray(given)
    if array.ndim != 1:
        try:
            given = array = column_or_1d(array, warn=True)
        except ValueError:
            raise BadValue(f"{role} should be a 1d array or a column's name, but has the shape {array.shape}") from None
    column = column_of(role, given if hasattr(given, "__len__") else array)  # NumPy may have rounded its copy.
    if column.is_list:
        raise BadType(f"Unknown label type: {role} holds lists")
    return column


def _dtype_of_labels(y: Any) -> Any:
    """As in scikit-learn, the classes have the dtype of an array of labels."""
    if isinstance(y, list | tuple) and y and isinstance(y[0], str):
        return np.dtype(str)
    dtype = getattr(y, "dtype", None)
    return dtype if isinstance(dtype, np.dtype) and dtype.kind != "O" else None


def _check_index(rows: Any, role: str, values: Any) -> None:
    if not is_a(rows, "pandas", "DataFrame") or not is_a(values, "pandas", "Series", "DataFrame"):
        return
    own, other = rows.index, values.index
    if len(own) == len(other) and not own.equals(other) and own.isin(other).all() and other.isin(own).all():
        raise BadValue(
            f"{role} has the index of X in another order. To pair them by index, pass {role}.loc[X.index]; "
            f"to pair them by position, pass {role}.to_numpy()"
        )


def _weights(column: Column) -> np.ndarray:
    if (is_bad := ~(column.numbers >= 0)).any():
        raise column.error(is_bad.argmax(), "is a weight, and must be 0 or more")
    return column.numbers
