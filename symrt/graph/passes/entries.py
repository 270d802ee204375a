"""Elementwise work on a CSR matrix becomes dense work on the vector of its values."""

from __future__ import annotations

import math
from collections.abc import Sequence

from symrt.graph.row_analysis import layout_sources
from symrt.graph.typed import Graph, Instruction, Tensor
from symrt.ops.core.builder import Value
from symrt.ops.internal.csr import CsrParts, csr_parts
from symrt.storage.buffers import CSR, DENSE


def map_entries(graph: Graph) -> None:
    known: dict[Value, CsrParts] = {}
    replaced: set[Tensor] = set()
    overwritten, sources = graph.overwritten(), layout_sources(graph)

    def own_parts(matrix: Tensor) -> CsrParts:
        if matrix not in known:
            made = matrix.made_by("_from_parts")
            known[matrix] = CsrParts(*made.inputs) if made else csr_parts(graph, matrix)
        return known[matrix]

    def parts_of(matrix: Tensor) -> CsrParts:
        """Matrices with one pattern share its parts, and so their groupings."""
        source = sources.get(matrix)
        if matrix not in known and source and source not in replaced and not graph.origin.backward:
            indptr, columns, _ = own_parts(source)
            known[matrix] = CsrParts(indptr, columns, graph.view(csr_parts(graph, matrix).values, columns.shape))
        return own_parts(matrix)

    def visit(step: Instruction) -> Sequence[Value] | None:
        name, out = step.op.name, step.output
        if not overwritten.isdisjoint(step.inputs):
            return None
        if name == "_csr_parts":
            return parts_of(step.inputs[0])
        if name != "_sparse_map" or out.stype != CSR:
            return None
        matrices = [tensor for tensor in step.inputs if (tensor.stype, tensor.shape) == (CSR, out.shape)]
        numbers = [tensor for tensor in step.inputs if tensor.stype == DENSE and math.prod(tensor.shape) == 1]
        if len(matrices) + len(numbers) < len(step.inputs) or len({parts_of(m)[:2] for m in matrices}) != 1:
            return None
        indptr, columns, _ = parts_of(matrices[0])
        inputs = [parts_of(t).values if t in matrices else graph.reshape(t, (1,)) for t in step.inputs]
        values = graph.apply("_map", *inputs, expr=step.attrs.expr, domain=columns.shape, dtype=out.dtype)
        replaced.add(out)
        return graph.apply_all("_from_parts", indptr, columns, values, shape=out.shape)

    graph.rewrite(visit)
