"""Finds the updates that rewrite a whole table, though a batch reads few of its rows."""

from __future__ import annotations

import math
from collections.abc import Iterator

from symrt.graph.whole_costs import DECLARE, WholeCost
from symrt.runtime.program import Program
from symrt.storage.buffers import ROW_SPARSE
from symrt.training.optimizers.base import RuleOptimizer
from symrt.training.optimizers.bound import BoundUpdates
from symrt.training.optimizers.builtin import Ftrl


def whole_table_updates(updates: BoundUpdates, program: Program) -> Iterator[tuple[WholeCost, bool]]:
    """Each cost, and whether the user asked for it."""
    gradients = program.all_gradients
    lazy = {update.origin.name for update in updates.updates(gradients) if update.is_lazy}
    for one in updates.trained:
        optimizer, compact = updates.updater.optimizer._serving(one.index), program.compact_gradients.get(one.key)
        name, kind, is_chosen = one.name, type(optimizer).__name__, False
        if name in lazy:
            continue
        if one.stype == ROW_SPARSE and updates.is_compiled and isinstance(optimizer, RuleOptimizer):
            user, is_chosen = name, optimizer._is_lazy_by_default
            cause = f"{kind} will rewrite all of {name!r}, though its gradient is row_sparse"
            cure = "declare it with stype='row_sparse'" if isinstance(optimizer, Ftrl) else "give lazy_update=True"
        elif one.stype != ROW_SPARSE and compact and compact.reader:
            user, cure = compact.reader.name, DECLARE.format(name)
            cause = f"{compact.reader} reads few rows of {name!r}, but its gradient is dense and {kind} moves them all"
        else:
            continue
        size = math.prod(one.weight.shape) * one.weight._buffer.dtype.itemsize
        yield WholeCost(user, name, size, cause, f"to update only the batch's rows, {cure}"), is_chosen
