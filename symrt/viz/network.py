"""What the table and the picture both show of a symbol."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

from symrt.frontend.binding import by_variable
from symrt.frontend.nodes import partial_shape
from symrt.frontend.symbol import Symbol
from symrt.graph.inference import WEIGHT_ENDINGS, infer_dtypes, infer_partial_shapes, infer_stypes
from symrt.graph.passes import Goal, compile_graph
from symrt.graph.symbolic import Entry, Node
from symrt.graph.translate import translate
from symrt.ops.core.inference import UNKNOWN, is_complete
from symrt.runtime.fallback import find_densifications
from symrt.storage.buffers import CSR, DENSE
from symrt.storage.errors import MXNetTypeError


class Network:
    """A symbol's nodes, inputs first, with all that can be inferred from the shapes given by name."""

    def __init__(self, symbol: Symbol, shape: Mapping[str, Any] | None) -> None:
        if not isinstance(symbol, Symbol):
            raise MXNetTypeError(f"symbol must be a Symbol, not {type(symbol).__name__}")
        self.graph = symbol._graph
        given = by_variable(self.graph, dict(shape or {}), "shape")
        self.shapes = infer_partial_shapes(
            self.graph, {n: known for n, s in given.items() if (known := partial_shape(s))}
        )
        self.stypes = infer_stypes(self.graph, {}, self.shapes)
        self.states = set(self.graph.aux)
        # A symbol does not say which arguments are trained, so this goes by convention.
        self.parameters = {
            node
            for node in self.graph.arguments
            if node.name.endswith(WEIGHT_ENDINGS)
            or not (node in given or node.name.endswith(("data", "label")) or node.stype == CSR or not self.size(node))
        }

    def size(self, node: Node) -> int | None:
        shape = self.shapes[Entry(node)]
        return None if shape is None or UNKNOWN in shape else math.prod(shape)

    def shape_text(self, entry: Entry) -> str:
        return " x ".join("?" if size == UNKNOWN else f"{size:,}" for size in self.shapes[entry] or ())

    def made_dense(self, node: Node) -> set[Entry]:
        """The sparse inputs for which the node's operator has no kernel, in the forward pass."""
        sparse = {entry for entry in node.inputs if self.stypes[entry] != DENSE}
        if self._compiled_fallbacks is not None:
            return {e for e in sparse if (node.name, self.stypes[e], self.shapes[e]) in self._compiled_fallbacks}
        stypes, shapes = [self.stypes[e] for e in node.inputs], [self.shapes[e] for e in node.inputs]
        return set() if node.op and node.op.storage_rule(node.attrs, stypes, shapes) else sparse

    @functools.cached_property
    def _compiled_fallbacks(self) -> set[tuple[str, str, Any]] | None:
        """Those that survive the rewrites, as binding would find them. That needs every shape."""
        if not all(map(is_complete, self.shapes.values())):
            return None
        dtypes = infer_dtypes(self.graph, {}, assume_float32=True)
        variables = {
            entry.node: SimpleNamespace(shape=shape, dtype=dtypes[entry], stype=self.stypes[entry])
            for entry, shape in self.shapes.items()
            if entry.node.op is None
        }
        graph, _ = translate(self.graph.heads, variables)
        compile_graph(graph, Goal())
        return {(found.node, found.stype, found.shape) for found in find_densifications(graph)}
