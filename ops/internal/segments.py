"""Work on arrays that have a row for each entry of a sparse pattern, such as a graph's edges.

Every operator here starts with `starts` and `index`. Segment s has the places `starts[s]:starts[s + 1]` of `index`.
The segments are a CSR matrix's rows, and `index` its columns; or they are `ordered`, and `index` says which entry is at
each place. The length of an array is known apart from that of `index`, so each kernel checks that the two agree.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from symrt.ops.core import attributes as attr
from symrt.ops.core import formula as f
from symrt.ops.core.attributes import Attrs
from symrt.ops.core.builder import Application, Builder, Value
from symrt.ops.core.inference import Dtypes, Shapes, fixed_dtype, from_inputs, like_input, shape_attribute
from symrt.ops.core.kernel import Call
from symrt.ops.core.record import StorageRule, define, no_gradient
from symrt.storage.buffers import CSR, DENSE, Pattern
from symrt.storage.device import Array, Device
from symrt.storage.dtypes import FLOAT64, INT64
from symrt.storage.entry_order import check_entry_order
from symrt.storage.errors import MXNetError


class Sorted(NamedTuple):
    """Entries in the order of their keys: where each key's start, each one's number, and the row that it came from."""

    starts: Value
    order: Value
    owners: Value


def sort_by_key(builder: Builder, size: int, keys: Value, *indptr: Value) -> Sorted:
    return Sorted(*builder.apply_all("_sort_by_key", keys, *indptr, size=size))


def check_length(entries: int, length: int) -> None:
    if entries != length:
        raise MXNetError(f"the csr array stores {entries:,} entries, but the values that go with it are {length:,}")


def _count(call: Call) -> None:
    call.sizes[call.attrs.count] = len(call.inputs[0].values)


define(
    "_count_entries",
    "Sets `count` to the number of entries that a CSR matrix stores. The output is empty.",
    internal=True,
    attrs={"count": attr.opaque()},
    shape=from_inputs(lambda *_: (0,)),
    dtype=fixed_dtype(INT64),
    storage=[StorageRule((CSR,), DENSE)],
    prepare=lambda call: functools.partial(_count, call),
    gradient=no_gradient,
    counts=True,
    observes=True,
)


def _check_order(call: Call) -> None:
    check_entry_order(call.inputs[0].pattern.indices)


define(
    "_check_entry_order",
    "Raises if a CSR matrix stores its entries in another order than the user's. The output is empty.",
    internal=True,
    shape=from_inputs(lambda *_: (0,)),
    dtype=fixed_dtype(INT64),
    storage=[StorageRule((CSR,), DENSE)],
    prepare=lambda call: functools.partial(_check_order, call),
    gradient=no_gradient,
    observes=True,
)


def _same_entries(xp: Any, attrs: Attrs, values: Array) -> Array:
    lengths = len(values), attrs.shape[0]
    check_length(*lengths[:: -1 if attrs.is_stored else 1])
    return values


define(
    "_same_entries",
    "A copy of a vector whose length has another symbol. If `is_stored`, that of the copy is a matrix's own.",
    internal=True,
    attrs={"shape": attr.opaque(), "is_stored": attr.flag()},
    shape=shape_attribute,
    reference=_same_entries,
)


def _segment_numbers(device: Device, starts: Array, index: Array, length: int) -> Array:
    check_length(len(index), length)
    return Pattern(starts, index).entry_rows(device)


def _sort(xp: Any, attrs: Attrs, keys: Array, *indptr: Array, device: Device) -> tuple[Array, ...]:
    order = xp.argsort(keys, kind="stable")
    owners = Pattern(indptr[0], keys).entry_rows(device)[order] if indptr else order
    return xp.searchsorted(keys[order], xp.arange(attrs.size + 1)), order, owners


def _sorted_shape(shapes: Shapes) -> None:
    shapes.outputs[:] = [(shapes.attrs.size + 1,), shapes.inputs[0], shapes.inputs[0]]


def _sorted_dtype(dtypes: Dtypes) -> None:
    dtypes.outputs[:] = [INT64] * 3


define(
    "_sort_by_key",
    "A stable sort of keys below `size`: ids or, with `indptr`, a CSR matrix's columns. See `Sorted`.",
    internal=True,
    variadic="num_args",
    outputs=Sorted._fields,
    attrs={"num_args": attr.integer(), "size": attr.opaque()},
    shape=_sorted_shape,
    dtype=_sorted_dtype,
    reference=_sort,
    needs=("device",),
    gradient=no_gradient,
)


def _define(name: str, doc: str, inputs: tuple[str, ...], shape: Callable[..., Any], **fields: Any) -> None:
    fields |= {"shape": from_inputs(shape), "dtype": like_input(2), "needs": ("device",)}
    define(name, doc, internal=True, inputs=("starts", "index", *inputs), **fields)


_ORDERED = {"ordered": attr.flag()}


def _take(xp: Any, attrs: Attrs, starts: Array, index: Array, data: Array, device: Device) -> Array:
    segments = _segment_numbers(device, starts, index, attrs.length)
    if attrs.ordered:
        return data[segments[xp.argsort(index)]]
    return data[index if attrs.by_column else segments]


def _take_gradient(builder: Builder, node: Application, i: int) -> Value | None:
    (starts, index, data), ordered = node.inputs, node.attrs.ordered
    if i < 2:
        return None
    if node.attrs.by_column:
        (starts, index, _), ordered = sort_by_key(builder, data.shape[0], index, starts), True
    return builder.apply("_reduce_segments", starts, index, node.grad, ordered=ordered)


_define(
    "_take_for_entries",
    "For each of `length` entries, the row of `data` for its segment or, `by_column`, for its column.",
    ("data",),
    lambda attrs, starts, index, data: (attrs.length, *data[1:]),
    attrs={"length": attr.opaque(), "by_column": attr.flag(), **_ORDERED},
    reference=_take,
    gradient=_take_gradient,
    reads_rows=lambda node: 2 if node.attrs.by_column else None,
)


def _totals(xp: Any, count: int, segments: Array, terms: Array) -> Array:
    sums = xp.zeros((count, math.prod(terms.shape[1:])), FLOAT64)
    xp.add.at(sums, segments, terms.reshape(len(terms), sums.shape[1]).astype(FLOAT64))
    return sums.reshape(count, *terms.shape[1:])


def _peaks(xp: Any, count: int, segments: Array, terms: Array) -> Array:
    peaks = xp.full((count, *terms.shape[1:]), -math.inf, terms.dtype)
    xp.maximum.at(peaks, segments, terms)
    return peaks


def _segment_of_each(xp: Any, attrs: Attrs, starts: Array, index: Array, length: int, device: Device) -> Array:
    segments = _segment_numbers(device, starts, index, length)
    return segments[xp.argsort(index)] if attrs.ordered else segments


def _reduce(xp: Any, attrs: Attrs, starts: Array, index: Array, data: Array, device: Device) -> Array:
    segments, count = _segment_of_each(xp, attrs, starts, index, len(data), device), len(starts) - 1
    if not attrs.largest:
        return _totals(xp, count, segments, data)
    is_empty = (starts[1:] == starts[:-1]).reshape(count, *[1] * (data.ndim - 1))
    return xp.where(is_empty, data.dtype.type(0), _peaks(xp, count, segments, data))


def _reduce_gradient(builder: Builder, node: Application, i: int) -> Value | None:
    (starts, index, data), ordered = node.inputs, node.attrs.ordered
    if i < 2:
        return None

    def spread(rows: Value) -> Value:
        return builder.apply("_take_for_entries", starts, index, rows, length=data.shape[0], ordered=ordered)

    if not node.attrs.largest:
        return spread(node.grad)
    is_peak = builder.map(lambda x, peak: f.indicator(f.equal(x, peak)), data, spread(node.output))
    ties = builder.apply("_reduce_segments", starts, index, is_peak, ordered=ordered)
    shares = builder.map(lambda g, count: g / f.maximum(count, 1), node.grad, ties)
    return builder.map(lambda chosen, share: f.where(chosen > 0, share, 0), is_peak, spread(shares))


_define(
    "_reduce_segments",
    "The sum of each segment's rows of `data`, or their `largest`. An empty segment gives 0.",
    ("data",),
    lambda _, starts, index, data: (starts[0] - 1, *data[1:]),
    attrs={"largest": attr.flag(), **_ORDERED},
    reference=_reduce,
    gradient=_reduce_gradient,
)


def _softmax(xp: Any, attrs: Attrs, starts: Array, index: Array, scores: Array, device: Device) -> Array:
    segments, count = _segment_of_each(xp, attrs, starts, index, len(scores), device), len(starts) - 1
    powers = xp.exp(scores - _peaks(xp, count, segments, scores)[segments])
    return powers / _totals(xp, count, segments, powers)[segments]


def _softmax_backward(
    xp: Any, attrs: Attrs, starts: Array, index: Array, grad: Array, out: Array, device: Device
) -> Array:
    segments = _segment_of_each(xp, attrs, starts, index, len(grad), device)
    return out * (grad - _totals(xp, len(starts) - 1, segments, grad * out)[segments])


def _softmax_gradient(builder: Builder, node: Application, i: int) -> Value | None:
    inputs = *node.inputs[:2], node.grad, node.output
    return builder.apply("_softmax_segments_backward", *inputs, ordered=node.attrs.ordered) if i == 2 else None


_define(
    "_softmax_segments",
    "The softmax over each segment's rows of `scores`, column by column.",
    ("scores",),
    lambda _, starts, index, scores: scores,
    attrs=_ORDERED,
    reference=_softmax,
    gradient=_softmax_gradient,
)
_define(
    "_softmax_segments_backward",
    "The gradient of `_softmax_segments`, from its output.",
    ("grad", "output"),
    lambda _, starts, index, grad, output: output,
    attrs=_ORDERED,
    reference=_softmax_backward,
)


def _products(xp: Any, attrs: Attrs, starts: Array, index: Array, lhs: Array, rhs: Array, device: Device) -> Array:
    return (lhs[_segment_numbers(device, starts, index, attrs.length)] * rhs[index]).sum(axis=2)


def _sum_by_column(builder: Builder, starts: Value, columns: Value, weights: Value, rows: Value, size: int) -> Value:
    by_column = sort_by_key(builder, size, columns, starts)
    return builder.apply("_weighted_sums", by_column.starts, by_column.owners, weights, rows, by_column.order)


def _products_gradient(builder: Builder, node: Application, i: int) -> Value | None:
    starts, columns, lhs, rhs = node.inputs
    if i == 2:
        return builder.apply("_weighted_sums", starts, columns, node.grad, rhs)
    return _sum_by_column(builder, starts, columns, node.grad, lhs, rhs.shape[0]) if i == 3 else None


_define(
    "_entry_products",
    "For each of `length` entries and each head, the dot product of its row of `lhs` and its column's row of `rhs`. "
    "Both are (rows, heads, width).",
    ("lhs", "rhs"),
    lambda attrs, starts, index, lhs, rhs: (attrs.length, lhs[1]),
    attrs={"length": attr.opaque()},
    reference=_products,
    gradient=_products_gradient,
    reads_rows=lambda node: 3,
)


def _weighted_sums(
    xp: Any, attrs: Attrs, starts: Array, index: Array, weights: Array, table: Array, *order: Array, device: Device
) -> Array:
    segments = _segment_numbers(device, starts, index, len(weights))
    weights = weights[order[0]] if order else weights
    return _totals(xp, len(starts) - 1, segments, table[index] * weights[:, :, None])


def _weighted_sums_gradient(builder: Builder, node: Application, i: int) -> Value | None:
    starts, columns, weights, table = node.inputs
    if i == 2:
        return builder.apply("_entry_products", starts, columns, node.grad, table, length=weights.shape[0])
    return _sum_by_column(builder, starts, columns, weights, node.grad, table.shape[0]) if i == 3 else None


define(
    "_weighted_sums",
    "For each segment and each head, a weighted sum of the rows of a table that `index` names. The inputs are "
    "`starts`, `index`, weights of (entries, heads), a table of (rows, heads, width), and perhaps each place's entry.",
    internal=True,
    variadic="num_args",
    attrs={"num_args": attr.integer()},
    shape=from_inputs(lambda _, starts, index, weights, table, *order: (starts[0] - 1, *table[1:])),
    dtype=like_input(2),
    reference=_weighted_sums,
    needs=("device",),
    gradient=_weighted_sums_gradient,
    reads_rows=lambda node: 3,
)
