"""Links a program's forward and backward passes, and links them again when the kernels no longer suit."""

from __future__ import annotations

import functools
import math
from collections.abc import Collection, Mapping
from dataclasses import replace

from symrt.graph.typed import BACKWARD, Graph, Instruction, Origin, Tensor
from symrt.ops.core.elastic import view
from symrt.ops.core.kernel import USE_TUNED, Mode, Plan, Planned, as_one_step
from symrt.ops.core.record import OPERATORS
from symrt.ops.cpu.waiting import Awaited
from symrt.ops.internal.backlog import Backlog
from symrt.ops.internal.csr import LendParts
from symrt.ops.internal.totals import storing
from symrt.runtime.behind import Readings
from symrt.runtime.compiling import Compiling
from symrt.runtime.delivery import Delivery
from symrt.runtime.linking import LinkContext, Linked, WholeTables, complete_buffers
from symrt.runtime.padding import may_pad_entries
from symrt.runtime.tasks import AHEAD, ROUTE, Task, Version, bind_task, find_constants, find_steady
from symrt.storage.buffers import DENSE, ROW_SPARSE, Buffer


class Linker:
    """`given` has the buffers of the variables, and `routing` the instructions of the phase ROUTE.

    `arrays` are those of `Readings`.
    """

    def __init__(
        self,
        graph: Graph,
        given: Mapping[Tensor, Buffer],
        delivery: Delivery,
        routing: Collection[Instruction],
        context: LinkContext,
        compiling: Compiling,
        tables: WholeTables,
        arrays: Mapping[Tensor, Buffer],
        is_module: bool,
    ) -> None:
        self._graph, self._delivery, self._routing = graph, delivery, routing
        self._context, self._compiling, self._tables = context, compiling, tables
        self._arrays, self._is_module, self.backlogs_seen = arrays, is_module, Backlog.changes
        self._readings = Readings(graph, arrays, is_module)
        self.settled = self._readings.settled  # the backlogs to settle before each pass
        self._constants = find_constants(graph)
        self.lasting = {**given, **delivery.placed}  # these stay the same in every link, and are never reused
        deferred = [t for step in graph.instructions if step.origin.step for t in (*step.inputs, *step.outputs)]
        for tensor in (*graph.results(), *self._constants, *deferred):
            if (base := tensor.base) not in self.lasting:
                self.lasting[base] = context.new_buffer(base, zeroed=base in graph.outputs)
            if tensor not in self.lasting:
                self.lasting[tensor] = view(self.lasting[base], tensor.shape)
        self._links: dict[float, Linked] = {}  # by their `compiles_from`
        self._awaited: Awaited | None = None  # the kernels of `latest`, while references stand in for them
        self._stand_in: Linked | None = None
        self.latest = self._choose()
        self.may_change = bool(tables.watched or self._awaited) or not compiling.is_settled

    def current(self) -> Linked:
        """For the forward pass that is about to run."""
        tables, compiling = self._tables, self._compiling
        if tables.watched and tables.have_moved():
            self._links.clear()
            tables.choose()
        if not compiling.is_settled:
            compiling.review()
        if self._links.get(compiling.threshold) is not self.latest:
            self.latest = self._choose()
        if self._awaited and not self._awaited.are_due(compiling.seconds_on_references(self.lasting)):
            self._stand_in = self._stand_in or self._link(replace(self.latest.context, compiles_from=math.inf))
            return self._stand_in
        self._awaited = self._stand_in = None
        return self.latest

    def follow_backlogs(self, may_link: bool) -> None:
        """After some backlog has begun or ended. Unless it `may_link` again, the new ones are settled for each pass."""
        changes, readings = Backlog.changes, Readings(self._graph, self._arrays, self._is_module)
        if readings.backlogs == self._readings.backlogs:
            self.settled = readings.settled
        elif may_link or any(self._arrays[one].stype == ROW_SPARSE for one in self._readings.unguarded):
            self._readings, self.settled = readings, readings.settled
            self._links.clear()
            self._tables.start()
            self.latest = self._choose()
            self.may_change |= bool(self._tables.watched or self._awaited)
        else:
            self.settled = list(readings.backlogs.values())
        self.backlogs_seen = changes

    def settle_all(self) -> None:
        for array in self._arrays.values():
            if array.backlog:
                array.backlog.settle()

    def _choose(self) -> Linked:
        threshold = self._compiling.threshold
        if self._compiling.is_settled:
            self._links.clear()
        if threshold not in self._links:
            self._links[threshold] = self._link(
                replace(self._context, compiles_from=threshold, whole=self._tables.whole)
            )
            self._awaited, self._stand_in = self._compiling.ask_for(self._links[threshold].tasks), None
        # Another link may have overwritten what this one keeps of a CSR matrix.
        for task in self._links[threshold].tasks:
            if task.steps and isinstance(task.steps[0], LendParts):
                task.steps[0].forget()
        return self._links[threshold]

    def _link(self, context: LinkContext) -> Linked:
        steps = [step for step in self._graph.instructions if not step.origin.step]
        buffers = complete_buffers(steps, self.lasting | self._readings.unguarded, context.sizes, context.device)
        with context.device.current():
            tasks = self._bind_instructions(steps, buffers, context)
            return Linked(tasks + self._bind_deliveries(buffers, context), context)

    def _bind_instructions(
        self, steps: list[Instruction], buffers: Mapping[Tensor, Buffer], context: LinkContext
    ) -> list[Task]:
        """Constants are computed here, once."""
        graph, tasks = self._graph, dict[Instruction, Task]()
        steady = find_steady(graph, self._constants)
        late: set[Tensor] = set()  # what only the backward pass computes
        finds_on_device = all(one.index.is_on_device for one in buffers.values() if one.index is not None)
        pads = context.device.kind == "gpu" and USE_TUNED.get() and may_pad_entries(graph, finds_on_device)
        for step in steps:
            out, origin = step.output, step.origin
            if step.op.view or out in self._constants:
                if not step.op.view:
                    as_one_step(replace(context, compiles_from=math.inf).task(step, buffers).steps, context.sizes)()
                tasks[step] = Task(origin, origin.phase, "view" if step.op.view else "constant", out, instruction=step)
                continue
            tasks[step] = task = context.task(step, buffers, out in self._delivery.accumulated)
            if pads and task.call and step.op.name == "_csr_parts":
                from symrt.ops.cuda.copies import PadParts

                task.kernel, task.steps = "csr_parts (padded copy)", [PadParts(task.call)]
            if step in steady:
                parts, place = steady[step]
                task.reruns_on = Version(tasks[parts].steps[0].versions, place)  # type: ignore[union-attr]
                # A compact gradient is made from what backward wrote, which the next forward pass must leave alone.
                if origin.backward and not graph.row_gradients and not late & {t.base for t in step.inputs}:
                    task.phase = AHEAD
            if task.phase == BACKWARD:
                late.update(step.outputs)
        for step in self._routing:
            tasks[step].phase = ROUTE
        before = self._readings.tasks_before(steps, buffers, context)
        return [one for step, task in tasks.items() for one in (*before.get(step, ()), task)]

    def _bind_deliveries(self, buffers: Mapping[Tensor, Buffer], context: LinkContext) -> list[Task]:
        tasks = []
        for origin, gradient, target, req in self._delivery.steps:
            sources = [buffers[gradient]] if gradient else []
            if sources and req == "write" and sources[0].stype == target.stype == DENSE:
                copy = OPERATORS["cast_storage"]
                call = context.call(copy, copy.parse({"stype": DENSE}), sources, [target])
                tasks.append(bind_task(call, origin, BACKWARD))
                continue
            step = storing(sources[0], target, req == "add", context.sizes) if sources else target.clear
            tasks.append(Task(origin, BACKWARD, req if gradient else "zero", target, [step], sources, [target]))
            tasks[-1].is_queued = context.device.kind == "gpu" and all(one.stype == DENSE for one in (*sources, target))
        for state, value in self._graph.state_updates.items():
            step = Planned(functools.partial(_plan_storing, context.mode, buffers[state], buffers[value]))
            origin = replace(value.producer.origin if value.producer else Origin("", ""), backward=True)
            tasks.append(Task(origin, BACKWARD, "store state", state, [step], [buffers[value]], [buffers[state]]))
            tasks[-1].is_queued = context.device.kind == "gpu" and state.stype == value.stype == DENSE
        return tasks


def _plan_storing(mode: Mode, state: Buffer, value: Buffer) -> Plan:
    steps = [functools.partial(state.assign, value)] if mode.training else []
    return Plan(mode.training, lambda: steps)
