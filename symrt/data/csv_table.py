"""CSV files as tables."""

from __future__ import annotations

import itertools
import re
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from symrt.data.columns import Column
from symrt.data.dialect import Dialect, sniff
from symrt.data.files import Block, joined, read_blocks
from symrt.data.folders import Path, file_names, is_parquet
from symrt.data.headers import TextRow, heads_numbers, plain_name
from symrt.data.kernels import codes, compiled
from symrt.data.options import Options
from symrt.data.records import NO_EMPTY_ROWS, Records, split_blocks
from symrt.data.table import Header, Table
from symrt.data.text import Text, encoded
from symrt.data.totals import TOTAL, rows_called_total, summing_row
from symrt.data.values import MISSING
from symrt.storage.errors import MXNetError, MXNetValueError

_NOTHING = np.zeros(1, np.int64)
_MOST_PADDING = 64  # Short rows may be filled to this many times their cells, or a small file could fill the memory.


class CsvTable(Table):
    """`first` is the first column, and the cells of the next lie one further on. Those from `stored` on are blank."""

    def __init__(self, header: Header, decimal: str, first: Text, stored: int, lines: np.ndarray) -> None:
        self._header, self.decimal, self._first, self._stored, self._lines = header, decimal, first, stored, lines

    def __len__(self) -> int:
        return len(self._lines)

    def _column(self, place: int) -> Text:
        first = self._first
        if place < self._stored:
            return Text(first.data, first.starts, first.ends, first.first + place, first.step, first.count)
        return Text(first.data, _NOTHING, _NOTHING, 0, 0, first.count)

    _text = _column

    def _rows(self, rows: slice) -> CsvTable:
        return CsvTable(self._header, self.decimal, self._first[rows], self._stored, self._lines[rows])

    def _read_plainly(self, places: range, integers: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        if places.stop > self._stored and len(places) > 1:
            raise self._cell_error(0, self._stored, "is a missing value, where a number is needed")
        column, shape = self._column(places.start), (len(self), len(places))
        numbers, states = np.empty(shape, np.int64 if integers else np.float64), np.empty(shape, np.uint8)
        cells = (column.data, column.starts, column.ends, column.first, column.step, len(places))
        if integers:
            compiled("csv", "read_integers")(*cells, numbers.ravel(), states.ravel())
        else:
            compiled("csv", "read_floats")(*cells, ord(self.decimal), numbers.ravel(), states.ravel())
        return numbers, states == codes.BLANK, states == codes.UNREAD

    def _with_point(self, text: str) -> str:
        """With a decimal comma, a point may divide thousands, so it is made an error."""
        return text.replace(".", "!").replace(",", ".") if self.decimal == "," else text

    def _first_row_wider_than(self, width: int) -> int | None:
        first = self._first
        cells = (first.first + first.step * np.arange(len(self)))[:, None] + np.arange(width, self._stored)
        wider = (first.starts[cells] < first.ends[cells]).any(axis=1)
        return int(wider.argmax()) if wider.any() else None

    def _last_row(self) -> TextRow:
        first = self._first
        cells = Text(first.data, first.starts, first.ends, first.first + (len(self) - 1) * first.step, 1, self._stored)
        return TextRow(int(self._lines[-1]), cells.tolist())

    def _without(self, rows: np.ndarray) -> CsvTable:
        first, kept = self._first, np.delete(np.arange(len(self)), rows)
        cells = ((first.first + first.step * kept)[:, None] + np.arange(self._stored)).ravel()
        first = Text(first.data, first.starts[cells], first.ends[cells], 0, self._stored, len(kept))
        return CsvTable(self._header, self.decimal, first, self._stored, self._lines[kept])

    def where(self, row: int) -> str:
        return f"{self._header.path}, line {self._lines[row]}"

    def _cell_error(self, row: int, place: int, cause: str) -> MXNetError:
        text = self._text(place)[row]
        if re.fullmatch(r"[+-]?\d[\d.,\s]*[,.\s]\d+", text) and cause == "is not a number":
            cause += f" with decimal={self.decimal!r}; set `decimal`, and remove any thousands separators"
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
    totals: bool | None = None,
    repeated_headers: bool | None = None,
    empty_rows: bool | None = None,
    encoding: str = "utf-8",
) -> Table:
    """Read a CSV file into a Table.

    An option that is None is worked out from the file. If that could lose or add a row, an error names the option.

    Parameters
    ----------
    path : str or path
        The file. It is compressed if its name ends in .gz, .bz2, .xz, .zip or .tar.
    separator : str, optional
        The text between fields. A comma, semicolon, tab, `|`, `::` or spaces are recognised.
    header : bool, optional
        Whether the first row holds the columns' names.
    decimal : {".", ","}, optional
        The decimal mark.
    quoting : bool, optional
        Whether a field may be in double quotes. With False, quotes are ordinary text.
    comments : str or False, optional
        Lines that start with this text are skipped. With False, none are.
    skip_rows : int, optional
        How many lines to skip at the top. No titles or comments are then looked for.
    totals : bool, optional
        Whether the last row holds totals, and is skipped.
    repeated_headers : bool, optional
        Whether a row that equals the header is skipped, as in files that were joined.
    empty_rows : bool, optional
        Whether a row of bare separators is a row of missing values. By default it is skipped.
    encoding : str
        The file's encoding, such as "cp1252" or "utf-16".
    """
    name, *others = file_names(path)
    if others:
        raise MXNetValueError(f"{path} is a folder of several files, and load_csv reads one")
    if is_parquet(name):
        raise MXNetError(f"cannot read {name}: it is a Parquet file; read_tables and the CSV iterators read one")
    given = separator, header, decimal, quoting, comments, skip_rows, totals, repeated_headers, empty_rows, encoding
    options = Options.checked(Options(*given)._asdict())
    dialect, blocks = sniff(name, read_blocks(name, options.encoding), options, ())
    whole = joined(list(blocks) or [Block(bytearray(), name, 0, 0, 0)])
    (table,) = _tables(name, dialect, iter([whole]), options, bool(empty_rows), is_one_block=True)
    return table


def read_csv_tables(path: str, options: Options, named: Collection[Any], keep_blank_rows: bool) -> Iterator[Table]:
    """Stream a file as small tables. The arguments are as in `tables_of`."""
    dialect, blocks = sniff(path, read_blocks(path, options.encoding), options, named)
    keeps_empty = keep_blank_rows if options.empty_rows is None else options.empty_rows
    return _tables(path, dialect, blocks, options, keeps_empty, is_one_block=False)


def _tables(
    path: str, dialect: Dialect, blocks: Iterator[Block], options: Options, keeps_empty: bool, is_one_block: bool
) -> Iterator[CsvTable]:
    header = Header(path, dialect.header and dialect.header.fields, dialect.width)
    # A separator too many at the end of the header is forgiven, as at the end of a row.
    needed = dialect.header.span if dialect.header else dialect.width
    least_empty = max(needed, 1) if keeps_empty else NO_EMPTY_ROWS
    held = None  # A table whose last row needs care if it is also the file's last.
    for records in split_blocks(blocks, dialect.syntax, dialect.width, least_empty, is_one_block):
        _check_quotes(path, records, dialect)
        table = _without_repeated_headers(_rectangle(records, header, dialect, needed), dialect, options)
        if options.totals is not False and len(table):
            if held is not None:
                _check_totals(held, len(held))
            _check_totals(table, len(table) - 1)
        if held is not None and len(table):
            yield held
            held = None
        if len(table) and (options.totals or _doubt_about_end(table._last_row(), options)):
            held = table
        else:
            yield table
    if held is None:
        return
    if not options.totals:
        raise held._last_row().doubt(path, _doubt_about_end(held._last_row(), options))
    yield held._rows(slice(-1))


def _doubt_about_end(row: TextRow, options: Options) -> str:
    """What else than data the last row may be, or an empty string."""
    if options.empty_rows is None and not row.filled:
        return "a last row of missing values, or padding; pass empty_rows=True to read empty rows, or empty_rows=False"
    if options.totals is None and TOTAL.fullmatch(next(filter(None, row.fields), "")):
        return "a row of totals or of data; pass totals=True to skip it, or totals=False to read it"
    return ""


def _check_totals(table: CsvTable, end: int) -> None:
    """Refuse a subtotal, and a row that sums up others, among the rows before `end`."""
    names = table._column(0)
    if not len(rows := rows_called_total(names)):
        return
    subtotals = [row for row, name in zip(rows, names[rows].tolist()) if name.lower().startswith("sub")]
    columns = (Column("", table._column(place), decimal=table.decimal) for place in range(1, table._stored))
    row = subtotals[0] if subtotals else summing_row(rows, columns)
    if row is not None and (row < end or subtotals):
        cure = "delete such rows, or pass totals=False to read them"
        raise table._cell_error(row, 0, f"may be a row of totals or of data; {cure}")


def _check_quotes(path: str, records: Records, dialect: Dialect) -> None:
    if not records.doubtful.any():
        return
    ends = records.counts.cumsum()
    for row in np.flatnonzero(records.doubtful):
        fields = records.cells[ends[row] - records.counts[row] : ends[row]].tolist()
        dialect.check_quotes(path, TextRow(int(records.lines[row]) + records.block.lines_before + 1, fields))


def _without_repeated_headers(table: CsvTable, dialect: Dialect, options: Options) -> CsvTable:
    header = dialect.header
    if header is None or options.repeated_headers is False or not len(rows := _rows_like(header, table)):
        return table
    if options.repeated_headers or heads_numbers(header, dialect.sample):
        return table._without(rows)
    if not any(map(str.isalpha, "".join(header.fields))):  # Names like 0 and 1 are values like any other.
        return table
    cure = "pass repeated_headers=True to skip such rows, or repeated_headers=False to read them"
    raise header._replace(line=table._lines[rows[0]]).doubt(table._header.path, f"the header again, or data; {cure}")


def _rows_like(header: TextRow, table: CsvTable) -> np.ndarray:
    """The rows that spell the header, in any letter case."""
    rows, names = np.arange(len(table)), header.fields[: header.span]
    for place in range(len(names) > 1, len(names)):
        if not len(rows := _rows_with(names[place], table._column(place), rows)):
            return rows
    # The first name may follow a byte-order mark.
    firsts = map(plain_name, table._column(0)[rows].tolist())
    return np.fromiter(itertools.compress(rows, (first == plain_name(names[0]) for first in firsts)), np.int64)


def _rows_with(word: str, column: Text, rows: np.ndarray) -> np.ndarray:
    """Those of `rows` that hold a word, in any letter case. Nearly all others fail at the first byte or before."""
    letters, cells = encoded(word), column.first + column.step * rows
    starts = column.starts[cells]
    alike = np.flatnonzero(column.ends[cells] - starts == len(letters))
    for at, byte in enumerate(letters):
        if len(alike):
            alike = alike[column.data[starts[alike] + at] | 32 == byte | 32]
    return rows[alike]


def _rectangle(records: Records, header: Header, dialect: Dialect, needed: int) -> CsvTable:
    """The rows as a table, if each has the `needed` fields and nothing beyond the table's width."""
    cells, lines, counts, filled, _, block = records
    stored = max(needed, int(filled.max(initial=0)))
    least = stored if stored * len(counts) > _MOST_PADDING * len(cells) and stored <= header.width else needed
    if (wrong := (counts < least) | (filled > header.width)).any():
        row, model = int(wrong.argmax()), "the header" if dialect.header else "the first row"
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
