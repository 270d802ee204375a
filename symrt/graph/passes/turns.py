"""Lets lookups be served together. One whose ids depend on another's result must wait for a later turn."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection

from symrt.graph.typed import Graph, Instruction


def order_by_turn(graph: Graph, gathers: Collection[Instruction]) -> dict[Instruction, list[Instruction]]:
    """Put forward's instructions in the order of how many turns they wait for. Returns each gather's companions."""
    waits: dict[Instruction | None, int] = {}
    turns: dict[int, list[Instruction]] = defaultdict(list)
    overwritten, latest_effect = graph.overwritten(), 0
    forward = [step for step in graph.instructions if not step.origin.backward]
    for step in forward:
        turn = max((waits.get(tensor.producer, 0) for tensor in step.inputs), default=0) + (step in gathers)
        if not step.op.is_pure(step.attrs) or any(tensor.base in overwritten for tensor in step.inputs):
            latest_effect = turn = max(turn, latest_effect)  # these keep their order
        waits[step] = turn
        if step in gathers:
            turns[turn].append(step)
    graph.instructions = sorted(forward, key=waits.__getitem__) + [s for s in graph.instructions if s not in waits]
    return {step: together for together in turns.values() for step in together}
