"""CSV files as tables."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from symrt.data.batch import warn
from symrt.data.dialect import MISSING, Dialect, Options, sniff
from symrt.data.files import Block, Path, file_names, joined, read_blocks
from symrt.data.kernels import codes, compiled
from symrt.data.records import Records, as_utf8, split_blocks
from symrt.data.table import Header, Table
from symrt.data.text import Text
from symrt.storage.errors import MXNetError, MXNetValueError

_TOTAL = re.compile(r"(grand )?(totals?|sum):?", re.IGNORECASE)
_NOTHING = np.zeros(1, np.int64)
_MOST_PADDING = 64  # Short rows may be filled to this many times their cells, or a small file could fill the memory.


class CsvTable(Table):
    """`first` is the first column, and the cells of the next lie one further on. Those from `stored` on are blank."""

    def __init__(self, header: Header, decimal: str, first: Text, stored: int, lines: np.ndarray) -> None:
        self._header, self._decimal, self._first, self._stored, self._lines = header, decimal, first, stored, lines

    def __len__(self) -> int:
        return len(self._lines)

    def _column(self, place: int) -> Text:
        first = self._first
        if place < self._stored:
            return Text(first.data, first.starts, first.ends, first.first + place, first.step, first.count)
        return Text(first.data, _NOTHING, _NOTHING, 0, 0, first.count)

    _text = _column

    def _rows(self, rows: slice) -> Table:
        return CsvTable(self._header, self._decimal, self._first[rows], self._stored, self._lines[rows])

    def _read_plainly(self, places: range, integers: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        if places.stop > self._stored and len(places) > 1:
            raise self._cell_error(0, self._stored, "is a missing value, where a number is needed")
        column, shape = self._column(places.start), (len(self), len(places))
        numbers, states = np.empty(shape, np.int64 if integers else np.float64), np.empty(shape, np.uint8)
        cells = (column.data, column.starts, column.ends, column.first, column.step, len(places))
        if integers:
            compiled("csv", "read_integers")(*cells, numbers.ravel(), states.ravel())
        else:
            compiled("csv", "read_floats")(*cells, ord(self._decimal), numbers.ravel(), states.ravel())
        return numbers, states == codes.BLANK, states == codes.UNREAD

    def _with_point(self, text: str) -> str:
        """With a decimal comma, a point may divide thousands, so it is made an error."""
        return text.replace(".", "!").replace(",", ".") if self._decimal == "," else text

    def _first_row_wider_than(self, width: int) -> int | None:
        first = self._first
        cells = (first.first + first.step * np.arange(len(self)))[:, None] + np.arange(width, self._stored)
        wider = (first.starts[cells] < first.ends[cells]).any(axis=1)
        return int(wider.argmax()) if wider.any() else None

    def _where(self, row: int) -> str:
        return f"line {self._lines[row]}"

    def _cell_error(self, row: int, place: int, cause: str) -> MXNetError:
        text = self._text(place)[row]
        if re.fullmatch(r"[+-]?\d[\d.,\s]*[,.\s]\d+", text) and cause == "is not a number":
            cause += f" with decimal={self._decimal!r}; set `decimal`, and remove any thousands separators"
        elif row == 0 and self._header.names is None and text.lower() not in MISSING:
            cause += "; if this row is a header, pass header=True"
        return super()._cell_error(row, place, cause)


def load_csv(
    path: Path,
    *,
    separator: str | None = None,
    header: bool | None = None,
    decimal: str | None = None,
    quoting: bool | None = None,
    comments: str | bool | None = None,
    skip_rows: int | None = None,
) -> Table:
    """Read a CSV file into a Table. What is not given is worked out from the first rows.

    The separator is a comma, semicolon, tab, `|`, `::` or spaces. A first row that holds no number is a header.
    `quoting=False` makes quotes ordinary text, lines that start with the text `comments` are skipped, and so are the
    first `skip_rows` lines.
    """
    name, *others = file_names(path)
    if others:
        raise MXNetValueError(f"{path} is a folder of several files, and load_csv reads one")
    options = Options(separator, header, decimal, quoting, comments, skip_rows).checked()
    dialect, blocks = sniff(name, map(as_utf8, read_blocks(name)), options, ())
    whole = joined(list(blocks) or [Block(bytearray(), name, 0, 0, 0)])
    (table,) = _tables(name, dialect, split_blocks(iter([whole]), dialect.syntax, dialect.width, is_last=True))
    return table


def read_csv_tables(path: str, options: Options, wanted: Collection[Any]) -> Iterator[Table]:
    """Stream a file as small tables. `wanted` are columns that the user has asked for."""
    dialect, blocks = sniff(path, map(as_utf8, read_blocks(path)), options, wanted)
    return _tables(path, dialect, split_blocks(blocks, dialect.syntax, dialect.width))


def _tables(path: str, dialect: Dialect, chunks: Iterator[Records]) -> Iterator[Table]:
    header, last = Header(path, dialect.names, dialect.width), None
    # A separator too many at the end of the header is forgiven, as at the end of a row.
    needed = max((place + 1 for place, name in enumerate(dialect.names or ()) if name), default=dialect.width)
    for records in chunks:
        table = _rectangle(records, header, dialect, needed)
        last = table if len(table) else last
        yield table
    if last is not None and _TOTAL.fullmatch(last._text(0)[-1:].tolist()[0]):
        warn(f"{path}, {last._where(-1)}: the last row looks like totals, but is read as data")


def _rectangle(records: Records, header: Header, dialect: Dialect, needed: int) -> CsvTable:
    """The rows as a table, if each has the `needed` fields and nothing beyond the table's width."""
    cells, lines, counts, filled, block = records
    stored = max(needed, int(filled.max(initial=0)))
    least = stored if stored * len(counts) > _MOST_PADDING * len(cells) and stored <= header.width else needed
    if (wrong := (counts < least) | (filled > header.width)).any():
        row, model = int(wrong.argmax()), "the header" if dialect.names else "the first row"
        raise block.error(
            int(lines[row]),
            f"the row has {counts[row]} fields, but {model} has {header.width} "
            f"(separated by {dialect.syntax.separator!r})",
        )
    starts, ends, step = cells.starts, cells.ends, int(counts.max(initial=0))
    if (counts != step).any():
        present = np.arange(step := stored) < counts[:, None]
        places = ((counts.cumsum() - counts)[:, None] + np.arange(stored)) * present
        starts, ends = (starts[places] * present).ravel(), (ends[places] * present).ravel()
    first = Text(cells.data, starts, ends, 0, step, len(counts))
    return CsvTable(header, dialect.decimal, first, stored, lines + block.lines_before + 1)
