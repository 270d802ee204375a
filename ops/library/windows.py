"""Convolution and pooling: `_patches` lays the windows out, and a product or a reduction does the rest."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from symrt.ops.core.attributes import Attrs, choice, flag, integer, integers, opaque
from symrt.ops.core.builder import Application, Builder, Value
from symrt.ops.core.evaluate import working_dtype
from symrt.ops.core.inference import UNKNOWN, Shapes, from_inputs, product, shape_attribute
from symrt.ops.core.misfits import has_fractions_if
from symrt.ops.core.record import define
from symrt.ops.library.axes import move_axes
from symrt.storage.device import Array, Shape
from symrt.storage.errors import MXNetError

_LAYOUTS = ("NCDHW", "NCHW", "NCW", "NDHWC", "NHWC", "NWC")


class _Sweep(NamedTuple):
    """How the window moves along one spatial axis."""

    kernel: int
    stride: int
    dilate: int
    pad: int
    places: int

    def overlap(self, offset: int, size: int) -> tuple[slice, slice]:
        """The places at which this offset within the window falls on the data, and where it falls."""
        start = offset * self.dilate - self.pad
        first = max(0, -(start // self.stride))
        count = max(0, min(self.places, -((start - size) // self.stride)) - first)
        start += first * self.stride
        return slice(first, first + count), slice(start, start + count * self.stride, self.stride)


def _overlaps(sweeps: Sequence[_Sweep], sizes: Shape) -> Iterator[tuple[Any, Any]]:
    """For each offset within the window, an index into the patches and the matching one into the data."""
    per_axis = [[sweep.overlap(offset, size) for offset in range(sweep.kernel)] for sweep, size in zip(sweeps, sizes)]
    for number, overlaps in enumerate(itertools.product(*per_axis)):
        places, positions = zip(*overlaps)
        yield (slice(None), number, slice(None), *places), (..., *positions)


def _patches(xp: Any, attrs: Attrs, x: Array, shape: Shape) -> Array:
    patches = xp.full(shape, attrs.fill, x.dtype)
    for place, position in _overlaps(attrs.sweeps, x.shape[2:]):
        patches[place] = x[position]
    return patches


def _sum_patches(xp: Any, attrs: Attrs, patches: Array) -> Array:
    total = xp.zeros(attrs.shape, working_dtype(patches.dtype))
    for place, position in _overlaps(attrs.sweeps, attrs.shape[2:]):
        total[position] += patches[place]
    return total


def _patches_shape(attrs: Attrs, data: Shape) -> Shape:
    return (data[0], math.prod(sweep.kernel for sweep in attrs.sweeps), data[1], *_places(attrs.sweeps))


define(
    "_patches",
    "From an array (a, b, *positions), the windows as (a, offset in the window, b, *places). Padding holds `fill`.",
    internal=True,
    attrs={"sweeps": opaque(), "fill": opaque(0)},
    shape=from_inputs(_patches_shape),
    reference=_patches,
    needs=("shape",),
    gradient=lambda b, node, i: b.apply(
        "_sum_patches", node.grad, sweeps=node.attrs.sweeps, shape=node.inputs[0].shape
    ),
)
define(
    "_sum_patches",
    "Add each window back where it came from.",
    internal=True,
    attrs={"sweeps": opaque(), "shape": opaque()},
    shape=shape_attribute,
    reference=_sum_patches,
)


def _places(sweeps: Sequence[_Sweep]) -> Shape:
    return tuple(sweep.places for sweep in sweeps)


def _per_axis(attrs: Attrs, name: str, least: int) -> Shape:
    values = getattr(attrs, name, ()) or (least,) * len(attrs.kernel)
    if hasattr(attrs, "pool_type"):  # MXNet's Pooling ignores surplus values, and its "same" even needs three pads
        values = values[: len(attrs.kernel)]
    if len(values) != len(attrs.kernel) or min(values, default=least) < least:
        raise MXNetError(f"{name} {values} needs a value of at least {least} for each axis of the kernel")
    return values


def _sweeps(attrs: Attrs, sizes: Shape) -> tuple[_Sweep, ...]:
    if len(attrs.kernel) != len(sizes):
        raise MXNetError(f"the kernel {attrs.kernel} needs data of {len(attrs.kernel) + 2} dimensions")
    settings = [_per_axis(attrs, name, int(name != "pad")) for name in ("kernel", "stride", "dilate", "pad")]
    convention, sweeps = getattr(attrs, "pooling_convention", "valid"), []
    for size, kernel, stride, dilate, pad in zip(sizes, *settings):
        room = size + 2 * pad - (1 if convention == "same" else (kernel - 1) * dilate + 1)
        if size != UNKNOWN and room < 0:
            raise MXNetError(f"the kernel {attrs.kernel} does not fit into an axis of size {size}, padded by {pad}")
        places = 1 + (-(-room // stride) if convention == "full" else room // stride)
        sweeps.append(_Sweep(kernel, stride, dilate, pad, UNKNOWN if size == UNKNOWN else places))
    return tuple(sweeps)


def _channels_first(attrs: Attrs, rank: int) -> list[int]:
    """The order of axes that puts examples first, then channels, then positions."""
    if rank < 3 or len(attrs.layout or "." * rank) != rank:
        raise MXNetError(f"data of {rank} dimensions does not have the layout {attrs.layout or 'NCW, NCHW or NCDHW'}")
    return [0, rank - 1, *range(1, rank - 1)] if (attrs.layout or "").endswith("C") else list(range(rank))


def _in_layout(attrs: Attrs, items: Sequence[int]) -> tuple[int, ...]:
    """Sizes or axes that are given channels first, in the order of the layout."""
    order = _channels_first(attrs, len(items))
    return tuple(items[order.index(axis)] for axis in range(len(items)))


def _standard(attrs: Attrs, shape: Shape) -> Shape:
    return tuple(shape[axis] for axis in _channels_first(attrs, len(shape)))


def _convolution_shape(shapes: Shapes) -> None:
    attrs, unknown = shapes.attrs, (UNKNOWN,) * len(shapes.attrs.kernel)
    if not attrs.no_bias:
        shapes.set_input(2, (attrs.num_filter,))
    if (data := shapes.inputs[0]) is None:
        return
    examples, channels, *sizes = _standard(attrs, data)
    sweeps = _sweeps(attrs, tuple(sizes))
    if attrs.num_filter % attrs.num_group or (channels != UNKNOWN and channels % attrs.num_group):
        raise MXNetError(f"num_group, {attrs.num_group}, must divide both num_filter and the number of channels")
    in_group = UNKNOWN if channels == UNKNOWN else channels // attrs.num_group
    shapes.set_input(1, _in_layout(attrs, (attrs.num_filter, in_group, *attrs.kernel)))
    shapes.set_output(0, _in_layout(attrs, (examples, attrs.num_filter, *_places(sweeps))))
    examples, _, *places = _standard(attrs, shapes.outputs[0] or ())
    channels = product((_standard(attrs, shapes.inputs[1] or ())[1], attrs.num_group))
    # With a larger stride, several sizes give the same number of places.
    sizes = [
        n + (sweep.kernel - 1) * sweep.dilate - 2 * sweep.pad if sweep.stride == 1 and n != UNKNOWN else otherwise
        for n, sweep, otherwise in zip(places, sweeps, unknown)
    ]
    shapes.set_input(0, _in_layout(attrs, (examples, channels, *sizes)))


def _lower_convolution(b: Builder, node: Application) -> Value:
    (x, weight, *bias), attrs = node.inputs, node.attrs
    first, second, *spatial = order = _channels_first(attrs, x.rank)
    x, weight = move_axes(b, x, (second, first, *spatial)), move_axes(b, weight, order)
    patches = b.apply("_patches", x, sweeps=_sweeps(attrs, x.shape[2:]))
    groups, depth, points = attrs.num_group, math.prod(weight.shape[1:]), patches.shape[2:]
    filters = b.reshape(weight, (groups, attrs.num_filter // groups, depth))
    out = b.apply("batch_dot", filters, b.reshape(patches, (groups, depth, math.prod(points))))
    out = b.reshape(out, (attrs.num_filter, *points))
    if bias:
        out = b.apply("broadcast_add", out, b.reshape(bias[0], (attrs.num_filter,) + (1,) * len(points)))
    return move_axes(b, out, _in_layout(attrs, (1, 0, *range(2, x.rank))))


define(
    "Convolution",
    "Cross-correlate the data with `num_filter` filters, along one to three axes, and add a bias.",
    inputs=lambda attrs: ("data", "weight", "bias")[: 3 - attrs.no_bias],
    all_inputs=("data", "weight", "bias"),
    attrs={
        "kernel": integers(),
        "stride": integers(()),
        "dilate": integers(()),
        "pad": integers(()),
        "num_filter": integer(minimum=1),
        "num_group": integer(1, minimum=1),
        "workspace": integer(1024),
        "no_bias": flag(),
        "cudnn_tune": choice("fastest", "limited_workspace", "off", default=None),
        "cudnn_off": flag(),
        "layout": choice(*_LAYOUTS, default=None),
    },
    shape=_convolution_shape,
    lower=_lower_convolution,
)


def _pooled_shape(attrs: Attrs, data: Shape) -> Shape:
    if attrs.pool_type == "lp" and attrs.p_value not in (1, 2, 3):
        raise MXNetError(f"pool_type 'lp' needs a p_value of 1, 2 or 3, not {attrs.p_value}")
    if attrs.pooling_convention == "same" and any(attrs.pad) and not attrs.global_pool:
        raise MXNetError(f"pooling_convention 'same' pads the end by itself, so pad must be 0, not {attrs.pad}")
    examples, channels, *sizes = _standard(attrs, data)
    places = (1,) * len(sizes) if attrs.global_pool else _places(_sweeps(attrs, tuple(sizes)))
    return _in_layout(attrs, (examples, channels, *places))


def _pool(b: Builder, attrs: Attrs, windows: Value, axis: int) -> Value:
    """Reduce one axis. An average is left as a sum."""
    if attrs.pool_type == "max":
        return b.apply("topk", windows, axis=axis, k=1, ret_typ="value")  # unlike in `max`, one element wins a tie
    power = attrs.p_value if attrs.pool_type == "lp" else 1
    if power == 1:
        return b.apply("sum", windows, axis=axis)
    if power == 2:
        return b.apply("norm", windows, axis=axis)
    total = b.apply("sum", b.apply("_power_scalar", windows, scalar=3), axis=axis)
    # The root's slope at 0 is infinite, so it is kept from seeing a 0.
    nonzero = b.apply("where", total, total, b.full(total.shape, total.dtype, 1))
    return b.apply("where", total, b.apply("cbrt", nonzero), total)


def _window_sizes(b: Builder, attrs: Attrs, x: Value, sweeps: tuple[_Sweep, ...]) -> Value:
    """What an average divides by. A window may overhang even the padding."""
    sizes = x.shape[2:]
    if attrs.count_include_pad in (None, True):
        sizes = tuple(size + 2 * sweep.pad for size, sweep in zip(sizes, sweeps))
        sweeps = tuple(sweep._replace(pad=0) for sweep in sweeps)
    counts = b.apply("sum", b.apply("_patches", b.full((1, 1, *sizes), x.dtype, 1), sweeps=sweeps), axis=1)
    return b.apply("_maximum_scalar", counts, scalar=1)


def _lower_pooling(b: Builder, node: Application) -> Value:
    (x,), attrs = node.inputs, node.attrs
    x, shape = move_axes(b, x, _channels_first(attrs, x.rank)), _standard(attrs, node.output.shape)
    if attrs.global_pool:
        count = math.prod(x.shape[2:])
        out = b.reshape(_pool(b, attrs, b.reshape(x, (*x.shape[:2], count)), 2), shape)
        if attrs.pool_type == "avg":
            out = b.apply("_div_scalar", out, scalar=count)
    else:
        sweeps = _sweeps(attrs, x.shape[2:])
        lowest = np.finfo(x.dtype).min if x.dtype.kind == "f" else np.iinfo(working_dtype(x.dtype)).min
        patches = b.apply("_patches", x, sweeps=sweeps, fill=lowest if attrs.pool_type == "max" else 0)
        out = b.reshape(_pool(b, attrs, patches, 1), shape)
        if attrs.pool_type == "avg":
            out = b.apply("broadcast_div", out, _window_sizes(b, attrs, x, sweeps))
    return move_axes(b, out, _in_layout(attrs, range(x.rank)))


define(
    "Pooling",
    "The maximum, average, sum or p-norm of each window. Windows that overhang the end are dropped ('valid') or kept "
    "('full'); 'same' starts one at every stride, and takes no `pad`.",
    attrs={
        "kernel": integers(()),
        "pool_type": choice("avg", "lp", "max", "sum", default="max"),
        "global_pool": flag(),
        "cudnn_off": flag(),
        "pooling_convention": choice("full", "same", "valid", default="valid"),
        "stride": integers(()),
        "pad": integers(()),
        "p_value": integer(None),
        "count_include_pad": flag(None),
        "layout": choice(*_LAYOUTS, default=None),
    },
    shape=from_inputs(_pooled_shape),
    lower=_lower_pooling,
    misfit=has_fractions_if(lambda attrs: attrs.pool_type in ("avg", "lp")),
)
