"""Symbol: what a user can ask of a graph's outputs. symbol_building.py makes the nodes."""

from __future__ import annotations

import dataclasses
import numbers
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, Self

from symrt.frontend import nodes, operand, symbol_indexing
from symrt.frontend.absent import AbsentName, NotImplementedForSymbol
from symrt.frontend.binding import bind_arrays, bind_shapes, match_variables
from symrt.frontend.context import Context
from symrt.frontend.executor import Executor
from symrt.frontend.functions import Arguments, Flavour
from symrt.frontend.indexing import MXNetKeyError
from symrt.frontend.operand import Binary, Operand, is_number
from symrt.frontend.sizes import shape_of
from symrt.frontend.symbol_building import binary_call, build, constant_call, single_entry, symbol_of
from symrt.frontend.symbol_json import read_json, write_json
from symrt.graph.inference import infer_dtypes, infer_partial_shapes, infer_shapes, infer_stypes
from symrt.graph.symbolic import Entry, Node, SymbolGraph, graph_of
from symrt.ops.core.inference import is_complete
from symrt.ops.core.record import OPERATORS
from symrt.storage.atomic import Path, atomic_write
from symrt.storage.dtypes import BOOL, as_dtype
from symrt.storage.errors import MXNetIndexError, MXNetTypeError, MXNetValueError

if TYPE_CHECKING:
    import networkx as nx

Inferred = tuple[Any, Any, Any]  # a list each for the arguments, the outputs and the auxiliary states


def constant(value: Any, dtype: Any = None, name: str | None = None) -> Symbol:
    """An array that is part of the symbol: it is saved with it, and is never bound or trained.

    A NumPy array becomes one wherever a symbol is expected.

    Parameters
    ----------
    value : a dense array, nested lists or a number. It is copied.
    dtype : by default, that of the symbols that it meets, or else float32. Integers that float32 would round are int64.
    name : the node's name; by default one is made up.
    """
    return build(constant_call(value, Symbol, dtype, name), Symbol)


def combine(rule: Binary, left: Any, right: Any, hint: str | None = None) -> Any:
    """A function of two symbols, which are broadcast, or numbers."""
    if is_number(left) and is_number(right):
        return rule.on_numbers(left, right)
    return build(binary_call(rule, left, right, hint), Symbol)


def _needs_values(name: str, alias: str | None = None) -> Callable[..., NoReturn]:
    def refuse(self: Symbol, *args: Any) -> NoReturn:
        raise NotImplementedForSymbol(name, alias)

    refuse.__doc__ = "Raises: a symbol has no values."
    return refuse


class Symbol(Operand):
    """One or more outputs of a graph of operators. Symbols never change: applying an operator makes a new one."""

    __slots__ = ("_heads", "_is_list", "_kept_graph")
    __array_ufunc__ = None  # NumPy would take a symbol for a list of itself
    _flavour = Flavour(
        "symrt.symbol",
        "Symbol; one that is left out becomes a new variable",
        {
            "name": "the node's name; by default one is made up",
            "attr": "notes on the node, as strings",
            "out": "must be None",
        },
        lambda value: isinstance(value, Symbol),
        lambda call: build(call, Symbol),
    )

    def __init__(self, heads: Iterable[Entry], is_list: bool = True) -> None:
        self._heads = tuple(heads)
        self._is_list = is_list  # if not, it is one tensor, which a slice would not cut
        self._kept_graph: SymbolGraph | None = None

    @property
    def _graph(self) -> SymbolGraph:
        """It is built when it is first needed, as most symbols are only steps on the way to another."""
        if self._kept_graph is None:
            self._kept_graph = graph_of(self._heads)
        return self._kept_graph

    @property
    def _node(self) -> Node | None:
        """The node that all outputs belong to, unless this is a group."""
        node = self._heads[0].node
        return node if all(head.node is node for head in self._heads) else None

    @property
    def name(self) -> str | None:
        """The node's name, or None for a group."""
        return node.name if (node := self._node) else None

    @property
    def shape(self) -> Any:
        """The sizes of this tensor, as far as its variables declare them.

        One that follows the batch, or is not declared, is symbolic. It may stand in arithmetic, `reshape`,
        `broadcast_to`, `zeros`, `ones`, `full`, `arange` and `x[:size]`, and is settled for each batch.
        """
        if len(self._heads) != 1:
            raise AbsentName(f"{self} has {len(self._heads)} outputs, and so no one shape; index it")
        return shape_of(Symbol, self._heads[0])

    @property
    def ndim(self) -> int:
        """The number of axes. It raises unless that follows from the variables' declared shapes."""
        return len(self.shape)

    @property
    def T(self) -> Symbol:
        """The tensor with its axes in reverse order."""
        return self.transpose()

    def __repr__(self) -> str:
        if self._node:
            return f"<Symbol {self.name}>"
        return f"<Symbol group [{', '.join(head.node.name for head in self._heads)}]>"

    def list_arguments(self) -> list[str]:
        """The names of the variables to bind: data, labels and parameters."""
        return [node.name for node in self._graph.arguments]

    def list_auxiliary_states(self) -> list[str]:
        """The names of the variables that operators update themselves, such as BatchNorm's moving mean."""
        return [node.name for node in self._graph.aux]

    def list_inputs(self) -> list[str]:
        """The names of the arguments and the auxiliary states together."""
        return [node.name for node in self._graph.inputs]

    def list_outputs(self) -> list[str]:
        """The names of the outputs."""
        return nodes.output_names(self._heads)

    def get_internals(self) -> Symbol:
        """A group of every variable and every output in the graph."""
        return Symbol(entry for node in self._graph for entry in nodes.visible_entries(node))

    def get_children(self) -> Symbol | None:
        """A group of the inputs of this symbol's nodes, or None if there are none."""
        inputs = [entry for node in dict.fromkeys(head.node for head in self._heads) for entry in node.inputs]
        return Symbol(inputs) if inputs else None

    def __len__(self) -> int:
        return len(self._heads)

    def __iter__(self) -> Iterator[Symbol]:
        return (Symbol([head], is_list=False) for head in self._heads)

    def __getitem__(self, index: Any) -> Symbol:
        """One integer or a name picks an output. Any other index is NumPy's, or else a slice of a list of outputs."""
        if not self._is_list and not isinstance(index, str | numbers.Integral):
            return symbol_indexing.select(self, index)
        if not self._is_list and isinstance(index, numbers.Integral) and index not in (0, -1):
            raise MXNetKeyError(
                f"[{index}] would select among the outputs of {self}, which is one tensor. "
                f"For a row of it, write [{index}, ...]"
            )
        if isinstance(index, slice):
            if not self._heads[index]:
                raise MXNetIndexError(f"{index} selects none of the {len(self)} outputs")
            return Symbol(self._heads[index])
        if isinstance(index, str):
            names = self.list_outputs()
            if names.count(index) != 1:
                raise MXNetValueError(f"{names.count(index)} outputs are named {index!r}; see list_outputs()")
            index = names.index(index)
        if not isinstance(index, numbers.Integral):
            raise MXNetTypeError(
                f"{self} is a list of outputs, so pick one by its number or name before you index it by {index!r:.100}"
            )
        if not -len(self) <= int(index) < len(self):
            raise MXNetIndexError(f"there is no output {index}: the symbol has {len(self)}")
        return Symbol([self._heads[index]], is_list=False)

    def attr(self, key: str) -> str | None:
        """The text of one of the node's attributes, or None.

        Parameters
        ----------
        key : the attribute's name.
        """
        return self.list_attr().get(key) if self._node else None

    def list_attr(self, recursive: bool = False) -> dict[str, str]:
        """The attributes of the node, or of a group's first node, as text.

        Parameters
        ----------
        recursive : must be False; `attr_dict` has those of every node.
        """
        if recursive:
            raise MXNetValueError("list_attr is not recursive; use attr_dict()")
        return nodes.with_short_keys(self._heads[0].node.text)

    def attr_dict(self) -> dict[str, dict[str, str]]:
        """The attributes of every node that has some, by the node's name."""
        found: dict[str, dict[str, str]] = {}
        for node in self._graph:
            if node.text:
                found.setdefault(node.name, {}).update(nodes.with_short_keys(node.text))
        return found

    def __call__(self, *args: Symbol, name: str | None = None, **kwargs: Symbol) -> Symbol:
        """The same graph with symbols in the place of variables.

        Parameters
        ----------
        *args, **kwargs : the symbols, by the variables' positions or names.
        name : a new name for the last node.
        """
        given = match_variables(self._graph, self._graph.inputs, args, kwargs)
        heads = nodes.substitute(
            self._graph, {node: single_entry(value, "composition", Symbol) for node, value in given.items()}
        )
        if name and (node := Symbol(heads)._node) and node.op:
            renamed = dataclasses.replace(node, name=name)
            heads = [Entry(renamed, head.number) for head in heads]
        return Symbol(heads, self._is_list)

    def _combine(self, rule: Binary, left: Any, right: Any) -> Symbol:
        return combine(rule, left, right, "_rpower_scalar" if rule is operand.POWER and is_number(left) else None)

    def _matmul(self, left: Any, right: Any) -> Symbol:
        return build(Arguments(OPERATORS["_npi_matmul"], "dot", [left, right], {}, {}, {}), Symbol)

    def _holds_truths(self) -> bool:
        node = self._heads[0].node
        while node.op and node.op.name in operand.MOVES_ELEMENTS:
            node = node.inputs[0].node
        if node.op and node.op.name == "elemwise_mul":  # a product of masks is one too
            return all(entry.node.op and entry.node.op.gives_mask for entry in node.inputs)
        dtype = getattr(node.attrs, "dtype", None) if node.op else node.dtype
        return dtype == BOOL or bool(node.op and node.op.gives_mask)

    def reshape(self, *sizes: Any, **kwargs: Any) -> Symbol:
        """The same elements in another shape. The sizes 0 to -4 mean what they do to the `reshape` operator.

        Parameters
        ----------
        *sizes : the new shape, as sizes or as one tuple.
        **kwargs : the other arguments of the `reshape` operator.
        """
        are_sizes = len(sizes) > 1 and not isinstance(sizes[0], tuple | list) and not isinstance(sizes[1], bool)
        return self._function("reshape")(self, *([sizes] if are_sizes else sizes), **kwargs)

    def astype(self, dtype: Any, **kwargs: Any) -> Symbol:
        """The `cast` operator.

        Parameters
        ----------
        dtype : the new dtype.
        **kwargs : the node's `name` and `attr`.
        """
        return self._function("cast")(self, dtype, **kwargs)

    def flatten(self, inplace: bool = False, **kwargs: Any) -> Symbol:
        """The `flatten` operator.

        Parameters
        ----------
        inplace : ignored, as a symbol has no memory.
        **kwargs : the node's `name` and `attr`.
        """
        return self._function("flatten")(self, **kwargs)

    def expand_dims(self, axis: int, inplace: bool = False, **kwargs: Any) -> Symbol:
        """The `expand_dims` operator.

        Parameters
        ----------
        axis : where the new axis is.
        inplace : ignored, as a symbol has no memory.
        **kwargs : the node's `name` and `attr`.
        """
        return self._function("expand_dims")(self, axis, **kwargs)

    def squeeze(self, axis: Any = None, inplace: bool = False, **kwargs: Any) -> Symbol:
        """The `squeeze` operator.

        Parameters
        ----------
        axis : one axis or several; by default all of size 1.
        inplace : ignored, as a symbol has no memory.
        **kwargs : the node's `name` and `attr`.
        """
        return self._function("squeeze")(self, axis, **kwargs)

    def infer_shape(self, *args: Any, **kwargs: Any) -> Inferred:
        """The shapes of the arguments, the outputs and the auxiliary states, from those of some arguments.

        A size of 0 is unknown. If anything stays unknown the answer is `(None, None, None)`; a conflict raises.
        Only an output's size that is the number of a csr array's stored entries may stay 0.

        Parameters
        ----------
        *args, **kwargs : the shapes of some arguments, by position or by name. None says nothing.
        """
        groups = self._infer(infer_shapes, nodes.partial_shape, args, kwargs)
        if not all(is_complete(shape) for group in groups for shape in group):
            arguments, outputs, aux = groups
            has_entries = any(node.op and node.op.per_entry for node in self._graph)
            is_settled = has_entries and all(map(is_complete, (*arguments, *aux))) and None not in outputs
            return _each(nodes.public_shape, groups) if is_settled else (None, None, None)
        return groups

    def infer_shape_partial(self, *args: Any, **kwargs: Any) -> Inferred:
        """Like `infer_shape`, but gives what is known: an unknown size is 0, and an unknown rank `()`.

        Parameters
        ----------
        *args, **kwargs : the shapes of some arguments, by position or by name. None says nothing.
        """
        return _each(nodes.public_shape, self._infer(infer_partial_shapes, nodes.partial_shape, args, kwargs))

    def infer_type(self, *args: Any, **kwargs: Any) -> Inferred:
        """The dtypes of the arguments, the outputs and the auxiliary states, or `(None, None, None)`.

        Parameters
        ----------
        *args, **kwargs : the dtypes of some arguments, by position or by name. None says nothing.
        """
        groups = self.infer_type_partial(*args, **kwargs)
        return (None, None, None) if any(None in group for group in groups) else groups

    def infer_type_partial(self, *args: Any, **kwargs: Any) -> Inferred:
        """Like `infer_type`, but gives what is known, and None for the rest.

        Parameters
        ----------
        *args, **kwargs : the dtypes of some arguments, by position or by name. None says nothing.
        """
        groups = self._infer(infer_dtypes, as_dtype, args, kwargs)
        return _each(lambda dtype: None if dtype is None else dtype.type, groups)

    def infer_storage_type(self, *args: str | None, **kwargs: str | None) -> Inferred:
        """The storage types of the arguments, the outputs and the auxiliary states.

        A variable is dense unless it declares a storage type or is given one here.

        Parameters
        ----------
        *args, **kwargs : the storage types of some arguments, by position or by name. None says nothing.
        """

        def infer(graph: SymbolGraph, given: Mapping[Node, str]) -> Mapping[Entry, str]:
            return infer_stypes(graph, given, infer_partial_shapes(graph, {}))

        return self._infer(infer, str, args, kwargs)

    def _infer(
        self, infer: Callable[..., Any], convert: Callable[[Any], Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Inferred:
        graph = self._graph
        matched = match_variables(graph, graph.arguments, args, kwargs)
        given = {node: fact for node, value in matched.items() if (fact := convert(value)) is not None}
        known = infer(graph, given)
        arguments, aux = ([known[Entry(node)] for node in group] for group in (graph.arguments, graph.aux))
        return arguments, [known[head] for head in self._heads], aux

    def bind(
        self,
        ctx: Context,
        args: Any,
        args_grad: Any = None,
        grad_req: Any = "write",
        aux_states: Any = None,
        group2ctx: Any = None,
        shared_exec: Executor | None = None,
        *,
        fallback: str = "warn",
        precision: str = "float32",
    ) -> Executor:
        """An executor on the given arrays, which decide every shape, dtype and storage type.

        Parameters
        ----------
        ctx : the CPU or the GPU to run on.
        args : the arguments, as a list in this symbol's order or as a dict by name. NumPy and SciPy arrays are copied.
        args_grad : likewise, the arrays for the gradients. An argument without one gets no gradient.
        grad_req : "write", "add" or "null": one for all arguments, or a list or dict of them.
        aux_states : likewise, the auxiliary states.
        group2ctx : it may name only `ctx`, as an executor runs on one device.
        shared_exec : ignored; an executor plans its own working memory.
        fallback : what to do where a sparse array must be made dense: "allow", "warn" if it is large, or "error".
            "strict" also refuses work on a whole table.
        precision : "float32", "tf32" or "bfloat16": what a GPU rounds the operands of dense products to. All else
            stays float32, as all does on the CPU.
        """
        settings = group2ctx, fallback, precision
        return Executor(bind_arrays(self._graph, ctx, args, args_grad, grad_req, aux_states, *settings))

    def simple_bind(
        self,
        ctx: Context,
        grad_req: Any = "write",
        type_dict: Mapping[str, Any] | None = None,
        stype_dict: Mapping[str, str] | None = None,
        group2ctx: Any = None,
        shared_arg_names: Sequence[str] | None = None,
        shared_exec: Executor | None = None,
        shared_buffer: Any = None,
        *,
        fallback: str = "warn",
        precision: str = "float32",
        **kwargs: Any,
    ) -> Executor:
        """An executor on new arrays of zeros. Each gradient gets the storage type that its operators produce.

        Parameters
        ----------
        ctx : the CPU or the GPU to run on.
        grad_req : "write", "add" or "null": one for all arguments, or a list or dict of them.
        type_dict, stype_dict : the dtypes and the storage types of some variables, by name.
        group2ctx : it may name only `ctx`, as an executor runs on one device.
        shared_arg_names, shared_exec : these arguments, their gradients and the auxiliary states are that executor's.
        shared_buffer : it must be None. Share arrays by `shared_arg_names`, or give them to `bind`.
        fallback : what to do where a sparse array must be made dense: "allow", "warn" if it is large, or "error".
            "strict" also refuses work on a whole table.
        precision : "float32", "tf32" or "bfloat16": what a GPU rounds the operands of dense products to. All else
            stays float32, as all does on the CPU.
        **kwargs : the shapes of enough arguments to infer the rest.
        """
        if shared_buffer is not None:
            raise MXNetValueError("shared_buffer is not supported: give shared_arg_names and shared_exec, or use bind")
        if shared_arg_names and shared_exec is None:
            raise MXNetValueError("shared_arg_names needs the executor to share them with, as shared_exec")
        shared = (shared_exec._binding, shared_arg_names or ()) if shared_exec else None
        settings = group2ctx, shared, fallback, precision
        return Executor(bind_shapes(self._graph, ctx, grad_req, kwargs, type_dict, stype_dict, *settings))

    def eval(self, ctx: Context | None = None, **kwargs: Any) -> list[Any]:
        """The outputs for the given arguments. To run a symbol more than once, bind it.

        Parameters
        ----------
        ctx : where it runs; by default, in the current context.
        **kwargs : the arrays, by name.
        """
        return self.bind(ctx, kwargs).forward()  # type: ignore[arg-type]

    def to_networkx(self) -> nx.MultiDiGraph:
        """The graph, with the nodes' names as keys, inputs first. A repeated name gets "#2", "#3" and so on.

        A node has `op` (None for a variable), `attrs`, and the `outputs` of it that this symbol returns. An edge's key
        is the position of the input that it feeds; it has that `input`'s name, and the number of the `output` it reads.
        """
        return self._graph.by_name()

    def tojson(self, remove_amp_cast: bool = True) -> str:
        """The graph in MXNet's JSON format.

        Parameters
        ----------
        remove_amp_cast : ignored, as symrt adds no such casts.
        """
        return write_json(self._graph)

    def save(self, fname: Path, remove_amp_cast: bool = True) -> None:
        """Write `tojson()` to a file, atomically.

        Parameters
        ----------
        fname : the file's path.
        remove_amp_cast : ignored, as symrt adds no such casts.
        """
        content = self.tojson().encode(errors="backslashreplace")
        with atomic_write(fname) as stream:
            stream.write(content)

    def __array_function__(self, function: Any, types: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """`np.sum(x)` is the method's result. NumPy's other functions need values."""
        name = function.__name__
        if (
            args
            and args[0] is self
            and name in ("sum", "mean", "max", "min", "prod", "reshape", "transpose", "squeeze")
        ):
            return getattr(self, name)(*args[1:], **kwargs)
        raise MXNetTypeError(f"np.{name} needs values, which a symbol does not have; look for mx.sym.{name}")

    def __reduce__(self) -> tuple[Any, ...]:
        return load_json, (self.tojson(),), (None, {"_is_list": self._is_list})

    def __copy__(self) -> Self:
        return type(self)(self._heads, self._is_list)

    def __deepcopy__(self, memo: object) -> Self:
        return self.__copy__()

    __bool__ = _needs_values(
        "__bool__", "bool(), which `if`, `and`, `or` and `not` call (for masks, write &, | and ~),"
    )
    asnumpy, asscalar, copy = _needs_values("asnumpy"), _needs_values("asscalar"), _needs_values("copy")
    as_in_context, wait_to_read = _needs_values("as_in_context"), _needs_values("wait_to_read")


def _each(convert: Callable[[Any], Any], groups: Inferred) -> Inferred:
    arguments, outputs, aux = ([convert(fact) for fact in group] for group in groups)
    return arguments, outputs, aux


def load_json(json_str: str) -> Symbol:
    """The symbol that `tojson` wrote.

    Parameters
    ----------
    json_str : the text.
    """
    if not isinstance(json_str, str):
        raise MXNetTypeError(f"load_json needs a string, not {type(json_str).__name__}")
    return symbol_of(read_json(json_str, "the text"), Symbol)
