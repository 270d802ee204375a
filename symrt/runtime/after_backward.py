"""Runs the instructions of a training graph that follow the backward pass."""

from __future__ import annotations

import copy
import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Protocol

from symrt.graph.training import StepPlan, TrainingGraph
from symrt.graph.typed import ADD, OFFER, START, SUM, UPDATE, Instruction
from symrt.ops.core.elastic import SizeValues
from symrt.ops.core.sizes import dimensions_in
from symrt.runtime.compiling import is_hot_in_a_module
from symrt.runtime.linking import LinkContext, Linked, WholeTables, complete_buffers
from symrt.runtime.replay import Pass

_PHASES = (SUM, START, ADD, OFFER, UPDATE)


class BackwardProgram(Protocol):
    """What these instructions need of the program that they follow."""

    sizes: SizeValues
    sizes_at_backward: Any
    has_run: bool
    linked: Linked


class AfterBackward:
    """They are linked apart from forward and backward, which therefore keep their results when a setting changes.

    `plan` and `whole` are what the graph was made from, for whoever needs to know if it still suits.
    """

    def __init__(self, graph: TrainingGraph, plan: StepPlan | None = None, whole: Any = None) -> None:
        self.graph, self.plan, self.whole = graph, plan, whole
        updates = [step for step in graph.instructions if step.origin.step == UPDATE and not step.op.opaque]
        changed = [step.inputs[i] for step in updates for i in step.op.mutated_inputs(step.attrs)]
        self._tables = WholeTables(graph.buffers[tensor] for tensor in changed)
        self._links: dict[float, Mapping[str, Linked]] = {}  # by the program's `compiles_from`, then by phase

    def pass_for(self, program: BackwardProgram, phases: tuple[str, ...]) -> Pass:
        """To run at once, under the lock of the program's Module. It sees the batch as backward last left it."""
        if self._tables.watched and self._tables.have_moved():
            self._links.clear()
            self._tables.choose()
        context = program.linked.context
        if context.compiles_from not in self._links:
            self._links[context.compiles_from] = self._link(replace(context, whole=self._tables.whole))
        steps, then = self._links[context.compiles_from][phases[0]].passes[phases], program.sizes_at_backward
        if program.sizes.values == then or then is None or phases == (UPDATE,):  # which reads nothing of the batch
            return steps
        late = copy.copy(steps)
        late.run, late.is_one_call = functools.partial(_run_with_sizes, then, program, steps), False  # type: ignore[method-assign]
        return late

    def in_order(self, program: BackwardProgram) -> list[Linked]:
        """Newly linked, for someone who describes or times the tasks."""
        return list(dict.fromkeys(self._link(replace(program.linked.context, whole=self._tables.whole)).values()))

    def _link(self, context: LinkContext) -> Mapping[str, Linked]:
        steps = [step for step in self.graph.instructions if step.origin.step]
        if self.plan is None or self.plan.exchange is None:
            return dict.fromkeys(_PHASES, self._linked(steps, context))
        # Every rank must round its copies alike, and one with no batch updates too. So nothing of a batch counts here.
        updates = [step for step in steps if step.origin.step == UPDATE]
        is_hot = is_hot_in_a_module(math.prod((one.table or one.weight).shape) for one in self.plan.trained)
        sizes = SizeValues(dimensions_in([tensor.shape for step in updates for tensor in step.outputs]))
        of_update = self._linked(updates, replace(context, sizes=sizes, compiles_from=0 if is_hot else math.inf))
        of_batch = self._linked([step for step in steps if step.origin.step != UPDATE], context)
        return dict.fromkeys(_PHASES, of_batch) | {UPDATE: of_update}

    def _linked(self, steps: Sequence[Instruction], context: LinkContext) -> Linked:
        with context.device.current():
            buffers = complete_buffers(steps, self.graph.buffers, context.sizes, context.device)
            return Linked([context.task(step, buffers) for step in steps], context)


def _run_with_sizes(then: Any, program: BackwardProgram, steps: Pass) -> None:
    """Another batch has gone forward since backward. Until its sizes are back, it cannot go backward."""
    values = program.sizes.values
    now, had_run, program.has_run = values[:], program.has_run, False
    try:
        memoryview(values)[:] = then
        steps.run()
    finally:
        memoryview(values)[:] = now
        program.has_run = had_run
