"""Operators on histories of any lengths that lie end to end, with no padding."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from symrt.ops.core import attributes as attr
from symrt.ops.core import formula as f
from symrt.ops.core.builder import Application, Builder, Value
from symrt.ops.core.inference import UNKNOWN, Dtypes, Shapes
from symrt.ops.core.record import Lowering, define
from symrt.ops.internal.histories import TokenPlaces, locate_tokens
from symrt.ops.library.graphs import REDUCTIONS, BySegment, softmax_by_segment
from symrt.ops.library.slices import cut
from symrt.storage.dtypes import INT64

ABOUT_OFFSETS = "`offsets` has the row at which each history starts. The last history runs to the end."


def _row_for_each_history(shapes: Shapes) -> None:
    data, offsets, out = *shapes.inputs, shapes.outputs[0]
    if data is not None:
        shapes.set_output(0, (offsets[0] if offsets else UNKNOWN, *data[1:]))
    if out is not None:
        shapes.set_input(0, (UNKNOWN, *out[1:]))
        shapes.set_input(1, out[:1])


def _number_for_each_token(shapes: Shapes) -> None:
    shapes.set_output(0, (shapes.inputs[0] or (UNKNOWN,))[:1])


def _define(name: str, doc: str, shape: Callable[[Shapes], Any], lower: Lowering, **attrs: Any) -> None:
    def with_offsets(shapes: Shapes) -> None:
        shapes.set_input(1, (UNKNOWN,))
        shape(shapes)

    def dtype(dtypes: Dtypes) -> None:
        if shape is _number_for_each_token:
            dtypes.set_output(0, INT64)
        else:
            dtypes.unify([0])

    doc = f"{doc} `data` has a row for each token. {ABOUT_OFFSETS}"
    define(name, doc, inputs=("data", "offsets"), attrs=attrs, shape=with_offsets, dtype=dtype, lower=lower)


def _histories(b: Builder, node: Application) -> TokenPlaces:
    data, offsets = node.inputs
    return locate_tokens(b, offsets, data.shape[0])


def _lower_by_history(compute: BySegment, b: Builder, node: Application) -> Value:
    histories = _histories(b, node)
    return compute(b, histories.bounds, histories.numbers, node.inputs[0], False)


def _lower_last(b: Builder, node: Application) -> Value:
    (data, offsets), shape, bounds = node.inputs, node.output.shape, _histories(b, node).bounds
    zeros = b.full(shape, data.dtype, 0)
    if data.shape[0] == 0:
        return zeros
    starts, ends = cut(b, bounds, {0: slice(None, -1)}), cut(b, bounds, {0: slice(1, None)})
    places = b.reshape(b.map(lambda end: f.maximum(end - 1, 0), ends), (1, *offsets.shape, 1))
    rows = b.apply("_take_along", b.reshape(data, (1, data.shape[0], math.prod(data.shape[1:]))), places)
    return b.apply("where", b.map(lambda start, end: end - start, starts, ends), b.reshape(rows, shape), zeros)


for _name, (_compute, _noun, _remark) in REDUCTIONS.items():
    _define(
        f"history_{_name}",
        f"The {_noun} of each history's rows, or 0 if it has none.{_remark}",
        _row_for_each_history,
        functools.partial(_lower_by_history, _compute),
    )
_define("history_last", "The last row of each history, or 0 if it has none.", _row_for_each_history, _lower_last)
_define(
    "history_softmax",
    "The softmax over each history's rows, column by column.",
    lambda shapes: shapes.unify([0]),
    functools.partial(_lower_by_history, softmax_by_segment),
)
_define(
    "history_positions",
    "Each token's place in its history, as int64: 0 for the first or, with `reverse`, for the last.",
    _number_for_each_token,
    lambda b, node: _histories(b, node).after if node.attrs.reverse else _histories(b, node).before,
    reverse=attr.flag(),
)
_define(
    "history_numbers",
    "The number of each token's history, as int64. With `take`, it gives every token its history's row of an array.",
    _number_for_each_token,
    lambda b, node: _histories(b, node).numbers,
)
