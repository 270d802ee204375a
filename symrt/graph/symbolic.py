"""The graph that users build: immutable nodes whose types are not known yet."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from symrt.ops.core.attributes import Attrs
from symrt.ops.core.record import Operator
from symrt.ops.growing.settings import Growth
from symrt.storage.device import Shape

if TYPE_CHECKING:
    import networkx as nx

NO_ATTRS = Attrs({})


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Node:
    """An operator applied to entries or, if `op` is None, a variable with what it declares of its type."""

    name: str
    op: Operator | None = None
    attrs: Attrs = NO_ATTRS
    inputs: tuple[Entry, ...] = ()
    text: Mapping[str, str] | None = None  # the attributes as the user wrote them; only the frontend reads these
    shape: Shape | None = None  # may hold UNKNOWN sizes
    dtype: np.dtype | None = None
    stype: str | None = None
    sparse_grad: bool = False
    growth: Growth | None = None  # if it is a growing table

    def __repr__(self) -> str:
        return f"{self.op.name} {self.name!r}" if self.op else f"variable {self.name!r}"

    @property
    def outputs(self) -> list[Entry]:
        """Every output, hidden ones too."""
        return [Entry(self, i) for i in range(len(self.op.output_names(self.attrs)) if self.op else 1)]


class Entry(NamedTuple):
    """One output of a node."""

    node: Node
    number: int = 0


def topological_order(heads: Iterable[Entry]) -> list[Node]:
    """The nodes that `heads` depend on, inputs first and left to right: the order of MXNet's lists and files."""
    order, seen = [], set()
    stack = [(entry.node, False) for entry in reversed(list(heads))]
    while stack:
        node, inputs_done = stack.pop()
        if inputs_done:
            order.append(node)
        elif node not in seen:
            seen.add(node)
            stack.append((node, True))
            stack.extend((entry.node, False) for entry in reversed(node.inputs))
    return order


def split_variables(nodes: Sequence[Node]) -> tuple[list[Node], list[Node]]:
    """The arguments and the auxiliary states among `nodes`."""
    aux = {node.inputs[i].node for node in nodes if node.op for i in node.op.aux_inputs(node.attrs)}
    variables = [node for node in nodes if node.op is None]
    return [node for node in variables if node not in aux], [node for node in variables if node in aux]


def to_networkx(heads: Iterable[Entry]) -> nx.MultiDiGraph:
    """The graph of `Node`s, in topological order. An edge's key is the input it feeds; `output` is the one it reads."""
    import networkx as nx

    graph = nx.MultiDiGraph()
    graph.add_nodes_from(topological_order(heads))
    for node in graph:
        for position, entry in enumerate(node.inputs):
            graph.add_edge(entry.node, node, key=position, output=entry.number)
    return graph
