"""Copies that keep the arrays a user can write apart from each other, and from what kernels trust."""

from __future__ import annotations

from collections.abc import Sequence

from symrt.graph.symbolic import Entry
from symrt.graph.typed import Graph, Instruction, Origin, Tensor
from symrt.ops.core.record import OPERATORS
from symrt.storage.buffers import CSR


def isolate(graph: Graph, heads: Sequence[Entry]) -> None:
    """Add the copies at the end of the forward pass."""
    backward = [instruction for instruction in graph.instructions if instruction.origin.backward]
    del graph.instructions[len(graph.instructions) - len(backward) :]
    _separate_outputs(graph, heads)
    if any(map(_grouped_apart, backward)):
        _hold_matrices(graph, backward)
    graph.instructions += backward


def _copy(graph: Graph, tensor: Tensor) -> Tensor:
    op = OPERATORS["cast_storage"]
    return graph.add(op, op.parse({"stype": tensor.stype}), [tensor], [tensor.shape], [tensor.dtype])[0]


def _separate_outputs(graph: Graph, heads: Sequence[Entry]) -> None:
    """An operator's output has memory of its own, even where the rewrites found it equal to something else."""
    owners: dict[Tensor, Entry] = {}
    for i, (head, tensor) in enumerate(zip(heads, graph.outputs)):
        if head.node.op and (tensor.base.producer is None or owners.setdefault(tensor.base, head) != head):
            graph.origin = Origin(head.node.name, head.node.op.name)
            graph.outputs[i] = _copy(graph, tensor)


def _grouped_apart(instruction: Instruction) -> bool:
    """Whether this reads a CSR matrix through a grouping that was made earlier, or from another with its pattern."""
    if instruction.op.name != "_segment_sum" or not instruction.attrs.weighted:
        return False
    grouping, _, matrix = instruction.inputs
    group = grouping.producer
    assert group is not None
    return not group.origin.backward or group.inputs[0] is not matrix


def _hold_matrices(graph: Graph, backward: Sequence[Instruction]) -> None:
    """Backward reads CSR arguments and outputs as forward left them, so patterns and groupings agree. It costs O(1)."""
    exposed, heads = set(graph.outputs), set(graph.heads)
    held: dict[Tensor, Tensor] = {}
    for instruction in backward:
        for i, tensor in enumerate(instruction.inputs):
            if tensor.stype == CSR and tensor not in heads and (tensor.producer is None or tensor in exposed):
                if tensor not in held:
                    graph.origin = Origin(instruction.origin.name, instruction.origin.operator)
                    held[tensor] = _copy(graph, tensor)
                instruction.inputs[i] = held[tensor]
