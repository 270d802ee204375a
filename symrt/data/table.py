"""CSV files as tables of text, read by the standard library, from which columns are taken as text or numbers."""

from __future__ import annotations

import codecs
import csv
import io
import itertools
import math
import re
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from symrt.data.dialect import SAMPLE_LINES, Dialect, Options, is_blank, reader, sniff
from symrt.data.files import Block, Path, Paths, file_names, line_error, quoted, read_blocks
from symrt.data.stream import value_dtype
from symrt.storage.errors import MXNetError, MXNetValueError

Column = str | int

_TEXT = np.dtypes.StringDType()
_CHUNK_FIELDS = 1 << 15
_TOTAL = re.compile(r"(grand )?(totals?|sum):?", re.IGNORECASE)
_MISSING = ("", "na", "n/a", "nan", "null", "none", "?")


def _as_windows_text(error: Any) -> tuple[str, int]:
    return error.object[error.start : error.end].decode("cp1252", errors="backslashreplace"), error.end


# What is not UTF-8 has nearly always been saved by a Western Excel.
codecs.register_error("symrt.windows", _as_windows_text)


class Table:
    """The rows of a CSV file. A column is given by its position or by its name, in any case and spacing.

    `names` holds the header's names, or the positions 0, 1, ... if there is no header.
    """

    def __init__(self, path: str, dialect: Dialect, cells: np.ndarray, lines: np.ndarray) -> None:
        self.names: list[Column] = list(dialect.names or range(dialect.width))
        self._path, self._dialect, self._cells, self._lines = path, dialect, cells, lines

    def __len__(self) -> int:
        return len(self._cells)

    def __contains__(self, column: Column) -> bool:
        return bool(self._matches(column))

    def __repr__(self) -> str:
        return f"<Table of {len(self)} rows from {self._path}, with columns {self.names}>"

    def position(self, column: Column) -> int:
        """Where a column is, counting from 0."""
        matches = self._matches(column)
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise MXNetValueError(f"{self._path}: columns {matches} are all called {column!r}; give a position")
        names = ", ".join(quoted(name) for name in (self._dialect.names or ())[:60])
        found = f"its columns are {names}" if names else f"it has {len(self.names)} columns and no header"
        raise MXNetValueError(f"{self._path} has no column {column!r}: {found}")

    def text(self, column: Column) -> np.ndarray:
        """A column as NumPy strings, without the spaces around them."""
        return np.strings.strip(self._cells[:, self.position(column)])

    def numbers(self, column: Column, missing: float | None = None, dtype: Any = "float32") -> np.ndarray:
        """A column as finite numbers. A blank, NA or NaN is an error, unless `missing` gives its value."""
        place = self.position(column)
        return self._numbers(place, place + 1, value_dtype(dtype, "fiu"), missing)[:, 0]

    def _rows(self, rows: slice) -> Table:
        return Table(self._path, self._dialect, self._cells[rows], self._lines[rows])

    def _matches(self, column: Column) -> list[int]:
        if not isinstance(column, str):
            inside = isinstance(column, (int, np.integer)) and -len(self.names) <= column < len(self.names)
            return [int(column) % len(self.names)] if inside else []
        names = self._dialect.names or []
        exact = [place for place, name in enumerate(names) if name == column]
        return exact or [place for place, name in enumerate(names) if _plain(name) == _plain(column)]

    def _matrix(self, width: int, name: str, dtype: Any) -> np.ndarray:
        """All the columns, which must be `width` but for empty ones at the end. NaN and infinity are values here."""
        extra = np.strings.strip(self._cells[:, width:]) != ""
        if len(self) and (len(self.names) < width or extra.any()):
            row = int(extra.any(axis=1).argmax())
            raise self._error(row, f"the row has {len(self.names)} fields, but {name} needs {width}")
        return self._numbers(0, width, dtype, None, finite=False)

    def _numbers(self, start: int, stop: int, dtype: Any, missing: float | None, finite: bool = True) -> np.ndarray:
        cells = self._cells[:, start:stop]
        if self._dialect.decimal == ",":  # A point may then divide thousands, so it is made an error.
            cells = np.strings.replace(np.strings.replace(cells, ".", "!"), ",", ".")
        blank = cells == ""
        if missing is not None and blank.any():
            cells = np.where(blank, np.array("0", _TEXT), cells)
        try:
            with np.errstate(over="ignore"):
                numbers = cells.astype(dtype)
        except (ValueError, OverflowError):
            numbers, suspect = np.zeros(cells.shape, dtype), np.ones(cells.shape, bool)
        else:
            suspect = ~np.isfinite(numbers) | (np.strings.find(cells, "_") >= 0)  # Python reads 1_0 as 10.
        if missing is not None:
            numbers[blank], suspect[blank] = missing, False
        for row, place in zip(*np.nonzero(suspect)):
            try:
                numbers[row, place] = _number(cells[row, place], dtype, missing, finite)
            except ValueError as cause:
                raise self._cell_error(row, start + place, str(cause)) from None
        return numbers

    def _cell_error(self, row: int, place: int, cause: str) -> MXNetError:
        text = self._cells[row, place].strip()
        if re.fullmatch(r"[+-]?\d[\d.,\s]*[,.\s]\d+", text) and cause == "is not a number":
            cause += f" with decimal={self._dialect.decimal!r}; set `decimal`, and remove any thousands separators"
        elif row == 0 and self._dialect.names is None and text.lower() not in _MISSING:
            cause += "; if this row is a header, pass header=True"
        return self._error(row, f"{quoted(text)} in column {self.names[place]!r} {cause}")

    def _error(self, row: int, cause: str) -> MXNetError:
        return line_error(self._path, int(self._lines[row]), cause)


def load_csv(
    path: Path, *, separator: str | None = None, header: bool | None = None, decimal: str | None = None
) -> Table:
    """Read a CSV file into a Table. What is not given is worked out from the first rows.

    The separator is a comma, semicolon, tab, `|`, `::` or spaces. A first row that holds no number is a header.
    """
    name, *others = file_names(path)
    if others:
        raise MXNetValueError(f"{path} is a folder of several files, and load_csv reads one")
    tables = list(_read_file(name, Options(separator, header, decimal).checked()))
    cells, lines = np.concatenate([t._cells for t in tables]), np.concatenate([t._lines for t in tables])
    return Table(name, tables[0]._dialect, cells, lines)


def read_tables(path: Paths, options: Options) -> Iterator[Table]:
    """Stream a file, or a folder of them, as small tables, none of them empty."""
    return (table for name in file_names(path) for table in _read_file(name, options.checked()) if len(table))


def _read_file(path: str, options: Options) -> Iterator[Table]:
    lines = itertools.chain.from_iterable(map(_decoded, read_blocks(path)))
    sample = _sample(lines)
    dialect = sniff(sample, options)
    source = reader(itertools.chain(sample[dialect.lines_above :], lines), dialect.separator)
    width, first_line = dialect.width, dialect.lines_above + 1
    fields: list[str] = []
    starts: list[int] = []
    line, last = first_line, (0, "")

    def table() -> Table:
        return Table(path, dialect, np.array(fields, _TEXT).reshape(len(starts), width), np.array(starts, np.int64))

    try:
        for row in source:
            if row and (row[0].strip() or not is_blank(row)):
                fields += row if len(row) == width else _fitted(row, dialect)
                starts.append(line)
                last = line, row[0]
                if len(fields) >= _CHUNK_FIELDS:
                    yield table()
                    fields, starts = [], []
            line = first_line + source.line_num
    except csv.Error as error:
        unclosed = "end of data" in str(error) or first_line + source.line_num > line + 1
        raise line_error(path, line, "a quote is not closed" if unclosed else str(error)) from None
    if _TOTAL.fullmatch(last[1].strip()):
        warnings.warn(f"{path}, line {last[0]}: the last row looks like totals, but is read as data", stacklevel=1)
    yield table()


def _decoded(block: Block) -> io.StringIO:
    if (at := block.text.find(b"\0")) >= 0:
        raise block.error(block.text.count(b"\n", 0, at), "there is a NUL byte: this is not UTF-8 text")
    return io.StringIO(block.text.decode(errors="symrt.windows"), newline="\n")


def _sample(lines: Iterator[str]) -> list[str]:
    """The first lines: enough to hold some rows however many are empty, and fewer when they are long."""
    sample, size, rows = [], 0, 0
    for line in lines:
        sample.append(line)
        size += len(line)
        rows += bool(line.strip(' \t\n,;|"')) and not line.startswith("#")
        if rows >= SAMPLE_LINES or (rows >= 5 and size > 1 << 18):
            break
    return sample


def _fitted(row: list[str], dialect: Dialect) -> list[str]:
    """Forgive a separator too many at the end of a row, or of the header."""
    width = dialect.width
    if len(row) > width and is_blank(row[width:]):
        return row[:width]
    if len(row) < width and dialect.names and is_blank(dialect.names[len(row) :]):
        return row + [""] * (width - len(row))
    model = "the header" if dialect.names else "the first row"
    raise csv.Error(f"the row has {len(row)} fields, but {model} has {width} (separated by {dialect.separator!r})")


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold() or name


def _number(text: str, dtype: Any, missing: float | None, finite: bool) -> float:
    """One cell that needs care. The ValueError ends a sentence about it."""
    text = text.strip().replace("\N{MINUS SIGN}", "-")
    if text.lower() in _MISSING and (finite or text.lower() != "nan"):
        if missing is None:
            raise ValueError("is a missing value, where a number is needed")
        return missing
    if "_" in text:
        raise ValueError("is not a number")
    try:
        number = int(text) if np.dtype(dtype).kind != "f" and re.fullmatch(r"[+-]?\d+", text) else float(text)
    except ValueError:
        raise ValueError("is not a number") from None
    if np.dtype(dtype).kind != "f":
        if not (np.iinfo(dtype).min <= number <= np.iinfo(dtype).max and number == int(number)):
            raise ValueError(f"is not a whole number that fits {np.dtype(dtype)}")
        return int(number)
    if not abs(number) <= float(np.finfo(dtype).max) and (finite or math.isfinite(number)):
        raise ValueError(f"is not a finite {np.dtype(dtype)}")
    return number
