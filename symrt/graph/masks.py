"""Refuses a graph in which an integer division has cut off the fractions that were to weight some floats."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from symrt.graph.lines import made_at
from symrt.graph.losses import KEEPS_VALUES, operator_of
from symrt.graph.symbolic import Entry, Node, SymbolGraph
from symrt.storage.errors import MXNetError

_DIVIDES = {"elemwise_div", "broadcast_div", "_div_scalar", "_rdiv_scalar", "mean"}
_TAKES_MASKS = {"elemwise_mul", "broadcast_mul", "elemwise_div", "broadcast_div"}


def refuse_truncated_factors(graph: SymbolGraph, dtypes: Mapping[Entry, np.dtype]) -> None:
    """A mask made from integer ids is an integer array, so `rows * (mask / mask.sum())` would be zeros."""
    quotients: dict[Node, Node] = {}  # the division whose result each of these nodes gives
    for node in graph:
        name, divisions = operator_of(node), [quotients[e.node] for e in node.inputs if e.node in quotients]
        if dtypes[Entry(node)].kind != "f":
            if name in _DIVIDES:
                quotients[node] = node
            elif divisions and name in KEEPS_VALUES:
                quotients[node] = divisions[0]
        elif divisions and name in _TAKES_MASKS:
            raise MXNetError(
                f"{node} scales floats by {divisions[0]}, which divides integers and drops the fractions. "
                "Convert them with astype('float32') before the division or, to drop the fractions, after it"
                + made_at(divisions[0].line)
            )
