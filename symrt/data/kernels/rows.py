"""Gathers the rows of a CSR matrix, and builds rows from one entry for each field."""

from __future__ import annotations

import numpy as np

from symrt.ops.cpu.compiler import Indices, Int64s, Reals, helper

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
        source, target = np.uint64(starts[row]), np.uint64(indptr[row])
        for k in range(np.uint64(indptr[row + 1] - indptr[row])):
            new_values[target + k] = values[source + k]
            new_indices[target + k] = indices[source + k]


@helper
def _order_pair(ids: Indices, values: Reals, first: int, second: int, count: int) -> None:
    for k in range(count):
        i, j = np.uint64(first + k), np.uint64(second + k)
        left, right, left_value, right_value = ids[i], ids[j], values[i], values[j]
        swap = left > right
        ids[i], ids[j] = right if swap else left, left if swap else right
        values[i], values[j] = right_value if swap else left_value, left_value if swap else right_value


def from_fields(ids: Indices, values: Reals, fields: int, row_ends: Int64s, indices: Indices, sums: Reals) -> int:
    """Turn matrices with a row for each field into CSR rows, summing equal ids. Return the number of entries.

    Every row has as many entries, so one sorting network serves them all, and the processor's vectors sort many rows
    at once with no branch. The network is Batcher's merge exchange. It reorders `ids` and `values`.
    """
    rows, count, top = len(row_ends), 0, 1
    while 2 * top < fields:
        top *= 2
    for start in range(0, rows, _TILE):
        stop = min(start + _TILE, rows)
        bit = top
        while bit:
            span, wanted, distance = top, 0, bit
            while distance:
                for field in range(fields - distance):
                    if field & bit == wanted:
                        _order_pair(ids, values, field * rows + start, (field + distance) * rows + start, stop - start)
                span, wanted, distance = span // 2, bit, span - bit
            bit //= 2
        for row in range(start, stop):
            previous = -1
            for field in range(fields):
                at = np.uint64(field * rows + row)
                if ids[at] == previous:
                    sums[count - 1] += values[at]
                else:
                    previous = indices[np.uint64(count)] = ids[at]
                    sums[np.uint64(count)] = values[at]
                    count += 1
            row_ends[row] = count
    return count
