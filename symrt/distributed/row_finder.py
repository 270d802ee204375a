"""Which rows of its tables a batch reads."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from symrt.graph.symbolic import Entry, topological_order
from symrt.ops.core.attributes import Attrs
from symrt.ops.core.record import OPERATORS
from symrt.runtime.program import Program
from symrt.storage.buffers import Buffer, Csr
from symrt.storage.dtypes import column_dtype
from symrt.training.table_reads import Reads


class RowFinder:
    """Works out, from the batch that an executor has been fed, the rows of each table that it will read."""

    def __init__(self, program: Program, names: Collection[str]) -> None:
        buffers = program.buffers
        graph, tables = Reads(program.sources[0], buffers), {node for node in buffers if node.name in names}
        reads = {node: graph.of(node, tables) for node in tables}
        self.unknown = {node.name for node, found in reads.items() if found is None}
        sources = dict.fromkeys(read.source for found in reads.values() for read in found or ())
        computed = [entry for entry in sources if entry.node.op]
        used = {node: buffers[node] for node in topological_order(computed) if node.op is None}
        self._program = Program(computed, used, {}, program.device) if computed else None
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
