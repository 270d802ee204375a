"""Reads and routes the next batch of an epoch while a step's gradients are on their way."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any, Self

from symrt.storage.errors import MXNetError
from symrt.training.module.executor_group import ExecutorGroup


class Lookahead:
    """The same batches in the same order, and any error in its turn. No value of a table is read early."""

    def __init__(self, batches: Iterator[Any]) -> None:
        self._batches = batches
        self._ready: list[Any] = []  # the next batch, or what reading it raised

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        found = self._ready.pop() if self._ready else next(self._batches)
        if isinstance(found, Exception):
            raise found
        return found

    def advance(self, group: ExecutorGroup) -> None:
        if self._ready:
            return
        try:
            self._ready.append(next(self._batches))
        except Exception as error:
            self._ready.append(error)
            return
        with contextlib.suppress(MXNetError):  # forward will meet a bad batch again
            group.route(group.inputs.buffers_of(self._ready[0]))
