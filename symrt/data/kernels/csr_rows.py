"""Gathers the rows of a CSR matrix, and builds rows from one entry for each field."""

from __future__ import annotations

import numpy as np

from symrt.ops.cpu.compiler import Indices, Int64s, Reals, helper
from symrt.ops.cpu.simd import load, prefetch, span, store

_ROWS_AHEAD = 8  # Rows in a random order come from main memory, so they are asked for early.
_TILE = 128  # Rows that are sorted together: enough to fill the vectors, and few enough to stay in the cache.


def locate(indptr: Int64s, rows: Int64s, starts: Int64s, new_indptr: Int64s) -> int:
    """Write where each of `rows` starts, and where it will lie among the gathered rows. Return their entries."""
    count = new_indptr[0] = 0
    for place in range(len(rows)):
        row = np.uint64(rows[place])
        starts[place] = indptr[row]
        count += indptr[row + np.uint64(1)] - indptr[row]
        new_indptr[place + 1] = count
    return count


def gather(
    values: Reals, indices: Indices, starts: Int64s, indptr: Int64s, new_values: Reals, new_indices: Indices
) -> None:
    for row in range(len(starts)):
        soon = min(row + _ROWS_AHEAD, len(starts) - 1)
        prefetch(values, starts[soon], span(indptr[soon + 1] - indptr[soon], 64))
        prefetch(indices, starts[soon], span(indptr[soon + 1] - indptr[soon], 64))
        for k in range(0, indptr[row + 1] - indptr[row], 8):
            part = span(min(indptr[row + 1] - indptr[row] - k, 8), 8)
            store(new_values, indptr[row] + k, load(values, starts[row] + k, part), part)
            store(new_indices, indptr[row] + k, load(indices, starts[row] + k, part), part)


@helper
def _order_pair(ids: Indices, values: Reals, first: int, second: int, count: int) -> None:
    for k in range(count if len(values) else 0):
        i, j = np.uint64(first + k), np.uint64(second + k)
        left, right, swap = values[i], values[j], ids[i] > ids[j]
        values[i], values[j] = right if swap else left, left if swap else right
    for k in range(count):
        i, j = np.uint64(first + k), np.uint64(second + k)
        ids[i], ids[j] = min(ids[i], ids[j]), max(ids[i], ids[j])


def from_fields(ids: Indices, values: Reals, fields: int, row_ends: Int64s, indices: Indices, sums: Reals) -> int:
    """Turn matrices with a row for each field into CSR rows, summing equal ids. Return the number of entries.

    Every row has as many entries, so one sorting network serves them all, and the processor's vectors sort many rows
    at once with no branch. The network is Batcher's merge exchange. It reorders `ids` and `values`.
    If `values` is empty, they are all 1.
    """
    rows, count, top = len(row_ends), 0, 1
    while 2 * top < fields:
        top *= 2
    for start in range(0, rows, _TILE):
        stop = min(start + _TILE, rows)
        bit = top
        while bit:
            reach, wanted, distance = top, 0, bit
            while distance:
                # With a plain range, LLVM would test once if any two fields overlap, and then use no vectors.
                field = wanted
                while field < fields - distance:
                    _order_pair(ids, values, field * rows + start, (field + distance) * rows + start, stop - start)
                    field = ((field | bit) + 1) & ~bit | wanted  # the next that has `wanted` at this bit
                reach, wanted, distance = reach // 2, bit, reach - bit
            bit //= 2
        for row in range(start, stop):
            previous = -1
            for field in range(fields):
                at = np.uint64(field * rows + row)
                value = values[at] if len(values) else np.float32(1)
                if ids[at] == previous:
                    sums[np.uint64(count - 1)] += value
                else:
                    previous = indices[np.uint64(count)] = ids[at]
                    sums[np.uint64(count)] = value
                    count += 1
            row_ends[row] = count
    return count
