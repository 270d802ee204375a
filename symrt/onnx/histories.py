"""Converters of the operators on segments and on histories that lie end to end, and of attention."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from symrt.onnx.checks import positions
from symrt.onnx.primitives import computing_dtype, converted
from symrt.onnx.sequences import count_to
from symrt.onnx.values import Converter, Site
from symrt.storage.dtypes import FLOAT64

_ZERO, _ONE, _END = np.array([0]), np.array([1]), np.array([2**62])


class _Histories(NamedTuple):
    starts: str
    ends: str
    numbers: str  # of each token's history
    tokens: str  # their count, as a vector of one number


def _histories(site: Site, place: int = 1) -> _Histories:
    """From the offsets in an input, which are checked."""
    tokens = site.length(site.inputs[0], 0)
    starts = positions(site, place, site.op("Add", tokens, _ONE), "raise")
    bounds = site.op("Concat", starts, tokens, axis=0)
    ends = site.op("Slice", bounds, _ONE, _END)
    starts_late = site.op("Greater", site.op("Gather", bounds, _ZERO), _ZERO)
    is_bad = site.op("Concat", starts_late, site.op("Less", ends, starts), axis=0)
    ends = site.graph.refuse_if(is_bad, ends, "offsets must begin with 0, and never fall")
    zeros, ones = (
        site.op("Expand", _ZERO, site.op("Add", tokens, _ONE)),
        site.op("Expand", _ONE, site.op("Shape", ends)),
    )
    ended = site.op("CumSum", site.op("ScatterElements", zeros, ends, ones, reduction="add"), np.int64(0))
    return _Histories(starts, ends, site.op("Slice", ended, _ZERO, tokens), tokens)


def _places(site: Site, histories: _Histories, reverse: bool = False) -> str:
    tokens = count_to(site, histories.tokens)
    if reverse:
        return site.op("Sub", site.op("Gather", site.op("Sub", histories.ends, _ONE), histories.numbers), tokens)
    return site.op("Sub", tokens, site.op("Gather", histories.starts, histories.numbers))


def _with_rows(site: Site, data: str, rows: str | np.ndarray) -> str:
    """The shape of `data`, with another number of rows."""
    return site.op("Concat", rows, site.op("Shape", data, start=1), axis=0)


def _rows_or_zeros(site: Site, data: str, is_real: str, rows: str) -> str:
    padded = site.op("Concat", data, site.filled(0, _with_rows(site, data, _ONE)), axis=0)
    return site.op("Gather", padded, site.op("Where", is_real, rows, -_ONE))


def _last(site: Site) -> str:
    starts, ends, *_ = _histories(site)
    return _rows_or_zeros(site, site.inputs[0], site.op("Less", starts, ends), site.op("Sub", ends, _ONE))


@dataclasses.dataclass
class _Segments:
    """Reduces arrays of float64 that are shaped like the first input. `ids` has the segment of each row."""

    site: Site
    ids: str
    count: str | np.ndarray

    def _scattered(self, start: float, data: str, reduction: str) -> str:
        op = self.site.op
        targets = op("Expand", self.site.along(self.ids, 0), op("Shape", data))
        filled = op("Expand", np.float64(start), _with_rows(self.site, data, self.count))
        return op("ScatterElements", filled, targets, data, reduction=reduction)

    def _sizes(self, data: str) -> str:
        return self.sum(self.site.op("Expand", np.float64(1), self.site.op("Shape", data)))

    def sum(self, data: str) -> str:
        return self._scattered(0, data, "add")

    def mean(self, data: str) -> str:
        return self.site.op("Div", self.sum(data), self.site.op("Max", self._sizes(data), np.float64(1)))

    def max(self, data: str) -> str:
        """ONNX leaves open what a NaN does to it."""
        op, zero = self.site.op, np.float64(0)
        peaks = op("Where", op("Greater", self._sizes(data), zero), self._scattered(-np.inf, data, "max"), zero)
        return op("Add", peaks, self.sum(op("Where", op("IsNaN", data), data, zero)))

    def softmax(self, data: str) -> str:
        op = self.site.op
        powers = op("Exp", op("Sub", data, op("Gather", self._scattered(-np.inf, data, "max"), self.ids)))
        return op("Div", powers, op("Gather", self.sum(powers), self.ids))


def _by_id(site: Site) -> _Segments:
    count = site.attrs.num_segments
    return _Segments(site, positions(site, 1, count, "raise"), np.array([count]))


def _by_history(site: Site) -> _Segments:
    return _Segments(site, _histories(site).numbers, site.length(site.inputs[1], 0))


def _reduced(segments: Callable[[Site], _Segments], reduce: Callable[[_Segments, str], str], site: Site) -> str:
    site.check_is_float()
    return site.as_output(reduce(segments(site), site.graph.cast(site.inputs[0], FLOAT64)))


def _padded_attention(site: Site, query: str, key: str, value: str, is_real: str | None) -> str:
    """`is_real` is true at the keys that are no padding."""
    attrs, op, lowest = site.attrs, site.op, site.number(-np.inf)
    depth, width = (int(site.shapes[place][-1]) // attrs.num_heads for place in (1, 2))

    def by_head(array: str, size: int, order: list[int]) -> str:
        return op("Transpose", op("Reshape", array, np.array([0, 0, attrs.num_heads, size])), perm=order)

    scores = op("MatMul", by_head(query, depth, [0, 2, 1, 3]), by_head(key, depth, [0, 2, 3, 1]))
    scores = op("Mul", scores, site.number(depth**-0.5 if attrs.scale is None else attrs.scale))
    if is_real is not None:
        scores = op("Where", op("Unsqueeze", is_real, np.array([1, 2])), scores, lowest)
        value = op("Where", op("Unsqueeze", is_real, np.array([2])), value, site.number(0))
    if attrs.causal:
        steps = count_to(site, site.length(key, 1))
        scores = op("Where", op("Greater", steps, op("Unsqueeze", steps, _ONE)), lowest, scores)
    peaks = op("ReduceMax", scores, np.array([3]))
    powers = op("Exp", op("Sub", scores, op("Where", op("Equal", peaks, lowest), site.number(0), peaks)))
    totals = op("Max", op("ReduceSum", powers, np.array([3])), site.number(1))  # less only if it sees no key
    mixed = op("Div", op("MatMul", powers, by_head(value, width, [0, 2, 1, 3])), totals)
    return op("Reshape", op("Transpose", mixed, perm=[0, 2, 1, 3]), np.array([0, 0, attrs.num_heads * width]))


def _attention_in_histories(site: Site, arrays: list[str]) -> str:
    """ONNX's products take whole arrays, so the histories are padded to the batch's longest."""
    histories, op = _histories(site, 3), site.op
    longest = op("ReduceMax", op("Concat", op("Sub", histories.ends, histories.starts), _ONE, axis=0))
    rows = op("Add", op("Unsqueeze", histories.starts, _ONE), count_to(site, longest))
    is_real = op("Less", rows, op("Unsqueeze", histories.ends, _ONE))
    query, key, value = (_rows_or_zeros(site, array, is_real, rows) for array in arrays)
    mixed = op("Flatten", _padded_attention(site, query, key, value, is_real), axis=2)
    return op("Gather", mixed, op("Add", op("Mul", histories.numbers, longest), _places(site, histories)))


def _attention(given: Site) -> str:
    given.check_is_float()
    site, graph = dataclasses.replace(given, dtype=computing_dtype(given.dtype)), given.graph
    query, key, value = (converted(graph, array, given.dtype, site.dtype) for array in site.inputs[:3])
    if site.attrs.use_offsets:
        return given.as_output(_attention_in_histories(site, [query, key, value]))
    is_real = None
    if site.attrs.use_mask:
        mask = graph.cast(site.inputs[3], FLOAT64)
        is_good = site.op(
            "And", site.op("GreaterOrEqual", mask, np.float64(0)), site.op("Less", mask, np.float64(np.inf))
        )
        mask = graph.refuse_if(site.op("Not", is_good), mask, "a mask must be 0 at padding and above 0 elsewhere")
        is_real = graph.cast(mask, bool)
    return given.as_output(_padded_attention(site, query, key, value, is_real))


BY_SEGMENT: dict[str, Converter] = {
    "attention": _attention,
    "history_last": _last,
    "history_numbers": lambda site: _histories(site).numbers,
    "history_positions": lambda site: _places(site, _histories(site), site.attrs.reverse),
}
for _reduce in (_Segments.sum, _Segments.mean, _Segments.max, _Segments.softmax):
    BY_SEGMENT[f"segment_{_reduce.__name__}"] = functools.partial(_reduced, _by_id, _reduce)
    BY_SEGMENT[f"history_{_reduce.__name__}"] = functools.partial(_reduced, _by_history, _reduce)
