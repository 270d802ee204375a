"""Operators on a batch of either kind, ids or a CSR matrix: pooling the rows that it names, and a penalty on them."""

from __future__ import annotations

from symrt.ops.core import attributes as attr
from symrt.ops.core import formula
from symrt.ops.core.builder import Application, Builder, Value
from symrt.ops.core.elementwise import elementwise, zero_if
from symrt.ops.core.evaluate import working_dtype
from symrt.ops.core.inference import Shapes, like_input, with_size
from symrt.ops.core.misfits import has_fractions_if
from symrt.ops.core.record import ANY, StorageRule, define
from symrt.ops.internal.grouped import group
from symrt.ops.library.lookups import (
    EMBEDDING,
    EMBEDDING_MODE,
    MODE_DOC,
    PADDING,
    embed,
    id_mode,
    positions,
    skip_padding,
)
from symrt.storage.buffers import CSR, DENSE, ROW_SPARSE
from symrt.storage.errors import MXNetError


def _check_batch(batch: Value, table: Value, padding_idx: int | None) -> None:
    height = table.shape[0]
    if batch.stype == CSR and batch.shape[1] != height:
        raise MXNetError(f"the csr batch has {batch.shape[1]} columns, but the table has {height} rows")
    if batch.stype == CSR and padding_idx is not None:
        raise MXNetError("padding_idx is for ids: a csr batch has no padding")
    if batch.stype != CSR and batch.dtype.kind == "f" and batch.shape[1:] == (height,):
        raise MXNetError(
            f"the batch is dense, with a column for each of the table's {height} rows. "
            "If it is a sparse matrix, declare it with stype='csr'; if it holds ids, cast it to an integer dtype"
        )


elementwise(
    "_share",
    "`total / count`, or 0 where `count` is 0.",
    lambda total, count: zero_if(formula.equal(count, 0), total / count),
    lambda g, total, count, y: zero_if(formula.equal(count, 0), g / count),
    lambda g, total, count, y: zero_if(formula.equal(count, 0), -g * y / count),
    inputs=("total", "count"),
    shape=like_input(0),
    internal=True,
)


def _bag_shape(shapes: Shapes) -> None:
    attrs, data = shapes.attrs, shapes.inputs[0]
    shapes.set_input(1, (attrs.input_dim, attrs.output_dim))
    if data is not None:
        if len(data) < 2:
            raise MXNetError("data needs two axes or more: the last one runs over a bag")
        shapes.set_output(0, with_size(data, -1, attrs.output_dim))


def _lower_bag(b: Builder, node: Application) -> Value:
    (data, table), attrs, dtype = node.inputs, node.attrs, node.output.dtype
    _check_batch(data, table, attrs.padding_idx)
    if data.stype == CSR:
        weights = b.cast(data, dtype)
        weights.dense_in_mxnet &= weights is data  # a cast that nobody asked for must not make the gradient dense
        totals, counts = b.apply("dot", weights, table), b.apply("sum", weights, axis=1, keepdims=True)
    else:
        rows, mask = embed(b, node, attrs.id_mode)
        if mask is None:
            return b.apply("sum" if data.shape[-1] == 0 else attrs.mode, rows, axis=-2)  # a mean of nothing is NaN
        totals, counts = (b.apply("sum", value, axis=-2) for value in (rows, mask))
    return b.apply("_share", totals, counts) if attrs.mode == "mean" else totals


define(
    "EmbeddingBag",
    "The mean or the sum of the rows of `weight` in each bag. A bag is the last axis of ids, as for Embedding, without "
    "those that equal `padding_idx`. Or it is a row of a CSR matrix, whose values weight the mean, and whose gradient "
    "for `weight` is row_sparse. An empty bag gives zeros. " + MODE_DOC.format("id_mode"),
    lower=_lower_bag,
    misfit=has_fractions_if(lambda attrs: attrs.mode == "mean"),
    **EMBEDDING
    | {
        "attrs": EMBEDDING["attrs"] | {"mode": attr.choice("mean", "sum", default="mean"), "id_mode": EMBEDDING_MODE},
        "keyword_attrs": ("padding_idx", "mode", "id_mode"),
        "shape": _bag_shape,
        "storage": [StorageRule((data, table), DENSE) for data in (DENSE, CSR) for table in (DENSE, ROW_SPARSE)],
    },
)


def _penalty_shape(shapes: Shapes) -> None:
    if shapes.attrs.ord not in (1, 2):
        raise MXNetError(f"ord must be 1 or 2, not {shapes.attrs.ord}")
    shapes.set_output(0, (1,))


def _lower_penalty(b: Builder, node: Application) -> Value:
    (table, batch), attrs, dtype = node.inputs, node.attrs, working_dtype(node.output.dtype)
    _check_batch(batch, table, attrs.padding_idx)
    mask = None
    if batch.stype != CSR:
        batch, mask = skip_padding(b, positions(b, batch, table.shape[0], attrs.mode), table, attrs.padding_idx)
    grouping = group(b, batch, table.shape[0])
    # A group may hold nothing but padding, and on a GPU nothing at all.
    mask = b.cast(mask, dtype) if mask else b.full(batch.shape[:1] if batch.stype == CSR else batch.shape, dtype, 1)
    shape = grouping.rows.shape + (1,) * (table.rank - 1)
    counts = b.apply("_segment_sum", mask, grouping.layout, grouping.owners, grouping.slots, shape=shape)
    rows = b.cast(b.apply("_used_rows", table, batch, grouping.rows), dtype)
    return b.apply("sum", b.apply("square" if attrs.ord == 2 else "abs", b.apply("_masked", rows, counts)))


define(
    "_sparse_row_penalty",
    "The sum of the squares or, with `ord=1`, of the absolute values in the rows of `table` that `batch` uses. Each "
    "row counts once. The batch is a CSR matrix, whose stored columns name rows, or ids, of which those that equal "
    "`padding_idx` name none. The gradient is row_sparse. " + MODE_DOC.format("mode"),
    inputs=("table", "batch"),
    attrs={"ord": attr.integer(2), **PADDING, "mode": id_mode()},
    keyword_attrs=("mode",),
    shape=_penalty_shape,
    dtype=like_input(0),
    storage=[StorageRule((stype, ANY), DENSE) for stype in (DENSE, ROW_SPARSE)],
    lower=_lower_penalty,
)
