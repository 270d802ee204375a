"""Whatever users pass as rows, as frames: named columns of one length, or one sparse matrix."""

from __future__ import annotations

import itertools
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import scipy.sparse

from symrt.data.columns import Column
from symrt.data.csv_iters import tables_of
from symrt.data.kernels import forms
from symrt.data.sources import column_of, is_a, named_columns
from symrt.data.table import Table
from symrt.data.text import Text
from symrt.data.totals import rows_called_total, summing_row
from symrt.storage.errors import MXNetTypeError, MXNetValueError


class Frame:
    """Columns by name. Those of a plain array are called x0, x1 and so on, and are matched by position."""

    matrix: Any = None  # the CSR matrix, or the array, that the frame was made from
    index: Any = None  # a pandas frame's
    labels: Column | None = None  # of its rows, while a model learns from them

    def __init__(self, names: Sequence[Any], rows: int, read: Callable[[Any], Any], has_names: bool = True) -> None:
        self._keys, self.rows, self._read, self.has_names = {str(name): name for name in names}, rows, read, has_names
        self.names, self.width = [str(name) for name in names], len(names)
        self._columns: dict[str, Column] = {}

    def column(self, name: str) -> Column:
        if name not in self._columns:
            column = self._find(name)
            if len(column) != self.rows:
                raise MXNetValueError(f"column {name!r} has {len(column)} rows, but {self.names[0]!r} has {self.rows}")
            self._columns[name] = column
        return self._columns[name]

    def name_of(self, column: Any) -> str:
        """A column's name as `names` spells it."""
        self._key_of(str(column))
        return str(column)

    def by_position(self, names: Sequence[str]) -> Frame:
        """The same columns under other names."""
        old = dict(zip(names, self._keys.values()))
        return Frame(names, self.rows, lambda name: self._read(old[name]))

    def _key_of(self, name: str) -> Any:
        if name not in self._keys:
            raise MXNetValueError(f"column {name!r} is missing: the table has {listed(self.names)}")
        if len(self._keys) < self.width and Counter(self.names)[name] > 1:
            raise MXNetValueError(f"several columns are called {name!r}")
        return self._keys[name]

    def _find(self, name: str) -> Column:
        column = column_of(name, self._read(self._key_of(name)))
        return column if column.name == name else column.but(name=name)


class RecordFrame(Frame):
    """A list of dicts. A key that a record lacks is a missing value."""

    def __init__(self, records: Sequence[Mapping[Any, Any]], further_names: Iterable[str] = ()) -> None:
        keys = list(dict.fromkeys(key for record in records for key in record))
        names = set(map(str, keys))
        keys += [name for name in further_names if name not in names]
        super().__init__(keys, len(records), lambda key: [record.get(key) for record in records])
        self.records = records

    def rows_without(self, name: str) -> list[int]:
        key = self._keys.get(name, name)
        return [row for row, record in enumerate(self.records) if key not in record]


class FileFrame(Frame):
    """Some rows of a file. As in `Table`, case and spacing do not matter in a name."""

    def __init__(self, table: Table) -> None:
        # A separator at the end of each row makes a last column with no name.
        super().__init__([name for name in table.names if name != ""], len(table), table.__getitem__)
        self._table = table

    def name_of(self, column: Any) -> str:
        return str(self._table.name(self._key_of(str(column))))

    def _key_of(self, name: str) -> Any:
        key = self._keys.get(name, name)
        if key not in self._table:
            raise MXNetValueError(f"column {name!r} is missing: the file has {listed(self.names)}")
        return key

    def _find(self, name: str) -> Column:
        table, values = self._table, self._read(self._key_of(name))
        column = column_of(name, values)
        return column.but(is_untyped=isinstance(values, Text), decimal=table.decimal, where=table.where)


class SparseFrame(Frame):
    def __init__(self, matrix: Any) -> None:
        if matrix.ndim != 2:
            raise MXNetValueError(f"a sparse matrix must have two axes, not the shape {matrix.shape}")
        super().__init__([], matrix.shape[0], lambda key: None, has_names=False)
        self.matrix, self.width = scipy.sparse.csr_array(matrix), matrix.shape[1]

    def by_position(self, names: Sequence[str]) -> Frame:
        return frame_of(self.matrix.toarray()).by_position(names)

    def _key_of(self, name: str) -> Any:
        raise MXNetValueError(f"a sparse matrix has no column {name!r}; give the values themselves")


def listed(names: Sequence[Any], most: int = 30) -> str:
    return (", ".join(map(repr, names[:most])) or "none") + ", ..." * (len(names) > most)


def refuse_totals(frame: Frame, names: Sequence[str], read_options: Mapping[str, Any] | None) -> None:
    """A row of totals has its name in the index, or in the first of the columns `names` that holds text."""
    if (read_options or {}).get("totals") is False:
        return
    columns = list(map(frame.column, names))
    labels = [] if frame.labels is None else [frame.labels]
    titles = list(itertools.islice(filter(_holds_text, columns), 1))
    if frame.index is not None and frame.index.nlevels == 1 and _holds_text(index := column_of("index", frame.index)):
        titles.append(index)
    for title in titles:
        if (row := summing_row(title.rows_where(rows_called_total), columns + labels)) is not None:
            cure = "drop such rows, or pass read_options={'totals': False} to learn from them"
            raise title.error(row, f"names a row that seems to sum up others; {cure}")


def _holds_text(column: Column) -> bool:
    return column.storage in "TO" and not column.is_list and not column.is_time and forms.TEXT in column.forms


def is_file(rows: Any) -> bool:
    first = rows[0] if isinstance(rows, list | tuple) and rows else rows
    return isinstance(first, str | os.PathLike)


def frames_of(
    rows: Any, read_options: Mapping[str, Any] | None = None, named: Iterable[Any] = (), keep_blank_rows: bool = False
) -> Iterator[Frame]:
    """A table in memory is one frame, and a file is streamed as many. The other arguments are for `tables_of`."""
    if not is_file(rows):
        return iter([frame_of(rows)])
    names = [name for name in named if isinstance(name, str)]
    return map(FileFrame, tables_of(rows, read_options or {}, named=names, keep_blank_rows=keep_blank_rows))


def frame_of(rows: Any) -> Frame:
    if isinstance(rows, Frame):
        return rows
    if isinstance(rows, Table):
        return FileFrame(rows)
    if hasattr(rows, "asnumpy"):
        rows = rows.asscipy() if rows.stype == "csr" else rows.asnumpy()
    if scipy.sparse.issparse(rows):
        return SparseFrame(rows)
    if is_a(rows, "pandas", "DataFrame"):  # Taking a column out of it is slow, so only those that are used are taken.
        frame = Frame(list(rows.columns), len(rows), rows.__getitem__)
        frame.index = rows.index
        return frame
    if not is_a(rows, "pandas", "Series") and (columns := named_columns(rows)) is not None:
        count = len(column_of(*columns[0])) if columns else 0
        return Frame([name for name, _ in columns], count, dict(columns).__getitem__)
    if isinstance(rows, list | tuple) and rows and all(isinstance(row, Mapping) for row in rows):
        return RecordFrame(rows)
    return _array_frame(rows)


def _array_frame(rows: Any) -> Frame:
    dtype = object if isinstance(rows, list | tuple) else None  # Mixed rows must not all turn to text.
    array = rows if is_a(rows, "numpy.ma", "MaskedArray") else np.asarray(rows, dtype)
    if array.dtype.names:
        return Frame(array.dtype.names, len(array), array.__getitem__)
    if array.ndim == 0:
        raise MXNetTypeError(f"the rows must be a table, a matrix or a file's name, not {type(rows).__name__}")
    if array.ndim != 2:
        raise MXNetValueError(f"the rows must have two axes, not the shape {array.shape}. Reshape your data")
    names = [f"x{place}" for place in range(array.shape[1])]
    frame = Frame(names, len(array), lambda name: array[:, int(name[1:])], has_names=False)
    frame.matrix = array
    return frame
