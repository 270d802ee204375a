"""Operators on the stored entries of a CSR matrix, which are a graph's edges, and on segments that ids name.

An array with a row for each entry is dense. graph/entry_counts.py works out its length.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from symrt.ops.core import attributes as attr
from symrt.ops.core.builder import Application, Builder, Value
from symrt.ops.core.evaluate import working_dtype
from symrt.ops.core.inference import UNKNOWN, Dtypes, Shapes, like_input
from symrt.ops.core.misfits import has_fractions
from symrt.ops.core.record import ANY, StorageRule, define
from symrt.ops.internal.csr import CsrParts, csr_parts
from symrt.ops.internal.segments import sort_by_key
from symrt.ops.library.lookups import positions
from symrt.storage.buffers import CSR, DENSE
from symrt.storage.device import Shape
from symrt.storage.errors import MXNetError

_NUM_ENTRIES = {"num_entries": attr.integer(None, minimum=0)}
_ABOUT_TIES = "Equal maxima share the gradient evenly."


def _parts(b: Builder, matrix: Value) -> CsrParts:
    if matrix.stype != CSR:
        raise MXNetError(f"the first input must be a csr array, but its storage type is {matrix.stype!r}")
    return csr_parts(b, matrix)


def _real(b: Builder, value: Value) -> Value:
    if value.dtype.kind != "f":
        raise MXNetError(f"floating-point arrays are needed, not {value.dtype}")
    return b.cast(b.dense(value), working_dtype(value.dtype))


def _matrix_shape(shapes: Shapes) -> Shape:
    shapes.set_input(0, (UNKNOWN, UNKNOWN))
    return shapes.inputs[0] or ()


def _entries(shapes: Shapes) -> int:
    return UNKNOWN if shapes.attrs.num_entries is None else shapes.attrs.num_entries


def _relate_rows(shapes: Shapes, i: int, axis: int) -> Shape | None:
    """Input `i` has a row for each of the matrix's rows (axis 0) or columns. Returns the shape of a row."""
    size = _matrix_shape(shapes)[axis]
    if (shape := shapes.inputs[i]) is None:
        return None
    shapes.set_input(i, (size, *shape[1:]))
    shapes.set_input(0, (shape[0], UNKNOWN)[:: -1 if axis else 1])
    return shape[1:]


def _values_dtype(dtypes: Dtypes) -> None:
    """Only the matrix's pattern is read, so its own dtype is free."""
    dtypes.unify(range(1, len(dtypes.inputs)))


def _on_pattern(name: str, doc: str, inputs: Sequence[str], **fields: Any) -> None:
    storage = [StorageRule((CSR, *[ANY] * len(inputs)), DENSE, note="other sparse inputs are made dense")]
    fields = {"storage": storage, "dtype": _values_dtype} | fields
    define(f"_sparse_{name}", doc, inputs=("pattern", *inputs), **fields)


def _values_shape(shapes: Shapes) -> None:
    _matrix_shape(shapes)
    shapes.set_output(0, (_entries(shapes),))


def _values_of(b: Builder, matrix: Value, shape: Shape) -> Value:
    return b.apply("_same_entries", _parts(b, matrix).values, shape=shape)


def _matrix_of(b: Builder, pattern: Value, values: Value) -> Value:
    indptr, columns, _ = _parts(b, pattern)
    values = b.apply("_same_entries", values, shape=columns.shape, is_stored=True)
    return b.apply("_from_parts", indptr, columns, values, shape=pattern.shape)


def at_pattern(b: Builder, pattern: Value, matrix: Value) -> Value:
    """A CSR matrix that has the elements of `matrix` just where `pattern` has entries."""
    matrix = matrix if matrix.stype == CSR else b.store_as(matrix, DENSE)
    return b.map(lambda _, element: element, b.cast(pattern, matrix.dtype), matrix, pattern=0)


define(
    "_sparse_values",
    "The stored values of a csr array, row by row, as a vector. Its gradient is csr, with the same pattern.",
    attrs=_NUM_ENTRIES,
    shape=_values_shape,
    storage=[StorageRule((CSR,), DENSE)],
    per_entry=("output",),
    lower=lambda b, node: _values_of(b, node.inputs[0], node.output.shape),
    gradient=lambda b, node, i: b.apply("_sparse_with_values", node.inputs[0], node.grad),
)


def _with_values_shape(shapes: Shapes) -> None:
    _matrix_shape(shapes)
    shapes.set_input(1, (UNKNOWN,))
    shapes.unify([0])


def _with_values_gradient(b: Builder, node: Application, i: int) -> Value | None:
    return _values_of(b, at_pattern(b, node.output, node.grad), node.inputs[1].shape) if i else None


_on_pattern(
    "with_values",
    "The csr array that has the entries of `pattern` and these values, of which zeros stay stored.",
    ["values"],
    shape=_with_values_shape,
    storage=[StorageRule((CSR, ANY), CSR, note="sparse values are made dense", pattern=0)],
    per_entry=("values",),
    lower=lambda b, node: _matrix_of(b, node.inputs[0], b.dense(node.inputs[1])),
    gradient=_with_values_gradient,
)


def _take_shape(axis: int, shapes: Shapes) -> None:
    if (row := _relate_rows(shapes, 1, axis)) is not None:
        shapes.set_output(0, (_entries(shapes), *row))


def _lower_take(axis: int, b: Builder, node: Application) -> Value:
    (pattern, data), length = node.inputs, node.output.shape[0]
    rows = b.apply("_take_for_entries", *_parts(b, pattern)[:2], _real(b, data), length=length, by_column=bool(axis))
    return b.cast(rows, node.output.dtype)


for _axis, _noun in enumerate(("row", "column")):
    _on_pattern(
        f"at_{_noun}s",
        f"For each stored entry of `pattern`, `data[{_noun}]`. So ({_noun}s, ...) becomes (entries, ...).",
        ["data"],
        attrs=_NUM_ENTRIES,
        shape=functools.partial(_take_shape, _axis),
        per_entry=("output",),
        lower=functools.partial(_lower_take, _axis),
    )


def _check_has_width(row: Shape, name: str) -> None:
    if not row:
        raise MXNetError(f"{name} must be (rows, width) or (rows, heads, width), not a vector")


def _by_heads(b: Builder, value: Value) -> Value:
    return b.reshape(_real(b, value), (value.shape[0], math.prod(value.shape[1:-1]), value.shape[-1]))


def _sddmm_shape(shapes: Shapes) -> None:
    for i in (1, 2, 1):
        if (row := _relate_rows(shapes, i, i - 1)) is not None:
            _check_has_width(row, shapes.names[i])
            shapes.set_input(3 - i, (UNKNOWN, *row))
            shapes.set_output(0, (_entries(shapes), *row[:-1]))


def _lower_sddmm(b: Builder, node: Application) -> Value:
    pattern, lhs, rhs = node.inputs
    operands = *_parts(b, pattern)[:2], _by_heads(b, lhs), _by_heads(b, rhs)
    return b.apply("_entry_products", *operands, length=node.output.shape[0])


_on_pattern(
    "sddmm",
    "For each stored entry of `pattern`, the dot product of `lhs[row]` and `rhs[column]`. With (rows, width) and "
    "(columns, width) the result is a vector; with (rows, heads, width) and (columns, heads, width) it is "
    "(entries, heads). The values of `pattern` are not read.",
    ["lhs", "rhs"],
    attrs=_NUM_ENTRIES,
    shape=_sddmm_shape,
    per_entry=("output",),
    lower=_lower_sddmm,
)


def _spmm_shape(shapes: Shapes) -> None:
    if (row := _relate_rows(shapes, 2, 1)) is not None:
        _check_has_width(row, "data")
        shapes.set_input(1, (UNKNOWN, *row[:-1]))
        shapes.set_output(0, (_matrix_shape(shapes)[0], *row))


def _lower_spmm(b: Builder, node: Application) -> Value:
    pattern, weights, data = node.inputs
    table = _by_heads(b, data)
    weights = b.reshape(_real(b, weights), (weights.shape[0], table.shape[1]))
    return b.apply("_weighted_sums", *_parts(b, pattern)[:2], weights, table)


_on_pattern(
    "spmm",
    "For each row of `pattern`, the sum over its stored entries of `weights[entry] * data[column]`. `weights` is a "
    "vector and `data` (columns, width), or they are (entries, heads) and (columns, heads, width).",
    ["weights", "data"],
    shape=_spmm_shape,
    per_entry=("weights",),
    lower=_lower_spmm,
)


def softmax_by_segment(b: Builder, starts: Value, index: Value, data: Value, ordered: bool) -> Value:
    return b.apply("_softmax_segments", starts, index, _real(b, data), ordered=ordered)


def _reduce(b: Builder, starts: Value, index: Value, data: Value, ordered: bool, largest: bool = False) -> Value:
    return b.apply("_reduce_segments", starts, index, _real(b, data), ordered=ordered, largest=largest)


def _mean(b: Builder, starts: Value, index: Value, data: Value, ordered: bool) -> Value:
    sums = _reduce(b, starts, index, data, ordered)
    ones = b.full((*index.shape, *[1] * (data.rank - 1)), sums.dtype, 1)
    counts = b.apply("_maximum_scalar", _reduce(b, starts, index, ones, ordered), scalar=1)
    return b.apply("broadcast_div", sums, counts)


BySegment = Callable[[Builder, Value, Value, Value, bool], Value]
REDUCTIONS: dict[str, tuple[BySegment, str, str]] = {
    "sum": (_reduce, "sum", ""),
    "mean": (_mean, "mean", ""),
    "max": (functools.partial(_reduce, largest=True), "maximum", f" {_ABOUT_TIES}"),
}


def _lower_by_row(compute: BySegment, b: Builder, node: Application) -> Value:
    indptr, columns, _ = _parts(b, node.inputs[0])
    return compute(b, indptr, columns, node.inputs[1], False)


def _row_reduction_shape(shapes: Shapes) -> None:
    height = _matrix_shape(shapes)[0]
    if (values := shapes.inputs[1]) is not None:
        shapes.set_output(0, (height, *values[1:]))


def _edge_softmax_shape(shapes: Shapes) -> None:
    _matrix_shape(shapes)
    shapes.unify([1])


_on_pattern(
    "edge_softmax",
    "The softmax of `scores` over the stored entries of each row of `pattern`. `scores` is (entries, ...), and each "
    "of its columns, such as a head, has a softmax of its own.",
    ["scores"],
    shape=_edge_softmax_shape,
    per_entry=("scores", "output"),
    lower=functools.partial(_lower_by_row, softmax_by_segment),
)


def _row_softmax_shape(shapes: Shapes) -> None:
    _matrix_shape(shapes)
    shapes.unify()


def _lower_row_softmax(b: Builder, node: Application) -> Value:
    (matrix,), parts = node.inputs, _parts(b, node.inputs[0])
    values = b.cast(softmax_by_segment(b, *parts, False), matrix.dtype)
    return b.apply("_from_parts", parts.indptr, parts.columns, values, shape=matrix.shape)


def _row_softmax_gradient(b: Builder, node: Application, i: int) -> Value:
    indptr, columns, output = _parts(b, node.output)
    grad = _values_of(b, at_pattern(b, node.output, node.grad), columns.shape)
    values = b.apply("_softmax_segments_backward", indptr, columns, _real(b, grad), _real(b, output))
    return b.apply("_from_parts", indptr, columns, b.cast(values, output.dtype), shape=node.output.shape)


define(
    "_sparse_row_softmax",
    "The softmax over the stored entries of each row of a csr array. What is not stored takes no part, and stays so.",
    shape=_row_softmax_shape,
    storage=[StorageRule((CSR,), CSR, pattern=0)],
    lower=_lower_row_softmax,
    gradient=_row_softmax_gradient,
)


def _segments_shape(shapes: Shapes) -> Shape | None:
    shapes.set_input(1, (UNKNOWN,))
    if (data := shapes.inputs[0]) is None:
        return None
    shapes.set_input(1, data[:1])
    shapes.set_input(0, (*(shapes.inputs[1] or ()), *data[1:]))
    return data[1:]


def _segment_reduction_shape(shapes: Shapes) -> None:
    if (row := _segments_shape(shapes)) is not None:
        shapes.set_output(0, (shapes.attrs.num_segments, *row))


def _segment_softmax_shape(shapes: Shapes) -> None:
    _segments_shape(shapes)
    shapes.unify([0])


def _lower_by_id(compute: BySegment, b: Builder, node: Application) -> Value:
    (data, ids), size = node.inputs, node.attrs.num_segments
    starts, order, _ = sort_by_key(b, size, positions(b, ids, size, "raise"))
    return compute(b, starts, order, data, True)


def _by_id(name: str, doc: str, compute: BySegment, shape: Callable[[Shapes], None]) -> None:
    define(
        f"segment_{name}",
        f"{doc} `segment_ids` has an id below `num_segments` for each row of `data`, in any order.",
        inputs=("data", "segment_ids"),
        attrs={"num_segments": attr.integer(minimum=0)},
        shape=shape,
        dtype=like_input(0),
        lower=functools.partial(_lower_by_id, compute),
        misfit=has_fractions if name in ("mean", "softmax") else None,
    )


_by_id("softmax", "The softmax over each segment's rows, column by column.", softmax_by_segment, _segment_softmax_shape)
for _name, (_compute, _noun, _remark) in REDUCTIONS.items():
    _doc = f"The {_noun} of each segment's rows, or 0 if it has none.{_remark}"
    _by_id(_name, _doc, _compute, _segment_reduction_shape)
    _on_pattern(
        f"edge_{_name}",
        f"For each row of `pattern`, the {_noun} of `values` over its stored entries, or 0 if it has none. `values` "
        f"is (entries, ...), and the result (rows, ...).{_remark}",
        ["values"],
        shape=_row_reduction_shape,
        per_entry=("values",),
        lower=functools.partial(_lower_by_row, _compute),
    )
