"""A Module's work on one context: its programs, the batch that it has been fed, its outputs and its gradients."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence

from symrt.frontend.dense_on_demand import mark_outputs
from symrt.frontend.ndarray import NDArray
from symrt.graph.symbolic import Entry, Node, SymbolGraph
from symrt.ops.core.builder import Value
from symrt.ops.core.elastic import snapshot
from symrt.ops.core.sizes import Dimension
from symrt.runtime.program import Program, Request
from symrt.storage.buffers import DENSE, Buffer
from symrt.storage.device import Device, Shape
from symrt.training.module.feeding import Feeding
from symrt.training.module.gradients import Gradients
from symrt.training.module.input_sizes import Axis, ShapePattern, Shapes, SizeChooser
from symrt.training.module.variables import complete_shapes

_PROGRAMS_KEPT = 4  # more than one is needed only where a size cannot be a symbol


class Replica:
    """`types` are those of all variables for the first batch, and `inputs` those that batches give, in their order.

    `check` is called with each new program.
    """

    program: Program

    def __init__(
        self,
        graph: SymbolGraph,
        device: Device,
        parameters: Mapping[Node, NDArray],
        types: Mapping[Node, Value],
        inputs: Sequence[Node],
        batch_axes: Collection[Axis],
        requests: Mapping[Node, str],
        precision: str,
        gradients: Gradients,
        check: Callable[[Program], None],
    ) -> None:
        self.graph, self.device, self.inputs = graph, device, inputs
        self.parameters, self.gradients = parameters, gradients
        self._types, self._check, self._precision = types, check, precision
        self.never_fed = list(types.keys() - parameters.keys() - set(inputs))
        self._heads: Sequence[Entry] = graph.heads
        self._requests = {node: Request(req) for node, req in requests.items() if node not in parameters}
        # Adding to an input's gradient needs it to keep its shape.
        summed = [node for node, request in self._requests.items() if request.req == "add"]
        self._chooser = SizeChooser(batch_axes, summed)
        self._programs: list[tuple[ShapePattern, Program]] = []
        self._shapes: Sequence[Shape] | None = None
        self._outputs: list[NDArray] | None = None

    def resize(self, heads: Sequence[Entry], shapes: Sequence[Shape]) -> None:
        """Get ready to compute `heads` for inputs of these shapes. All graphs have the same variables and outputs."""
        if heads is not self._heads:
            self._heads, self._programs, self._shapes = heads, [], None
        if shapes == self._shapes:
            return
        values: dict[Dimension, int] | None = None
        for pattern, known in self._programs:
            if (values := pattern.match(shapes)) is not None:
                program = known
                break
        else:
            program = self._compile(shapes)
        self._shapes = self._outputs = None
        self.program = program
        program.resize(values or {})
        self._shapes = shapes

    def _compile(self, shapes: Sequence[Shape]) -> Program:
        pattern, program = self._chooser.compile(dict(zip(self.inputs, shapes)), self._build)
        self._check(program)
        self.gradients.adopt(program)
        # Programs round differently. The one for the bound shapes stays first, so that a resumed run chooses alike.
        self._programs.insert(1, (pattern, program))
        del self._programs[_PROGRAMS_KEPT:]
        return program

    def _build(self, input_shapes: Shapes) -> Program:
        buffers = {node: array._buffer for node, array in self.parameters.items()}
        shapes = complete_shapes(self.graph, {**input_shapes, **{node: one.shape for node, one in buffers.items()}})
        variables = {n: buffers.get(n) or Value(shapes[n], like.dtype, like.stype) for n, like in self._types.items()}
        requests = self.gradients.requests() | self._requests
        return Program(self._heads, variables, requests, self.device, buffers, self._precision)

    def feeding(self, sources: Sequence[Buffer]) -> Feeding:
        """For batches like `sources`, which may stop before the labels. It is good until the next `resize`."""
        buffers = self.program.buffers
        return Feeding([buffers[node] for node in (*self.inputs, *self.never_fed)], sources, self.device)

    def backward(self, heads: Sequence[Buffer | None] | None = None) -> None:
        self.program.backward(heads)
        self.gradients.note_backward(self.program)

    @property
    def outputs(self) -> list[NDArray]:
        if self._outputs is not None:
            return self._outputs
        program = self.program
        arrays = [NDArray._wrap(snapshot(buffer)) for buffer in program.outputs]
        if program.has_steady_outputs:
            self._outputs = arrays
        elif any(buffer.stype != DENSE for buffer in program.outputs):
            mark_outputs(self.graph, {node: like.stype for node, like in self._types.items()}, arrays)
        return arrays

    # MXNet's programs reach these through a Module's executors.

    @property
    def arg_dict(self) -> dict[str, NDArray]:
        return {node.name: self._array(node) for node in self.graph.arguments}

    @property
    def aux_dict(self) -> dict[str, NDArray]:
        return {node.name: self._array(node) for node in self.graph.aux}

    @property
    def grad_dict(self) -> dict[str, NDArray | None]:
        found = self.gradients.arrays()
        return {n.name: found[n.name] if n.name in found else self.input_gradient(n) for n in self.graph.arguments}

    def input_gradient(self, node: Node) -> NDArray | None:
        return NDArray._wrap(snapshot(self.program.gradients[node])) if node in self._requests else None

    def _array(self, node: Node) -> NDArray:
        return self.parameters[node] if node in self.parameters else NDArray._wrap(snapshot(self.program.buffers[node]))
