"""The sum of two row_sparse arrays."""

from __future__ import annotations

from symrt.ops.cpu import simd
from symrt.ops.cpu.compiler import Int64s, Reals
from symrt.ops.cpu.simd import at, put

LANES = 16
EXACT = False  # the width is LANES


def add_row_sparse(rows_a: Int64s, a: Reals, rows_b: Int64s, b: Reals, width: int, rows_out: Int64s, out: Reals) -> int:
    """Merge two sets of rows, of which neither is empty, and return how many there are."""
    size, i, j, count = LANES if EXACT else width, 0, 0, 0
    while i < len(rows_a) or j < len(rows_b):
        place_a, place_b = min(i, len(rows_a) - 1), min(j, len(rows_b) - 1)
        row_a = at(rows_a, place_a) if i < len(rows_a) else 2**63 - 1
        row_b = at(rows_b, place_b) if j < len(rows_b) else 2**63 - 1
        for left in range(0, size, LANES):
            part = simd.span(size - left, LANES)
            zero = simd.full(a, 0, part)
            term_a = simd.load(a, place_a * size + left, part) if row_a <= row_b else zero
            term_b = simd.load(b, place_b * size + left, part) if row_b <= row_a else zero
            simd.store(out, count * size + left, term_a + term_b, part)
        put(rows_out, count, min(row_a, row_b))
        i, j, count = i + (row_a <= row_b), j + (row_b <= row_a), count + 1
    return count
