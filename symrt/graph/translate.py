"""From a symbol graph and the types of its variables to a typed graph."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from symrt.graph.entry_counts import shared_with_user
from symrt.graph.inference import infer_dtypes, infer_shapes_and_counts
from symrt.graph.masks import Masks
from symrt.graph.saved_names import remember_shapes
from symrt.graph.symbolic import Entry, Node, graph_of
from symrt.graph.typed import Graph, Origin, Tensor, located
from symrt.ops.core.inference import is_complete
from symrt.ops.core.sizes import Dimension
from symrt.storage.buffers import CSR
from symrt.storage.errors import MXNetError


def translate(heads: Sequence[Entry], variables: Mapping[Node, Any]) -> tuple[Graph, dict[Entry, Tensor]]:
    """`variables` have a shape, a dtype and a storage type each. Returns the graph, and each entry's tensor in it."""
    symbolic = graph_of(heads)
    if missing := [node.name for node in symbolic.inputs if node not in variables]:
        raise MXNetError(f"no array is given for {', '.join(map(repr, missing))}")
    given, stypes = ({node: getattr(array, fact) for node, array in variables.items()} for fact in ("shape", "stype"))
    shapes, counts = infer_shapes_and_counts(symbolic, given, stypes)
    dtypes: Mapping[Entry, Any] = infer_dtypes(
        symbolic, {n: a.dtype for n, a in variables.items()}, assume_float32=True
    )
    graph, masks = Graph(), Masks(symbolic, dtypes)
    tensors: dict[Entry, Tensor] = {}
    for node in symbolic:
        entries = node.outputs
        if node.op is None:
            tensors[entries[0]] = Tensor(variables[node].shape, variables[node].dtype, variables[node].stype)
            _count(graph, tensors, counts, node)
            continue
        graph.origin = Origin(node.name, node.op.name, line=node.line)
        try:
            if not all(is_complete(shapes[entry]) for entry in entries):
                raise MXNetError("its shape does not follow from the arguments' shapes")
            node.op.check_result_fits(node.attrs, dtypes[entries[0]])
            inputs = [
                graph.cast(tensors[entry], dtype) for entry, dtype in zip(node.inputs, masks.operand_dtypes(node))
            ]
            remember_shapes(node, [tensor.shape for tensor in inputs])
            types: Any = [shapes[entry] for entry in entries], [dtypes[entry] for entry in entries]
            tensors.update(zip(entries, graph.add(node.op, node.attrs, inputs, *types)))
        except MXNetError as error:
            raise located(error, graph.origin) from None
        _count(graph, tensors, counts, node)
    for matrix in shared_with_user(symbolic.nodes, tensors, heads, counts):
        graph.origin = Origin(matrix.node.name, matrix.node.op.name if matrix.node.op else "variable")
        graph.apply("_check_entry_order", tensors[matrix])
    graph.outputs = [tensors[head] for head in heads]
    return graph, tensors


def _count(graph: Graph, tensors: Mapping[Entry, Tensor], counts: Mapping[Entry, Dimension], node: Node) -> None:
    """Set the symbols for how many entries a node's outputs store."""
    if not counts:
        return
    for entry in node.outputs:
        if entry in counts and tensors[entry].stype == CSR:
            graph.origin = Origin(node.name, node.op.name if node.op else "variable")
            graph.apply("_count_entries", tensors[entry], count=counts[entry])
