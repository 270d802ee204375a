"""The libsvm scanner.

Its text ends in a line feed, which stops every inner loop, so none of them checks the length.
"""

from __future__ import annotations

import math

import numpy as np

from symrt.data.kernels.codes import (
    BAD_CLASS,
    BAD_INDEX,
    BAD_LABEL,
    BAD_PAIR,
    BAD_QUERY,
    BAD_VALUE,
    BAD_WEIGHT,
    MANY_LABELS,
    OK,
)
from symrt.data.kernels.scanning import FULL, byte_at, read_integer, read_number
from symrt.ops.cpu.compiler import Bytes, Float64s, Int64s, helper

_TAB, _LINE_FEED, _SPACE, _HASH, _PERCENT, _COMMA, _POINT, _COLON, _Q, _I, _D = b"\t\n #%,.:qid"


@helper
def _ends_line(byte: int) -> bool:
    return (byte == _LINE_FEED) | (byte == _HASH)


@helper
def _ends_field(byte: int) -> bool:
    return (byte == _SPACE) | (byte == _TAB) | _ends_line(byte)


@helper
def _skip_blanks(text: Bytes, at: int) -> int:
    while (byte_at(text, at) == _SPACE) | (byte_at(text, at) == _TAB):
        at += 1
    return at


@helper
def _is_pair(text: Bytes, at: int) -> bool:
    while not _ends_field(byte_at(text, at)) and byte_at(text, at) != _COLON:
        at += 1
    return byte_at(text, at) == _COLON


@helper
def _is_query(text: Bytes, at: int) -> bool:
    return (
        byte_at(text, at) == _Q
        and byte_at(text, at + 1) == _I
        and byte_at(text, at + 2) == _D
        and byte_at(text, at + 3) == _COLON
    )


@helper
def _scan_labels(text: Bytes, at: int, classes: int, labels: Float64s, count: int) -> tuple[int, int, int]:
    """Append one label or, if `classes` is not 0, any number of class numbers. Return the status, end and count."""
    if classes and _is_pair(text, at):
        return OK, at, count
    while True:
        label, at = read_number(text, at, _POINT)
        after = byte_at(text, at)
        if math.isnan(label) or not (after in (_COMMA, _COLON) or _ends_field(after)):
            return BAD_LABEL, at, count
        if after == _COMMA and not classes:
            return MANY_LABELS, at, count
        if classes and not (0 <= label < classes and label == math.floor(label)):
            return BAD_CLASS, at, count
        labels[count] = label
        count += 1
        if after != _COMMA:
            return OK, at, count
        at += 1


@helper
def _scan_entries(
    text: Bytes, at: int, base: int, width: int, indices: Int64s, values: Float64s, fields: Int64s, count: int
) -> tuple[int, int, int, bool, int]:
    """Append a line's entries: index, index:value or field:index:value.

    Return the status, the end, the count, whether the indices ascend, and how many entries have a field.
    """
    previous, ascending, with_field = -1, True, 0
    while True:
        start = _skip_blanks(text, at)
        if _ends_line(byte_at(text, start)):
            return OK, start, count, ascending, with_field
        index, at = read_integer(text, start)
        value = 1.0
        if at == start or not (byte_at(text, at) == _COLON or _ends_field(byte_at(text, at))):
            return BAD_PAIR, start, count, ascending, with_field
        if byte_at(text, at) == _COLON:
            second = at + 1
            value, at = read_number(text, second, _POINT)
            if byte_at(text, at) == _COLON:
                field = index
                index, end = read_integer(text, second)
                if end != at or end == second or field >= 2**31:
                    return BAD_PAIR, start, count, ascending, with_field
                fields[np.uint64(count)] = field
                with_field += 1
                value, at = read_number(text, at + 1, _POINT)
        index -= base
        if np.uint64(index) >= np.uint64(width):
            return BAD_INDEX, start, count, ascending, with_field
        if math.isnan(value) or not _ends_field(byte_at(text, at)):
            return BAD_VALUE, start, count, ascending, with_field
        ascending &= index > previous
        previous = index
        indices[np.uint64(count)], values[np.uint64(count)] = index, value
        count += 1


def scan(
    text: Bytes,
    base: int,
    width: int,
    classes: int,
    table: Int64s,
    labels: Float64s,
    weights: Float64s,
    indices: Int64s,
    values: Float64s,
    fields: Int64s,
    report: Int64s,
) -> int:
    """Scan whole lines. From 4 * (r + 1) on, `table` gets row r's line, query id, and its labels' and entries' ends.

    Return the status. `report` gets the position of the field at fault, the number of rows, the number of rows whose
    indices do not ascend, and the number of entries that have a field. Absent weights and fields are not written.
    """
    at = line = rows = label_count = entry_count = np.int64(0)
    while at < len(text):
        at = report[0] = _skip_blanks(text, at)
        if not (_ends_line(byte_at(text, at)) or byte_at(text, at) == _PERCENT):
            status, at, label_count = _scan_labels(text, at, classes, labels, label_count)
            if status != OK:
                return status
            if byte_at(text, at) == _COLON and not classes:
                weights[rows], at = read_number(text, at + 1, _POINT)
                if math.isnan(weights[rows]) or not _ends_field(byte_at(text, at)):
                    return BAD_WEIGHT
            at = start = report[0] = _skip_blanks(text, at)
            query = -1
            if _is_query(text, at):
                query, at = read_integer(text, start + 4)
                if at == start + 4 or query == FULL or not _ends_field(byte_at(text, at)):
                    return BAD_QUERY
            status, at, entry_count, ascending, with_field = _scan_entries(
                text, at, base, width, indices, values, fields, entry_count
            )
            rows += 1
            report[0], report[1] = at, rows
            report[2] += not ascending
            report[3] += with_field
            if status != OK:
                return status
            table[4 * rows], table[4 * rows + 1] = line, query
            table[4 * rows + 2], table[4 * rows + 3] = label_count, entry_count
        while byte_at(text, at) != _LINE_FEED:
            at += 1
        at += 1
        line += 1
    return OK
