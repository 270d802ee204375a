"""Buffers whose rows may be behind, because an optimizer puts off the steps in which they have no gradient.

`guard` changes a buffer's class, so that the attribute through which all code reaches its memory first brings every
row up to date. Only code that asks for `unguarded` can see a row that is behind.
"""

from __future__ import annotations

import functools
import math
import operator
import sys
import weakref
from collections.abc import Iterable
from typing import Any

import numpy as np

from symrt.storage.buffers import Buffer, Dense, RowSparse
from symrt.storage.device import CPU, Array

_OWNER = operator.attrgetter("flat.base")


class Guarded:
    """`backlog` is an ops/internal/backlog.py `Backlog`, or None once that has ended."""

    __slots__ = ()
    backlog: Any = vars(Buffer)["_backlog"]
    unguarded: Dense

    def _settled(self) -> Dense:
        if (backlog := self.backlog) is not None:
            backlog.settle()
        return self.unguarded

    def current_at(self, rows: Array) -> Buffer:
        if (backlog := self.backlog) is not None:
            backlog.catch_up(rows)
        return self.unguarded


class _GuardedDense(Guarded, Dense):
    __slots__ = ()

    @property
    def array(self) -> Array:
        # A new view, so that `is_any_viewed` counts whoever keeps it. It is made first, since a step may follow.
        view = self.unguarded.array.view()
        self._settled()
        return view

    @property
    def flat(self) -> Array:
        return self._settled().flat


class _GuardedRows(Guarded, RowSparse):
    """It stores every row. Giving it other rows or other memory ends the backlog, and makes it a plain array again."""

    __slots__ = ()

    @property
    def value_buffer(self) -> Array:
        return self._settled().flat

    def read_rows(self, rows: Array) -> Array:
        return self.current_at(rows).dense_array()[rows]

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("value_buffer", "_count", "pending"):
            if self.backlog is not None:
                self.backlog.end()
            self.__class__ = RowSparse  # type: ignore[assignment]
            self.value_buffer = self.unguarded.flat  # type: ignore[misc]
            del self.unguarded
        object.__setattr__(self, name, value)


@functools.singledispatch
def guard(buffer: Any) -> None:
    """Make a buffer `Guarded`, with no backlog yet."""
    if type(buffer) is Dense:
        memory = Dense(buffer.array.view(), buffer.device)
        memory.flat, kind = buffer.flat, _GuardedDense
        del buffer.array, buffer.flat
    else:
        memory = Dense(buffer.value_buffer[: math.prod(buffer.shape)].reshape(buffer.shape), buffer.device)
        kind = _GuardedRows  # type: ignore[assignment]
        del buffer.value_buffer
    buffer.unguarded, buffer._backlog, buffer.__class__ = memory, None, kind


def can_guard(buffer: Any) -> bool:
    """Whether it has memory for every row, which no other library shares."""
    if isinstance(buffer, Guarded) or buffer.index is not None:
        return True
    if not (type(buffer) is Dense or (type(buffer) is RowSparse and buffer.is_full)):
        return False
    array = buffer.dense_array()
    owner = array if array.base is None else array.base
    return type(owner) is type(array) and bool(owner.flags.owndata)


_views_for_life = weakref.WeakKeyDictionary[Buffer, Array]()


def view_for_life(buffer: Dense) -> Array:
    """For someone who takes just the memory's address, and so may look for as long as the buffer lives."""
    return _views_for_life.setdefault(buffer, buffer.array.view())


def _most_references(memories: Iterable[Dense]) -> int:
    return max(map(sys.getrefcount, map(_OWNER, memories)), default=0)


_WHEN_ALONE = _most_references([Dense(np.zeros(1).view(), CPU)])


def is_any_viewed(memories: Iterable[Dense]) -> bool:
    """Whether someone holds a view of a buffer's `unguarded` memory, through which they can look at any time.

    Every view, a slice or another library's tensor, keeps a reference to the array that owns the memory. Programs hold
    `flat` itself, which is not counted: they look after the backlogs of their variables.
    """
    return _most_references(memories) > _WHEN_ALONE
