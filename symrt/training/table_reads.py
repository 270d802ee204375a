"""Which parameters are tables, and which lookups and products read their rows."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from symrt.graph.autodiff import gradient_stypes
from symrt.graph.rows import layout_sources
from symrt.graph.symbolic import Entry, Node, topological_order
from symrt.graph.translate import translate
from symrt.ops.core.builder import Application, Value
from symrt.storage.buffers import CSR, ROW_SPARSE


class Read(NamedTuple):
    """A use of the rows whose numbers are the ids in `source` or, for a product, its columns."""

    source: Entry
    is_product: bool = False
    wraps: bool = False  # an id out of range counts round the table, instead of meaning its nearest end


class Reads:
    """Follows each parameter through row-wise operators, to the lookups and products that read it."""

    def __init__(self, heads: Sequence[Entry], types: Mapping[Node, Any]) -> None:
        self.heads = heads
        self.graph, self.tensors = translate(heads, types)
        self.users: dict[Entry, list[tuple[Node, int]]] = defaultdict(list)
        for node in topological_order(heads):
            for position, entry in enumerate(node.inputs):
                self.users[entry].append((node, position))
        layouts, entries = layout_sources(self.graph), {t: entry for entry, t in reversed(self.tensors.items())}
        self.same_layout = {entries[t]: entries[first] for t, first in layouts.items() if {t, first} <= entries.keys()}

    def tables(self, parameters: Collection[Node], trained: Collection[Node]) -> set[Node]:
        """The parameters whose gradients are row_sparse, or would be if they were trained."""
        stypes = gradient_stypes(self.graph, {self.tensors[Entry(node)]: node.name for node in trained})

        def is_table(node: Node) -> bool:
            if node in trained:
                return stypes.get(self.tensors[Entry(node)]) == ROW_SPARSE
            found = self._lookups(node)
            return bool(found) and (node.stype == ROW_SPARSE or all(map(_has_sparse_gradient, found or ())))

        return {node for node in parameters if node.stype != CSR and is_table(node)}

    def of(self, table: Node, tables: Collection[Node]) -> tuple[Read, ...] | None:
        """None if every row may be read, or if the rows cannot be known before the tables are."""
        lookups = self._lookups(table)
        if lookups is None:
            return None
        reads = tuple(dict.fromkeys(lookups.values()))
        needed = topological_order(read.source for read in reads)
        is_known = all(node not in tables and (node.op is None or node.op.is_pure(node.attrs)) for node in needed)
        return reads if is_known and not any(n.op and n.op.aux_inputs(n.attrs) for n in needed) else None

    def _lookups(self, table: Node) -> dict[Node, Read] | None:
        lookups, stack, seen = {}, [Entry(table)], set()
        while stack:
            entry = stack.pop()
            if entry in self.heads:
                return None
            for node, position in self.users[entry]:
                if read := self._read(node, position):
                    lookups[node] = read._replace(source=self.same_layout.get(read.source, read.source))
                elif position not in self._row_inputs(node):
                    return None
                elif node not in seen:
                    seen.add(node)
                    stack.append(Entry(node))
        return lookups

    def _read(self, node: Node, position: int) -> Read | None:
        name, attrs = node.op and node.op.name, node.attrs
        if (name, position) in (("Embedding", 1), ("_contrib_SparseEmbedding", 1), ("_sparse_retain", 0)):
            return Read(node.inputs[1 - position])
        if (name, position) == ("take", 0) and attrs.axis % self.tensors[node.inputs[0]].rank == 0:
            return Read(node.inputs[1], wraps=attrs.mode == "wrap")
        if (name, position) == ("dot", 1) and not (attrs.transpose_a or attrs.transpose_b):
            return Read(node.inputs[0], is_product=True) if self.tensors[node.inputs[0]].stype == CSR else None
        return None

    def _row_inputs(self, node: Node) -> Sequence[int]:
        if node.op is None or node.op.rowwise is None or len(node.outputs) != 1:
            return ()
        inputs: list[Value] = [self.tensors[entry] for entry in node.inputs]
        return node.op.rowwise(Application(node.attrs, inputs, [self.tensors[Entry(node)]], None, ()))


def _has_sparse_gradient(lookup: Node) -> bool:
    return (lookup.op and lookup.op.name) not in ("Embedding", "take") or lookup.attrs.sparse_grad
