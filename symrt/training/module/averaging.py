"""Whether each loss is a sum or a mean over its batch, so that its rows are averaged once."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from symrt.graph.losses import ADDS, KEEPS_VALUES, MADE_LOSSES, operator_of
from symrt.graph.symbolic import Entry, Node
from symrt.ops.library.sums import reduced_axes
from symrt.storage.device import Shape
from symrt.storage.errors import MXNetValueError
from symrt.training.module.executor_group import ExecutorGroup
from symrt.training.module.padding import rows_of_batch

_REDUCES = {"sum", "nansum", "_square_sum", "mean", "norm"}
_DIVIDES = {"elemwise_div", "broadcast_div"}
_IS_LINEAR = KEEPS_VALUES | ADDS | MADE_LOSSES | {"_mul_scalar", "_div_scalar", "negative", "mean", *_DIVIDES}
# Their steps stay the same if every gradient is multiplied by one number.
_SCALE_FREE = {"adam", "adamw", "adamax", "adagrad", "rowwiseadagrad", "rmsprop"}


class Reduction(NamedTuple):
    """What has become of a batch's rows in a value that is computed from them."""

    has_rows: bool = True
    is_mean: bool = False  # it has been divided by their number, or by a sum over them
    divisor: int = 1  # the whole number by which it was last divided, which may be a fixed batch size
    is_reciprocal: bool = False  # of a sum over the rows, so that multiplying by it gives a mean


def reductions(group: ExecutorGroup) -> dict[Node, Reduction]:
    """For each node that depends on the batch."""
    inputs = {desc.name: desc.shape for desc in group.data_shapes + group.label_shapes}
    nodes, found = group.symbol._graph.nodes, dict[Node, Reduction]()
    shapes: dict[Entry, Any] = {}
    if any(operator_of(node) in _REDUCES for node in nodes):
        internals, names = group.symbol.get_internals(), set(group.symbol.list_arguments())
        given = {name: shape for name, shape in inputs.items() if name in names}
        shapes = dict(zip(internals._heads, internals.infer_shape_partial(**given)[1]))
    for node in nodes:
        if node.op is None and node.name in inputs:
            found[node] = Reduction()
        elif operator_of(node) == "_from_sizes":
            if _counts_rows(node, found):
                found[node] = Reduction(has_rows=False)
        # A penalty is on a table's rows, and not on those of the batch.
        elif any(entry.node in found for entry in node.inputs) and operator_of(node) != "_sparse_row_penalty":
            found[node] = _reduction(node, [found.get(entry.node) for entry in node.inputs], shapes.get(node.inputs[0]))
    return found


def _counts_rows(node: Node, found: Mapping[Node, Reduction]) -> bool:
    """Whether its value comes from `x.shape[0]` of the batch, which is like a sum of ones over the rows."""
    firsts = {f"{i}:0" for i, entry in enumerate(node.inputs) if entry.node in found and found[entry.node].has_rows}
    return not firsts.isdisjoint(node.attrs.value.split())


def _reduction(node: Node, inputs: list[Reduction | None], first_shape: Shape | None) -> Reduction:
    name, known = operator_of(node), [one for one in inputs if one]
    has_rows, is_mean = any(one.has_rows for one in known), any(one.is_mean for one in known)
    divisor = max(one.divisor for one in known)
    if name == "softmax_cross_entropy":
        return Reduction(has_rows=False)
    if has_rows and name in _REDUCES and 0 in reduced_axes(node.attrs, len(first_shape or (1,))):
        return Reduction(False, is_mean or name == "mean", divisor)
    if name in _DIVIDES and inputs[0] and inputs[1] and not (inputs[1].has_rows or inputs[1].is_mean):
        return Reduction(has_rows, True, divisor)
    if name in ("_rdiv_scalar", "reciprocal") and not (has_rows or is_mean):
        return Reduction(has_rows=False, is_reciprocal=True)
    if name in ("elemwise_mul", "broadcast_mul") and len(known) == 2 and any(one.is_reciprocal for one in known):
        return Reduction(has_rows, True, divisor)
    if name == "_div_scalar" and node.attrs.scalar > 2 and node.attrs.scalar % 1 == 0:  # half a square is no mean
        return Reduction(has_rows, is_mean, int(node.attrs.scalar))
    if not has_rows:
        return Reduction(False, is_mean, divisor)
    by_row = [one for one in known if one.has_rows]
    if name not in _IS_LINEAR:
        return Reduction()
    return Reduction(True, all(one.is_mean for one in by_row), min(one.divisor for one in by_row))


def terms_in_gradient(
    group: ExecutorGroup, optimizer: Any, settings: Mapping[str, Any], clip_global_norm: float | None
) -> int:
    """What an optimizer that is given by name divides one batch's gradient by, to get a mean over the rows."""
    rows, found = rows_of_batch(group), reductions(group)
    losses = [node for node in found if node.op and node.op.is_loss and not _repeats_losses(node)]
    means = [loss for loss in losses if _is_mean(loss, found[loss], rows)] if rows != 1 else []
    if means and (sums := [loss for loss in losses if loss not in means]):
        raise MXNetValueError(
            f"{means[0]} is a mean over the batch, but {sums[0]} is a sum, so averaging suits only one of them. "
            "Make them alike, or give rescale_grad in optimizer_params: it multiplies the gradients of both"
        )
    if clip_global_norm is None and _is_scale_free(optimizer, settings):
        return len(group.contexts) if means else rows or group.batch_size
    if means:
        raise MXNetValueError(
            f"{means[0]} is already a mean over the batch, and an optimizer given by name would average it again. "
            f"Give rescale_grad in optimizer_params: {1 / len(group.contexts):g} to train on that mean, "
            f"or 1 / {rows or group.batch_size} to divide it again, as MXNet does"
        )
    if rows is None:
        raise MXNetValueError(
            "the inputs differ in their numbers of rows, so the gradient cannot be averaged over the batch. "
            "Give rescale_grad in optimizer_params: 1 / the rows that the loss is a sum over"
        )
    return rows


def _is_mean(loss: Node, reduction: Reduction, rows: int | None) -> bool:
    if getattr(loss.attrs, "normalization", "null") != "null":
        return True
    if operator_of(loss) not in MADE_LOSSES:
        return False
    last = loss.inputs[0].node
    factor = last.attrs.scalar if operator_of(last) == "_mul_scalar" and not reduction.has_rows else 1
    if reduction.is_mean or reduction.divisor == rows:
        return True
    if rows is None or rows <= 2 or reduction.has_rows:
        return False
    return any(math.isclose(factor * rows / reduction.divisor, share) for share in (1, 0.5))  # or half a mean square


def _repeats_losses(node: Node) -> bool:
    """Whether it only adds up other loss operators, which decide their own gradients."""
    waiting, seen = [entry.node for entry in node.inputs[:1]], set[Node]()
    while waiting:
        seen.add(source := waiting.pop())
        if operator_of(source) in KEEPS_VALUES | ADDS:
            waiting += {entry.node for entry in source.inputs} - seen
        elif not (source.op and source.op.is_loss):
            return False
    return True


def _is_scale_free(optimizer: Any, settings: Mapping[str, Any]) -> bool:
    name = optimizer.lower() if isinstance(optimizer, str) else ""
    adds_decay = name != "adamw" and settings.get("wd")
    return name in _SCALE_FREE and not adds_decay and not settings.get("clip_gradient")
