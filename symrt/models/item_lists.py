"""Lists of items that come with a request: histories, and the items to choose among or to do without."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Set
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from symrt.data.columns import Column
from symrt.data.sources import column_of
from symrt.models.errors import BadType, BadValue
from symrt.models.events import Histories
from symrt.models.ids import UNKNOWN, Ids

_ENTRIES_AT_A_TIME = 1 << 23


class ItemLists(NamedTuple):
    known: Histories  # New items are skipped.
    is_one: bool  # whether it was one list, and not a list of them
    is_known: np.ndarray  # for each item that was given
    bounds: np.ndarray  # of the lists that were given


def read_lists(name: str, given: Any, items: Ids, is_ordered: bool, allows_missing: bool = False) -> ItemLists:
    column, bounds, is_one = flattened(name, given, is_ordered)
    if column.storage == "b":
        raise BadType(f"{name} must list items, not True and False; for a mask, pass items_[mask]")
    places = items.asked_places(column, allows_new=True, allows_missing=allows_missing)
    is_known = places != UNKNOWN
    counts = np.concatenate([[0], np.cumsum(is_known)])
    return ItemLists(Histories(places[is_known], counts[bounds]), is_one, is_known, bounds)


def flattened(name: str, given: Any, is_ordered: bool) -> tuple[Column, np.ndarray, bool]:
    """The values of one list or of a list of them, the bounds of each list, and whether it was one."""
    if isinstance(given, Iterator) or (isinstance(given, Set) and not is_ordered):
        given = list(given)
    is_table = hasattr(given, "columns") or scipy.sparse.issparse(given)
    if is_table or isinstance(given, str | bytes | Mapping | Set) or not hasattr(given, "__len__"):
        order = " in their order" if is_ordered else ""
        raise BadType(f"{name} must be a list of items{order}, or a list of such lists: {given!r:.60}")
    column = column_of(name, given)
    if is_ordered and column.storage == "O" and any(isinstance(row, Set) for row in column.objects()):
        raise BadType("a history must be a list of items in their order, which a set does not keep")
    values, bounds = column.lists if column.is_list else (column, [0, len(column)])
    return values, np.asarray(bounds), not column.is_list


def exclusions(users: int, items: Ids, seen: Any, among: Any, without: Any) -> Iterator[tuple[slice, Any]]:
    """Runs of users, each with None or a sparse matrix of the items that they may not get."""
    if (among is None and without is None) or not users:
        yield slice(None), seen
        return
    allowed, banned = _matrix_of("among", among, users, items), _matrix_of("without", without, users, items)
    step = max(_ENTRIES_AT_A_TIME // len(items), 1)
    for start in range(0, users, step):
        rows = slice(start, min(start + step, users))
        is_out = np.zeros((rows.stop - start, len(items)), bool)
        for matrix, is_listed_out in (seen, True), (banned, True), (allowed, False):
            if matrix is not None:
                is_listed = (matrix if matrix.shape[0] == 1 else matrix[rows]).astype(bool).toarray()
                is_out |= is_listed == is_listed_out
        yield rows, scipy.sparse.csr_array(is_out, dtype=np.float32)


def _matrix_of(name: str, given: Any, users: int, items: Ids) -> Any:
    """With a row for each user, or one for all."""
    if given is None:
        return None
    lists = read_lists(name, given, items, is_ordered=False, allows_missing=True)  # None pads an earlier answer.
    if not lists.is_one and len(lists.known.lengths) != users:
        raise BadValue(f"{name} has {len(lists.known.lengths)} lists for {users} users; give one for each, or one list")
    return lists.known.as_matrix(len(items))
