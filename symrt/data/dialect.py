"""Works out how a CSV file is written from its first rows: its separator, its header and its decimal mark."""

from __future__ import annotations

import contextlib
import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

from symrt.storage.errors import MXNetValueError

SAMPLE_LINES = 200
_SEPARATORS = ("\t", ";", ",", "|", "::", " ")  # The first wins a tie: `1,5;2,5` holds two numbers.
_NUMBER = re.compile(r"[+-]?(\d[\d.,]*|\.\d+)(e[+-]?\d+)?|[+-]?(nan|inf)", re.IGNORECASE)
_POINT_NUMBER = re.compile(r"[+-]?\d*\.\d+")
_COMMA_NUMBER = re.compile(r"[+-]?(?![1-9]\d{0,2},\d{3}$)\d+,\d+")  # Not 1,234, which could be a thousand.
_UNIT_SEPARATOR = "\x1f"


class Options(NamedTuple):
    """What the user says about a file; None leaves it to be worked out."""

    separator: str | None = None
    header: bool | None = None
    decimal: str | None = None

    def checked(self) -> Options:
        if self.separator is not None and not (
            isinstance(self.separator, str) and re.fullmatch(r'[^"\r\n\0]+', self.separator)
        ):
            raise MXNetValueError(f"{self.separator!r} cannot be a separator")
        if self.decimal not in (None, ".", ","):
            raise MXNetValueError(f"decimal must be '.' or ',', not {self.decimal!r}")
        if self.header is not None and not isinstance(self.header, bool):
            raise MXNetValueError(f"header must be True, False or None, not {self.header!r}")
        return self


class Dialect(NamedTuple):
    separator: str
    decimal: str
    names: list[str] | None
    width: int
    lines_above: int  # Comments, titles and the header.


def reader(lines: Iterable[str], separator: str) -> Any:
    if separator == " ":
        lines = (line.replace("\t", " ").strip(" \n") + "\n" for line in lines)
    elif len(separator) > 1:
        lines, separator = map(_replacer(separator), lines), _UNIT_SEPARATOR
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)


def is_blank(row: list[str]) -> bool:
    return not "".join(row).strip()


def sniff(sample: list[str], options: Options) -> Dialect:
    comments = len(list(itertools.takewhile(lambda line: line.startswith(("# ", "#\n")) or line.isspace(), sample)))
    lines = sample[comments:]
    separator = options.separator or _likeliest_separator(lines)
    numbered = _rows(lines, separator)
    rows = [row for _, row in numbered]
    above = _count_titles(rows)
    names = None
    if (header := _find_header(rows[above:], options.header)) is not None:
        names = [name.strip() for name in rows[above + header]]
        above += header + 1
    body = rows[above:]
    return Dialect(
        separator,
        options.decimal or ("," if separator != "," and _has_decimal_commas(body) else "."),
        names,
        len(names or (body[0] if body else ())),
        comments + (numbered[above - 1][0] if above else 0),
    )


def _replacer(separator: str) -> Any:
    return lambda line: line.replace(separator, _UNIT_SEPARATOR)


def _rows(lines: list[str], separator: str) -> list[tuple[int, list[str]]]:
    """The rows that hold something, each with its last line's number. Faults are reported by the real reading."""
    rows, source = [], reader(lines, separator)
    while source.line_num < len(lines):
        with contextlib.suppress(csv.Error):
            row = next(source)
            if not is_blank(row):
                rows.append((source.line_num, row))
    return rows


def _likeliest_separator(lines: list[str]) -> str:
    """The one under which most rows have the same number of fields."""

    def agreement(separator: str) -> float:
        widths = Counter(len(row) for _, row in _rows(lines, separator))
        rows = max((count for width, count in widths.items() if width > 1), default=0)
        if separator == " ":  # Text is full of spaces, so they must divide nearly every row and beat the rest clearly.
            return rows / 2 if rows >= 0.75 * widths.total() else 0
        return rows if rows >= widths[1] else 0

    scores = {separator: agreement(separator) for separator in _SEPARATORS}
    return max(_SEPARATORS, key=scores.__getitem__) if any(scores.values()) else ","


def _filled(row: list[str]) -> int:
    return sum(1 for field in row if field.strip())


def _is_all_text(row: list[str]) -> bool:
    return not any(_NUMBER.fullmatch(field.strip()) for field in row)


def _count_titles(rows: list[list[str]]) -> int:
    """A title is one piece of text above a table of several columns."""
    if all(_filled(row) == 1 for row in rows):
        return 0
    return len(list(itertools.takewhile(lambda row: row[0].strip() and _filled(row) == 1 and _is_all_text(row), rows)))


def _find_header(rows: list[list[str]], header: bool | None) -> int | None:
    """Unless the user says, it is the fullest of the first rows that hold no number."""
    if header is not None:
        return 0 if header and rows else None
    filled = [_filled(row) for row in itertools.takewhile(_is_all_text, rows)]
    return filled.index(max(filled)) if filled else None


def _has_decimal_commas(rows: list[list[str]]) -> bool:
    fields = [field.strip() for row in rows for field in row]
    return any(map(_COMMA_NUMBER.fullmatch, fields)) and not any(map(_POINT_NUMBER.fullmatch, fields))
