"""Executor: a symbol that is bound to arrays and compiled."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from symrt.frontend import foreign, nodes
from symrt.frontend.binding import Binding, bind_arrays, check_names, list_names, rebind
from symrt.frontend.bound_arrays import BoundDict, BoundList
from symrt.frontend.context import Context, context_of
from symrt.frontend.dense_on_demand import mark_results
from symrt.frontend.ndarray import NDArray, as_buffer, exact_buffer
from symrt.frontend.symbol_json import read_json, write_json
from symrt.frontend.turns import Turns
from symrt.graph.losses import refuse_ignored_factors
from symrt.graph.symbolic import Entry, Node, graph_of
from symrt.ops.core.elastic import Elastic, snapshot
from symrt.ops.core.record import OPERATORS
from symrt.runtime.explain import Explanation, explain
from symrt.runtime.fallback import enforce
from symrt.runtime.program import Program, Request
from symrt.storage.buffers import Buffer, Csr, Dense, Sparse
from symrt.storage.device import CPU
from symrt.storage.errors import MXNetError, MXNetTypeError, MXNetValueError
from symrt.storage.writes import Reader, note_write


def _shown(name: str) -> Any:
    """An attribute that cannot be assigned to."""
    return property(lambda executor: executor._shown[name])


class Executor:
    """Runs a symbol forward and backward. Make one with `Symbol.bind` or `Symbol.simple_bind`.

    `outputs`, `arg_arrays`, `grad_arrays` and `aux_arrays` are lists in the symbol's order; `output_dict`, `arg_dict`,
    `grad_dict` and `aux_dict` have the same arrays by name. Each stays the same array for the executor's life, so
    write into it (`exe.arg_dict["w"][:] = ...`), and copy an output that must outlast the next `forward`.

    A deep copy or a pickle is bound anew to copies of all those arrays. It has no monitor, and no forward pass yet.
    """

    arg_dict, grad_dict, aux_dict = _shown("arg_dict"), _shown("grad_dict"), _shown("aux_dict")
    arg_arrays, grad_arrays, aux_arrays = _shown("arg_arrays"), _shown("grad_arrays"), _shown("aux_arrays")

    def __init__(self, binding: Binding) -> None:
        graph, self._binding = binding.graph, binding
        if binding.requests:
            refuse_ignored_factors(graph.heads)
        self._program = program = self._compile(graph.heads)
        self._has_warned = enforce(binding.fallback, program.densifications, program.whole_costs)
        allocated = binding.requests.keys() - binding.gradients.keys()
        for node in allocated:
            binding.gradients[node] = NDArray._wrap(self._program.gradients[node])
        self._outputs = [NDArray._wrap(snapshot(buffer)) for buffer in program.outputs]
        self._resized = [pair for pair in zip(self._outputs, program.outputs) if type(pair[1]) is Elastic]
        mark_results(binding, self._outputs, allocated)
        arguments = {node.name: binding.arrays[node] for node in graph.arguments}
        aux = {node.name: binding.arrays[node] for node in graph.aux}
        gradients = {node.name: binding.gradients.get(node) for node in graph.arguments}
        self._shown: dict[str, Any] = {}
        for kind, arrays in (("arg", arguments), ("aux", aux), ("grad", gradients)):
            self._shown |= {f"{kind}_dict": BoundDict(arrays), f"{kind}_arrays": BoundList(arrays.values())}
        self._arguments = {name: array._buffer for name, array in arguments.items()}
        self._aux = {name: array._buffer for name, array in aux.items()}
        self._output_names = nodes.output_names(graph.heads)
        self._needed = self._read_by_backward() if binding.requests else {}
        self._reader, self._turns = self._watch(), Turns(self._outputs)
        self._monitor: Callable[[], None] | None = None
        # By output, for an executor from `reshape`: the parent's memory, at whose start the output is shown.
        self._borrowed: dict[int, Dense] = {}
        self._is_new = True

    def _compile(self, heads: Sequence[Entry]) -> Program:
        binding = self._binding
        variables = {node: array._buffer for node, array in binding.arrays.items()}
        gradients = {node: array._buffer for node, array in binding.gradients.items()}
        requests = {node: Request(request, gradients.get(node)) for node, request in binding.requests.items()}
        return Program(heads, variables, requests, binding.device, precision=binding.precision)

    def _read_by_backward(self) -> dict[str, Buffer]:
        """The outputs that it reads, and the variables that it reads and the program does not change."""
        typed, arrays = self._program.graph, self._binding.arrays
        read = {tensor.base for step in typed.instructions if step.origin.backward for tensor in step.inputs}
        outputs = zip(self._output_names, typed.outputs, self._program.outputs)
        results = {name: buffer for name, tensor, buffer in outputs if tensor.base in read}
        tensors, constant = self._program.compiled.tensors, arrays.keys() - self._program.changed_variables()
        return results | {node.name: arrays[node]._buffer for node in constant if tensors[node].base in read}

    def _watch(self) -> Reader:
        """A reader of all that must not change between forward and backward, from now on."""
        needed = {name: snapshot(one) if type(one) is Elastic else one for name, one in self._needed.items()}
        return Reader(needed | self._arguments | self._aux if self._binding.requests else {}, needed)

    @property
    def outputs(self) -> list[NDArray]:
        return list(self._outputs)

    @property
    def output_dict(self) -> dict[str, NDArray]:
        names = self._output_names
        if len(set(names)) < len(names):
            raise MXNetValueError(f"some outputs have the same name: {list_names(names)}")
        return dict(zip(names, self._outputs))

    def forward(self, is_train: bool = False, **kwargs: Any) -> list[NDArray]:
        """Compute the outputs, and return them. While several threads use the executor, it returns copies.

        Parameters
        ----------
        is_train : whether operators such as Dropout act as in training.
        **kwargs : arrays to copy into the arguments of those names first.
        """
        with self._turns.lock:
            self._turns.take()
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
            for number in self._borrowed:
                self._outputs[number]._buffer.assign(self._program.outputs[number])
            for array, head in zip(self._outputs, self._binding.graph.heads):
                if head.node.op:  # another executor may read it
                    note_write(array._buffer)
            if self._resized:  # their memory may have moved
                self._reader = self._watch()
            else:
                self._reader.start()
            if self._monitor:
                self._monitor()
            return [array.copy() for array in self._outputs] if self._turns.overtaken else list(self._outputs)

    def backward(self, out_grads: Any = None, is_train: bool = True) -> None:
        """Compute the gradients for the last `forward`. If there has been none, one is run first, for training.

        It raises if an argument or an output that it needs has been written to since, or if another thread has run
        `forward`.

        Parameters
        ----------
        out_grads : the gradient of the output, or a list or dict of one for each. Losses need none.
        is_train : ignored; the mode is that of `forward`.
        """
        with self._turns.lock:
            self._turns.check()
            heads = None if out_grads is None else head_gradients(out_grads, self._output_names, self._program.outputs)
            if self._is_new:
                heads = heads and [head and head.copy() for head in heads]  # they may be the outputs themselves
                self.forward(is_train=True)
            if self._program.has_run and (name := self._reader.overwritten()):
                raise MXNetError(f"{name!r} has been written to since forward, so run forward again before backward")
            self._program.backward(heads)

    def _copy_in(self, items: Sequence[tuple[str, Buffer, Any]]) -> None:
        """Everything is checked before anything is overwritten."""
        sources = [_source_for(name, target, value) for name, target, value in items]
        with self._binding.device.current():
            if len(items) > 1:  # as in forward(a=exe.arg_dict["b"], b=exe.arg_dict["a"])
                targets = {target for _, target, _ in items}
                sources = [s.copy() if s in targets and s is not item[1] else s for s, item in zip(sources, items)]
            for (_, target, _), source in zip(items, sources):
                note_write(target)
                target.assign(source)

    def copy_params_from(
        self,
        arg_params: Mapping[str, Any],
        aux_params: Mapping[str, Any] | None = None,
        allow_extra_params: bool = False,
    ) -> None:
        """Copy arrays into the arguments and auxiliary states of their names, which keep their dtype and storage.

        Parameters
        ----------
        arg_params, aux_params : the arrays, by name.
        allow_extra_params : skip a name that the symbol lacks, instead of raising.
        """
        items = []
        for noun, ours, given in (
            ("argument", self._arguments, arg_params),
            ("auxiliary state", self._aux, aux_params),
        ):
            for name, value in (given or {}).items():
                if name in ours:
                    items.append((name, ours[name], value))
                elif not allow_extra_params:
                    raise MXNetValueError(f"there is no {noun} {name!r}; allow_extra_params=True would skip it")
        with self._turns.lock:
            self._copy_in(items)

    def reshape(self, partial_shaping: bool = False, allow_up_sizing: bool = False, **kwargs: Any) -> Executor:
        """A new executor for other shapes of the named arguments, which shares this one's arrays where they fit.

        That includes dense outputs: the `forward` of either executor overwrites those of both.

        Parameters
        ----------
        partial_shaping : let arguments that are not named change shape too.
        allow_up_sizing : let arrays grow, into new memory.
        **kwargs : the new shapes, by name.
        """
        binding = rebind(self._binding, kwargs, partial_shaping, allow_up_sizing)
        child = Executor(dataclasses.replace(binding, fallback=self._next_fallback()))
        for number, (head, output) in enumerate(zip(binding.graph.heads, child._program.outputs)):
            whole, size = self._borrowed.get(number, self._program.outputs[number]), math.prod(output.shape)
            # A variable is shared as an argument.
            if head.node.op and type(whole) is Dense and type(output) is Dense and size <= whole.flat.size:
                child._borrowed[number] = whole
                child._outputs[number]._buffer = Dense(whole.flat[:size].reshape(output.shape), whole.device)
        return child

    def _next_fallback(self) -> str:
        """An executor that is made from this one does not repeat its warning."""
        return "allow" if self._has_warned and self._binding.fallback == "warn" else self._binding.fallback

    def __reduce__(self) -> tuple[Any, ...]:
        binding = self._binding
        requests = {node.name: request for node, request in binding.requests.items()}
        arrays = self.arg_dict, self.grad_dict, requests, self.aux_dict
        text, ctx = write_json(binding.graph), context_of(binding.device)
        return _bind_again, (text, ctx, arrays, self._next_fallback(), self.outputs, binding.precision)

    def explain(self, timed: bool = False) -> Explanation:
        """Every step forward and backward, with its shape, storage and kernel, and every array that is made dense.

        Print it for a table.

        Parameters
        ----------
        timed : run the steps, and give each one's time.
        """
        with self._turns.lock:
            return explain(self._program, timed)

    def set_monitor_callback(self, callback: Callable[[str, NDArray], object], monitor_all: bool = False) -> None:
        """After each `forward`, show every operator's outputs to a function.

        The executor is compiled again, to keep those arrays. Call `forward` before the next `backward`.

        Parameters
        ----------
        callback : called with a name and an array.
        monitor_all : show the inputs too.
        """
        graph, block = self._binding.graph, OPERATORS["BlockGrad"]
        watched: list[tuple[str, Entry]] = []
        for node in graph.nodes:
            if node.op and monitor_all:
                for name, entry in zip(node.op.input_names(node.attrs), node.inputs):
                    if entry.node.op is None:
                        watched.append((entry.node.name, entry))
                    watched.append((f"{node.name}_{name}", entry))
            if node.op:
                entries = nodes.visible_entries(node)
                watched += zip(nodes.output_names(entries), entries)
        taps = {entry: Entry(Node(name, block, block.parse({}), (entry,))) for name, entry in watched}
        self._program = self._compile([*graph.heads, *taps.values()])
        self._borrowed, self._reader = {}, self._watch()
        for array, buffer in zip(self._outputs, self._program.outputs):
            array._buffer = buffer
        arrays = dict(zip(taps, map(NDArray._wrap, self._program.outputs[len(self._outputs) :])))

        def report() -> None:
            for name, entry in watched:
                callback(name, arrays[entry])

        self._monitor = report


def _bind_again(
    text: str, ctx: Context, arrays: tuple[Any, ...], fallback: str, outputs: list[NDArray], precision: str = "float32"
) -> Executor:
    args, gradients, requests, aux = arrays
    graph = graph_of(read_json(text, "a copied executor"))
    executor = Executor(bind_arrays(graph, ctx, args, gradients, requests, aux, None, fallback, precision))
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
        check_names(given, names, "out_grads", "output")
        given = [given.get(name) for name in names]
    elif not isinstance(given, list | tuple):
        given = [given]
    if len(given) > len(names):
        raise MXNetValueError(f"there are {len(given)} out_grads for the outputs {list_names(names)}")
    return [
        None if value is None else as_buffer(_array("a head gradient", value), output.dtype, output.device)
        for value, output in zip(given, outputs)
    ]


def _array(name: str, value: Any) -> Any:
    if not (isinstance(value, NDArray) or foreign.is_array(value)):
        raise foreign.MXNetUnreadable(f"{name}: an array is needed, not {type(value).__name__}")
    return value


def _source_for(name: str, target: Buffer, value: Any) -> Buffer:
    """`value` as a buffer that can be assigned to `target` without fail."""
    cure = "Give the argument a dtype that can, in type_dict or in its Variable"
    earlier = target if isinstance(target, Csr) and target.device is CPU else None
    source = exact_buffer(_array(name, value), target.dtype, target.device, f"the array for {name!r}", cure, earlier)
    try:
        if source.shape != target.shape:
            raise MXNetValueError(f"the shape must be {target.shape}, as when it was bound, but it is {source.shape}")
        if isinstance(source, Sparse):
            source.settle()
    except MXNetError as error:
        raise type(error)(f"{name}: {error}") from None
    return source
