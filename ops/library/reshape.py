"""Reshape and broadcast_to, and the view that every change of shape alone comes down to."""

from __future__ import annotations

import math
from collections.abc import Sequence

from symrt.ops.core import attributes as attr
from symrt.ops.core.attributes import Attrs
from symrt.ops.core.builder import Application
from symrt.ops.core.inference import UNKNOWN, Shapes, describe_shape, from_inputs, is_complete, product, shape_attribute
from symrt.ops.core.record import define
from symrt.storage.device import Shape
from symrt.storage.errors import MXNetError

_KEEP, _DEDUCE, _REST, _MERGE, _SPLIT = 0, -1, -2, -3, -4


def _same_rows(node: Application) -> Sequence[int]:
    return (0,) if node.inputs[0].shape[0] == node.output.shape[0] else ()


define(
    "_view",
    "The input's memory in another shape.",
    internal=True,
    attrs={"shape": attr.opaque()},
    shape=shape_attribute,
    view=True,
    gradient=lambda builder, node, i: builder.reshape(builder.dense(node.grad), node.inputs[0].shape),
    rowwise=_same_rows,
)


def _split(size: int, first: int, second: int) -> tuple[int, int]:
    if min(first, second) < _DEDUCE or 0 in (first, second) or first == second == _DEDUCE:
        raise MXNetError(f"cannot split a size into {first} and {second}")
    if size == UNKNOWN:
        return first, second
    first, second = (size // second if first == _DEDUCE else first), (size // first if second == _DEDUCE else second)
    if first * second != size:
        raise MXNetError(f"cannot split a size of {size} into {first} and {second}")
    return first, second


def _decode(codes: Sequence[int], source: Shape) -> list[int | None]:
    """The sizes that Reshape's codes stand for; None is the one to deduce."""
    sizes: list[int | None] = []
    remaining, at = list(reversed(codes)), 0
    while remaining:
        code = remaining.pop()
        consumed = {_REST: max(len(source) - at, 0), _MERGE: 2}.get(code, 1)
        taken, at = source[at : at + consumed], at + consumed
        if code < _SPLIT or (code == _SPLIT and len(remaining) < 2):
            raise MXNetError(f"{tuple(codes)} is not a valid shape")
        if code in (_KEEP, _MERGE, _SPLIT) and len(taken) < consumed:
            raise MXNetError(f"the shape {tuple(codes)} needs more dimensions than {describe_shape(source)} has")
        if code == _SPLIT:
            sizes += _split(taken[0], remaining.pop(), remaining.pop())
        else:
            sizes += {_KEEP: taken, _REST: taken, _MERGE: [product(taken)], _DEDUCE: [None]}.get(code, [code])
    if sizes.count(None) > 1:
        raise MXNetError(f"only one size can be deduced, but the shape is {tuple(codes)}")
    return sizes


def reshaped(attrs: Attrs, source: Shape) -> Shape:
    sizes: list[int | None]
    if attrs.shape:
        order = -1 if attrs.reverse else 1
        sizes = _decode(attrs.shape[::order], source[::order])[::order]
    elif attrs.target_shape:
        sizes = [size if size > 0 else None for size in attrs.target_shape]
        if attrs.keep_highest:
            sizes[0] = source[0]
    else:
        raise MXNetError("the attribute 'shape' is needed")
    total, given = product(source), product([size for size in sizes if size is not None])
    deduced = UNKNOWN if UNKNOWN in (total, given) else total // (given or 1)
    shape = tuple(deduced if size is None else size for size in sizes) or (1,)
    if is_complete(source) and is_complete(shape) and math.prod(shape) != total:
        raise MXNetError(f"cannot reshape {source}, of {total} elements, into {attrs.shape or attrs.target_shape}")
    return shape


def _reshape_rule(shapes: Shapes) -> None:
    source, codes = shapes.inputs[0], shapes.attrs.shape
    if source is None:
        if codes and min(codes) > 0:
            shapes.set_output(0, codes)
        return
    shapes.set_output(0, reshaped(shapes.attrs, source))
    target = shapes.outputs[0]
    if target and is_complete(target) and source.count(UNKNOWN) == 1 and (known := -math.prod(source)):
        shapes.set_input(0, tuple(math.prod(target) // known if size == UNKNOWN else size for size in source))


define(
    "Reshape",
    "The same elements in another shape. In `shape`, 0 keeps a size, -1 deduces one, -2 keeps the rest, -3 merges two "
    "and -4 splits one into the next two; `reverse` reads these from the right.",
    aliases=("reshape",),
    attrs={
        "shape": attr.integers(()),
        "reverse": attr.flag(),
        "target_shape": attr.integers(()),
        "keep_highest": attr.flag(),
    },
    shape=_reshape_rule,
    lower=lambda builder, node: builder.view(node.inputs[0], node.output.shape),
)


@from_inputs
def _broadcast_shape(attrs: Attrs, source: Shape) -> Shape:
    if len(attrs.shape) != len(source) or any(
        size < 0 or (size and have not in (1, UNKNOWN, size)) for have, size in zip(source, attrs.shape)
    ):
        raise MXNetError(f"cannot broadcast {describe_shape(source)} to {attrs.shape}")
    return tuple(size or have for have, size in zip(source, attrs.shape))


define(
    "broadcast_to",
    "Repeats the axes of size 1 to reach `shape`, in which 0 keeps a size.",
    attrs={"shape": attr.integers(())},
    shape=_broadcast_shape,
    lower=lambda builder, node: builder.apply("_stretch", node.inputs[0], shape=node.output.shape),
)
define(
    "_stretch",
    "Broadcasts to exactly this shape: no size has a special meaning.",
    internal=True,
    attrs={"shape": attr.opaque()},
    shape=shape_attribute,
    lower=lambda builder, node: builder.map(lambda x: x, node.inputs[0], shape=node.output.shape),
    gradient=lambda builder, node, i: builder.dense(node.grad),
    rowwise=_same_rows,
)
