"""Finds the rows that `padding_idx` sets aside, so that updates can leave them alone."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from symrt.graph.symbolic import Entry, Node, graph_of


def padding_rows(heads: Sequence[Entry]) -> dict[Node, int]:
    """For each table that every use gives the same `padding_idx`, that row. Any other use may train it."""
    found: dict[Node, set[int | None]] = defaultdict(set)
    for node in graph_of(heads):
        if node.op is None:
            continue
        for name, entry in zip(node.op.input_names(node.attrs), node.inputs):
            found[entry.node].add(getattr(node.attrs, "padding_idx", None) if name in ("weight", "table") else None)
    return {node: row for node, rows in found.items() if len(rows) == 1 and (row := rows.pop()) is not None}
