"""Copies that keep the arrays a user can write apart from each other."""

from __future__ import annotations

from collections.abc import Sequence

from symrt.graph.symbolic import Entry
from symrt.graph.typed import Graph, Origin, Tensor
from symrt.ops.core.record import OPERATORS


def separate_outputs(graph: Graph, heads: Sequence[Entry]) -> None:
    """An operator's output has memory of its own, even where the rewrites found it equal to something else."""
    backward = [instruction for instruction in graph.instructions if instruction.origin.backward]
    del graph.instructions[len(graph.instructions) - len(backward) :]
    owners: dict[Tensor, Entry] = {}
    op = OPERATORS["cast_storage"]
    for i, (head, tensor) in enumerate(zip(heads, graph.outputs)):
        producer = tensor.base.producer
        if head.node.op and (
            producer is None or producer.op.borrows_memory or owners.setdefault(tensor.base, head) != head
        ):
            graph.origin = Origin(head.node.name, head.node.op.name)
            attrs = op.parse({"stype": tensor.stype})
            (graph.outputs[i],) = graph.add(op, attrs, [tensor], [tensor.shape], [tensor.dtype])
    graph.instructions += backward
