"""Executor: a symbol that is bound to arrays and compiled."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from symrt.frontend import foreign, nodes
from symrt.frontend.binding import Binding, Graph, bind_arrays, list_names, rebind
from symrt.frontend.context import Context, context_of
from symrt.frontend.ndarray import NDArray, as_buffer, exact_buffer
from symrt.frontend.shared_outputs import SharedOutputs
from symrt.frontend.stand_ins import mark_stand_ins
from symrt.frontend.symbol_json import read_json, write_json
from symrt.graph.symbolic import Entry, Node
from symrt.ops.core.elastic import Elastic, snapshot
from symrt.ops.core.record import OPERATORS
from symrt.runtime.explain import Explanation, explain
from symrt.runtime.fallback import enforce
from symrt.runtime.program import Program, Request
from symrt.storage.buffers import Buffer, Sparse
from symrt.storage.errors import MXNetError, MXNetTypeError, MXNetValueError


class Executor:
    """Runs a symbol forward and backward. Make one with `Symbol.bind` or `Symbol.simple_bind`.

    `outputs`, `arg_arrays`, `grad_arrays` and `aux_arrays` are lists in the symbol's order; `output_dict`, `arg_dict`,
    `grad_dict` and `aux_dict` have the same arrays by name. Each stays the same array for the executor's life, so
    write into it (`exe.arg_dict["w"][:] = ...`), and copy an output that must outlast the next `forward`.

    A deep copy or a pickle is bound anew to copies of all those arrays. It has no monitor, and no forward pass yet.
    """

    def __init__(self, binding: Binding) -> None:
        graph, self._binding = binding.graph, binding
        self._program = program = self._compile(graph.heads)
        self._has_warned = enforce(binding.fallback, program.densifications, program.whole_costs)
        allocated = binding.requests.keys() - binding.gradients.keys()
        for node in allocated:
            binding.gradients[node] = NDArray._wrap(self._program.gradients[node])
        self.outputs = [NDArray._wrap(snapshot(buffer)) for buffer in program.outputs]
        self._resized = [pair for pair in zip(self.outputs, program.outputs) if type(pair[1]) is Elastic]
        mark_stand_ins(binding, self.outputs, allocated)
        self.arg_dict = {node.name: binding.arrays[node] for node in graph.arguments}
        self.aux_dict = {node.name: binding.arrays[node] for node in graph.aux}
        self.grad_dict: dict[str, Any] = {node.name: binding.gradients.get(node) for node in graph.arguments}
        self.arg_arrays, self.aux_arrays = list(self.arg_dict.values()), list(self.aux_dict.values())
        self.grad_arrays = list(self.grad_dict.values())
        self._arguments = {name: array._buffer for name, array in self.arg_dict.items()}
        self._output_names = nodes.output_names(graph.heads)
        self._monitor: Callable[[], None] | None = None
        self._shared: SharedOutputs | None = None  # only once `reshape` is used
        self._is_new = True

    def _compile(self, heads: Sequence[Entry]) -> Program:
        binding = self._binding
        variables = {node: array._buffer for node, array in binding.arrays.items()}
        gradients = {node: array._buffer for node, array in binding.gradients.items()}
        requests = {node: Request(request, gradients.get(node)) for node, request in binding.requests.items()}
        return Program(heads, variables, requests, binding.device)

    @property
    def output_dict(self) -> dict[str, NDArray]:
        names = self._output_names
        if len(set(names)) < len(names):
            raise MXNetValueError(f"some outputs have the same name: {list_names(names)}")
        return dict(zip(names, self.outputs))

    def forward(self, is_train: bool = False, **kwargs: Any) -> list[NDArray]:
        """Copy the given arrays into the arguments of those names, compute the outputs, and return them."""
        self._is_new = False
        if kwargs:
            arguments = self._arguments
            if not kwargs.keys() <= arguments.keys():
                unknown = min(kwargs.keys() - arguments.keys())
                raise MXNetTypeError(f"there is no argument {unknown!r}; there are {list_names(list(arguments))}")
            self._copy_in([(name, arguments[name], value) for name, value in kwargs.items()])
        self._program.forward(bool(is_train))
        for array, buffer in self._resized:  # it has a row for each entry of a csr array
            array._buffer = snapshot(buffer)
        if self._shared:
            self._shared.publish()
        if self._monitor:
            self._monitor()
        return self.outputs

    def backward(self, out_grads: Any = None, is_train: bool = True) -> None:
        """Compute the gradients for the last `forward`. If there has been none, one is run first, for training.

        `out_grads` is the gradient of the output, or a list or dict of one for each. Losses need none, and any
        beyond the number of outputs are ignored.
        """
        heads = None if out_grads is None else head_gradients(out_grads, self._output_names, self._program.outputs)
        if self._is_new:
            heads = heads and [head and head.copy() for head in heads]  # they may be the outputs themselves
            self.forward(is_train=True)
        if self._shared and self._shared.kept:
            with self._shared.as_computed():
                self._program.backward(heads)
        else:
            self._program.backward(heads)

    def _copy_in(self, items: Sequence[tuple[str, Buffer, Any]]) -> None:
        """Everything is checked before anything is overwritten."""
        sources = [_source_for(name, target, value) for name, target, value in items]
        with self._binding.device.current():
            if len(items) > 1:  # as in forward(a=exe.arg_dict["b"], b=exe.arg_dict["a"])
                targets = {target for _, target, _ in items}
                sources = [s.copy() if s in targets and s is not item[1] else s for s, item in zip(sources, items)]
            for (_, target, _), source in zip(items, sources):
                target.assign(source)

    def copy_params_from(
        self,
        arg_params: Mapping[str, Any],
        aux_params: Mapping[str, Any] | None = None,
        allow_extra_params: bool = False,
    ) -> None:
        """Copy arrays into the arguments and auxiliary states of their names, which keep their dtype and storage."""
        items = []
        for noun, ours, given in (
            ("argument", self.arg_dict, arg_params),
            ("auxiliary state", self.aux_dict, aux_params),
        ):
            for name, value in (given or {}).items():
                if name in ours:
                    items.append((name, ours[name]._buffer, value))
                elif not allow_extra_params:
                    raise MXNetValueError(f"there is no {noun} {name!r}; allow_extra_params=True would skip it")
        self._copy_in(items)

    def reshape(self, partial_shaping: bool = False, allow_up_sizing: bool = False, **kwargs: Any) -> Executor:
        """A new executor for other shapes of the named arguments, which shares this one's arrays where they fit.

        That includes dense outputs: the `forward` of either executor overwrites those of both.
        Unnamed arguments may change shape only with `partial_shaping`, and arrays may grow only with `allow_up_sizing`.
        """
        binding = rebind(self._binding, kwargs, partial_shaping, allow_up_sizing)
        child = Executor(dataclasses.replace(binding, fallback=self._next_fallback()))
        self._shared = self._shared or SharedOutputs(self._program.outputs)
        child._shared = SharedOutputs(child._program.outputs)
        for number, head in enumerate(binding.graph.heads):
            if head.node.op:  # a variable is shared as an argument
                child.outputs[number]._buffer = child._shared.borrow(number, self._shared)
        return child

    def _next_fallback(self) -> str:
        """An executor that is made from this one does not repeat its warning."""
        return "allow" if self._has_warned and self._binding.fallback == "warn" else self._binding.fallback

    def __reduce__(self) -> tuple[Any, ...]:
        binding = self._binding
        requests = {node.name: request for node, request in binding.requests.items()}
        arrays = self.arg_dict, self.grad_dict, requests, self.aux_dict
        text, ctx = write_json(binding.graph.heads), context_of(binding.device)
        return _bind_again, (text, ctx, arrays, self._next_fallback(), self.outputs)

    def explain(self, timed: bool = False) -> Explanation:
        """Every step forward and backward, with its shape, storage and kernel, and every array that is made dense.

        Print it for a table. With `timed`, the steps are run, and each has its time.
        """
        return explain(self._program, timed)

    def set_monitor_callback(self, callback: Callable[[str, NDArray], object], monitor_all: bool = False) -> None:
        """After each `forward`, call `callback(name, array)` for every operator's outputs, and inputs if `monitor_all`.

        The executor is compiled again, to keep those arrays. Call `forward` before the next `backward`.
        """
        graph, block = self._binding.graph, OPERATORS["BlockGrad"]
        watched: list[tuple[str, Entry]] = []
        for node in graph.nodes:
            if node.op and monitor_all:
                for name, entry in zip(node.op.input_names(node.attrs), node.inputs):
                    watched += [(entry.node.name, entry)] * (entry.node.op is None) + [(f"{node.name}_{name}", entry)]
            if node.op:
                entries = nodes.visible_entries(node)
                watched += zip(nodes.output_names(entries), entries)
        taps = {entry: Entry(Node(name, block, block.parse({}), (entry,))) for name, entry in watched}
        self._program = self._compile([*graph.heads, *taps.values()])
        self._shared = None
        for array, buffer in zip(self.outputs, self._program.outputs):
            array._buffer = buffer
        arrays = dict(zip(taps, map(NDArray._wrap, self._program.outputs[len(self.outputs) :])))

        def report() -> None:
            for name, entry in watched:
                callback(name, arrays[entry])

        self._monitor = report


def _bind_again(text: str, ctx: Context, arrays: tuple[Any, ...], fallback: str, outputs: list[NDArray]) -> Executor:
    args, gradients, requests, aux = arrays
    graph = Graph(read_json(text, "a copied executor"))
    executor = Executor(bind_arrays(graph, ctx, args, gradients, requests, aux, None, fallback))
    for output, values in zip(executor.outputs, outputs):
        values.copyto(output)
    return executor


def head_gradients(given: Any, names: Sequence[str], outputs: Sequence[Buffer]) -> list[Any]:
    """What `backward` was given, as a buffer or None for each output."""
    if isinstance(given, NDArray):
        return [given._buffer]
    if isinstance(given, Mapping):
        if len(set(names)) < len(names):
            raise MXNetValueError(f"some outputs have the same name: {list_names(names)}")
        given = [given.get(name) for name in names]
    elif not isinstance(given, list | tuple):
        given = [given]
    return [
        None if value is None else as_buffer(_array("a head gradient", value), output.dtype, output.device)
        for value, output in zip(given, outputs[: len(names)])
    ]


def _array(name: str, value: Any) -> Any:
    if not (isinstance(value, NDArray) or foreign.is_array(value)):
        raise foreign.MXNetUnreadable(f"{name}: an array is needed, not {type(value).__name__}")
    return value


def _source_for(name: str, target: Buffer, value: Any) -> Buffer:
    """`value` as a buffer that can be assigned to `target` without fail."""
    cure = "Give the argument a dtype that can, in type_dict or in its Variable"
    source = exact_buffer(_array(name, value), target.dtype, target.device, f"the array for {name!r}", cure)
    try:
        if source.shape != target.shape:
            raise MXNetValueError(f"the shape must be {target.shape}, as when it was bound, but it is {source.shape}")
        if isinstance(source, Sparse):
            source.settle()
    except MXNetError as error:
        raise type(error)(f"{name}: {error}") from None
    return source
