"""Finds a row of totals among rows of data.

Total is also a company, and a kind of loss. So a row counts only if it has that name and sums up other rows.
"""

from __future__ import annotations

import re
from collections.abc import Iterable

import numpy as np

from symrt.data.columns import Column, distinct
from symrt.data.text import Text

_WORDS = "total totals sum totale totaal summe gesamt итого всего 合計 合计 总计 합계".split()  # noqa: SIM905
TOTAL = re.compile(rf"(grand |sub-?)?({'|'.join(_WORDS)}) ?(\(.*\))?:?", re.IGNORECASE)
_TOO_MANY_TO_OUTWEIGH = 20  # rows, for one row of data

# By a text's first two bytes, whether it may be such a name.
_MAY_START = np.zeros((256, 256), bool)
for _word in ("grand", "sub", *_WORDS):
    for _spelling in (_word, _word.upper(), _word.title()):
        _MAY_START[tuple(_spelling.encode()[:2])] = True


def rows_called_total(names: Text) -> np.ndarray:
    starts, ends = names.bounds()
    rows = np.flatnonzero(ends - starts > 2)
    rows = rows[_MAY_START[names.data[starts[rows]], names.data[starts[rows] + 1]]]
    if not len(rows):
        return rows
    texts, places = distinct(names[rows].tolist())
    return rows[np.array([bool(TOTAL.fullmatch(text.strip())) for text in texts])[places]]


def summing_row(rows: np.ndarray, columns: Iterable[Column]) -> int | None:
    """The first of some rows that sums up others, if in some column most of them do."""
    if not len(rows):
        return None
    for column in columns:
        if not column.is_list and 2 * (is_sum := _are_sums(np.nan_to_num(column.loose_numbers), rows)).sum() > len(
            rows
        ):
            return int(rows[is_sum.argmax()])
    return None


def _are_sums(numbers: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Each may sum up the rows since the one before it, or all rows, of which these may be only a part."""
    totals = numbers[rows]
    numbers[rows] = 0
    is_sum = np.zeros(len(rows), bool)
    with np.errstate(all="ignore"):
        sums, counts = numbers.cumsum(), (numbers != 0).cumsum()
        groups = np.diff(sums[rows], prepend=0), np.diff(counts[rows], prepend=0)
        for summed, count in (groups, (sums[-1], counts[-1])):
            is_sum |= (count > 1) & np.isclose(totals, summed, rtol=1e-4, atol=0)
            is_sum |= (count >= _TOO_MANY_TO_OUTWEIGH) & (totals > summed) & (numbers.min() >= 0)
    return is_sum & (totals != 0)
