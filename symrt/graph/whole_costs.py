"""Finds work that costs a whole table or a whole matrix, though a batch needs little of it."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

from symrt.graph.lines import Line
from symrt.graph.row_analysis import Batch, RowAnalysis, find_reads, row_inputs
from symrt.graph.typed import Graph, Origin, Tensor
from symrt.ops.core.sizes import Size, estimate
from symrt.storage.buffers import CSR, DENSE

DECLARE = "declare it as Variable({!r}, sparse_grad=True)"


@dataclass(frozen=True)
class WholeCost:
    node: str  # the use that causes it
    table: str
    nbytes: int
    cause: str
    cure: str
    line: Line | None = field(default=None, compare=False, repr=False)

    def __str__(self) -> str:
        return f"{self.cause}, so each step costs {self.nbytes:,} bytes. {self.cure[0].upper()}{self.cure[1:]}"


def nbytes(tensor: Tensor) -> int:
    return estimate(math.prod(tensor.shape)) * tensor.dtype.itemsize


def _cure_for(cause: Origin | None) -> str:
    if cause and cause.operator in ("dot", "_npi_matmul", "FullyConnected"):
        cure = "to score a sample of the rows, read the result only with take(..., axis=1), or see sampled_softmax_loss"
    else:
        cure = "if that works row by row, apply it after looking the rows up; for a penalty, see sym.sparse.row_penalty"
    return f"{cure}. If every row is meant, bind with fallback='allow'"


class Tables:
    """The parameters of a forward graph of which a batch reads few rows, directly or through what is made from them."""

    def __init__(self, graph: Graph, analysis: RowAnalysis, parameters: Mapping[Tensor, str]) -> None:
        self.readers: dict[Tensor, Origin] = {}  # the first to read each
        self.costs: list[WholeCost] = []
        # For what is computed from parameters alone, the largest of those.
        self._largest: dict[Tensor, Tensor | None] = {tensor: tensor for tensor in parameters}
        for step in graph.instructions:
            if all(tensor in self._largest for tensor in step.inputs):
                sources = filter(None, (self._largest[tensor] for tensor in step.inputs))
                self._largest.update(dict.fromkeys(step.outputs, max(sources, key=nbytes, default=None)))
        found: dict[Tensor, WholeCost] = {}
        for tensor, cause in self._needed_whole(graph, analysis):
            if (table := self._largest.get(tensor)) and table not in found:
                name, cure = parameters[table], _cure_for(cause)
                what = f"{cause} needs every row of {name!r}" if cause else f"an output has every row of {name!r}"
                node, line = (cause.name, cause.line) if cause else (name, None)
                found[table] = WholeCost(node, name, nbytes(table), f"{what}, though a batch reads few", cure, line)
        # Where one read names about as many rows as there are, the whole table is what the batch touches.
        self._accounted_for: set[Tensor | None] = set()
        self._read_whole: dict[Tensor, Origin] = {}  # by ids that no batch gives, such as a permutation
        for step, read in find_reads(graph).items():
            if not read.batch.is_few and (table := self._largest.get(step.inputs[read.table])):
                if read.batch.source in self._largest and self._largest[read.batch.source] is None:
                    self._read_whole[table] = step.origin
                else:
                    self._accounted_for.add(table)
        self.costs = [cost for table, cost in found.items() if table not in self._accounted_for]
        self._accounted_for |= found.keys()
        self._uses = analysis.whole
        self.readers = {table: reader for table, reader in self.readers.items() if table not in found}

    def computed_whole(self, graph: Graph, declared: Mapping[Tensor, str]) -> Iterator[WholeCost]:
        """The variables that are declared to be tables, but of which every row is read, and not by a batch's ids."""
        for table, name in declared.items():
            gradient = graph.gradients.get(table)
            if table.stype == CSR or table in self._accounted_for:
                continue
            is_whole = gradient is None or (gradient.stype == DENSE and not gradient.made_by("_spread_rows"))
            if table in self._read_whole or (is_whole and table in self._uses):
                use = self._read_whole.get(table) or self._uses[table]
                cause = f"{use or 'an output'} needs every row of {name!r}, though that has sparse_grad"
                yield WholeCost(
                    use.name if use else name, name, nbytes(table), cause, _cure_for(use), use.line if use else None
                )

    def _needed_whole(self, graph: Graph, analysis: RowAnalysis) -> Iterator[tuple[Tensor, Origin | None]]:
        reads, seen = find_reads(graph), set()
        for step in graph.instructions:
            read = reads.get(step)
            if read is None and step.op.reads_rows:  # as in a product with the transposed table
                for matrix in (t for t in step.inputs if t.stype == CSR and type(t.shape[1]) is not Size):
                    if Batch(matrix, matrix.shape[1]).is_few:
                        yield from (
                            (t, step.origin) for t in step.inputs if matrix.shape[1] in t.shape and t is not matrix
                        )
            stack = [step.inputs[read.table]] if read and read.batch.is_few else []
            while stack:
                tensor = stack.pop()
                if tensor in seen:
                    continue
                seen.add(tensor)
                producer = tensor.producer
                if producer in analysis.row_inputs:
                    stack += [producer.inputs[i] for i in analysis.row_inputs[producer]]
                elif producer and not (row_inputs(producer) and tensor in analysis.whole):
                    yield tensor, producer.origin
                elif tensor in analysis.whole and (producer or analysis.whole[tensor] is not step.origin):
                    yield tensor, analysis.whole[tensor]
                else:
                    self.readers[tensor] = step.origin


def dense_gradients(tables: Tables, dense: Mapping[Tensor, str]) -> Iterator[WholeCost]:
    """`dense` names the variables whose gradients are written to dense arrays."""
    for tensor, name in dense.items():
        if tensor.stype == CSR:
            cause = f"the gradient of the csr argument {name!r} is dense"
            cure = f"for one on its own pattern, {DECLARE.format(name)}; if none is needed, give it grad_req='null'"
            yield WholeCost(name, name, nbytes(tensor), cause, cure)
        elif reader := tables.readers.get(tensor):
            cause = f"{reader} reads few rows of {name!r}, but its gradient is written to a dense array"
            yield WholeCost(reader.name, name, nbytes(tensor), cause, DECLARE.format(name) + ", and give it none")


def dense_before_pattern(graph: Graph, declared: Mapping[Tensor, str]) -> Iterator[WholeCost]:
    """CSR variables whose gradient is computed whole before it is cut down to their pattern."""
    for matrix, name in declared.items():
        step = (gradient := graph.gradients.get(matrix)) and gradient.made_by("_sparse_map")
        stack, seen = [step] if step and matrix.stype == CSR else [], set[Tensor]()
        while stack:
            for tensor in set(stack.pop().inputs) - seen:
                seen.add(tensor)
                if not (tensor.shape == matrix.shape and tensor.producer and tensor.producer.origin.backward):
                    continue
                if tensor.stype == DENSE:
                    origin, cure = tensor.producer.origin, "work on its values, with sym.sparse.values and with_values"
                    cause = f"{origin} is a dense matrix, though {name!r} needs it only on its pattern"
                    yield WholeCost(origin.name, name, nbytes(tensor), cause, cure)
                else:
                    stack.append(tensor.producer)


def masked_products(graph: Graph, masked: Collection[Tensor]) -> Iterator[WholeCost]:
    """The dense products that are left, though the forward pass reads them only where a CSR matrix has entries."""
    for step in graph.instructions:
        if step.op.name == "_matmul" and step.output in masked:
            cause = f"{step.origin} computes a dense product that is read only where a csr array has entries"
            cure = "compute just those with sym.sparse.sddmm"
            yield WholeCost(step.origin.name, step.origin.name, nbytes(step.output), cause, cure)
