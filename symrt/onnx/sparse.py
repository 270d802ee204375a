"""Converters of the operators that take sparse arrays, which are mostly lookups and products."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from symrt.onnx.values import Converter, Csr, Inexpressible, Rows, Site

_ONE = np.array([1])


def positions(site: Site, ids: str, size: Any, mode: str) -> str:
    """Ids as int64. Under the mode "raise", the runtime refuses those beyond the table."""
    ids = site.graph.cast(ids, np.int64)
    if mode == "wrap":
        return site.op("Mod", ids, size)
    if mode == "clip":
        return site.op("Min", site.op("Max", ids, np.int64(0)), site.op("Sub", size, np.int64(1)))
    return site.op("Where", site.op("Less", ids, np.int64(0)), size, ids)  # Gather would count these from the end.


def _rows_at(site: Site, table: str | Rows, ids: str, axis: int = 0) -> str:
    if isinstance(table, Rows):
        return site.op("Gather", table.data, site.graph.look_up(ids, table.ids, range(len(table.ids)), len(table.ids)))
    return site.op("Gather", table, ids, axis=axis)


def _look_up(site: Site, table: int, ids: int, mode: str, axis: int = 0) -> str:
    array, size = site.inputs[table], site.shapes[table][axis]
    if isinstance(array, Csr) or not isinstance(site.inputs[ids], str) or (isinstance(array, Rows) and axis):
        raise Inexpressible("only dense ids and a dense or row_sparse table can be exported")
    height = np.int64(size) if isinstance(size, int) else site.length(array, axis)
    return _rows_at(site, array, positions(site, site.inputs[ids], height, mode), axis)


def _take(site: Site) -> str:
    return _look_up(
        site, 0, 1, site.attrs.mode or ("raise" if site.attrs.sparse_grad else "clip"), site.axis(site.attrs.axis)
    )


def _masked_rows(site: Site, is_strict: bool = False) -> tuple[str, str]:
    """The rows for an Embedding's ids, and 1 for each that is not padding."""
    attrs, mode = (
        site.attrs,
        "raise" if is_strict or site.attrs.sparse_grad or isinstance(site.inputs[1], Rows) else "clip",
    )
    rows, padding = _look_up(site, 1, 0, mode), -1 if attrs.padding_idx is None else attrs.padding_idx
    ids = site.op("Unsqueeze", positions(site, site.inputs[0], np.int64(attrs.input_dim), mode), -_ONE)
    is_padding, zero = site.op("Equal", ids, np.int64(padding)), site.dtype.type(0)
    rows = rows if attrs.padding_idx is None else site.op("Where", is_padding, zero, rows)
    return rows, site.graph.cast(site.op("Not", is_padding), site.dtype)


def _bag(site: Site) -> str:
    data, table = site.inputs
    if isinstance(data, Csr):
        data = data._replace(data=site.graph.cast(data.data, site.dtype))
        totals, counts = _csr_product(site, data, table, site.output_shapes[0]), row_sums(site, data)
    else:
        totals, counts = (site.op("ReduceSum", part, np.array([-2]), keepdims=0) for part in _masked_rows(site))
    if site.attrs.mode == "sum":
        return totals
    zero = site.dtype.type(0)
    return site.op("Where", site.op("Equal", counts, zero), zero, site.op("Div", totals, counts))


def _row_of_each_entry(site: Site, matrix: Csr) -> str:
    """A running sum over marks at the places where rows end."""
    ends = site.op("Slice", matrix.indptr, _ONE, np.array([2**62]))
    zeros = site.op("Expand", np.int64(0), site.op("Add", site.op("Shape", matrix.data), _ONE))
    marks = site.op("ScatterElements", zeros, ends, site.op("Expand", _ONE, site.op("Shape", ends)), reduction="add")
    return site.op("Slice", site.op("CumSum", marks, np.int64(0)), np.array([0]), np.array([-1]))


def _summed_by_row(site: Site, rows: str, terms: str, shape: Any) -> str:
    """ScatterND would be shorter, but onnxruntime's threads race in it where an index repeats."""
    targets = site.op("Expand", site.op("Unsqueeze", rows, _ONE), site.op("Shape", terms))
    return site.op("ScatterElements", site.filled(0, site.sizes(shape)), targets, terms, axis=0, reduction="add")


def _csr_product(site: Site, matrix: Csr, table: Any, shape: Any, transposed: bool = False) -> str:
    rows, columns = _row_of_each_entry(site, matrix), matrix.indices
    rows, columns = (columns, rows) if transposed else (rows, columns)
    looked_up = site.reshaped(_rows_at(site, table, columns), (None, shape[1]))
    return _summed_by_row(site, rows, site.op("Mul", looked_up, site.op("Unsqueeze", matrix.data, _ONE)), shape)


def _dot(site: Site) -> str:
    (a, b), (a_shape, b_shape), attrs = site.inputs, site.shapes, site.attrs
    if isinstance(a, Rows) or isinstance(b, Csr) or (isinstance(b, Rows) and (attrs.transpose_b or isinstance(a, str))):
        raise Inexpressible("of the sparse products, only CSR times dense and CSR times row_sparse can be exported")
    if max(len(a_shape), len(b_shape)) > 2 and (len(b_shape) > 2 or attrs.transpose_a or isinstance(a, Csr)):
        raise Inexpressible("only its first input may have more than two axes, and then must not be transposed")
    b = site.op("Transpose", b) if attrs.transpose_b else b
    if isinstance(a, Csr):
        return site.reshaped(_csr_product(site, a, b, (*site.output_shapes[0], 1)[:2], attrs.transpose_a))
    return site.reshaped(site.op("MatMul", site.op("Transpose", a) if attrs.transpose_a else a, b))


def _fully_connected(site: Site) -> str:
    x, weight, *bias = site.inputs
    if isinstance(x, Rows) or not all(isinstance(array, str) for array in (weight, *bias)):
        raise Inexpressible("only dense weights and a dense or CSR input can be exported")
    weight = site.op("Transpose", weight)
    if isinstance(x, Csr):
        product = _csr_product(site, x, weight, site.output_shapes[0])
    else:
        product = site.op("MatMul", site.op("Flatten", x) if site.attrs.flatten else x, weight)
    return site.op("Add", product, site.op("Reshape", bias[0], np.array([-1]))) if bias else product


def row_sums(site: Site, matrix: Csr) -> str:
    terms = site.op("Unsqueeze", matrix.data, _ONE)
    return _summed_by_row(site, _row_of_each_entry(site, matrix), terms, (site.shapes[0][0], 1))


def _cast_storage(site: Site) -> Any:
    (array,), shape = site.inputs, site.shapes[0]
    if isinstance(array, str) or site.attrs.stype != "default":
        return array
    if isinstance(array, Rows):
        if math.prod(shape) >= 2**31:
            raise Inexpressible("the table is too large to be made dense")
        return _rows_at(site, array, site.op("Range", np.int64(0), np.int64(shape[0]), np.int64(1)))
    starts = site.op("Mul", _row_of_each_entry(site, array), site.sizes(shape[1:]))
    zeros = site.op("Reshape", site.filled(0, site.sizes(shape)), np.array([-1]))
    flat = site.op("ScatterElements", zeros, site.op("Add", starts, array.indices), array.data, reduction="add")
    return site.reshaped(flat)


def _slice_like(site: Site) -> str | Csr:
    """Only the shape of the second input counts, so it may be sparse."""
    array, shape, start = site.inputs[0], site.output_shapes[0], np.zeros(1, np.int64)
    if isinstance(array, Csr) and site.attrs.axes == (0,):
        height = site.sizes(shape[:1])
        entries = site.op("Gather", array.indptr, height)
        data, indices = (site.op("Slice", part, start, entries) for part in (array.data, array.indices))
        return Csr(data, indices, site.op("Slice", array.indptr, start, site.op("Add", height, _ONE)))
    if not isinstance(array, str):
        raise Inexpressible("only a dense array, or the rows of a CSR one, can be sliced")
    return site.op("Slice", array, np.zeros(len(shape), np.int64), site.sizes(shape))


TAKING_SPARSE: dict[str, Converter] = {
    "take": _take,
    "Embedding": lambda site: _masked_rows(site)[0],
    "EmbeddingBag": _bag,
    "_contrib_SparseEmbedding": lambda site: _masked_rows(site, is_strict=True)[0],
    "dot": _dot,
    "FullyConnected": _fully_connected,
    "cast_storage": _cast_storage,
    "slice_like": _slice_like,
}
