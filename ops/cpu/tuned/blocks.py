"""Slices, joins, splits and transposes. Each is some copies from one evenly spaced block to another."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from symrt.ops.core.inference import with_size
from symrt.ops.core.kernel import Call, ForEachSize, tuned
from symrt.ops.core.launch import Launch
from symrt.ops.core.sizes import Size
from symrt.ops.cpu.jit import kernel
from symrt.ops.cpu.tuned.common import elements
from symrt.ops.library.axes import transposed_axes
from symrt.ops.library.slices import AxisRange
from symrt.storage.buffers import DENSE, Buffer
from symrt.storage.device import Shape
from symrt.storage.dtypes import FLOAT32, FLOAT64, cast_scalar

_CARRIERS = {4: FLOAT32, 8: FLOAT64}  # by size; copying changes no bit, so these carry integers too
_AXES = 4
_VECTORS = (2, 4, 8, 16)


class ArrayBlock(NamedTuple):
    buffer: Buffer
    first: Any
    strides: Sequence[Any]


def strides_of(dims: Shape) -> list[Any]:
    return [math.prod(dims[axis + 1 :]) for axis in range(len(dims))]


def _whole(buffer: Buffer, dims: Shape) -> ArrayBlock:
    return ArrayBlock(buffer, 0, strides_of(dims))


def _spanned(buffer: Buffer, spans: Sequence[AxisRange]) -> ArrayBlock:
    strides = strides_of(buffer.dims)
    first = sum(span.start * stride for span, stride in zip(spans, strides))
    return ArrayBlock(buffer, first, [span.step * stride for span, stride in zip(spans, strides)])


def copy_block(dims: Shape, source: ArrayBlock, out: ArrayBlock, when: Any = 0) -> list[Launch] | None:
    """Copy a block of the shape `dims`, if the size `when` is not negative. Gives None if it has too many axes."""
    axes: list[tuple[Any, Any, Any]] = []  # the size and both strides
    for size, here, there in zip(dims, source.strides, out.strides):
        if len(axes) > 1 and axes[-1][1:] == (size * here, size * there):
            axes[-1] = axes[-1][0] * size, here, there
        elif size != 1:
            axes.append((size, here, there))
    if len(axes) > _AXES:
        return None
    first, *rest = axes or [(1, 0, 0)]
    sizes, here, there = zip(first, *[(1, 0, 0)] * (_AXES - 1 - len(rest)), *rest)
    arguments = when, *sizes[1:], source.buffer, source.first, *here, out.buffer, out.first, *there
    # A short run that is one whole vector needs no loop and no mask.
    exact = {"VECTOR": sizes[-1]} if here[-1] == there[-1] == 1 and sizes[-1] in _VECTORS else {}
    run, total = kernel("blocks", "copy_block", _CARRIERS[out.buffer.dtype.itemsize], **exact), math.prod(dims)
    by_row = [block.buffer for block in (source, out) if _keeps_rows(block, dims[0])]
    work = total * (1 if here[-1] == there[-1] == 1 else 4)
    return [Launch(run, arguments, [out.buffer], sizes[0], work, dims[0], by_row)]


def _keeps_rows(block: ArrayBlock, rows: Any) -> bool:
    dims = block.buffer.dims
    return dims[0] == rows and block.strides[0] == math.prod(dims[1:])


def fill(out: Buffer, value: float) -> Launch:
    element, size = np.array([cast_scalar(value, out.dtype)]), elements(out)
    run = kernel("elements", "fill", _CARRIERS[out.dtype.itemsize])
    return Launch(run, (element, out), [out], size, size, out.dims[0], [out])


def _accepts(call: Call) -> bool:
    buffers = (*call.inputs, *call.outputs)
    is_plain = all(buffer.stype == DENSE and buffer.dtype.itemsize in _CARRIERS for buffer in buffers)
    return call.replayed and is_plain and call.is_worth_compiling(sum(map(elements, call.outputs)))


def _all(copies: Sequence[list[Launch] | None]) -> list[Launch] | None:
    return None if None in copies else [launch for copy in copies for launch in copy or ()]


@tuned("cpu", "transpose")
def permuted_copy(call: Call) -> list[Launch] | None:
    (data,), (out,) = call.inputs, call.outputs
    if not _accepts(call):
        return None
    strides, order = strides_of(data.dims), transposed_axes(call.attrs, len(data.dims))
    launches = copy_block(out.dims, ArrayBlock(data, 0, [strides[axis] for axis in order]), _whole(out, out.dims))
    for launch in launches or ():
        launch.by_row = [out] if order[0] else launch.by_row
    return launches


@tuned("cpu", "cast_storage", "Cast", "_convert")
def plain_copy(call: Call) -> list[Launch] | None:
    (data,), (out,) = call.inputs, call.outputs
    if not _accepts(call) or data.dtype != out.dtype:
        return None
    return copy_block(out.dims, _whole(data, out.dims), _whole(out, out.dims))


@tuned("cpu", "Cast", "_convert")
def converted_copy(call: Call) -> Launch | None:
    (data,), (out,), size = call.inputs, call.outputs, elements(call.outputs[0])
    if not (_accepts(call) and {data.dtype.kind, out.dtype.kind} <= {"f", "i"}):
        return None
    limit = float(2 ** (8 * out.dtype.itemsize - 1)) if (data.dtype.kind, out.dtype.kind) == ("f", "i") else 0.0
    run = kernel("elements", "convert", out.dtype, data.dtype, LIMIT=limit)
    # What a float that does not fit becomes is left to the reference. That may come too late for a chain's next launch.
    rows = None if limit else out.dims[0]
    return Launch(run, (data, out), [out], size, size, rows, [data, out], on_failure=ForEachSize(call))


@tuned("cpu", "_block")
def cut_block(call: Call) -> list[Launch] | None:
    (data,), (out,) = call.inputs, call.outputs
    return copy_block(out.dims, _spanned(data, call.attrs.spans), _whole(out, out.dims)) if _accepts(call) else None


@tuned("cpu", "_paste")
def paste_block(call: Call) -> list[Launch] | None:
    (data,), (out,) = call.inputs, call.outputs
    launches = _accepts(call) and copy_block(data.dims, _whole(data, data.dims), _spanned(out, call.attrs.spans))
    if not launches:
        return None
    launches[0].in_turn = True
    return [fill(out, call.attrs.fill), *launches]


def _stretches(joined: Buffer, axis: int, sizes: Sequence[Any]) -> list[tuple[Shape, ArrayBlock]]:
    """The shape and the place of each part of an array that is cut along an axis."""
    strides, starts = strides_of(joined.dims), itertools.accumulate(sizes, initial=0)
    return [
        (with_size(joined.dims, axis, size), ArrayBlock(joined, start * strides[axis], strides))
        for size, start in zip(sizes, starts)
    ]


@tuned("cpu", "Concat")
def join_blocks(call: Call) -> list[Launch] | None:
    (out,), axis = call.outputs, call.attrs.dim
    if not _accepts(call):
        return None
    places = _stretches(out, axis, [part.dims[axis] for part in call.inputs])
    return _all([copy_block(dims, _whole(part, dims), place) for part, (dims, place) in zip(call.inputs, places)])


@tuned("cpu", "SliceChannel", "_split_v2")
def split_blocks(call: Call) -> list[Launch] | None:
    (data,), axis = call.inputs, call.attrs.axis
    if not _accepts(call) or type(data.dims[axis]) is Size:
        return None
    places = _stretches(data, axis, [1 if call.attrs.squeeze_axis else part.dims[axis] for part in call.outputs])
    return _all([copy_block(dims, place, _whole(part, dims)) for part, (dims, place) in zip(call.outputs, places)])
