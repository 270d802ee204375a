"""A Module's executors: one for each context and each recent size of batch, all on the same parameters."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from symrt.data.batch import DataBatch, DataDesc
from symrt.frontend.binding import Binding, Graph, check_bindable, list_names, requests_of
from symrt.frontend.context import Context
from symrt.frontend.executor import Executor
from symrt.frontend.foreign import is_array
from symrt.frontend.ndarray import NDArray
from symrt.frontend.symbol import Symbol
from symrt.graph.inference import infer_dtypes, infer_shapes
from symrt.graph.symbolic import Entry, Node
from symrt.ops.core.builder import Value
from symrt.ops.core.inference import is_complete
from symrt.runtime.fallback import WARN_FROM
from symrt.storage.buffers import DENSE, Buffer, RowSparse, allocate
from symrt.storage.device import Device
from symrt.storage.dtypes import FLOAT32, as_dtype
from symrt.storage.errors import MXNetError, MXNetTypeError, MXNetValueError
from symrt.training.arrays import clear, concatenate, rows_between, to_buffer
from symrt.training.module.input_checks import report_densified
from symrt.training.table_reads import Reads

_SIZES_KEPT = 4  # a full and a last batch, for training and for validation


@dataclass
class _Layout:
    """The executors for one set of input shapes. A context that gets no rows has none."""

    data: list[DataDesc]
    labels: list[DataDesc]
    batch_size: int
    executors: list[Executor]
    spans: list[tuple[int, int]]  # the rows of each
    idle: list[int]  # contexts


def _axis(desc: DataDesc) -> int:
    return DataDesc.get_batch_axis(desc.layout)


def _resized(desc: DataDesc, size: int) -> tuple[int, ...]:
    axis = _axis(desc)
    return desc.shape if axis < 0 else desc.shape[:axis] + (size,) + desc.shape[axis + 1 :]


def _with_shape(desc: DataDesc, shape: tuple[int, ...]) -> DataDesc:
    return DataDesc(desc.name, shape, desc.dtype, desc.layout)


class ExecutorGroup:
    """`copies` has each parameter and auxiliary state, and `grads` each trained one's gradient, once for each context.

    Of the arrays in `held`, one for each context, none is copied. Those in `loaded` are given up to the group.
    With `placeholders`, a table is an empty row_sparse array however it is declared, and nothing is loaded into it.
    """

    # If set, it is called with the executors and `is_train`, once they have been fed a batch.
    before_run: Callable[[Sequence[Executor], bool], None] | None = None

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
        self.output_names = symbol.list_outputs()
        attrs = symbol.attr_dict()
        self.output_axes = [
            DataDesc.get_batch_axis(attrs.get(e.node.name, {}).get("__layout__")) for e in symbol._heads
        ]
        self._graph = Graph(symbol._heads)
        kept = {*param_names, *self.aux_names}
        self._kept = dict.fromkeys(node for node in self._graph.variables if node.name in kept)
        self.copies = {node.name: list(held[node.name]) for node in self._kept if node.name in held}
        self.grads: dict[str, list[NDArray]] = {}
        self._loaded = loaded
        self._factors = False
        self._next_fallback = fallback
        self._layouts: dict[Any, _Layout] = {}
        self._warned_dense: set[str] = set()
        check_bindable(self._graph, contexts[0], None, fallback)
        self._requests = requests_of(self._graph, grad_req)
        if len(contexts) > 1 and any(start == stop for start, stop in self._spans(_batch_size(data))):
            raise MXNetValueError(f"a batch of {_batch_size(data)} rows is too small to split among {contexts}")
        self.has_placeholders = placeholders and self._place_holders(data + labels)
        self.reshape(data, labels)
        self._loaded = {}

    @property
    def execs(self) -> list[Executor]:
        return self._layout.executors

    @property
    def batch_size(self) -> int:
        return self._layout.batch_size

    @property
    def data_shapes(self) -> list[DataDesc]:
        return [self._described(desc) for desc in self._layout.data]

    @property
    def label_shapes(self) -> list[DataDesc]:
        return [self._described(desc) for desc in self._layout.labels]

    # MXNet has no public way to a Module's gradients, so its programs read these two.
    @property
    def param_arrays(self) -> list[list[NDArray]]:
        return [self.copies[name] for name in self.param_names]

    @property
    def grad_arrays(self) -> list[list[Any]]:
        return [self.grads.get(name) or [None] * len(self.contexts) for name in self.param_names]

    def output_shapes(self) -> list[tuple[int, ...]]:
        shapes = []
        for parts, axis in zip(self.outputs(merge=False), self.output_axes):
            first = parts[0].shape
            shapes.append(first if axis < 0 else (*first[:axis], sum(p.shape[axis] for p in parts), *first[axis + 1 :]))
        return shapes

    def factor_gradients(self, enabled: bool) -> None:
        """Let tables' gradients stay factored until something reads them."""
        self._factors = enabled
        for layout in self._layouts.values():
            for executor in layout.executors:
                executor._program.factor_gradients = enabled

    def table_stypes(self) -> dict[str, str]:
        """The tables, which are the parameters whose gradients are row_sparse, and how each was declared."""
        return {node.name: node.stype or DENSE for node in self._tables(self._layout.data + self._layout.labels)}

    def replace_arrays(self, copies: Mapping[str, list[NDArray]]) -> None:
        """Bind again, to other arrays for the parameters."""
        self.copies |= {name: list(copies[name]) for name in self.copies}
        self._layouts.clear()
        self.reshape(self._layout.data, self._layout.labels)

    def reshape(self, data: list[DataDesc], labels: list[DataDesc]) -> None:
        key = tuple((desc.name, desc.shape, desc.dtype, desc.layout) for desc in data + labels)
        self._layout = self._layouts.pop(key) if key in self._layouts else self._new_layout(data, labels)
        self._layouts[key] = self._layout  # the most recent comes last
        if len(self._layouts) > _SIZES_KEPT:
            del self._layouts[next(iter(self._layouts))]
        self._signature: list[Any] | None = None  # the kind of batch for which `_feeds` was made

    def buffers_of(self, batch: Any) -> list[Buffer]:
        """A batch's data, then its labels if it has any and the module takes them."""
        try:
            if type(batch) is list:
                batch = self.joined(batch)
            data, labels, layout = batch.data, getattr(batch, "label", None), self._layout
            if len(data) == len(layout.data) and isinstance(data, (list, tuple)):
                arrays = [*data, *labels] if labels and layout.labels else data
                return [array._buffer if isinstance(array, NDArray) else to_buffer(array) for array in arrays]
        except (AttributeError, TypeError) as error:
            raise MXNetTypeError(
                f"expected a DataBatch with lists of arrays, got {type(batch).__name__}: {error}"
            ) from None
        raise MXNetValueError(
            f"expected a DataBatch whose data has one array for each of {[d.name for d in layout.data]}"
        )

    def joined(self, parts: list[Any]) -> DataBatch:
        """One batch from a list of one for each context."""
        data = _merged([part.data for part in parts], list(map(_axis, self._layout.data)), merge=True)
        labels = _merged([part.label or () for part in parts], list(map(_axis, self._layout.labels)), merge=True)
        return DataBatch(data, labels, sum(part.pad or 0 for part in parts))

    def forward(self, buffers: list[Buffer], is_train: bool) -> None:
        signature = [(buffer.shape, buffer.stype, buffer.dtype) for buffer in buffers]
        if signature != self._signature:
            self._adapt(buffers)
            self._signature = signature
        if self._is_direct:
            for target, position in self._feeds[0]:
                target.assign(buffers[position])
            if self.before_run is not None:
                self.before_run(self._layout.executors, is_train)
            self._layout.executors[0].forward(is_train)
            return
        layout = self._layout
        axes = [_axis(desc) for desc in layout.data + layout.labels]
        for span, feeds in zip(layout.spans, self._feeds):
            for target, position in feeds:
                source = NDArray._wrap(buffers[position])
                part = source if len(layout.spans) == 1 else rows_between(source, axes[position], *span)
                part.copyto(NDArray._wrap(target))
        if self.before_run is not None:
            self.before_run(layout.executors, is_train)
        for executor in layout.executors:
            executor.forward(is_train)

    def backward(self, out_grads: Any) -> None:
        layout = self._layout
        if out_grads is None:
            for executor in layout.executors:
                executor.backward()
        elif len(layout.executors) == 1:
            layout.executors[0].backward(_on(out_grads, layout.executors[0].outputs[0].context))
        else:
            heads = [NDArray._wrap(to_buffer(head)) for head in ([out_grads] if is_array(out_grads) else out_grads)]
            if len(heads) < len(self.output_names):
                raise MXNetValueError(f"there are {len(heads)} out_grads for the outputs {self.output_names}")
            for executor, span in zip(layout.executors, layout.spans):
                parts = [rows_between(head, axis, *span) for head, axis in zip(heads, self.output_axes)]
                executor.backward(_on(parts, executor.outputs[0].context))
        for place in layout.idle:
            for name, arrays in self.grads.items():
                if self.grad_req[name] == "write":
                    clear(arrays[place])

    def outputs(self, merge: bool) -> list[Any]:
        executors = self._layout.executors
        if merge and len(executors) == 1:
            return list(executors[0].outputs)
        return _merged([executor.outputs for executor in executors], self.output_axes, merge)

    def input_grads(self, merge: bool) -> list[Any]:
        data = self._layout.data
        grads = [[executor.grad_dict[desc.name] for desc in data] for executor in self.execs]
        return _merged(grads, [_axis(desc) for desc in data], merge)

    def _described(self, desc: DataDesc) -> DataDesc:
        bound = self.execs[0].arg_dict.get(desc.name)
        return DataDesc(
            desc.name, desc.shape, desc.dtype or FLOAT32.type if bound is None else bound.dtype, desc.layout
        )

    def _adapt(self, buffers: list[Buffer]) -> None:
        """Find executors for a new kind of batch."""
        old = self._layout
        data = [_with_shape(desc, buffer.shape) for desc, buffer in zip(old.data, buffers)]
        if len(buffers) == len(data):
            size = _batch_size(data)
            labels = [
                _with_shape(desc, _resized(desc, size)) if desc.shape[_axis(desc)] == old.batch_size else desc
                for desc in old.labels
            ]
        elif len(buffers) == len(data) + len(old.labels):
            labels = [_with_shape(desc, buffer.shape) for desc, buffer in zip(old.labels, buffers[len(data) :])]
        else:
            names = [desc.name for desc in old.labels]
            raise MXNetValueError(f"the batch has {len(buffers) - len(data)} labels, but the module has {names}")
        self.reshape(data, labels)
        arguments = [executor.arg_dict for executor in self.execs]
        fed = [
            (desc.name, place)
            for place, desc in enumerate((data + labels)[: len(buffers)])
            if desc.name in arguments[0]
        ]
        self._feeds = [[(arrays[name]._buffer, place) for name, place in fed] for arrays in arguments]
        self._is_direct = len(arguments) == 1 and all(
            buffers[p].dtype == t.dtype and t.device.kind == "cpu" for t, p in self._feeds[0]
        )
        for (name, place), (target, _) in zip(fed, self._feeds[0]):
            source = buffers[place]
            if name not in self._warned_dense and report_densified(name, source, target, self.fallback):
                self._warned_dense.add(name)

    def _tables(self, inputs: list[DataDesc]) -> dict[Node, Value]:
        types = {node: Value(*found, node.stype or DENSE) for node, found in self._infer(inputs).items()}
        parameters = [node for node in self._kept if node.name not in self.aux_names]
        tables = Reads(self._graph.heads, types).tables(parameters, self._requests)
        return {node: types[node] for node in parameters if node in tables}

    def _place_holders(self, inputs: list[DataDesc]) -> bool:
        """Returns whether there are any tables."""
        for node, table in (tables := self._tables(inputs)).items():
            for by_name in (self.copies, self.grads) if node in self._requests else (self.copies,):
                buffers = [RowSparse(table.shape, table.dtype, context._device) for context in self.contexts]
                by_name[node.name] = list(map(NDArray._wrap, buffers))
        return bool(tables)

    def _spans(self, size: int) -> list[tuple[int, int]]:
        counts = [round(share * size / sum(self.workload)) for share in self.workload[:-1]]
        return list(itertools.pairwise([min(end, size) for end in (0, *itertools.accumulate(counts), size)]))

    def _new_layout(self, data: list[DataDesc], labels: list[DataDesc]) -> _Layout:
        size = _batch_size(data)
        spans = self._spans(size)
        active = [place for place, (start, stop) in enumerate(spans) if stop > start] or [0]
        executors = []
        for place in active:
            executors.append(self._bind(place, self._share(data + labels, size, spans[place])))
            executors[-1]._program.factor_gradients = self._factors
        idle = [place for place in range(len(spans)) if place not in active]
        return _Layout(data, labels, size, executors, [spans[place] for place in active], idle)

    def _bind(self, place: int, inputs: list[DataDesc]) -> Executor:
        graph, device = self._graph, self.contexts[place]._device
        arrays = {
            node: self.copies[node.name][place] for node in self._kept if place < len(self.copies.get(node.name, ()))
        }
        for node, (shape, dtype) in self._infer(inputs).items():
            if node not in arrays:
                arrays[node] = self._new_array(node, shape, dtype, device)
        known = {node: self.grads.get(node.name, ()) for node in self._kept}
        gradients = {node: grads[place] for node, grads in known.items() if place < len(grads)}
        binding = Binding(graph, device, arrays, self._requests, gradients, self._next_fallback)
        executor = Executor(binding, has_inputs=False)
        if any(found.nbytes >= WARN_FROM for found in executor._program.densifications):
            self._next_fallback = "allow"  # one warning is enough
        for node in self._kept:
            for by_name, by_node in ((self.copies, arrays), (self.grads, gradients)):
                if node in by_node and len(by_name.setdefault(node.name, [])) == place:
                    by_name[node.name].append(by_node[node])
        return executor

    def _infer(self, inputs: list[DataDesc]) -> dict[Node, tuple[Any, Any]]:
        """Every variable's shape and dtype. Parameters that exist keep theirs."""
        graph, described = self._graph, self._graph.named({desc.name: desc for desc in inputs})
        held = graph.named({name: arrays[0]._buffer for name, arrays in self.copies.items()})
        loaded = {node: self._loaded[node.name] for node in self._kept if node.name in self._loaded}
        shapes = infer_shapes(graph.network, {node: one.shape for node, one in (described | loaded | held).items()})
        if unknown := [repr(node.name) for node in graph.variables if not is_complete(shapes[Entry(node)])]:
            raise MXNetError(
                f"cannot infer the shape of {list_names(unknown)}: give it to Variable, or to bind if it is an input"
            )
        given = {node: as_dtype(d.dtype) for node, d in described.items() if d.dtype is not None and node.dtype is None}
        dtypes = infer_dtypes(
            graph.network, given | {node: one.dtype for node, one in held.items()}, assume_float32=True
        )
        return {node: (shapes[Entry(node)], dtypes[Entry(node)]) for node in graph.variables}

    def _new_array(self, node: Node, shape: Any, dtype: Any, device: Device) -> NDArray:
        stype, loaded = node.stype or DENSE, self._loaded.get(node.name) if node in self._kept else None
        if (
            loaded is not None
            and (loaded.stype, loaded._buffer.dtype, loaded._buffer.device) == (stype, dtype, device)
            and node.name not in self.copies
        ):
            return loaded
        try:
            array = NDArray._wrap(allocate(stype, shape, dtype, device))
        except MXNetError as error:
            raise MXNetError(f"{node}: {error}") from None
        return array if loaded is None else loaded.copyto(array)

    def _share(self, inputs: list[DataDesc], size: int, span: tuple[int, int]) -> list[DataDesc]:
        """The inputs of one context."""
        inputs = [desc for desc in inputs if desc.name in self.grad_req]
        if span == (0, size):
            return inputs
        if odd := [desc for desc in inputs if _axis(desc) >= 0 and desc.shape[_axis(desc)] != size]:
            raise MXNetValueError(f"{odd[0].name!r} of shape {odd[0].shape} cannot be split as a batch of {size} rows")
        return [_with_shape(desc, _resized(desc, span[1] - span[0])) for desc in inputs]


def _batch_size(data: list[DataDesc]) -> int:
    return next((desc.shape[_axis(desc)] for desc in data if 0 <= _axis(desc) < len(desc.shape)), 1)


def _on(heads: Any, context: Context) -> list[Any]:
    listed = [heads] if is_array(heads) else heads
    return [head.as_in_context(context) if isinstance(head, NDArray) else head for head in listed]


def _merged(by_context: Sequence[Sequence[NDArray]], axes: Sequence[int], merge: bool) -> list[Any]:
    by_array = [list(parts) for parts in zip(*by_context)]
    if not merge:
        return by_array
    return [parts[0] if axis < 0 else concatenate(parts, axis) for parts, axis in zip(by_array, axes)]
