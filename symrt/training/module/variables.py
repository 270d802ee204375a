"""The types of a Module's variables, and the arrays of those that outlast a batch."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence

from symrt.data.batch import DataDesc
from symrt.frontend.binding import check_bindable, list_names, requests_of
from symrt.frontend.ndarray import NDArray
from symrt.graph.inference import infer_dtypes_for_batch, infer_shapes
from symrt.graph.lines import made_at
from symrt.graph.passes.remote import find_tables
from symrt.graph.symbolic import Entry, Node, SymbolGraph
from symrt.graph.translate import translate
from symrt.kvstore.workers import known_size
from symrt.ops.core.builder import Value
from symrt.ops.core.inference import is_complete
from symrt.storage.buffers import DENSE, allocate
from symrt.storage.device import Device, Shape
from symrt.storage.dtypes import as_dtype
from symrt.storage.errors import MXNetError, MXNetValueError
from symrt.training.module.declaration import BindOptions, Declaration
from symrt.training.module.growing import new_table, undecided_table


class Variables:
    """`copies` has each parameter and auxiliary state, once for each context. `trained` has those with gradients.

    Of the arrays in `held`, one for each context, none is copied. Those in `loaded` are given up to it. If it
    `has_values`, those two must have them all. A rank of several makes placeholders for its tables, with no rows yet.
    """

    def __init__(
        self,
        declaration: Declaration,
        binding: BindOptions,
        held: Mapping[str, list[NDArray]],
        loaded: Mapping[str, NDArray],
        has_values: bool,
    ) -> None:
        self.param_names = declaration.needed_params((held or loaded) if has_values else None, binding.for_training)
        grad_req = declaration.gradient_requests(binding.grad_req, binding.for_training, binding.inputs_need_grad)
        self.graph = graph = declaration.symbol._graph
        check_bindable(graph, declaration.contexts[0], None, binding.fallback)
        self.requests = requests_of(graph, grad_req)
        self.adds_gradients = "write" not in grad_req.values()
        names = {*self.param_names, *declaration.aux_names}
        self._kept = {node.name: node for node in graph.variables if node.name in names}
        self.trained = {name: node for name, node in self._kept.items() if node in self.requests}
        self.growing = [name for name, node in self._kept.items() if node.growth]
        if self.growing and len(declaration.contexts) > 1:
            raise MXNetValueError(f"{self.growing[0]!r} is a growing table, which needs one context")

        firsts = {name: held[name][0] for name in self._kept if name in held}
        loaded = {name: array for name, array in loaded.items() if name in names}
        self.types = self._infer_types(binding.data + binding.labels, firsts, loaded)
        new = [node for name, node in self.trained.items() if name not in held and name not in loaded]
        _refuse_batch_axes(graph, new, binding.data + binding.labels, self.types)
        self.has_placeholders = not held and known_size() > 1 and bool(self._tables)
        devices = [context._device for context in declaration.contexts]
        self.copies = {
            name: list(held[name]) if name in held else self._new_arrays(node, devices, loaded.get(name))
            for name, node in self._kept.items()
        }

    def _new_arrays(self, node: Node, devices: list[Device], loaded: NDArray | None) -> list[NDArray]:
        like = self.types[node]
        if self.has_placeholders and node in self._tables:
            return [NDArray._wrap(undecided_table(node, like, device, known_size())) for device in devices]
        return [_new_array(node, like, device, loaded, may_adopt=not place) for place, device in enumerate(devices)]

    def on_context(self, place: int) -> dict[Node, NDArray]:
        return {node: self.copies[name][place] for name, node in self._kept.items()}

    def types_for(self, inputs: Sequence[DataDesc]) -> dict[Node, Value]:
        """What `types` would be for other inputs."""
        return self._infer_types(inputs, {name: arrays[0] for name, arrays in self.copies.items()}, {})

    def _infer_types(
        self, inputs: Sequence[DataDesc], held: Mapping[str, NDArray], loaded: Mapping[str, NDArray]
    ) -> dict[Node, Value]:
        """Every variable's type. Those that are `held` keep theirs, and those that are `loaded` their shapes."""
        graph = self.graph
        described, buffers = graph.named({desc.name: desc for desc in inputs}), graph.named(held)
        shapes = complete_shapes(
            graph, {n: one.shape for n, one in (described | graph.named(loaded) | buffers).items()}
        )
        offered = {node: as_dtype(desc.dtype) for node, desc in described.items() if desc.dtype is not None}
        given = {node: array._buffer.dtype for node, array in buffers.items()}
        dtypes = infer_dtypes_for_batch(graph, given, offered, set(self.trained.values()))
        return {node: Value(shapes[node], dtypes[Entry(node)], node.stype or DENSE) for node in graph.variables}  # type: ignore[arg-type]

    def table_stypes(self) -> dict[str, str]:
        """The tables, which are the parameters that can be sharded by row, and how each was declared."""
        return {node.name: node.stype or DENSE for node in self._tables}

    def sparse_gradient_tables(self) -> set[str]:
        return {node.name for node, is_sparse in self._tables.items() if is_sparse}

    @functools.cached_property
    def _tables(self) -> dict[Node, bool]:
        graph, tensors = translate(self.graph.heads, self.types)
        names = set(self.param_names)
        parameters = {tensors[Entry(node)]: node for name, node in self._kept.items() if name in names}
        trained = {tensors[Entry(node)]: node.name for node in self.requests}
        declared = {
            tensor for tensor, node in parameters.items() if node.growth or (node.sparse_grad and tensor in trained)
        }
        tables = find_tables(graph, parameters, trained, declared)
        return {node: tables[tensor] for tensor, node in parameters.items() if tensor in tables}


def complete_shapes(graph: SymbolGraph, given: Mapping[Node, Shape]) -> dict[Node, Shape]:
    shapes = infer_shapes(graph, given)
    if unknown := [node for node in graph.variables if not is_complete(shapes[Entry(node)])]:
        names = list_names([repr(node.name) for node in unknown])
        raise MXNetError(
            f"cannot infer the shape of {names}: give it to Variable, or to bind if it is an input"
            + made_at(unknown[0].line)
        )
    return {node: shapes[Entry(node)] or () for node in graph.variables}


def _refuse_batch_axes(
    graph: SymbolGraph, params: Sequence[Node], inputs: Sequence[DataDesc], types: Mapping[Node, Value]
) -> None:
    """In `x + bias`, a bias with no declared shape is guessed to have that of x, and so a row for each of a batch."""
    sizes = {desc.shape[0] for desc in inputs} - {1}
    suspects = [
        node
        for node in params
        if not is_complete(node.shape)
        and types[node].shape[0] in sizes
        and any(user.op and user.op.guesses for user in graph.network.successors(node))
    ]
    if not suspects:
        return
    try:
        doubled = infer_shapes(graph, graph.named({one.name: (2 * one.shape[0], *one.shape[1:]) for one in inputs}))
    except MXNetError:
        return  # the graph takes only this batch size
    for node in suspects:
        if doubled[Entry(node)] == (2 * types[node].shape[0], *types[node].shape[1:]):
            shape = types[node].shape
            raise MXNetValueError(
                f"the parameter {node.name!r} would get the shape {shape}, with a row for each place in a batch. "
                f"Declare its shape, as in Variable({node.name!r}, shape={shape[1:] or (1,)}){made_at(node.line)}"
            )


def _new_array(node: Node, like: Value, device: Device, loaded: NDArray | None, may_adopt: bool) -> NDArray:
    """An array for a parameter, with its loaded value if there is one."""
    buffer = loaded is not None and loaded._buffer
    if (
        may_adopt
        and buffer
        and not node.growth
        and (buffer.stype, buffer.dtype, buffer.device) == (like.stype, like.dtype, device)
    ):
        return loaded  # type: ignore[return-value]
    try:
        new = new_table(node, like, device) if node.growth else allocate(like.stype, like.shape, like.dtype, device)
        array = NDArray._wrap(new)
        return array if loaded is None else loaded.copyto(array)
    except MXNetError as error:
        raise MXNetError(f"{node}: {error}") from None
