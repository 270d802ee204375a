"""Works out how a CSV file is written from its first rows. A guess never overrules an option."""

from __future__ import annotations

import io
import itertools
import re
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import numpy as np

from symrt.data import headers
from symrt.data.files import Block, joined
from symrt.data.headers import NUMBER, TextRow
from symrt.data.options import Options
from symrt.data.records import MAX_COLUMNS, Syntax, split_sample
from symrt.data.values import MISSING

_SAMPLE_ROWS, _SAMPLE_BYTES = 200, 1 << 18
_SEPARATORS = ("\t", ";", ",", "|", "::", " ")  # The first wins a tie: `1,5;2,5` holds two numbers.
_COMMENT = re.compile(rb"[#%][ \n]|\s+$")
_RULE = re.compile(r"[-=:+]{3,}")
_POINT_NUMBER = re.compile(r"[+-]?\d*\.\d+")
_COMMA_NUMBER = re.compile(r"[+-]?\d+,\d+")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")  # Or a number with three decimals.


class Dialect(NamedTuple):
    syntax: Syntax
    decimal: str
    header: TextRow | None
    width: int
    sample: list[TextRow]  # The first rows of data.

    def check_quotes(self, path: str, row: TextRow) -> None:
        """Refuse a row whose quotes may be stray, because most of the lines that they enclose would do as rows."""
        separator = self.syntax.separator
        if self.syntax.quoting is not None or not any("\n" in field for field in row.fields):
            return
        text = separator.join(field if "\n" in field else field.replace(separator, "_") for field in row.fields)
        lines = [line.split(separator) for line in text.split("\n") if line]
        fitting = [line for line in lines if len(line) == self.width]
        for place in range(self.width):
            if fitting and headers.holds_numbers(self.sample, place):
                fitting = [line for line in fitting if _is_number_or_missing(line[place].strip())]
        if 2 * (len(fitting) + (row is self.header)) > len(lines):
            raise row.doubt(
                path,
                "one row or several, since its quotes enclose lines that look like rows; "
                "pass quoting=True if it is one, or quoting=False if quotes are ordinary text",
            )


def sniff(
    path: str, blocks: Iterator[Block], options: Options, named: Collection[Any]
) -> tuple[Dialect, Iterator[Block]]:
    """The dialect, and the blocks from the first row of data on. `named` are columns that the user has asked for."""
    held, sample = _sample(path, blocks := _without(blocks, options.skip_rows or 0), options)
    lines = io.BytesIO(sample.text) if options.skip_rows is None and options.comments is None else ()
    notes = list(itertools.takewhile(_COMMENT.match, lines))
    below_notes = sample.after(len(notes))
    syntax = _syntax(options, options.separator or _likeliest_separator(below_notes, options))
    comments = _rows(sample._replace(text=bytearray().join(notes), lines=len(notes)), syntax._replace(quoting=False))
    comments = [row for row in comments if row.filled]
    if comments and _starts_with_percent(comments[-1], _rows(below_notes, syntax), syntax):
        comments.pop()
    every_row = _rows(sample.after(comments[-1].line - sample.lines_before if comments else 0), syntax)
    rows = [row for row in every_row if row.filled]
    if options.comments is None:
        _check_rules(path, rows, sample)
    if rows and options.skip_rows is None:
        rows = rows[headers.count_titles(path, rows, options.header, named) :]
    has_header = bool(rows) and (headers.has_header(path, rows, named) if options.header is None else options.header)
    header, body = rows[0] if has_header else None, rows[has_header:]
    _check_comments(path, comments, header, body, options)

    decimal = options.decimal or _likeliest_decimal(body, syntax.separator)
    dialect = Dialect(syntax, decimal, header, len(rows[0].fields) if rows else 0, body)
    if header:
        dialect.check_quotes(path, header)
    start = next((row for row in every_row if rows and (not header or row.line > header.line)), None)
    skipped = start.line - 1 - sample.lines_before if start else sample.lines
    return dialect, _without(itertools.chain(held, blocks), skipped)


def _syntax(options: Options, separator: str) -> Syntax:
    return Syntax(separator, options.quoting, str(options.comments or ""))


def _is_number_or_missing(field: str) -> bool:
    return bool(NUMBER.fullmatch(field)) or field.lower() in MISSING


def _without(blocks: Iterator[Block], lines: int) -> Iterator[Block]:
    for block in blocks:
        if lines < block.lines:
            yield block.after(lines) if lines else block
        lines = max(lines - block.lines, 0)


def _sample(path: str, blocks: Iterator[Block], options: Options) -> tuple[list[Block], Block]:
    """The blocks that were read, and their first lines: enough to hold some rows, and fewer when they are long."""
    held: list[Block] = []
    size = lines = rows = 0
    comment = str(options.comments or "").encode()
    for block in blocks:
        held.append(block)
        for line in io.BytesIO(block.text):
            size, lines = size + len(line), lines + 1
            is_comment = line.startswith(comment) if comment else options.comments is None and _COMMENT.match(line)
            rows += bool(line.strip(b' \t\n,;|"')) and not is_comment
            if rows >= _SAMPLE_ROWS or (rows >= 5 and size > _SAMPLE_BYTES):
                return held, held[0]._replace(text=joined(held).text[:size], lines=lines)
    return held, joined(held) if held else Block(bytearray(), path, 0, 0, 0)


def _rows(block: Block, syntax: Syntax) -> list[TextRow]:
    """Empty rows are among them."""
    records = split_sample(block, syntax, least_empty=1)
    fields = iter(records.cells.tolist())
    lines = (records.lines + block.lines_before + 1).tolist()
    return [TextRow(line, list(itertools.islice(fields, count))) for line, count in zip(lines, records.counts.tolist())]


def _likeliest_separator(sample: Block, options: Options) -> str:
    """The one under which most rows have the same number of fields."""

    def agreement(separator: str) -> float:
        if separator == " " and sample.text.count(b" ") >= MAX_COLUMNS and any(scores.values()):
            return 0  # Long texts, whose words must not count against the limit on columns.
        syntax = _syntax(options, separator)
        cells, _, counts, *_ = split_sample(sample, syntax)
        weights = np.ones(len(counts))
        if options.quoting is not False and len(counts):  # A quote that is left over speaks against the separator.
            stray = np.logical_or.reduceat(cells.data[cells.starts[: len(cells)]] == ord('"'), counts.cumsum() - counts)
            weights[stray] = 0.9 if syntax.forgives_quotes else 0.1
        widths = np.bincount(counts, weights, minlength=3)
        rows = widths[2:].max()
        if separator == " ":  # Text is full of spaces, so they must divide nearly every row and beat the rest clearly.
            return rows / 2 if rows >= 0.75 * widths.sum() else 0
        return rows if rows >= widths[1] else 0

    if options.decimal == "," and _is_one_column_of_numbers(sample):
        return ";"  # The user has explained its commas.
    scores: dict[str, float] = {}
    for separator in _SEPARATORS:
        scores[separator] = agreement(separator)
    return max(_SEPARATORS, key=scores.__getitem__) if any(scores.values()) else ","


def _is_one_column_of_numbers(sample: Block) -> bool:
    lines = (line.strip() for line in sample.text.split(b"\n") if line.strip())
    below_text = itertools.dropwhile(lambda line: not re.search(rb"[\d,]", line), lines)
    are_numbers = [bool(re.fullmatch(rb"[+-]?\d+(,\d+)?", line)) for line in below_text]
    return any(are_numbers) and all(are_numbers)


def _starts_with_percent(row: TextRow, below: list[TextRow], syntax: Syntax) -> bool:
    """Whether the last of the comments belongs to the table, as `% of sales,shop` does."""
    has_same_width = len(row.fields) == headers.usual_width([other for other in below if other.filled])
    return has_same_width and syntax.separator != " " and row.fields[0].startswith("%")


def _check_comments(
    path: str, comments: list[TextRow], header: TextRow | None, body: list[TextRow], options: Options
) -> None:
    """Refuse a comment that could be a row of the table, or its header."""
    if header and options.header is None:  # What stands above the names is not data.
        return
    if header:
        doubtful = [] if headers.heads_numbers(header, body) else comments[-1:]
    else:
        doubtful = [] if headers.holds_numbers(body, 0) else comments
    for row in doubtful:
        if len(row.fields) == len((header or (body or [row])[0]).fields):
            cure = f"pass comments={row.fields[0][:1]!r} to skip it, or comments=False to read it"
            raise row.doubt(path, f"a comment or a part of the table; {cure}")


def _check_rules(path: str, rows: list[TextRow], sample: Block) -> None:
    """Refuse the dashes that Markdown and SQL shells put under a header. One field of them underlines a title."""
    least = min(headers.usual_width(rows), 2)
    for row in rows[1 : headers.MOST_TITLES]:
        if row.filled >= least and all(map(_RULE.fullmatch, filter(None, row.fields))):
            start = sample.after(row.line - 1 - sample.lines_before).text[:3].decode(errors="ignore")
            cure = f"pass comments={start!r} to skip it, or comments=False to read it"
            raise row.doubt(path, f"a rule under the header, or data; {cure}")


def _likeliest_decimal(rows: list[TextRow], separator: str) -> str:
    """Where only numbers like 1.234 or 1,234 show it, choose the mark under which reading them is an error."""
    if separator == ",":
        return "."
    fields = [field for row in rows for field in row.fields if "." in field or "," in field]
    plain = [field for field in fields if not _THOUSANDS.fullmatch(field)]
    if any(map(_POINT_NUMBER.fullmatch, plain)):
        return "."
    if any(map(_COMMA_NUMBER.fullmatch, plain)):
        return ","
    # Those who separate fields by semicolons mostly separate thousands by points.
    return "," if separator == ";" and any(map(_POINT_NUMBER.fullmatch, fields)) else "."
