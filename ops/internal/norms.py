"""The joint norm of some gradients, by which they are clipped."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from symrt.ops.core import attributes as attr
from symrt.ops.core.inference import fixed_dtype, from_inputs
from symrt.ops.core.kernel import Call, Step, tuned
from symrt.ops.core.record import ANY, StorageRule, define
from symrt.storage.buffers import DENSE, Buffer, Csr, Dense
from symrt.storage.device import Array, Device
from symrt.storage.dtypes import FLOAT64


def sum_of_squares(buffers: Sequence[Buffer], home: Device) -> Array:
    """One float64, left on `home` so that nothing waits for it."""
    total = home.zeros((1,), FLOAT64)
    for buffer in buffers:
        if buffer.device is home:
            total += _own_squares(buffer)
            continue
        with buffer.device.current():
            own = _own_squares(buffer)
        total += home.fetch(own, buffer.device)
    return total


def scale(buffer: Buffer, factor: Array) -> None:
    """Multiply in place by one number on the buffer's device."""
    values, _ = _stored(buffer)
    if isinstance(buffer, Csr):  # other arrays may share its values
        buffer.set(buffer.pattern, (values * factor).astype(buffer.dtype))
    else:
        values *= factor


def _stored(buffer: Any) -> tuple[Array, Array | None]:
    """The flat values and, if some of their rows may be a GPU's padding, which repeats a row number, those numbers."""
    if isinstance(buffer, Csr):
        return buffer.values, None
    if buffer.device.kind == "gpu":
        from symrt.ops.cuda.rows import as_table

        return as_table(buffer)[:2]
    return buffer.flat if isinstance(buffer, Dense) else buffer.values.reshape(-1), None


def _own_squares(buffer: Buffer) -> Array:
    xp, (values, rows) = buffer.device.xp, _stored(buffer)
    if xp is np:
        return np.einsum("i,i", values, values, dtype=FLOAT64)[None]  # with no temporary as large as the values
    wide = values.astype(FLOAT64)
    squares = wide * wide
    if rows is not None:
        squares = squares.reshape(len(rows), -1).sum(axis=1)
        squares[1:] = xp.where(rows[1:] != rows[:-1], squares[1:], 0.0)
    return squares.sum(keepdims=True)


@tuned("cpu", "_sum_squares")  # so that it is not prepared again for each number of rows
def in_float64(call: Call) -> Step:
    (out,), unit = call.outputs, call.attrs.unit

    def step() -> None:
        out.array[...] = sum_of_squares(call.inputs, call.device) / unit / unit

    return step


define(
    "_sum_squares",
    "The sum of the squares of all its inputs' values, each measured in `unit`s, as one float64.",
    internal=True,
    variadic="num_args",
    attrs={"num_args": attr.integer(), "unit": attr.opaque()},
    shape=from_inputs(lambda *_: (1,)),
    dtype=fixed_dtype(FLOAT64),
    storage=[StorageRule(ANY, DENSE)],
    prepare=in_float64,
)
