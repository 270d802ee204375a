"""Where a step happens: keeps each context's training graph up to date, and runs its phases when they are due."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from symrt.frontend.ndarray import NDArray
from symrt.graph.symbolic import Node
from symrt.graph.training import StepPlan, Trained, add_training_step
from symrt.graph.typed import ADD, START, SUM, UPDATE, Origin
from symrt.graph.whole_costs import WholeCost
from symrt.ops.core.evaluate import working_dtype
from symrt.ops.internal.backlog import Backlog
from symrt.ops.internal.exchange import Exchange
from symrt.runtime.after_backward import AfterBackward
from symrt.runtime.explain import Explanation, explain
from symrt.runtime.fallback import enforce
from symrt.runtime.program import Program
from symrt.runtime.replay import Pass
from symrt.storage.buffers import DENSE, ROW_SPARSE, Buffer, RowSparse, allocate
from symrt.storage.errors import MXNetMemoryError
from symrt.training.module.backlogs import Backlogs, is_small
from symrt.training.module.executor_group import ExecutorGroup
from symrt.training.module.interrupts import uninterrupted
from symrt.training.module.padding_rows import padding_rows
from symrt.training.optimizers.base import Index
from symrt.training.optimizers.bound import BoundOptimizer
from symrt.training.optimizers.updater import Updater
from symrt.training.optimizers.whole_tables import obstacle, whole_table_updates


class _Totals(NamedTuple):
    """What the host knows of a step's totals."""

    collected: int
    memories: Mapping[RowSparse, Any]


class TrainingStep:
    """A step has `accumulate` batches. If it has several, or several contexts, their gradients meet in `totals`."""

    _exchange: Exchange | None = None
    _gone_back_to: _Totals  # the latest, or else those before the batch that is being added

    def __init__(
        self,
        group: ExecutorGroup,
        updater: Updater,
        indices: Mapping[str, Index],
        max_norm: float | None,
        accumulate: int,
        lock: AbstractContextManager[Any],
    ) -> None:
        self._group, self._indices, self._max_norm, self._accumulate = group, indices, max_norm, accumulate
        self._weights = {name: own_rows(group.copies[name][0]) for name in group.trained}
        self._optimizer = BoundOptimizer(updater, {indices[name]: one for name, one in self._weights.items()})
        self._plan: StepPlan | None = None
        self._backlogs = Backlogs(lock)
        self._has_totals = accumulate > 1 or len(group.contexts) > 1
        self.totals = {name: self._new_total(node) for name, node in group.trained.items() if self._has_totals}
        self.collected = 0  # batches in the totals

    def _new_total(self, node: Node) -> Buffer:
        like, gradients = self._group.copies[node.name][0]._buffer, self._group.gradients[0]
        dtype = working_dtype(like.dtype) if like.dtype.kind == "f" else like.dtype
        return allocate(
            gradients.stypes[node] if node in gradients.fixed else ROW_SPARSE, like.shape, dtype, like.device
        )

    # Running

    def update(self) -> None:
        """Use the gradients of the latest backward pass."""
        if self._has_totals:
            uninterrupted(self._collect)
        else:
            self._step((SUM, UPDATE))

    def _collect(self) -> None:
        if self.collected >= self._accumulate:  # their step found no memory
            self.flush()
        contexts = range(len(self._group.contexts))
        own = ADD if self.collected else START
        if len(contexts) == 1:
            self._run(0, (SUM, own))
        else:
            for place in contexts:  # all are checked before any is added
                self._run(place, (SUM,))
            for context in self._group.contexts:
                context._device.synchronize()
            for place in contexts:
                self._run(place, (ADD if place else own,))
        self.collected += 1
        if self.collected >= self._accumulate:
            self.flush()

    def flush(self) -> None:
        """Take a step with the batches collected so far, if there are any."""
        collected, self.collected = self.collected, 0
        try:
            if collected:
                self._step((UPDATE,))
        except MXNetMemoryError:  # a GPU allocates before it changes anything
            self.collected = collected
            raise

    def _step(self, phases: tuple[str, ...]) -> None:
        """The last of the `phases` is UPDATE."""
        program, steps = self._prepare(0, phases)
        if self._backlogs.are_in_play:
            step = functools.partial(self._optimizer.step, program, steps)
            uninterrupted(self._backlogs.around, program.graph, self._group.fallback, step)
        # Holding Ctrl-C back takes two system calls, which would slow a small step.
        elif steps.is_one_call and self._optimizer.has_constant_rates:
            self._optimizer.step(program, steps)
        else:
            uninterrupted(self._optimizer.step, program, steps)

    def _run(self, place: int, phases: tuple[str, ...]) -> None:
        """A GPU adds no batch from a refused one on. When the host learns that, it goes back to the totals before."""
        program, steps = self._prepare(place, phases)
        if not steps.counts_skips:
            steps.run()
            return
        device, faults = program.device, program.device.faults_raised
        memories = {total: total.memory_in_use() for total in self.totals.values() if isinstance(total, RowSparse)}
        before = self._gone_back_to = _Totals(self.collected, memories)
        try:
            steps.run()
        finally:
            if device.faults_raised != faults:  # the pass has been undone since, and an earlier batch may be the first
                self._go_back(self._gone_back_to)
        device.if_skipped(functools.partial(self._go_back, before))

    def _go_back(self, totals: _Totals) -> None:
        self.collected, self._gone_back_to = totals.collected, totals
        for total, memory in totals.memories.items():
            total.use_memory(memory)

    # The graphs

    def _prepare(self, place: int, phases: tuple[str, ...]) -> tuple[Program, Pass]:
        """A context's program, and some phases of its step for the optimizer and the gradients as they are now."""
        have_moved = self._backlogs.changes != Backlog.changes and self._backlogs.have_changed()
        if self._optimizer.have_methods_changed() or self._plan is None or have_moved:
            self._replan()
        gradients = self._group.gradients[place]
        whole = gradients.whole()
        program = gradients.program or self._group.replicas[place].program
        step = program.step
        if step is None or step.plan is not self._plan or step.whole is not whole:
            step = program.step = self._make_step(program, whole, not place, gradients.program is not None)
        return program, step.pass_for(program, phases)

    def _make_step(
        self, program: Program, whole: Mapping[Node, Buffer], is_first: bool = True, has_losses: bool = True
    ) -> AfterBackward:
        assert self._plan is not None
        graph, gradients = program.after_backward(whole)
        if not has_losses:
            graph.losses = {}
        add_training_step(graph, gradients, self._plan, is_first)
        return AfterBackward(graph, self._plan, whole)

    def _replan(self) -> None:
        self._plan = None  # in case this fails
        group, padding, trained = self._group, padding_rows(self._group.symbol._heads), []
        for name, node in group.trained.items():
            first, *others = (array._buffer for array in group.copies[name])
            table, stype, row = first.table, group.gradients[0].stypes[node], padding.get(node)
            if table is not None and not table.placement.is_here:
                others, (place, holder) = [], divmod(row or 0, table.placement.size)
                row = place if row is not None and holder == table.placement.rank else None
            elif self._exchange is not None:
                stype = DENSE  # as the sum over the ranks is
            method, weight = self._optimizer.method(self._indices[name], node.sparse_grad), self._weights[name]._buffer
            trained.append(Trained(name, weight, stype, method, table, others, self.totals.get(name), row))
        self._plan = StepPlan(self._backlogs.give(trained, self._readers()), self._max_norm, self._exchange)

    def _readers(self) -> dict[str, Origin | None]:
        return {node.name: one.reader for node, one in self._group.replicas[0].program.compact_gradients.items()}

    # What it does, and costs

    def explain(self, timed: bool) -> Explanation:
        """For the latest batch on the first context."""
        costs, make_step = self._whole_costs(), functools.partial(self._make_step, whole=self._group.gradients[0].shown)
        return explain(self._group.execs[0].program, timed, make_step, costs)

    def report_whole_costs(self) -> None:
        """Apply the fallback policy. Only 'strict' minds a cost that the user chose, by turning laziness off."""
        policy, costs = self._group.fallback, self._whole_costs()
        enforce(policy, (), [cost for cost in costs if policy == "strict" or not self._is_chosen(cost.table)])

    def _is_chosen(self, name: str) -> bool:
        is_sparse = self._group.gradients[0].stypes[self._group.trained[name]] == ROW_SPARSE
        return is_sparse and self._optimizer.updater.optimizer._serving(self._indices[name])._is_lazy_by_default

    def _whole_costs(self) -> list[WholeCost]:
        if self._optimizer.have_methods_changed() or self._plan is None or self._backlogs.have_changed():
            self._replan()
        program, shown = self._group.replicas[0].program, self._group.gradients[0].shown
        step = self._make_step(program, shown)
        program.step = program.step or step
        assert step.plan is not None
        costly = [one for one in step.plan.trained if obstacle(one) or not is_small(one)]
        return [*whole_table_updates(step.graph, costly, self._readers()), *self._backlogs.whole_costs(step.graph)]


def own_rows(parameter: NDArray) -> NDArray:
    """What this process holds of a parameter, and its optimizer updates."""
    table = parameter._buffer.table
    return parameter if table is None or table.placement.is_here else NDArray._wrap(table.rows)
