"""Operators that read or write an evenly spaced block of an array. All come down to `_block` and its inverse."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from symrt.ops.core.attributes import Attrs, choice, integer, integers, number, opaque
from symrt.ops.core.builder import Application, Builder, Value
from symrt.ops.core.inference import (
    UNKNOWN,
    Shapes,
    describe_shape,
    from_inputs,
    like_input,
    normalize_axes,
    normalize_axis,
    shape_attribute,
    with_size,
)
from symrt.ops.core.kernel import Call, Step
from symrt.ops.core.misfits import fills_with
from symrt.ops.core.record import ANY, StorageRule, define
from symrt.ops.core.sizes import dimensions_in
from symrt.ops.library.axes import move_axes, stretch
from symrt.storage.buffers import CSR
from symrt.storage.device import Shape
from symrt.storage.dtypes import cast_scalar
from symrt.storage.errors import MXNetError

Cuts = Mapping[int, slice]  # by axis; the other axes are taken whole
WHOLE, _BACKWARDS = slice(None), slice(None, None, -1)


class AxisRange(NamedTuple):
    """Evenly spaced positions along an axis. Unlike those of a `range`, its numbers may be symbols."""

    start: int
    length: int
    step: int


def _span(size: int, part: slice) -> AxisRange:
    if part == _BACKWARDS and dimensions_in(size):
        return AxisRange(size - 1, size, -1)
    if not dimensions_in((size, part.start, part.stop)) or part.step not in (None, 1):
        positions = range(size)[part]
        return AxisRange(positions.start if positions else 0, len(positions), positions.step)

    def place(at: int | None, default: int) -> int:
        return default if at is None else min(max(at + size if at < 0 else at, 0), size)

    start = place(part.start, 0)
    return AxisRange(start, max(place(part.stop, size) - start, 0), 1)


def _spans(shape: Shape, cuts: Cuts) -> tuple[AxisRange, ...]:
    return tuple(_span(size, cuts.get(axis, WHOLE)) for axis, size in enumerate(shape))


def _index(spans: Sequence[AxisRange]) -> tuple[slice, ...]:
    ends = (start + length * step for start, length, step in spans)
    return tuple(slice(span.start, end if end >= 0 else None, span.step) for span, end in zip(spans, ends))


def cut(b: Builder, value: Value, cuts: Cuts) -> Value:
    spans = _spans(value.shape, cuts)
    return value if spans == _spans(value.shape, {}) else b.apply("_block", value, spans=spans)


def _paste(b: Builder, value: Value, shape: Shape, cuts: Cuts, fill: float = 0) -> Value:
    return b.apply("_paste", value, shape=shape, spans=_spans(shape, cuts), fill=fill)


def _csr_block(call: Call) -> None:
    (x,), (out,), xp = call.inputs, call.outputs, call.device.xp
    rows, columns = (range(start, start + length) for start, length, _ in call.attrs.spans)
    indptr = x.pattern.indptr[rows.start : rows.start + len(rows) + 1]
    first, last = int(indptr[0]), int(indptr[-1])
    indptr, indices, values = indptr - first, x.pattern.indices[first:last], x.values[first:last]
    if len(columns) < x.shape[1]:
        kept = xp.flatnonzero((indices >= columns.start) & (indices < columns.stop))
        indptr, indices, values = xp.searchsorted(kept, indptr), indices[kept] - columns.start, values[kept]
    out.set_parts(indptr, indices, values)


def _prepare_paste(call: Call) -> Step:
    (x,), (out,), index = call.inputs, call.outputs, _index(call.attrs.spans)
    fill = cast_scalar(call.attrs.fill, out.dtype)

    def step() -> None:
        out.array.fill(fill)
        out.array[index] = x.array

    return step


define(
    "_block",
    "The elements at a range of positions along each axis.",
    internal=True,
    attrs={"spans": opaque()},
    shape=from_inputs(lambda attrs, data: tuple(span.length for span in attrs.spans)),
    storage=[StorageRule(CSR, CSR, _csr_block, when=lambda attrs, _: all(r.step == 1 for r in attrs.spans))],
    reference=lambda xp, attrs, x: x[_index(attrs.spans)],
    gradient=lambda b, node, i: b.apply("_paste", node.grad, shape=node.inputs[0].shape, spans=node.attrs.spans),
)
define(
    "_paste",
    "An array of `fill`, with the input at a range of positions along each axis.",
    internal=True,
    attrs={"shape": opaque(), "spans": opaque(), "fill": number(0)},
    shape=shape_attribute,
    prepare=_prepare_paste,
    gradient=lambda b, node, i: b.apply("_block", b.dense(node.grad), spans=node.attrs.spans),
)


def _define_slice(name: str, doc: str, cuts_of: Callable[..., Cuts], **fields: Any) -> None:
    """An operator from `cuts_of(attrs, *input_shapes)`."""

    def shape(shapes: Shapes) -> None:
        data = shapes.inputs[0]
        if data is None or None in shapes.inputs:
            return
        cuts = cuts_of(shapes.attrs, *shapes.inputs)
        shapes.set_output(0, tuple(_cut_size(size, cuts.get(axis, WHOLE)) for axis, size in enumerate(data)))
        out = shapes.outputs[0] or ()
        shapes.set_input(0, tuple(size if cuts.get(axis, WHOLE) == WHOLE else UNKNOWN for axis, size in enumerate(out)))

    def cuts_in(node: Application) -> Cuts:
        shapes = [value.shape for value in node.inputs]
        if not any(symbol.conditions is None for symbol in dimensions_in(shapes[0])):
            return cuts_of(node.attrs, *shapes)
        # These are some rows of a table whose rows are all kept, however the attributes say that.
        return {**cuts_of(node.attrs, (UNKNOWN, *shapes[0][1:]), *shapes[1:]), 0: WHOLE}

    def keeps_rows(node: Application) -> Sequence[int]:
        height = node.inputs[0].shape[0]
        return (0,) if _span(height, cuts_in(node).get(0, WHOLE)) == (0, height, 1) else ()

    def lower(b: Builder, node: Application) -> Value:
        return cut(b, node.inputs[0], cuts_in(node))

    def gradient(b: Builder, node: Application, i: int) -> Value:
        x = node.inputs[i]
        if i:
            return b.full(x.shape, x.dtype, 0)
        cuts = cuts_in(node)
        if node.rule and node.rule.dense_in_mxnet and len(node.inputs) == 2:  # the first rows of a CSR matrix
            return _paste(b, b.dense(node.grad), x.shape, cuts)
        if node.rule and node.rule.dense_in_mxnet:  # some columns of one
            columns = _spans(x.shape, cuts)[1]
            return b.apply("_shift_columns", b.store_as(node.grad, CSR), width=x.shape[1], offset=columns.start)
        return _paste(b, node.grad, x.shape, cuts)

    define(name, doc, shape=shape, lower=lower, gradient=gradient, rowwise=keeps_rows, **fields)


def _cut_size(size: int, part: slice) -> int:
    return UNKNOWN if size == UNKNOWN or part is _UNDECIDED else _span(size, part).length


_UNDECIDED = slice(0, None)  # its end is a size that is not known yet


def _slice_cuts(attrs: Attrs, data: Shape) -> Cuts:
    begin, end, step = attrs.begin, attrs.end, attrs.step or (None,) * len(attrs.begin)
    if not len(begin) == len(end) == len(step) <= len(data):
        raise MXNetError(f"begin {begin}, end {end} and any step must have one length, of at most {len(data)}")
    if 0 in step:
        raise MXNetError("a step cannot be 0")
    return dict(enumerate(map(slice, begin, end, step)))


_define_slice(
    "slice",
    "Python's `data[begin:end:step]` along each leading axis. An item may be None.",
    _slice_cuts,
    aliases=("crop",),
    attrs={"begin": integers(holes=True), "end": integers(holes=True), "step": integers((), holes=True)},
    storage=[StorageRule(CSR, CSR, when=lambda attrs, _: attrs.step in ((), (None,), (1,)), note="with no step")],
)


def _last_cuts(attrs: Attrs, data: Shape) -> Cuts:
    cuts = _slice_cuts(attrs, data)
    return {len(data) - len(cuts) + axis: part for axis, part in cuts.items()}


_define_slice(
    "_slice_last",
    "Python's `data[..., begin:end:step]` along each trailing axis. An item may be None.",
    _last_cuts,
    attrs={"begin": integers(holes=True), "end": integers(holes=True), "step": integers((), holes=True)},
    storage=[StorageRule(CSR, CSR, when=lambda attrs, _: attrs.step in ((), (None,), (1,)), note="with no step")],
)


def _axis_cuts(attrs: Attrs, data: Shape) -> Cuts:
    axis = normalize_axis(attrs.axis, len(data))
    if (size := data[axis]) != UNKNOWN:
        begin, end = (at + size if at < 0 else at for at in (attrs.begin, size if attrs.end is None else attrs.end))
        if not 0 <= begin <= end <= size:
            raise MXNetError(f"{attrs.begin}:{attrs.end} is not a range within axis {axis}, of size {size}")
    return {axis: slice(attrs.begin, attrs.end)}


_define_slice(
    "slice_axis",
    "The positions from `begin` up to `end` along one axis.",
    _axis_cuts,
    attrs={"axis": integer(), "begin": integer(), "end": integer(nullable=True)},
    storage=[StorageRule(CSR, CSR, when=lambda attrs, _: attrs.axis in (1, -1), note="axis=1", dense_in_mxnet=True)],
)


def _like_cuts(attrs: Attrs, data: Shape, like: Shape) -> Cuts:
    if not attrs.axes and len(data) != len(like):
        raise MXNetError(f"without axes, both inputs need one rank, but they have {len(data)} and {len(like)}")
    cuts = {}
    for axis in [normalize_axis(axis, len(data)) for axis in attrs.axes] or range(len(data)):
        size = like[normalize_axis(axis, len(like))]
        if UNKNOWN != data[axis] < size:
            raise MXNetError(f"axis {axis} has size {data[axis]}, so it cannot be cut to {size}")
        cuts[axis] = _UNDECIDED if size == UNKNOWN else slice(size)
    return cuts


_define_slice(
    "slice_like",
    "The leading part of `data` that has the sizes of `shape_like`, along the given axes or all.",
    _like_cuts,
    inputs=("data", "shape_like"),
    attrs={"axes": integers(())},
    dtype=like_input(0),
    storage=[
        StorageRule((CSR, ANY), CSR, when=lambda attrs, _: attrs.axes == (0,), note="axes=0", dense_in_mxnet=True)
    ],
)


def _reversing_cuts(attrs: Attrs, data: Shape) -> Cuts:
    return dict.fromkeys(normalize_axes(attrs.axis, len(data)), _BACKWARDS)


define(
    "reverse",
    "Reverse the order of the elements along the given axes.",
    aliases=("flip",),
    attrs={"axis": integers()},
    shape=lambda shapes: (data := shapes.unify()) and _reversing_cuts(shapes.attrs, data),
    lower=lambda b, node: cut(b, node.inputs[0], _reversing_cuts(node.attrs, node.output.shape)),
    gradient=lambda b, node, i: b.apply("reverse", node.grad, axis=node.attrs.axis),
    rowwise=lambda node: () if 0 in _reversing_cuts(node.attrs, node.output.shape) else (0,),
)


def _margins(attrs: Attrs) -> list[tuple[int, int]]:
    return list(zip(attrs.pad_width[::2], attrs.pad_width[1::2]))


def _padded(attrs: Attrs, data: Shape) -> Shape:
    if len(attrs.pad_width) != 2 * len(data) or min(attrs.pad_width) < 0:
        raise MXNetError(f"pad_width {attrs.pad_width} needs two widths of 0 or more for each of {len(data)} axes")
    for size, margins in zip(data, _margins(attrs)):
        needed = {"constant": 0, "edge": 1, "reflect": max(margins) + 1}[attrs.mode]
        if any(margins) and UNKNOWN != size < needed:
            raise MXNetError(f"an axis of size {size} is too short to pad by {max(margins)} in mode {attrs.mode!r}")
    return tuple(size if size == UNKNOWN else size + sum(margins) for size, margins in zip(data, _margins(attrs)))


def _lower_pad(b: Builder, node: Application) -> Value:
    (x,), attrs = node.inputs, node.attrs
    if attrs.mode == "constant":
        cuts = {axis: slice(before, before + x.shape[axis]) for axis, (before, _) in enumerate(_margins(attrs))}
        return _paste(b, x, node.output.shape, cuts, attrs.constant_value)
    for axis, (before, after) in enumerate(_margins(attrs)):
        if before or after:
            is_edge = attrs.mode == "edge"
            sources = (slice(1), slice(-1, None)) if is_edge else (slice(before, 0, -1), slice(-2, -2 - after, -1))
            first, last = (
                stretch(b, cut(b, x, {axis: source}), with_size(x.shape, axis, width))
                for source, width in zip(sources, (before, after))
            )
            x = b.apply("Concat", first, x, last, dim=axis)
    return b.view(x, x.shape)


define(
    "Pad",
    "Add margins before and after each axis, holding a constant, the edge's values or their mirror image.",
    aliases=("pad",),
    attrs={"mode": choice("constant", "edge", "reflect"), "pad_width": integers(), "constant_value": number(0)},
    shape=from_inputs(_padded),
    lower=_lower_pad,
    misfit=fills_with("constant_value"),
)


def _diagonal(rows: int, columns: int, k: int) -> slice:
    """Diagonal `k` of a flattened matrix."""
    start = k if k >= 0 else -k * columns
    return slice(start, start + _diagonal_length(rows, columns, k) * (columns + 1), columns + 1)


def _diagonal_length(rows: int, columns: int, k: int) -> int:
    return UNKNOWN if UNKNOWN in (rows, columns) else max(0, min(rows + min(k, 0), columns - max(k, 0)))


def _matrix_axes_last(attrs: Attrs, rank: int) -> tuple[int, ...]:
    pair = normalize_axes((attrs.axis1, attrs.axis2), rank)
    return tuple(axis for axis in range(rank) if axis not in pair) + pair


def _diag_shape(attrs: Attrs, data: Shape) -> Shape:
    if len(data) == 1:
        return (UNKNOWN if data[0] == UNKNOWN else data[0] + abs(attrs.k),) * 2
    *others, rows, columns = (data[axis] for axis in _matrix_axes_last(attrs, len(data)))
    if UNKNOWN != columns < attrs.k or UNKNOWN != rows < -attrs.k:
        raise MXNetError(f"diagonal {attrs.k} lies beyond a matrix of shape {describe_shape((rows, columns))}")
    return (*others, _diagonal_length(rows, columns, attrs.k))


def _lower_diag(b: Builder, node: Application) -> Value:
    (x,), k = node.inputs, node.attrs.k
    if x.rank == 1:
        side = node.output.shape[0]
        return b.reshape(_paste(b, x, (side * side,), {0: _diagonal(side, side, k)}), (side, side))
    x = move_axes(b, x, _matrix_axes_last(node.attrs, x.rank))
    *others, rows, columns = x.shape
    return cut(b, b.reshape(x, (*others, rows * columns)), {len(others): _diagonal(rows, columns, k)})


define(
    "diag",
    "Diagonal `k` of the matrices along `axis1` and `axis2` or, from a vector, the matrix with that diagonal.",
    attrs={"k": integer(0), "axis1": integer(0), "axis2": integer(1)},
    shape=from_inputs(_diag_shape),
    lower=_lower_diag,
)
