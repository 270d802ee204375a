"""A CSR matrix as three dense vectors, so that kernels and formulas work on its entries as on any other array."""

from __future__ import annotations

import array
import functools
import math
from typing import Any, NamedTuple

from symrt.ops.core import attributes as attr
from symrt.ops.core.builder import Builder, Value
from symrt.ops.core.elastic import is_lent
from symrt.ops.core.evaluate import working_dtype
from symrt.ops.core.inference import Dtypes, Shapes, from_inputs, like_input, shape_attribute
from symrt.ops.core.kernel import Call, Step
from symrt.ops.core.record import ANY, StorageRule, define, no_gradient
from symrt.ops.core.sizes import Dimension, estimate
from symrt.storage.buffers import CSR, DENSE, Pattern, read_rows
from symrt.storage.device import Array
from symrt.storage.dtypes import INT64, column_dtype

USUAL_ROW = 32  # entries; a guess, for choices that are made before any batch is seen
_AT_ONCE = 2**20  # elements


class CsrParts(NamedTuple):
    indptr: Value
    columns: Value
    values: Value


def csr_parts(builder: Builder, matrix: Value) -> CsrParts:
    height, width = map(estimate, matrix.shape)
    count, index = Dimension("entries", height * min(width, USUAL_ROW)), column_dtype(matrix.shape[1])
    return CsrParts(*builder.apply_all("_csr_parts", matrix, count=count, index=index))


class LendParts:
    """The step of `_csr_parts`. It keeps the parts alive, so backward reads the matrix as forward found it.

    `versions` has the numbers of the latest change to the pattern, and of the latest to anything. While they stand
    still, what is computed from the parts alone need not be computed again.
    """

    def __init__(self, call: Call) -> None:
        (self._matrix,), self._count, self._set_size = call.inputs, call.attrs.count, call.sizes.__setitem__
        self._indptr, self._columns, self._values = (out.memory for out in call.outputs)
        self._pattern: Pattern | None = None
        self.versions, self._changes = array.array("q", [0, 0]), 0

    def forget(self) -> None:
        """Take the next matrix for a new one, whatever it is."""
        self._pattern = None

    def __call__(self) -> None:
        pattern, values = self._matrix.parts()
        if pattern is not self._pattern:
            self._pattern = None
            self._set_size(self._count, len(values))
            self._indptr.array, self._columns.array = pattern.indptr, pattern.indices
            self.versions[0] = self.versions[1] = self._changes = self._changes + 1
        elif values is not self._values.array:
            self.versions[1] = self._changes = self._changes + 1
        self._values.array, self._pattern = values, pattern


def _parts_shape(shapes: Shapes) -> None:
    entries = shapes.attrs.count.size
    shapes.outputs[:] = [((shapes.inputs[0] or ())[0] + 1,), (entries,), (entries,)]


def _parts_dtype(dtypes: Dtypes) -> None:
    dtypes.outputs[:] = [INT64, dtypes.attrs.index, dtypes.inputs[0]]


define(
    "_csr_parts",
    "Where each row of a CSR matrix starts, and the column and the value of each of its `count` entries.",
    internal=True,
    outputs=CsrParts._fields,
    attrs={"count": attr.opaque(), "index": attr.opaque()},
    shape=_parts_shape,
    dtype=_parts_dtype,
    storage=[StorageRule((CSR,), DENSE)],
    prepare=LendParts,
    gradient=no_gradient,
    counts=True,
    borrows_memory=True,
)


def _prepare_matrix(call: Call) -> Step:
    (indptr, columns, values), (out,) = call.inputs, call.outputs

    def step() -> None:
        # A CSR array's parts never change. Those that were lent by another do not, but a program's own vectors do.
        parts = [part.array if is_lent(part) else part.array.copy() for part in (indptr, columns, values)]
        out.set(Pattern(*parts[:2]), parts[2])

    return step


define(
    "_from_parts",
    "The CSR matrix of some well-formed parts.",
    internal=True,
    inputs=CsrParts._fields,
    attrs={"shape": attr.opaque()},
    shape=shape_attribute,
    dtype=like_input(2),
    storage=[StorageRule(DENSE, CSR)],
    prepare=_prepare_matrix,
)


def stretches(count: int, width: int) -> list[slice]:
    """Of `count` items of this `width`, for a reference that would otherwise hold them all at once."""
    step = max(_AT_ONCE // max(width, 1), 1)
    return [slice(start, start + step) for start in range(0, count, step)]


def csr_times(indptr: Any, columns: Any, values: Any, table: Any) -> Array:
    """The product of a CSR matrix's parts and a table, as a matrix."""
    device, dtype, width = table.device, working_dtype(table.dtype), math.prod(table.shape[1:])
    rows = Pattern(indptr.array, columns.array).entry_rows(device)
    sums = device.xp.zeros((indptr.shape[0] - 1, width), dtype)
    for some in stretches(len(rows), width):
        factors = values.array[some].astype(dtype).reshape(-1, 1)
        terms = read_rows(table, columns.array[some]).astype(dtype, copy=False).reshape(len(factors), width)
        device.xp.add.at(sums, rows[some], terms * factors)
    return sums


def _csr_dot(call: Call) -> None:
    call.outputs[0].flat[...] = csr_times(*call.inputs).reshape(-1)


define(
    "_csr_dot",
    "A CSR matrix, given as its parts, times a dense or row_sparse table. Its columns may come in any order.",
    internal=True,
    inputs=(*CsrParts._fields, "table"),
    shape=from_inputs(lambda _, indptr, columns, values, table: (indptr[0] - 1,) + table[1:]),
    dtype=lambda dtypes: dtypes.unify([2, 3]),
    storage=[StorageRule(ANY, DENSE)],
    prepare=lambda call: functools.partial(_csr_dot, call),
)
