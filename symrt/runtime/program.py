"""A bound symbol: a flat list of steps for each pass, which are replayed."""

from __future__ import annotations

import functools
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import cast

from symrt.graph.passes import compile_graph
from symrt.graph.symbolic import Entry, Node
from symrt.graph.translate import translate
from symrt.graph.typed import Graph, Instruction, Origin, Tensor, located
from symrt.ops.core.kernel import Mode, Step
from symrt.runtime.delivery import Request, delivery_step, plan_delivery
from symrt.runtime.explain import Explanation, explain
from symrt.runtime.factoring import factorable, factoring_step
from symrt.runtime.fallback import enforce, find_densifications
from symrt.runtime.heads import Heads
from symrt.runtime.isolation import isolate
from symrt.runtime.memory import plan_buffers
from symrt.runtime.tasks import Task, bind_tasks, find_constants, offer_sorts_early
from symrt.storage.buffers import DENSE, Buffer, Dense, allocate
from symrt.storage.device import Device
from symrt.storage.errors import MXNetError
from symrt.storage.grouping import Grouping

__all__ = ["Program", "Request"]

_TIMED_RUNS = 5


class Program:
    def __init__(
        self,
        heads: Sequence[Entry],
        variables: Mapping[Node, Buffer],
        requests: Mapping[Node, Request],
        device: Device,
        fallback: str = "warn",
    ) -> None:
        self.device, self._mode, self._has_run = device, Mode(), False
        _check_buffers(variables, requests, device)
        graph, tensors = translate(heads, variables)
        self._graph, self._nodes = graph, {e.node: t for e, t in tensors.items() if e.node.op and not e.number}
        wanted = {tensors[Entry(node)]: node for node in requests}
        names = {tensor: node.name for tensor, node in wanted.items()}
        compile_graph(graph, names, lambda: _convert_gradients(graph, wanted, requests))
        isolate(graph, heads)
        self.densifications = find_densifications(graph)
        enforce(fallback, self.densifications)

        self.gradients: dict[Node, Buffer] = {
            node: requests[node].buffer or allocate(graph.gradients.get(t, t).stype, t.shape, t.dtype, device)
            for t, node in wanted.items()
        }
        targets = {t: (node.name, requests[node].req, self.gradients[node]) for t, node in wanted.items()}
        self._delivery = plan_delivery(graph, targets, variables.values())
        self._heads = Heads(graph, [head.node.name for head in heads], self.gradients.values(), device)

        given = {tensors[Entry(node)]: buffer for node, buffer in variables.items() if Entry(node) in tensors}
        given |= self._heads.buffers | self._delivery.placed
        constants = find_constants(graph)
        for base in (tensor.base for tensor in (*graph.outputs, *constants)):
            if base not in given:
                given[base] = allocate(base.stype, base.shape, base.dtype, device)
        self._buffers = plan_buffers(graph, given, device)
        self._heads.adopt_views(self._buffers)
        self.outputs = [self._buffers[tensor] for tensor in graph.outputs]
        with device.current():
            self._tasks = bind_tasks(graph, self._buffers, constants, self._delivery.accumulated, device, self._mode)
            self._tasks += self._bind_deliveries()
        self._factored = False
        self._list_steps(self._tasks)
        states = graph.overwritten() | set(graph.state_updates)
        self._sources = heads, variables, requests, {node for node in variables if tensors.get(Entry(node)) in states}

    def _bind_deliveries(self) -> list[Task]:
        tasks = []
        for origin, gradient, target, req in self._delivery.steps:
            step = delivery_step(self._buffers[gradient] if gradient else None, target, req)
            tasks.append(Task(step, origin, req if gradient else "zero", target))
        for state, value in self._graph.state_updates.items():
            step = functools.partial(self._store_state, self._buffers[state], self._buffers[value])
            origin = value.producer.origin if value.producer else Origin("", "")
            tasks.append(Task(step, replace(origin, backward=True), "store state", state))
        return tasks

    def _store_state(self, state: Buffer, value: Buffer) -> None:
        if self._mode.training:
            state.assign(value)

    def _list_steps(self, tasks: list[Task]) -> None:
        self._active = tasks
        offer_sorts_early(tasks)
        self._forward = [task.step for task in tasks if task.step and not task.origin.backward]
        self._backward = [task.step for task in tasks if task.step and task.origin.backward]

    @property
    def factor_gradients(self) -> bool:
        """Whether backward may leave row_sparse gradients as `Factors`. Whoever reads one still gets it whole."""
        return self._factored

    @factor_gradients.setter
    def factor_gradients(self, value: bool) -> None:
        if value == self._factored or self.device.kind != "cpu":
            return
        scatters, skipped = factorable(self._graph, self._delivery.placed) if value else (set(), set())
        self._factored, tasks = value, []
        for task in self._tasks:
            if task.instruction in scatters:
                step = factoring_step(cast(Instruction, task.instruction), self._buffers)
                tasks.append(replace(task, step=step, kernel="left factored for the update"))
            elif task.instruction not in skipped:
                tasks.append(task)
        self._list_steps(tasks)

    def _replay(self, steps: list[Step]) -> None:
        step = None
        try:
            with self.device.current():
                for step in steps:
                    step()
        except MXNetError as error:
            origin = next((task.origin for task in self._active if step and task.step is step), None)
            raise (error if origin is None else located(error, origin)) from error.__cause__

    def forward(self, training: bool) -> None:
        self._mode.training, self._has_run = training, False
        self._replay(self._forward)
        self._has_run = True

    def backward(self, heads: Sequence[Buffer] | None = None) -> None:
        if not self._has_run:
            raise MXNetError("backward needs a completed forward pass first")
        if heads or self._heads.needed:
            self._heads.feed(heads or ())
        self._replay(self._backward)

    def explain(self, timed: bool = False) -> Explanation:
        """With `timed`, a twin of this program runs on the bound data, so that nothing here changes."""
        seconds = self._twin()._time_steps() if timed else [None] * len(self._active)
        return explain(self._active, seconds, self._nodes, self.densifications)

    def _twin(self) -> Program:
        heads, variables, requests, states = self._sources
        variables = {node: buffer.copy() if node in states else buffer for node, buffer in variables.items()}
        requests = {node: Request(req, buffer and buffer.copy()) for node, (req, buffer) in requests.items()}
        twin = Program(heads, variables, requests, self.device, "allow")
        twin.factor_gradients = self._factored
        return twin

    def _time_steps(self) -> list[float | None]:
        """Each task's shortest time in a training step on a new batch, with the outputs as head gradients."""
        seconds: dict[Task, float] = {}
        with self.device.current(), self.device.apart_from_the_generator():
            self.forward(training=True)
            self._heads.feed([output.copy() for output in self.outputs])
            for _ in range(_TIMED_RUNS):
                for task in self._active:
                    if task.step is None:
                        continue
                    if isinstance(result := self._buffers.get(cast(Tensor, task.result)), Grouping):
                        result.source = None
                    start = time.perf_counter()
                    task.step()
                    self.device.synchronize()
                    seconds[task] = min(time.perf_counter() - start, seconds.get(task, float("inf")))
        return [seconds.get(task) for task in self._active]


def _check_buffers(variables: Mapping[Node, Buffer], requests: Mapping[Node, Request], device: Device) -> None:
    gradients = {node: request.buffer for node, request in requests.items() if request.buffer}
    for noun, buffers in (("array", variables), ("gradient array", gradients)):
        for node, buffer in buffers.items():
            if buffer.device is not device:
                raise MXNetError(f"the {noun} of {node.name!r} is on {buffer.device}, but the executor is on {device}")
    for node, buffer in gradients.items():
        if node in variables and buffer.shape != variables[node].shape:
            raise MXNetError(
                f"the gradient array of {node.name!r} has shape {buffer.shape}, "
                f"but the argument has shape {variables[node].shape}"
            )


def _convert_gradients(graph: Graph, wanted: Mapping[Tensor, Node], requests: Mapping[Node, Request]) -> None:
    """A gradient takes the dtype of the buffer that the user gave. A dense one is written densely from the start."""
    for variable, gradient in graph.gradients.items():
        req, buffer = requests[wanted[variable]]
        graph.origin = Origin(wanted[variable].name, "variable", backward=True)
        if buffer and buffer.dtype != gradient.dtype:
            gradient = cast(Tensor, graph.apply("_convert", gradient, dtype=buffer.dtype))
        if req == "write" and isinstance(buffer, Dense):
            gradient = cast(Tensor, graph.store_as(gradient, DENSE))
        graph.gradients[variable] = gradient
