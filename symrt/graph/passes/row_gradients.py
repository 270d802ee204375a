"""Keeps a table's gradient as a compact array and its rows for as long as possible.

`_spread_rows` says where a gradient can be nonzero, whatever storage type it is to have.
"""

from __future__ import annotations

import functools
import operator
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import cast

from symrt.graph.typed import Graph, Instruction, RowGradient, Tensor
from symrt.ops.core.builder import Value
from symrt.ops.core.sizes import Dimension, Size, estimate
from symrt.ops.internal.grouped import Grouping, group, sum_groups
from symrt.ops.internal.sparse_map import SUM
from symrt.storage.buffers import CSR, DENSE, ROW_SPARSE
from symrt.storage.device import Shape

Terms = list[tuple[Value, Value]]  # compact arrays, each with its rows


def _passes_rows_on(step: Instruction | None) -> bool:
    """Whether this only adds whole tables, or changes their storage in a way that keeps their stored rows."""
    if step is None or step.output.stype == CSR or any(t.shape != step.output.shape for t in step.inputs):
        return False
    if step.op.name == "cast_storage":
        return step.output.stype in (DENSE, step.inputs[0].stype)
    is_sum = step.op.name in ("_map", "_sparse_map") and step.attrs.expr is SUM
    return is_sum and getattr(step.attrs, "pattern", "dense") in ("dense", "union")


def sum_compactly(graph: Graph, tables: Collection[Tensor]) -> None:
    """Sums and conversions of spread arrays become one spread array. However many there are, one grouping adds them.

    The gradients of `tables` always do. Any other dense sum is made densely, if it costs its height anyway.
    """
    readers, must_be_spread = graph.readers(), {graph.gradients.get(table) for table in tables}
    terms: dict[Tensor, Terms] = {}

    def visit(step: Instruction) -> Sequence[Value] | None:
        if step.op.name == "_spread_rows":
            terms[step.output] = [(step.inputs[0], step.inputs[1])]
        if not (_passes_rows_on(step) and all(tensor in terms for tensor in step.inputs)):
            return None
        out, first = step.output, step.inputs[0]
        found = terms[first] if len(readers[first]) == 1 else list(terms[first])  # so a long sum takes linear time
        for tensor in step.inputs[1:]:
            found += terms[tensor]
        (reader, *others) = readers[out] or [None]
        if not others and reader and _passes_rows_on(reader) and all(t in terms or t is out for t in reader.inputs):
            terms[out] = found
            return None
        may_be_dense = out.stype == DENSE and not step.is_fallback and out not in must_be_spread
        if may_be_dense and (result := _dense_total(graph, found, out.shape)):
            terms[result], readers[result] = found, readers[out]  # type: ignore[index]
            return [result]
        compact, rows = _total(graph, found, out.shape[0])
        result = cast(Tensor, graph.apply("_spread_rows", compact, rows, shape=out.shape, stype=out.stype))
        cast(Instruction, result.producer).is_fallback = step.is_fallback
        terms[result], readers[result] = [(compact, rows)], readers[out]  # type: ignore[index]
        return [result]

    graph.rewrite(visit)


def _total(graph: Graph, terms: Terms, height: int) -> tuple[Value, Value]:
    by_rows: dict[Value, list[Value]] = defaultdict(list)
    for compact, rows in terms:
        by_rows[rows].append(compact)
    sums = [functools.reduce(functools.partial(graph.map, operator.add), arrays) for arrays in by_rows.values()]
    if len(sums) == 1:
        return sums[0], next(iter(by_rows))
    ids, stacked = graph.apply("Concat", *by_rows, dim=0), graph.apply("Concat", *sums, dim=0)
    grouping = group(graph, ids, height)
    return sum_groups(graph, grouping, ids, stacked, stacked.shape[1:]), grouping.rows


def _dense_total(graph: Graph, terms: Terms, shape: Shape) -> Tensor | None:
    """If a term was summed from as many rows as the table has, merging its rows with others costs more than adding."""
    tall: dict[Value, Terms] = {}
    for compact, rows in terms:
        if (sums := compact.made_by("_segment_sum")) and estimate(sums.inputs[0].shape[0]) >= estimate(shape[0]):
            tall[rows] = []
    others: Terms = []
    for compact, rows in terms:
        tall.get(rows, others).append((compact, rows))
    parts = [part for part in (*tall.values(), others) if part]
    if len(parts) == 1:
        return None
    arrays = [graph.apply("_spread_rows", *_total(graph, part, shape[0]), shape=shape, stype=DENSE) for part in parts]
    return cast(Tensor, functools.reduce(functools.partial(graph.map, operator.add), arrays))


def leave_compact(graph: Graph, tables: Collection[Tensor]) -> None:
    """The gradients of `tables` that are spread arrays are not spread: they become the graph's `row_gradients`."""
    for table in tables:
        gradient = graph.gradients.get(table)
        if spread := gradient and gradient.made_by("_spread_rows"):
            compact, rows = spread.inputs
            graph.row_gradients[table] = RowGradient(compact, rows, graph.gradients.pop(table).stype)


def sum_in_place(graph: Graph) -> None:
    """Sums that are only wanted as a dense table are summed straight into it, and their rows need not be found."""
    readers, groupings = graph.readers(), dict[Instruction, Grouping]()

    def only_user(step: Instruction | None) -> Instruction | None:
        """The dense spread that alone reads the sums of this step."""
        uses = readers[step.output] if step and step.op.name == "_segment_sum" else []
        use = uses[0] if len(uses) == 1 else None
        is_dense = use and use.op.name == "_spread_rows" and use.output.stype == DENSE and not use.is_fallback
        return use if is_dense and step and use and use.origin.backward == step.origin.backward else None

    def visit(step: Instruction) -> Sequence[Value] | None:
        if step.op.name == "_group":
            rows, layout = step.outputs[:2]
            users = list(map(only_user, readers[layout]))
            size = step.attrs.size
            if users and all(users) and set(readers[rows]) <= set(users) and (type(size) is Size or size < 2**31):
                count = Dimension("used", 0, at_most=(0,))
                grouping = Grouping(*graph.apply_all("_group", *step.inputs, size=size, count=count, every_row=True))
                groupings.update((cast(Instruction, user), grouping) for user in users)
                return [rows, *grouping[1:]]  # no reader of `rows` will be left
        if step in groupings:
            sums = cast(Instruction, step.inputs[0].producer)
            graph.origin = sums.origin
            return graph.apply_all("_segment_sum", *sums.inputs, **vars(sums.attrs.replace(shape=step.output.shape)))
        return None

    graph.rewrite(visit)


def declare_sparse(graph: Graph, table: Tensor) -> None:
    """Make a table's gradient row_sparse, whatever its uses give."""
    gradient = graph.gradients.get(table)
    if gradient is None or gradient.stype == ROW_SPARSE or table.stype == CSR:
        return
    if spread := gradient.made_by("_spread_rows"):
        found = graph.apply("_spread_rows", *spread.inputs, shape=gradient.shape, stype=ROW_SPARSE)
    else:
        found = graph.store_as(gradient, ROW_SPARSE)
    graph.gradients[table] = cast(Tensor, found)
