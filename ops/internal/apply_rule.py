"""`_update`, which applies any optimizer's rule to a weight and its states, in place."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from symrt.ops.core import attributes as attr
from symrt.ops.core.attributes import Attrs
from symrt.ops.core.evaluate import evaluator, working_dtype
from symrt.ops.core.kernel import Call, bind_step
from symrt.ops.core.record import ANY, StorageRule, define, find_operator
from symrt.ops.core.update_rule import FIRST_STATE, UpdateRule
from symrt.ops.internal.grouped import first_of_each
from symrt.ops.internal.sparse_map import values_at
from symrt.storage.buffers import (
    DENSE,
    ROW_SPARSE,
    Buffer,
    Csr,
    Dense,
    RowSparse,
    RowSparseBase,
    read_rows,
    whole_tables,
)
from symrt.storage.device import CPU, Array
from symrt.storage.dtypes import FLOAT64
from symrt.storage.errors import MXNetError
from symrt.storage.writes import note_write


def find_rule(op_name: str, attrs: Mapping[str, Any]) -> UpdateRule:
    """The rule of an update operator. Any of them takes `lazy_update`."""
    op = find_operator(op_name)
    assert op.update is not None, f"{op_name} is not an update"
    rule = op.update(op.parse({"lr": 0, **{name: value for name, value in attrs.items() if name != "lazy_update"}}))
    return replace(rule, lazy=bool(attrs["lazy_update"])) if "lazy_update" in attrs else rule


def is_lazy(rule: UpdateRule, weight_stype: str, grad_stype: str, decays: bool = True) -> bool:
    """Whether an update visits only a gradient's rows: because the rule asks so, or the others would not change.

    `grad_stype` is the storage type that the gradient has for the user, however it is held.
    """
    suits_weight = weight_stype == ROW_SPARSE or not rule.lazy_needs_sparse_weight
    is_asked = rule.lazy and grad_stype == ROW_SPARSE and suits_weight
    return is_asked or (rule.ignores_zeros and not decays)


def _write(buffer: Buffer, rows: Array | None, values: Array) -> None:
    values = values.astype(buffer.dtype, copy=False)
    if isinstance(buffer, Dense):
        buffer.array[... if rows is None else rows] = values
    elif isinstance(buffer, RowSparse) and rows is None:
        buffer.store_all_rows()
        buffer.values[...] = values
    elif isinstance(buffer, RowSparseBase) and rows is not None:
        buffer.write_rows(rows, values)
    else:
        whole = Dense(buffer.dense_array(), buffer.device)
        _write(whole, rows, values)
        buffer.assign(whole)


class Operands(NamedTuple):
    weight: Any
    grad: Any
    settings: Any
    rows: Any  # or None
    squares: Any  # or None
    states: Sequence[Any]


def operands(call: Call) -> Operands:
    weight, grad, settings, *rest = call.inputs
    rows = rest.pop(0) if call.attrs.compact else None
    return Operands(weight, grad, settings, rows, rest.pop(0) if call.attrs.clipped else None, rest)


def clipping_factor(xp: Any, settings: Dense, squares: Dense) -> Array:
    """What brings the gradients' joint norm, after `rescale_grad`, down to 1 in the units of `squares`."""
    return 1 / xp.maximum(abs(float(settings.array[2])) * xp.sqrt(squares.array), 1)


def _rates(call: Call, dtype: np.dtype) -> list[Any]:
    _, _, settings, _, squares, _ = operands(call)
    lr, wd, rescale_grad = map(dtype.type, settings.array)
    if squares is not None:
        rescale_grad = (float(settings.array[2]) * clipping_factor(call.device.xp, settings, squares)).astype(dtype)
    return [lr, wd, rescale_grad]


def _is_on_pattern(weight: Buffer, grad: Buffer) -> bool:
    if not (isinstance(weight, Csr) and isinstance(grad, Csr)):
        return False
    own, other, same = weight.pattern, grad.pattern, weight.device.xp.array_equal
    return (
        own is other or not len(other.indices) or (same(own.indptr, other.indptr) and same(own.indices, other.indices))
    )


def _update_entries(call: Call) -> None:
    """A CSR weight whose gradient has its pattern keeps that pattern, and so do its CSR states."""
    (weight, grad, *_, states), device = operands(call), call.device
    rule, dtype, pattern = call.attrs.rule, working_dtype(weight.dtype), weight.pattern
    if not len(pattern.indices):
        return
    rows = None if all(isinstance(state, Csr) for state in states) else pattern.entry_rows(device)

    def read(buffer: Any) -> Array:
        return (buffer.dense_array()[rows] if len(buffer.shape) == 1 else values_at(buffer, weight)).astype(dtype)

    values = grad.values.astype(dtype) if len(grad.values) else read(grad)
    arguments = [read(weight), values, *_rates(call, dtype), dtype.type(0), *map(read, states)]
    if rule.row_mean_of is not None:
        sums = device.zeros(weight.shape[:1], dtype)
        device.xp.add.at(sums, rows, evaluator((rule.row_mean_of,), dtype, device)(*arguments)[0])
        arguments[5] = sums[rows] / dtype.type(weight.shape[1])
    for buffer, result in zip((weight, *states), evaluator(rule.results, dtype, device)(*arguments)):
        if isinstance(buffer, Csr):
            buffer.set(pattern, result.astype(buffer.dtype))
        else:
            whole = Dense(buffer.dense_array(), device)
            whole.array[(rows, pattern.indices)[: len(buffer.shape)]] = result.astype(buffer.dtype)
            buffer.assign(buffer if isinstance(buffer, Dense) else whole)


def _update(call: Call) -> None:
    (weight, grad, _, rows, _, states), device = operands(call), call.device
    if _is_on_pattern(weight, grad):
        _update_entries(call)
        return
    rule: UpdateRule = call.attrs.rule
    dtype, width = working_dtype(weight.dtype), math.prod(weight.shape[1:])
    if rows is not None:
        rows, places = first_of_each(device.xp, rows.array)
        values = grad.array[places]
    elif call.attrs.lazy:
        rows, values = grad.indices, grad.values
    else:
        values = grad.dense_array()
    if not len(values) * width:
        return

    def block(array: Array) -> Array:
        return array.astype(dtype).reshape(len(values), -1)

    def read(buffer: Buffer) -> Array:
        return block(buffer.dense_array() if rows is None else read_rows(buffer, rows))

    arguments = [read(weight), block(values), *_rates(call, dtype), dtype.type(0), *map(read, states)]
    if rule.row_mean_of is not None:
        (terms,) = evaluator((rule.row_mean_of,), dtype, device)(*arguments)
        arguments[5] = terms.mean(axis=1, keepdims=True)
    results = evaluator(rule.results, dtype, device)(*arguments)
    if call.attrs.kept_row is not None:
        is_kept = (device.xp.arange(len(values)) if rows is None else rows)[:, None] == call.attrs.kept_row
        results = [device.xp.where(is_kept, *pair) for pair in zip((arguments[0], *arguments[FIRST_STATE:]), results)]
    for buffer, result in zip((weight, *states), results):
        _write(buffer, rows, result.reshape((len(values),) + buffer.shape[1:]))


def _input_names(attrs: Attrs) -> list[str]:
    states = [f"state{i}" for i in range(len(attrs.rule.results) - 1)]
    return ["weight", "grad", "settings", *["rows"] * attrs.compact, *["squares"] * attrs.clipped, *states]


UPDATE = define(
    "_update",
    "Applies `rule` in place. The settings are lr, wd and rescale_grad, as float64 on the host. A `compact` gradient "
    "comes with its rows. If `lazy`, which a compact gradient always is, the rows that the gradient does not store are "
    "left alone, and `kept_row` always is. If `clipped`, `squares` is that of `_sum_squares`: see `clipping_factor`.",
    internal=True,
    inputs=_input_names,
    attrs={
        "rule": attr.opaque(),
        "lazy": attr.flag(),
        "compact": attr.flag(),
        "clipped": attr.flag(),
        "kept_row": attr.opaque(None),
    },
    outputs=(),
    storage=[StorageRule(ANY, DENSE)],
    prepare=lambda call: functools.partial(_update, call),
    mutates=lambda attrs: (0, *range(3 + attrs.compact + attrs.clipped, len(_input_names(attrs)))),
)


def check_operands(rule: UpdateRule, weight: Buffer, grad: Buffer | None, states: Sequence[Buffer]) -> None:
    if len(states) != len(rule.results) - 1:
        raise MXNetError(f"the update needs {len(rule.results) - 1} states, but has {len(states)}")
    state_shape = weight.shape if rule.row_mean_of is None else weight.shape[:1]
    for name, buffer, shape in [("gradient", grad, weight.shape), *(("state", s, state_shape) for s in states)]:
        if buffer and (buffer.shape != shape or buffer.device is not weight.device):
            raise MXNetError(
                f"a weight of shape {weight.shape} on {weight.device} cannot be updated "
                f"with a {name} of shape {buffer.shape} on {buffer.device}"
            )


def apply_rule(
    rule: UpdateRule, weight: Buffer, grad: Buffer, states: Sequence[Buffer], lr: float, wd: float, rescale_grad: float
) -> None:
    """Take one step now."""
    check_operands(rule, weight, grad, states)
    note_write(weight)
    inputs = [weight, grad, Dense(np.array([lr, wd, rescale_grad], FLOAT64), CPU), *states]
    lazy = is_lazy(rule, weight.stype, grad.stype)
    attrs = Attrs({"rule": rule, "lazy": lazy, "compact": False, "clipped": False, "kept_row": None})
    with weight.device.current():
        bind_step(Call(UPDATE, attrs, None, inputs, (), weight.device, whole=whole_tables(inputs)))()
