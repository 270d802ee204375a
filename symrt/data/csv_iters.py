"""Batches streamed from CSV files: dense numbers, or hashed categories."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from symrt.data.batch import DataDesc, whole_number
from symrt.data.dialect import Options
from symrt.data.files import WHOLE, Part, Paths
from symrt.data.hashing import hash_width, hashed_rows
from symrt.data.stream import Chunk, FileIter, row_shape, side_by_side, value_dtype
from symrt.data.table import Column, read_tables


class CSVIter(FileIter):
    """Streams dense batches from a CSV file of numbers. Each row is reshaped to `data_shape`.

    Labels come from `label_csv`, and are zeros without it. `separator`, `header` and `decimal` are as in `load_csv`.
    The last batch is always filled, and its `pad` says by how many rows, so `round_batch` changes nothing.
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
        **tuning: Any,
    ) -> None:
        rows, self._dtype = (whole_number("batch_size", batch_size),), value_dtype(dtype, "fiu")
        self._path, self._label_path = data_csv, None if label_csv == "NULL" else label_csv
        self._shape, self._label_shape = row_shape("data_shape", data_shape), row_shape("label_shape", label_shape)
        if self._label_path is None or self._label_shape == (1,):
            self._label_shape = ()
        self._options = Options(separator, header, decimal)
        data = DataDesc(data_name, rows + self._shape, self._dtype)
        super().__init__([data], [DataDesc(label_name, rows + self._label_shape, self._dtype)], tuning)

    def _chunks(self) -> Iterator[Chunk]:
        data = self._read_numbers(self._path, self._shape, "data_shape")
        if self._label_path is None:
            return ((rows, np.zeros(len(rows), self._dtype)) for (rows,) in data)
        labels = self._read_numbers(self._label_path, self._label_shape, "label_shape")
        return side_by_side(data, labels, (self._path, self._label_path), WHOLE)

    def _read_numbers(self, path: Paths, shape: tuple[int, ...], name: str) -> Iterator[Chunk]:
        for table in read_tables(path, self._options):
            yield (table._matrix(math.prod(shape), name, self._dtype).reshape((len(table), *shape)),)


class HashedCSVIter(FileIter):
    """Streams CSR batches, `num_features` wide, from a CSV file of any size, as `hash_features` makes them.

    `categorical`, `numeric` and `label` give columns by name or position, and a field is hashed under the name or
    position given here. A missing number is 0. Iterators with the same `num_parts` and each `part_index` together
    give every row once. `separator`, `header` and `decimal` are as in `load_csv`.
    """

    def __init__(
        self,
        data_csv: Paths,
        num_features: int,
        *,
        batch_size: int,
        categorical: Iterable[Column] = (),
        numeric: Iterable[Column] = (),
        label: Column | None = None,
        num_parts: int = 1,
        part_index: int = 0,
        data_name: str = "data",
        label_name: str = "softmax_label",
        separator: str | None = None,
        header: bool | None = None,
        decimal: str | None = None,
    ) -> None:
        batch_size = whole_number("batch_size", batch_size)
        self._path, self._width, self._label = data_csv, hash_width(num_features), label
        self._categorical, self._numeric = _columns(categorical), _columns(numeric)
        self._part = Part.checked(part_index, num_parts)
        self._options = Options(separator, header, decimal)
        labels = [] if label is None else [DataDesc(label_name, (batch_size,))]
        super().__init__([DataDesc(data_name, (batch_size, self._width))], labels, {})

    def _chunks(self) -> Iterator[Chunk]:
        seen = 0
        for whole in read_tables(self._path, self._options):
            # A quoted field may span lines, so a file cannot be divided by bytes: the parts take turns by row.
            table = whole._rows(slice((self._part.number - seen) % self._part.total, None, self._part.total))
            seen += len(whole)
            categorical = {column: table.text(column) for column in self._categorical}
            numeric = {column: table.numbers(column, missing=0) for column in self._numeric}
            features = hashed_rows(categorical, self._width, numeric)
            yield (features,) if self._label is None else (features, table.numbers(self._label))


def _columns(given: Any) -> list[Column]:
    return [given] if isinstance(given, (str, int)) else list(given)
