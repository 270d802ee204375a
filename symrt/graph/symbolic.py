"""The graph that users build: immutable nodes whose types are not known yet, joined in a networkx graph."""

from __future__ import annotations

import weakref
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from symrt.graph.lines import Line
from symrt.ops.core.attributes import Attrs
from symrt.ops.core.record import Operator
from symrt.ops.growing.settings import Growth
from symrt.storage.device import Shape

if TYPE_CHECKING:
    import networkx as nx

NO_ATTRS = Attrs({})


@dataclass(frozen=True, eq=False, repr=False, slots=True, weakref_slot=True)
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
    line: Line | None = None  # where it was made, unless it was loaded

    def __repr__(self) -> str:
        return f"{self.op.name} {self.name!r}" if self.op else f"variable {self.name!r}"

    @property
    def outputs(self) -> list[Entry]:
        """Every output, hidden ones too."""
        count = len(self.op.output_names(self.attrs)) if self.op else 1
        return [Entry(self)] if count == 1 else [Entry(self, number) for number in range(count)]


class Entry(NamedTuple):
    """One output of a node."""

    node: Node
    number: int = 0


class SymbolGraph:
    """All that some outputs, the `heads`, are computed from. Get one from `graph_of`.

    `network` is the networkx graph of the `Node`s, and is frozen. An edge's key is the input that it feeds, and its
    `output` is the one that it reads. `nodes` has inputs first and left to right, as MXNet's lists and files do.
    """

    def __init__(self, heads: Iterable[Entry]) -> None:
        import networkx as nx

        self.heads = tuple(heads)
        self.network = nx.freeze(_connect(self.heads))
        # The search starts from the nodes, and follows the edges, in the order in which they were added.
        self.nodes: list[Node] = list(nx.dfs_postorder_nodes(self.network.reverse(copy=False)))
        updated = {node.inputs[i].node for node in self.nodes if node.op for i in node.op.aux_inputs(node.attrs)}
        self.inputs = [node for node in self.nodes if node.op is None]
        self.arguments = [node for node in self.inputs if node not in updated]
        self.aux = [node for node in self.inputs if node in updated]
        self.variables = self.arguments + self.aux

    def __iter__(self) -> Iterator[Node]:
        return iter(self.nodes)

    def ancestors(self, node: Node) -> set[Node]:
        """The nodes that `node` is computed from, and itself."""
        import networkx as nx

        return nx.ancestors(self.network, node) | {node}

    def named(self, values: Mapping[str, Any] | None) -> dict[Node, Any]:
        """Those of `values` that are for a variable of this graph, by variable."""
        return {node: values[node.name] for node in self.variables if values and values.get(node.name) is not None}

    def by_name(self) -> nx.MultiDiGraph:
        """See `Symbol.to_networkx`."""
        import networkx as nx

        copy, keys, uses = nx.MultiDiGraph(), {}, Counter[str]()
        for node in self.nodes:
            key = node.name
            while key in copy:
                uses[node.name] += 1
                key = f"{node.name}#{uses[node.name] + 1}"
            keys[node] = key
            copy.add_node(key, op=node.op and node.op.name, attrs=dict(node.text or {}), outputs=[])
            names = node.op.input_names(node.attrs) if node.op else ()
            for source, _, position, output in self.network.in_edges(node, keys=True, data="output"):
                copy.add_edge(keys[source], key, key=position, input=names[position], output=output)
        for head in self.heads:
            copy.nodes[keys[head.node]]["outputs"].append(head.number)
        return copy


def _connect(heads: Sequence[Entry]) -> nx.MultiDiGraph:
    """A node knows only its inputs, so that applying an operator takes constant time. This adds their edges."""
    import networkx as nx

    network = nx.MultiDiGraph()
    network.add_nodes_from(head.node for head in heads)
    unconnected = list(network)
    while unconnected:
        node = unconnected.pop()
        for position, entry in enumerate(node.inputs):
            if entry.node not in network:
                unconnected.append(entry.node)
            network.add_edge(entry.node, node, key=position, output=entry.number)
    return network


_graphs = weakref.WeakValueDictionary[tuple[Entry, ...], SymbolGraph]()


def graph_of(heads: Iterable[Entry]) -> SymbolGraph:
    """The graph of these outputs. It is built only if no Symbol, executor or Module holds it already."""
    heads = tuple(heads)
    if (graph := _graphs.get(heads)) is None:
        graph = _graphs[heads] = SymbolGraph(heads)
    return graph
