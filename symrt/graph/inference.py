"""Shape, dtype and storage-type inference over a symbol graph."""

from __future__ import annotations

import contextlib
import heapq
import math
import operator
from collections import deque
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from symrt.graph.entry_counts import arrays_by_pattern, explaining_counts, hide, next_lengths
from symrt.graph.lines import made_at
from symrt.graph.masks import Masks
from symrt.graph.symbolic import Entry, Node, SymbolGraph
from symrt.ops.core.inference import Dtypes, Facts, Shapes, is_complete
from symrt.ops.core.record import output_stypes
from symrt.ops.core.sizes import Dimension
from symrt.storage.buffers import DENSE, STYPES
from symrt.storage.device import Shape
from symrt.storage.dtypes import FLOAT32
from symrt.storage.errors import MXNetError

_INPUTS_LISTED = 8
WEIGHT_ENDINGS = ("weight", "bias", "gamma", "beta")  # by which initializers know them too


def is_weight(variable: Node) -> bool:
    return variable.sparse_grad or variable.name.endswith(WEIGHT_ENDINGS)


def refusal(node: Node, error: MXNetError, kind: type[Facts[Any]], inputs: Sequence[Any]) -> MXNetError:
    """The error of a node's rule, with what was known of its inputs, and the line that made it."""
    pairs = zip(node.inputs[:_INPUTS_LISTED], inputs)
    listed = ", ".join(
        f"{entry.node.name} {'unknown' if fact is None else kind.describe(fact)}" for entry, fact in pairs
    )
    return type(error)(f"{node}: {error}{f' (inputs: {listed})' if listed else ''}{made_at(node.line)}")


class _Propagation:
    """Runs one kind of rule, forwards and backwards, revisiting only the nodes next to something newly learned."""

    def __init__(self, graph: SymbolGraph, facts: type[Facts[Any]], given: Mapping[Node, Any]) -> None:
        self.network, self.facts, self.kind = graph.network, facts, facts.noun
        self.outputs = {node: node.outputs for node in graph}
        self.known: dict[Entry, Any] = {entry: None for entries in self.outputs.values() for entry in entries}
        self.waiting = deque(node for node in graph if node.op)
        self.is_waiting = set(self.waiting)
        for node in graph.inputs:
            self.known[Entry(node)] = given.get(node, getattr(node, self.kind))

    def learn(self, changes: Mapping[Entry, Any]) -> None:
        self.known.update(changes)
        for source in dict.fromkeys(entry.node for entry in changes):
            for node in (source, *self.network.successors(source)):
                if node.op and node not in self.is_waiting:
                    self.is_waiting.add(node)
                    self.waiting.append(node)

    def run(self) -> dict[Entry, Any]:
        while self.waiting:
            node = self.waiting.popleft()
            while changes := self._visit(node, getattr(node.op, self.kind)):
                self.learn(changes)
                if self._is_settled_by(node, changes):
                    break
            self.is_waiting.remove(node)
        return self.known

    def _is_settled_by(self, node: Node, changes: Mapping[Entry, Any]) -> bool:
        """Whether a rule was given all of its inputs, so that running it again is futile."""
        return all(self.facts.is_complete(self.known[entry]) and entry not in changes for entry in node.inputs)

    def _operands(self, node: Node) -> list[Any]:
        return [self.known[entry] for entry in node.inputs]

    def _visit(self, node: Node, rule: Callable[[Any], object]) -> dict[Entry, Any]:
        assert node.op is not None
        known, outputs, operands = self.known, self.outputs[node], self._operands(node)
        names = node.op.input_names(node.attrs)
        found: dict[Entry, Any] = {}
        try:
            facts = self.facts(node.attrs, names, list(operands), [known[e] for e in outputs])
            rule(facts)
            if any(map(operator.is_not, facts.inputs, operands)):
                for i, entry in enumerate(node.inputs):
                    facts.set_input(i, found.get(entry))  # one entry may feed several inputs
                    found[entry] = facts.inputs[i]
        except MXNetError as error:
            raise refusal(node, error, self.facts, [known[entry] for entry in node.inputs]) from None
        found.update(zip(outputs, facts.outputs))
        return {e: fact for e, fact in found.items() if fact is not None and (known[e] is None or known[e] != fact)}


class _DtypePropagation(_Propagation):
    """A node may read a mask in another dtype than the mask has."""

    def __init__(self, graph: SymbolGraph, given: Mapping[Node, np.dtype]) -> None:
        super().__init__(graph, Dtypes, given)
        self.masks = Masks(graph, self.known)

    def _operands(self, node: Node) -> list[Any]:
        return list(self.masks.operand_dtypes(node))

    def _visit(self, node: Node, rule: Callable[[Any], object]) -> dict[Entry, Any]:
        return {entry: dtype for entry, dtype in super()._visit(node, rule).items() if self.known[entry] is None}


class _ShapePropagation(_Propagation):
    """Where nothing more follows for certain, it takes the guess of the earliest node that has one, and goes on."""

    def __init__(self, graph: SymbolGraph, given: Mapping[Node, Shape]) -> None:
        completed = {node: (node.shape and Shapes.merge(node.shape, shape)) or shape for node, shape in given.items()}
        super().__init__(graph, Shapes, completed)
        self.nodes = graph.nodes
        self.places = {node: place for place, node in enumerate(graph) if node.op and node.op.guesses}
        self.untried: list[tuple[int, int]] = []  # a heap of a guess's number and its node's place

    def _visit(self, node: Node, rule: Callable[[Any], object]) -> dict[Entry, Any]:
        assert node.op is not None
        is_open = node in self.places and not all(is_complete(self.known[entry]) for entry in node.inputs)
        if is_open and rule is node.op.shape:
            for number in range(len(node.op.guesses)):
                heapq.heappush(self.untried, (number, self.places[node]))
        return super()._visit(node, rule)

    def guess(self, up_to: float = math.inf) -> dict[Entry, Any]:
        self.run()
        while self.untried and self.untried[0][0] <= up_to:
            number, place = heapq.heappop(self.untried)
            node = self.nodes[place]
            assert node.op is not None
            try:
                self.learn(self._visit(node, node.op.guesses[number]))
                self.run()
            except MXNetError as error:
                raise type(error)(
                    f"{error}\nThis follows from taking the operands of {node} to have one shape. "
                    "If one of them is to be broadcast, give its variables their shapes"
                ) from None
        return self.known


def infer_shapes(graph: SymbolGraph, given: Mapping[Node, Shape]) -> dict[Entry, Shape | None]:
    """All that follows from the variables' shapes. What is given overrides what a variable declares."""
    shapes, symbols = infer_shapes_and_counts(graph, given, {})
    return {entry: hide(shape, symbols.values()) for entry, shape in shapes.items()} if symbols else shapes


def infer_partial_shapes(graph: SymbolGraph, given: Mapping[Node, Shape]) -> dict[Entry, Shape | None]:
    """The same, for a caller that may leave inputs out. If a guess then fails, it gives what is certain."""
    try:
        return infer_shapes(graph, given)
    except MXNetError:
        return _ShapePropagation(graph, given).run()


def infer_shapes_and_counts(
    graph: SymbolGraph, given: Mapping[Node, Shape], stypes: Mapping[Node, str]
) -> tuple[dict[Entry, Shape | None], dict[Entry, Dimension]]:
    """The shapes, and the symbols in them that stand for how many entries some CSR matrices store."""
    propagation, symbols = _ShapePropagation(graph, given), dict[Entry, Dimension]()
    if any(node.op and node.op.per_entry for node in graph):
        shapes = propagation.guess(up_to=0)  # a later guess might take the number of entries to be 1
        arrays = arrays_by_pattern(graph, infer_stypes(graph, stypes))
        with explaining_counts():
            while lengths := next_lengths(arrays, shapes, symbols):
                propagation.learn(lengths)
                propagation.guess(up_to=0)
    return propagation.guess(), symbols


def infer_dtypes(
    graph: SymbolGraph, given: Mapping[Node, np.dtype], assume_float32: bool = False, trained: Collection[Node] = ()
) -> dict[Entry, np.dtype | None]:
    """All that follows from the variables' dtypes. With `assume_float32`, whatever stays open becomes that.

    An integer dtype never spreads to a weight: a variable that is `trained`, or is declared or named as one.
    """
    untyped = [node for node in graph.inputs if node.dtype is None and node not in given]
    weights = [node for node in untyped if node in trained or is_weight(node)]
    try:
        known = _propagate_dtypes(graph, given, assume_float32)
    except MXNetError as conflict:
        try:  # an integer may have come through a weight
            return _propagate_dtypes(graph, dict.fromkeys(weights, FLOAT32) | dict(given), assume_float32)
        except MXNetError:
            raise conflict from None
    integers = [node for node in weights if (dtype := known[Entry(node)]) is not None and dtype.kind != "f"]
    if not integers:
        return known
    try:
        return _propagate_dtypes(graph, dict.fromkeys(integers, FLOAT32) | dict(given), assume_float32)
    except MXNetError as error:
        raise MXNetError(
            f"Integers meet the weight {integers[0].name!r}: convert them with astype('float32'). {error}"
        ) from None


def _propagate_dtypes(
    graph: SymbolGraph, given: Mapping[Node, np.dtype], assume_float32: bool
) -> dict[Entry, np.dtype | None]:
    propagation = _DtypePropagation(graph, given)
    known = propagation.run()
    if not assume_float32:
        return known
    for entry in known:
        if known[entry] is None:
            propagation.learn({entry: FLOAT32})
            propagation.run()
    return known


def infer_dtypes_for_batch(
    graph: SymbolGraph, given: Mapping[Node, np.dtype], offered: Mapping[Node, np.dtype], trained: Collection[Node]
) -> dict[Entry, np.dtype | None]:
    """Every dtype, where a batch's arrays have `offered` theirs.

    An input takes the offer unless it declares a dtype, or the graph needs another: integer labels then become floats.
    """
    offered = {node: dtype for node, dtype in offered.items() if node.dtype is None and node not in given}
    with contextlib.suppress(MXNetError):
        return infer_dtypes(graph, {**offered, **given}, True, trained)
    taken = dict(given)
    for node in sorted(offered, key=lambda node: (offered[node].kind != "f", offered[node] != FLOAT32)):
        with contextlib.suppress(MXNetError):
            infer_dtypes(graph, taken | {node: offered[node]}, True, trained)
            taken[node] = offered[node]
    return infer_dtypes(graph, taken, True, trained)


def infer_stypes(
    graph: SymbolGraph, given: Mapping[Node, str], shapes: Mapping[Entry, Shape | None] | None = None
) -> dict[Entry, str]:
    """The storage type of every entry. A variable that neither declares nor is given one is dense."""
    known: dict[Entry, str] = {}
    for node in graph:
        if node.op is None:
            known[Entry(node)] = stype = given.get(node) or node.stype or DENSE
            if stype not in STYPES:
                raise MXNetError(f"{node}: unknown storage type {stype!r}; use one of {', '.join(STYPES)}")
            continue
        input_shapes = [shapes[entry] if shapes else None for entry in node.inputs]
        rule = node.op.storage_rule(node.attrs, [known[entry] for entry in node.inputs], input_shapes)
        outputs = node.outputs
        known.update(zip(outputs, output_stypes(rule, len(outputs))))
    return known
