"""How a program reads the tables whose rows may be behind."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from symrt.graph.passes.growing import lookups
from symrt.graph.typed import Graph, Instruction, Tensor
from symrt.ops.internal.backlog import Backlog
from symrt.ops.internal.catch_up import CATCH_UP
from symrt.runtime.linking import LinkContext
from symrt.runtime.tasks import Task, bind_task
from symrt.storage.buffers import Buffer


class Readings:
    """A table that a program only looks up is caught up row by row. Any other is settled before the program runs.

    `arrays` has the array that each variable is, or whose slots it is. Without `by_rows`, all are settled.
    """

    def __init__(self, graph: Graph, arrays: Mapping[Tensor, Buffer], by_rows: bool) -> None:
        self.backlogs: dict[Tensor, Backlog] = {tensor: one.backlog for tensor, one in arrays.items() if one.backlog}
        whole = _read_whole(graph) if by_rows and self.backlogs else set(self.backlogs)
        self.settled = [backlog for tensor, backlog in self.backlogs.items() if tensor in whole]
        self.unguarded: dict[Tensor, Any] = {one: arrays[one].unguarded for one in self.backlogs if one not in whole}

    def tasks_before(
        self, steps: Sequence[Instruction], buffers: Mapping[Tensor, Buffer], context: LinkContext
    ) -> dict[Instruction, list[Task]]:
        """For the lookups among `steps`, the tasks that bring their rows up to date."""
        found: dict[Instruction, list[Task]] = {}
        seen = set()
        for step in steps:
            for table_place, ids_place in lookups(step):
                table, ids = step.inputs[table_place], step.inputs[ids_place]
                if table not in self.unguarded or (key := (table, ids.base, step.origin.phase)) in seen:
                    continue
                seen.add(key)
                backlog = self.backlogs[table]
                inputs = [buffers[ids], *backlog.ledger, *backlog.memories]
                task = bind_task(
                    context.call(CATCH_UP, CATCH_UP.parse(backlog.attrs), inputs, ()), step.origin, step.origin.phase
                )
                found.setdefault(step, []).append(task)
        return found


def _read_whole(graph: Graph) -> set[Tensor]:
    """The tensors that are results, or have any use but as a lookup's table."""
    whole = set(graph.results())
    for step in graph.instructions:
        tables = {place for place, _ in lookups(step)}
        whole.update(tensor for place, tensor in enumerate(step.inputs) if place not in tables)
    return whole
