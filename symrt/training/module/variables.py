"""The types of a Module's variables, and the arrays of those that outlast a batch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from symrt.data.batch import DataDesc
from symrt.frontend.binding import list_names
from symrt.frontend.ndarray import NDArray
from symrt.graph.inference import infer_dtypes, infer_shapes
from symrt.graph.symbolic import Entry, Node, SymbolGraph
from symrt.ops.core.builder import Value
from symrt.ops.core.inference import is_complete
from symrt.storage.buffers import DENSE, allocate
from symrt.storage.device import Device, Shape
from symrt.storage.dtypes import as_dtype
from symrt.storage.errors import MXNetError
from symrt.training.module.growing import new_table


def complete_shapes(graph: SymbolGraph, given: Mapping[Node, Shape]) -> dict[Node, Shape]:
    shapes = infer_shapes(graph, given)
    if unknown := [repr(node.name) for node in graph.variables if not is_complete(shapes[Entry(node)])]:
        raise MXNetError(
            f"cannot infer the shape of {list_names(unknown)}: give it to Variable, or to bind if it is an input"
        )
    return {node: shapes[Entry(node)] or () for node in graph.variables}


def infer_types(
    graph: SymbolGraph, inputs: Sequence[DataDesc], held: Mapping[str, NDArray], loaded: Mapping[str, NDArray]
) -> dict[Node, Value]:
    """Every variable's type. Those that are `held` keep theirs, and those that are `loaded` their shapes."""
    described, buffers = graph.named({desc.name: desc for desc in inputs}), graph.named(held)
    shapes = complete_shapes(graph, {n: one.shape for n, one in (described | graph.named(loaded) | buffers).items()})
    given = {node: as_dtype(d.dtype) for node, d in described.items() if d.dtype is not None and node.dtype is None}
    given |= {node: array._buffer.dtype for node, array in buffers.items()}
    dtypes = infer_dtypes(graph, given, assume_float32=True)
    return {node: Value(shapes[node], dtypes[Entry(node)], node.stype or DENSE) for node in graph.variables}  # type: ignore[arg-type]


def new_array(node: Node, like: Value, device: Device, loaded: NDArray | None, may_adopt: bool) -> NDArray:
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
