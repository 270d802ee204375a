"""Streams of CSV and Parquet files: as tables, as batches of dense numbers, or as batches of hashed categories."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from symrt.data.background import ahead
from symrt.data.batch import DataDesc, whole_number
from symrt.data.columns import Origin
from symrt.data.csv_table import read_csv_tables
from symrt.data.dialect import Options
from symrt.data.files import WHOLE, Part, Paths, file_names, is_parquet
from symrt.data.hashing import Hasher
from symrt.data.parquet_table import read_parquet_tables
from symrt.data.stream import Chunk, FileIter, row_shape, side_by_side, value_dtype
from symrt.data.table import Column, Table
from symrt.storage.errors import MXNetError


def read_tables(
    path: Paths,
    columns: Iterable[Column] | None = None,
    *,
    separator: str | None = None,
    header: bool | None = None,
    decimal: str | None = None,
    quoting: bool | None = None,
    comments: str | bool | None = None,
    skip_rows: int | None = None,
) -> Iterator[Table]:
    """Stream CSV or Parquet files of any size as Tables of some thousands of rows, none of them empty.

    `columns` are those that will be used: a Parquet file's others are not decoded. The other options are for CSV, and
    are as in `load_csv`. The next table is read on another thread while this one is used.
    """
    options = Options(separator, header, decimal, quoting, comments, skip_rows).checked()
    tables = _tables(file_names(path), options, None if columns is None else _columns(columns))
    return _Unbroken(ahead(lambda table: table, tables, most_threads=1))


class _Unbroken:
    """A generator that an error or Ctrl-C has passed through would look finished. This says that it is not."""

    def __init__(self, tables: Iterator[Table]) -> None:
        self._tables: Iterator[Table] | None = tables
        self._process = os.getpid()

    def __iter__(self) -> Iterator[Table]:
        return self

    def __next__(self) -> Table:
        tables, self._tables = self._tables, None
        if tables is None or self._process != os.getpid():
            raise MXNetError("an error, Ctrl-C or a fork has broken off this reading; call read_tables again")
        table = next(tables, None)
        self._tables = tables
        if table is None:
            raise StopIteration
        return table


def _tables(path: Paths, options: Options, columns: list[Column] | None) -> Iterator[Table]:
    for name in file_names(path):
        tables = (
            read_parquet_tables(name, columns) if is_parquet(name) else read_csv_tables(name, options, columns or ())
        )
        yield from filter(len, tables)


class CSVIter(FileIter):
    """Streams dense batches from a CSV or Parquet file of numbers. Each row is reshaped to `data_shape`.

    Labels come from `label_csv`, and are zeros without it. The options from `separator` on are as in `load_csv`, and
    hold for both files. The last batch is always filled, and its `pad` says by how many rows, so `round_batch` changes
    nothing.
    """

    def __init__(
        self,
        data_csv: Paths,
        data_shape: Any,
        label_csv: Paths | None = None,
        label_shape: Any = (1,),
        *,
        batch_size: int,
        round_batch: bool = True,
        dtype: Any = None,
        data_name: str = "data",
        label_name: str = "softmax_label",
        separator: str | None = None,
        header: bool | None = None,
        decimal: str | None = None,
        quoting: bool | None = None,
        comments: str | bool | None = None,
        skip_rows: int | None = None,
        **tuning: Any,
    ) -> None:
        rows, self._dtype = (whole_number("batch_size", batch_size),), dtype
        self._path, self._label_path = data_csv, None if label_csv == "NULL" else label_csv
        self._shape, self._label_shape = row_shape("data_shape", data_shape), row_shape("label_shape", label_shape)
        if self._label_path is None or self._label_shape == (1,):
            self._label_shape = ()
        self._options = Options(separator, header, decimal, quoting, comments, skip_rows).checked()
        data = DataDesc(data_name, rows + self._shape, value_dtype(dtype, "fiu"))
        super().__init__([data], [DataDesc(label_name, rows + self._label_shape, data.dtype)], tuning)

    def _chunks(self) -> Iterator[Chunk]:
        data = self._read_numbers(self._path, self._shape, "data_shape")
        if self._label_path is None:
            return ((rows, np.zeros(len(rows), rows.dtype)) for (rows,) in data)
        labels = self._read_numbers(self._label_path, self._label_shape, "label_shape")
        return side_by_side(data, labels, (self._path, self._label_path), WHOLE)

    def _read_numbers(self, path: Paths, shape: tuple[int, ...], name: str) -> Iterator[Chunk]:
        def numbers(table: Table) -> Chunk:
            return (table._matrix(math.prod(shape), name, self._dtype).reshape((len(table), *shape)),)

        return ahead(numbers, _tables(path, self._options, None))


class HashedCSVIter(FileIter):
    """Streams CSR batches, `num_features` wide, from a CSV or Parquet file of any size, as `hash_features` makes them.

    `categorical`, `numeric` and `label` give columns by name or position, and a field is hashed under the name or
    position given here. A missing number is 0. Iterators with the same `num_parts` and each `part_index` together
    give every row once. `bits` is as in `hash_ids`, and the options from `separator` on are as in `load_csv`.
    """

    def __init__(
        self,
        data_csv: Paths,
        num_features: int | None = None,
        *,
        batch_size: int,
        categorical: Iterable[Column] = (),
        numeric: Iterable[Column] = (),
        label: Column | None = None,
        bits: int | None = None,
        num_parts: int = 1,
        part_index: int = 0,
        data_name: str = "data",
        label_name: str = "softmax_label",
        separator: str | None = None,
        header: bool | None = None,
        decimal: str | None = None,
        quoting: bool | None = None,
        comments: str | bool | None = None,
        skip_rows: int | None = None,
    ) -> None:
        batch_size = whole_number("batch_size", batch_size)
        self._path, self._hasher, self._label = data_csv, Hasher(num_features, bits), label
        self._categorical, self._numeric = _columns(categorical), _columns(numeric)
        self._part = Part.checked(part_index, num_parts)
        self._options = Options(separator, header, decimal, quoting, comments, skip_rows).checked()
        labels = [] if label is None else [DataDesc(label_name, (batch_size,))]
        super().__init__([DataDesc(data_name, (batch_size, self._hasher.width))], labels, {})

    def _chunks(self) -> Iterator[Chunk]:
        return ahead(self._hashed, self._own_rows())

    def _own_rows(self) -> Iterator[Table]:
        """A quoted field may span lines, so a file cannot be divided by bytes: the parts take turns by row."""
        columns, seen = self._categorical + self._numeric + ([] if self._label is None else [self._label]), 0
        for table in _tables(self._path, self._options, columns):
            first = (self._part.number - seen) % self._part.total
            seen += len(table)
            if first < len(table):
                yield table if self._part == WHOLE else table._rows(slice(first, None, self._part.total))

    def _hashed(self, table: Table) -> Chunk:
        numeric = [(column, table.numbers(column, 0, np.float32)) for column in self._numeric]
        features = self._hasher.rows([(column, table[column]) for column in self._categorical], numeric, Origin.FILE)
        return (features,) if self._label is None else (features, table.numbers(self._label, None, np.float32))


def _columns(given: Any) -> list[Column]:
    return [given] if isinstance(given, (str, int)) else list(dict.fromkeys(given))
