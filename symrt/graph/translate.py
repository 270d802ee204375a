"""From a symbol graph and the types of its variables to a typed graph."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from symrt.graph.inference import infer_dtypes, infer_shapes
from symrt.graph.symbolic import Entry, Node, to_networkx
from symrt.graph.typed import Graph, Origin, Tensor, located
from symrt.ops.core.inference import is_complete
from symrt.storage.errors import MXNetError


def translate(heads: Sequence[Entry], variables: Mapping[Node, Any]) -> tuple[Graph, dict[Entry, Tensor]]:
    """`variables` have a shape, a dtype and a storage type each. Returns the graph, and each entry's tensor in it."""
    nodes = to_networkx(heads)
    if missing := [node.name for node in nodes if node.op is None and node not in variables]:
        raise MXNetError(f"no array is given for {', '.join(map(repr, missing))}")
    shapes: Mapping[Entry, Any] = infer_shapes(nodes, {node: array.shape for node, array in variables.items()})
    dtypes: Mapping[Entry, Any] = infer_dtypes(nodes, {n: a.dtype for n, a in variables.items()}, assume_float32=True)
    graph = Graph()
    tensors: dict[Entry, Tensor] = {}
    for node in nodes:
        entries = node.outputs
        if node.op is None:
            tensors[entries[0]] = Tensor(variables[node].shape, variables[node].dtype, variables[node].stype)
            continue
        graph.origin = Origin(node.name, node.op.name)
        try:
            if not all(is_complete(shapes[entry]) for entry in entries):
                raise MXNetError("its shape does not follow from the arguments' shapes")
            inputs = [tensors[entry] for entry in node.inputs]
            types = [shapes[entry] for entry in entries], [dtypes[entry] for entry in entries]
            tensors.update(zip(entries, graph.add(node.op, node.attrs, inputs, *types)))
        except MXNetError as error:
            raise located(error, graph.origin) from None
    graph.outputs = [tensors[head] for head in heads]
    return graph, tensors
