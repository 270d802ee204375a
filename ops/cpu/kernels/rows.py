"""Kernels that reach rows of a table at random. A row's sum stays in registers, and later rows are prefetched."""

from __future__ import annotations

from symrt.ops.cpu import simd
from symrt.ops.cpu.compiler import Indices, Int32s, Int64s, Reals
from symrt.ops.cpu.simd import at, put

LANES = 16
EXACT = False  # the width is LANES
WEIGHTED = True  # the batch is a CSR matrix, not ids

AHEAD = 24  # entries


def csr_dot(
    start: int, stop: int, indptr: Int64s, columns: Indices, values: Reals, table: Reals, width: int, out: Reals
) -> None:
    size, last = LANES if EXACT else width, len(columns) - 1
    for row in range(start, stop):
        for left in range(0, size, LANES):
            part = simd.span(size - left, LANES)
            total = simd.full(table, 0, part)
            for entry in range(at(indptr, row), at(indptr, row + 1)):
                simd.prefetch(table, at(columns, min(entry + AHEAD, last)) * size + left, part)
                total += simd.load(table, at(columns, entry) * size + left, part) * at(values, entry)
            simd.store(out, row * size + left, total, part)


def take_rows(
    start: int, stop: int, ids: Int64s, table: Reals, width: int, out: Reals, stride: int, offset: int
) -> None:
    size, last = LANES if EXACT else width, len(ids) - 1
    for i in range(start, stop):
        for left in range(0, size, LANES):
            part = simd.span(size - left, LANES)
            simd.prefetch(table, at(ids, min(i + AHEAD, last)) * size + left, part)
            simd.store(out, i * stride + offset + left, simd.load(table, at(ids, i) * size + left, part), part)


def segment_sum(
    start: int,
    stop: int,
    starts: Int32s,
    pairs: Int32s,
    rows: Int64s,
    values: Reals,
    values_are_sorted: bool,
    terms: Reals,
    stride: int,
    offset: int,
    width: int,
    out: Reals,
    adds_to_table: bool,
) -> None:
    """`pairs` has each sorted entry's number and owner, and more than AHEAD valid pairs after the last."""
    size = LANES if EXACT else width
    for group in range(start, stop):
        for left in range(0, size, LANES):
            part = simd.span(size - left, LANES)
            total = simd.full(terms, 0, part)
            if not adds_to_table:
                simd.prefetch(out, (group + AHEAD) * size + left, part)
            for place in range(at(starts, group), at(starts, group + 1)):
                simd.prefetch(terms, at(pairs, 2 * (place + AHEAD) + 1) * stride + offset + left, part)
                if WEIGHTED and not values_are_sorted:
                    simd.prefetch(values, at(pairs, 2 * (place + AHEAD)), simd.span(1, 1))
                term = simd.load(terms, at(pairs, 2 * place + 1) * stride + offset + left, part)
                total += term * at(values, place if values_are_sorted else at(pairs, 2 * place)) if WEIGHTED else term
            if adds_to_table:
                target = at(rows, group) * size + left
                simd.store(out, target, simd.load(out, target, part) + total, part)
            else:
                simd.store(out, group * size + left, total, part)


def descend(
    indptr: Int64s,
    columns: Indices,
    values: Reals,
    terms: Reals,
    stride: int,
    offset: int,
    rate: float,
    table: Reals,
    width: int,
) -> None:
    """table -= rate * (batch.T @ terms), with no gradient in between. For ids, `columns` are the ids."""
    size, last = LANES if EXACT else width, len(columns) - 1
    for row in range(len(indptr) - 1 if WEIGHTED else len(columns)):
        first, end = (at(indptr, row), at(indptr, row + 1)) if WEIGHTED else (row, row + 1)
        for left in range(0, size, LANES):
            part = simd.span(size - left, LANES)
            change = simd.load(terms, row * stride + offset + left, part) * rate
            for entry in range(first, end):
                simd.prefetch(table, at(columns, min(entry + AHEAD, last)) * size + left, part)
                target = at(columns, entry) * size + left
                scaled = change * at(values, entry) if WEIGHTED else change
                simd.store(table, target, simd.load(table, target, part) - scaled, part)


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
