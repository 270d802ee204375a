"""Operators that reorder or stretch axes."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from symrt.ops.core.attributes import Attrs, integer, integers
from symrt.ops.core.builder import Application, Builder, Value
from symrt.ops.core.inference import (
    UNKNOWN,
    ShapeRule,
    Shapes,
    from_inputs,
    left_pad,
    like_input,
    normalize_axes,
    normalize_axis,
    product,
    with_size,
)
from symrt.ops.core.record import StorageRule, define
from symrt.ops.internal.csr_columns import transpose_csr
from symrt.storage.buffers import CSR
from symrt.storage.device import Shape
from symrt.storage.errors import MXNetError


def move_axes(b: Builder, value: Value, order: Sequence[int]) -> Value:
    """Transpose, without a copy if only axes of size 1 move."""
    moved = [axis for axis in order if value.shape[axis] != 1]
    if moved == sorted(moved):
        return b.view(value, tuple(value.shape[axis] for axis in order))
    return b.apply("transpose", b.dense(value), axes=tuple(order))


def stretch(b: Builder, value: Value, shape: Shape) -> Value:
    """Broadcast to exactly `shape`, of the same rank: unlike in `broadcast_to`, a size of 0 means empty."""
    return b.apply("_stretch", value, shape=shape)


def _inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def _permuted(order_of: Callable[[Attrs, int], Sequence[int]]) -> ShapeRule:
    def rule(shapes: Shapes) -> None:
        if (data := shapes.inputs[0]) is not None:
            shapes.set_output(0, tuple(data[axis] for axis in order_of(shapes.attrs, len(data))))
        if (out := shapes.outputs[0]) is not None:
            shapes.set_input(0, tuple(out[axis] for axis in _inverse(order_of(shapes.attrs, len(out)))))

    return rule


def transposed_axes(attrs: Attrs, rank: int) -> Sequence[int]:
    if attrs.axes and len(attrs.axes) != rank:
        raise MXNetError(f"axes {attrs.axes} do not name each of {rank} dimensions; swapaxes exchanges two")
    return normalize_axes(attrs.axes, rank) or tuple(reversed(range(rank)))


def _transpose_gradient(b: Builder, node: Application, i: int) -> Value:
    if node.grad.stype == node.inputs[0].stype == CSR:
        return b.apply("transpose", node.grad)
    return move_axes(b, node.grad, _inverse(transposed_axes(node.attrs, node.output.rank)))


def _keeps_csr(exchanges: Callable[[Attrs], bool]) -> list[StorageRule]:
    note = "rows and columns are exchanged"
    return [StorageRule((CSR,), CSR, transpose_csr, lambda attrs, _: exchanges(attrs), note, dense_in_mxnet=True)]


define(
    "transpose",
    "Reorder the axes; by default, reverse their order.",
    attrs={"axes": integers(())},
    shape=_permuted(transposed_axes),
    reference=lambda xp, attrs, x: x.transpose(transposed_axes(attrs, x.ndim)),
    storage=_keeps_csr(lambda attrs: not attrs.axes or attrs.axes[0] % 2 == 1),
    gradient=_transpose_gradient,
    rowwise=lambda node: () if transposed_axes(node.attrs, node.output.rank)[0] else (0,),
)


def _swapped(attrs: Attrs, rank: int) -> Sequence[int]:
    first, second = normalize_axis(attrs.dim1, rank), normalize_axis(attrs.dim2, rank)
    return [{first: second, second: first}.get(axis, axis) for axis in range(rank)]


def _lower_swap(b: Builder, node: Application) -> Value:
    (x,) = node.inputs
    return b.apply("transpose", x) if x.stype == CSR else move_axes(b, x, _swapped(node.attrs, x.rank))


define(
    "SwapAxis",
    "Exchange two axes.",
    aliases=("swapaxes",),
    attrs={"dim1": integer(0), "dim2": integer(0)},
    shape=_permuted(_swapped),
    storage=_keeps_csr(lambda attrs: (attrs.dim1 + attrs.dim2) % 2 == 1),
    lower=_lower_swap,
)


def _repeated(attrs: Attrs, data: Shape) -> Shape:
    if attrs.axis is None:
        return (product(data + (attrs.repeats,)),)
    return with_size(data, attrs.axis, product((data[normalize_axis(attrs.axis, len(data))], attrs.repeats)))


def _lower_repeat(b: Builder, node: Application) -> Value:
    (x,), axis = node.inputs, node.attrs.axis
    end = x.rank if axis is None else normalize_axis(axis, x.rank) + 1
    # The first axis stays one of its own, so that the row analysis can follow it.
    before, after = (x.shape[0], product(x.shape[1:end])), product(x.shape[end:])
    copies = stretch(b, b.reshape(x, (*before, 1, after)), (*before, node.attrs.repeats, after))
    return b.reshape(copies, node.output.shape)


define(
    "repeat",
    "Repeat each element along an axis, or along the flattened array.",
    attrs={"repeats": integer(minimum=0), "axis": integer(None)},
    shape=from_inputs(_repeated),
    lower=_lower_repeat,
)


def _tiling(attrs: Attrs, data: Shape) -> list[tuple[int, int]]:
    """For each axis of the result, the number of copies and the size of one."""
    if min(attrs.reps, default=0) < 0:
        raise MXNetError(f"reps {attrs.reps} cannot be negative")
    rank = max(len(data), len(attrs.reps))
    return list(zip(left_pad(attrs.reps, rank), left_pad(data, rank)))


def _lower_tile(b: Builder, node: Application) -> Value:
    pairs = _tiling(node.attrs, node.inputs[0].shape)
    first = int(pairs[0][0] == 1)  # rows that are not repeated stay the first axis
    one = b.reshape(node.inputs[0], tuple(n for _, size in pairs for n in (1, size))[first:])
    return b.reshape(stretch(b, one, tuple(n for pair in pairs for n in pair)[first:]), node.output.shape)


define(
    "tile",
    "Repeat the whole array `reps` times along each axis.",
    attrs={"reps": integers()},
    shape=from_inputs(lambda attrs, data: tuple(map(product, _tiling(attrs, data)))),
    lower=_lower_tile,
)


def _stretched(data: Shape, axes: Sequence[int], sizes: Sequence[int]) -> Shape:
    if len(axes) != len(sizes):
        raise MXNetError(f"{len(axes)} axes cannot be given {len(sizes)} sizes")
    result = list(data)
    for axis, size in zip(normalize_axes(axes, len(data)), sizes):
        if data[axis] not in (1, UNKNOWN):
            if size not in (data[axis], UNKNOWN):
                raise MXNetError(f"axis {axis} has size {data[axis]}, so it cannot be broadcast to {size}")
        else:
            result[axis] = size
    return tuple(result)


def _stretched_axes(attrs: Attrs, data: Shape) -> Shape:
    if min(attrs.size, default=0) < 0:
        raise MXNetError(f"size {attrs.size} cannot be negative")
    return _stretched(data, attrs.axis, attrs.size)


def _stretched_like(attrs: Attrs, lhs: Shape, rhs: Shape) -> Shape:
    if attrs.lhs_axes is None or attrs.rhs_axes is None:
        return _stretched(lhs, range(len(lhs)), rhs)
    if not (attrs.lhs_axes and attrs.rhs_axes):
        raise MXNetError("lhs_axes and rhs_axes cannot be empty; leave them out to stretch every axis")
    return _stretched(lhs, attrs.lhs_axes, [rhs[normalize_axis(axis, len(rhs))] for axis in attrs.rhs_axes])


def _stretch_to_output(b: Builder, node: Application) -> Value:
    return stretch(b, node.inputs[0], node.output.shape)


define(
    "broadcast_axis",
    "Stretch axes of size 1 to the given sizes.",
    aliases=("broadcast_axes",),
    attrs={"axis": integers(()), "size": integers(())},
    shape=from_inputs(_stretched_axes),
    lower=_stretch_to_output,
)
define(
    "broadcast_like",
    "Stretch `lhs` to the shape of `rhs`, or, if both are given, its `lhs_axes` to the sizes of the `rhs_axes`.",
    inputs=("lhs", "rhs"),
    attrs={"lhs_axes": integers(None), "rhs_axes": integers(None)},
    shape=from_inputs(_stretched_like),
    dtype=like_input(0),
    lower=_stretch_to_output,
)
