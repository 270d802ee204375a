"""Finds the updates that rewrite a whole table, though a batch reads few of its rows."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping

from symrt.graph.training import StepPlan
from symrt.graph.typed import Graph, Origin
from symrt.graph.whole_costs import DECLARE, WholeCost
from symrt.storage.buffers import ROW_SPARSE


def whole_table_updates(graph: Graph, plan: StepPlan, readers: Mapping[str, Origin | None]) -> Iterator[WholeCost]:
    """`readers` has, for the parameters of which a batch needs few rows, a use that reads those."""
    updates = [step for step in graph.instructions if step.op.name in ("_update", "_sum_and_update")]
    lazy = {step.origin.name for step in updates if getattr(step.attrs, "updating", step.attrs).lazy}
    for one in plan.trained:
        name, kind, rule = one.name, one.method.optimizer, one.method.rule
        if name in lazy:
            continue
        if one.stype == ROW_SPARSE and rule is not None:
            user, cause = name, f"{kind} will rewrite all of {name!r}, though its gradient is row_sparse"
            cure = "declare it with stype='row_sparse'" if rule.lazy_needs_sparse_weight else "give lazy_update=True"
        elif one.stype != ROW_SPARSE and (reader := readers.get(name)):
            user, cure = reader.name, DECLARE.format(name)
            cause = f"{reader} reads few rows of {name!r}, but its gradient is dense and {kind} moves them all"
        else:
            continue
        size = math.prod(one.weight.shape) * one.weight.dtype.itemsize
        yield WholeCost(user, name, size, cause, f"to update only the batch's rows, {cure}")
