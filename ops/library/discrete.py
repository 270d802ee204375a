"""Random choices: integers, categories and orders."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from symrt.ops.core.attributes import Attrs, element_type, flag, integer, integers, opaque, text
from symrt.ops.core.builder import Application, Builder, Value
from symrt.ops.core.inference import Dtypes, Shapes, fixed_dtype, from_inputs, shape_attribute
from symrt.ops.core.record import StorageRule, define, no_gradient
from symrt.ops.library.creation import declared_shape
from symrt.storage.buffers import CSR
from symrt.storage.device import Array, Shape
from symrt.storage.dtypes import FLOAT64, INT32, INT64
from symrt.storage.errors import MXNetError
from symrt.storage.exact import check_can_number


def _randint_shape(shapes: Shapes) -> None:
    if shapes.attrs.low >= shapes.attrs.high:
        raise MXNetError(f"low must be below high, but they are {shapes.attrs.low} and {shapes.attrs.high}")
    declared_shape(shapes)


def _randint_dtype(dtypes: Dtypes) -> None:
    attrs = dtypes.attrs
    dtypes.set_output(0, attrs.dtype)
    dtype = INT32 if dtypes.outputs[0] is None else dtypes.outputs[0]
    if dtype.kind not in "iu" or not np.iinfo(dtype).min <= attrs.low < attrs.high <= np.iinfo(dtype).max + 1:
        raise MXNetError(f"dtype must be an integer type that holds {attrs.low} to {attrs.high - 1}, not {dtype}")
    dtypes.set_output(0, dtype)


define(
    "_random_randint",
    "Integers from `low` up to but not including `high`, each as likely as the others. They are int32 by default.",
    aliases=("random_randint",),
    inputs=(),
    attrs={"low": integer(), "high": integer(), "shape": integers(None), "ctx": text(""), "dtype": element_type(None)},
    shape=_randint_shape,
    dtype=_randint_dtype,
    reference=lambda xp, attrs, rng, shape: rng.integers(attrs.low, attrs.high, shape),
    needs=("rng", "shape"),
)


def _draw_categories(xp: Any, attrs: Attrs, weights: Array, rng: Any) -> Array:
    height, width = weights.shape
    totals = xp.cumsum(weights, axis=1, dtype=FLOAT64)
    last = totals[:, -1:]
    if not bool((weights >= 0).all() & ((last > 0) & xp.isfinite(last)).all()):
        raise MXNetError("probabilities must be finite and not negative, and cannot all be 0")
    # Row r covers the numbers from r up to r + 1, so that one search serves all rows. No draw may round up to r + 1.
    rows = xp.arange(height)[:, None]
    draws = xp.minimum(rows + rng.random((height, attrs.count)), (rows + 1) * (1 - 2.0**-52))
    return xp.searchsorted((rows + totals / last).reshape(-1), draws, side="right") - rows * width


define(
    "_draw_categories",
    "For each row of a matrix, `count` column numbers, drawn in proportion to the row's values.",
    internal=True,
    attrs={"count": opaque()},
    shape=from_inputs(lambda attrs, weights: (weights[0], attrs.count)),
    dtype=fixed_dtype(INT64),
    reference=_draw_categories,
    needs=("rng",),
    gradient=no_gradient,
)


def _multinomial_shape(attrs: Attrs, data: Shape) -> Shape:
    if min(attrs.shape, default=0) < 0:
        raise MXNetError(f"a shape cannot have a negative size: {attrs.shape}")
    if not data[-1]:
        raise MXNetError("there are no categories to draw from")
    return data[:-1] + attrs.shape


def _multinomial_dtype(dtypes: Dtypes) -> None:
    dtypes.set_output(0, dtypes.attrs.dtype)
    dtypes.unify([0], range(1, len(dtypes.outputs)))


def _lower_multinomial(b: Builder, node: Application) -> list[Value]:
    (data,), attrs = node.inputs, node.attrs
    height, width, count = math.prod(data.shape[:-1]), data.shape[-1], math.prod(attrs.shape)
    check_can_number(width, attrs.dtype)
    drawn = b.apply("_draw_categories", b.reshape(data, (height, width)), count=count)
    if not attrs.get_prob:
        return [drawn]
    chosen = b.apply("_take_along", b.reshape(data, (height, width, 1)), b.reshape(drawn, (height, count, 1)))
    return [drawn, b.apply("log", chosen)]


define(
    "_sample_multinomial",
    "An array of `shape` category numbers for each vector of probabilities along the last axis. With `get_prob`, a "
    "second output has the logarithm of each one's probability, through which a gradient passes.",
    aliases=("sample_multinomial",),
    outputs=lambda attrs: ("output0", "output1") if attrs.get_prob else ("output",),
    attrs={"shape": integers(()), "get_prob": flag(), "dtype": element_type("int32")},
    shape=from_inputs(_multinomial_shape),
    dtype=_multinomial_dtype,
    lower=_lower_multinomial,
)

define(
    "_random_order",
    "The numbers below a length, in a random order.",
    internal=True,
    inputs=(),
    attrs={"shape": opaque()},
    shape=shape_attribute,
    dtype=fixed_dtype(INT64),
    reference=lambda xp, attrs, rng: xp.argsort(rng.random(attrs.shape)),
    needs=("rng",),
)
define(
    "_shuffle",
    "The rows in a random order.",
    aliases=("shuffle",),
    storage=[StorageRule(CSR, CSR)],
    lower=lambda b, node: b.apply("_take_rows", *node.inputs, b.apply("_random_order", shape=node.output.shape[:1])),
)
