"""One grouping for all the users of a batch."""

from __future__ import annotations

from collections.abc import Sequence

from symrt.graph.typed import Graph, Instruction, Tensor
from symrt.ops.core.builder import Value
from symrt.storage.buffers import CSR


def layout_sources(graph: Graph) -> dict[Tensor, Tensor]:
    """For tensors that refer to the same rows, in the same order, as an earlier one: the first of those."""
    sources: dict[Tensor, Tensor] = {}
    for instruction in graph.instructions:
        is_map = instruction.op.name == "_sparse_map"
        pattern = instruction.attrs.pattern if is_map else instruction.rule and instruction.rule.pattern
        if instruction.op.view or (isinstance(pattern, int) and instruction.output.stype == CSR):
            source = instruction.inputs[pattern if isinstance(pattern, int) else 0]
            sources[instruction.output] = sources.get(source, source)
    return sources


def share_groupings(graph: Graph) -> None:
    sources = layout_sources(graph)
    first: dict[tuple[Tensor, int], Instruction] = {}

    def visit(instruction: Instruction) -> Sequence[Value] | None:
        if instruction.op.name != "_group":
            return None
        # The source outlives what is computed from it, so an unchanged batch is recognised.
        source = instruction.inputs[0] = sources.get(instruction.inputs[0], instruction.inputs[0])
        earlier = first.setdefault((source, instruction.attrs.size), instruction)
        return earlier.outputs if earlier is not instruction and instruction.attrs.height is None else None

    graph.rewrite(visit)
