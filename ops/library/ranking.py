"""Losses that teach a query's vector to score its own items above others."""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence
from typing import Any

from symrt.ops.core import attributes as attr
from symrt.ops.core.attributes import Attrs
from symrt.ops.core.builder import Application, Builder, Value
from symrt.ops.core.evaluate import working_dtype
from symrt.ops.core.inference import UNKNOWN, Dtypes, Shapes, describe_shape, like_input
from symrt.ops.core.record import define
from symrt.ops.internal.checks import require
from symrt.ops.library.lookups import positions
from symrt.storage.device import Array
from symrt.storage.dtypes import INT64
from symrt.storage.errors import MXNetError

_SHORTEST_SQUARED = 1e-12  # Added to a squared length, so that a vector of zeros has the cosine 0.
_SCORING = {"temperature": attr.real(1.0), "cosine": attr.flag()}
_KEYWORD_INPUTS = {name: f"use_{name}" for name in ("expected_count", "positive_ids", "negative_ids")}
_ABOUT_SCORES = "A score is a dot product, or with `cosine` a cosine, divided by `temperature`."


def _relate_positives(shapes: Shapes) -> None:
    """Queries are (rows, width), and positives the same or (rows, count, width). Each positive has a loss."""
    if not shapes.attrs.temperature > 0:
        raise MXNetError(f"the temperature must be above 0, not {shapes.attrs.temperature}")
    shapes.set_input(0, (UNKNOWN, UNKNOWN))
    query, positive = shapes.inputs[:2]
    if query is None or positive is None:
        return
    if len(positive) not in (2, 3):
        raise MXNetError(f"positive must be (rows, width) or (rows, count, width), not {describe_shape(positive)}")
    shapes.set_input(0, (positive[0], positive[-1]))
    shapes.set_input(1, (query[0], *positive[1:-1], query[1]))
    shapes.set_output(0, (shapes.inputs[1] or positive)[:-1])


def _working_inputs(b: Builder, node: Application, inputs: Sequence[Value]) -> list[Value]:
    """The inputs in the working dtype, with the queries scaled so that their products are scores."""
    if node.output.dtype.kind != "f":
        raise MXNetError(f"floating-point arrays are needed, not {node.output.dtype}")
    query, *others = (b.cast(b.dense(value), working_dtype(value.dtype)) for value in inputs)
    query = _unit_rows(b, query) if node.attrs.cosine else query
    return [b.apply("_div_scalar", query, scalar=node.attrs.temperature), *others]


def _inverse_lengths(b: Builder, vectors: Value, keepdims: bool) -> Value:
    squares = b.apply("sum", b.apply("square", vectors), axis=-1, keepdims=keepdims)
    return b.apply("rsqrt", b.apply("_plus_scalar", squares, scalar=_SHORTEST_SQUARED))


def _unit_rows(b: Builder, vectors: Value) -> Value:
    return b.apply("broadcast_mul", vectors, _inverse_lengths(b, vectors, keepdims=True))


def _own_scores(b: Builder, query: Value, items: Value, cosine: bool) -> Value:
    """Each query's score for the items in its own row."""
    query = b.apply("expand_dims", query, axis=1) if items.rank == 3 else query
    scores = b.apply("sum", b.apply("broadcast_mul", query, items), axis=-1)
    return b.apply("elemwise_mul", scores, _inverse_lengths(b, items, keepdims=False)) if cosine else scores


def _hide_own(xp: Any, attrs: Attrs, scores: Array, own: Array, drawn: Array) -> Array:
    is_own = (own.reshape(len(own), math.prod(own.shape[1:]), 1) == drawn).any(axis=1)
    return xp.where(is_own, xp.finfo(scores.dtype).min, scores)


define(
    "_hide_own",
    "Scores of (rows, samples), with the lowest finite number where a sample's id is among the row's `own`. Its "
    "exponential is 0, so no gradient reaches it.",
    internal=True,
    inputs=("scores", "own", "drawn"),
    shape=like_input(0),
    dtype=like_input(0),
    reference=_hide_own,
    gradient=lambda b, node, i: None if i else node.grad,
)


def _exact_ids(b: Builder, ids: Value) -> Value:
    return positions(b, ids, 2**62, "raise") if ids.dtype.kind == "f" else b.cast(ids, INT64)


def _sampled_softmax_inputs(attrs: Attrs) -> list[str]:
    if attrs.use_positive_ids != attrs.use_negative_ids:
        raise MXNetError("to mask a row's own positives, give both positive_ids and negative_ids")
    optional = [name for name, flag in _KEYWORD_INPUTS.items() if getattr(attrs, flag)]
    return ["query", "positive", "negatives", *optional]


def _sampled_softmax_dtype(dtypes: Dtypes) -> None:
    dtypes.unify(range(3 + dtypes.attrs.use_expected_count))


def _sampled_softmax_shape(shapes: Shapes) -> None:
    _relate_positives(shapes)
    if shapes.attrs.use_positive_ids:
        shapes.set_input(-2, shapes.outputs[0])
        shapes.set_input(-1, (shapes.inputs[2] or (UNKNOWN,))[:1])
    shapes.set_input(2, (UNKNOWN, (shapes.inputs[0] or (UNKNOWN,))[-1]))
    if (negatives := shapes.inputs[2]) is not None:
        if negatives[0] == 0:
            raise MXNetError("at least one negative is needed")
        shapes.set_input(0, (UNKNOWN, negatives[1]))
        if shapes.attrs.use_expected_count:
            shapes.set_input(3, negatives[:1])


def _lower_sampled_softmax(b: Builder, node: Application) -> Value:
    query, positive, negatives, *counts = _working_inputs(b, node, node.inputs[: 3 + node.attrs.use_expected_count])
    scores = b.apply("dot", query, _unit_rows(b, negatives) if node.attrs.cosine else negatives, transpose_b=True)
    if counts:
        require(b, counts[0], "an expected_count is {value}, but it must be finite and above 0", low=sys.float_info.min)
        scores = b.apply("broadcast_sub", scores, b.apply("log", counts[0]))
    if node.attrs.use_positive_ids:
        scores = b.apply("_hide_own", scores, *(_exact_ids(b, ids) for ids in node.inputs[-2:]))
    # The negatives' total is taken once for a row, however many positives it has.
    peak = b.apply("BlockGrad", b.apply("max", scores, axis=1, keepdims=True))
    total = b.apply("sum", b.apply("exp", b.apply("broadcast_sub", scores, peak)), axis=1, keepdims=True)
    rivals = b.apply("elemwise_add", b.apply("log", total), peak)
    rivals = rivals if positive.rank == 3 else b.apply("squeeze", rivals, axis=1)
    gap = b.apply("broadcast_sub", rivals, _own_scores(b, query, positive, node.attrs.cosine))
    return b.cast(b.apply("_softrelu", gap), node.output.dtype)


define(
    "sampled_softmax_loss",
    "For each positive, the cross-entropy of a softmax over it and the `negatives`, which all rows share. `query` is "
    f"(rows, width), `positive` the same or (rows, count, width), and `negatives` (samples, width). {_ABOUT_SCORES} "
    "The keyword input `expected_count` corrects for how the negatives were drawn: the exponential of each one's "
    "score is divided by the number of times that it is expected in a sample. With the keyword inputs `positive_ids`, "
    "which has an id for each positive, and `negative_ids`, a row leaves out the negatives that are its own positives.",
    inputs=_sampled_softmax_inputs,
    all_inputs=("query", "positive", "negatives"),
    keyword_inputs=_KEYWORD_INPUTS,
    attrs=_SCORING | dict.fromkeys(_KEYWORD_INPUTS.values(), attr.flag()),
    shape=_sampled_softmax_shape,
    dtype=_sampled_softmax_dtype,
    lower=_lower_sampled_softmax,
)


def _pairwise_shape(shapes: Shapes) -> None:
    shapes.unify([1, 2], [])
    _relate_positives(shapes)
    shapes.unify([1, 2], [])


def _lower_pairwise(b: Builder, node: Application) -> Value:
    query, *items = _working_inputs(b, node, node.inputs)
    positive, negative = (_own_scores(b, query, vectors, node.attrs.cosine) for vectors in items)
    gap, margin = b.apply("elemwise_sub", negative, positive), node.attrs.margin
    loss = b.apply("_softrelu", gap) if margin is None else b.apply("relu", b.apply("_plus_scalar", gap, scalar=margin))
    return b.cast(loss, node.output.dtype)


define(
    "pairwise_loss",
    "For each positive and the negative at the same place, -log(sigmoid(gap)), where the gap is the positive's score "
    "less the negative's: the loss of Bayesian personalized ranking. With a `margin` it is max(margin - gap, 0). "
    f"`query` is (rows, width), and the others the same or (rows, count, width). {_ABOUT_SCORES}",
    inputs=("query", "positive", "negative"),
    attrs=_SCORING | {"margin": attr.real(None)},
    shape=_pairwise_shape,
    lower=_lower_pairwise,
)
