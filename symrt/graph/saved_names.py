"""The name under which a node's operator is saved, so that MXNet runs the file too.

MXNet has one operator for `a + b` if the shapes are equal, and another if not. Most symbols declare too little to tell,
so a node remembers what it was when it was last bound or loaded. symrt reads either name as the same operator.
"""

from __future__ import annotations

import weakref
from collections.abc import Sequence

from symrt.graph.declared import likely_shape
from symrt.graph.symbolic import Node
from symrt.storage.device import Shape

_remembered = weakref.WeakKeyDictionary[Node, str]()


def remember_name(node: Node, name: str) -> None:
    _remembered[node] = name


def remember_shapes(node: Node, inputs: Sequence[Shape | None]) -> None:
    if node.op and node.op.saved_as and (name := node.op.saved_as(inputs)):
        remember_name(node, name)


def saved_name(node: Node) -> str:
    if node.op is None:
        return "null"
    if node.op.saved_as is None:
        return node.op.name
    return _remembered.get(node) or node.op.saved_as([likely_shape(entry) for entry in node.inputs]) or node.op.name
