"""Works out how a CSV file is written from its first rows: its separator, its header and its decimal mark.

A guess never overrules an option, and warns when it sets aside a line that could be data.
"""

from __future__ import annotations

import io
import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import numpy as np

from symrt.data.batch import warn, whole_number
from symrt.data.files import Block, joined, quoted
from symrt.data.records import MAX_COLUMNS, Syntax, split_sample
from symrt.storage.errors import MXNetValueError

MISSING = ("", "na", "n/a", "nan", "null", "none", "?")

_SAMPLE_ROWS, _SAMPLE_BYTES = 200, 1 << 18
_SEPARATORS = ("\t", ";", ",", "|", "::", " ")  # The first wins a tie: `1,5;2,5` holds two numbers.
_COMMENT = re.compile(rb"[#%][ \n]|\s+$")
_NUMBER = re.compile(r"[+-]?(\d[\d.,]*|\.\d+)(e[+-]?\d+)?|[+-]?(nan|inf)", re.IGNORECASE)
_POINT_NUMBER = re.compile(r"[+-]?\d*\.\d+")
_COMMA_NUMBER = re.compile(r"[+-]?(?![1-9]\d{0,2},\d{3}$)\d+,\d+")  # Not 1,234, which could be a thousand.


class Options(NamedTuple):
    """What the user says about a file; None leaves it to be worked out."""

    separator: str | None = None
    header: bool | None = None
    decimal: str | None = None
    quoting: bool | None = None
    comments: str | bool | None = None
    skip_rows: int | None = None

    def checked(self) -> Options:
        if self.separator is not None and not _is_mark(self.separator):
            raise MXNetValueError(f"{self.separator!r} cannot be a separator")
        if self.decimal not in (None, ".", ","):
            raise MXNetValueError(f"decimal must be '.' or ',', not {self.decimal!r}")
        for name, value in (("header", self.header), ("quoting", self.quoting)):
            if value is not None and not isinstance(value, bool):
                raise MXNetValueError(f"{name} must be True, False or None, not {value!r}")
        if self.comments and not _is_mark(self.comments):
            raise MXNetValueError(f"comments must be the text that starts one, False or None, not {self.comments!r}")
        return self._replace(skip_rows=None if self.skip_rows is None else whole_number("skip_rows", self.skip_rows, 0))

    def syntax(self, separator: str) -> Syntax:
        return Syntax(separator, self.quoting, str(self.comments or ""))


def _is_mark(text: Any) -> bool:
    return isinstance(text, str) and bool(re.fullmatch(r'[^"\r\n\0]+', text))


class Dialect(NamedTuple):
    syntax: Syntax
    decimal: str
    names: list[str] | None
    width: int


class _Row(NamedTuple):
    line: int  # Counting the file's lines from 1.
    fields: list[str]

    @property
    def filled(self) -> int:
        return len(self.fields) - self.fields.count("")

    @property
    def is_all_text(self) -> bool:
        return not any(map(_NUMBER.fullmatch, self.fields))


def sniff(
    path: str, blocks: Iterator[Block], options: Options, wanted: Collection[Any]
) -> tuple[Dialect, Iterator[Block]]:
    """The dialect, and the blocks from the first row of data on. `wanted` are columns that the user has asked for."""
    held, sample = _sample(path, blocks := _without(blocks, options.skip_rows or 0), options)
    guesses = options.skip_rows is None
    lines = io.BytesIO(sample.text) if guesses and options.comments is None else ()
    notes = list(itertools.takewhile(_COMMENT.match, lines))
    below_notes = sample.after(len(notes))
    syntax = options.syntax(options.separator or _likeliest_separator(below_notes, options))
    rows = _rows(below_notes, syntax)
    comments = _rows(sample._replace(text=bytearray().join(notes), lines=len(notes)), syntax._replace(quoting=False))
    if comments and _is_no_comment(comments[-1], rows, syntax, options.header, path):
        rows = _rows(sample.after(comments.pop().line - 1 - sample.lines_before), syntax)
    above = _count_titles(rows, options.header) if guesses else 0
    has_header = bool(rows[above:]) and (rows[above].is_all_text if options.header is None else options.header)
    if has_header and options.header is None and guesses:
        above += _find_header(rows[above:])
    header, body = rows[above] if has_header else None, rows[above + has_header :]
    width = len((header or body[0]).fields) if header or body else 0

    if row := _doubtful_comment(comments, body, width):
        mark = row.fields[0][:1]
        _warn_of(path, row, "is skipped as a comment", f"comments={mark!r}, or comments=False if it is data")
    if above:
        more, cure = f", with {above - 1} more" * (above > 1), f"skip_rows={rows[above - 1].line}"
        _warn_of(path, rows[0], f"is skipped as a title{more}", f"{cure}, or skip_rows=0 if it is data")
    elif guesses and _count_titles(rows, None):
        _warn_of(
            path, rows[0], "is read as the first row", f"skip_rows=0, or skip_rows={rows[0].line} if it is a title"
        )
    if header and options.header is None and not _is_surely_header(header, body, wanted):
        _warn_of(path, header, "is taken as the header", "header=True, or header=False if it is data")
    if header and options.quoting is None and any("\n" in name and syntax.separator in name for name in header.fields):
        _warn_of(path, header, "is a header of several lines", "quoting=True, or quoting=False if they are rows")

    decimal = options.decimal or ("," if syntax.separator != "," and _has_decimal_commas(body) else ".")
    skipped = body[0].line - 1 - sample.lines_before if body else sample.lines
    return Dialect(syntax, decimal, header and header.fields, width), _without(itertools.chain(held, blocks), skipped)


def plain_name(name: str) -> str:
    """A column's name without its case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", name).casefold() or name


def _warn_of(path: str, row: _Row, guess: str, cure: str) -> None:
    text = quoted(" ".join(filter(None, row.fields[:20])))
    warn(f"{path}, line {row.line}: {text} {guess}; to confirm that, pass {cure}")


def _without(blocks: Iterator[Block], lines: int) -> Iterator[Block]:
    for block in blocks:
        if lines < block.lines:
            yield block.after(lines) if lines else block
        lines = max(lines - block.lines, 0)


def _sample(path: str, blocks: Iterator[Block], options: Options) -> tuple[list[Block], Block]:
    """The blocks that were read, and their first lines: enough to hold some rows, and fewer when they are long."""
    held: list[Block] = []
    size = lines = rows = 0
    comment = options.syntax("").comment.encode()
    for block in blocks:
        held.append(block)
        for line in io.BytesIO(block.text):
            size, lines = size + len(line), lines + 1
            is_comment = line.startswith(comment) if comment else options.comments is None and _COMMENT.match(line)
            rows += bool(line.strip(b' \t\n,;|"')) and not is_comment
            if rows >= _SAMPLE_ROWS or (rows >= 5 and size > _SAMPLE_BYTES):
                return held, held[0]._replace(text=joined(held).text[:size], lines=lines)
    return held, joined(held) if held else Block(bytearray(), path, 0, 0, 0)


def _rows(block: Block, syntax: Syntax) -> list[_Row]:
    records = split_sample(block, syntax)
    fields = iter(records.cells.tolist())
    lines = (records.lines + block.lines_before + 1).tolist()
    return [_Row(line, list(itertools.islice(fields, count))) for line, count in zip(lines, records.counts.tolist())]


def _likeliest_separator(sample: Block, options: Options) -> str:
    """The one under which most rows have the same number of fields."""

    def agreement(separator: str) -> float:
        if separator == " " and sample.text.count(b" ") >= MAX_COLUMNS and any(scores.values()):
            return 0  # Long texts, whose words must not count against the limit on columns.
        syntax = options.syntax(separator)
        cells, _, counts, _, _ = split_sample(sample, syntax)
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


def _usual_width(rows: list[_Row]) -> int:
    return Counter(len(row.fields) for row in reversed(rows)).most_common(1)[0][0] if rows else 0


def _holds_numbers(rows: list[_Row], place: int) -> bool:
    fields = [row.fields[place] for row in rows if place < len(row.fields) and row.fields[place].lower() not in MISSING]
    return 2 * sum(bool(_NUMBER.fullmatch(field)) for field in fields) > len(fields)


def _is_no_comment(row: _Row, below: list[_Row], syntax: Syntax, header: bool | None, path: str) -> bool:
    """Whether the last of the comments belongs to the table, as `% of sales,shop` or `# of items,price` may."""
    if len(row.fields) != _usual_width(below) or syntax.separator == " ":
        return False
    if row.fields[0].startswith("%"):
        return True
    kinds = [[bool(_NUMBER.fullmatch(field)) for field in other.fields] for other in below[:2]]
    if is_header := bool(header and any(kinds[0]) and kinds[0] == kinds[-1]):
        warn(f"{path}, line {row.line} is taken as the header; pass comments=False to confirm that, or comments='#'")
    return is_header


def _doubtful_comment(comments: list[_Row], body: list[_Row], width: int) -> _Row | None:
    """The first comment that could be a row of the table."""
    could_start_a_row = not _holds_numbers(body, 0)
    return next((row for row in comments if not body or (len(row.fields) == width and could_start_a_row)), None)


def _count_titles(rows: list[_Row], header: bool | None) -> int:
    """A title is one piece of text above a table of several columns."""
    if all(row.filled == 1 for row in rows):
        return 0
    titles = list(itertools.takewhile(lambda row: row.fields[0] and row.filled == 1 and row.is_all_text, rows))
    first, *body = rows[len(titles) :]
    if header is None or (header and first.is_all_text and (first.filled > 2 or _is_surely_header(first, body, ()))):
        return len(titles)
    # The user has said what the first row is, and a line that has the table's width is a row.
    return len(list(itertools.takewhile(lambda row: len(row.fields) != len(first.fields), titles)))


def _find_header(rows: list[_Row]) -> int:
    """Which of the first rows that hold no number is the header. Those above it are titles of several fields."""
    text = list(itertools.takewhile(lambda row: row.is_all_text, rows))
    fullest = max(range(len(text)), key=lambda place: text[place].filled)
    heads_numbers = _is_surely_header(text[fullest], rows[fullest + 1 :], ())
    for place, row in enumerate(text[:fullest]):
        lacks_only_index = all(itertools.dropwhile(lambda name: not name, row.fields))  # As pandas writes it.
        is_half_full = 2 * row.filled > text[fullest].filled
        if len(row.fields) >= text[fullest].filled and (lacks_only_index or (is_half_full and not heads_numbers)):
            return place
    return fullest


def _is_surely_header(row: _Row, body: list[_Row], wanted: Collection[Any]) -> bool:
    """Whether a name stands above numbers, or is one that the user has asked for."""
    named = [(place, name) for place, name in enumerate(row.fields) if name.lower() not in MISSING]
    asked = {plain_name(column) for column in wanted if isinstance(column, str)}
    return any(_holds_numbers(body, place) or plain_name(name) in asked for place, name in named)


def _has_decimal_commas(rows: list[_Row]) -> bool:
    fields = [field for row in rows for field in row.fields]
    return any(map(_COMMA_NUMBER.fullmatch, fields)) and not any(map(_POINT_NUMBER.fullmatch, fields))
