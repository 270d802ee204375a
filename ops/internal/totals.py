"""Sums of gradients over several batches or contexts."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from symrt.ops.core import attributes as attr
from symrt.ops.core import formula
from symrt.ops.core.elastic import SizeValues
from symrt.ops.core.inference import like_input
from symrt.ops.core.kernel import Call, Step, bind_step, tuned
from symrt.ops.core.record import ANY, OPERATORS, StorageRule, define
from symrt.storage.buffers import DENSE, ROW_SPARSE, Buffer, Dense, RowSparse, allocate

_LEAST_WAITING = 2**20  # elements


def storing(source: Buffer, target: Buffer, adds: bool, sizes: SizeValues) -> Step:
    """A step that writes or adds one buffer to another on its device, whatever their storage types."""
    if not adds:
        return _copying(source, target, sizes)
    if not isinstance(target, Dense):
        return _sparse_addition(source, target, sizes)
    if target.device.kind == "cpu" or isinstance(source, Dense):
        return lambda: source.add_to(target.array)
    return _copying(source, target, sizes, accumulate=True)


def _copying(source: Buffer, target: Buffer, sizes: SizeValues, accumulate: bool = False) -> Step:
    """Through a kernel, because on a GPU a buffer's own methods wait to learn how many rows it stores."""
    op = OPERATORS["cast_storage"]
    attrs = op.parse({"stype": target.stype})
    return bind_step(Call(op, attrs, None, [source], [target], target.device, sizes=sizes, accumulate=accumulate))


def _sparse_addition(source: Buffer, target: Buffer, sizes: SizeValues) -> Step:
    term, total = (allocate(target.stype, target.shape, target.dtype, target.device) for _ in range(2))
    if (source.stype, source.dtype) == (target.stype, target.dtype):
        term = source
    op, expr = OPERATORS["_sparse_map"], formula.trace(operator.add, 2)
    attrs = op.parse({"num_args": 2, "expr": expr, "domain": target.shape, "pattern": "union", "stype": target.stype})
    add = bind_step(Call(op, attrs, None, [target, term], [total], target.device, sizes=sizes, replayed=True))
    store = _copying(total, target, sizes)

    def step() -> None:
        term.assign(source)
        add()
        store()

    return step


class _Terms:
    """What a row_sparse total on the CPU is the sum of. It is summed when it is read, or has doubled in length.

    So adding a batch costs about its own rows, however many have come before. Each row is still summed in order.
    """

    def __init__(self, total: RowSparse) -> None:
        self.blocks = [(total.indices, total.values)]
        self.room = max(total.values.size, _LEAST_WAITING)

    def settle(self, total: Any) -> None:
        rows, places = np.unique(np.concatenate([rows for rows, _ in self.blocks]), return_inverse=True)
        sums = np.zeros((len(rows), *total.shape[1:]), total.dtype)
        for _, values in self.blocks:
            own, places = places[: len(values)], places[len(values) :]
            sums[own] = sums.take(own, axis=0) + values
        total.set(rows, sums)


def _add_rows(call: Call) -> None:
    total, gradient, *compact = call.inputs
    rows, values = (compact[0].array, gradient.array) if compact else (gradient.indices, gradient.values)
    if not call.attrs.adds:
        total.clear()
    terms = total.pending = total.pending or _Terms(total)
    terms.blocks.append((rows.copy(), values.copy()))
    terms.room -= values.size
    if terms.room <= 0:
        total.settle()


def _prepare(call: Call) -> Step:
    total, gradient, *compact = call.inputs
    if compact and total.device.kind == "gpu":
        whole = RowSparse(total.shape, total.dtype, total.device)
        store = storing(whole, total, call.attrs.adds, call.sizes)

        def spread_and_store() -> None:
            whole.set(compact[0].array, gradient.array)
            store()

        return spread_and_store
    if compact or (total.stype == gradient.stype == ROW_SPARSE and total.device.kind == gradient.device.kind == "cpu"):
        return functools.partial(_add_rows, call)
    if gradient.device is not total.device:
        moved = allocate(gradient.stype, gradient.shape, gradient.dtype, total.device)
        add = _prepare(Call(call.op, call.attrs, None, [total, moved], (), total.device, sizes=call.sizes))

        def fetch_and_add() -> None:
            moved.assign(gradient)
            with total.device.current():
                add()

        return fetch_and_add
    return storing(gradient, total, call.attrs.adds, call.sizes)


define(
    "_accumulate",
    "Writes a gradient to a total on any device or, if it `adds`, adds it. If both are on one device, the gradient "
    "may be `compact`.",
    internal=True,
    inputs=lambda attrs: ["total", "grad", *["rows"] * attrs.compact],
    outputs=(),
    attrs={"adds": attr.flag(), "compact": attr.flag()},
    storage=[StorageRule(ANY, DENSE)],
    prepare=_prepare,
    mutates=(0,),
)


@tuned("cpu", "_accumulate")  # so that it is not prepared again for each number of rows
def in_order(call: Call) -> Step:
    return _prepare(call)


def _drop_absent(call: Call) -> None:
    (gradient, *compact), (out,), device = call.inputs, call.outputs, call.device
    out.assign(gradient)
    rows, values = (compact[0].array, out.array) if compact else (out.indices, out.values)
    values[device.from_host(np.flatnonzero(~call.attrs.table.holds(device.to_host(rows))))] = 0


define(
    "_drop_absent",
    "The gradient of a growing `table`, with zeros for the ids that have no row. It is row_sparse or `compact`.",
    internal=True,
    inputs=lambda attrs: ["grad", *["rows"] * attrs.compact],
    attrs={"table": attr.opaque(), "compact": attr.flag()},
    shape=like_input(0),
    dtype=like_input(0),
    storage=[StorageRule((stype, DENSE), stype) for stype in (DENSE, ROW_SPARSE)],
    prepare=lambda call: functools.partial(_drop_absent, call),
    opaque=True,
)
