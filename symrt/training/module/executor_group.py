"""A Module's replicas, one for each context, and how a batch is divided among them."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from symrt.data.batch import DataDesc
from symrt.frontend.context import Context
from symrt.frontend.executor import head_gradients
from symrt.frontend.foreign import is_array
from symrt.frontend.ndarray import NDArray
from symrt.frontend.symbol import Symbol
from symrt.graph.symbolic import Entry, Node
from symrt.runtime.linking import Linked
from symrt.storage.buffers import Buffer
from symrt.storage.device import Shape
from symrt.storage.dtypes import FLOAT32
from symrt.storage.errors import MXNetError, MXNetValueError
from symrt.training.arrays import rows_between, to_buffer
from symrt.training.module.batch_inputs import BatchInputs, merged, with_rows
from symrt.training.module.declaration import BindOptions, Declaration
from symrt.training.module.fallback_policy import FallbackPolicy
from symrt.training.module.feeding import Feeding
from symrt.training.module.gradients import Gradients
from symrt.training.module.replica import Replica
from symrt.training.module.variables import Variables

_TYPE_OF = operator.attrgetter("shape", "stype", "dtype", "device")


@dataclass
class _LatestBatch:
    shapes: list[Shape]
    spans: dict[Replica, tuple[int, int]] = field(default_factory=dict)  # the rows of each replica
    signature: list[Any] | None = None  # the types of its arrays. None makes the next batch start afresh
    feedings: dict[Replica, Feeding] = field(default_factory=dict)  # for arrays of those types
    is_whole: bool = False  # there is one context, and the graph reads every array
    unfed: list[str] = field(default_factory=list)  # the labels that it lacked


class ExecutorGroup:
    """`execs` are those of the `replicas` that have rows of the latest batch."""

    def __init__(
        self, declaration: Declaration, variables: Variables, inputs: BatchInputs, options: BindOptions
    ) -> None:
        self.declaration, self.variables, self.inputs = declaration, variables, inputs
        fallback = options.fallback
        self._policy, self._precision = FallbackPolicy(fallback), options.precision
        self._watched_heads: Sequence[Entry] | None = None
        self._routed: tuple[list[Buffer], Linked] | None = None  # a batch for which `route` has run
        shapes, contexts = [desc.shape for desc in inputs.descs], declaration.contexts
        size = inputs.size_of(shapes)
        if len(contexts) > 1 and any(start == stop for start, stop in self.spans(size)):
            raise MXNetValueError(f"a batch of {size} rows is too small to split among {contexts}")
        requests = {node: variables.requests[node] for node in variables.trained.values()}
        self.gradients = [Gradients(requests, variables.on_context(place), fallback) for place in range(len(contexts))]
        self._bind(shapes)

    @property
    def symbol(self) -> Symbol:
        return self.declaration.symbol

    @property
    def contexts(self) -> list[Context]:
        return self.declaration.contexts

    @property
    def output_axes(self) -> list[int]:
        return self.declaration.output_axes

    @property
    def fallback(self) -> str:
        return self._policy.name

    @property
    def param_names(self) -> list[str]:
        return self.variables.param_names

    @property
    def aux_names(self) -> list[str]:
        return self.declaration.aux_names

    @property
    def copies(self) -> dict[str, list[NDArray]]:
        return self.variables.copies

    @property
    def trained(self) -> dict[str, Node]:
        return self.variables.trained

    # Binding, and following a batch's shapes

    def _bind(self, shapes: list[Shape]) -> None:
        variables, places = self.variables, self.inputs.places
        axes = {(node, self.inputs.axes[place]) for node, place in places.items()}
        shared = variables.types, list(places), axes, variables.requests, self._precision
        self.replicas = [
            Replica(variables.graph, one._device, variables.on_context(i), *shared, grads, self._policy.check_program)
            for i, (one, grads) in enumerate(zip(self.contexts, self.gradients))
        ]
        self._latest = _LatestBatch(shapes)
        self._resize(shapes)

    def watch(self, heads: Sequence[Entry] | None) -> None:
        """From the next batch on, compute a graph with probes or, for None, the plain one."""
        self._watched_heads, self._latest.signature = heads, None

    def spans(self, size: int) -> list[tuple[int, int]]:
        """Where each context's rows of a batch start and stop."""
        workload = self.declaration.workload
        counts = [round(share * size / sum(workload)) for share in workload[:-1]]
        return list(itertools.pairwise([min(end, size) for end in (0, *itertools.accumulate(counts), size)]))

    def _resize(self, shapes: list[Shape]) -> None:
        inputs, latest = self.inputs, self._latest
        size, latest.signature = inputs.size_of(shapes), None
        whole = list(map(shapes.__getitem__, inputs.places.values()))
        heads = self._watched_heads or self.variables.graph.heads
        spans = dict(zip(self.replicas, self.spans(size) if len(self.replicas) > 1 else [(0, size)]))
        active: list[Replica] = []
        for replica, (start, stop) in spans.items():
            if stop > start or not (size or active):
                replica.resize(heads, whole if stop - start == size else inputs.share_of(shapes, stop - start))
                active.append(replica)
        self.execs, latest.spans, latest.shapes, self.batch_size = active, spans, shapes, size

    def reshape(self, data: list[DataDesc], labels: list[DataDesc]) -> None:
        def kinds(descs: Sequence[DataDesc]) -> list[Any]:
            return [(desc.name, desc.layout) for desc in descs]

        variables, shapes = self.variables, [desc.shape for desc in data + labels]
        types = variables.types_for(data + labels)
        is_alike = all(like.dtype == variables.types[node].dtype for node, like in types.items())
        if is_alike and kinds(data + labels) == kinds(self.inputs.descs):
            self._resize(shapes)
        else:
            self.inputs, variables.types = BatchInputs(variables.graph.variables, data, labels), types
            self._bind(shapes)

    def replace_arrays(self, copies: Mapping[str, list[NDArray]]) -> None:
        """Bind again, to other arrays for the parameters."""
        self.copies.update({name: list(copies[name]) for name in self.copies})
        self._bind(self._latest.shapes)

    def expect(self, data_shapes: Sequence[Shape]) -> None:
        """Get ready for data of these shapes, and for the labels that would go with it."""
        errors = []
        for label_shapes in self.inputs.likely_label_shapes(self._latest.shapes, data_shapes):
            try:
                return self._resize([*data_shapes, *label_shapes])
            except MXNetError as error:
                errors.append(error)
        raise errors[0]

    def adapt(self, buffers: list[Buffer]) -> None:
        """Get ready for a new kind of batch."""
        shapes, inputs = [buffer.shape for buffer in buffers], self.inputs
        if len(buffers) == inputs.data_count:
            self.expect(shapes)
        elif len(buffers) == len(inputs.descs):
            self._resize(shapes)
        else:
            names = [desc.name for desc in inputs.descs[inputs.data_count :]]
            raise MXNetValueError(
                f"the batch has {len(buffers) - inputs.data_count} labels, but the module has {names}"
            )
        absent = [node for node, place in inputs.places.items() if place >= len(buffers)]
        self._latest.unfed = [node.name for node in absent + self.execs[0].never_fed]
        for node, place in inputs.places.items():
            if place < len(buffers):
                self._policy.check_input(node.name, buffers[place], self.execs[0].program.buffers[node])

    @property
    def data_shapes(self) -> list[DataDesc]:
        return list(map(self._described, range(self.inputs.data_count)))

    @property
    def label_shapes(self) -> list[DataDesc]:
        return list(map(self._described, range(self.inputs.data_count, len(self.inputs.descs))))

    def _described(self, place: int) -> DataDesc:
        desc, types = self.inputs.descs[place], self.variables.types
        dtype = next((types[node].dtype.type for node, i in self.inputs.places.items() if i == place), desc.dtype)
        return DataDesc(desc.name, self._latest.shapes[place], dtype or FLOAT32.type, desc.layout)

    def output_shapes(self) -> list[tuple[int, ...]]:
        shapes = []
        for number, axis in enumerate(self.output_axes):
            parts = [replica.program.outputs[number].shape for replica in self.execs]
            shapes.append(with_rows(parts[0], axis, sum(shape[axis] for shape in parts)))
        return shapes

    # Passes

    def route(self, buffers: list[Buffer]) -> None:
        """Find which rows the next batch must fetch, if it is of the latest one's types. It must not change after."""
        self._routed, latest = None, self._latest
        if list(map(_TYPE_OF, buffers)) == latest.signature and len(self.replicas) == 1:
            (replica,) = self.replicas
            latest.feedings[replica].copy(self._share(replica, buffers))
            self._routed = buffers, replica.program.route()

    def forward(self, buffers: list[Buffer], is_train: bool, and_backward: bool = False) -> None:
        routed = None
        if self._routed is not None:
            routed, self._routed = self._routed[1] if self._routed[0] == buffers else None, None
        latest, signature = self._latest, list(map(_TYPE_OF, buffers))
        if signature != latest.signature:
            self.adapt(buffers)
            latest.feedings = {replica: replica.feeding(self._share(replica, buffers)) for replica in self.execs}
            latest.is_whole = len(self.replicas) == 1 and self._share(self.execs[0], buffers) == buffers
            latest.signature = signature
        if and_backward and latest.unfed:
            self._refuse_unfed()
        for replica in self.execs:
            latest.feedings[replica].copy(buffers if latest.is_whole else self._share(replica, buffers))
            replica.program.forward(is_train, and_backward, routed)
            if and_backward:
                replica.gradients.note_backward(replica.program)
        if and_backward and not latest.is_whole:
            self._clear_idle()

    def _share(self, replica: Replica, buffers: list[Buffer]) -> list[Buffer]:
        """A replica's rows of the arrays that the graph reads."""
        places = [place for place in self.inputs.places.values() if place < len(buffers)]
        if len(self.execs) == 1:
            return [buffers[place] for place in places]
        axes, span = self.inputs.axes, self._latest.spans[replica]
        return [rows_between(NDArray._wrap(buffers[place]), axes[place], *span)._buffer for place in places]

    def _refuse_unfed(self) -> None:
        raise MXNetValueError(f"training needs {self._latest.unfed}, which the batch lacks or which bind was not given")

    def backward(self, out_grads: Any) -> None:
        if self._latest.unfed:
            self._refuse_unfed()
        if out_grads is None:
            for replica in self.execs:
                replica.backward()
        else:
            self._backward_from([out_grads] if is_array(out_grads) else list(out_grads))
        if len(self.replicas) > len(self.execs):
            self._clear_idle()

    def _backward_from(self, heads: list[Any]) -> None:
        names, is_split = self.declaration.output_names, len(self.execs) > 1
        if is_split:
            heads = [NDArray._wrap(to_buffer(head)) for head in heads]
            if len(heads) != len(names):
                raise MXNetValueError(f"there are {len(heads)} out_grads for the outputs {names}")
        for replica in self.execs:
            own, span = heads, self._latest.spans[replica]
            if is_split:
                own = [rows_between(head, axis, *span) for head, axis in zip(heads, self.output_axes)]
            replica.backward(head_gradients(own, names, replica.program.outputs))

    def _clear_idle(self) -> None:
        for replica in self.replicas:
            if replica not in self.execs:
                replica.gradients.clear(only_written=True)

    # Results

    def outputs(self, merge: bool) -> list[Any]:
        if merge and len(self.execs) == 1:
            return list(self.execs[0].outputs)
        return merged([replica.outputs for replica in self.execs], self.output_axes, merge)

    def input_grads(self, merge: bool) -> list[Any]:
        data = [node for node, place in self.inputs.places.items() if place < self.inputs.data_count]
        grads: list[Any] = [list(map(replica.input_gradient, data)) for replica in self.execs]
        return merged(grads, self.inputs.axes, merge)

    @property
    def grads(self) -> dict[str, list[NDArray]]:
        """Each trained parameter's whole gradient on each context. Asking for them costs each table's rows."""
        by_context = [gradients.arrays() for gradients in self.gradients]
        return {name: [arrays[name] for arrays in by_context] for name in self.trained}

    # MXNet has no public way to a Module's gradients, so its programs read these two.
    @property
    def param_arrays(self) -> list[list[NDArray]]:
        return [self.copies[name] for name in self.param_names]

    @property
    def grad_arrays(self) -> list[list[Any]]:
        grads = self.grads
        return [grads.get(name) or [None] * len(self.contexts) for name in self.param_names]

    def restore_gradients(self, saved: Mapping[str, list[NDArray]]) -> None:
        """Take the gradients of an earlier group, one for each context."""
        if saved:
            for place, gradients in enumerate(self.gradients):
                gradients.restore({name: arrays[place]._buffer for name, arrays in saved.items()})
