"""Which nodes of a symbol graph give masks, and so are converted where they are used. See ops/core/masks.py."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from symrt.graph.symbolic import Entry, Node, SymbolGraph
from symrt.ops.core.masks import operand_dtypes, result_is_of_masks
from symrt.storage.dtypes import BOOL


class Masks:
    """`dtypes` says what is known of each entry, and may learn more later. Its variables of bools are masks too."""

    def __init__(self, graph: SymbolGraph, dtypes: Mapping[Entry, Any]) -> None:
        self._dtypes = dtypes
        self._nodes = {node for node in graph.inputs if dtypes[Entry(node)] == BOOL}
        for node in graph:
            if node.op and (_casts_to_bool(node) or result_is_of_masks(node.op, self._among_inputs(node))):
                self._nodes.add(node)

    def operand_dtypes(self, node: Node) -> Sequence[Any]:
        """The dtypes in which a node reads its inputs."""
        assert node.op is not None
        given = [self._dtypes[entry] for entry in node.inputs]
        if not (self._nodes or node.op.takes_counts):
            return given
        return operand_dtypes(node.op, node.attrs, given, self._among_inputs(node))

    def _among_inputs(self, node: Node) -> list[bool]:
        return [entry.node in self._nodes for entry in node.inputs]


def _casts_to_bool(node: Node) -> bool:
    return getattr(node.attrs, "dtype", None) == BOOL
