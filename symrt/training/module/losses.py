"""What a symbol's graph says about its losses: the label and the weights of each, and which output is which."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from symrt.graph.losses import KEEPS_VALUES, MADE_LOSSES, operator_of
from symrt.graph.symbolic import Entry, Node, graph_of

SAMPLE_WEIGHT = "sample_weight"
_METRIC_OF_LAYER = {"LinearRegressionOutput": "mse", "MAERegressionOutput": "mae"}


class Output(NamedTuple):
    name: str
    is_loss: bool  # it comes from MakeLoss, so it is no prediction
    layer: Node | None  # the output layer that it comes from
    label_sources: frozenset[str]  # the variables from which that layer's label is computed


def describe_outputs(heads: Sequence[Entry], names: Sequence[str]) -> list[Output]:
    graph, outputs = graph_of(heads), []
    for head, name in zip(heads, names):
        node = _origin(head.node)
        label = input_named(node, "label") if node.op and node.op.is_loss else None
        above = graph.ancestors(label.node) if label else set()
        sources = frozenset(one.name for one in above if one.op is None)
        outputs.append(Output(name, operator_of(node) in MADE_LOSSES, node if label else None, sources))
    return outputs


def default_metric(outputs: Sequence[Output]) -> Any:
    """The metric that suits a graph's outputs, or one for each kind of output layer, as `metric.create` takes them."""
    suited: dict[str, list[str]] = {}
    for output in outputs:
        if output.layer:
            suited.setdefault(_METRIC_OF_LAYER.get(operator_of(output.layer), "acc"), []).append(output.name)
    if len(suited) > 1:
        return [{"metric": metric, "output_names": names} for metric, names in suited.items()]
    if suited:
        return next(iter(suited))
    return "loss" if any(output.is_loss for output in outputs) else "acc"


def input_named(node: Node, slot: str) -> Entry | None:
    return dict(zip(node.op.input_names(node.attrs), node.inputs)).get(slot) if node.op else None


def variable_in(node: Node | None, slot: str) -> str | None:
    """The variable whose values reach this input of a node unchanged, if there is one."""
    entry = node and input_named(node, slot)
    return source.name if entry and (source := _origin(entry.node)).op is None else None


def target_variables(heads: Iterable[Entry]) -> set[str]:
    """The variables whose values are the labels or the sample weights of a loss."""
    found = (variable_in(node, slot) for node in graph_of(heads) for slot in ("label", SAMPLE_WEIGHT))
    return {name for name in found if name is not None}


def _origin(node: Node) -> Node:
    while operator_of(node) in KEEPS_VALUES:
        node = node.inputs[0].node
    return node
