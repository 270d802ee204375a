"""Streams of CSV and Parquet files: as tables, as batches of dense numbers, or as batches of hashed categories."""

from __future__ import annotations

import math
import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from symrt.data.background import ahead
from symrt.data.batch import DataDesc, whole_number
from symrt.data.csv_table import read_csv_tables
from symrt.data.files import WHOLE, InputShare
from symrt.data.folders import Paths, is_parquet, partitioned_files
from symrt.data.hashed_text import ColumnSource
from symrt.data.hashing import Hasher
from symrt.data.headers import plain_name
from symrt.data.options import Options
from symrt.data.parquet_table import read_parquet_tables, typed_partitions
from symrt.data.stream import TUNING, Chunk, FileIter, row_shape, side_by_side, value_dtype
from symrt.data.table import Column, Table
from symrt.storage.errors import MXNetError, MXNetValueError


def read_tables(path: Paths, columns: Iterable[Column] | None = None, **options: Any) -> Iterator[Table]:
    """Stream CSV or Parquet files of any size as Tables of some thousands of rows, none of them empty.

    The next table is read on another thread while this one is used.

    Parameters
    ----------
    path : str, path or list
        Files or folders. A partitioned Parquet folder gives its partition columns too.
    columns : list of str or int, optional
        The columns that will be used. A Parquet file's others are not decoded.
    **options
        Those of `load_csv`, for CSV files.
    """
    return tables_of(path, options, columns=None if columns is None else _columns(columns))


def tables_of(
    path: Paths,
    options: Mapping[str, Any],
    *,
    named: Collection[Any] = (),
    columns: list[Column] | None = None,
    keep_blank_rows: bool = False,
) -> Iterator[Table]:
    """As `read_tables`. A row that has one of `named` is the header, but the file need not have them.

    `keep_blank_rows` is for callers that give a result for each row: a row of bare separators then counts as one.
    """
    tables = _tables(path, Options.checked(options), columns, named, keep_blank_rows)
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


def _tables(
    path: Paths,
    options: Options,
    columns: list[Column] | None = None,
    named: Collection[Any] = (),
    keep_blank_rows: bool = False,
) -> Iterator[Table]:
    names, partitions = zip(*partitioned_files(path))

    def read() -> Iterator[Table]:
        known = {*named, *(columns or ())}
        for name, partition in zip(names, typed_partitions(partitions)):
            if is_parquet(name):
                tables = read_parquet_tables(name, partition, columns)
            else:
                tables = read_csv_tables(name, options, known, keep_blank_rows)
            table = None
            for table in filter(len, tables):
                yield table
            known.update(() if table is None else table.names)  # One file's header confirms the next one's.

    return read()


class CSVIter(FileIter):
    """Streams dense batches from a CSV or Parquet file of numbers.

    Parameters
    ----------
    data_csv : str, path or list
        Files or folders. Every column is read, and `nan` and `inf` are values.
    data_shape : int or tuple
        The shape that each row is given.
    label_csv, label_shape : optional
        The same for the labels, which are zeros without a file.
    batch_size : int
        The rows in a batch. The last is filled from the first rows, and its `pad` counts those.
    round_batch : bool
        Accepted as in MXNet. It changes nothing.
    dtype : optional
        Of the data and the labels. By default float32, and a whole number that it would round is an error.
    data_name, label_name : str
        The inputs' names.
    **options
        Those of `load_csv`, for both files.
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
        **options: Any,
    ) -> None:
        rows, self._dtype = (whole_number("batch_size", batch_size),), dtype
        self._path, self._label_path = data_csv, None if label_csv == "NULL" else label_csv
        self._shape, self._label_shape = row_shape("data_shape", data_shape), row_shape("label_shape", label_shape)
        if self._label_path is None or self._label_shape == (1,):
            self._label_shape = ()
        self._options = Options.checked({name: value for name, value in options.items() if name not in TUNING})
        data = DataDesc(data_name, rows + self._shape, value_dtype(dtype, "fiu"))
        super().__init__([data], [DataDesc(label_name, rows + self._label_shape, data.dtype)])

    def _chunks(self) -> Iterator[Chunk]:
        data = self._read_numbers(self._path, self._shape, "data_shape")
        if self._label_path is None:
            return ((rows, np.zeros(len(rows), rows.dtype)) for (rows,) in data)
        labels = self._read_numbers(self._label_path, self._label_shape, "label_shape")
        return side_by_side(data, labels, (self._path, self._label_path), WHOLE)

    def _read_numbers(self, path: Paths, shape: tuple[int, ...], name: str) -> Iterator[Chunk]:
        def numbers(table: Table) -> Chunk:
            return (table._matrix(math.prod(shape), name, self._dtype).reshape((len(table), *shape)),)

        return ahead(numbers, _in_one_order(_tables(path, self._options)))


def _in_one_order(tables: Iterator[Table]) -> Iterator[Table]:
    """Refuse a file that has another's columns in another order, since they are taken by position."""
    last = None
    for table in tables:
        if last is not None and table._header is not last._header:
            old, new = ([plain_name(str(name)) for name in each.names] for each in (last, table))
            if old != new and sorted(old) == sorted(new):
                paths = f"{last._header.path} and {table._header.path}"
                raise MXNetValueError(f"{paths} have their columns in different orders; read them with read_tables")
        yield (last := table)


class HashedCSVIter(FileIter):
    """Streams CSR batches from a CSV or Parquet file of any size, as `hash_features` makes them.

    Parameters
    ----------
    data_csv : str, path or list
        Files or folders.
    num_features, bits : int, optional
        The batches' width, and the hash, as in `hash_ids`.
    batch_size : int
        The rows in a batch. The last is filled from the first rows, and its `pad` counts those.
    categorical, numeric : list of str or int
        The fields, by name or position. Each is hashed under the name or position given here.
    missing : float, optional
        The value of a missing number. By default it is a feature of its own, as a blank category is.
    label : str or int, optional
        The labels' column.
    label_dtype : optional
        By default float32, and a whole number that it would round is an error.
    num_parts, part_index : int
        Iterators with the same `num_parts` and each `part_index` together give every row once.
    data_name, label_name : str
        The inputs' names.
    **options
        Those of `load_csv`.
    """

    def __init__(
        self,
        data_csv: Paths,
        num_features: int | None = None,
        *,
        batch_size: int,
        categorical: Iterable[Column] = (),
        numeric: Iterable[Column] = (),
        missing: float = math.nan,
        label: Column | None = None,
        label_dtype: Any = None,
        bits: int | None = None,
        num_parts: int = 1,
        part_index: int = 0,
        data_name: str = "data",
        label_name: str = "softmax_label",
        **options: Any,
    ) -> None:
        batch_size = whole_number("batch_size", batch_size)
        self._path, self._hasher, self._label = data_csv, Hasher(num_features, bits), label
        self._categorical, self._numeric = _columns(categorical), _columns(numeric)
        self._part = InputShare.checked(part_index, num_parts)
        self._options = Options.checked(options)
        self._missing, self._label_dtype = missing, label_dtype
        labels = [] if label is None else [DataDesc(label_name, (batch_size,), value_dtype(label_dtype, "fiu"))]
        super().__init__([DataDesc(data_name, (batch_size, self._hasher.width))], labels)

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
        numeric = [(column, table.numbers(column, self._missing, np.float32)) for column in self._numeric]
        features = self._hasher.rows(
            [(column, table[column]) for column in self._categorical], numeric, ColumnSource.FILE
        )
        if self._label is None:
            return (features,)
        place = table.position(self._label)
        return features, table._numbers(range(place, place + 1), self._label_dtype, None, option="label_dtype")[:, 0]


def _columns(given: Any) -> list[Column]:
    return [given] if isinstance(given, (str, int)) else list(dict.fromkeys(given))
