"""The search's work on a tile of scores. A template for ops/cpu/jit.py.

A tile has a row for each query, and a column for each of the `width` items from `first` on. Tiles come in order, so
each sorted list of items has a cursor, which moves past the tile. A query's best items so far are in a heap, whose
root is the worst of them.
"""

from __future__ import annotations

import math

from symrt.ops.cpu import simd
from symrt.ops.cpu.compiler import Indices, Int64s, Reals, helper

LANES = 32
_ENTRIES_AHEAD = 8


@helper
def _is_worse(best: Reals, ids: Int64s, place: int, score: float, item: int) -> bool:
    """Of equal scores, the one with the higher id is worse."""
    return best[place] < score or (best[place] == score and ids[place] > item)


@helper
def _replace_root(best: Reals, ids: Int64s, root: int, size: int, score: float, item: int) -> None:
    place, child = root, root + 1
    while child < root + size:
        if child + 1 < root + size and _is_worse(best, ids, child + 1, best[child], ids[child]):
            child += 1
        if not _is_worse(best, ids, child, score, item):
            break
        best[place], ids[place] = best[child], ids[child]
        place, child = child, 2 * child - root + 1
    best[place], ids[place] = score, item


def add_products(
    scores: Reals,
    first: int,
    width: int,
    indptr: Int64s,
    factors: Reals,
    cursors: Int64s,
    ends: Int64s,
    items: Indices,
    values: Reals,
) -> None:
    """Add a product of two CSR matrices. Each entry of the left one has a cursor in its row of the right one."""
    for query in range(len(indptr) - 1):
        corner = query * width - first
        for entry in range(indptr[query], indptr[query + 1]):
            soon = cursors[min(entry + _ENTRIES_AHEAD, len(cursors) - 1)]
            simd.prefetch(items, soon, simd.span(16, 16))
            simd.prefetch(values, soon, simd.span(16, 16))
            cursor, end, factor = cursors[entry], ends[entry], factors[entry]
            while cursor < end and simd.at(items, cursor) < first + width:
                place = corner + simd.at(items, cursor)
                simd.put(scores, place, simd.at(scores, place) + factor * simd.at(values, cursor))
                cursor += 1
            cursors[entry] = cursor


def offer(
    scores: Reals, first: int, width: int, cursors: Int64s, ends: Int64s, excluded: Int64s, best: Reals, ids: Int64s
) -> None:
    """Offer each query its row of `scores`, less the `excluded` items between its cursor and its end."""
    k = len(best) // len(cursors)
    for query in range(len(cursors)):
        row, root = query * width, query * k
        while cursors[query] < ends[query] and excluded[cursors[query]] < first + width:
            scores[row + excluded[cursors[query]] - first] = -math.inf
            cursors[query] += 1
        bar = best[root]
        for left in range(0, width, LANES):
            if simd.any_lane(simd.load(scores, row + left, simd.span(width - left, LANES)) > bar):
                for column in range(left, min(left + LANES, width)):
                    score = simd.at(scores, row + column)
                    if score > bar:
                        _replace_root(best, ids, root, k, score, first + column)
                        bar = best[root]


def sort(k: int, best: Reals, ids: Int64s) -> None:
    """Turn each heap into a list with the best first."""
    for root in range(0, len(best), k):
        for size in range(k - 1, 0, -1):
            score, item = best[root + size], ids[root + size]
            best[root + size], ids[root + size] = best[root], ids[root]
            _replace_root(best, ids, root, size, score, item)
