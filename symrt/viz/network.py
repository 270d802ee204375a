"""What the table and the picture both show of a symbol."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

from symrt.frontend.nodes import partial_shape
from symrt.frontend.symbol import Symbol
from symrt.graph.inference import infer_dtypes, infer_shapes, infer_stypes
from symrt.graph.passes import Goal, compile_graph
from symrt.graph.symbolic import Entry, Node, split_variables, to_networkx
from symrt.graph.translate import translate
from symrt.ops.core.inference import UNKNOWN, is_complete
from symrt.runtime.fallback import find_densifications
from symrt.storage.buffers import CSR, DENSE
from symrt.storage.errors import MXNetTypeError, MXNetValueError

_WEIGHT_ENDINGS = ("weight", "bias", "gamma", "beta")


class Network:
    """A symbol's nodes, inputs first, with all that can be inferred from the shapes given by name."""

    def __init__(self, symbol: Symbol, shape: Mapping[str, Any] | None) -> None:
        if not isinstance(symbol, Symbol):
            raise MXNetTypeError(f"symbol must be a Symbol, not {type(symbol).__name__}")
        self._heads = symbol._heads
        self.graph = to_networkx(self._heads)
        self.nodes: list[Node] = list(self.graph)
        given = self.by_variable({} if shape is None else shape)
        self.shapes = infer_shapes(self.graph, {n: known for n, s in given.items() if (known := partial_shape(s))})
        self.stypes = infer_stypes(self.graph, {}, self.shapes)
        arguments, states = split_variables(self.nodes)
        self.states = set(states)
        # A symbol does not say which arguments are trained, so this goes by convention.
        self.parameters = {
            node
            for node in arguments
            if node.name.endswith(_WEIGHT_ENDINGS)
            or not (node in given or node.name.endswith(("data", "label")) or node.stype == CSR or not self.size(node))
        }

    def by_variable(self, by_name: Mapping[str, Any]) -> dict[Node, Any]:
        by_name, variables = dict(by_name), [node for node in self.nodes if node.op is None]
        if unknown := by_name.keys() - {node.name for node in variables}:
            raise MXNetValueError(f"the symbol has no variable {unknown.pop()!r}")
        return {node: by_name[node.name] for node in variables if node.name in by_name}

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
        graph, _ = translate(self._heads, variables)
        compile_graph(graph, Goal())
        return {(found.node, found.stype, found.shape) for found in find_densifications(graph)}
