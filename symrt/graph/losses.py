"""Refuses a graph in which a loss would train as if the arithmetic on its output were not there."""

from __future__ import annotations

from collections.abc import Sequence

from symrt.graph.lines import made_at
from symrt.graph.symbolic import Entry, Node, graph_of
from symrt.storage.errors import MXNetError

KEEPS_VALUES = {"Reshape", "Flatten", "expand_dims", "squeeze", "Cast", "_copy", "BlockGrad", "cast_storage", "_probe"}
MADE_LOSSES = {"MakeLoss", "make_loss"}  # their outputs are losses; those of the other loss operators are predictions
ADDS = {"elemwise_add", "broadcast_add", "add_n", "_plus_scalar", "_minus_scalar", "sum", "Concat"}
_SCALES_BY_ARRAY = {"elemwise_mul", "broadcast_mul", "elemwise_div", "broadcast_div"}
_SCALES = _SCALES_BY_ARRAY | {"_mul_scalar", "_div_scalar", "negative", "elemwise_sub", "broadcast_sub"}


def operator_of(node: Node) -> str:
    return node.op.name if node.op else ""


def refuse_ignored_factors(heads: Sequence[Entry]) -> None:
    """A loss operator ignores the gradient from above. Raise if what is above it was written to change that."""
    nodes = graph_of(heads).nodes
    has_several = sum(map(_ignores_head_gradient, nodes)) > 1
    # For each node that depends on a loss: that loss, and the first step since then that would change its gradient.
    above: dict[Node, tuple[Node, Node | None]] = {}
    for node in nodes:
        if node.op is None or node.op.name == "BlockGrad":
            continue
        inputs = node.inputs[:1] if node.op.is_loss else node.inputs
        found = [above[entry.node] for entry in inputs if entry.node in above]
        loss, change = max(found, key=lambda pair: pair[1] is not None, default=(None, None))
        if loss and not change and (len(set(found)) < len(found) or not _has_slope_one(node)):
            change = node
        if loss and change and node.op.is_loss:
            raise _refusal(loss, change)
        if _ignores_head_gradient(node):
            above[node] = node, None
        elif loss:
            above[node] = loss, change
    for loss, change in (above[head.node] for head in heads if head.node in above):
        # What is computed from the only output layer, other than with an array of weights, is just a prediction.
        scales = _SCALES if has_several else _SCALES_BY_ARRAY
        if change and (operator_of(loss) in MADE_LOSSES or operator_of(change) in scales):
            raise _refusal(loss, change)


def _ignores_head_gradient(node: Node) -> bool:
    return bool(node.op and node.op.is_loss and not getattr(node.attrs, "out_grad", False))


def _has_slope_one(node: Node) -> bool:
    if operator_of(node) == "MakeLoss":
        return (node.attrs.grad_scale, node.attrs.normalization) == (1, "null")
    return operator_of(node) in KEEPS_VALUES | ADDS | MADE_LOSSES


def _refusal(loss: Node, change: Node) -> MXNetError:
    return MXNetError(
        f"{loss} ignores the gradient that comes from above it, so {change} would have no effect on what it learns. "
        "To weight a loss, give it grad_scale or sample_weight, or do the arithmetic before the only MakeLoss. "
        "If the result is only to be read, wrap it in BlockGrad, or bind with for_training=False or grad_req='null'"
        + made_at(change.line)
    )
