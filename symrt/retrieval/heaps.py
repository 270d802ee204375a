"""Keeps each query's best items so far in a heap, whose root is the worst of them. A template for ops/cpu/jit.py."""

from __future__ import annotations

import math

from symrt.ops.cpu import simd
from symrt.ops.cpu.compiler import Int64s, Reals, helper

LANES = 32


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


def offer(
    scores: Reals, first: int, width: int, cursors: Int64s, ends: Int64s, excluded: Int64s, best: Reals, ids: Int64s
) -> None:
    """Offer each query a row of `scores`, which are for the `width` items from `first` on. Tiles come in order.

    A query's excluded items are sorted, and lie between its cursor and its end. The cursor moves past this tile.
    """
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
