"""Removes work that is not needed, or is done twice."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from symrt.graph.typed import Graph, Instruction
from symrt.ops.core.builder import Value
from symrt.storage.buffers import DENSE


def remove_dead(graph: Graph) -> None:
    live, kept = set(graph.results()), []
    for instruction in reversed(graph.instructions):
        if not live.isdisjoint(instruction.outputs) or instruction.op.mutated_inputs(instruction.attrs):
            live.update(instruction.inputs)
            kept.append(instruction)
    graph.instructions = kept[::-1]


def merge_duplicates(graph: Graph) -> None:
    seen: dict[Any, Instruction] = {}
    overwritten = graph.overwritten()

    def visit(instruction: Instruction) -> Sequence[Value] | None:
        op, attrs, inputs = instruction.op, instruction.attrs, instruction.inputs
        is_overwritten = overwritten and any(tensor.base in overwritten for tensor in (*inputs, *instruction.outputs))
        if is_overwritten or not op.is_pure(attrs):
            return None
        types = [(tensor.shape, tensor.dtype) for tensor in instruction.outputs]
        first = seen.setdefault((op, attrs, *inputs, *types), instruction)
        return None if first is instruction else first.outputs

    graph.rewrite(visit)


def scatter_into_dense(graph: Graph) -> None:
    """A scatter-add that is only wanted dense is written dense."""
    readers = graph.readers()

    def visit(instruction: Instruction) -> Sequence[Value] | None:
        if instruction.op.name != "cast_storage" or instruction.output.stype != DENSE or instruction.is_fallback:
            return None
        source = instruction.inputs[0]
        scatter = source.made_by("_segment_sum")
        if scatter is None or len(readers[source]) != 1 or scatter.origin.backward != instruction.origin.backward:
            return None
        graph.origin = scatter.origin
        return graph.apply_all("_segment_sum", *scatter.inputs, **vars(scatter.attrs.replace(stype=DENSE)))

    graph.rewrite(visit)
