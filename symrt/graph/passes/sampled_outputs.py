"""Where only a few columns of `h @ table.T + bias` are read, look those rows of the table up, and multiply by them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from symrt.graph.passes.cleanup import remove_dead
from symrt.graph.row_analysis import Batch
from symrt.graph.typed import Graph, Instruction, Tensor
from symrt.ops.core.builder import Value
from symrt.storage.buffers import CSR, DENSE


class _Layer(NamedTuple):
    hidden: Tensor
    table: Tensor
    biases: list[Tensor]
    steps: list[Instruction]


def sample_outputs(graph: Graph) -> None:
    """For a forward graph. The columns are the same for every row, or each row has its own."""
    readers, overwritten = graph.readers(), graph.overwritten()

    def visit(take: Instruction) -> Sequence[Value] | None:
        if take.op.name != "_take_along":
            return None
        (logits, ids), (rows, count, inner) = take.inputs, take.output.shape
        layer = _layer_of(logits.base) if inner == 1 and logits.base.shape == logits.shape[:2] else None
        if layer is None or type(height := logits.shape[1]) is not int or not Batch(ids, height).is_few:
            return None
        is_shared = any(len(readers[tensor]) != 1 for tensor in (logits, *(step.output for step in layer.steps)))
        if is_shared or any(tensor.base in overwritten for step in layer.steps for tensor in step.inputs):
            return None
        ids_by_row = graph.reshape(ids, ids.shape[:2])
        picked = graph.apply("_take_rows", layer.table, ids_by_row)
        if ids.shape[0] == rows:
            scores = graph.apply("batch_dot", picked, graph.reshape(layer.hidden, (*layer.hidden.shape, 1)))
        else:
            scores = graph.apply("dot", layer.hidden, graph.reshape(picked, picked.shape[1:]), transpose_b=True)
        scores = graph.reshape(scores, (rows, count))
        for bias in layer.biases:
            column = bias.base if bias.base.shape in ((height,), (height, 1)) else graph.reshape(bias, (height,))
            offsets = graph.reshape(graph.apply("_take_rows", column, ids_by_row), ids_by_row.shape)
            scores = graph.apply("broadcast_add", scores, offsets)
        return [graph.reshape(scores, take.output.shape)]

    if any(step.op.name == "_take_along" for step in graph.instructions):
        graph.rewrite(visit)
        remove_dead(graph)


def _layer_of(logits: Tensor) -> _Layer | None:
    biases, steps = [], []
    while (step := logits.made_by("broadcast_add")) and step.inputs[0].shape == logits.shape:
        bias = step.inputs[1]
        if not (bias.stype == DENSE and bias.shape[-1] == math.prod(bias.shape) == logits.shape[1]):
            return None
        biases.append(bias)
        steps.append(step)
        logits = step.inputs[0]
    product = logits.made_by("dot")
    if product is None or product.attrs.transpose_a or logits.stype != DENSE:
        return None
    hidden, table = product.inputs
    if not product.attrs.transpose_b:
        if (flip := table.made_by("transpose")) is None or flip.attrs.axes not in ((), (1, 0)):
            return None
        table = flip.inputs[0]
    if hidden.stype != DENSE or table.stype == CSR or (hidden.rank, table.rank) != (2, 2):
        return None
    return _Layer(hidden, table, biases, [*steps, product])
