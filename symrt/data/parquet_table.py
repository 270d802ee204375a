"""Parquet files as tables, read by pyarrow."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from symrt.data.folders import Partition
from symrt.data.sources import arrow_text
from symrt.data.table import Column, Header, Table
from symrt.data.text import Text
from symrt.storage.atomic import file_errors
from symrt.storage.errors import MXNetError, MXNetValueError

_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"
_CHUNK_CELLS = 1 << 18
_BUFFER_BYTES = 1 << 16  # For each column. Without a buffer pyarrow reads a row group's column whole.


class ParquetTable(Table):
    """`batch` is an Arrow record batch, which holds the file's column `place` at `slots[place]`."""

    def __init__(self, header: Header, batch: Any, slots: dict[int, int], numbers: range) -> None:
        self._header, self._batch, self._slots, self._row_numbers = header, batch, slots, numbers

    def __len__(self) -> int:
        return len(self._row_numbers)

    def _column(self, place: int) -> Any:
        if place not in self._slots:
            raise MXNetValueError(f"{self._header.path}: {self._name(place)!r} is not among the `columns` asked for")
        return self._batch.column(self._slots[place])

    def _text(self, place: int) -> Text:
        import pyarrow.compute

        try:
            column = self._column(place).cast("large_string").fill_null("")
        except pyarrow.ArrowException as error:
            raise MXNetValueError(f"{self._header.path}: column {self._name(place)!r} is not text: {error}") from None
        return arrow_text(pyarrow.compute.replace_substring(column, "\0", "\N{REPLACEMENT CHARACTER}"))

    def _rows(self, rows: slice) -> Table:
        return ParquetTable(self._header, self._batch[rows], self._slots, self._row_numbers[rows])

    def _read_plainly(self, places: range, integers: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        import pyarrow

        numbers = np.zeros((len(self), len(places)), np.int64 if integers else np.float64)
        blank, unread = np.zeros((2, *numbers.shape), bool)
        for at, column in enumerate(map(self._column, places)):
            blank[:, at] = column.is_null().to_numpy(zero_copy_only=False)
            try:
                plain = column.cast(pyarrow.from_numpy_dtype(numbers.dtype), safe=integers)
                numbers[:, at] = plain.fill_null(0).to_numpy()
            except pyarrow.ArrowException:
                unread[:, at] = ~blank[:, at]
        return numbers, blank, unread | ~np.isfinite(numbers)

    def where(self, row: int) -> str:
        return f"{self._header.path}, row {self._row_numbers[row] + 1}"


def typed_partitions(partitions: Sequence[Partition]) -> list[dict[str, int | str | None]]:
    """A partition column holds integers if it does so in every file."""
    pairs = [pair for partition in partitions for pair in partition.items() if pair[1] != _NO_VALUE]
    texts = {key for key, value in pairs if not re.fullmatch(r"0|-?[1-9][0-9]{0,17}", value)}
    values = {(key, value): value if key in texts else int(value) for key, value in pairs}
    return [{pair[0]: values.get(pair) for pair in partition.items()} for partition in partitions]


def read_parquet_tables(path: str, partition: Mapping[str, Any], columns: Sequence[Column] | None) -> Iterator[Table]:
    """Stream a file as small tables. Only `columns` are decoded, if they are given."""
    try:
        import pyarrow.parquet
    except ImportError:
        raise MXNetError(f"cannot read {path}: Parquet needs pyarrow; run pip install 'symrt[arrow]'") from None

    with _arrow_errors(path), pyarrow.parquet.ParquetFile(path, buffer_size=_BUFFER_BYTES, pre_buffer=False) as file:
        stored, index = file.schema_arrow.names, _pandas_index(file.schema_arrow)
        constants = {key: value for key, value in partition.items() if key not in stored}
        names = [*stored, *constants]
        order = sorted(range(len(names)), key=lambda at: names[at] in index)  # Only its name finds an index.
        header = Header(path, [names[at] for at in order], sum(name not in index for name in names))
        decoded = list(range(len(stored)))
        # pyarrow selects by name, which a repeated or dotted name makes ambiguous.
        if columns and len(set(stored)) == len(stored) and not any("." in name for name in stored):
            decoded = sorted({order[header.position(column)] for column in columns}.intersection(decoded))
        chosen = [stored[at] for at in decoded] if len(decoded) < len(stored) else None
        slot_of = {at: slot for slot, at in enumerate([*decoded, *range(len(stored), len(names))])}
        slots, row = {place: slot_of[at] for place, at in enumerate(order) if at in slot_of}, 0
        for batch in file.iter_batches(max(_CHUNK_CELLS // max(len(slots), 8), 1), columns=chosen, use_threads=False):
            batch.validate(full=True)  # Kernels trust the offsets of its strings.
            for key, value in constants.items():
                batch = batch.append_column(key, pyarrow.repeat(value, len(batch)))
            yield ParquetTable(header, batch, slots, range(row, row := row + len(batch)))


def _pandas_index(schema: Any) -> set[str]:
    """The columns in which pandas has stored a frame's index. A tool that rewrites the file may drop its note."""
    try:
        noted = list(json.loads(schema.metadata[b"pandas"])["index_columns"])
    except (TypeError, KeyError, ValueError):
        noted = []
    return {name for name in schema.names if name in noted or re.fullmatch(r"__index_level_\d+__", name)}


@contextlib.contextmanager
def _arrow_errors(path: str) -> Iterator[None]:
    import pyarrow

    try:
        with file_errors("read", path):
            yield
    except (pyarrow.ArrowException, UnicodeError) as error:
        raise MXNetError(f"cannot read {path}: {error}") from None
