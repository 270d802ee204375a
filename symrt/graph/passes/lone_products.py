"""Quicker ways for a CPU to `csr.T @ terms`, where nothing else needs the batch's grouping."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, cast

from symrt.graph.typed import Graph, Instruction, Tensor
from symrt.ops.core.builder import Value
from symrt.ops.core.sizes import Size, estimate
from symrt.storage.buffers import DENSE, ROW_SPARSE
from symrt.storage.dtypes import FLOAT32, INT32

_MOST_ENTRIES_IN_ONE_PASS = 2**18
_COUNTED_UP_TO = 3  # table rows for each entry


class _Product(NamedTuple):
    grouping: Instruction
    sums: Instruction
    parts: list[Tensor]  # of the CSR matrix
    users: list[Instruction | None]  # of the rows and of the sums


def _lone_products(graph: Graph) -> Iterator[_Product]:
    readers, position = graph.readers(), {step: i for i, step in enumerate(graph.instructions)}
    for step in graph.instructions:
        if step.op.name != "_group" or len(step.inputs) != 2 or step.attrs.every_row or step.inputs[0].dtype != INT32:
            continue
        rows, layout, order, _, slots = step.outputs
        sums = readers[layout][0] if len(readers[layout]) == len(readers[order]) == len(readers[slots]) == 1 else None
        if (
            sums
            and sums.op.name == "_segment_sum"
            and all(not u or position[u] > position[sums] for u in readers[rows])
        ):
            values = cast(Instruction, sums.inputs[-1].producer).inputs[0]
            yield _Product(step, sums, [*step.inputs[::-1], values], readers[rows] + readers[sums.output])


def sum_by_transposing(graph: Graph) -> None:
    """A row_sparse result of a short table is summed in place, in order."""
    spreads = {}
    for product in _lone_products(graph):
        (use, *others), size, terms = product.users, product.grouping.attrs.size, product.sums.inputs[0]
        is_spread = use and others == [use] and use.op.name == "_spread_rows" and use.output.stype == ROW_SPARSE
        is_short = type(size) is not Size and size <= _COUNTED_UP_TO * estimate(product.parts[1].shape[0])
        if is_spread and is_short and terms.shape[1:] == product.sums.output.shape[1:]:
            spreads[use] = product

    def visit(spread: Instruction) -> Sequence[Value] | None:
        if spread not in spreads:
            return None
        grouping, sums, parts, _ = spreads[spread]
        transposed = graph.apply_all("_used_columns", *parts, size=grouping.attrs.size, count=grouping.attrs.count)
        return graph.apply_all("_csr_dot_at_rows", *transposed, sums.inputs[0], shape=spread.output.shape)

    graph.rewrite(visit)


def sum_while_grouping(graph: Graph) -> None:
    """For a linear model's table the grouping is most of the work, and one pass does both in half the time.

    Threads cannot share that pass, so a very large batch is still grouped in parts.
    """
    merged = {
        product.sums: product
        for product in _lone_products(graph)
        if (product.sums.output.dtype, math.prod(product.sums.output.shape[1:])) == (FLOAT32, 1)
        and estimate(product.parts[1].shape[0]) <= _MOST_ENTRIES_IN_ONE_PASS
    }

    def visit(sums: Instruction) -> Sequence[Value] | None:
        if sums not in merged:
            return None
        grouping, parts = merged[sums].grouping, merged[sums].parts
        settings = {"shape": sums.output.shape, "size": grouping.attrs.size, "count": grouping.attrs.count}
        compact, _ = graph.apply_all("_group_and_sum", *parts, sums.inputs[0], **settings)
        rows, both = grouping.outputs[0], graph.instructions[-1]  # the new instruction takes over the same rows
        both.outputs[1], rows.producer, grouping.outputs[0] = (
            rows,
            both,
            Tensor(rows.shape, rows.dtype, DENSE, grouping),
        )
        return [compact]

    graph.rewrite(visit)
