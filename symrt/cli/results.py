"""Predictions as CSV, in which a spreadsheet finds no formula."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterable, Sequence
from typing import Any, BinaryIO

_FORMULA = re.compile(r"[\t\r\n]|\s*[-+=@\uff1d\uff0b\uff0d\uff20]")  # the last four are those signs in full width
_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?", re.ASCII)


def as_text(cell: Any) -> Any:
    """A leading apostrophe makes a spreadsheet show text that it would otherwise run."""
    if isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell):
        return f"'{cell}"
    return cell


def write_rows(stream: BinaryIO, rows: Iterable[Sequence[Any]]) -> None:
    text = io.StringIO()
    # Text is always quoted, or a spreadsheet that splits at ";" could find a formula inside it.
    csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC).writerows(map(as_text, row) for row in rows)
    stream.write(text.getvalue().encode(errors="backslashreplace"))
