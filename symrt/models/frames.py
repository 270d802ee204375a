"""Whatever users pass as rows, as frames: named columns of one length, or one sparse matrix."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import scipy.sparse

import symrt as mx
from symrt.models.columns import Column, CsvColumn, column_of
from symrt.models.errors import BadType, BadValue


class Frame:
    """Columns by name. Those of a plain array are called x0, x1 and so on, and are matched by position."""

    matrix: Any = None  # the CSR matrix, or the array, that the frame was made from

    def __init__(self, names: Sequence[Any], rows: int, read: Callable[[Any], Any], has_names: bool = True) -> None:
        self._keys, self.rows, self._read, self.has_names = {str(name): name for name in names}, rows, read, has_names
        self.names, self.width = [str(name) for name in names], len(names)
        self._columns: dict[str, Column] = {}

    def column(self, name: str) -> Column:
        if name not in self._columns:
            column = self._columns[name] = self._find(name)
            if len(column) != self.rows:
                raise BadValue(f"column {name!r} has {len(column)} rows, but {self.names[0]!r} has {self.rows}")
        return self._columns[name]

    def name_of(self, column: Any) -> str:
        """A column's name as `names` spells it."""
        return self.column(str(column)).name

    def by_position(self, names: Sequence[str]) -> Frame:
        """The same columns under other names."""
        old = dict(zip(names, self._keys.values()))
        return Frame(names, self.rows, lambda name: self._read(old[name]))

    def _find(self, name: str) -> Column:
        if name not in self._keys:
            raise BadValue(f"column {name!r} is missing: the table has {listed(self.names)}")
        if len(self._keys) < self.width and Counter(self.names)[name] > 1:
            raise BadValue(f"several columns are called {name!r}")
        return column_of(name, self._read(self._keys[name]))


class FileFrame(Frame):
    """Some rows of a file. As in `mx.io.Table`, case and spacing do not matter in a name."""

    def __init__(self, table: Any) -> None:
        # A separator at the end of each row makes a last column with no name.
        super().__init__([name for name in table.names if name != ""], len(table), table.__getitem__)
        self._table = table

    def name_of(self, column: Any) -> str:
        return str(self._table.names[self._position(str(column))])

    def _position(self, name: str) -> int:
        key = self._keys.get(name, name)
        if key not in self._table:
            raise BadValue(f"column {name!r} is missing: the file has {listed(self.names)}")
        return self._table.position(key)

    def _find(self, name: str) -> Column:
        place = self._position(name)
        values = self._table[place]
        return column_of(name, values) if hasattr(values, "type") else CsvColumn(name, self._table, place)


class SparseFrame(Frame):
    def __init__(self, matrix: Any) -> None:
        if matrix.ndim != 2:
            raise BadValue(f"a sparse matrix must have two axes, not the shape {matrix.shape}")
        self.matrix = scipy.sparse.csr_array(matrix)
        self.names, self.has_names = [], False
        self.rows, self.width = matrix.shape

    def by_position(self, names: Sequence[str]) -> Frame:
        return frame_of(self.matrix.toarray()).by_position(names)

    def column(self, name: str) -> Column:
        raise BadType(f"a sparse matrix has no column {name!r}; give the values themselves")


def listed(names: Sequence[Any], most: int = 30) -> str:
    return (", ".join(map(repr, names[:most])) or "none") + ", ..." * (len(names) > most)


def is_file(rows: Any) -> bool:
    first = rows[0] if isinstance(rows, list | tuple) and rows else rows
    return isinstance(first, str | os.PathLike)


def frames_of(rows: Any, read_options: Mapping[str, Any] | None = None) -> Iterator[Frame]:
    """A table in memory is one frame, and a file is streamed as many."""
    if is_file(rows):
        return map(FileFrame, mx.io.read_tables(rows, **(read_options or {})))
    return iter([frame_of(rows)])


def frame_of(rows: Any) -> Frame:
    if isinstance(rows, Frame):
        return rows
    if isinstance(rows, mx.io.Table):
        return FileFrame(rows)
    if isinstance(rows, mx.nd.NDArray):
        rows = rows.asscipy() if isinstance(rows, mx.nd.sparse.CSRNDArray) else rows.asnumpy()
    if scipy.sparse.issparse(rows):
        return SparseFrame(rows)
    if hasattr(rows, "column_names"):  # Arrow
        return Frame(rows.column_names, len(rows), rows.column)
    if hasattr(rows, "shape") and hasattr(rows, "columns"):  # pandas or Polars
        return Frame(list(rows.columns), len(rows), rows.__getitem__)
    if isinstance(rows, Mapping):
        count = len(column_of(*next(iter(rows.items())))) if rows else 0
        return Frame(list(rows), count, rows.__getitem__)
    if isinstance(rows, list | tuple) and rows and all(isinstance(row, Mapping) for row in rows):
        names = list(dict.fromkeys(name for row in rows for name in row))
        return Frame(names, len(rows), lambda name: [row.get(name) for row in rows])
    return _array_frame(rows)


def _array_frame(rows: Any) -> Frame:
    array = np.asarray(
        rows, object if isinstance(rows, list | tuple) else None
    )  # Mixed rows must not all turn to text.
    if array.dtype.names:
        return Frame(array.dtype.names, len(array), array.__getitem__)
    if array.ndim == 0:
        raise BadType(f"the rows must be a table, a matrix or a file's name, not {type(rows).__name__}")
    if array.ndim != 2:
        raise BadValue(f"the rows must have two axes, not the shape {array.shape}. Reshape your data")
    names = [f"x{place}" for place in range(array.shape[1])]
    frame = Frame(names, len(array), lambda name: array[:, int(name[1:])], has_names=False)
    frame.matrix = array
    return frame
