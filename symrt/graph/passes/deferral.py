"""Leaves backward's last sums to the training step, and there fuses each into the update that alone reads it."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from symrt.graph.typed import SUM, Graph, Instruction, Origin, RowGradient, Tensor
from symrt.ops.core.record import OPERATORS
from symrt.ops.core.sizes import dimensions_in
from symrt.ops.internal.finite import CHECK_TERMS
from symrt.ops.internal.updates import SUM_AND_UPDATE


def defer_sums(graph: Graph, defers: bool = True) -> None:
    """Move the instructions on compact arrays that only the row gradients need to the phase SUM.

    They may run long after backward, and after other forward passes, so they read only what backward alone writes.
    Where a row gradient is itself written by something else, backward copies it.
    """
    wanted = *graph.outputs, *graph.gradients.values(), *graph.state_updates.values(), *graph.losses.values()
    exposed = {tensor.base for tensor in wanted}

    def is_safe(tensor: Tensor) -> bool:
        step = tensor.base.producer
        return step is not None and step.origin.backward and not step.op.borrows_memory and tensor.base not in exposed

    copies: dict[Tensor, Tensor] = {}

    def held(tensor: Tensor) -> Tensor:
        if not is_safe(tensor) and tensor not in copies:
            origin = tensor.producer.origin if tensor.producer else Origin("", "")
            graph.origin, op = Origin(origin.name, origin.operator, backward=True), OPERATORS["cast_storage"]
            (copies[tensor],) = graph.add(op, op.parse({"stype": "default"}), [tensor], [tensor.shape], [tensor.dtype])
        return copies.get(tensor, tensor)

    for table, (compact, rows, stype) in graph.row_gradients.items():
        graph.row_gradients[table] = RowGradient(held(compact), held(rows), stype)

    if not (defers and graph.row_gradients):
        return
    needed_now = set(exposed)
    for step in reversed(graph.instructions):
        if step.op.view:
            continue
        if (
            step.origin.backward
            and step.outputs
            and step.op.is_pure(step.attrs)
            and not step.op.counts
            and all(_is_compact(out) and out not in needed_now for out in step.outputs)
            and all(map(is_safe, step.inputs))
        ):
            step.origin = replace(step.origin, step=SUM)
        else:
            needed_now.update(tensor.base for tensor in step.inputs)


def _is_compact(tensor: Tensor) -> bool:
    return any(dimension.at_most for dimension in dimensions_in(tensor.shape[0]))


def drop_unused_sums(graph: Graph) -> None:
    """A step has no use for the sums of a gradient that it is given as a whole array."""
    used, kept = {tensor.base for tensor in graph.outputs}, []
    for step in reversed(graph.instructions):
        if step.origin.step == SUM and step.outputs and used.isdisjoint(step.outputs):
            continue
        if step.origin.step:
            used.update(tensor.base for tensor in step.inputs)
        kept.append(step)
    graph.instructions = kept[::-1]


def fuse_sums(graph: Graph) -> None:
    """A sum that is only checked and applied becomes part of its update. The check then looks at its terms."""
    readers: dict[Tensor, list[Instruction]] = defaultdict(list)
    for step in graph.instructions:
        if step.origin.step:
            for tensor in step.inputs:
                readers[tensor.base].append(step)
    replaced: dict[Instruction, Instruction | None] = {}
    for sums, users in readers.items():
        summing = sums.made_by("_segment_sum")
        if summing and summing.origin.step and [user.op.name for user in users] == ["_check_finite", "_update"]:
            check, update = users
            replaced |= {summing: None, check: _on_terms(check, summing), update: _with_sum(update, summing)}
    graph.instructions = [new for step in graph.instructions if (new := replaced.get(step, step))]


def _on_terms(check: Instruction, summing: Instruction) -> Instruction:
    attrs = CHECK_TERMS.parse({"num_args": len(summing.inputs), "summing": summing.attrs, **vars(check.attrs)})
    return replace(check, op=CHECK_TERMS, attrs=attrs, rule=None, inputs=summing.inputs)


def _with_sum(update: Instruction, summing: Instruction) -> Instruction:
    (weight, sums, *rest), (terms, *grouping) = update.inputs, summing.inputs
    attrs = SUM_AND_UPDATE.parse({"summing": summing.attrs, "updating": update.attrs})
    inputs, absorbed = [weight, terms, *rest, *grouping], (*summing.absorbed, summing.origin)
    return replace(update, op=SUM_AND_UPDATE, attrs=attrs, inputs=inputs, outputs=[sums], absorbed=absorbed)
