"""`_update`, which applies any optimizer's rule to a weight and its states, in place."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from symrt.ops.core import attributes as attr
from symrt.ops.core.attributes import Attrs
from symrt.ops.core.evaluate import evaluator, working_dtype
from symrt.ops.core.kernel import Call, Mode, Step, bind_kernel
from symrt.ops.core.record import define
from symrt.ops.core.update_rule import UpdateRule
from symrt.storage.buffers import ROW_SPARSE, Buffer, Dense, RowSparse, read_rows
from symrt.storage.device import Array
from symrt.storage.errors import MXNetError


def is_lazy(rule: UpdateRule, weight: Buffer, grad: Buffer) -> bool:
    """Whether only the gradient's stored rows are updated."""
    return rule.lazy and grad.stype == ROW_SPARSE and (weight.stype == ROW_SPARSE or not rule.lazy_needs_sparse_weight)


def _write(buffer: Buffer, rows: Array | None, values: Array) -> None:
    values = values.astype(buffer.dtype, copy=False)
    if isinstance(buffer, Dense):
        buffer.array[... if rows is None else rows] = values
    elif isinstance(buffer, RowSparse) and rows is None:
        buffer.store_all_rows()
        buffer.values[...] = values
    elif isinstance(buffer, RowSparse):
        places = buffer.insert_rows(rows)
        buffer.values[places] = values
    else:
        whole = Dense(buffer.dense_array(), buffer.device)
        _write(whole, rows, values)
        buffer.assign(whole)


def _prepare(call: Call) -> Step:
    (weight, grad, *states), device = call.inputs, call.device
    rule: UpdateRule = call.attrs.rule
    dtype, lazy, width = working_dtype(weight.dtype), is_lazy(rule, weight, grad), math.prod(weight.shape[1:])
    evaluate = evaluator(rule.results, dtype, device)

    def step(*settings: float) -> None:
        rows = grad.indices if lazy else None
        count = grad.count if lazy else weight.shape[0]
        if not count * width:
            return

        def read(buffer: Any) -> Array:
            block = (
                buffer.dense_array() if rows is None else buffer.values if buffer is grad else read_rows(buffer, rows)
            )
            return block.astype(dtype).reshape(count, -1)

        arguments = [read(weight), read(grad), *map(dtype.type, settings), dtype.type(0), *map(read, states)]
        if rule.row_mean_of is not None:
            (terms,) = evaluator((rule.row_mean_of,), dtype, device)(*arguments)
            arguments[5] = terms.mean(axis=1, keepdims=True)
        for buffer, result in zip((weight, *states), evaluate(*arguments)):
            _write(buffer, rows, result.reshape((count,) + buffer.shape[1:]))

    def quiet_step(lr: float, wd: float, rescale_grad: float) -> None:
        with device.current():
            step(lr, wd, rescale_grad)

    return quiet_step


UPDATE = define(
    "_update",
    "Applies `rule` to the inputs: a weight, its gradient and its states. Its step takes lr, wd and rescale_grad, "
    "and may be run outside the device's context.",
    internal=True,
    variadic="num_args",
    attrs={"num_args": attr.integer(), "rule": attr.opaque()},
    outputs=(),
    prepare=_prepare,
)


def bind_rule(rule: UpdateRule, weight: Buffer, grad: Buffer, states: Sequence[Buffer], replayed: bool) -> Step:
    """The step `(lr, wd, rescale_grad)` that updates these buffers."""
    if len(states) != len(rule.results) - 1:
        raise MXNetError(f"the update needs {len(rule.results) - 1} states, but has {len(states)}")
    state_shape = weight.shape if rule.row_mean_of is None else weight.shape[:1]
    for name, buffer, shape in [("gradient", grad, weight.shape), *(("state", s, state_shape) for s in states)]:
        if buffer.shape != shape or buffer.device is not weight.device:
            raise MXNetError(
                f"a weight of shape {weight.shape} on {weight.device} cannot be updated "
                f"with a {name} of shape {buffer.shape} on {buffer.device}"
            )
    inputs = [weight, grad, *states]
    attrs = Attrs({"num_args": len(inputs), "rule": rule})
    with weight.device.current():
        return bind_kernel(Call(UPDATE, attrs, None, inputs, (), weight.device, Mode(), replayed=replayed))[1]
