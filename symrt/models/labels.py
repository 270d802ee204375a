"""Labels as classes: which values are one class, and what the classes are called."""

from __future__ import annotations

import enum
from typing import Any, NamedTuple

import numpy as np

from symrt.data.columns import Column
from symrt.data.hashing import keys_of
from symrt.data.kernels import forms
from symrt.data.values import PADDING, CellValue, read, spelled
from symrt.models.errors import BadType, BadValue


class Label(NamedTuple):
    """`given` is the label as its source has it, `written` is its text there, and `value` is what that stands for."""

    given: Any
    written: str
    value: CellValue
    is_untyped: bool = False

    @classmethod
    def of(cls, given: Any, decimal: str = ".", is_untyped: bool = False) -> Label:
        given = given.value if isinstance(given, enum.Enum) else given
        written = spelled(given).strip(PADDING)
        value = read(written, decimal)
        # "none" is a common class. Only in a CSV file, and spelled as Python spells it, may it be a missing one.
        if written.lower() == "none" and not (is_untyped and written == "None"):
            value = CellValue(forms.TEXT, written, np.nan)
        return cls(given, written, value, is_untyped)

    @property
    def name(self) -> str:
        """Labels with one name are one class. Text that is typed as text is no number, so "1.1" is not "1.10"."""
        return self.written if isinstance(self.given, str) and not self.is_untyped else self.value.text


def distinct_labels(column: Column) -> tuple[list[Label], np.ndarray]:
    """The distinct labels, and the place of each row's among them."""
    if column.is_list:
        raise BadType(f"Unknown label type: {column.name!r} holds lists")
    if column.has_typed_numbers or column.is_untyped:
        if column.has_floats:
            column.numbers  # noqa: B018  It refuses infinity.
        if (column.forms == forms.REAL).any() and not (column.forms == forms.TEXT).any():
            raise BadValue(f"Unknown label type: {column.name!r} is continuous; SparseRegressor predicts quantities")
        column.tidied()  # It refuses floats too large to tell labels apart.
    _, rows, places = np.unique(keys_of(column), return_index=True, return_inverse=True)
    labels = [Label.of(given, column.decimal, column.is_untyped) for given in column.take(rows).objects()]
    refuse_missing(column, np.array([label.value.form == forms.MISSING for label in labels])[places])
    if len({isinstance(label.given, str) for label in labels}) > 1:
        raise BadType(f"Unknown label type: {column.name!r} mixes text with other values")
    return labels, places


def refuse_missing(column: Column, is_missing: np.ndarray) -> None:
    if is_missing.any():
        raise column.error(
            is_missing.argmax(), "marks a missing label (blank or NaN); drop the row, or rename the class"
        )


def classes_of(labels: list[Label], dtype: Any) -> np.ndarray:
    """The labels as an array. A CSV file's are booleans or integers if all of them are."""
    found = {label.value.form for label in labels}
    if not any(label.is_untyped for label in labels):
        values = [label.given for label in labels]
    elif found == {forms.BOOLEAN}:
        values = [bool(label.value.number) for label in labels]
    elif found == {forms.INTEGER} and all(label.value.text.lstrip("-").isdigit() for label in labels):
        values = [int(label.value.text) for label in labels]
    else:
        values = [label.written for label in labels]
    if dtype is not None:
        return np.array(values, dtype)
    array = np.array(values)
    is_exact = array.dtype.kind not in "US" and array.tolist() == values  # NumPy makes floats of some large integers.
    return array if is_exact or array.dtype.kind in "Mm" else np.array(values, object)
