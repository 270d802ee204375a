"""Removes work that is not needed, or is done twice."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from symrt.graph.typed import Graph, Instruction
from symrt.ops.core.builder import Value


def remove_dead(graph: Graph) -> None:
    live, kept = set(graph.results()), []
    for instruction in reversed(graph.instructions):
        op = instruction.op
        if not live.isdisjoint(instruction.outputs) or op.mutated_inputs(instruction.attrs) or op.observes:
            live.update(instruction.inputs)
            kept.append(instruction)
    graph.instructions = kept[::-1]


def check_ids_alike(graph: Graph) -> None:
    """Ids that one use refuses when they are out of range need no clipping for another, so both share a grouping."""
    checks = [((step.inputs[0], step.attrs.size), step) for step in graph.instructions if step.op.name == "_positions"]
    strict = {key: step for key, step in reversed(checks) if step.attrs.mode == "raise"}
    for key, step in checks:
        if key in strict:
            step.attrs, step.origin = strict[key].attrs, strict[key].origin


def merge_duplicates(graph: Graph) -> None:
    """This is also what lets all the users of a batch share one grouping."""
    seen: dict[Any, Instruction] = {}
    overwritten = graph.overwritten()

    def visit(instruction: Instruction) -> Sequence[Value] | None:
        op, attrs, inputs = instruction.op, instruction.attrs, instruction.inputs
        is_overwritten = overwritten and any(tensor.base in overwritten for tensor in (*inputs, *instruction.outputs))
        if is_overwritten or not op.is_pure(attrs) or op.observes:
            return None
        types = [(tensor.shape, tensor.dtype) for tensor in instruction.outputs]
        if op.counts:  # each has a symbol of its own, for the same number
            attrs, types = attrs.replace(count=None), []
        first = seen.setdefault((op, attrs, *inputs, *types), instruction)
        return None if first is instruction else first.outputs

    graph.rewrite(visit)
