"""The instructions that stand beside `_update` in a training step, or in its place."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from symrt.ops.core import attributes as attr
from symrt.ops.core.elastic import snapshot
from symrt.ops.core.kernel import Call, Step, Steps, as_one_step, bind_kernel, tuned
from symrt.ops.core.record import ANY, OPERATORS, StorageRule, define
from symrt.ops.internal.apply_rule import UPDATE, clipping_factor
from symrt.ops.internal.norms import scale
from symrt.storage.buffers import DENSE, Buffer, RowSparseBase, read_rows
from symrt.storage.device import Array


def sum_and_update_calls(call: Call) -> tuple[Call, Call]:
    """The `_segment_sum` and the `_update` that a `_sum_and_update` stands for."""
    (weight, terms, *rest), attrs = call.inputs, call.attrs
    others = len(UPDATE.input_names(attrs.updating)) - 2
    summing = replace(call, op=OPERATORS["_segment_sum"], attrs=attrs.summing, inputs=[terms, *rest[others:]])
    inputs = [weight, *call.outputs, *rest[:others]]
    return summing, replace(call, op=UPDATE, attrs=attrs.updating, inputs=inputs, outputs=())


@tuned("cpu", "_sum_and_update")
def part_by_part(call: Call) -> Steps:
    """The two launches join one chain, so a thread updates some rows while their sums are in its cache."""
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
    prepare=lambda call: as_one_step(part_by_part(call), call.sizes),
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


def rows_named_by(changed: Sequence[Any]) -> Array | None:
    """By the last input of `_copy_update`. Without one, all rows are meant."""
    if not changed:
        return None
    return changed[0].array if changed[0].stype == DENSE else changed[0].indices


@tuned("cpu", "_copy_update")  # so that it is not prepared again for each number of rows
def changed_rows(call: Call) -> Step:
    target, source, *changed = call.inputs
    return lambda: copy_update(target, source, rows_named_by(changed))


define(
    "_copy_update",
    "Brings a copy of a weight, in any dtype and on any device, up to date. After a `lazy` update, the last input says "
    "which rows have changed: it is their numbers, or a row_sparse array that stores them.",
    internal=True,
    inputs=lambda attrs: ["copy", "weight", *["rows"] * attrs.lazy],
    outputs=(),
    attrs={"lazy": attr.flag()},
    storage=[StorageRule(ANY, DENSE)],
    prepare=changed_rows,
    mutates=(0,),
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
