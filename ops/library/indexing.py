"""Operators that choose elements by a condition or by coordinates, and that convert between forms of an index."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from symrt.ops.core import formula
from symrt.ops.core.attributes import Attrs, element_type, integer, integers, number, opaque
from symrt.ops.core.builder import Application, Builder, Value
from symrt.ops.core.inference import (
    UNKNOWN,
    Dtypes,
    ShapeRule,
    Shapes,
    describe_shape,
    dtype_attribute,
    fixed_dtype,
    from_inputs,
    like_input,
    shape_attribute,
)
from symrt.ops.core.record import StorageRule, define, no_gradient
from symrt.ops.library.binary import inputs_with_rows
from symrt.ops.library.broadcasting import broadcast_operands, differ, guess_ones, guess_sizes
from symrt.ops.library.lookups import MODE_DOC, id_mode, positions, whole_ids
from symrt.storage.buffers import CSR, DENSE
from symrt.storage.device import Array, Shape
from symrt.storage.dtypes import INT32, INT64, cast_scalar
from symrt.storage.errors import MXNetError, MXNetIndexError
from symrt.storage.exact import check_exact


def _chooses_rows(condition: Shape, values: Shape) -> bool:
    return len(condition) == 1 < len(values)


def _where_shape(shapes: Shapes, is_numpys: bool = False) -> None:
    condition, x, y = shapes.inputs
    if condition is None or x is None or y is None:
        return
    values = broadcast_operands(x, y)
    if not _chooses_rows(condition, values):
        shapes.set_output(0, broadcast_operands(condition, values))
    elif condition == (1,):
        shapes.set_output(0, values)
    elif is_numpys or differ([x, y]):  # only NumPy has this call, and it would choose along the last axis
        raise MXNetError(
            "a vector of conditions may mean the rows or the last axis. "
            f"Write condition[:{', None' * (len(values) - 1)}] for the rows, or condition[None] for the last axis"
        )
    elif Shapes.merge(condition, values[:1]):
        shapes.set_output(0, values)
    else:
        raise MXNetError(
            f"a vector of conditions chooses rows, but it has {condition[0]} for {values[0]} rows. "
            "To choose along the last axis, write condition[None]"
        )


def _where_guess(guess: Callable[[Shapes, Sequence[int]], None]) -> ShapeRule:
    def rule(shapes: Shapes) -> None:
        guess(shapes, (1, 2))
        condition, values = shapes.inputs[0], shapes.inputs[1]
        if condition is None:
            shapes.set_output(0, values if values == shapes.inputs[2] else None)
        elif len(condition) > 1:
            guess(shapes, (0, 1, 2))
        elif values is not None and (rows := Shapes.merge(condition, values[:1])) and values == shapes.inputs[2]:
            shapes.set_input(0, rows)
            shapes.set_input(1, rows + values[1:])

    return rule


def _where_rows(node: Application) -> Sequence[int]:
    condition, out = node.inputs[0].shape, node.output.shape
    by_vector = [0] if _chooses_rows(condition, out) and condition[0] == out[0] else []
    return by_vector + inputs_with_rows(node)


def _where_saved_as(shapes: Sequence[Shape | None]) -> str | None:
    return "_npi_where" if len(shapes[0] or ()) > 1 and differ(shapes) else None


def _condition(b: Builder, node: Application) -> Value:
    """It gets the values' dtype and rank. A dense copy costs no more than the result, so it is no fallback."""
    condition, x, _ = node.inputs
    condition = b.store_as(condition, DENSE)
    if condition.dtype != x.dtype:
        condition = b.cast(b.map(lambda c: formula.indicator(formula.not_equal(c, 0)), condition), x.dtype)
    if _chooses_rows(condition.shape, node.output.shape):
        return b.reshape(condition, condition.shape + (1,) * (node.output.rank - 1))
    return condition


def _choose(condition: formula.Expr, x: formula.Operand, y: formula.Operand) -> formula.Expr:
    return formula.where(formula.not_equal(condition, 0), x, y)


def _where_gradient(b: Builder, node: Application, i: int) -> Value | None:
    if i == 0:
        return None
    return b.map(lambda c, g: _choose(c, g, 0) if i == 1 else _choose(c, 0, g), _condition(b, node), node.grad)


_WHERE = define(
    "where",
    "`x` where the condition is not 0, and `y` elsewhere. Either may be a number. All three are broadcast, but between "
    "two arrays of one shape a vector of conditions chooses whole rows.",
    inputs=("condition", "x", "y"),
    saved_as=_where_saved_as,
    shape=_where_shape,
    guesses=(_where_guess(guess_sizes), _where_guess(guess_ones)),
    dtype=lambda dtypes: dtypes.unify([1, 2]),
    storage=[StorageRule((CSR, DENSE, DENSE), DENSE)],
    rowwise=_where_rows,
    lower=lambda b, node: b.map(_choose, _condition(b, node), *node.inputs[1:]),
    gradient=_where_gradient,
)
NUMPY_WHERE = replace(_WHERE, shape=functools.partial(_where_shape, is_numpys=True))  # for calls that MXNet refuses


def _triangle_shape(shapes: Shapes) -> None:
    if (shape := shapes.unify()) is not None and len(shape) < 2:
        raise MXNetError("the input needs at least two dimensions")


def _lower_triangle(b: Builder, node: Application) -> Value:
    (x,) = node.inputs
    kept = b.apply("_triangle", shape=x.shape[-2:], dtype=x.dtype, k=node.attrs.k)
    return b.map(lambda kept, x: _choose(kept, x, 0), kept, x)


define(
    "_triangle",
    "A matrix of 1 on and below diagonal `k`, and 0 above it.",
    internal=True,
    inputs=(),
    attrs={name: opaque() for name in ("shape", "dtype", "k")},
    shape=shape_attribute,
    dtype=dtype_attribute,
    reference=lambda xp, attrs, shape: xp.arange(shape[1]) - xp.arange(shape[0])[:, None] <= attrs.k,
    needs=("shape",),
)
define(
    "_npi_tril",
    "The matrices along the last two axes, with 0 above diagonal `k`. A positive `k` is above the main diagonal.",
    aliases=("tril",),
    attrs={"k": integer(0)},
    shape=_triangle_shape,
    lower=_lower_triangle,
    gradient=lambda b, node, i: b.apply("tril", node.grad, k=node.attrs.k),
    rowwise=lambda node: (0,) if node.output.rank > 2 else (),
)


def _one_hot_shape(shapes: Shapes) -> None:
    if (indices := shapes.inputs[0]) is not None:
        shapes.set_output(0, indices + (shapes.attrs.depth,))
    if (out := shapes.outputs[0]) is not None:
        shapes.set_input(0, out[:-1] or (1,))


def _one_hot(xp: Any, attrs: Attrs, indices: Array) -> Array:
    on, off = cast_scalar(attrs.on_value, attrs.dtype), cast_scalar(attrs.off_value, attrs.dtype)
    return xp.where(indices.astype(INT64)[..., None] == xp.arange(attrs.depth), on, off)


def _lower_one_hot(b: Builder, node: Application) -> Value:
    (indices,), attrs = node.inputs, node.attrs
    if attrs.mode != "ignore":
        indices = positions(b, indices, attrs.depth, attrs.mode)
    return b.apply("_one_hot", indices, **{name: getattr(attrs, name) for name in _ONE_HOT_ATTRS})


_ONE_HOT_ATTRS = {
    "depth": integer(minimum=0),
    "on_value": number(1),
    "off_value": number(0),
    "dtype": element_type("float32"),
}
_ONE_HOT: dict[str, Any] = {
    "inputs": ("indices",),
    "shape": _one_hot_shape,
    "dtype": dtype_attribute,
    "gradient": no_gradient,
}

define(
    "one_hot",
    "For each index, `depth` values: `on_value` at that position, and `off_value` at the others. "
    + MODE_DOC.format("mode")
    + " With 'ignore', an index out of range gives only `off_value`.",
    attrs=_ONE_HOT_ATTRS | {"mode": id_mode(lambda *_: "ignore", "ignore")},
    keyword_attrs=("mode",),
    lower=_lower_one_hot,
    **_ONE_HOT,
)
define("_one_hot", "`one_hot`, with no check.", internal=True, attrs=_ONE_HOT_ATTRS, reference=_one_hot, **_ONE_HOT)


def _offsets(xp: Any, coordinates: Array, sizes: Shape) -> Array:
    """The row-major offset of each point. As in NumPy, a negative coordinate counts from the end."""
    coordinates = whole_ids(xp, coordinates)
    offsets = xp.zeros(coordinates.shape[1:], INT64)
    for axis, size in enumerate(sizes):
        at = coordinates[axis]
        if bool((outside := (at < -size) | (at >= size)).any()):
            bad = int(at.reshape(-1)[outside.reshape(-1).argmax()])
            raise MXNetIndexError(f"index {bad} is out of range for axis {axis}, of size {size}")
        offsets = offsets * size + xp.where(at < 0, at + size, at)
    return offsets


define(
    "_offsets",
    "The row-major offsets of coordinates.",
    internal=True,
    attrs={"sizes": opaque()},
    shape=from_inputs(lambda attrs, indices: indices[1:]),
    dtype=fixed_dtype(INT64),
    reference=lambda xp, attrs, indices: _offsets(xp, indices, attrs.sizes),
    gradient=no_gradient,
)


def _gathered_shape(data: Shape, indices: Shape) -> Shape | None:
    if indices[0] == UNKNOWN:
        return None
    if not 0 < indices[0] <= len(data):
        raise MXNetError(f"indices has {indices[0]} coordinates a point, for an array of shape {describe_shape(data)}")
    return indices[1:] + data[indices[0] :] or (1,)


def _gather_shape(shapes: Shapes) -> None:
    data, indices = shapes.inputs
    if data is not None and indices is not None:
        shapes.set_output(0, _gathered_shape(data, indices))


def _lower_gather(b: Builder, node: Application) -> Value:
    x, indices = node.inputs
    sizes, rest = x.shape[: indices.shape[0]], x.shape[indices.shape[0] :]
    table = b.reshape(x, (math.prod(sizes), math.prod(rest)))
    return b.reshape(b.apply("take", table, b.apply("_offsets", indices, sizes=sizes)), node.output.shape)


define(
    "gather_nd",
    "`data[indices[0], indices[1], ...]`. An index out of range raises.",
    inputs=("data", "indices"),
    shape=_gather_shape,
    dtype=like_input(0),
    lower=_lower_gather,
)


def _scatter_shape(shapes: Shapes) -> None:
    shape, indices = shapes.attrs.shape, shapes.inputs[1]
    if min(shape, default=-1) < 0:
        raise MXNetError(f"{shape} is not the shape of an array")
    shapes.set_output(0, shape)
    if indices is not None:
        shapes.set_input(0, _gathered_shape(shape, indices))


def _scatter(xp: Any, attrs: Attrs, x: Array, indices: Array) -> Array:
    ordered = xp.sort(_offsets(xp, indices, attrs.shape[: len(indices)]).reshape(-1))
    if bool((ordered[1:] == ordered[:-1]).any()):
        raise MXNetIndexError("a point is given twice, so one of its values would be lost; segment_sum adds them")
    return scatter_points(xp, attrs, x, indices)


def scatter_points(xp: Any, attrs: Attrs, x: Array, indices: Array) -> Array:
    sizes, width = attrs.shape[: len(indices)], math.prod(attrs.shape[len(indices) :])
    rows = _offsets(xp, indices, sizes).reshape(-1)
    out = xp.zeros((math.prod(sizes), width), x.dtype)
    out[rows] = x.reshape(len(rows), width)
    return out.reshape(attrs.shape)


define(
    "scatter_nd",
    "Zeros of the given shape, with `data` at `[indices[0], indices[1], ...]`. A repeated point raises.",
    inputs=("data", "indices"),
    attrs={"shape": integers()},
    shape=_scatter_shape,
    dtype=like_input(0),
    reference=_scatter,
    gradient=lambda b, node, i: None if i else b.apply("gather_nd", node.grad, node.inputs[1]),
)


def _batch_take_shape(shapes: Shapes) -> None:
    rows, data = shapes.unify([1]), shapes.inputs[0]
    if data is None:
        return
    if len(data) < 2:
        raise MXNetError("the array needs at least two dimensions")
    if rows is None or len(rows) == len(data) - 1:
        shapes.set_input(1, data[:-1])
        shapes.set_input(0, (shapes.unify([1]) or ()) + data[-1:])
    elif UNKNOWN not in data + rows and math.prod(rows) != math.prod(data[:-1]):
        raise MXNetError(f"an array of shape {data} needs one index for each row, not {math.prod(rows)}")


def _batch_take_dtype(dtypes: Dtypes) -> None:
    dtypes.unify([0])
    if dtypes.inputs[1] is None:
        dtypes.set_input(1, INT32)


def _lower_batch_take(b: Builder, node: Application) -> Value:
    x, indices = node.inputs
    rows = math.prod(indices.shape)
    return b.apply("pick", b.reshape(x, (rows, x.shape[-1])), b.reshape(indices, (rows,)), mode=node.attrs.mode)


define(
    "batch_take",
    "`a[i, indices[i]]` for each row `i`. " + MODE_DOC.format("mode"),
    inputs=("a", "indices"),
    attrs={"mode": id_mode()},
    keyword_attrs=("mode",),
    shape=_batch_take_shape,
    dtype=_batch_take_dtype,
    lower=_lower_batch_take,
)


def _strides(attrs: Attrs) -> list[int]:
    """The first size is never needed, so it may be -1."""
    if not attrs.shape or min(attrs.shape[1:], default=1) < 1 or math.prod(attrs.shape[1:]) >= 2**63:
        raise MXNetError(f"{attrs.shape} is not the shape of an array with elements")
    return [math.prod(attrs.shape[axis + 1 :]) for axis in range(len(attrs.shape))]


def _ravel_shape(shapes: Shapes) -> None:
    rank = len(_strides(shapes.attrs))
    if (coordinates := shapes.inputs[0]) is not None:
        shapes.set_input(0, (rank,) + coordinates[1:])
        shapes.set_output(0, coordinates[1:] or (1,))
    if (offsets := shapes.outputs[0]) is not None and coordinates != (rank,):
        shapes.set_input(0, (rank,) + offsets)


def _unravel_shape(shapes: Shapes) -> None:
    if (offsets := shapes.inputs[0]) is not None:
        shapes.set_output(0, (len(_strides(shapes.attrs)),) + offsets)
    if (coordinates := shapes.outputs[0]) is not None:
        shapes.set_input(0, coordinates[1:] or (1,))


def _check_inside(coordinates: Array, attrs: Attrs) -> None:
    for axis, size in enumerate(attrs.shape):
        at, size = coordinates[axis : axis + 1], size if size > 0 else 2**63 // _strides(attrs)[0] - 1
        if bool((outside := (at < 0) | (at >= size)).any()):
            raise MXNetIndexError(f"index {int(at[outside][0])} is out of range for axis {axis}, of size {size}")


def _ravel(xp: Any, attrs: Attrs, given: Array) -> Array:
    coordinates = whole_ids(xp, given)
    _check_inside(coordinates, attrs)
    offsets = sum(coordinates[axis : axis + 1] * stride for axis, stride in enumerate(_strides(attrs)))
    check_exact(offsets, given.dtype, "the result", "Give the coordinates as int64")
    return offsets


def _unravel(xp: Any, attrs: Attrs, offsets: Array) -> Array:
    offsets = whole_ids(xp, offsets)
    first, *others = (offsets // stride for stride in _strides(attrs))
    coordinates = xp.stack([first, *(at % size for at, size in zip(others, attrs.shape[1:]))])
    _check_inside(coordinates, attrs)
    return coordinates


define(
    "_ravel_multi_index",
    "The row-major offsets, in an array of `shape`, of the points whose coordinates run along the first axis.",
    aliases=("ravel_multi_index",),
    attrs={"shape": integers(None)},
    shape=_ravel_shape,
    reference=_ravel,
    gradient=no_gradient,
)
define(
    "_unravel_index",
    "The coordinates, along a new first axis, of row-major offsets into an array of `shape`.",
    aliases=("unravel_index",),
    attrs={"shape": integers(None)},
    shape=_unravel_shape,
    reference=_unravel,
    gradient=no_gradient,
)
