"""A bound symbol: its compiled graph, its buffers, and the passes that run it."""

from __future__ import annotations

import functools
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple, cast

from symrt.graph.entry_counts import explaining_counts
from symrt.graph.passes import Goal, Outcome, compile_graph
from symrt.graph.passes.precision import round_products
from symrt.graph.symbolic import Entry, Node
from symrt.graph.training import Gradient, TrainingGraph
from symrt.graph.translate import translate
from symrt.graph.typed import BACKWARD, FORWARD, Graph, Origin, Tensor
from symrt.ops.core.builder import Value
from symrt.ops.core.elastic import SizeValues
from symrt.ops.core.kernel import Mode
from symrt.ops.core.sizes import Dimension, dimensions_in
from symrt.ops.growing.table import ParameterTable
from symrt.ops.internal.backlog import Backlog
from symrt.ops.internal.precision import check_precision
from symrt.runtime.after_backward import AfterBackward
from symrt.runtime.compiling import HOT_FROM, Compiling
from symrt.runtime.delivery import Request, plan_delivery
from symrt.runtime.fallback import find_densifications
from symrt.runtime.heads import Heads
from symrt.runtime.isolation import separate_outputs
from symrt.runtime.linker import Linker
from symrt.runtime.linking import LinkContext, Linked, WholeTables
from symrt.runtime.tasks import AHEAD, ROUTE, find_routing
from symrt.storage.buffers import DENSE, ROW_SPARSE, Buffer, Dense
from symrt.storage.device import Device
from symrt.storage.errors import MXNetError

__all__ = ["HOT_FROM", "Program", "Request"]

_PREDICT, _FORWARD, _BACKWARD = (ROUTE, FORWARD), (ROUTE, FORWARD, AHEAD), (AHEAD, BACKWARD)
_BOTH = (*_FORWARD, BACKWARD)


class ProgramSource(NamedTuple):
    """What a program is made from."""

    heads: Sequence[Entry]
    variables: Mapping[Node, Buffer | Value]  # a buffer, or just a type, whose shape may hold symbols
    requests: Mapping[Node, Request]
    device: Device
    # With these it is a Module's program: they outlast a batch, and their gradients may stay compact.
    parameters: Collection[Node] | None = None
    precision: str = "float32"  # of the operands of dense products, on a GPU

    @property
    def is_module(self) -> bool:
        return self.parameters is not None


class CompiledGraph(NamedTuple):
    """A program's forward and backward passes, and what compiling them has found."""

    graph: Graph
    tensors: Mapping[Node, Tensor]  # each node's first output. Only a variable's is still in the graph
    outcome: Outcome


class CompactGradient(NamedTuple):
    """A table's gradient as the distinct rows where it can be nonzero, and its values there."""

    tensors: Gradient  # which only instructions that follow the backward pass can read
    stype: str  # that it has for whoever reads it
    reader: Origin | None  # a use that reads few of the table's rows, if no other needs them all


class Program:
    """See `ProgramSource`. `buffers` has each variable's, which is new if only a type was given.

    Whoever runs it holds the lock of its Executor or its Module.
    """

    def __init__(
        self,
        heads: Sequence[Entry],
        variables: Mapping[Node, Buffer | Value],
        requests: Mapping[Node, Request],
        device: Device,
        parameters: Collection[Node] | None = None,
        precision: str = "float32",
    ) -> None:
        self.arguments = ProgramSource(heads, variables, requests, device, parameters, precision)
        self.device = device
        check_precision(precision)
        _check_buffers(variables, requests, device)
        tables = _tables_among(variables, requests)
        self.compiled = graph, tensors, outcome = _compile(self.arguments, tables)
        self.densifications, self.whole_costs = find_densifications(graph), outcome.whole_costs

        symbols = dimensions_in([variable.shape for variable in variables.values() if isinstance(variable, Value)])
        self.sizes = SizeValues([*symbols, *(step.attrs.count for step in graph.instructions if step.op.counts)])
        self.sizes.update({symbol: symbol.estimate for symbol in symbols})
        self.mode = Mode()
        context = LinkContext(device, self.sizes, self.mode, math.inf)
        self.buffers = {n: v if isinstance(v, Buffer) else context.new_buffer(v, True) for n, v in variables.items()}
        self.gradients: dict[Node, Buffer] = {}
        self.compact_gradients: dict[Node, CompactGradient] = {}
        for node, request in requests.items():
            if compact := graph.row_gradients.get(tensors[node]):
                reader = outcome.readers.get(tensors[node])
                self.compact_gradients[node] = CompactGradient(Gradient(*compact[:2]), compact.stype, reader)
            else:
                self.gradients[node] = request.buffer or context.new_buffer(self._gradient_type(node), True)
        self._heads = Heads(graph, [head.node.name for head in heads], self.gradients.values(), self.sizes, device)
        self._linker = self._new_linker(context, is_remote=any(not one.placement.is_here for one in tables.values()))
        self.linked = self._linker.latest  # what the latest forward pass ran on
        self.outputs = [self._linker.lasting[tensor] for tensor in graph.outputs]

        self._has_started = False  # any forward pass
        self.has_run = False  # the latest forward pass reached its end
        self.sizes_at_backward: Any = None  # the values of the symbols, if the latest backward pass reached its end
        self.step: AfterBackward | None = None  # the training step, which a Module with an optimizer adds
        self.spreading: AfterBackward | None = None  # what makes compact gradients whole, for those who read them

    def _gradient_type(self, node: Node) -> Value:
        variable = self.compiled.tensors[node]
        stype = ROW_SPARSE if node.sparse_grad and variable.stype == DENSE else variable.stype
        return self.compiled.graph.gradients.get(variable) or Value(variable.shape, variable.dtype, stype)

    def _new_linker(self, context: LinkContext, is_remote: bool) -> Linker:
        (graph, tensors, outcome), arguments = self.compiled, self.arguments
        used = {node: tensors[node] for node in self.buffers if node in tensors}
        targets = {used[node]: (node.name, arguments.requests[node].req, one) for node, one in self.gradients.items()}
        delivery = plan_delivery(graph, targets, self.buffers.values())
        given = {tensor: self.buffers[node] for node, tensor in used.items()}
        fed = [tensor for node, tensor in used.items() if node not in (arguments.parameters or ())]
        is_on_cpu = arguments.device.kind == "cpu"
        routing = find_routing(graph, fed) if is_remote and is_on_cpu else set()
        # Foreign code has state, so a program that calls any is linked only once.
        is_final, changed = any(step.op.opaque for step in graph.instructions), self.changed_variables()
        compiling = Compiling(graph, self.sizes, arguments.is_module, may_change=is_on_cpu and not is_final)
        tables = WholeTables(one for node, one in self.buffers.items() if not (is_final or node in changed))
        growing = {one.index.weights: one for one in given.values() if one.index is not None}
        arrays = {tensor: one for tensor, one in given.items() if one.index is None}
        arrays |= {tensor: growing[slots] for tensor, slots in outcome.slot_memory.items()}
        self._is_final = is_final
        given |= {**outcome.slot_memory, **self._heads.buffers}
        return Linker(graph, given, delivery, routing, context, compiling, tables, arrays, arguments.is_module)

    @property
    def graph(self) -> Graph:
        """Forward, backward and, once a Module has an optimizer, the training step."""
        return self.step.graph if self.step else self.compiled.graph

    @property
    def has_steady_outputs(self) -> bool:
        """They are dense, and keep their shapes while the inputs do, as the entries of a csr array would not."""
        symbols = dimensions_in([output.dims for output in self.outputs])
        return all(one.stype == DENSE for one in self.outputs) and all(one.conditions is not None for one in symbols)

    def changed_variables(self) -> set[Node]:
        """Those that forward or backward writes to."""
        graph, tensors, _ = self.compiled
        changed = graph.overwritten() | graph.state_updates.keys()
        return {node for node in self.buffers if tensors.get(node) in changed}

    def after_backward(self, whole: Mapping[Node, Buffer]) -> tuple[TrainingGraph, dict[str, Gradient]]:
        """A graph to add instructions to, and each gradient in it. `whole` arrays stand in for some of those."""
        graph = TrainingGraph(self.compiled.graph, self._linker.lasting, self.device.kind == "cpu")
        gradients = {node.name: compact.tensors for node, compact in self.compact_gradients.items()}
        for node, buffer in {**self.gradients, **whole}.items():
            gradients[node.name] = Gradient(graph.variable(buffer))
        return graph, gradients

    def resize(self, values: Mapping[Dimension, int]) -> None:
        """Set the sizes of the next batch."""
        self.has_run = self.has_run and not values
        self.sizes.update(values)

    def route(self) -> Linked:
        """Run just the start of a forward pass. The outputs and the gradients of the batch before stay as they are."""
        self.has_run = False
        self.linked.passes[(ROUTE,)].run()
        return self.linked

    def forward(self, training: bool, and_backward: bool = False, routed: Linked | None = None) -> None:
        """With `and_backward`, which needs every output to be a loss, both passes run as one.

        `routed` is what `route` returned, if that has run for this batch.
        """
        self.mode.training, self.has_run = training, False
        if (linker := self._linker).backlogs_seen != Backlog.changes:
            linker.follow_backlogs(may_link=not (self._is_final and self._has_started))
        for backlog in linker.settled:
            backlog.settle()
        self.linked = linked = linker.current() if linker.may_change else linker.latest
        self._has_started = True
        if and_backward and not self._heads.needed:
            self.sizes_at_backward = None
            linked.passes[_BOTH[1:] if routed is linked else _BOTH].run()
            self.has_run, self.sizes_at_backward = True, self.sizes.values[:]
            return
        phases = _FORWARD if training else _PREDICT
        linked.passes[phases[1:] if routed is linked else phases].run()
        self.has_run = True
        if and_backward:
            self.backward()

    def backward(self, heads: Sequence[Buffer | None] | None = None) -> None:
        if not self.has_run:
            raise MXNetError("backward needs a completed forward pass first")
        if heads or self._heads.needed:
            self._heads.feed(heads or ())
        if self._linker.settled or self._linker.backlogs_seen != Backlog.changes:
            self._linker.settle_all()  # a step may have come since the forward pass
        self.sizes_at_backward = None
        self.linked.passes[_BACKWARD].run()
        self.sizes_at_backward = self.sizes.values[:]


def _compile(arguments: ProgramSource, tables: Mapping[Node, ParameterTable]) -> CompiledGraph:
    heads, variables, requests, device, parameters, precision = arguments
    remote = {n: Value(one.shape, one.dtype, one.declared) for n, one in tables.items() if not one.placement.is_here}
    with explaining_counts():
        graph, by_entry = translate(heads, {**variables, **remote})
        tensors = {entry.node: tensor for entry, tensor in by_entry.items() if not entry.number}
        used = {node: tensors[node] for node in variables if node in tensors}
        wanted = {used[node]: node for node in requests}
        goal = Goal(
            {tensor: node.name for tensor, node in wanted.items()},
            {tensor: node.name for node, tensor in used.items() if parameters is None or node in parameters},
            [tensor for tensor, node in wanted.items() if node.sparse_grad],
            [tensor for tensor, node in wanted.items() if requests[node].may_stay_compact],
            functools.partial(_convert_gradients, graph, wanted, requests),
            {tensor: tables[node] for node, tensor in used.items() if node in tables},
            is_for_cpu=device.kind == "cpu",
            is_trained=arguments.is_module,
        )
        outcome = compile_graph(graph, goal)
    if precision != "float32" and device.kind == "gpu":
        round_products(graph, precision)
    separate_outputs(graph, heads)
    return CompiledGraph(graph, tensors, outcome)


def _tables_among(variables: Mapping[Node, Any], requests: Mapping[Node, Request]) -> dict[Node, ParameterTable]:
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
