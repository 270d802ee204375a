"""Changes of dtype and of storage."""

from __future__ import annotations

import functools

from symrt.ops.core import attributes as attr
from symrt.ops.core.builder import Application, Builder, Value
from symrt.ops.core.inference import Shapes, dtype_attribute, like_input, shape_attribute
from symrt.ops.core.kernel import Call, Step
from symrt.ops.core.record import ANY, StorageRule, define, every_input, no_gradient, pass_gradient
from symrt.ops.internal.sparse_map import STYPE_ATTRIBUTE
from symrt.ops.library.lookups import whole_ids
from symrt.storage.buffers import CSR, DENSE, ROW_SPARSE, STYPES
from symrt.storage.errors import MXNetError, MXNetValueError


def _assign(call: Call) -> Step:
    return functools.partial(call.outputs[0].assign, call.inputs[0])


def _storage_shape(shapes: Shapes) -> None:
    shape = shapes.unify()
    if shapes.attrs.stype == CSR and shape is not None and len(shape) != 2:
        raise MXNetValueError(f"a csr array has two dimensions, but the input has {len(shape)}")


def _cast_entries(call: Call) -> None:
    (x,), (out,) = call.inputs, call.outputs
    out.set(x.pattern, x.values.astype(out.dtype))  # the very pattern, so that what was derived from it still holds


def _cast_gradient(builder: Builder, node: Application, i: int) -> Value:
    (x,), grad = node.inputs, node.grad
    return builder.cast(grad if grad.stype == x.stype == CSR else builder.dense(grad), x.dtype)


define(
    "Cast",
    "Converts to another dtype. Floats become integers by truncation.",
    aliases=("cast",),
    attrs={"dtype": attr.element_type()},
    dtype=dtype_attribute,
    storage=[
        StorageRule((ROW_SPARSE,), ROW_SPARSE, pattern=0, dense_in_mxnet=True),
        StorageRule((CSR,), CSR, _cast_entries, pattern=0, dense_in_mxnet=True),
    ],
    prepare=_assign,
    gradient=_cast_gradient,
    rowwise=every_input,
)
define(
    "_convert",
    "Like Cast, but it keeps the storage type.",
    internal=True,
    attrs={"dtype": attr.element_type()},
    dtype=dtype_attribute,
    storage=[StorageRule((stype,), stype) for stype in STYPES],
    prepare=_assign,
    gradient=pass_gradient,
)
define(
    "cast_storage",
    "Converts to another storage type. Going sparse leaves out the zeros (csr) or the rows of zeros (row_sparse).",
    attrs={"stype": attr.choice(*STYPES)},
    shape=_storage_shape,
    storage=STYPE_ATTRIBUTE,
    prepare=_assign,
    gradient=pass_gradient,
    rowwise=every_input,
)
define(
    "_stores_nothing",
    "A sparse array of zeros.",
    internal=True,
    inputs=(),
    attrs={"shape": attr.opaque(), "dtype": attr.element_type(), "stype": attr.opaque()},
    shape=shape_attribute,
    dtype=dtype_attribute,
    storage=STYPE_ATTRIBUTE,
    prepare=lambda call: call.outputs[0].clear,
    gradient=no_gradient,
)


def _retain(call: Call) -> None:
    (data, indices), (out,), xp = call.inputs, call.outputs, call.device.xp
    rows = xp.unique(whole_ids(xp, indices.flat))
    if len(rows) and not 0 <= int(rows[0]) <= int(rows[-1]) < data.shape[0]:
        raise MXNetError(f"the rows to retain, {int(rows[0])} to {int(rows[-1])}, are not all below {data.shape[0]}")
    if data.stype == DENSE:
        out.set(rows, data.array[rows])
    elif data.count_rows():
        out.set(rows, data.read_rows(rows))
    else:
        out.clear()


def _retain_gradient(builder: Builder, node: Application, i: int) -> Value | None:
    return None if i else builder.apply("_sparse_retain", node.grad, node.inputs[1])


define(
    "_sparse_retain",
    "Keeps only the rows named by `indices`.",
    inputs=("data", "indices"),
    shape=like_input(0),
    dtype=like_input(0),
    storage=[
        StorageRule((ROW_SPARSE, DENSE), ROW_SPARSE),
        StorageRule((DENSE, DENSE), ROW_SPARSE),
        StorageRule(ANY, ROW_SPARSE, note="other sparse inputs are made dense"),
    ],
    lower=lambda builder, node: builder.apply(
        "_retain_rows",
        builder.dense(node.inputs[0]) if node.inputs[0].stype == CSR else node.inputs[0],
        builder.dense(node.inputs[1]),
    ),
    gradient=_retain_gradient,
)
define(
    "_retain_rows",
    "The rows of a dense or row_sparse array that dense `indices` name, in any order and with repeats.",
    internal=True,
    inputs=("data", "indices"),
    shape=like_input(0),
    dtype=like_input(0),
    storage=[StorageRule(ANY, ROW_SPARSE)],
    prepare=lambda call: functools.partial(_retain, call),
)
