"""The rewrites, in the order in which they run. None changes a result beyond rounding, or a gradient's storage."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar

from symrt.graph.autodiff import differentiate
from symrt.graph.passes.cleanup import merge_duplicates, remove_dead, scatter_into_dense
from symrt.graph.passes.fusion import fuse_maps
from symrt.graph.passes.groupings import share_groupings
from symrt.graph.passes.row_demand import demand_rows
from symrt.graph.passes.siblings import batch_lookups
from symrt.graph.typed import Graph, Tensor

BEFORE_AUTODIFF = (demand_rows, batch_lookups)
AFTER_LOWERING = (merge_duplicates, share_groupings, scatter_into_dense, fuse_maps)
NAMES = tuple(rewrite.__name__ for rewrite in (*BEFORE_AUTODIFF, *AFTER_LOWERING))

_switched_off: ContextVar[tuple[str, ...]] = ContextVar("switched_off", default=())


@contextlib.contextmanager
def without(*names: str) -> Iterator[None]:
    """Switch off some rewrites, for testing."""
    token = _switched_off.set(names)
    try:
        yield
    finally:
        _switched_off.reset(token)


def lower(graph: Graph) -> None:
    graph.is_lowering = True
    graph.rewrite(lambda instruction: graph.lower(instruction) if instruction.op.lower else None)
    remove_dead(graph)


def compile_graph(graph: Graph, variables: Mapping[Tensor, str], deliver: Callable[[], None]) -> None:
    """Turn a forward graph into one that also has the gradients of `variables`, and only operators that kernels run.

    `deliver` is called once the gradients exist, to convert them for the buffers that they go to.
    """
    skipped = _switched_off.get()
    for forward_rewrite in BEFORE_AUTODIFF:
        if forward_rewrite.__name__ not in skipped:
            forward_rewrite(graph, variables)
    differentiate(graph, variables)
    deliver()
    lower(graph)
    for rewrite in AFTER_LOWERING:
        if rewrite.__name__ not in skipped:
            rewrite(graph)
            remove_dead(graph)
