"""The two instructions by which a table's rows may fall behind: `_catch_up` and `_note_step`.

A `clock` counts the steps, and `stamps` has the step that each row is up to. `history` has products of the steps'
matrices (ops/core/catch_up.py) at two levels, so that a step changes few of them and a row needs only two:

    history[BLOCK + s]    from step s to the end of its block of steps, or to now if that is sooner
    history[s // BLOCK]   from the end of that block to now
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from symrt.ops.core import attributes as attr
from symrt.ops.core.attributes import Attrs
from symrt.ops.core.evaluate import evaluator
from symrt.ops.core.kernel import Call
from symrt.ops.core.record import ANY, StorageRule, define
from symrt.storage.buffers import DENSE
from symrt.storage.device import Array
from symrt.storage.dtypes import FLOAT64

BLOCK = 256  # steps, and the most blocks. As in common.cuh, since a GPU gives a thread to each
# Smaller numbers become 0. They would end as subnormal ones, with which a CPU is many times slower.
LEAST_ENTRY, LEAST_FACTOR = 1e-100, 1e-30


class CatchUpOperands(NamedTuple):
    rows: Any
    clock: Any
    history: Any
    stamps: Any
    rest: Sequence[Any]  # the arrays that move, or the settings
    table: Any  # a growing one, if `rows` has ids and not yet its slots


def operands(call: Call) -> CatchUpOperands:
    rows, clock, history, stamps, *rest = call.inputs
    table = rest.pop() if call.attrs.finds_slots else None
    return CatchUpOperands(rows, clock, history, stamps, rest, table)


def named_rows(call: Call) -> Array:
    """The places in memory of the rows that a call is about."""
    rows, *_, table = operands(call)
    if rows.stype == DENSE:
        return rows.flat
    return rows.indices if table is None else table.slots_of(rows.indices)


def _flushed(xp: Any, values: Array, least: float) -> Array:
    return xp.where(abs(values) > least, values, 0)


def _catch_up(call: Call) -> None:
    (_, clock, history, stamps, arrays, _), device, form = operands(call), call.device, call.attrs.form
    xp, dtype, rows = device.xp, arrays[0].dtype, device.xp.unique(named_rows(call))
    rows = rows[(stamps.flat[rows] != clock.flat) & (rows != call.attrs.kept_row)]
    if not len(rows):
        return
    since = stamps.flat[rows]
    entries = *history.array[BLOCK + since].T, *history.array[since // BLOCK].T
    factors = evaluator(form.factors, FLOAT64, device)(*entries)
    arguments = [array.array[rows].reshape(len(rows), -1) for array in arrays]
    arguments += [_flushed(xp, factor, LEAST_FACTOR).astype(dtype)[:, None] for factor in factors]
    for array, result in zip(arrays, evaluator(form.results, dtype, device)(*arguments)):
        array.array[rows] = result.reshape(len(rows), *array.shape[1:])
    stamps.flat[rows] = clock.flat


def _note_step(call: Call) -> None:
    (_, clock, history, stamps, (settings,), _), device, form = operands(call), call.device, call.attrs.form
    now, products = int(device.to_host(clock.flat)[0]), history.array
    block = now // BLOCK
    products[block] = products[BLOCK + now] = device.from_host(np.array(form.identity))
    for part in (products[:block], products[BLOCK + block * BLOCK : BLOCK + now + 1]):
        advanced = evaluator(form.advanced, FLOAT64, device)(*part.T, *settings.array[:2])
        part[...] = _flushed(device.xp, device.xp.stack(advanced, axis=1), LEAST_ENTRY)
    stamps.flat[named_rows(call)] = now + 1
    clock.flat[...] = now + 1


def _inputs(attrs: Attrs, *rest: str) -> list[str]:
    return ["rows", "clock", "history", "stamps", *rest, *["table"] * attrs.finds_slots]


_SHARED: dict[str, Any] = {
    "internal": True,
    "outputs": (),
    "attrs": {"form": attr.opaque(), "kept_row": attr.opaque(-1), "finds_slots": attr.flag()},
    "storage": [StorageRule(ANY, DENSE)],
}

CATCH_UP = define(
    "_catch_up",
    "Brings some rows of a weight and its states up to date, by the `CatchUp` that is `form`. `rows` has their "
    "numbers, which may repeat, or is a row_sparse array that stores them. `kept_row` is left alone.",
    inputs=lambda attrs: _inputs(attrs, *(f"array{i}" for i in range(len(attrs.form.results)))),
    prepare=lambda call: functools.partial(_catch_up, call),
    mutates=lambda attrs: range(3, 4 + len(attrs.form.results) + attrs.finds_slots),
    **_SHARED,
)
NOTE_STEP = define(
    "_note_step",
    "Adds a step to the history. The `rows` have taken it, and all others are now one more behind. The settings are "
    "those of `_update`.",
    inputs=lambda attrs: _inputs(attrs, "settings"),
    prepare=lambda call: functools.partial(_note_step, call),
    mutates=(1, 2, 3),
    **_SHARED,
)
