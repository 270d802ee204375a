"""Whether a program's CSR matrices may have spare entries after their last row, as a GPU's replay wants."""

from __future__ import annotations

from symrt.graph.typed import Graph, Instruction
from symrt.ops.core.sizes import dimensions_in

# Their GPU kernels take each entry on its own, or find the real ones through `indptr`.
_UNAFFECTED = {
    "_csr_parts",
    "_csr_dot",
    "_csr_row_totals",
    "_pool_rows",
    "_group",
    "_segment_sum",
    "_slots_by_entry",
    "_take_rows",
    "_drop_entries",
    "_map",
}


def may_pad_entries(graph: Graph, finds_on_device: bool) -> bool:
    """`finds_on_device` says that all its growing tables have their index there."""
    counts = {step.attrs.count for step in graph.instructions if step.op.name == "_csr_parts"}

    def has_entries(value: object) -> bool:
        return not counts.isdisjoint(dimensions_in(value))

    def is_affected(step: Instruction) -> bool:
        if step.op.view or not has_entries([step.attrs, *(tensor.shape for tensor in step.inputs)]):
            return False
        if step.op.name == "_find_slots":  # one on the host may count ids
            return not finds_on_device
        if step.op.name == "_map":
            return step.output.shape != step.attrs.domain or has_entries(step.attrs.expr)
        return step.op.name not in _UNAFFECTED or (step.op.name == "_group" and len(step.inputs) == 1)

    return bool(counts) and not any(map(is_affected, graph.instructions))
