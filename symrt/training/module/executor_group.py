"""A Module's replicas, one for each context, and how a batch is divided among them."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from symrt.data.batch import DataBatch, DataDesc
from symrt.frontend.binding import Graph, check_bindable, requests_of
from symrt.frontend.context import Context
from symrt.frontend.executor import head_gradients
from symrt.frontend.foreign import is_array
from symrt.frontend.ndarray import NDArray
from symrt.frontend.symbol import Symbol
from symrt.graph.passes.remote import find_tables
from symrt.graph.symbolic import Entry, Node
from symrt.graph.translate import translate
from symrt.kvstore.workers import known_size
from symrt.runtime.fallback import enforce
from symrt.runtime.linking import Linked
from symrt.runtime.program import Program
from symrt.storage.buffers import DENSE, Buffer
from symrt.storage.device import Shape
from symrt.storage.dtypes import FLOAT32
from symrt.storage.errors import MXNetTypeError, MXNetValueError
from symrt.training.arrays import concatenate, rows_between, to_buffer
from symrt.training.module.gradients import Gradients
from symrt.training.module.growing import undecided_table
from symrt.training.module.input_checks import report_densified
from symrt.training.module.replica import Replica
from symrt.training.module.variables import infer_types, new_array


class ExecutorGroup:
    """`copies` has each parameter and auxiliary state, once for each context. `trained` names those with gradients.

    Of the arrays in `held`, one for each context, none is copied. Those in `loaded` are given up to the group.
    With `placeholders`, a table has no rows yet, and nothing is loaded into it.
    """

    _watched_heads: Sequence[Entry] | None = None

    def __init__(
        self,
        symbol: Symbol,
        contexts: list[Context],
        workload: list[float],
        data: list[DataDesc],
        labels: list[DataDesc],
        param_names: list[str],
        grad_req: dict[str, str],
        fallback: str,
        held: Mapping[str, list[NDArray]],
        loaded: Mapping[str, NDArray],
        placeholders: bool = False,
    ) -> None:
        self.symbol, self.contexts, self.workload = symbol, contexts, workload
        self.param_names, self.aux_names = param_names, symbol.list_auxiliary_states()
        self.grad_req, self.fallback = grad_req, fallback
        self.adds_gradients = "write" not in grad_req.values()
        self.output_names, attrs = symbol.list_outputs(), symbol.attr_dict()
        self.output_axes = [
            DataDesc.get_batch_axis(attrs.get(e.node.name, {}).get("__layout__")) for e in symbol._heads
        ]
        self.graph = graph = Graph(symbol._heads)
        check_bindable(graph, contexts[0], None, fallback)
        kept, self._requests = {*param_names, *self.aux_names}, requests_of(graph, grad_req)
        self._kept = [node for node in graph.variables if node.name in kept]
        self.trained = {node.name: node for node in self._kept if node in self._requests}
        self._routed: tuple[list[Buffer], Linked] | None = None  # a batch for which `route` has run
        self._has_warned, self._warned_dense = False, set[str]()
        self._describe(data, labels)
        if len(contexts) > 1 and any(start == stop for start, stop in self._spans(self.batch_size)):
            raise MXNetValueError(f"a batch of {self.batch_size} rows is too small to split among {contexts}")

        self.growing = {node.name: node for node in self._kept if node.growth}
        for name in self.growing if len(contexts) > 1 else ():
            raise MXNetValueError(f"{name!r} is a growing table, which needs one context")

        self.copies = {node.name: list(held[node.name]) for node in self._kept if node.name in held}
        loaded = {name: array for name, array in loaded.items() if name in kept}
        self._types = infer_types(graph, data + labels, {name: held[name][0] for name in self.copies}, loaded)
        tables = {node: self._types[node] for node in self._tables} if placeholders else {}
        self.has_placeholders = bool(tables)
        for node in (node for node in self._kept if node.name not in self.copies):
            like, devices = self._types[node], [context._device for context in contexts]
            if node in tables:
                self.copies[node.name] = [NDArray._wrap(undecided_table(node, like, d, known_size())) for d in devices]
            else:
                value = loaded.get(node.name)
                self.copies[node.name] = [new_array(node, like, one, value, not i) for i, one in enumerate(devices)]
        self.copies = {node.name: self.copies[node.name] for node in self._kept}
        self.gradients = [
            Gradients({node: self._requests[node] for node in self.trained.values()}, self._parameters(place))
            for place in range(len(contexts))
        ]
        self._bind()

    def _parameters(self, place: int) -> dict[Node, NDArray]:
        return {node: self.copies[node.name][place] for node in self._kept}

    def _describe(self, data: list[DataDesc], labels: list[DataDesc]) -> None:
        self._descs, self._data_count = data + labels, len(data)
        self._axes = [DataDesc.get_batch_axis(desc.layout) for desc in self._descs]
        self._shapes = [desc.shape for desc in self._descs]  # of the latest batch
        self.batch_size = self._size_of(self._shapes)
        by_name = {node.name: node for node in self.graph.variables}
        self._inputs = {by_name[desc.name]: place for place, desc in enumerate(self._descs) if desc.name in by_name}
        self._signature: list[Any] | None = None  # the types of the latest batch
        self._unfed: list[str] = []  # the labels that it lacked

    def _bind(self) -> None:
        inputs, axes = list(self._inputs), {(node, self._axes[place]) for node, place in self._inputs.items()}
        shared = self._types, inputs, axes, self._requests
        self.replicas = [
            Replica(self.graph, one._device, self._parameters(i), *shared, gradients, self._check)
            for i, (one, gradients) in enumerate(zip(self.contexts, self.gradients))
        ]
        self._resize(self._shapes)

    def watch(self, heads: Sequence[Entry] | None) -> None:
        """From the next batch on, compute a graph with probes or, for None, the plain one."""
        self._watched_heads, self._signature = heads, None

    def _check(self, program: Program) -> None:
        policy = "allow" if self._has_warned and self.fallback == "warn" else self.fallback  # one warning is enough
        self._has_warned |= enforce(policy, program.densifications, program.whole_costs)

    def _size_of(self, shapes: Sequence[Shape]) -> int:
        for shape, axis in zip(shapes[: self._data_count], self._axes):
            if 0 <= axis < len(shape):
                return shape[axis]
        return 1

    def _spans(self, size: int) -> list[tuple[int, int]]:
        counts = [round(share * size / sum(self.workload)) for share in self.workload[:-1]]
        return list(itertools.pairwise([min(end, size) for end in (0, *itertools.accumulate(counts), size)]))

    def _resize(self, shapes: list[Shape]) -> None:
        """A context that gets no rows is left out of `execs`."""
        size, self._signature = self._size_of(shapes), None
        whole, heads = list(map(shapes.__getitem__, self._inputs.values())), self._watched_heads or self.graph.heads
        spans = dict(zip(self.replicas, self._spans(size) if len(self.replicas) > 1 else [(0, size)]))
        active: list[Replica] = []
        for replica, (start, stop) in spans.items():
            if stop > start or not (size or active):
                replica.resize(heads, whole if stop - start == size else self._shares(shapes, size, stop - start))
                active.append(replica)
        self.execs, self._rows, self._shapes, self.batch_size = active, spans, shapes, size

    def _shares(self, shapes: Sequence[Shape], size: int, rows: int) -> list[Shape]:
        """The shapes of the inputs of one of several contexts."""
        for node, place in self._inputs.items():
            if self._axes[place] >= 0 and shapes[place][self._axes[place]] != size:
                raise MXNetValueError(
                    f"{node.name!r} of shape {shapes[place]} cannot be split as a batch of {size} rows"
                )
        return [_with_rows(shapes[place], self._axes[place], rows) for place in self._inputs.values()]

    def reshape(self, data: list[DataDesc], labels: list[DataDesc]) -> None:
        def kinds(descs: Sequence[DataDesc]) -> list[Any]:
            return [(desc.name, desc.layout) for desc in descs]

        types = infer_types(self.graph, data + labels, {name: arrays[0] for name, arrays in self.copies.items()}, {})
        is_alike = all(like.dtype == self._types[node].dtype for node, like in types.items())
        if is_alike and kinds(data + labels) == kinds(self._descs):
            self._resize([desc.shape for desc in data + labels])
        else:
            self._describe(data, labels)
            self._types = types
            self._bind()

    def replace_arrays(self, copies: Mapping[str, list[NDArray]]) -> None:
        """Bind again, to other arrays for the parameters."""
        self.copies |= {name: list(copies[name]) for name in self.copies}
        self._bind()

    @property
    def data_shapes(self) -> list[DataDesc]:
        return list(map(self._described, range(self._data_count)))

    @property
    def label_shapes(self) -> list[DataDesc]:
        return list(map(self._described, range(self._data_count, len(self._descs))))

    def _described(self, place: int) -> DataDesc:
        desc = self._descs[place]
        dtype = next((self._types[n].dtype.type for n, i in self._inputs.items() if i == place), desc.dtype)
        return DataDesc(desc.name, self._shapes[place], dtype or FLOAT32.type, desc.layout)

    def output_shapes(self) -> list[tuple[int, ...]]:
        shapes = []
        for number, axis in enumerate(self.output_axes):
            parts = [replica.program.outputs[number].shape for replica in self.execs]
            shapes.append(_with_rows(parts[0], axis, sum(shape[axis] for shape in parts)))
        return shapes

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
        for name in saved.keys() & self.trained.keys():
            for source, target in zip(saved[name], self.grads[name]):
                source.copyto(target)

    def table_stypes(self) -> dict[str, str]:
        """The tables, which are the parameters that can be sharded by row, and how each was declared."""
        return {node.name: node.stype or DENSE for node in self._tables}

    def sparse_gradient_tables(self) -> set[str]:
        return {node.name for node, is_sparse in self._tables.items() if is_sparse}

    @functools.cached_property
    def _tables(self) -> dict[Node, bool]:
        graph, tensors = translate(self.graph.heads, self._types)
        parameters = {tensors[Entry(node)]: node for node in self._kept if node.name not in self.aux_names}
        trained = {tensors[Entry(node)]: node.name for node in self._requests}
        declared = {
            tensor for tensor, node in parameters.items() if node.growth or (node.sparse_grad and tensor in trained)
        }
        tables = find_tables(graph, parameters, trained, declared)
        return {node: tables[tensor] for tensor, node in parameters.items() if tensor in tables}

    def buffers_of(self, batch: Any) -> list[Buffer]:
        """A batch's data, then its labels if it has any and the module takes them."""
        try:
            if type(batch) is list:
                batch = self.joined(batch)
            data, labels = batch.data, getattr(batch, "label", None)
            if len(data) == self._data_count and isinstance(data, (list, tuple)):
                buffers = []
                for array in [*data, *labels] if labels and len(self._descs) > len(data) else data:
                    buffers.append(array._buffer if isinstance(array, NDArray) else to_buffer(array))
                return buffers
        except (AttributeError, TypeError) as error:
            raise MXNetTypeError(
                f"expected a DataBatch with lists of arrays, got {type(batch).__name__}: {error}"
            ) from None
        names = [desc.name for desc in self._descs[: self._data_count]]
        raise MXNetValueError(f"expected a DataBatch whose data has one array for each of {names}")

    def joined(self, parts: list[Any]) -> DataBatch:
        """One batch from a list of one for each context."""
        data = _merged([part.data for part in parts], self._axes, merge=True)
        labels = _merged([part.label or () for part in parts], self._axes[self._data_count :], merge=True)
        return DataBatch(data, labels, sum(part.pad or 0 for part in parts))

    def route(self, buffers: list[Buffer]) -> None:
        """Find which rows the next batch must fetch, if it is of the latest one's types. It must not change after."""
        self._routed = None
        if [(b.shape, b.stype, b.dtype, b.device) for b in buffers] == self._signature and len(self.replicas) == 1:
            self._deal(buffers)
            self._routed = buffers, self.execs[0].program.route()

    def forward(self, buffers: list[Buffer], is_train: bool, and_backward: bool = False) -> None:
        routed, self._routed = self._routed[1] if self._routed and self._routed[0] == buffers else None, None
        signature = [(buffer.shape, buffer.stype, buffer.dtype, buffer.device) for buffer in buffers]
        if signature != self._signature:
            self._adapt(buffers)
            self._signature = signature
        if and_backward and self._unfed:
            self._refuse_unfed()
        if len(self._inputs) < len(buffers) or len(self.replicas) > 1:
            self._deal(buffers)
        else:
            self.execs[0].feed(buffers, self._signature)
        for replica in self.execs:
            replica.forward(is_train, and_backward, routed)
        if and_backward and len(self.replicas) > len(self.execs):
            self._clear_idle()

    def _deal(self, buffers: list[Buffer]) -> None:
        places = [place for place in self._inputs.values() if place < len(buffers)]
        for replica in self.execs:
            parts = [buffers[place] for place in places]
            if len(self.execs) > 1:
                arrays, span = map(NDArray._wrap, parts), self._rows[replica]
                parts = [rows_between(a, self._axes[place], *span)._buffer for a, place in zip(arrays, places)]
            replica.feed(parts, self._signature)

    def expect(self, data_shapes: Sequence[Shape]) -> None:
        """Get ready for data of these shapes, and for labels with as many rows."""
        shapes, size, count = list(data_shapes), self._size_of(data_shapes), self._data_count
        for shape, axis in zip(self._shapes[count:], self._axes[count:]):
            shapes.append(_with_rows(shape, axis, size) if shape[axis] == self.batch_size else shape)
        self._resize(shapes)

    def _adapt(self, buffers: list[Buffer]) -> None:
        """Get ready for a new kind of batch."""
        shapes, count = [buffer.shape for buffer in buffers], self._data_count
        if len(buffers) == count:
            self.expect(shapes)
        elif len(buffers) == len(self._descs):
            self._resize(shapes)
        else:
            names = [desc.name for desc in self._descs[count:]]
            raise MXNetValueError(f"the batch has {len(buffers) - count} labels, but the module has {names}")
        absent = [node for node, place in self._inputs.items() if place >= len(buffers)]
        self._unfed = [node.name for node in absent + self.execs[0].never_fed]
        for node, place in self._inputs.items():
            if place < len(buffers) and buffers[place].stype != DENSE and node.name not in self._warned_dense:
                target = self.execs[0].program.buffers[node]
                if report_densified(node.name, buffers[place], target, self.fallback):
                    self._warned_dense.add(node.name)

    def _refuse_unfed(self) -> None:
        raise MXNetValueError(f"training needs {self._unfed}, which the batch lacks or which bind was not given")

    def backward(self, out_grads: Any) -> None:
        if self._unfed:
            self._refuse_unfed()
        if out_grads is None:
            for replica in self.execs:
                replica.backward()
        elif len(self.execs) == 1:
            self._backward(self.execs[0], [out_grads] if is_array(out_grads) else out_grads)
        else:
            heads = [NDArray._wrap(to_buffer(head)) for head in ([out_grads] if is_array(out_grads) else out_grads)]
            if len(heads) < len(self.output_names):
                raise MXNetValueError(f"there are {len(heads)} out_grads for the outputs {self.output_names}")
            for replica in self.execs:
                span = self._rows[replica]
                self._backward(
                    replica, [rows_between(head, axis, *span) for head, axis in zip(heads, self.output_axes)]
                )
        if len(self.replicas) > len(self.execs):
            self._clear_idle()

    def _backward(self, replica: Replica, heads: Any) -> None:
        replica.backward(head_gradients(list(heads), self.output_names, replica.program.outputs))

    def _clear_idle(self) -> None:
        for replica in self.replicas:
            if replica not in self.execs:
                replica.gradients.clear(only_written=True)

    def outputs(self, merge: bool) -> list[Any]:
        if merge and len(self.execs) == 1:
            return list(self.execs[0].outputs)
        return _merged([replica.outputs for replica in self.execs], self.output_axes, merge)

    def input_grads(self, merge: bool) -> list[Any]:
        data = [node for node, place in self._inputs.items() if place < self._data_count]
        grads: list[Any] = [list(map(replica.input_gradient, data)) for replica in self.execs]
        return _merged(grads, self._axes, merge)


def _with_rows(shape: Shape, axis: int, rows: int) -> Shape:
    return shape if axis < 0 else shape[:axis] + (rows,) + shape[axis + 1 :]


def _merged(by_context: Sequence[Sequence[NDArray]], axes: Sequence[int], merge: bool) -> list[Any]:
    by_array = [list(parts) for parts in zip(*by_context)]
    if not merge:
        return by_array
    return [parts[0] if axis < 0 else concatenate(parts, axis) for parts, axis in zip(by_array, axes)]
