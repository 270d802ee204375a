"""Operators on a batch of sequences with different lengths. Steps run along `axis`, and examples along the other."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from symrt.ops.core import formula
from symrt.ops.core.attributes import flag, integer, number, opaque
from symrt.ops.core.builder import Application, Builder, Value
from symrt.ops.core.formula import Expr
from symrt.ops.core.inference import UNKNOWN, Dtypes, Shapes, fixed_dtype, shape_attribute, with_size
from symrt.ops.core.misfits import fills_with
from symrt.ops.core.record import Lowering, define
from symrt.ops.library.axes import stretch
from symrt.ops.library.lookups import positions
from symrt.ops.library.slices import cut
from symrt.storage.dtypes import INT64, cast_scalar
from symrt.storage.errors import MXNetError


def _relate_lengths(shapes: Shapes) -> None:
    data, axis = shapes.inputs[0], shapes.attrs.axis
    if axis not in (0, 1):
        raise MXNetError(f"axis must be 0 or 1, not {axis}")
    if data is not None and len(data) < 2:
        raise MXNetError("the data needs at least two dimensions: steps and examples")
    if data is not None and shapes.attrs.use_sequence_length:
        shapes.set_input(1, (data[1 - axis],))
        shapes.set_input(0, with_size(data, 1 - axis, *shapes.inputs[1] or ()))


def _same_shape(shapes: Shapes) -> None:
    shapes.unify([0])
    _relate_lengths(shapes)
    shapes.unify([0])


def _last_shape(shapes: Shapes) -> None:
    _relate_lengths(shapes)
    if (data := shapes.inputs[0]) is not None:
        shapes.set_output(0, with_size(data, shapes.attrs.axis))
    if (out := shapes.outputs[0]) is not None:
        shapes.set_input(0, out[: shapes.attrs.axis] + (UNKNOWN,) + out[shapes.attrs.axis :])


def _sequence_dtype(dtypes: Dtypes) -> None:
    """Lengths may have any dtype, and by default have the data's."""
    data = dtypes.unify([0])
    if dtypes.attrs.use_sequence_length and dtypes.inputs[1] is None:
        dtypes.set_input(1, data)


define(
    "_step_numbers",
    "0, 1, 2 and so on. Unlike that of `_arange`, their count may be a symbol.",
    internal=True,
    inputs=(),
    attrs={"shape": opaque()},
    shape=shape_attribute,
    dtype=fixed_dtype(INT64),
    reference=lambda xp, attrs: xp.arange(math.prod(attrs.shape)),
)


def _whole_lengths(b: Builder, node: Application) -> Value:
    """Lengths that select a step are checked as ids are."""
    x, lengths = node.inputs
    return positions(b, lengths, x.shape[node.attrs.axis] + 1, "raise")


def _by_step(
    b: Builder, node: Application, lengths: Value, function: Callable[[Expr, Expr], Expr], steps: int
) -> Value:
    """`function(step, length)` in int64, for that many steps and spread over the data's other axes."""
    x, axis = node.inputs[0], node.attrs.axis
    ones = (1,) * x.rank
    numbers = b.apply("_step_numbers", shape=with_size(ones, axis, steps))
    lengths = b.reshape(lengths, with_size(ones, 1 - axis, *lengths.shape))
    return stretch(b, b.map(function, numbers, lengths), with_size(x.shape, axis, steps))


def _lower_mask(b: Builder, node: Application) -> Value:
    x, attrs = node.inputs[0], node.attrs
    if not attrs.use_sequence_length:
        return b.view(x, x.shape)
    lengths = positions(b, node.inputs[1], 2**62, "raise")  # one beyond the last step masks nothing
    inside = _by_step(b, node, lengths, lambda step, length: formula.indicator(step < length), x.shape[attrs.axis])
    return b.apply("where", inside, x, b.full(x.shape, x.dtype, cast_scalar(attrs.value, x.dtype).item()))


def _lower_reverse(b: Builder, node: Application) -> Value:
    x, axis = node.inputs[0], node.attrs.axis
    if not node.attrs.use_sequence_length:
        return b.apply("reverse", x, axis=axis)
    lengths = _whole_lengths(b, node)
    sources = _by_step(b, node, lengths, lambda step, n: formula.where(step < n, n - 1 - step, step), x.shape[axis])
    return b.apply("take_along_axis", x, sources, axis=axis)


def _lower_last(b: Builder, node: Application) -> Value:
    x, axis = node.inputs[0], node.attrs.axis
    if not x.shape[axis]:
        raise MXNetError("a sequence of no steps has no last one")
    if not node.attrs.use_sequence_length:
        return b.reshape(cut(b, x, {axis: slice(-1, None)}), node.output.shape)
    lengths = _whole_lengths(b, node)
    # An empty sequence is sent out of range, to raise: position -1 would mean the last step of the padding.
    last = _by_step(b, node, lengths, lambda _, length: formula.where(length > 0, length - 1, x.shape[axis]), 1)
    return b.reshape(b.apply("take_along_axis", x, last, axis=axis), node.output.shape)


def _define(name: str, doc: str, shape: Callable[[Shapes], None], lower: Lowering, **attrs: Any) -> None:
    define(
        name,
        doc,
        inputs=lambda attrs: ("data", "sequence_length")[: 1 + attrs.use_sequence_length],
        all_inputs=("data", "sequence_length"),
        attrs={"use_sequence_length": flag(), **attrs, "axis": integer(0)},
        shape=shape,
        dtype=_sequence_dtype,
        lower=lower,
        misfit=fills_with("value") if "value" in attrs else None,
    )


_define("SequenceMask", "Set the steps past each sequence's end to `value`.", _same_shape, _lower_mask, value=number(0))
_define("SequenceReverse", "Reverse each sequence, leaving the steps past its end.", _same_shape, _lower_reverse)
_define("SequenceLast", "The last step of each sequence.", _last_shape, _lower_last)
