"""Parquet files as tables, read by pyarrow."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from symrt.data.columns import arrow_text
from symrt.data.files import reading
from symrt.data.table import Column, Header, Table
from symrt.data.text import Text
from symrt.storage.errors import MXNetError, MXNetValueError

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
            raise MXNetValueError(f"{self._header.path}: {self.names[place]!r} is not among the `columns` asked for")
        return self._batch.column(self._slots[place])

    def _text(self, place: int) -> Text:
        import pyarrow.compute

        try:
            column = self._column(place).cast("large_string").fill_null("")
        except pyarrow.ArrowException as error:
            raise MXNetValueError(f"{self._header.path}: column {self.names[place]!r} is not text: {error}") from None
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

    def _where(self, row: int) -> str:
        return f"row {self._row_numbers[row] + 1}"


def read_parquet_tables(path: str, columns: Sequence[Column] | None) -> Iterator[Table]:
    """Stream a file as small tables. Only `columns` are decoded, if they are given."""
    try:
        import pyarrow.parquet
    except ImportError:
        raise MXNetError(f"cannot read {path}: Parquet needs pyarrow; run pip install 'symrt[arrow]'") from None

    with _arrow_errors(path), pyarrow.parquet.ParquetFile(path, buffer_size=_BUFFER_BYTES, pre_buffer=False) as file:
        names = file.schema_arrow.names
        header, row = Header(path, names, len(names)), 0
        places = sorted(set(map(header.position, columns))) if columns else range(len(names))
        # pyarrow selects by name, which a repeated or dotted name makes ambiguous.
        if len(set(names)) < len(names) or any("." in name for name in names):
            places = range(len(names))
        chosen = [names[place] for place in places] if len(places) < len(names) else None
        slots = {place: slot for slot, place in enumerate(places)}
        for batch in file.iter_batches(max(_CHUNK_CELLS // max(len(places), 8), 1), columns=chosen, use_threads=False):
            batch.validate(full=True)  # Kernels trust the offsets of its strings.
            yield ParquetTable(header, batch, slots, range(row, row := row + len(batch)))


@contextlib.contextmanager
def _arrow_errors(path: str) -> Iterator[None]:
    import pyarrow

    try:
        with reading(path):
            yield
    except pyarrow.ArrowException as error:
        raise MXNetError(f"cannot read {path}: {error}") from None
