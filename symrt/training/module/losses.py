"""What a symbol's graph says about its losses: the label and the weights of each, and which output is which."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from symrt.graph.symbolic import Entry, Node, topological_order
from symrt.runtime.fallback import depth_of_caller

SAMPLE_WEIGHT = "sample_weight"
_KEEPS_VALUES = {"Reshape", "Flatten", "expand_dims", "squeeze", "Cast", "_copy", "BlockGrad", "cast_storage"}
_MADE_LOSSES = {"MakeLoss", "make_loss"}  # their outputs are losses; those of the other loss operators are predictions
_ADDS = {"elemwise_add", "broadcast_add", "add_n", "_plus_scalar", "sum", "Concat"}
_SCALES_BY_ARRAY = {"elemwise_mul", "broadcast_mul", "elemwise_div", "broadcast_div"}
_SCALES = _SCALES_BY_ARRAY | {"_mul_scalar", "_div_scalar", "negative"}


class Output(NamedTuple):
    name: str
    is_loss: bool  # it comes from MakeLoss, so it is no prediction
    layer: Node | None  # the output layer that it comes from
    label_sources: frozenset[str]  # the variables from which that layer's label is computed


def describe_outputs(heads: Sequence[Entry], names: Sequence[str]) -> list[Output]:
    outputs = []
    for head, name in zip(heads, names):
        node = _origin(head.node)
        label = input_named(node, "label") if node.op and node.op.is_loss else None
        sources = frozenset(one.name for one in topological_order([label] if label else []) if one.op is None)
        outputs.append(Output(name, bool(node.op and node.op.name in _MADE_LOSSES), node if label else None, sources))
    return outputs


def input_named(node: Node, slot: str) -> Entry | None:
    return dict(zip(node.op.input_names(node.attrs), node.inputs)).get(slot) if node.op else None


def variable_in(node: Node | None, slot: str) -> str | None:
    """The variable whose values reach this input of a node unchanged, if there is one."""
    entry = node and input_named(node, slot)
    return source.name if entry and (source := _origin(entry.node)).op is None else None


def target_variables(heads: Iterable[Entry]) -> set[str]:
    """The variables whose values are the labels or the sample weights of a loss."""
    found = (variable_in(node, slot) for node in topological_order(heads) for slot in ("label", SAMPLE_WEIGHT))
    return {name for name in found if name is not None}


def _origin(node: Node) -> Node:
    while node.op and node.op.name in _KEEPS_VALUES:
        node = node.inputs[0].node
    return node


def _ignores_head_gradient(node: Node) -> bool:
    return bool(node.op and node.op.is_loss and not getattr(node.attrs, "out_grad", False))


def report_ignored_factors(heads: Sequence[Entry]) -> None:
    """Warn if something is computed from a loss operator's output as if that changed what the loss trains."""
    nodes = topological_order(heads)
    has_several = sum(map(_ignores_head_gradient, nodes)) > 1
    # For each node that depends on a loss: that loss, and the first step since then that would change its gradient.
    above: dict[Node, tuple[Node, Node | None]] = {}
    for node in nodes:
        if node.op is None or node.op.name == "BlockGrad":
            continue
        inputs = node.inputs[:1] if node.op.is_loss else node.inputs
        found = [above[entry.node] for entry in inputs if entry.node in above]
        loss, change = max(found, key=lambda pair: pair[1] is not None, default=(None, None))
        if loss and change and node.op.is_loss:
            return _report(loss, change)
        if _ignores_head_gradient(node):
            above[node] = node, None
        elif loss:
            above[node] = loss, change or (None if node.op.name in _KEEPS_VALUES | _ADDS else node)
    for loss, change in (above[head.node] for head in heads if head.node in above):
        # A number times the only output layer just changes the units of the predictions.
        scales = _SCALES if has_several or (loss.op and loss.op.name in _MADE_LOSSES) else _SCALES_BY_ARRAY
        if change and change.op and change.op.name in scales:
            return _report(loss, change)


def _report(loss: Node, change: Node) -> None:
    warnings.warn(
        f"{loss} ignores the gradient that comes from above it, so {change} has no effect on what it learns. To weight "
        "a loss, give it grad_scale or sample_weight, or multiply before MakeLoss. If the result is only to be read, "
        "wrap it in BlockGrad",
        stacklevel=depth_of_caller(),
    )
