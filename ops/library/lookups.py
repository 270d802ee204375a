"""Looking up rows by id. Ids are checked and made integers once, so forward and backward agree on what each means."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from symrt.ops.core import attributes as attr
from symrt.ops.core import formula
from symrt.ops.core.attributes import Attribute, Attrs
from symrt.ops.core.builder import Application, Builder, Value
from symrt.ops.core.elementwise import elementwise, zero_if
from symrt.ops.core.inference import (
    Dtypes,
    Shapes,
    fixed_dtype,
    from_inputs,
    like_input,
    normalize_axis,
    split_at,
    with_size,
)
from symrt.ops.core.kernel import Call
from symrt.ops.core.record import ANY, StorageRule, define, every_input, no_gradient
from symrt.ops.internal.grouped import scatter_rows
from symrt.storage.buffers import CSR, DENSE, ROW_SPARSE, read_rows
from symrt.storage.device import Array
from symrt.storage.dtypes import FLOAT32, FLOAT64, INT64
from symrt.storage.errors import MXNetError, MXNetIndexError
from symrt.storage.exact import counts_below

_LARGEST = 2**63 - 1
MODES = ("clip", "wrap", "raise", "signed", "truncate")  # in the order of their codes in the kernels
MODE_DOC = (
    "An id that is out of range, or is not a whole number, raises. `{}` may be 'clip' or 'wrap' instead, which also "
    "drop fractions, or 'truncate', which does only that."
)


def id_mode(unwritten: Callable[[Attrs, Sequence[str | None]], str] = lambda *_: "clip", *others: str) -> Attribute:
    """The attribute that says what a bad id means. MXNet does not raise, so a file that names no mode does not."""
    return replace(attr.choice("raise", "clip", "wrap", "truncate", *others, default="raise"), unwritten=unwritten)


def out_of_range(value: object, size: int) -> MXNetIndexError:
    return MXNetIndexError(f"the index {value} is out of range for a size of {size}")


def refused_from(dtype: np.dtype, mode: str = "raise", size: int = 0) -> int:
    """Where float ids start to be refused, because arithmetic in their dtype may have rounded them.

    A table that spans int64 is read by hashes, on which nobody does arithmetic.
    """
    return _LARGEST if mode == "truncate" or dtype.kind != "f" or size > 2**62 else counts_below(dtype)


def _truncated(xp: Any, ids: Array) -> Array:
    """Ids as int64. Those that it cannot hold become its limits, and NaN the lower one."""
    if ids.dtype.kind != "f":
        return (xp.minimum(ids, _LARGEST) if ids.dtype == np.uint64 else ids).astype(INT64)
    ids = ids.astype(FLOAT64)
    inside = xp.where(abs(ids) < 2.0**63, ids, 0).astype(INT64)
    return xp.where(ids >= 2.0**63, _LARGEST, xp.where(ids > -(2.0**63), inside, -_LARGEST))


def whole_ids(xp: Any, given: Array, size: int = 0) -> Array:
    """Ids as int64. It raises for a fraction, and for a float that may have been rounded already."""
    ids = _truncated(xp, given)
    if given.dtype.kind != "f":
        return ids
    if bool((bad := (ids != given) | (abs(ids) >= refused_from(given.dtype, size=size))).any()):
        if not (value := given[bad][0].item()).is_integer():
            raise MXNetIndexError(f"the index {value} is not a whole number")
        raise MXNetIndexError(f"the index {value:.0f} is too large to be exact in {given.dtype}; keep ids as int64")
    return ids


def _positions(xp: Any, attrs: Attrs, given: Array) -> Array:
    size, mode = attrs.size, attrs.mode
    ids = whole_ids(xp, given, size) if mode in ("raise", "signed") else _truncated(xp, given)
    if mode == "clip":
        return xp.clip(ids, 0, size - 1)
    if mode != "wrap":
        bad = (ids >= size) | (ids < (-size if mode == "signed" else 0))
        if bool(bad.any()):
            raise out_of_range(given[bad][0].item(), size)
    return ids % max(size, 1)


define(
    "_positions",
    "Ids as int64 positions below `size`. For the modes see `take`; 'signed' is 'raise', but counts negative ids from "
    "the end. Where fractions are dropped, NaN is far below zero.",
    internal=True,
    attrs={"size": attr.opaque(), "mode": attr.choice(*MODES)},
    dtype=fixed_dtype(INT64),
    reference=_positions,
    gradient=no_gradient,
    rowwise=every_input,
)


def positions(builder: Builder, ids: Value, size: int, mode: str) -> Value:
    if size == 0 and 0 not in ids.shape:
        raise MXNetError("cannot index an axis of size 0")
    return builder.apply("_positions", ids, size=size, mode=mode)


def _skip_padding(xp: Any, attrs: Attrs, ids: Array) -> tuple[Array, Array]:
    is_real, flat = ids != attrs.padding, ids.reshape(-1)
    first = flat[is_real.reshape(-1).argmax(keepdims=True)] if flat.size else 0
    return xp.where(is_real, ids, first), is_real


def _padding_dtype(dtypes: Dtypes) -> None:
    dtypes.outputs[:] = [INT64, dtypes.attrs.dtype]


define(
    "_skip_padding",
    "Positions in which the first real one stands for each that is `padding`, and a mask that is 0 at those. So the "
    "padding row is neither read nor stored in a gradient, unless the batch has nothing else.",
    internal=True,
    outputs=("positions", "mask"),
    attrs={"padding": attr.opaque(), "dtype": attr.element_type()},
    dtype=_padding_dtype,
    reference=_skip_padding,
    gradient=no_gradient,
)
elementwise(
    "_masked",
    "`data`, with zeros where a `mask` that broadcasts to it is 0.",
    lambda x, mask: zero_if(formula.equal(mask, 0), x),
    lambda g, x, mask, y: zero_if(formula.equal(mask, 0), g),
    None,
    inputs=("data", "mask"),
    shape=like_input(0),
    internal=True,
)


def skip_padding(builder: Builder, ids: Value, table: Value, padding_idx: int | None) -> tuple[Value, Value | None]:
    """The positions to look up and, if there is padding, the mask for what they give."""
    if padding_idx is None:
        return ids, None
    if padding_idx >= table.shape[0]:
        raise MXNetError(f"padding_idx is {padding_idx}, but the table has {table.shape[0]} rows")
    ids, mask = builder.apply_all("_skip_padding", ids, padding=padding_idx, dtype=table.dtype)
    return ids, builder.reshape(mask, ids.shape + (1,))


def _take_rows(call: Call) -> None:
    table, ids = call.inputs
    call.outputs[0].flat[...] = read_rows(table, ids.flat).reshape(-1)


def _take_csr_rows(call: Call) -> None:
    (table, ids), (out,), xp = call.inputs, call.outputs, call.device.xp
    starts = table.pattern.indptr[ids.flat]
    indptr = xp.concatenate([xp.zeros(1, INT64), xp.cumsum(table.pattern.indptr[ids.flat + 1] - starts)])
    entries = xp.arange(int(indptr[-1]))
    entries += (starts - indptr[:-1])[xp.searchsorted(indptr, entries, side="right") - 1]
    out.set_parts(indptr, table.pattern.indices[entries], table.values[entries])


def _gradient_stype(sparse_grad: bool) -> str:
    return ROW_SPARSE if sparse_grad else DENSE


def _take_rows_gradient(builder: Builder, node: Application, i: int) -> Value | None:
    table, ids = node.inputs
    return None if i else scatter_rows(builder, ids, node.grad, table.shape, _gradient_stype(node.attrs.sparse_grad))


define(
    "_take_rows",
    "The rows of a table at checked positions.",
    internal=True,
    inputs=("table", "positions"),
    attrs={"sparse_grad": attr.flag()},
    shape=from_inputs(lambda _, table, ids: ids + table[1:]),
    dtype=like_input(0),
    storage=[StorageRule((CSR, DENSE), CSR, _take_csr_rows), StorageRule((ANY, DENSE), DENSE, _take_rows)],
    gradient=_take_rows_gradient,
    reads_rows=lambda node: 0 if node.inputs[0].stype != CSR else None,
)


def _lower_take(builder: Builder, node: Application) -> Value:
    (data, ids), attrs = node.inputs, node.attrs
    axis = normalize_axis(attrs.axis, data.rank)
    ids = positions(builder, ids, data.shape[axis], attrs.mode)
    if axis == 0:
        return builder.apply("_take_rows", data, ids, sparse_grad=attrs.sparse_grad)
    if attrs.sparse_grad:
        raise MXNetError("sparse_grad needs axis=0: a row_sparse gradient is sparse in its first axis")
    if data.stype == CSR:
        return builder.apply("_take_columns", data, ids)
    data, ids = builder.reshape(data, split_at(data.shape, axis)), builder.reshape(ids, (1, math.prod(ids.shape), 1))
    return builder.apply("_take_along", data, ids)


define(
    "take",
    "The slices of `a` at `indices` along an axis. With `sparse_grad` the gradient is row_sparse. "
    + MODE_DOC.format("mode"),
    inputs=("a", "indices"),
    attrs={
        "axis": attr.integer(0),
        "mode": id_mode(lambda attrs, _: "truncate" if attrs.sparse_grad else "clip"),
        "sparse_grad": attr.flag(),
    },
    shape=from_inputs(lambda attrs, data, ids: with_size(data, attrs.axis, *ids)),
    dtype=like_input(0),
    storage=[
        StorageRule(
            (CSR, DENSE),
            CSR,
            when=lambda attrs, shapes: attrs.axis == 0 and len(shapes[1] or (1,)) == 1,
            note="axis=0, and indices is a vector",
        ),
        StorageRule(
            (CSR, DENSE),
            CSR,
            when=lambda attrs, shapes: attrs.axis in (1, -1) and len(shapes[1] or (1,)) == 1,
            note="axis=1, and indices is a vector",
            dense_in_mxnet=True,
        ),
        StorageRule((ROW_SPARSE, DENSE), DENSE, when=lambda attrs, _: attrs.axis == 0, note="axis=0"),
    ],
    lower=_lower_take,
)


def _embedding_shape(shapes: Shapes) -> None:
    attrs, ids = shapes.attrs, shapes.inputs[0]
    shapes.set_input(1, (attrs.input_dim, attrs.output_dim))
    if ids is not None:
        shapes.set_output(0, ids + (attrs.output_dim,))
    if (out := shapes.outputs[0]) is not None and len(out) > 1:
        shapes.set_input(0, out[:-1])


def _embedding_dtype(dtypes: Dtypes) -> None:
    if dtypes.unify([1]) is None and (dtypes.inputs[0] is not None or dtypes.attrs.dtype != FLOAT32):
        dtypes.set_input(1, dtypes.attrs.dtype)


def embed(builder: Builder, node: Application, mode: str, sparse_grad: bool = False) -> tuple[Value, Value | None]:
    """The rows for a node's ids, and the mask of those that are not padding, if any may be."""
    ids, table = node.inputs
    sparse_grad = sparse_grad or node.attrs.sparse_grad
    ids, mask = skip_padding(builder, positions(builder, ids, table.shape[0], mode), table, node.attrs.padding_idx)
    rows = builder.apply("_take_rows", table, ids, sparse_grad=sparse_grad)
    return builder.apply("_masked", rows, mask) if mask else rows, mask


_LOOKUP_ATTRS = {
    "input_dim": attr.integer(minimum=1),
    "output_dim": attr.integer(minimum=1),
    "dtype": attr.element_type("float32"),
    "sparse_grad": attr.flag(),
}
EMBEDDING_MODE = id_mode(lambda attrs, stypes: "truncate" if attrs.sparse_grad or stypes[1] == ROW_SPARSE else "clip")
PADDING = {"padding_idx": attr.integer(None, minimum=0)}
EMBEDDING: dict[str, Any] = {
    "inputs": ("data", "weight"),
    "attrs": _LOOKUP_ATTRS | PADDING | {"mode": EMBEDDING_MODE},
    "keyword_attrs": ("padding_idx", "mode"),
    "shape": _embedding_shape,
    "dtype": _embedding_dtype,
    "storage": [StorageRule((DENSE, ROW_SPARSE), DENSE)],
}

define(
    "Embedding",
    "The row of `weight` for each id. With `sparse_grad` the gradient is row_sparse. The row `padding_idx` reads as "
    "zeros, gets no gradient, and is left alone by a Module's updates. " + MODE_DOC.format("mode"),
    lower=lambda builder, node: embed(builder, node, node.attrs.mode)[0],
    **EMBEDDING,
)
define(
    "_contrib_SparseEmbedding",
    "Embedding, with a row_sparse gradient. It is summed in a fixed order, whatever `deterministic` says.",
    lower=lambda builder, node: embed(builder, node, node.attrs.mode, sparse_grad=True)[0],
    **EMBEDDING
    | {"attrs": _LOOKUP_ATTRS | {"deterministic": attr.flag(), **PADDING, "mode": id_mode(lambda *_: "truncate")}},
)
