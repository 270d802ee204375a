"""Decides which of a step's tables let their rows fall behind, and keeps their backlogs."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from symrt.graph.training import Trained, TrainingGraph
from symrt.graph.typed import Origin
from symrt.graph.whole_costs import WholeCost
from symrt.ops.internal.apply_rule import is_lazy
from symrt.ops.internal.backlog import Backlog
from symrt.runtime.fallback import enforce
from symrt.storage.errors import MXNetError
from symrt.training.optimizers.whole_tables import nbytes_of, obstacle

LAGS_FROM = ContextVar("lags_from", default=2**14)  # elements. A smaller table is rewritten sooner than caught up
_VIEWED_FOR = 16  # steps in a row, before a warning


def is_small(one: Trained) -> bool:
    return one.weight.index is None and math.prod((one.table or one.weight).shape) < LAGS_FROM.get()


class Backlogs:
    """A table has one backlog. If two optimizers train it, the later one keeps that, and the other updates it whole."""

    def __init__(self, lock: AbstractContextManager[Any]) -> None:
        self._lock = lock
        self._own: dict[str, Backlog | None] = {}  # as of the latest plan
        self._arrays: list[Any] = []
        self._found: list[Backlog | None] = []  # those of `_arrays`, as of the latest plan
        self._viewed: dict[Backlog, int] = {}
        self.changes = -1  # `Backlog.changes`, when they were last compared
        self.are_in_play = False

    def have_changed(self) -> bool:
        self.changes = Backlog.changes
        return self._found != [array.backlog for array in self._arrays]

    def give(self, trained: Sequence[Trained], readers: Mapping[str, Origin | None]) -> list[Trained]:
        """`trained`, with a backlog for each table that should have one. See `whole_table_updates` for `readers`."""
        for one in trained:
            found = obstacle(one) if (would_gain := _would_gain(one, readers)) else None
            if found and one.weight.index is not None:
                raise MXNetError(
                    f"{one.method.optimizer} would move every row of the growing table {one.name!r}, because "
                    f"{found.cause}: {f'{found.cure}, or ' if found.cure else ''}give it lazy_update=True"
                )
            self._own[one.name] = self._choose(one, would_gain and not found)
        self._arrays = [array for one in trained for array in (one.weight, *one.method.states)]
        self._found, self.changes = [array.backlog for array in self._arrays], Backlog.changes
        self.are_in_play = any(self._found)
        return [replace(one, backlog=self._own[one.name]) for one in trained]

    def _choose(self, one: Trained, is_wanted: bool) -> Backlog | None:
        arrays: list[Any] = [one.weight, *one.method.states]
        present = {array.backlog for array in arrays} - {None}
        if is_wanted:
            form: Any = one.method.rule and one.method.rule.catch_up
            settings = form, arrays[: len(form.results)], one.kept_row
            if present and arrays[0].backlog and arrays[0].backlog.suits(*settings):
                return arrays[0].backlog
        # A growing table cannot be updated whole, so there two optimizers keep taking it from each other.
        must_have = is_wanted and one.weight.index is not None
        if one.name in self._own and present - {self._own[one.name]} and not must_have:
            return None
        for backlog in present:
            backlog.end()
        return Backlog(*settings, self._lock) if is_wanted else None

    def around(self, graph: TrainingGraph, fallback: str, step: Callable[[], object]) -> None:
        """Take a `step` of this graph."""
        for backlog in graph.settled:
            backlog.settle()
        for backlog in graph.advanced:
            backlog.expect_step()
        try:
            step()
        finally:
            viewed = [backlog for backlog in graph.advanced if backlog.after_step()]
        if viewed or self._viewed:
            self._viewed = {backlog: self._viewed.get(backlog, 0) + 1 for backlog in viewed}
            lasting = [_cost_of_view(graph.advanced[one]) for one in viewed if self._viewed[one] == _VIEWED_FOR]
            enforce("allow" if fallback == "allow" else "warn", (), lasting)

    def whole_costs(self, graph: TrainingGraph) -> list[WholeCost]:
        return [_cost_of_view(one) for backlog, one in graph.advanced.items() if backlog in self._viewed]


def _would_gain(one: Trained, readers: Mapping[str, Origin | None]) -> bool:
    method = one.method
    if method.rule is None or is_lazy(method.rule, one.weight.stype, one.stype, method.decays):
        return False
    return one.weight.index is not None or (readers.get(one.name) is not None and not is_small(one))


def _cost_of_view(one: Trained) -> WholeCost:
    cause = f"a view of the memory of {one.name!r} or of its states is being kept, and every row in it must follow"
    return WholeCost(one.name, one.name, nbytes_of(one), cause, "keep the whole NDArray or a copy, and not a view")
