"""Bags of rows that are summed as they are read. The rewrites `pool_bags` and `batch_lookups` create them."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from symrt.ops.core import attributes as attr
from symrt.ops.core.attributes import Attrs
from symrt.ops.core.builder import Application
from symrt.ops.core.evaluate import working_dtype
from symrt.ops.core.inference import dtype_attribute, like_input, shape_attribute
from symrt.ops.core.kernel import Call
from symrt.ops.core.record import ANY, StorageRule, define
from symrt.ops.internal.csr import csr_times, stretches
from symrt.ops.internal.grouped import weighted
from symrt.storage.buffers import DENSE, read_rows
from symrt.storage.device import Array

BAGS = "bags"  # the inputs are a table, positions whose last axis runs over a bag, and perhaps a weight for each
PRODUCT = "product"  # they are those of `_csr_dot`
ARRAY = "array"  # the one input is copied


class Part(NamedTuple):
    """What fills some neighbouring columns of a `_pool_rows`."""

    kind: str
    inputs: int
    width: int
    is_masked: bool = False  # an entry whose weight is 0 is left out


def placed_parts(call: Call | Application) -> Iterator[tuple[Part, Sequence[Any], int]]:
    """Each part, with its inputs and its first column."""
    first = column = 0
    for part in call.attrs.parts:
        yield part, call.inputs[first : first + part.inputs], column
        first, column = first + part.inputs, column + part.width


def _sum_bags(part: Part, table: Any, ids: Any, weights: Any = None) -> Array:
    xp, dtype, count, length = table.device.xp, working_dtype(table.dtype), math.prod(ids.shape[:-1]), ids.shape[-1]
    sums = xp.empty((count, part.width), dtype)
    for some in stretches(count, length * part.width):
        entries = slice(some.start * length, some.stop * length)
        rows = read_rows(table, ids.flat[entries]).astype(dtype, copy=False)
        if weights is not None:
            rows = weighted(xp, rows, weights.flat[entries], part.is_masked)
        bags = rows.reshape(len(sums[some]), length, part.width)
        sums[some] = bags[:, 0] if length == 1 else bags.sum(1)
    return sums


def _pool_rows(call: Call) -> None:
    (out,) = call.outputs
    for part, inputs, column in placed_parts(call):
        if part.kind == BAGS:
            values = _sum_bags(part, *inputs)
        else:
            values = csr_times(*inputs) if part.kind == PRODUCT else inputs[0].array
        out.array[..., column : column + part.width] = values.reshape(*out.shape[:-1], part.width)


define(
    "_pool_rows",
    "An array whose last axis is filled by `parts`, side by side. The inputs are those of each `Part` in turn.",
    internal=True,
    variadic="num_args",
    attrs={"num_args": attr.integer(), "parts": attr.opaque(), "shape": attr.opaque(), "dtype": attr.element_type()},
    shape=shape_attribute,
    dtype=dtype_attribute,
    storage=[StorageRule(ANY, DENSE)],
    prepare=lambda call: functools.partial(_pool_rows, call),
)


def _bags_of(xp: Any, attrs: Attrs, owners: Array) -> Array:
    length, inner = max(int(attrs.length), 1), max(int(attrs.inner), 1)
    return owners // (length * inner) * inner + owners % inner


define(
    "_bags_of",
    "For the numbers of entries of the shape (outer, `length`, `inner`): those of their bags, in (outer, `inner`).",
    internal=True,
    inputs=("owners",),
    attrs={"length": attr.opaque(), "inner": attr.opaque()},
    dtype=like_input(0),
    reference=_bags_of,
)
