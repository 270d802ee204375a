"""A bound symbol: a flat list of steps for each pass, which are replayed."""

from __future__ import annotations

import functools
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

from symrt.graph.passes import compile_graph
from symrt.graph.symbolic import Entry, Node
from symrt.graph.translate import translate
from symrt.graph.typed import Graph, Instruction, Origin, Tensor, located
from symrt.ops.compact import Height
from symrt.ops.kernel import Call, Mode, Step, bind_kernel
from symrt.ops.record import OPERATORS
from symrt.runtime.delivery import Request, delivery_step, memory_id, plan_delivery
from symrt.runtime.explain import Explanation, Row
from symrt.runtime.factoring import factorable, factoring_step
from symrt.runtime.fallback import enforce, find_densifications
from symrt.runtime.heights import CompactArrays, CompactStep
from symrt.runtime.memory import height_of, plan_buffers
from symrt.storage.buffers import DENSE, Buffer, Dense, allocate
from symrt.storage.device import Device
from symrt.storage.errors import MXNetError

__all__ = ["Program", "Request"]

_TIMED_RUNS = 5


@dataclass(eq=False, slots=True)
class _Task:
    """A step, and what there is to say about it."""

    step: Step | None
    origin: Origin
    kernel: str
    result: Tensor | Buffer
    instruction: Instruction | None = None


class _Head:
    """Where backward reads one output's gradient. A dense one is read in the caller's memory."""

    def __init__(self, tensor: Tensor, device: Device) -> None:
        self.own = allocate(tensor.stype, tensor.shape, tensor.dtype, device, zeroed=False)
        self.buffer = Dense(self.own.dense_array(), device) if tensor.stype == DENSE else self.own
        self.views: list[Dense] = []

    def feed(self, given: Buffer, can_borrow: bool) -> None:
        own, buffer = self.own, self.buffer
        is_alike = given.stype == own.stype == DENSE and (given.dtype, given.device) == (own.dtype, own.device)
        if not (can_borrow and is_alike):
            own.assign(given)
            given = own
        if isinstance(buffer, Dense) and buffer.array is not (array := given.dense_array()):
            for view in (buffer, *self.views):
                view.point_at(array.reshape(view.shape))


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
        _separate_outputs(graph, heads)
        self.densifications = find_densifications(graph)
        enforce(fallback, self.densifications)

        self.gradients: dict[Node, Buffer] = {
            node: requests[node].buffer or allocate(graph.gradients.get(t, t).stype, t.shape, t.dtype, device)
            for t, node in wanted.items()
        }
        targets = {t: (node.name, requests[node].req, self.gradients[node]) for t, node in wanted.items()}
        self._delivery = plan_delivery(graph, targets, variables.values())
        self._written = set(map(memory_id, self.gradients.values()))
        read = graph.readers()
        self._heads = {i: _Head(tensor, device) for i, tensor in enumerate(graph.heads) if tensor in read}
        self._output_names = [head.node.name for head in heads]

        given = {tensors[Entry(node)]: buffer for node, buffer in variables.items() if Entry(node) in tensors}
        given |= {graph.heads[i]: head.buffer for i, head in self._heads.items()} | self._delivery.placed
        for base in (output.base for output in graph.outputs):
            if base not in given:
                given[base] = allocate(base.stype, base.shape, base.dtype, device)
        self._buffers = plan_buffers(graph, given, device)
        self.outputs = [self._buffers[tensor] for tensor in graph.outputs]
        with device.current():
            self._tasks = self._bind_instructions() + self._bind_deliveries()
        self._factored = False
        self._list_steps(self._tasks)

    def _bind_instructions(self) -> list[_Task]:
        tasks, buffers = [], self._buffers
        compact: dict[Height, CompactArrays] = {}
        head_of = {self._graph.heads[i]: head for i, head in self._heads.items()}
        for instruction in self._graph.instructions:
            op, attrs, out = instruction.op, instruction.attrs, instruction.output
            for tensor in instruction.outputs:
                if (height := height_of(tensor)) is not None:
                    compact[height].buffers[tensor] = cast(Dense, buffers[tensor])
            if op.view:
                if head := head_of.get(instruction.inputs[0]):
                    head_of[out] = head
                    head.views.append(cast(Dense, buffers[out]))
                tasks.append(_Task(None, instruction.origin, "view", out, instruction))
                continue
            inputs, outputs = ([buffers[t] for t in ts] for ts in (instruction.inputs, instruction.outputs))
            adds = out in self._delivery.accumulated
            call = Call(op, attrs, instruction.rule, inputs, outputs, self.device, self._mode, adds, replayed=True)
            heights = [h for h in map(height_of, (*instruction.inputs, *instruction.outputs)) if h is not None]
            try:
                kernel, step = ("", CompactStep(call, compact[heights[0]])) if heights else bind_kernel(call)
            except MXNetError as error:
                raise located(error, instruction.origin) from None
            if op.name == "_group" and attrs.height is not None:
                compact[attrs.height] = CompactArrays(outputs[0])
                step = functools.partial(_both, step, compact[attrs.height].resize)
            tasks.append(_Task(step, instruction.origin, kernel, out, instruction))
        return tasks

    def _bind_deliveries(self) -> list[_Task]:
        tasks = []
        for origin, gradient, target, req in self._delivery.steps:
            step = delivery_step(self._buffers[gradient] if gradient else None, target, req)
            tasks.append(_Task(step, origin, req if gradient else "zero", target))
        for state, value in self._graph.state_updates.items():
            step = functools.partial(self._store_state, self._buffers[state], self._buffers[value])
            origin = value.producer.origin if value.producer else Origin("", "")
            tasks.append(_Task(step, replace(origin, backward=True), "store state", state))
        return tasks

    def _store_state(self, state: Buffer, value: Buffer) -> None:
        if self._mode.training:
            state.assign(value)

    def _list_steps(self, tasks: list[_Task]) -> None:
        self._active = tasks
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
        scatters, skipped = map(set, factorable(self._graph, self._delivery.placed) if value else ((), ()))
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
        if self._heads or heads:
            self._feed_heads(heads or ())
        self._replay(self._backward)

    def _feed_heads(self, given: Sequence[Buffer]) -> None:
        if len(given) > len(self.outputs):
            raise MXNetError(f"there are {len(given)} head gradients for {len(self.outputs)} outputs")
        for i, head in self._heads.items():
            if i >= len(given) or given[i] is None:
                raise MXNetError(f"backward needs a head gradient for {self._output_names[i]!r}, which is not a loss")
            if given[i].shape != head.own.shape:
                what = f"the head gradient of {self._output_names[i]!r}"
                raise MXNetError(f"{what} has shape {given[i].shape}, but the output has shape {head.own.shape}")
            head.feed(given[i], memory_id(given[i]) not in self._written)

    def explain(self, timed: bool = False) -> Explanation:
        """With `timed`, the passes that have run are run again, step by step, and leave no trace."""
        seconds = self._time_steps() if timed else {}
        rows = [_row(task, seconds.get(task)) for task in self._active]
        listed = {name for row in rows if not row.backward for name in (row.node, *row.includes)}
        idle = [
            Row(False, node.name, node.op.name, t.shape, t.dtype.name, t.stype, "none", note="needs no work of its own")
            for node, t in self._nodes.items()
            if node.op and node.name not in listed
        ]
        forward = sum(not row.backward for row in rows)
        return Explanation(rows[:forward] + idle + rows[forward:], self.densifications)

    def _time_steps(self) -> dict[_Task, float]:
        if not self._has_run:
            raise MXNetError("timing needs a completed forward pass first, so that there is data to work on")
        graph, seconds = self._graph, {}
        states = [self._buffers[t] for t in (*graph.state_updates, *graph.overwritten())]
        # Random and foreign steps are not repeated: they would change what the last forward pass left.
        tasks = [
            t
            for t in self._active
            if t.step and not (t.instruction and not t.instruction.op.is_pure(t.instruction.attrs))
        ]
        saved = [(buffer, buffer.copy()) for buffer in (*self.gradients.values(), *states)]
        try:
            with self.device.current():
                for task in tasks * _TIMED_RUNS:
                    start = time.perf_counter()
                    cast(Step, task.step)()
                    self.device.synchronize()
                    seconds[task] = min(time.perf_counter() - start, seconds.get(task, float("inf")))
        finally:
            for buffer, content in saved:
                buffer.assign(content)
        return seconds


def _both(first: Step, second: Step) -> None:
    first()
    second()


def _row(task: _Task, seconds: float | None) -> Row:
    origin, result, instruction = task.origin, task.result, task.instruction
    kernel = task.step.kernel if isinstance(task.step, CompactStep) else task.kernel
    includes: Any = ()
    if instruction:
        includes = dict.fromkeys(other.name for other in instruction.absorbed if other.name != origin.name)
        kernel = f"{instruction.op.name.lstrip('_')} ({kernel})" if kernel != "view" else kernel
    note = "DENSE FALLBACK" if instruction and instruction.is_fallback else ""
    types = result.shape, result.dtype.name, result.stype
    return Row(origin.backward, origin.name, origin.operator, *types, kernel, tuple(includes), note, seconds)


def _check_buffers(variables: Mapping[Node, Buffer], requests: Mapping[Node, Request], device: Device) -> None:
    gradients = {node: request.buffer for node, request in requests.items() if request.buffer}
    for noun, buffers in (("array", variables), ("gradient array", gradients)):
        for node, buffer in buffers.items():
            if buffer.device is not device:
                raise MXNetError(f"the {noun} of {node.name!r} is on {buffer.device}, but the executor is on {device}")
    for node, buffer in gradients.items():
        if node in variables and (buffer.shape, buffer.dtype) != (variables[node].shape, variables[node].dtype):
            raise MXNetError(
                f"the gradient array of {node.name!r} is {buffer.dtype} of shape {buffer.shape}, "
                f"but the argument is {variables[node].dtype} of shape {variables[node].shape}"
            )


def _convert_gradients(graph: Graph, wanted: Mapping[Tensor, Node], requests: Mapping[Node, Request]) -> None:
    """A dense buffer that the user gave is written densely from the start."""
    for variable, gradient in graph.gradients.items():
        req, buffer = requests[wanted[variable]]
        if req == "write" and isinstance(buffer, Dense):
            graph.origin = Origin(wanted[variable].name, "variable", backward=True)
            graph.gradients[variable] = cast(Tensor, graph.store_as(gradient, DENSE))


def _separate_outputs(graph: Graph, heads: Sequence[Entry]) -> None:
    """An operator's output has memory of its own, even where the rewrites found it equal to something else."""
    owners: dict[Tensor, Entry] = {}
    backward = [instruction for instruction in graph.instructions if instruction.origin.backward]
    del graph.instructions[len(graph.instructions) - len(backward) :]
    op = OPERATORS["cast_storage"]
    for i, (head, tensor) in enumerate(zip(heads, graph.outputs)):
        if head.node.op and (tensor.base.producer is None or owners.setdefault(tensor.base, head) != head):
            graph.origin = Origin(head.node.name, head.node.op.name)
            (graph.outputs[i],) = graph.add(
                op, op.parse({"stype": tensor.stype}), [tensor], [tensor.shape], [tensor.dtype]
            )
    graph.instructions += backward
