"""Splits blocks of CSV text into rows of cells."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from symrt.data import files
from symrt.data.files import Block, joined
from symrt.data.kernels import codes, compiled
from symrt.data.text import Text, encoded

MAX_COLUMNS = 1 << 20
NO_EMPTY_ROWS = MAX_COLUMNS + 1  # As `least_empty`: no row has that many fields.

_QUOTING_HINT = "; if quotes are ordinary text in this file, pass quoting=False"


class Syntax(NamedTuple):
    separator: str
    quoting: bool | None  # None is True, but forgives stray quotes in files whose writers seldom quote.
    comment: str

    @property
    def forgives_quotes(self) -> bool:
        return self.quoting is None and self.separator not in (",", ";")


class Records(NamedTuple):
    """The rows of a block. They may differ in length."""

    cells: Text  # Row after row.
    lines: np.ndarray  # Where each row starts in the block, counting from 0.
    counts: np.ndarray  # Each row's fields.
    filled: np.ndarray  # The same, less the blank ones at its end.
    doubtful: np.ndarray  # Whether its quotes enclose lines that have as many fields as a row.
    block: Block


def split_sample(block: Block, syntax: Syntax, least_empty: int = NO_EMPTY_ROWS) -> Records:
    """Split lines whose syntax is only a guess. A quote that makes no sense is text, and the block is not changed."""
    records, status, _, line = _split(block._replace(text=block.text.copy()), syntax, 0, least_empty, True, True)
    if status:
        raise _too_wide(block, line)
    return records


def split_blocks(
    blocks: Iterator[Block], syntax: Syntax, width: int, least_empty: int, is_last: bool
) -> Iterator[Records]:
    """The rows of each block. A row whose quoted field runs past the end of a block comes with a later one.

    A row that holds nothing is left out, unless it has `least_empty` fields. `is_last` says that there is one block.
    """
    waiting: list[Block] = []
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
        records, status, at, line = _split(whole, syntax, width, least_empty, syntax.forgives_quotes, is_last)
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
    block: Block, syntax: Syntax, width: int, least_empty: int, forgiving: bool, is_last: bool
) -> tuple[Records, int, int, int]:
    """The rows, the status, and the position and line where they end."""
    quotes = codes.FORGIVING if forgiving else codes.STRICT
    quotes = codes.TEXT if syntax.quoting is False else quotes
    text = np.frombuffer(block.text.replace(b"\t", b" ") if syntax.separator == " " else block.text, np.uint8)
    separator, comment = (np.frombuffer(encoded(piece), np.uint8) for piece in syntax[::2])
    most_cells = np.count_nonzero(text == separator[0]) + block.lines
    (starts, ends), table = np.empty((2, most_cells), np.int64), np.empty((block.lines, 4), np.int64)
    report = np.zeros(3, np.int64)
    status = compiled("csv", "split")(
        text, separator, comment, quotes, is_last, width, least_empty, MAX_COLUMNS, starts, ends, table.ravel(), report
    )
    rows, at, line = report.tolist()
    lines, counts, filled, doubtful = table[:rows].T
    cells = Text(text, starts, ends, 0, 1, int(counts.sum()))
    return Records(cells, lines, counts, filled, doubtful, block), status, at, line


def _too_wide(block: Block, line: int) -> Exception:
    return block.error(line, f"the row has more than the limit of {MAX_COLUMNS:,} columns")
