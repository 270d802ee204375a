"""Matrix products, dense and sparse."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

from symrt.ops.core import attributes as attr
from symrt.ops.core.attributes import Attrs
from symrt.ops.core.builder import Application, Builder, Value
from symrt.ops.core.evaluate import working_dtype
from symrt.ops.core.inference import UNKNOWN, Shapes, from_inputs, product
from symrt.ops.core.kernel import Call, Step
from symrt.ops.core.record import ANY, StorageRule, define
from symrt.ops.internal.csr import csr_parts
from symrt.ops.internal.grouped import scatter_rows
from symrt.storage.buffers import CSR, DENSE, ROW_SPARSE, STYPES
from symrt.storage.device import Shape
from symrt.storage.errors import MXNetError

_TRANSPOSES = {"transpose_a": attr.flag(), "transpose_b": attr.flag()}


def _prepare_matmul(call: Call) -> Step:
    (a, b), (out,), attrs, matmul = call.inputs, call.outputs, call.attrs, call.device.xp.matmul
    dtype = working_dtype(out.dtype)

    def step() -> None:
        left, right = a.array.T if attrs.transpose_a else a.array, b.array.T if attrs.transpose_b else b.array
        if dtype == out.dtype:
            matmul(left, right, out=out.array)
        else:
            out.array[...] = matmul(left.astype(dtype), right.astype(dtype))

    return step


define(
    "_matmul",
    "The product of two dense matrices.",
    internal=True,
    inputs=("lhs", "rhs"),
    attrs=_TRANSPOSES,
    shape=from_inputs(lambda attrs, a, b: (a[attrs.transpose_a], b[not attrs.transpose_b])),
    prepare=_prepare_matmul,
)


def _rows_to_columns(call: Call) -> None:
    (data,), (out,), xp = call.inputs, call.outputs, call.device.xp
    height = out.shape[0]
    out.set_parts(
        xp.arange(height + 1) * data.count_rows(), xp.tile(data.indices, height), data.values.T.copy().reshape(-1)
    )


define(
    "_rows_to_columns",
    "The transpose of a row_sparse matrix, as CSR.",
    internal=True,
    shape=from_inputs(lambda _, shape: shape[::-1]),
    storage=[StorageRule((ROW_SPARSE,), CSR)],
    prepare=lambda call: functools.partial(_rows_to_columns, call),
)


def _free_sizes(attrs: Attrs, a: Shape, b: Shape) -> tuple[Shape, Shape]:
    """The sizes of each operand that the result keeps."""
    return a[1:] if attrs.transpose_a else a[:-1], b[:-1] if attrs.transpose_b else b[1:]


def _dot_shape(shapes: Shapes) -> None:
    (a, b), attrs = shapes.inputs, shapes.attrs
    if a is None or b is None:
        return
    left, right = a[0 if attrs.transpose_a else -1], b[-1 if attrs.transpose_b else 0]
    if left != right and UNKNOWN not in (left, right):
        raise MXNetError(f"the sizes to sum over differ: {left} in lhs and {right} in rhs")
    rows, columns = _free_sizes(attrs, a, b)
    shapes.set_output(0, rows + columns or (1,))


def _as_matrix(builder: Builder, value: Value, rows: Shape, columns: Shape) -> Value:
    return builder.reshape(value, (product(rows), product(columns)))


def _matrices(builder: Builder, node: Application) -> list[Value]:
    """Both operands, with their free axes merged into one."""
    (a, b), attrs = node.inputs, node.attrs
    cuts = 1 if attrs.transpose_a else a.rank - 1, b.rank - 1 if attrs.transpose_b else 1
    return [_as_matrix(builder, value, value.shape[:cut], value.shape[cut:]) for value, cut in zip((a, b), cuts)]


def _transposed(builder: Builder, value: Value, really: bool = True) -> Value:
    return builder.apply("transpose", value) if really else value


def _csr_times(builder: Builder, matrix: Value, other: Value, transposed: bool, stype: str) -> Value:
    if transposed:
        other = builder.store_as(other, DENSE) if other.stype == ROW_SPARSE else other
        return scatter_rows(builder, matrix, other, matrix.shape[1:] + other.shape[1:], stype)
    return builder.apply("_csr_dot", *csr_parts(builder, matrix), builder.dense(other) if other.stype == CSR else other)


def _lower_dot(builder: Builder, node: Application) -> Value:
    (a, b), attrs, out = node.inputs, node.attrs, node.output
    summed_as = DENSE if out.stype == DENSE else ROW_SPARSE
    if a.stype == CSR and not attrs.transpose_b:
        result = _csr_times(builder, a, b, attrs.transpose_a, summed_as)
    else:
        a, b = _matrices(builder, node)
        if a.stype == CSR:
            result = _csr_times(builder, a, _transposed(builder, b), attrs.transpose_a, summed_as)
        elif b.stype == CSR:  # a @ b is (b.T @ a.T).T
            left = _transposed(builder, builder.dense(a), not attrs.transpose_a)
            result = _csr_times(builder, b, left, not attrs.transpose_b, ROW_SPARSE if out.stype == CSR else DENSE)
            result = builder.apply("transpose" if result.stype == DENSE else "_rows_to_columns", result)
        else:
            result = builder.apply("_matmul", a, b, transpose_a=attrs.transpose_a, transpose_b=attrs.transpose_b)
    return builder.store_as(builder.reshape(result, out.shape), out.stype)


def _dot_gradient(builder: Builder, node: Application, i: int) -> Value:
    flip_a, flip_b = node.attrs.transpose_a, node.attrs.transpose_b
    if i == 1 and node.inputs[0].stype == CSR and not (flip_a or flip_b) and node.grad.stype != CSR:
        # Under lazy updates the storage type decides what is learned, so it is the one that MXNet gives.
        stype = DENSE if node.inputs[0].dense_in_mxnet else ROW_SPARSE
        return _csr_times(builder, node.inputs[0], node.grad, True, stype)

    def dot(left: Value, flip_left: bool, right: Value, flip_right: bool) -> Value:
        return builder.apply("dot", left, right, transpose_a=flip_left, transpose_b=flip_right, forward_stype=DENSE)

    a, b = _matrices(builder, node)
    grad = _as_matrix(builder, node.grad, *_free_sizes(node.attrs, node.inputs[0].shape, node.inputs[1].shape))
    if i == 0:
        result = dot(b, flip_b, grad, True) if flip_a else dot(grad, False, b, not flip_b)
    else:
        result = dot(grad, True, a, flip_a) if flip_b else dot(a, not flip_a, grad, False)
    return builder.reshape(result, node.inputs[i].shape)


def _dot_rows(node: Application) -> Sequence[int]:
    (a, b), attrs = node.inputs, node.attrs
    is_plain = a.rank > 1 and a.stype == b.stype == node.output.stype == DENSE and not attrs.transpose_a
    return (0,) if is_plain else ()


def _dot_table(node: Application) -> int | None:
    (a, b), attrs = node.inputs, node.attrs
    return 1 if a.stype == CSR != b.stype and not (attrs.transpose_a or attrs.transpose_b) else None


def _asked(stype: str) -> Callable[[Attrs, Sequence[Shape | None]], bool]:
    return lambda attrs, _: attrs.forward_stype == stype


def _sums_csr_rows(attrs: Attrs, _: object) -> bool:
    return attrs.transpose_a and not attrs.transpose_b


define(
    "dot",
    "The matrix product: sums over the last axis of lhs and the first of rhs, or the other end of a transposed one. "
    "The gradient of rhs in `dot(csr, rhs)` is row_sparse.",
    inputs=("lhs", "rhs"),
    attrs={**_TRANSPOSES, "forward_stype": attr.choice(*STYPES, default=None)},
    shape=_dot_shape,
    storage=[
        *(StorageRule(ANY, s, when=_asked(s), note=f"forward_stype={s!r}, computed as below") for s in STYPES),
        StorageRule((CSR, DENSE), ROW_SPARSE, when=_sums_csr_rows, note="only lhs is transposed"),
        StorageRule((CSR, ROW_SPARSE), ROW_SPARSE, when=_sums_csr_rows, note="only lhs is transposed"),
        StorageRule((CSR, ANY), DENSE, note="a csr or transposed rhs is made dense"),
        StorageRule((DENSE, CSR), CSR, when=lambda attrs, _: not attrs.transpose_a, note="lhs is not transposed"),
        StorageRule((DENSE, CSR), DENSE),
    ],
    lower=_lower_dot,
    gradient=_dot_gradient,
    rowwise=_dot_rows,
    reads_rows=_dot_table,
)


def _layer_shape(shapes: Shapes) -> None:
    data, attrs = shapes.inputs[0], shapes.attrs
    if data is None:
        return
    batch, features = (data[:1], product(data[1:])) if attrs.flatten else (data[:-1], data[-1])
    shapes.set_input(1, (attrs.num_hidden, features))
    if not attrs.no_bias and shapes.inputs[2] != (attrs.num_hidden, 1):
        shapes.set_input(2, (attrs.num_hidden,))
    shapes.set_output(0, batch + (attrs.num_hidden,))
    out = shapes.outputs[0]
    assert out is not None
    shapes.set_input(0, out[:-1] + data[len(batch) :])


def _lower_layer(builder: Builder, node: Application) -> Value:
    data, *parameters = node.inputs
    weight, *bias = (builder.store_as(p, DENSE) if p.stype == ROW_SPARSE else builder.dense(p) for p in parameters)
    rows = builder.reshape(data, (math.prod(node.output.shape[:-1]), weight.shape[1]))
    result = builder.apply("dot", rows, weight, transpose_b=True)
    for offsets in bias:
        result = builder.apply("broadcast_add", result, builder.reshape(offsets, weight.shape[:1]))
    return builder.reshape(result, node.output.shape)


define(
    "FullyConnected",
    "data @ weight.T + bias. With `flatten`, all axes of data but the first are its features; otherwise the last is. "
    "A step reads the whole weight: for a table much larger than a batch, use `dot(csr, weight)`.",
    inputs=lambda attrs: ("data", "weight", "bias")[: 3 - attrs.no_bias],
    all_inputs=("data", "weight", "bias"),
    attrs={"num_hidden": attr.integer(minimum=1), "no_bias": attr.flag(), "flatten": attr.flag(True)},
    shape=_layer_shape,
    storage=[StorageRule((data, weight, ANY), DENSE) for data in (DENSE, CSR) for weight in (DENSE, ROW_SPARSE)],
    lower=_lower_layer,
)
