"""Matching a graph's variables with arrays: those that the user gives, or new ones."""

from __future__ import annotations

import contextlib
import difflib
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from symrt.frontend import foreign, nodes
from symrt.frontend.context import Context, device_of
from symrt.frontend.ndarray import NDArray, dtype_if_ours, exact_buffer, writable_buffer
from symrt.graph.inference import infer_dtypes, infer_shapes
from symrt.graph.lines import made_at
from symrt.graph.symbolic import Entry, Node, SymbolGraph
from symrt.ops.core.inference import describe_shape, is_complete
from symrt.runtime.fallback import check_policy
from symrt.storage.buffers import DENSE, Dense, allocate
from symrt.storage.device import Device, Shape
from symrt.storage.dtypes import as_dtype
from symrt.storage.errors import MXNetError, MXNetTypeError, MXNetValueError

_NAMES_LISTED = 12


def list_names(names: Sequence[str]) -> str:
    return (", ".join(names[:_NAMES_LISTED]) or "none") + ", ..." * (len(names) > _NAMES_LISTED)


def check_names(given: Iterable[str] | None, known: Sequence[str], what: str, noun: str = "variable") -> None:
    """Raise if a name in `given`, which the message calls `what`, is not `known`."""
    if unknown := set(given or ()).difference(known):
        name = min(map(str, unknown))
        alike = "".join(f" Did you mean {match!r}?" for match in difflib.get_close_matches(name, known, 1))
        raise MXNetValueError(f"{what} names {name!r}, which is no {noun}; there are {list_names(known)}.{alike}")


def match_variables(
    graph: SymbolGraph, ordered: Sequence[Node], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> dict[Node, Any]:
    """What a call says about variables, by position in `ordered` or by name. None says nothing."""
    if args and kwargs:
        raise MXNetValueError("give the variables by position or by name, not both")
    if len(args) > len(ordered):
        names = list_names([node.name for node in ordered])
        raise MXNetError(f"the symbol's variables are {names}: {len(args)} are too many")
    if args:
        return {node: value for node, value in zip(ordered, args) if value is not None}
    return by_variable(graph, kwargs, "the call")


def by_variable(graph: SymbolGraph, values: Mapping[str, Any] | None, what: str) -> dict[Node, Any]:
    """A user's dict of names, which an error calls `what`, by variable."""
    check_names(values, [node.name for node in graph.variables], what)
    return graph.named(values)


@dataclass(frozen=True)
class Binding:
    """All that an executor is made from."""

    graph: SymbolGraph
    device: Device
    arrays: dict[Node, NDArray]  # the arguments and the auxiliary states
    requests: dict[Node, str]  # "write" or "add", for each gradient that is wanted
    gradients: dict[Node, NDArray]  # a wanted one that is not here is allocated by the program
    fallback: str
    precision: str


def check_bindable(graph: SymbolGraph, ctx: Context, group2ctx: Any, fallback: str) -> Device:
    device = device_of(ctx)
    check_policy(fallback)
    if group2ctx and any(device_of(other) is not device for other in group2ctx.values()):
        raise MXNetError("an executor runs on one device: group2ctx is out of scope for symrt")
    for name, count in Counter(node.name for node in graph.variables).items():
        if count > 1:
            raise MXNetValueError(f"{count} different variables are named {name!r}; create it once, and reuse it")
    return device


def _per_variable(variables: Sequence[Node], given: Any, what: str, complete: bool = False) -> dict[Node, Any]:
    """A list in the order of `variables`, or a dict by their names, as a dict by node.

    A dict that must be `complete` may have other names too, such as the parameters of a larger graph: a misspelt name
    shows as one that is missing.
    """
    if isinstance(given, Mapping) and not complete:
        check_names(given, [node.name for node in variables], what, "argument")
    if given is None or isinstance(given, Mapping):
        given = [(given or {}).get(node.name) for node in variables]
    if not isinstance(given, list | tuple):
        raise MXNetTypeError(f"{what} must be a list or a dict, not {type(given).__name__}")
    if len(given) != len(variables):
        names = list_names([node.name for node in variables])
        raise MXNetValueError(f"{what} has {len(given)} items, but {len(variables)} are needed: {names}")
    if complete and (missing := [node.name for node, value in zip(variables, given) if value is None]):
        raise MXNetValueError(f"{what} has no array for {list_names(list(map(repr, missing)))}")
    return {node: value for node, value in zip(variables, given) if value is not None}


def requests_of(graph: SymbolGraph, grad_req: Any) -> dict[Node, str]:
    if isinstance(grad_req, str):
        grad_req = [grad_req] * len(graph.arguments)
    requests = _per_variable(graph.arguments, grad_req, "grad_req")
    for node, request in requests.items():
        if request not in ("write", "add", "null"):
            raise MXNetValueError(f"grad_req of {node.name!r} must be 'write', 'add' or 'null', not {request!r:.100}")
    return {node: request for node, request in requests.items() if request != "null"}


def _as_arrays(graph: SymbolGraph, given: Mapping[Node, Any], device: Device) -> dict[Node, NDArray]:
    for node, value in given.items():
        if not foreign.is_array(value):
            raise MXNetTypeError(f"{node} must be bound to an array, not to {type(value).__name__}")
    if all(isinstance(value, NDArray) for value in given.values()):
        return dict(given)

    def infer(dtypes: foreign.Dtypes) -> tuple[foreign.Dtypes, foreign.Dtypes]:
        known = infer_dtypes(graph, {node: dtype for node, dtype in zip(given, dtypes) if dtype is not None})
        return [known[Entry(node)] for node in given], [known[head] for head in graph.heads]

    def read(node: Node, value: Any, dtype: Any) -> NDArray:
        # A NumPy array says nothing about storage, so the variable's own declaration holds.
        array = NDArray._wrap(exact_buffer(value, dtype, device, f"the array for {node.name!r}"))
        return array.tostype(node.stype) if array.stype == DENSE and node.stype not in (None, DENSE) else array

    dtypes = foreign.choose_dtypes(list(given.values()), [dtype_if_ours(value) for value in given.values()], infer)
    return {
        node: value if isinstance(value, NDArray) else read(node, value, dtype)
        for (node, value), dtype in zip(given.items(), dtypes)
    }


def bind_arrays(
    graph: SymbolGraph,
    ctx: Context,
    args: Any,
    args_grad: Any,
    grad_req: Any,
    aux_states: Any,
    group2ctx: Any,
    fallback: str,
    precision: str,
) -> Binding:
    device = check_bindable(graph, ctx, group2ctx, fallback)
    given = _per_variable(graph.arguments, args, "args", complete=True)
    arrays = _as_arrays(graph, given | _per_variable(graph.aux, aux_states, "aux_states", complete=True), device)
    gradients = {
        node: value if isinstance(value, NDArray) else NDArray._wrap(writable_buffer(value, f"the gradient of {node}"))
        for node, value in _per_variable(graph.arguments, args_grad, "args_grad").items()
    }
    requests = {node: request for node, request in requests_of(graph, grad_req).items() if node in gradients}
    return Binding(graph, device, arrays, requests, gradients, fallback, precision)


def _partial_shapes(given: Mapping[Node, Any]) -> dict[Node, Shape]:
    return {node: shape for node, value in given.items() if (shape := nodes.partial_shape(value)) is not None}


def bind_shapes(
    graph: SymbolGraph,
    ctx: Context,
    grad_req: Any,
    shape_dict: Mapping[str, Any],
    type_dict: Mapping[str, Any] | None,
    stype_dict: Mapping[str, str] | None,
    group2ctx: Any,
    shared: tuple[Binding, Sequence[str]] | None,
    fallback: str,
    precision: str,
) -> Binding:
    device = check_bindable(graph, ctx, group2ctx, fallback)
    requests = requests_of(graph, grad_req)
    shapes = infer_shapes(graph, _partial_shapes(by_variable(graph, shape_dict, "simple_bind")))
    if unknown := [node for node in graph.variables if not is_complete(shapes[Entry(node)])]:
        described = [
            f"{node.name!r} {describe_shape(shapes[Entry(node)] or ())}".removesuffix(" ()") for node in unknown
        ]
        cure = "give it to simple_bind or var"
        raise MXNetError(f"cannot infer the shape of {list_names(described)}; {cure}{made_at(unknown[0].line)}")
    given_dtypes = {node: as_dtype(dtype) for node, dtype in by_variable(graph, type_dict, "type_dict").items()}
    trained = () if isinstance(grad_req, str) else requests  # one word for all does not tell the weights from the ids
    dtypes = infer_dtypes(graph, given_dtypes, assume_float32=True, trained=trained)
    stypes = by_variable(graph, stype_dict, "stype_dict")
    arrays, gradients = _shared_arrays(graph, requests, *shared) if shared else ({}, {})
    for node in graph.variables:
        wanted: Any = stypes.get(node) or node.stype or DENSE, shapes[Entry(node)], dtypes[Entry(node)], device
        if node not in arrays:
            try:
                arrays[node] = NDArray._wrap(allocate(*wanted))
            except MXNetError as error:
                raise MXNetError(f"{node}: {error}") from None
        buffer = arrays[node]._buffer
        if (found := (buffer.stype, buffer.shape, buffer.dtype, buffer.device)) != wanted:
            raise MXNetError(f"{node} cannot be shared: it is {found} in shared_exec, but {wanted} here")
    return Binding(graph, device, arrays, requests, gradients, fallback, precision)


def _shared_arrays(
    graph: SymbolGraph, requests: Mapping[Node, str], other: Binding, names: Sequence[str]
) -> tuple[dict[Node, NDArray], dict[Node, NDArray]]:
    for variables in (graph.variables, other.graph.variables):
        check_names(names, [node.name for node in variables], "shared_arg_names", "variable of both executors")
    wanted = {*names, *(node.name for node in graph.aux)}
    arrays, gradients = (
        graph.named({node.name: array for node, array in group.items() if node.name in wanted})
        for group in (other.arrays, other.gradients)
    )
    return arrays, {node: array for node, array in gradients.items() if node in requests}


def rebind(binding: Binding, shape_dict: Mapping[str, Any], partial_shaping: bool, allow_up_sizing: bool) -> Binding:
    """See `Executor.reshape`."""
    graph = binding.graph
    given = _partial_shapes(by_variable(graph, shape_dict, "reshape"))
    old = {node: array.shape for node, array in binding.arrays.items()}
    shapes = infer_shapes(graph, given)
    # What the new shapes leave open stays as it was: all of it if that fits, or else one variable at a time.
    with contextlib.suppress(MXNetError):
        partial = {node: shapes[Entry(node)] for node in graph.variables}
        kept = {node: _completed(shape, old[node]) for node, shape in partial.items() if not is_complete(shape)}
        if kept:
            shapes = infer_shapes(graph, given | kept)
    for node in graph.variables:
        if not is_complete(shapes[Entry(node)]):
            given[node] = _completed(shapes[Entry(node)], old[node])
            shapes = infer_shapes(graph, given)
    arrays, gradients = dict(binding.arrays), dict(binding.gradients)
    for node in graph.variables:
        shape: Any = shapes[Entry(node)]
        if shape == old[node]:
            continue
        change = f"{node} would change from {old[node]} to {shape}"
        if node.name not in shape_dict and not partial_shaping:
            raise MXNetError(f"{change}, and no longer be shared; give its shape, or pass partial_shaping=True")
        if math.prod(shape) > math.prod(old[node]) and not allow_up_sizing:
            raise MXNetError(f"{change}, which needs new memory; pass allow_up_sizing=True")
        for group in (arrays, gradients):
            if node in group:
                group[node] = _resized(group[node], shape)
    return replace(binding, arrays=arrays, gradients=gradients)


def _completed(partial: Shape | None, old: Shape) -> Shape:
    if partial is None or len(partial) != len(old):
        return old
    return tuple([before if size < 0 else size for size, before in zip(partial, old)])


def _resized(array: NDArray, shape: Shape) -> NDArray:
    """The start of a dense array's memory if that is large enough, or else a new array."""
    buffer, size = array._buffer, math.prod(shape)
    if isinstance(buffer, Dense) and size <= array.size:
        return NDArray._wrap(Dense(buffer.flat[:size].reshape(shape), buffer.device))
    return NDArray._wrap(allocate(buffer.stype, shape, buffer.dtype, buffer.device))
