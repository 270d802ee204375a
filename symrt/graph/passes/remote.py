"""Tables whose rows other processes hold: which parameters those can be, and the instructions that fetch their rows."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import cast

from symrt.graph.passes.growing import met_ids, needs_every_row
from symrt.graph.passes.row_demand import analyse
from symrt.graph.passes.sampled_outputs import sample_outputs
from symrt.graph.passes.turns import order_by_turn
from symrt.graph.typed import Graph, Instruction, Origin, Tensor
from symrt.ops.core.builder import Value
from symrt.ops.growing.table import ParameterTable
from symrt.ops.internal.grouped import group
from symrt.ops.library.lookups import positions
from symrt.storage.buffers import CSR, ROW_SPARSE


def find_tables(
    graph: Graph, parameters: Collection[Tensor], trained: Mapping[Tensor, str], declared_sparse: Collection[Tensor]
) -> dict[Tensor, bool]:
    """The parameters that a forward graph reads only by rows, and, marked True, those with row_sparse gradients."""
    sample_outputs(graph)
    analysis, stypes = analyse(graph, trained, remote=parameters)
    read = {tensor for tensor in parameters if analysis.batches.get(tensor) and tensor not in analysis.whole}
    sparse = {tensor for tensor in parameters if tensor in declared_sparse or stypes.get(tensor) == ROW_SPARSE}
    return {tensor: tensor in sparse for tensor in read | sparse if tensor.stype != CSR}


def fetch_rows(
    graph: Graph, remote: Mapping[Tensor, ParameterTable], needed_whole: Collection[Tensor], trained: Collection[Tensor]
) -> None:
    """In a lowered graph, replace every use of a remote table. `demand_rows` has made its reads gather compact arrays.

    All of those are fetched by one instruction, unless the ids of some depend on the values of others.
    """
    readers = graph.readers()
    whole = [table for table in remote if not all(_reads_rows(step, table) for step in readers[table])]
    if growing := [table for table in whole if remote[table].grows]:
        raise needs_every_row(remote[growing[0]].name)
    _fetch_whole(graph, {table: remote[table].name for table in whole}, needed_whole)
    by_rows, holders = remote.keys() - whole, max(table.placement.size for table in remote.values())

    def gather_retained(step: Instruction) -> Sequence[Value] | None:
        if step.op.name != "_retain_rows" or (table := step.inputs[0]) not in by_rows:
            return None
        rows = group(graph, positions(graph, step.inputs[1], table.shape[0], "raise"), table.shape[0]).rows
        compact = graph.apply("_take_rows", table, rows)
        return graph.apply_all("_spread_rows", compact, rows, shape=table.shape, stype=ROW_SPARSE)

    graph.rewrite(gather_retained)
    gathers = {step for step in graph.instructions if not by_rows.isdisjoint(step.inputs)}
    for grouping in filter(None, {step.inputs[1].made_by("_group") for step in gathers}):
        grouping.attrs = grouping.attrs.replace(holders=holders)
    turns, fetched = order_by_turn(graph, gathers), dict[Instruction, Value]()

    def visit(step: Instruction) -> Sequence[Value] | None:
        if step in gathers and step not in fetched:
            together = turns[step]
            tables, rows = zip(*(one.inputs for one in together))
            graph.origin = Origin(remote[tables[0]].name, "variable")
            met = dict.fromkeys(
                (table, *met_ids(remote[table], own))
                for table, own in zip(tables, rows)
                if remote[table].grows and table in trained
            )
            described = tuple((remote[table].name, padding) for table, _, padding in met)
            inputs = *tables, *rows, *(ids for _, ids, _ in met)
            fetched.update(zip(together, graph.apply_all("_fetch_rows", *inputs, met=described)))
            graph.instructions[-1].absorbed = tuple(Origin(remote[table].name, "variable") for table in tables)
        return [fetched[step]] if step in gathers else None

    graph.rewrite(visit)


def _reads_rows(step: Instruction | None, table: Tensor) -> bool:
    if step is None or step.origin.backward or table in step.inputs[1:]:
        return False
    return step.op.name == "_retain_rows" or (step.op.name == "_take_rows" and bool(step.inputs[1].made_by("_group")))


def _fetch_whole(graph: Graph, names: Mapping[Tensor, str], needed_whole: Collection[Tensor]) -> None:
    later, graph.instructions, copies = graph.instructions, [], {}
    for table, name in names.items():
        graph.origin = Origin(name, "variable")
        copy = graph.apply("_fetch_table", table, stype=table.stype, is_read_by_rows=table not in needed_whole)
        copies[table] = cast(Tensor, copy)
    for step in later:
        step.inputs = [copies.get(tensor, tensor) for tensor in step.inputs]
    graph.instructions += later
    graph.outputs = [copies.get(tensor, tensor) for tensor in graph.outputs]
