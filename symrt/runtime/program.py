"""A bound symbol: its compiled graph, its buffers, and the passes that run it."""

from __future__ import annotations

import functools
import math
import threading
from collections.abc import Collection, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, NamedTuple, cast

from symrt.graph.entry_counts import explaining_counts
from symrt.graph.passes import Goal, compile_graph
from symrt.graph.symbolic import Entry, Node
from symrt.graph.translate import translate
from symrt.graph.typed import Graph, Origin, Tensor
from symrt.ops.core.builder import Value
from symrt.ops.core.elastic import Elastic, SizeValues, view
from symrt.ops.core.kernel import LARGE, Mode
from symrt.ops.core.record import OPERATORS
from symrt.ops.core.sizes import dimensions_in, estimate
from symrt.ops.growing.table import Table
from symrt.runtime.delivery import Request, delivery_step, plan_delivery
from symrt.runtime.fallback import find_densifications
from symrt.runtime.heads import Heads
from symrt.runtime.isolation import separate_outputs
from symrt.runtime.linking import Linked, Setting, WholeTables, bind_tasks, complete_buffers
from symrt.runtime.tasks import (
    AHEAD,
    BACKWARD,
    FORWARD,
    ROUTE,
    UPDATE,
    Task,
    bind_task,
    find_constants,
    find_routing,
    find_steady,
)
from symrt.storage.buffers import DENSE, ROW_SPARSE, Buffer, Dense, allocate
from symrt.storage.device import Device
from symrt.storage.errors import MXNetError

__all__ = ["CompactGradient", "Program", "Request"]

# Compiling a kernel takes as long as NumPy needs for some hundred million elements, so a program starts on the
# references unless it has an array this large. A Module's will run many times, and needs only one of LARGE elements.
HOT_FROM = ContextVar("hot_from", default=2**17)
_HOT_AFTER = 500  # forward passes
_MOST_FORMULAS = 24  # with more, the small ones are left to NumPy
_PREDICT, _FORWARD, _BACKWARD = (ROUTE, FORWARD), (ROUTE, FORWARD, AHEAD), (AHEAD, BACKWARD)
_BOTH = (*_FORWARD, BACKWARD)


class CompactGradient(NamedTuple):
    """A table's gradient as the distinct rows where it can be nonzero, and its values there. See `Program.sums`."""

    values: Buffer
    rows: Buffer
    stype: str  # that it has for whoever reads it
    reader: Origin | None  # a use that reads few of the table's rows, if no other needs them all


class Program:
    """`variables` has a buffer for each, or just a type, whose shape may hold symbols. `buffers` then has a new one.

    With `parameters`, it is a Module's program: those variables outlast a batch, and their gradients may stay compact.
    """

    def __init__(
        self,
        heads: Sequence[Entry],
        variables: Mapping[Node, Buffer | Value],
        requests: Mapping[Node, Request],
        device: Device,
        parameters: Collection[Node] | None = None,
    ) -> None:
        self.device, self.sources = device, (heads, variables, requests, parameters)
        _check_buffers(variables, requests, device)
        tables = _tables_among(variables, requests)
        remote = {
            n: Value(one.shape, one.dtype, one.declared) for n, one in tables.items() if not one.placement.is_here
        }
        with explaining_counts():
            self.graph, tensors = graph, _ = translate(heads, {**variables, **remote})
        self.nodes = {entry.node: t for entry, t in tensors.items() if entry.node.op and not entry.number}
        used = {node: tensors[Entry(node)] for node in variables if Entry(node) in tensors}
        wanted = {used[node]: node for node in requests}
        self._compile(used, wanted, requests, parameters, tables)
        separate_outputs(graph, heads)
        self.densifications = find_densifications(graph)
        self.changed = {node for node, t in used.items() if t in graph.overwritten() or t in graph.state_updates}

        symbols = dimensions_in([variable.shape for variable in variables.values() if isinstance(variable, Value)])
        self.sizes = SizeValues([*symbols, *(step.attrs.count for step in graph.instructions if step.op.counts)])
        for symbol in symbols:
            self.sizes[symbol] = symbol.estimate
        self.buffers = {n: v if isinstance(v, Buffer) else self._new(v, True) for n, v in variables.items()}
        self.gradients: dict[Node, Buffer] = {
            node: requests[node].buffer or self._new(self._gradient_type(node, t), True)
            for t, node in wanted.items()
            if t not in graph.row_gradients
        }
        targets = {used[node]: (node.name, requests[node].req, buffer) for node, buffer in self.gradients.items()}
        self._delivery = plan_delivery(graph, targets, self.buffers.values())
        self._heads = Heads(graph, [head.node.name for head in heads], self.gradients.values(), self.sizes, device)
        self._constants = find_constants(graph)
        fed = [tensor for node, tensor in used.items() if node not in (parameters or ())]
        self._routing = find_routing(graph, fed) if remote and device.kind == "cpu" else set()
        given = {tensor: self.buffers[node] for node, tensor in used.items()}
        self._lasting = self._lasting_buffers({**given, **self._outcome.slot_memory})
        self.outputs = [self._buffer(tensor) for tensor in graph.outputs]
        # They are dense, and keep their shapes while the inputs do, as the entries of a csr array would not.
        self.has_steady_outputs = all(output.stype == DENSE for output in self.outputs) and all(
            symbol.conditions is not None for symbol in dimensions_in([output.dims for output in self.outputs])
        )
        readers = self._outcome.readers
        self.compact_gradients = {
            wanted[table]: CompactGradient(self._buffer(values), self._buffer(rows), stype, readers.get(table))
            for table, (values, rows, stype) in graph.row_gradients.items()
        }
        self.all_gradients: dict[Node, Buffer | CompactGradient] = {**self.gradients, **self.compact_gradients}

        self.mode, self.lock = Mode(), threading.RLock()
        self.has_run = False  # the latest forward pass reached its end
        self.sizes_at_backward: Any = None  # the values of the symbols, if the latest backward pass reached its end
        # Foreign code has state, so a program that calls any is linked only once.
        self._is_final = any(step.op.opaque for step in graph.instructions)
        self._tables = WholeTables(b for n, b in self.buffers.items() if not (self._is_final or n in self.changed))
        self._hot_from, self._runs = HOT_FROM.get() if parameters is None else min(HOT_FROM.get(), LARGE), 0
        shapes = {tensor.shape for step in graph.instructions for tensor in (*step.inputs, *step.outputs)}
        self._elements = [math.prod(shape) for shape in shapes]
        self._is_hot = max(map(estimate, self._elements), default=0) >= self._hot_from
        self._link()

    def _compile(
        self,
        used: Mapping[Node, Tensor],
        wanted: Mapping[Tensor, Node],
        requests: Mapping[Node, Request],
        parameters: Collection[Node] | None,
        tables: Mapping[Node, Table],
    ) -> None:
        goal = Goal(
            {tensor: node.name for tensor, node in wanted.items()},
            {tensor: node.name for node, tensor in used.items() if parameters is None or node in parameters},
            [tensor for tensor, node in wanted.items() if node.sparse_grad],
            [tensor for tensor, node in wanted.items() if requests[node].may_stay_compact],
            functools.partial(_convert_gradients, self.graph, wanted, requests),
            {tensor: tables[node] for node, tensor in used.items() if node in tables},
            is_for_cpu=self.device.kind == "cpu",
        )
        with explaining_counts():
            self._outcome = compile_graph(self.graph, goal)
        self.whole_costs = self._outcome.whole_costs

    def _gradient_type(self, node: Node, variable: Tensor) -> Value:
        stype = ROW_SPARSE if node.sparse_grad and variable.stype == DENSE else variable.stype
        return self.graph.gradients.get(variable) or Value(variable.shape, variable.dtype, stype)

    def _new(self, like: Value, zeroed: bool = False) -> Buffer:
        if zeroed and not dimensions_in(like.shape):
            return allocate(like.stype, like.shape, like.dtype, self.device)
        buffer = self.sizes.buffer(like.stype, like.shape, like.dtype, self.device)
        if type(buffer) is Elastic:
            buffer.memory = buffer.memory  # its own, so that the plan leaves it alone
            if zeroed:
                with self.device.current():
                    buffer.clear()
        return buffer

    def _lasting_buffers(self, variables: Mapping[Tensor, Buffer]) -> dict[Tensor, Buffer]:
        """Those that stay the same when the program is linked again, and that are never reused."""
        graph, given = self.graph, {**variables, **self._heads.buffers, **self._delivery.placed}
        deferred = [tensor for step in self._outcome.deferred for tensor in (*step.inputs, *step.outputs)]
        for base in (tensor.base for tensor in (*graph.results(), *self._constants, *deferred)):
            if base not in given:
                given[base] = self._new(base, base in graph.outputs)
        return given

    def _buffer(self, tensor: Tensor) -> Buffer:
        return self._lasting[tensor] if tensor.base is tensor else view(self._lasting[tensor.base], tensor.shape)

    def _link(self) -> None:
        graph = self.graph
        formulas = {step.attrs.expr for step in graph.instructions if step.op.name == "_map"}
        compiles_from = math.inf if not self._is_hot else LARGE if len(formulas) > _MOST_FORMULAS else 0
        setting = Setting(self.device, self.sizes, self.mode, compiles_from, self._tables.whole)
        buffers = complete_buffers(graph.instructions, self._lasting, self.sizes, self.device)
        steady = find_steady(graph, self._constants)
        with self.device.current():
            tasks = bind_tasks(
                graph, buffers, setting, self._outcome.deferred, self._constants, steady, self._delivery.accumulated
            )
            for task in tasks:
                task.phase = ROUTE if task.instruction in self._routing else task.phase
            self.linked = Linked(tasks + self._bind_deliveries(buffers, setting), setting)

    def _bind_deliveries(self, buffers: Mapping[Tensor, Buffer], setting: Setting) -> list[Task]:
        tasks = []
        for origin, gradient, target, req in self._delivery.steps:
            sources = [buffers[gradient]] if gradient else []
            if sources and req == "write" and sources[0].stype == target.stype == DENSE:
                copy = OPERATORS["cast_storage"]
                call = setting.call(copy, copy.parse({"stype": DENSE}), sources, [target])
                tasks.append(bind_task(call, origin, BACKWARD))
                continue
            step = delivery_step(sources[0] if sources else None, target, req, self.sizes)
            tasks.append(Task(origin, BACKWARD, req if gradient else "zero", target, [step], sources, [target]))
            tasks[-1].is_queued = self.device.kind == "gpu" and all(one.stype == DENSE for one in (*sources, target))
        for state, value in self.graph.state_updates.items():
            step = functools.partial(self._store_state, buffers[state], buffers[value])
            origin = replace(value.producer.origin if value.producer else Origin("", ""), backward=True)
            tasks.append(Task(origin, BACKWARD, "store state", state, [step], [buffers[value]], [buffers[state]]))
        return tasks

    def _store_state(self, state: Buffer, value: Buffer) -> None:
        if self.mode.training:
            state.assign(value)

    def sums(self, setting: Setting) -> list[Task]:
        """The tasks that backward leaves undone. The values of the compact gradients are there once these have run."""
        steps = [step for step in self.graph.instructions if step in self._outcome.deferred]
        buffers = {tensor: self._buffer(tensor) for step in steps for tensor in (*step.inputs, *step.outputs)}
        return [setting.task(step, buffers, UPDATE) for step in steps]

    def _review(self) -> None:
        """Link again if the kernels that were chosen no longer suit."""
        self._runs += 1
        has_moved = self._tables.have_moved()
        if not (self._is_hot or self._is_final):
            # A Module's choice must not depend on its past, or a resumed run would round differently.
            is_busy = self.sources[3] is None and self._runs > _HOT_AFTER
            is_hot = is_busy or max(map(self.sizes.of, self._elements), default=0) >= self._hot_from
        else:
            is_hot = self._is_hot
        if has_moved or is_hot != self._is_hot or self.linked is None:
            self.linked = None  # type: ignore[assignment]
            self._is_hot = is_hot
            if has_moved:
                self._tables.choose()
            self._link()

    def route(self) -> Linked:
        """Run just the start of a forward pass. The outputs and the gradients of the batch before stay as they are."""
        with self.lock:
            self.has_run = False
            self.linked.passes[(ROUTE,)]()
            return self.linked

    def forward(self, training: bool, and_backward: bool = False, routed: Linked | None = None) -> None:
        """With `and_backward`, which needs every output to be a loss, both passes run as one.

        `routed` is what `route` returned, if that has run for this batch.
        """
        with self.lock:
            self.mode.training, self.has_run = training, False
            if not self._is_hot or self.linked is None or (self._tables.watched and self._tables.have_moved()):
                self._review()
            first = int(routed is self.linked)  # the phase to start at
            if and_backward and not self._heads.needed:
                self.sizes_at_backward = None
                self.linked.passes[_BOTH[first:]]()
                self.has_run, self.sizes_at_backward = True, self.sizes.values[:]
                return
            self.linked.passes[(_FORWARD if training else _PREDICT)[first:]]()
            self.has_run = True
            if and_backward:
                self.backward()

    def backward(self, heads: Sequence[Buffer | None] | None = None) -> None:
        with self.lock:
            if not self.has_run:
                raise MXNetError("backward needs a completed forward pass first")
            if heads or self._heads.needed:
                self._heads.feed(heads or ())
            self.sizes_at_backward = None
            self.linked.passes[_BACKWARD]()
            self.sizes_at_backward = self.sizes.values[:]


def _tables_among(variables: Mapping[Node, Any], requests: Mapping[Node, Request]) -> dict[Node, Table]:
    tables = {node: one.table for node, one in variables.items() if isinstance(one, Buffer) and one.table}
    if untrainable := [node.name for node in requests if node.growth and node not in tables]:
        raise MXNetError(
            f"{untrainable[0]!r} is a growing table, which can be trained only as a Module's parameter. "
            "To read its saved rows, bind with grad_req='null'"
        )
    return tables


def _check_buffers(variables: Mapping[Node, Any], requests: Mapping[Node, Request], device: Device) -> None:
    gradients = {node: request.buffer for node, request in requests.items() if request.buffer}
    for noun, buffers in (("array", variables), ("gradient array", gradients)):
        for node, buffer in buffers.items():
            if isinstance(buffer, Buffer) and buffer.device is not device:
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
        req, buffer, _ = requests[wanted[variable]]
        graph.origin = Origin(wanted[variable].name, "variable", backward=True)
        if buffer and buffer.dtype != gradient.dtype:
            gradient = cast(Tensor, graph.apply("_convert", gradient, dtype=buffer.dtype))
        if req == "write" and isinstance(buffer, Dense):
            gradient = cast(Tensor, graph.store_as(gradient, DENSE))
        graph.gradients[variable] = gradient
