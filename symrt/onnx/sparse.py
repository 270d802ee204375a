"""Converters of the operators that take sparse arrays, which are mostly lookups and products."""

from __future__ import annotations

import dataclasses
import functools
import math
from typing import Any

import numpy as np

from symrt.onnx.checks import positions
from symrt.onnx.primitives import computing_dtype, converted
from symrt.onnx.values import Converter, CsrArrays, Inexpressible, Site, StoredRows, computed
from symrt.ops.library.constants import evaluate_sizes

_ONE, _END = np.array([1]), np.array([2**62])


def _rows_at(site: Site, table: str | StoredRows, ids: str, axis: int = 0) -> str:
    """In the output's dtype."""
    if isinstance(table, StoredRows):
        places = site.graph.look_up(ids, table.ids, range(len(table.ids)), len(table.ids))
        return site.as_output(site.op("Gather", table.data, places))
    return site.as_output(site.op("Gather", table, ids, axis=axis))


def _look_up(site: Site, table: int, ids: int, mode: str, axis: int = 0) -> tuple[str, str]:
    """The rows, and their positions."""
    array = site.inputs[table]
    if (
        isinstance(array, CsrArrays)
        or not isinstance(site.inputs[ids], str)
        or (isinstance(array, StoredRows) and axis)
    ):
        raise Inexpressible("only dense ids and a dense or row_sparse table can be exported")
    places = positions(site, ids, site.size(table, axis), mode)
    return _rows_at(site, array, places, axis), places


def _masked_rows(site: Site, mode: str) -> tuple[str, str]:
    """The rows for an Embedding's ids, and 1 for each that is not padding."""
    rows, ids = _look_up(site, 1, 0, mode)
    padding = -1 if site.attrs.padding_idx is None else site.attrs.padding_idx
    is_padding = site.op("Equal", site.op("Unsqueeze", ids, -_ONE), np.int64(padding))
    rows = rows if site.attrs.padding_idx is None else site.op("Where", is_padding, site.number(0), rows)
    return rows, site.as_output(site.op("Not", is_padding))


def _on_picked_rows(converter: Converter) -> Converter:
    """Like `computed`, but the table is not cast whole."""

    def convert(site: Site) -> str:
        dtype = computing_dtype(site.dtype)
        return converted(site.graph, converter(dataclasses.replace(site, dtype=dtype)), dtype, site.dtype)

    return convert


def _bag(site: Site) -> str:
    data, table = site.inputs
    if isinstance(data, CsrArrays):
        data = data._replace(data=site.as_output(site.graph.cast(data.data, site.dtypes[1])))
        totals, counts = _csr_product(site, data, table, site.output_shapes[0]), _row_sums(site, data)
    else:
        parts = _masked_rows(site, site.attrs.id_mode)
        totals, counts = (site.op("ReduceSum", part, np.array([-2]), keepdims=0) for part in parts)
    if site.attrs.mode == "sum":
        return totals
    site.check_is_float()
    is_empty = site.op("Equal", counts, site.number(0))
    means = site.op("Div", totals, site.op("Where", is_empty, site.number(1), counts))
    return site.op("Where", is_empty, site.number(0), means)


def _row_of_each_entry(site: Site, matrix: CsrArrays) -> str:
    """A running sum over marks at the places where rows end."""
    ends = site.op("Slice", matrix.indptr, _ONE, _END)
    zeros = site.op("Expand", np.int64(0), site.op("Add", site.op("Shape", matrix.data), _ONE))
    marks = site.op("ScatterElements", zeros, ends, site.op("Expand", _ONE, site.op("Shape", ends)), reduction="add")
    return site.op("Slice", site.op("CumSum", marks, np.int64(0)), np.array([0]), np.array([-1]))


def _summed_by_row(site: Site, rows: str, terms: str, shape: Any) -> str:
    """ScatterND would be shorter, but onnxruntime's threads race in it where an index repeats."""
    targets = site.op("Expand", site.op("Unsqueeze", rows, _ONE), site.op("Shape", terms))
    return site.op("ScatterElements", site.filled(0, site.sizes(shape)), targets, terms, axis=0, reduction="add")


def _csr_product(site: Site, matrix: CsrArrays, table: Any, shape: Any, transposed: bool = False) -> str:
    rows, columns = _row_of_each_entry(site, matrix), matrix.indices
    rows, columns = (columns, rows) if transposed else (rows, columns)
    looked_up = site.reshaped(_rows_at(site, table, columns), (None, shape[1]))
    return _summed_by_row(site, rows, site.op("Mul", looked_up, site.op("Unsqueeze", matrix.data, _ONE)), shape)


def _dot(site: Site) -> str:
    (a, b), (a_shape, b_shape), attrs = site.inputs, site.shapes, site.attrs
    if (
        isinstance(a, StoredRows)
        or isinstance(b, CsrArrays)
        or (isinstance(b, StoredRows) and (attrs.transpose_b or isinstance(a, str)))
    ):
        raise Inexpressible("of the sparse products, only CSR times dense and CSR times row_sparse can be exported")
    if max(len(a_shape), len(b_shape)) > 2 and (len(b_shape) > 2 or attrs.transpose_a or isinstance(a, CsrArrays)):
        raise Inexpressible("only its first input may have more than two axes, and then must not be transposed")
    b = site.op("Transpose", b) if attrs.transpose_b else b
    if isinstance(a, CsrArrays):
        return site.reshaped(_csr_product(site, a, b, (*site.output_shapes[0], 1)[:2], attrs.transpose_a))
    return site.reshaped(site.op("MatMul", site.op("Transpose", a) if attrs.transpose_a else a, b))


def _matmul(site: Site) -> str:
    site = site.with_masks_converted()
    if all(isinstance(x, str) for x in site.inputs):
        product = site.op("MatMul", *site.inputs)
        return site.reshaped(product) if site.output_shapes[0] == (1,) else product
    return _dot(dataclasses.replace(site, attrs=site.attrs.replace(transpose_a=False, transpose_b=False)))


def _from_sizes(site: Site) -> str:
    """Only the inputs' shapes count, so they may be sparse."""

    def vector(size: int | str) -> Any:
        return np.array([size]) if isinstance(size, int) else size

    def multiply(left: int | str, right: int | str) -> str:
        return site.op("Mul", vector(left), vector(right))

    def divide(size: int | str, by: int | str) -> str:
        """ONNX's Div rounds towards zero, and its Mod has the divisor's sign."""
        is_empty = site.graph.cast(site.op("Equal", vector(by), _ONE - 1), np.int64)
        by = site.op("Add", vector(by), is_empty)
        quotient = site.op("Div", site.op("Sub", vector(size), site.op("Mod", vector(size), by)), by)
        return multiply(quotient, site.op("Sub", _ONE, is_empty))

    def size_of(number: int, axis: int | None) -> int | str:
        shape = site.shapes[number]
        if axis is None:
            return functools.reduce(multiply, [size_of(number, axis) for axis in range(len(shape))])
        is_dense = isinstance(site.inputs[number], str)
        return site.size(number, axis % len(shape)) if is_dense else site.sizes([shape[axis]])

    arithmetic = {
        "+": lambda left, right: site.op("Add", vector(left), vector(right)),
        "-": lambda left, right: site.op("Sub", vector(left), vector(right)),
        "*": multiply,
        "//": divide,
    }
    shape, (value,) = (evaluate_sizes(text, size_of, arithmetic) for text in (site.attrs.shape, site.attrs.value))
    value = site.as_output(site.op("Identity", vector(value)))
    return site.op("Expand", value, site.op("Concat", *map(vector, shape), axis=0))


def _fully_connected(site: Site) -> str:
    x, weight, *bias = site.inputs
    if isinstance(x, StoredRows) or not all(isinstance(array, str) for array in (weight, *bias)):
        raise Inexpressible("only dense weights and a dense or CSR input can be exported")
    weight = site.op("Transpose", weight)
    if isinstance(x, CsrArrays):
        product = _csr_product(site, x, weight, site.output_shapes[0])
    else:
        product = site.op("MatMul", site.op("Flatten", x) if site.attrs.flatten else x, weight)
    return site.op("Add", product, site.op("Reshape", bias[0], np.array([-1]))) if bias else product


def _row_sums(site: Site, matrix: CsrArrays) -> str:
    terms = site.op("Unsqueeze", matrix.data, _ONE)
    return _summed_by_row(site, _row_of_each_entry(site, matrix), terms, (site.shapes[0][0], 1))


row_sums = computed(lambda site: site.reshaped(_row_sums(site, site.inputs[0])))


def without_repeats(site: Site) -> CsrArrays:
    """The first input, where each column that a row repeats has the sum in its first entry, and 0 in the others.

    Finding them takes a sort, which is given no entries if the columns of every row ascend.
    """
    matrix, graph, dtype = site.inputs[0], site.graph, computing_dtype(site.dtypes[0])
    rows, count = _row_of_each_entry(site, matrix), site.op("Size", matrix.data)

    def with_the_next(kind: str, vector: str) -> str:
        return site.op(kind, site.op("Slice", vector, _ONE - 1, -_ONE), site.op("Slice", vector, _ONE, _END))

    is_unsorted = site.op("And", with_the_next("Equal", rows), with_the_next("GreaterOrEqual", matrix.indices))
    must_sort = graph.cast(graph.cast(site.op("ReduceSum", graph.cast(is_unsorted, np.int64)), bool), np.int64)
    searched = site.op("Mul", must_sort, count)
    rows, columns = (site.op("Slice", vector, _ONE - 1, searched) for vector in (rows, matrix.indices))
    *_, column_ranks = graph.op_with_outputs("Unique", 3, columns)  # small enough to make one key with the row
    _, firsts, kinds = graph.op_with_outputs("Unique", 3, site.op("Add", site.op("Mul", rows, count), column_ranks))
    others = site.op("Range", site.op("Squeeze", searched), count, np.int64(1))
    targets = site.op("Concat", site.op("Gather", firsts, kinds), others, axis=0)
    data = converted(graph, matrix.data, site.dtypes[0], dtype)
    zeros = site.op("Expand", np.zeros((), dtype), site.op("Shape", data))
    data = site.op("ScatterElements", zeros, targets, data, reduction="add")
    return matrix._replace(data=converted(graph, data, dtype, site.dtypes[0]), may_repeat=False)


def _cast_storage(site: Site) -> Any:
    (array,), shape = site.inputs, site.shapes[0]
    if isinstance(array, str) or site.attrs.stype != "default":
        return array
    if isinstance(array, StoredRows):
        if math.prod(shape) >= 2**31:
            raise Inexpressible("the table is too large to be made dense")
        return _rows_at(site, array, site.op("Range", np.int64(0), np.int64(shape[0]), np.int64(1)))
    return computed(_csr_to_dense)(site)


def _csr_to_dense(site: Site) -> str:
    (array,), shape = site.inputs, site.shapes[0]
    starts = site.op("Mul", _row_of_each_entry(site, array), site.sizes(shape[1:]))
    zeros = site.op("Reshape", site.filled(0, site.sizes(shape)), np.array([-1]))
    flat = site.op("ScatterElements", zeros, site.op("Add", starts, array.indices), array.data, reduction="add")
    return site.reshaped(flat)


def _slice_like(site: Site) -> str | CsrArrays:
    """Only the shape of the second input counts, so it may be sparse."""
    array, shape, start = site.inputs[0], site.output_shapes[0], np.zeros(1, np.int64)
    if isinstance(array, CsrArrays) and site.attrs.axes == (0,):
        height = site.sizes(shape[:1])
        entries = site.op("Gather", array.indptr, height)
        data, indices = (site.op("Slice", part, start, entries) for part in (array.data, array.indices))
        return CsrArrays(
            data, indices, site.op("Slice", array.indptr, start, site.op("Add", height, _ONE)), array.may_repeat
        )
    if not isinstance(array, str):
        raise Inexpressible("only a dense array, or the rows of a CSR one, can be sliced")
    if isinstance(like := site.inputs[1], str):
        axes = np.array([site.axis(axis) for axis in site.attrs.axes] or range(len(shape)))
        return site.op("Slice", array, np.zeros_like(axes), site.op("Gather", site.op("Shape", like), axes), axes)
    return site.op("Slice", array, np.zeros(len(shape), np.int64), site.sizes(shape))


TAKING_SPARSE: dict[str, Converter] = {
    "take": lambda site: _look_up(site, 0, 1, site.attrs.mode, site.axis(site.attrs.axis))[0],
    **dict.fromkeys(
        ["Embedding", "_contrib_SparseEmbedding"], _on_picked_rows(lambda site: _masked_rows(site, site.attrs.mode)[0])
    ),
    "EmbeddingBag": _on_picked_rows(_bag),
    "dot": computed(_dot),
    "_npi_matmul": computed(_matmul),
    "_from_sizes": _from_sizes,
    "FullyConnected": computed(_fully_connected),
    "cast_storage": _cast_storage,
    "slice_like": _slice_like,
}
