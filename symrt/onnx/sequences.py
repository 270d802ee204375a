"""Converters of the operators along an axis of steps: padded sequences, running sums and gathers."""

from __future__ import annotations

import numpy as np

from symrt.onnx.checks import positions
from symrt.onnx.primitives import computing_dtype, converted
from symrt.onnx.values import Converter, Site
from symrt.storage.dtypes import FLOAT64, INT64, cast_scalar

_ONE = np.array([1])


def count_to(site: Site, size: str) -> str:
    """0, 1, 2 and so on, for a size that is a vector of one number."""
    return site.op("Range", np.int64(0), site.op("Squeeze", size), np.int64(1))


def _steps(site: Site) -> str:
    return site.along(count_to(site, site.length(site.inputs[0], site.attrs.axis)), site.attrs.axis)


def _lengths(site: Site) -> str:
    """Checked, in the shape that broadcasts against the data."""
    axis = site.attrs.axis
    limit = site.op("Add", site.length(site.inputs[0], axis), _ONE)
    return site.along(positions(site, 1, limit, "raise"), 1 - axis)


def _gathered(site: Site, data: str, places: str, axis: int, rank: int) -> str:
    """As NumPy's take_along_axis, which broadcasts the other axes."""

    def against(value: str, other: str) -> str:
        return site.op("Expand", value, site.op("Where", np.arange(rank) == axis, _ONE, site.op("Shape", other)))

    return site.op("GatherElements", against(data, places), against(places, data), axis=axis)


def _mask(site: Site) -> str:
    if not site.attrs.use_sequence_length:
        return site.inputs[0]
    lengths = site.along(site.graph.cast(site.inputs[1], INT64), 1 - site.attrs.axis)
    dtype = computing_dtype(site.dtype)
    data, fill = converted(site.graph, site.inputs[0], site.dtype, dtype), cast_scalar(site.attrs.value, site.dtype)
    masked = site.op("Where", site.op("Less", _steps(site), lengths), data, np.array(fill, dtype))
    return converted(site.graph, masked, dtype, site.dtype)


def _last(site: Site) -> str:
    data, axis = site.inputs[0], site.attrs.axis
    if not site.attrs.use_sequence_length:
        return site.op("Gather", data, np.int64(-1), axis=axis)
    lengths = _lengths(site)
    lengths = site.graph.refuse_if(site.op("Less", lengths, _ONE), lengths, "an empty sequence has no last step")
    rows = _gathered(site, data, site.op("Sub", lengths, _ONE), axis, len(site.shapes[0]))
    return site.op("Squeeze", rows, np.array([axis]))


def _reverse(site: Site) -> str:
    data, axis, steps = site.inputs[0], site.attrs.axis, _steps(site)
    lengths = _lengths(site) if site.attrs.use_sequence_length else site.length(data, axis)
    mirrored = site.op("Sub", site.op("Sub", lengths, _ONE), steps)
    sources = site.op("Where", site.op("Less", steps, lengths), mirrored, steps)
    sources = site.op("Expand", sources, np.ones(len(site.shapes[0]), INT64))
    return _gathered(site, data, sources, axis, len(site.shapes[0]))


def _flat_or_whole(site: Site) -> tuple[str, int]:
    """The first input and the axis, where no axis means that of the flattened array."""
    if site.attrs.axis is None:
        return site.op("Reshape", site.inputs[0], np.array([-1])), 0
    return site.inputs[0], site.axis(site.attrs.axis)


def _take_along_axis(site: Site) -> str:
    data, axis = _flat_or_whole(site)
    size = site.length(data, axis) if site.attrs.axis is None else site.size(0, axis)
    return _gathered(site, data, positions(site, 1, size, "signed"), axis, len(site.shapes[1]))


def _cumsum(site: Site) -> str:
    (data, axis), wide = _flat_or_whole(site), FLOAT64 if site.dtype.kind == "f" else INT64
    terms = site.graph.cast(converted(site.graph, data, site.dtypes[0], site.dtype), wide)
    return converted(site.graph, site.op("CumSum", terms, np.int64(axis)), wide, site.dtype)


ALONG_STEPS: dict[str, Converter] = {
    "SequenceMask": _mask,
    "SequenceLast": _last,
    "SequenceReverse": _reverse,
    "take_along_axis": _take_along_axis,
    "_np_cumsum": _cumsum,
}
