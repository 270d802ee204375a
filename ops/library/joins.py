"""Joining arrays along an axis, and splitting them."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

from symrt.ops.core.attributes import Attrs, flag, integer, integers
from symrt.ops.core.builder import Application, Builder, Value
from symrt.ops.core.inference import UNKNOWN, Shapes, normalize_axis, with_size
from symrt.ops.core.kernel import Call, Step
from symrt.ops.core.record import StorageRule, define
from symrt.ops.internal.csr_columns import join_columns
from symrt.ops.library.slices import WHOLE, cut
from symrt.storage.buffers import CSR
from symrt.storage.device import Array, Shape
from symrt.storage.errors import MXNetError

_MOST_OUTPUTS = 2**16  # a count in a damaged file must not exhaust memory


def _spans(sizes: Sequence[int]) -> list[slice]:
    return [slice(*bounds) for bounds in itertools.pairwise(itertools.accumulate(sizes, initial=0))]


def _concat_shape(shapes: Shapes) -> None:
    known = next((shape for shape in shapes.inputs + shapes.outputs if shape is not None), None)
    if known is None:
        return
    axis = normalize_axis(shapes.attrs.dim, len(known))
    shapes.set_output(0, with_size(known, axis, UNKNOWN))
    for _ in range(2):  # the second round tells the early inputs what the late ones know
        for i in range(len(shapes.inputs)):
            shapes.set_input(i, with_size(shapes.outputs[0] or (), axis, UNKNOWN))
            shapes.set_output(0, with_size(shapes.inputs[i] or (), axis, UNKNOWN))
    out, sizes = shapes.outputs[0] or (), [(shape or ())[axis] for shape in shapes.inputs]
    total = sum(size for size in sizes if size != UNKNOWN)
    if UNKNOWN not in sizes or UNKNOWN != out[axis] < total:
        shapes.set_output(0, with_size(out, axis, total))
    elif sizes.count(UNKNOWN) == 1 and out[axis] != UNKNOWN:
        shapes.set_input(sizes.index(UNKNOWN), with_size(out, axis, out[axis] - total))


def _prepare_concat(call: Call) -> Step:
    (out,) = call.outputs
    axis = call.attrs.dim % len(out.shape)
    places = [(WHOLE,) * axis + (span,) for span in _spans([part.shape[axis] for part in call.inputs])]

    def step() -> None:
        for place, part in zip(places, call.inputs):
            out.array[place] = part.array

    return step


def _concat_csr(call: Call) -> None:
    parts, join = call.inputs, call.device.xp.concatenate
    starts = itertools.accumulate((len(part.values) for part in parts), initial=0)
    ends = [part.pattern.indptr[1:] + start for part, start in zip(parts, starts)]
    indices, values = join([part.pattern.indices for part in parts]), join([part.values for part in parts])
    call.outputs[0].set_parts(join([parts[0].pattern.indptr[:1], *ends]), indices, values)


def _concat_gradient(b: Builder, node: Application, i: int) -> Value:
    axis = node.attrs.dim % node.output.rank
    start = sum(part.shape[axis] for part in node.inputs[:i])
    keeps_csr = axis == 1 and node.grad.stype == node.output.stype == CSR
    return cut(
        b, node.grad if keeps_csr else b.dense(node.grad), {axis: slice(start, start + node.inputs[i].shape[axis])}
    )


define(
    "Concat",
    "Join arrays along the axis `dim`.",
    aliases=("concat",),
    variadic="num_args",
    attrs={"num_args": integer(minimum=1), "dim": integer(1)},
    shape=_concat_shape,
    storage=[
        StorageRule(CSR, CSR, _concat_csr, when=lambda attrs, _: attrs.dim == 0, note="dim=0"),
        StorageRule(
            CSR, CSR, join_columns, when=lambda attrs, _: attrs.dim in (1, -1), note="dim=1", dense_in_mxnet=True
        ),
    ],
    prepare=_prepare_concat,
    gradient=_concat_gradient,
    joins=lambda attrs: attrs.dim,
    rowwise=lambda node: range(len(node.inputs)) if node.attrs.dim % node.output.rank else (),
)


def _inserted(shape: Shape, axis: int, size: int) -> Shape:
    axis = normalize_axis(axis, len(shape) + 1)
    return shape[:axis] + (size,) + shape[axis:]


def _stack_shape(shapes: Shapes) -> None:
    if (out := shapes.outputs[0]) is not None:
        shapes.set_input(0, with_size(out, shapes.attrs.axis))
    if (part := shapes.unify(outputs=())) is not None:
        shapes.set_output(0, _inserted(part, shapes.attrs.axis, len(shapes.inputs)))


def _lower_stack(b: Builder, node: Application) -> Value:
    parts = [b.reshape(part, _inserted(part.shape, node.attrs.axis, 1)) for part in node.inputs]
    return b.apply("Concat", *parts, dim=node.attrs.axis)


define(
    "stack",
    "Join arrays of one shape along a new axis.",
    variadic="num_args",
    attrs={"axis": integer(0), "num_args": integer(minimum=1)},
    shape=_stack_shape,
    lower=_lower_stack,
)


@functools.lru_cache(256)
def numbered_outputs(count: int) -> tuple[str, ...]:
    if not 0 < count <= _MOST_OUTPUTS:
        raise MXNetError(f"an operator has from 1 to {_MOST_OUTPUTS} outputs, not {count}")
    return tuple(f"output{i}" for i in range(count))


def _equal_sizes(size: int, count: int) -> list[int]:
    if size != UNKNOWN and size % count:
        raise MXNetError(f"an axis of size {size} cannot be split into {count} equal parts")
    return [UNKNOWN if size == UNKNOWN else size // count] * count


def _sizes_between(attrs: Attrs, size: int) -> list[int]:
    if attrs.sections:
        return _equal_sizes(size, attrs.sections)
    bounds = attrs.indices + (() if size == UNKNOWN else (size,))
    sizes = [end - begin for begin, end in itertools.pairwise(bounds)]
    if bounds[0] != 0 or min(sizes, default=0) < 0:
        raise MXNetError(f"indices {attrs.indices} must rise from 0 and stay within the axis")
    return sizes + [UNKNOWN] * (size == UNKNOWN)


def _define_split(name: str, doc: str, sizes_of: Callable[[Attrs, int], list[int]], **fields: Any) -> None:
    """An operator from `sizes_of(attrs, size)`, the sizes of the parts of an axis."""

    def shape(shapes: Shapes) -> None:
        attrs = shapes.attrs
        _shape_from_parts(shapes)
        if (data := shapes.inputs[0]) is None:
            return
        sizes = sizes_of(attrs, data[normalize_axis(attrs.axis, len(data))])
        if attrs.squeeze_axis and not set(sizes) <= {1, UNKNOWN}:
            raise MXNetError(f"squeeze_axis needs parts of size 1, not {max(sizes)}")
        for i, size in enumerate(sizes):
            shapes.set_output(i, with_size(data, attrs.axis, *[size] * (not attrs.squeeze_axis)))

    def reference(xp: Any, attrs: Attrs, x: Array) -> list[Array]:
        before = (WHOLE,) * (attrs.axis % x.ndim)
        return [x[*before, span] for span in _spans(sizes_of(attrs, x.shape[attrs.axis]))]

    def gradient(b: Builder, node: Application, i: int) -> Value:
        (x,), axis = node.inputs, node.attrs.axis
        shapes = [with_size(x.shape, axis, size) for size in sizes_of(node.attrs, x.shape[axis])]
        parts = [
            b.full(shape, x.dtype, 0) if grad is None else b.reshape(b.dense(grad), shape)
            for grad, shape in zip(node.grads, shapes)
        ]
        return b.apply("Concat", *parts, dim=axis)

    def keeps_rows(node: Application) -> Sequence[int]:
        return (0,) if node.attrs.axis % node.inputs[0].rank else ()

    define(name, doc, shape=shape, reference=reference, gradient=gradient, rowwise=keeps_rows, **fields)


def _shape_from_parts(shapes: Shapes) -> None:
    attrs, data = shapes.attrs, shapes.inputs[0]
    if attrs.squeeze_axis:
        # Squeezing a vector also gives a vector, so a part of shape (1,) does not tell the rank.
        part = shapes.unify(inputs=())
        if part is not None and (len(data) > 1 if data else part != (1,)):
            shapes.set_input(0, _inserted(part, attrs.axis, len(shapes.outputs)))
        return
    parts = [part for part in shapes.outputs if part is not None]
    for part in parts:
        shapes.set_input(0, with_size(part, attrs.axis, UNKNOWN))
    sizes = [part[attrs.axis] for part in parts if part[attrs.axis] != UNKNOWN]
    if sizes and (getattr(attrs, "sections", True) or len(sizes) == len(shapes.outputs)):
        total = sum(sizes) if len(sizes) == len(shapes.outputs) else sizes[0] * len(shapes.outputs)
        shapes.set_input(0, with_size(parts[0], attrs.axis, total))


_define_split(
    "SliceChannel",
    "Split an axis into `num_outputs` equal parts. `squeeze_axis` then drops the axis.",
    lambda attrs, size: _equal_sizes(size, attrs.num_outputs),
    aliases=("split",),
    outputs=lambda attrs: numbered_outputs(attrs.num_outputs),
    attrs={"num_outputs": integer(minimum=1), "axis": integer(1), "squeeze_axis": flag()},
)
_define_split(
    "_split_v2",
    "Split an axis into `sections` equal parts, or into parts that start at `indices`, the first of which is 0.",
    _sizes_between,
    outputs=lambda attrs: ("output",) if (n := attrs.sections or len(attrs.indices)) == 1 else numbered_outputs(n),
    attrs={"indices": integers(), "axis": integer(1), "squeeze_axis": flag(), "sections": integer(0, minimum=0)},
)
