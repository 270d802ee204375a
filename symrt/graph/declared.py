"""The shapes that follow, forwards only, from those that variables declare. Each node's is worked out once."""

from __future__ import annotations

import weakref
from collections.abc import Callable

from symrt.graph.inference import is_weight, refusal
from symrt.graph.symbolic import Entry, Node
from symrt.ops.core.inference import UNKNOWN, Shapes
from symrt.storage.buffers import CSR
from symrt.storage.device import Shape
from symrt.storage.errors import MXNetError


class _ForwardShapes:
    def __init__(self, of_variable: Callable[[Node], Shape | None], raises: bool = True) -> None:
        self._of_variable, self._raises = of_variable, raises
        self._known = weakref.WeakKeyDictionary[Node, list[Shape | None]]()

    def __call__(self, entry: Entry) -> Shape | None:
        waiting = [entry.node]
        while waiting:
            node = waiting[-1]
            if node in self._known:
                waiting.pop()
            elif missing := [one.node for one in node.inputs if one.node not in self._known]:
                waiting += missing
            else:
                self._known[node] = self._outputs(node)
        return self._known[entry.node][entry.number]

    def _outputs(self, node: Node) -> list[Shape | None]:
        if node.op is None:
            return [self._of_variable(node)]
        inputs = [self._known[one.node][one.number] for one in node.inputs]
        shapes = Shapes(node.attrs, node.op.input_names(node.attrs), list(inputs), [None] * len(node.outputs))
        try:
            node.op.shape(shapes)
        except MXNetError as error:
            if self._raises:
                raise refusal(node, error, Shapes, inputs) from None
            return [None] * len(shapes.outputs)
        return shapes.outputs


def _as_declared(variable: Node) -> Shape | None:
    return variable.shape or ((UNKNOWN, UNKNOWN) if variable.stype == CSR else None)


def _for_any_batch(variable: Node) -> Shape | None:
    shape = _as_declared(variable)
    return shape if shape is None or is_weight(variable) else (UNKNOWN, *shape[1:])


declared_shape = _ForwardShapes(_as_declared)
# Binding may override what is declared, so a conflict need not be the end. Here it only leaves a shape unknown.
likely_shape = _ForwardShapes(_as_declared, raises=False)
# A Module takes batches of any size, whatever its inputs declare. These sizes hold for all of them.
fixed_shape = _ForwardShapes(_for_any_batch, raises=False)
