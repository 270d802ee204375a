"""Remembers which CSR matrices store their entries in another order than the user gave them.

Values that the user keeps beside such a matrix, one for each entry, would meet the wrong entries. The note is on the
array of columns, which copies, casts, slices and elementwise results of a matrix all share. An operator that makes
new columns passes it on.
"""

from __future__ import annotations

import weakref

from symrt.storage.device import Array
from symrt.storage.errors import MXNetValueError

_reordered: weakref.WeakValueDictionary[int, Array] = weakref.WeakValueDictionary()


def note_reordered(columns: Array) -> None:
    _reordered[id(columns)] = columns


def pass_on_note(columns: Array, copy: Array) -> None:
    if is_reordered(columns):
        note_reordered(copy)


def check_entry_order(columns: Array) -> None:
    if is_reordered(columns):
        raise MXNetValueError(
            "the graph's entries were unsorted or repeated, so it stores them in another order than they were given, "
            "and per-edge values would not follow them. Make it `graph = graph.tocsr(); graph.sum_duplicates()` in "
            "SciPy first, and give or read per-edge values in that order"
        )


def is_reordered(columns: Array) -> bool:
    return id(columns) in _reordered or id(columns.base) in _reordered
