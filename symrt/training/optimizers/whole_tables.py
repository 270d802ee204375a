"""Finds the updates that rewrite a whole table, though a batch reads few of its rows, and says why they must."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from symrt.graph.training import Trained
from symrt.graph.typed import Graph, Origin
from symrt.graph.whole_costs import DECLARE, WholeCost
from symrt.ops.core.catch_up import MOST_ERROR
from symrt.storage.buffers import ROW_SPARSE
from symrt.storage.dtypes import FLOAT32, FLOAT64
from symrt.storage.guarded import can_guard


class Obstacle(NamedTuple):
    cause: str
    cure: str = ""  # that keeps the dense result, if there is one


def obstacle(one: Trained) -> Obstacle | None:
    """Why a table's rows cannot wait until they are read, and then catch up."""
    method = one.method
    if method.rule is None:
        return Obstacle("it is written in Python")
    if (form := method.rule.catch_up) is None:
        return Obstacle("its steps without a gradient have no closed form")
    if method.decays and not form.takes_decay:
        cause = "it adds the decay to the gradient, which leaves its steps no closed form"
        return Obstacle(cause, "use AdamW, or give the table wd_mult=0")
    if not form.error <= MOST_ERROR:
        cause = f"with these betas its closed form could be off by more than {MOST_ERROR:g}"
        return Obstacle(cause, "bring beta2 nearer to 1, or beta1 nearer to 0")
    if one.weight.dtype not in (FLOAT32, FLOAT64):
        return Obstacle(f"rows of {one.weight.dtype} cannot catch up later", "keep the table in float32")
    if one.copies:
        return Obstacle("the table has a copy on each context", "train on several ranks")
    arrays = one.weight, *method.states[: len(form.results) - 1]
    if not all(can_guard(array) and array.dtype == one.weight.dtype for array in arrays):
        return Obstacle("the table or a state is not an ordinary array of the module's own")
    return None


def nbytes_of(one: Trained) -> int:
    return math.prod(one.weight.shape) * one.weight.dtype.itemsize


def whole_table_updates(
    graph: Graph, trained: Iterable[Trained], readers: Mapping[str, Origin | None]
) -> Iterator[WholeCost]:
    """`readers` has, for the parameters of which a batch needs few rows, a use that reads those."""
    updates = [step for step in graph.instructions if step.op.name in ("_update", "_sum_and_update")]
    by_rows = {step.origin.name for step in updates if getattr(step.attrs, "updating", step.attrs).lazy}
    for one in trained:
        name, kind, rule, reader = one.name, one.method.optimizer, one.method.rule, readers.get(one.name)
        if name in by_rows or reader is None or (one.stype == ROW_SPARSE and rule is None):
            continue
        cure = DECLARE.format(name)
        if one.stype == ROW_SPARSE and rule is not None:
            cure = "declare it with stype='row_sparse'" if rule.lazy_needs_sparse_weight else "give lazy_update=True"
        found = obstacle(one)
        if found is None and one.backlog is not None:
            found = Obstacle("the whole gradient has been handed out", "read it with get_grads(copy=True)")
        found = found or Obstacle("another optimizer trains the table too", "share one optimizer")
        cause = f"{reader} reads few rows of {name!r}, but {kind} moves them all, because {found.cause}"
        cure = f"to leave the rows that a batch lacks as they are, which learns something else, {cure}"
        yield WholeCost(reader.name, name, nbytes_of(one), cause, f"{found.cure}. Or, {cure}" if found.cure else cure)
