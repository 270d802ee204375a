"""Plain twins of kernels.py's functions, which do their work until those have been compiled.

In place of a heap, a query's best items so far are a list with the best first.
"""

from __future__ import annotations

from typing import Any

import numpy as np


def add_products(scores: Any, first: int, width: int, indptr: Any, factors: Any, *right: Any) -> None:
    cursors, ends, items, values = right
    for query, row in enumerate(scores.reshape(-1, width)):
        for entry in range(indptr[query], indptr[query + 1]):
            inside = _advance(cursors, entry, items[: ends[entry]], first + width)
            with np.errstate(all="ignore"):
                row[items[inside] - first] += factors[entry] * values[inside]


def offer(scores: Any, first: int, width: int, cursors: Any, ends: Any, excluded: Any, best: Any, ids: Any) -> None:
    best, ids = best.reshape(len(cursors), -1), ids.reshape(len(cursors), -1)
    for query, row in enumerate(scores.reshape(-1, width)):
        row[excluded[_advance(cursors, query, excluded[: ends[query]], first + width)] - first] = -np.inf
        (columns,) = np.nonzero(row > best[query, -1])
        if len(columns) > (k := best.shape[1]):
            columns = columns[row[columns] >= np.partition(row[columns], -k)[-k]]
        offered = np.concatenate([best[query], row[columns]])
        kept = np.argsort(-offered, kind="stable")[:k]
        best[query], ids[query] = offered[kept], np.concatenate([ids[query], first + columns])[kept]


def sort(k: int, best: Any, ids: Any) -> None:
    """The lists are in order already."""


def _advance(cursors: Any, which: int, items: Any, beyond: int) -> slice:
    """Move a cursor past the sorted items below `beyond`, and return their places."""
    start = cursors[which]
    cursors[which] += items[start:].searchsorted(beyond)
    return slice(start, cursors[which])
