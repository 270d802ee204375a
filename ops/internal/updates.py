"""The instructions that stand beside `_update` in a training step, or in its place."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from symrt.ops.core import attributes as attr
from symrt.ops.core.elastic import snapshot
from symrt.ops.core.kernel import Call, Step, Steps, as_one_step, bind_kernel, tuned
from symrt.ops.core.record import ANY, OPERATORS, StorageRule, define
from symrt.ops.internal.apply_rule import UPDATE, clipping_factor
from symrt.ops.internal.norms import scale
from symrt.storage.buffers import DENSE, Buffer, Csr, RowSparseBase, read_rows
from symrt.storage.device import Array


def sum_and_update_calls(call: Call) -> tuple[Call, Call]:
    """The `_segment_sum` and the `_update` that a `_sum_and_update` stands for."""
    (weight, terms, *rest), attrs = call.inputs, call.attrs
    others = len(UPDATE.input_names(attrs.updating)) - 2
    summing = replace(call, op=OPERATORS["_segment_sum"], attrs=attrs.summing, inputs=[terms, *rest[others:]])
    inputs = [weight, *call.outputs, *rest[:others]]
    return summing, replace(call, op=UPDATE, attrs=attrs.updating, inputs=inputs, outputs=())


def _sum_then_update(call: Call) -> Steps:
    return [step for one in sum_and_update_calls(call) for step in bind_kernel(one)[1]]


SUM_AND_UPDATE = define(
    "_sum_and_update",
    "An `_update` whose gradient is a `_segment_sum`. `updating` and `summing` are their attributes. The inputs are "
    "the update's, with the terms for the gradient, and then the sum's others. The output is room for the sums, which "
    "a kernel need not use.",
    internal=True,
    inputs=lambda attrs: [*UPDATE.input_names(attrs.updating), *(f"sum{i}" for i in range(1, attrs.summing.num_args))],
    attrs={"summing": attr.opaque(), "updating": attr.opaque()},
    storage=[StorageRule(ANY, DENSE)],
    prepare=lambda call: as_one_step(_sum_then_update(call), call.sizes),
    mutates=lambda attrs: UPDATE.mutated_inputs(attrs.updating),
)


def copy_update(target: Buffer, source: Buffer, rows: Array | None) -> None:
    """Bring a copy of a weight up to date: all of it, or some rows, whose numbers are on `source`'s device."""
    if rows is None:
        with target.device.current():
            target.assign(source)
        return
    is_partial = isinstance(target, RowSparseBase) and not target.is_full
    with source.device.current():
        rows = source.device.xp.unique(rows) if is_partial else rows
        block = read_rows(source, rows)
    with target.device.current():
        block, rows = target.device.fetch(block, source.device), target.device.fetch(rows, source.device)
        _write_rows(target, rows, block)


def _write_rows(target: Buffer, rows: Array, block: Array) -> None:
    if isinstance(target, RowSparseBase) and not target.is_full:
        target.write_rows(rows, block)
    else:
        target.dense_array()[rows] = block


def follow_weight(master: Any, weight: Any, rows: Array | None) -> None:
    """In some rows or all, take the weight's values wherever they are no longer the master's, rounded."""
    xp = master.device.xp

    def merged(wide: Array, narrow: Array) -> Array:
        return xp.where(wide.astype(narrow.dtype) == narrow, wide, narrow)

    with master.device.current():
        if isinstance(master, Csr):
            is_alike = master.values.shape == weight.values.shape
            master.set(weight.pattern, merged(master.values, weight.values) if is_alike else weight.values.astype("f"))
        elif isinstance(master, RowSparseBase) and not master.is_full:
            rows = xp.unique(xp.concatenate([master.indices, weight.indices])) if rows is None else rows
            master.write_rows(rows, merged(master.read_rows(rows), read_rows(weight, rows)))
        elif rows is None:
            master.dense_array()[...] = merged(master.dense_array(), weight.dense_array())
        else:
            master.dense_array()[rows] = merged(master.dense_array()[rows], read_rows(weight, rows))


def _define_copy(name: str, doc: str, copy: Callable[[Buffer, Buffer, Array | None], None]) -> None:
    """With `lazy`, a last input says which rows matter: it is their numbers, or a row_sparse array that stores them."""

    @tuned("cpu", name)  # so that it is not prepared again for each number of rows
    def changed_rows(call: Call) -> Step:
        if not call.attrs.lazy:
            return lambda: copy(call.inputs[0], call.inputs[1], None)
        target, source, rows = call.inputs
        return lambda: copy(target, source, rows.array if rows.stype == DENSE else rows.indices)

    define(
        name,
        doc,
        internal=True,
        inputs=lambda attrs: ["copy", "weight", *["rows"] * attrs.lazy],
        outputs=(),
        attrs={"lazy": attr.flag()},
        storage=[StorageRule(ANY, DENSE)],
        prepare=changed_rows,
        mutates=(0,),
    )


_define_copy("_copy_update", "Brings a copy of a weight, in any dtype and on any device, up to date.", copy_update)
_define_copy(
    "_follow_weight",
    "Before an update, gives a float16 weight's master whatever has been written to the weight since the last.",
    follow_weight,
)


def _call_optimizer(call: Call) -> None:
    weight, gradient, *clipping = call.inputs
    call.device.synchronize()  # Python code would not skip its update, as a kernel does
    gradient = snapshot(gradient)
    if clipping:
        settings, squares = clipping
        gradient = gradient.copy()
        scale(gradient, clipping_factor(call.device.xp, settings, squares))
    if weight.index is not None:
        weight.update_by(call.attrs.update, gradient)
        return
    with _keeping_row(weight, call.attrs.kept_row):
        call.attrs.update(gradient)


@contextlib.contextmanager
def _keeping_row(weight: Buffer, row: int | None) -> Iterator[None]:
    if row is None:
        yield
        return
    rows = weight.device.from_host(np.array([row]))
    before = read_rows(weight, rows)
    yield
    _write_rows(weight, rows, before)


define(
    "_call_optimizer",
    "Calls `update`, an optimizer's Python code, with a whole gradient. It changes the weight, but for `kept_row`. "
    "The other inputs are as for `_update`.",
    internal=True,
    inputs=lambda attrs: ["weight", "grad", *["settings", "squares"] * attrs.clipped],
    outputs=(),
    attrs={"update": attr.opaque(), "clipped": attr.flag(), "kept_row": attr.opaque(None)},
    storage=[StorageRule(ANY, DENSE)],
    prepare=lambda call: functools.partial(_call_optimizer, call),
    mutates=(0,),
    opaque=True,
)
