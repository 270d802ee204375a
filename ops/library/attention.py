"""Attention within padded sequences, or within histories that lie end to end.

No array of scores is kept. Forward notes each query's log-sum-exp, from which backward computes the weights again.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

from symrt.ops.core import attributes as attr
from symrt.ops.core.attributes import Attrs
from symrt.ops.core.builder import Application, Builder, Value
from symrt.ops.core.evaluate import working_dtype
from symrt.ops.core.inference import UNKNOWN, Shapes, describe_shape, like_input
from symrt.ops.core.record import define
from symrt.ops.internal.checks import require
from symrt.ops.internal.histories import locate_tokens
from symrt.ops.library.histories import ABOUT_OFFSETS
from symrt.storage.device import Array
from symrt.storage.errors import MXNetError

_QUERIES_AT_ONCE = 64  # in the reference, so that its memory too is linear in the tokens


def _by_head(attrs: Attrs, array: Array) -> Array:
    """A view of the shape (heads, tokens, width of a head)."""
    return array.reshape(math.prod(array.shape[:-1]), attrs.heads, array.shape[-1] // attrs.heads).transpose(1, 0, 2)


def _blocks(xp: Any, attrs: Attrs, query: Array, key: Array, extra: Sequence[Array]) -> Iterator[tuple[Any, ...]]:
    """For a few queries of one sequence at a time: their places, those of its keys, and the scores by head."""
    if query.ndim == 2:
        query_bounds = key_bounds = extra[0].tolist()
    else:
        query_bounds, key_bounds = ([row * x.shape[1] for row in range(len(x) + 1)] for x in (query, key))
    mask = extra[0].reshape(-1) if extra and query.ndim == 3 else None
    query, key = _by_head(attrs, query), _by_head(attrs, key)
    for (first, end), key_span in zip(itertools.pairwise(query_bounds), itertools.pairwise(key_bounds)):
        keys = xp.arange(*key_span)
        keys = keys if mask is None else keys[mask[keys] != 0]
        if not len(keys):
            continue
        for start in range(first, end, _QUERIES_AT_ONCE):
            queries = xp.arange(start, min(start + _QUERIES_AT_ONCE, end))
            scores = query[:, queries] @ key[:, keys].transpose(0, 2, 1) * attrs.scale
            yield queries, keys, xp.where(keys > queries[:, None], -math.inf, scores) if attrs.causal else scores


def _forward(xp: Any, attrs: Attrs, query: Array, key: Array, value: Array, *extra: Array) -> tuple[Array, Array]:
    out, log_totals = (xp.zeros((*query.shape[:-1], width), query.dtype) for width in (value.shape[-1], attrs.heads))
    for queries, keys, scores in _blocks(xp, attrs, query, key, extra):
        peaks = scores.max(axis=2, keepdims=True)
        peaks = xp.where(peaks == -math.inf, 0, peaks)
        powers = xp.exp(scores - peaks)
        totals = xp.maximum(powers.sum(axis=2, keepdims=True), 1)  # it is less only for a query that sees no key
        _by_head(attrs, out)[:, queries] = powers @ _by_head(attrs, value)[:, keys] / totals
        _by_head(attrs, log_totals)[:, queries] = peaks + xp.log(totals)
    return out, log_totals


def _backward(xp: Any, attrs: Attrs, *arrays: Array) -> list[Array]:
    gradients = [xp.zeros_like(array) for array in arrays[3:6]]
    grad, log_totals, means, query, key, value = (_by_head(attrs, array) for array in arrays[:6])
    of_query, of_key, of_value = (_by_head(attrs, array) for array in gradients)
    for queries, keys, scores in _blocks(xp, attrs, arrays[3], arrays[4], arrays[6:]):
        weights = xp.exp(scores - log_totals[:, queries])
        slopes = weights * (grad[:, queries] @ value[:, keys].transpose(0, 2, 1) - means[:, queries]) * attrs.scale
        of_query[:, queries] = slopes @ key[:, keys]
        of_key[:, keys] += slopes.transpose(0, 2, 1) @ query[:, queries]
        of_value[:, keys] += weights.transpose(0, 2, 1) @ grad[:, queries]
    return gradients


def _gradient(b: Builder, node: Application, i: int) -> Value | None:
    if i > 2:
        return None
    (out, log_totals), attrs, grad = node.outputs, node.attrs, b.dense(node.grad)
    by_head = (*log_totals.shape, out.shape[-1] // attrs.heads)
    products = b.map(lambda g, y: g * y, b.reshape(grad, by_head), b.reshape(out, by_head))
    means = b.reshape(b.sum_to(products, (*log_totals.shape, 1)), log_totals.shape)
    settings = {name: getattr(attrs, name) for name in _SETTINGS}
    return b.apply_all("_attention_backward", grad, log_totals, means, *node.inputs, **settings)[i]


def _forward_shape(shapes: Shapes) -> None:
    query, _, value, *_ = (shape or () for shape in shapes.inputs)
    shapes.outputs[:] = [(*query[:-1], value[-1]), (*query[:-1], shapes.attrs.heads)]


def _backward_shape(shapes: Shapes) -> None:
    shapes.outputs[:] = shapes.inputs[3:6]


_SETTINGS = ("heads", "causal", "scale")
_INTERNAL: dict[str, Any] = {
    "internal": True,
    "variadic": "num_args",
    "attrs": {name: attr.opaque() for name in ("num_args", *_SETTINGS)},
    "dtype": like_input(0),
}
define(
    "_attention",
    "The inputs are the query, the key and the value. Matrices are followed by their histories' checked bounds. Padded "
    "arrays may be followed by a mask in their dtype. `log_totals` has each query's log-sum-exp for each head.",
    outputs=("output", "log_totals"),
    shape=_forward_shape,
    reference=_forward,
    gradient=_gradient,
    **_INTERNAL,
)
define(
    "_attention_backward",
    "The inputs are the output's gradient, `log_totals`, each head's dot product of that gradient and the output, and "
    "then those of `_attention`.",
    outputs=("query", "key", "value"),
    shape=_backward_shape,
    reference=_backward,
    **_INTERNAL,
)


def _check_ranks(shapes: Shapes) -> None:
    has_offsets = shapes.attrs.use_offsets
    if has_offsets and shapes.attrs.use_mask:
        raise MXNetError("give `offsets` for histories that lie end to end, or `mask` for padded ones, but not both")
    for name, shape in zip(shapes.names[:3], shapes.inputs):
        if shape is not None and len(shape) != (2 if has_offsets else 3):
            raise MXNetError(
                f"{name} has the shape {describe_shape(shape)}, but must be (tokens, width) with `offsets`, "
                "and (rows, steps, width) without. `num_heads` divides the width"
            )


def _shape(shapes: Shapes) -> None:
    attrs = shapes.attrs
    _check_ranks(shapes)
    query, key, value, out = [(shapes.inputs, 0), (shapes.inputs, 1), (shapes.inputs, 2), (shapes.outputs, 0)]
    mask, rank = [(shapes.inputs, 3)] * attrs.use_mask, 2 if attrs.use_offsets else 3
    for i in range(len(shapes.inputs)):
        shapes.set_input(i, (UNKNOWN,) * (rank if i < 3 else rank - 1))
    shapes.set_output(0, (UNKNOWN,) * rank)

    def agree(axis: int, *arrays: tuple[Any, int]) -> int:
        size = next((facts[i][axis] for facts, i in arrays if facts[i][axis] != UNKNOWN), UNKNOWN)
        for facts, i in arrays:
            claim = [*facts[i]]
            claim[axis] = size
            (shapes.set_input if facts is shapes.inputs else shapes.set_output)(i, tuple(claim))
        return size

    agree(0, query, key, value, out, *mask)
    if rank == 3:
        agree(1, key, value, *mask, *[query] * attrs.causal)
        agree(1, query, out)
    for width in (agree(-1, query, key), agree(-1, value, out)):
        if width != UNKNOWN and (width == 0 or width % attrs.num_heads):
            raise MXNetError(f"a width of {width} cannot be divided among {attrs.num_heads} heads")


def _lower(b: Builder, node: Application) -> Value:
    attrs, dtype = node.attrs, working_dtype(node.output.dtype)
    if dtype.kind != "f":
        raise MXNetError(f"floating-point arrays are needed, not {node.output.dtype}")
    inputs = [b.cast(b.dense(value), dtype) for value in node.inputs[:3]]
    if attrs.use_offsets:
        inputs.append(locate_tokens(b, node.inputs[3], inputs[0].shape[0]).bounds)
    if attrs.use_mask:
        mask = b.apply("BlockGrad", b.cast(b.dense(node.inputs[3]), dtype))
        require(b, mask, "the mask holds {value}, but must be 0 at padding and above 0 elsewhere", low=0.0)
        inputs.append(mask)
    scale = (int(inputs[0].shape[-1]) // attrs.num_heads) ** -0.5 if attrs.scale is None else attrs.scale
    return b.apply("_attention", *inputs, heads=attrs.num_heads, causal=attrs.causal, scale=scale)


define(
    "attention",
    "softmax(query @ key.T * scale) @ value, within each sequence and for each of `num_heads` equal parts of the "
    "width. `scale` is by default 1 / sqrt(the width of a head). With `causal`, no token sees a later one. Padded "
    "inputs are (rows, steps, width), and the keyword input `mask`, of (rows, steps), is 0 at the keys that are "
    "padding. A query that sees no key gives 0. With the keyword input `offsets`, the inputs are (tokens, width). "
    + ABOUT_OFFSETS,
    inputs=lambda attrs: ("query", "key", "value", *["offsets"] * attrs.use_offsets, *["mask"] * attrs.use_mask),
    all_inputs=("query", "key", "value"),
    keyword_inputs={"offsets": "use_offsets", "mask": "use_mask"},
    attrs={
        "num_heads": attr.integer(1, minimum=1),
        "causal": attr.flag(),
        "scale": attr.real(None),
        "use_offsets": attr.flag(),
        "use_mask": attr.flag(),
    },
    shape=_shape,
    dtype=lambda dtypes: dtypes.unify(range(3)),
    lower=_lower,
)
