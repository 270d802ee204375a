"""The rewrites, in the order in which they run. None changes a result beyond rounding, or a gradient's storage."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from symrt.graph.autodiff import differentiate, keep_losses
from symrt.graph.passes.bag_gradients import read_terms_in_place
from symrt.graph.passes.bags import batch_lookups, pool_bags
from symrt.graph.passes.cleanup import check_ids_alike, merge_duplicates, remove_dead
from symrt.graph.passes.deferral import defer_sums, drop_unused_sums, fuse_sums
from symrt.graph.passes.entries import map_entries
from symrt.graph.passes.fusion import fuse_maps
from symrt.graph.passes.growing import drop_absent, read_slots, tall_tensors
from symrt.graph.passes.lone_products import sum_by_transposing, sum_while_grouping
from symrt.graph.passes.remote import fetch_rows
from symrt.graph.passes.row_demand import analyse, demand_rows
from symrt.graph.passes.row_gradients import (
    declare_sparse,
    leave_compact,
    sum_compactly,
    sum_in_place,
)
from symrt.graph.passes.sampled_outputs import sample_outputs
from symrt.graph.passes.sampling import declare_pattern, find_masked, sample_products
from symrt.graph.row_analysis import RowAnalysis
from symrt.graph.typed import Graph, Origin, Tensor
from symrt.graph.whole_costs import Tables, WholeCost, dense_before_pattern, dense_gradients, masked_products
from symrt.ops.growing.table import ParameterTable
from symrt.storage.buffers import DENSE, Buffer

_OPTIONAL = (
    sample_outputs,
    demand_rows,
    sample_products,
    map_entries,
    merge_duplicates,
    sum_compactly,
    sum_in_place,
    sum_by_transposing,
    sum_while_grouping,
    pool_bags,
    batch_lookups,
    read_terms_in_place,
    fuse_maps,
    defer_sums,
    fuse_sums,
)
NAMES = tuple(rewrite.__name__ for rewrite in _OPTIONAL)

_switched_off: ContextVar[tuple[str, ...]] = ContextVar("switched_off", default=())


@contextlib.contextmanager
def without(*names: str) -> Iterator[None]:
    """Switch off some rewrites, for testing."""
    token = _switched_off.set(names)
    try:
        yield
    finally:
        _switched_off.reset(token)


def _run(rewrite: Callable[..., None], graph: Graph, *arguments: Any) -> None:
    if rewrite.__name__ not in _switched_off.get():
        rewrite(graph, *arguments)
        remove_dead(graph)


def lower(graph: Graph) -> None:
    graph.is_lowering = True
    graph.rewrite(lambda instruction: graph.lower(instruction) if instruction.op.lower else None)
    remove_dead(graph)


@dataclass(frozen=True)
class Goal:
    """What is wanted of a forward graph. Each mapping gives names."""

    differentiated: Mapping[Tensor, str] = field(default_factory=dict)
    parameters: Mapping[Tensor, str] = field(default_factory=dict)  # the variables that may be tables
    declared_sparse: Collection[Tensor] = ()  # whose gradients are to be row_sparse or, for a CSR one, on its pattern
    may_stay_compact: Collection[Tensor] = ()  # whose gradients need not be spread
    fit_to_buffers: Callable[[], None] = lambda: None  # converts the other gradients for the buffers that they go to
    tables: Mapping[Tensor, ParameterTable] = field(
        default_factory=dict
    )  # the variables that grow, or that ranks share
    is_for_cpu: bool = True
    is_trained: bool = False  # a training step will follow the backward pass


@dataclass(frozen=True)
class Outcome:
    readers: Mapping[Tensor, Origin]  # of the tables of which a step needs few rows
    whole_costs: list[WholeCost]
    slot_memory: Mapping[Tensor, Buffer]  # new variables: the dense memory of growing tables


def compile_graph(graph: Graph, goal: Goal) -> Outcome:
    """Turn a forward graph into one that also has the gradients, and only operators that kernels run."""
    remote = {tensor: table for tensor, table in goal.tables.items() if not table.placement.is_here}
    if sample_outputs.__name__ not in _switched_off.get():
        sample_outputs(graph)
    analysis, stypes = analyse(graph, goal.differentiated, tall_tensors(graph, goal.tables), remote)
    needed_whole = RowAnalysis(graph, {}).whole if remote else {}
    tables = Tables(graph, analysis, goal.parameters)
    if demand_rows.__name__ not in _switched_off.get():
        demand_rows(graph, analysis, stypes, remote)
    gradients = differentiate(graph, goal.differentiated)
    if goal.is_trained:
        keep_losses(graph, gradients)
    lower(graph)
    for matrix in goal.declared_sparse:
        graph.origin = Origin(goal.differentiated[matrix], "variable", backward=True)
        declare_pattern(graph, matrix)
    _run(sample_products, graph)
    costs = tables.costs + list(masked_products(graph, find_masked(graph, lambda use: not use.origin.backward)))
    costs += dense_before_pattern(graph, {matrix: goal.differentiated[matrix] for matrix in goal.declared_sparse})
    for rewrite in (check_ids_alike, map_entries, merge_duplicates):
        _run(rewrite, graph)
    held_by_rows = *goal.declared_sparse, *goal.tables, *tables.readers
    _run(sum_compactly, graph, held_by_rows)
    slot_memory = read_slots(graph, goal.tables, goal.differentiated)
    if remote:
        _run(fetch_rows, graph, remote, needed_whole, goal.differentiated)
    costs += tables.computed_whole(graph, {table: goal.differentiated[table] for table in goal.declared_sparse})
    for table in goal.declared_sparse:
        graph.origin = Origin(goal.differentiated[table], "variable", backward=True)
        declare_sparse(graph, table)
    leave_compact(graph, goal.may_stay_compact)
    drop_absent(graph, goal.tables, goal.may_stay_compact)
    goal.fit_to_buffers()
    dense = {
        table: goal.differentiated[table] for table, gradient in graph.gradients.items() if gradient.stype == DENSE
    }
    costs += dense_gradients(tables, dense)
    remove_dead(graph)
    _run(sum_compactly, graph, held_by_rows)
    _run(sum_in_place, graph)
    if goal.is_for_cpu:
        _run(sum_by_transposing, graph)
        _run(sum_while_grouping, graph)
    for rewrite in (pool_bags, batch_lookups, read_terms_in_place, fuse_maps):
        _run(rewrite, graph)
    defer_sums(graph, defer_sums.__name__ not in _switched_off.get())
    return Outcome(tables.readers, costs, slot_memory)


def finish_step(graph: Graph, is_for_cpu: bool) -> None:
    """The rewrites of what follows the backward pass."""
    drop_unused_sums(graph)
    # A CPU stores the sums anyway, and checks each while it is in the cache. The terms are more, and lie further away.
    if not is_for_cpu and fuse_sums.__name__ not in _switched_off.get():
        fuse_sums(graph)
