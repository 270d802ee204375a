"""Splits blocks of CSV text into rows of cells."""

from __future__ import annotations

import codecs
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from symrt.data import files
from symrt.data.batch import warn
from symrt.data.files import Block, joined
from symrt.data.kernels import codes, compiled
from symrt.data.text import Text, encoded

MAX_COLUMNS = 1 << 20

_QUOTING_HINT = "; if quotes are ordinary text in this file, pass quoting=False"


def _as_windows_text(error: Any) -> tuple[str, int]:
    return error.object[error.start : error.end].decode("cp1252", errors="backslashreplace"), error.end


# What is not UTF-8 has nearly always been saved by a Western Excel.
codecs.register_error("symrt.windows", _as_windows_text)


class Syntax(NamedTuple):
    separator: str
    quoting: bool | None  # None is True, but forgives stray quotes in files whose writers seldom quote.
    comment: str

    @property
    def forgives_quotes(self) -> bool:
        return self.quoting is None and self.separator not in (",", ";")

    def prefers_rows(self, width: int) -> bool:
        """Whether lines that look like rows are rows, even between quotes. Text seldom holds tabs."""
        return self.quoting is None and self.separator == "\t" and width > 1


class Records(NamedTuple):
    """The rows of a block that hold anything. They may differ in length."""

    cells: Text  # Row after row.
    lines: np.ndarray  # Where each row starts in the block, counting from 0.
    counts: np.ndarray  # Each row's fields.
    filled: np.ndarray  # The same, less the blank ones at its end.
    block: Block


def as_utf8(block: Block) -> Block:
    if (at := block.text.find(b"\0")) >= 0:
        raise block.error(block.text.count(b"\n", 0, at), "there is a NUL byte: this is not UTF-8 text")
    if block.text.isascii():
        return block
    return block._replace(text=bytearray(block.text.decode(errors="symrt.windows").encode()))


def split_sample(block: Block, syntax: Syntax) -> Records:
    """Split lines whose syntax is only a guess. A quote that makes no sense is text, and the block is not changed."""
    records, status, _, line, _ = _split(block._replace(text=block.text.copy()), syntax, 0, True, True)
    if status:
        raise _too_wide(block, line)
    return records


def split_blocks(blocks: Iterator[Block], syntax: Syntax, width: int, is_last: bool = False) -> Iterator[Records]:
    """The rows of each block. A row whose quoted field runs past the end of a block comes with a later one.

    `is_last` says that there is only one block.
    """
    waiting: list[Block] = []
    warned = False
    while True:
        # An unfinished row waits for as much text again, so that splitting it anew takes linear time in all.
        wanted = sum(len(block.text) for block in waiting)
        for block in blocks:
            waiting.append(block)
            if (wanted := wanted - len(block.text)) <= 0:
                break
        else:
            is_last = True
        if not waiting:
            return
        whole = joined(waiting) if len(waiting) > 1 else waiting[0]
        records, status, at, line, doubtful = _split(whole, syntax, width, syntax.forgives_quotes, is_last)
        if doubtful >= 0 and syntax.quoting is None and not warned:
            warned = True
            warn(_doubt_about_quotes(whole, doubtful, syntax.prefers_rows(width)))
        yield records
        if status == codes.TOO_WIDE:
            raise _too_wide(whole, line)
        if status == codes.TEXT_AFTER_QUOTE:
            raise whole.error(line, "text follows a closing quote, or a quote is not closed" + _QUOTING_HINT)
        if status and (is_last or len(whole.text) - at > files.MAX_LINE_BYTES):
            raise whole.error(line, "a quote is not closed" + _QUOTING_HINT)
        rest = whole._replace(text=whole.text[at:], lines=whole.lines - line, lines_before=whole.lines_before + line)
        waiting = [rest] if status else []


def _split(
    block: Block, syntax: Syntax, width: int, forgiving: bool, is_last: bool
) -> tuple[Records, int, int, int, int]:
    """The rows, the status, the position and line where they end, and the line of any doubtful quote."""
    quotes = codes.WARY if syntax.prefers_rows(width) else codes.FORGIVING if forgiving else codes.STRICT
    quotes = codes.TEXT if syntax.quoting is False else quotes
    text = np.frombuffer(block.text.replace(b"\t", b" ") if syntax.separator == " " else block.text, np.uint8)
    separator, comment = (np.frombuffer(encoded(piece), np.uint8) for piece in syntax[::2])
    most_cells = np.count_nonzero(text == separator[0]) + block.lines
    (starts, ends), table = np.empty((2, most_cells), np.int64), np.empty((block.lines, 3), np.int64)
    report = np.zeros(4, np.int64)
    status = compiled("csv", "split")(
        text, separator, comment, quotes, is_last, width, MAX_COLUMNS, starts, ends, table.ravel(), report
    )
    rows, at, line, doubtful = report.tolist()
    lines, counts, filled = table[:rows].T
    cells = Text(text, starts, ends, 0, 1, int(counts.sum()))
    return Records(cells, lines, counts, filled, block), status, at, line, doubtful


def _too_wide(block: Block, line: int) -> Exception:
    return block.error(line, f"the row has more than the limit of {MAX_COLUMNS:,} columns")


def _doubt_about_quotes(block: Block, line: int, are_rows: bool) -> str:
    reading = "as rows, with the quotes as text" if are_rows else "as one field"
    return (
        f"{block.path}, line {block.lines_before + line + 1}: quotes enclose lines that look like rows, which are read "
        f"{reading}; pass quoting=True if they are one field, or quoting=False if they are rows"
    )
