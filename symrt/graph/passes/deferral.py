"""Decides which of backward's sums can wait for the update, which then applies each part's sums as it makes them."""

from __future__ import annotations

from symrt.graph.typed import Graph, Instruction, Origin, RowGradient, Tensor
from symrt.ops.core.record import OPERATORS
from symrt.ops.core.sizes import dimensions_in


def defer_sums(graph: Graph, defers: bool = True) -> set[Instruction]:
    """The instructions on compact arrays that only the row gradients need.

    They may run long after backward, and after other forward passes, so they read only what backward alone writes.
    Where a row gradient is itself written by something else, backward copies it.
    """
    exposed = {tensor.base for tensor in (*graph.outputs, *graph.gradients.values(), *graph.state_updates.values())}

    def is_safe(tensor: Tensor) -> bool:
        step = tensor.base.producer
        return step is not None and step.origin.backward and not step.op.lends and tensor.base not in exposed

    copies: dict[Tensor, Tensor] = {}

    def held(tensor: Tensor) -> Tensor:
        if not is_safe(tensor) and tensor not in copies:
            origin = tensor.producer.origin if tensor.producer else Origin("", "")
            graph.origin, op = Origin(origin.name, origin.operator, backward=True), OPERATORS["cast_storage"]
            (copies[tensor],) = graph.add(op, op.parse({"stype": "default"}), [tensor], [tensor.shape], [tensor.dtype])
        return copies.get(tensor, tensor)

    for table, (compact, rows, stype) in graph.row_gradients.items():
        graph.row_gradients[table] = RowGradient(held(compact), held(rows), stype)

    needed_now, deferred = set(exposed), set()
    for step in reversed(graph.instructions if defers and graph.row_gradients else ()):
        if step.op.view:
            continue
        if (
            step.origin.backward
            and step.op.is_pure(step.attrs)
            and not step.op.counts
            and all(_is_compact(out) and out not in needed_now for out in step.outputs)
            and all(map(is_safe, step.inputs))
        ):
            deferred.add(step)
        else:
            needed_now.update(tensor.base for tensor in step.inputs)
    return deferred


def _is_compact(tensor: Tensor) -> bool:
    return any(dimension.at_most for dimension in dimensions_in(tensor.shape[0]))
