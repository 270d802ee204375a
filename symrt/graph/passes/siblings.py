"""Lookups that are joined side by side write their columns directly, and read their gradients in place."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from symrt.graph.passes.cleanup import remove_dead
from symrt.graph.typed import Graph, Instruction
from symrt.ops.core.builder import Value
from symrt.storage.buffers import DENSE


def batch_lookups(graph: Graph) -> None:
    readers = graph.readers()

    def visit(join: Instruction) -> Sequence[Value] | None:
        if not join.op.joins or join.output.stype != DENSE:
            return None
        if join.op.joins(join.attrs) not in (-1, join.output.rank - 1):
            return None
        found = [tensor.made_by("_take_rows") for tensor in join.inputs if len(readers[tensor]) == 1]
        lookups = [lookup for lookup in found if lookup and lookup.inputs[0].rank == 2]
        if len(lookups) < len(join.inputs) or any(type(lookup.inputs[0].shape[1]) is not int for lookup in lookups):
            return None
        tables, ids = zip(*(lookup.inputs for lookup in lookups))
        offsets = tuple(itertools.accumulate((table.shape[1] for table in tables[:-1]), initial=0))
        sparse_grads = tuple(lookup.attrs.sparse_grad for lookup in lookups)
        results = graph.apply_all("_take_side_by_side", *tables, *ids, offsets=offsets, sparse_grads=sparse_grads)
        graph.instructions[-1].absorbed = tuple(lookup.origin for lookup in lookups)
        return results

    graph.rewrite(visit)
    remove_dead(graph)
