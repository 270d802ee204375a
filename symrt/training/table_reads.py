"""Which parameters are tables, and which of their rows a batch reads."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from symrt.frontend.executor import Executor
from symrt.graph.autodiff import gradient_stypes
from symrt.graph.passes.groupings import layout_sources
from symrt.graph.symbolic import Entry, Node, topological_order
from symrt.graph.translate import translate
from symrt.ops.core.attributes import Attrs
from symrt.ops.core.builder import Application, Value
from symrt.ops.core.record import OPERATORS
from symrt.runtime.program import Program
from symrt.storage.buffers import CSR, ROW_SPARSE, Buffer, Csr
from symrt.storage.dtypes import column_dtype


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


class RowFinder:
    """Works out, from the batch that an executor has been fed, the rows of each table that it will read."""

    def __init__(self, executor: Executor, names: Collection[str]) -> None:
        binding = executor._binding
        buffers = {node: array._buffer for node, array in binding.arrays.items()}
        graph, tables = Reads(binding.graph.heads, buffers), {node for node in buffers if node.name in names}
        reads = {node: graph.of(node, tables) for node in tables}
        self.unknown = {node.name for node, found in reads.items() if found is None}
        sources = dict.fromkeys(read.source for found in reads.values() for read in found or ())
        computed = [entry for entry in sources if entry.node.op]
        used = {node: buffers[node] for node in topological_order(computed) if node.op is None}
        self._program = Program(computed, used, {}, binding.device, "allow") if computed else None
        values = {Entry(node): buffer for node, buffer in buffers.items()}
        values |= zip(computed, self._program.outputs if self._program else ())
        # Tables of one height that are read by the same ids share the work.
        self._groups: dict[tuple[Any, ...], list[str]] = defaultdict(list)
        for node, found in reads.items():
            if found is not None:
                height = buffers[node].shape[0]
                lookups = tuple((values[source], *how, height) for source, *how in found)
                self._groups[lookups].append(node.name)

    def rows(self, is_train: bool) -> dict[str, np.ndarray]:
        """The rows, sorted and without repeats, of each table that is not among the `unknown`."""
        if self._program:
            self._program.forward(is_train)
        found: dict[str, np.ndarray] = {}
        for lookups, names in self._groups.items():
            found |= dict.fromkeys(names, distinct([_numbers(*lookup) for lookup in lookups]))
        return found


def distinct(parts: Sequence[np.ndarray]) -> np.ndarray:
    numbers = np.sort(parts[0] if len(parts) == 1 else np.concatenate([np.zeros(0, np.int32), *parts]))
    is_first = np.ones(len(numbers), bool)
    np.not_equal(numbers[1:], numbers[:-1], out=is_first[1:])
    return numbers.compress(is_first)


def _numbers(buffer: Buffer, is_product: bool, wraps: bool, height: int) -> np.ndarray:
    """The row that each entry of a batch refers to. An id that the executor will refuse gives some row."""
    if is_product and isinstance(buffer, Csr):
        return buffer.device.to_host(buffer.pattern.indices)
    ids = buffer.device.to_host(buffer.dense_array()).reshape(-1)
    if len(ids) and not 0 <= ids.min().item() <= ids.max().item() < height:
        positions: Any = OPERATORS["_positions"].reference
        ids = positions(np, Attrs({"size": height, "mode": "wrap" if wraps else "clip"}), ids)
    return ids.astype(column_dtype(height))
