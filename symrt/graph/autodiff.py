"""Reverse-mode differentiation. Summing fan-out and undoing broadcasts happen here, not in operators."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import cast

from symrt.graph.typed import Graph, Instruction, Origin, Tensor, located
from symrt.ops.core import formula
from symrt.ops.core.builder import Value
from symrt.ops.core.formula import Expr
from symrt.ops.library.binary import add_all
from symrt.storage.buffers import DENSE
from symrt.storage.errors import MXNetError


def depending_on(graph: Graph, variables: Collection[Tensor]) -> set[Tensor]:
    """`variables` and every tensor computed from them."""
    reached = set(variables)
    for instruction in graph.instructions:
        if not reached.isdisjoint(instruction.inputs):
            reached.update(instruction.outputs)
    return reached


def differentiate(graph: Graph, variables: Mapping[Tensor, str]) -> dict[Tensor, Tensor]:
    """Append the backward instructions for these named variables. Returns each tensor's gradient, unless it is zero."""
    wanted, forward = depending_on(graph, variables), list(graph.instructions)
    terms: dict[Tensor, list[Value]] = defaultdict(list)
    totals: dict[Tensor, Tensor] = {}

    def total(tensor: Tensor) -> Tensor | None:
        if tensor in terms:
            totals[tensor] = cast(Tensor, add_all(graph, terms.pop(tensor)))
        return totals.get(tensor)

    graph.heads = [Tensor(output.shape, output.dtype, output.stype) for output in graph.outputs]
    for output, head in zip(graph.outputs, graph.heads):
        terms[output].append(head)
    for instruction in reversed(forward):
        graph.origin, graph.memo = replace(instruction.origin, backward=True), {}
        try:
            grads = [total(output) for output in instruction.outputs] if instruction.output in wanted else []
            if any(grads) or (grads and instruction.op.is_loss):
                for tensor, term in _input_gradients(graph, instruction, grads, wanted):
                    terms[tensor].append(term)
            if instruction.op.after_backward:
                for i, value in instruction.op.after_backward(graph, instruction.application()).items():
                    state = instruction.inputs[i]
                    graph.state_updates[state] = cast(Tensor, graph.map(_if_finite, value, state))
        except MXNetError as error:
            raise located(error, graph.origin) from None
    graph.memo = None
    for variable, name in variables.items():
        graph.origin = Origin(name, "variable", backward=True)
        if gradient := total(variable):
            graph.gradients[variable] = gradient
    return totals


def _if_finite(new: Expr, old: Expr) -> Expr:
    """A batch that the update will refuse must not spoil a moving average first."""
    return formula.where(formula.equal(new - new, 0), new, old)


def keep_losses(graph: Graph, gradients: Mapping[Tensor, Tensor]) -> None:
    """Let backward note whether each loss that it differentiates is finite, which its `gradients` need not show.

    That of an output layer always does, since it is computed from the output.
    """
    for output in graph.outputs:
        loss = output.producer
        if not (loss and loss.op.is_loss and len(loss.inputs) == 1 and loss.inputs[0] in gradients):
            continue
        if output.stype == DENSE and output.dtype.kind == "f" and not loss.inputs[0].made_by("BlockGrad"):
            graph.origin = replace(loss.origin, backward=True)
            graph.losses[loss.origin.name] = cast(Tensor, graph.sum_to(graph.map(lambda x: x - x, output), (1,)))


def _input_gradients(
    graph: Graph, instruction: Instruction, grads: list[Tensor | None], wanted: set[Tensor]
) -> list[tuple[Tensor, Value]]:
    op, node = instruction.op, instruction.application(grads)
    if op.gradient is None:
        raise MXNetError(f"{op.name} has no gradient")
    graph.dense_anyway.update(
        grad for grad, out in zip(grads, instruction.outputs) if grad and out.stype == DENSE and out.base.producer
    )
    found = [(tensor, op.gradient(graph, node, i)) for i, tensor in enumerate(instruction.inputs) if tensor in wanted]
    return [(tensor, _fit(graph, term, tensor)) for tensor, term in found if term is not None]


def _fit(graph: Graph, term: Value, tensor: Tensor) -> Value:
    if term.shape != tensor.shape:
        same_size = math.prod(term.shape) == math.prod(tensor.shape) != 0 or term.rank < tensor.rank
        term = graph.reshape(term, tensor.shape) if same_size else graph.sum_to(term, tensor.shape)
    return term if term.dtype == tensor.dtype else graph.apply("_convert", term, dtype=tensor.dtype)


def gradient_stypes(graph: Graph, variables: Mapping[Tensor, str]) -> dict[Tensor, str]:
    """The storage type that each nonzero gradient would have. The graph is left as it was."""
    trial = Graph()
    trial.instructions, trial.outputs = list(graph.instructions), graph.outputs
    return {tensor: gradient.stype for tensor, gradient in differentiate(trial, variables).items()}
