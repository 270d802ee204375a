"""`_find_slots`, which turns ids into the slots of a growing table. An ordinary lookup then reads those."""

from __future__ import annotations

import functools

import numpy as np

from symrt.ops.core import attributes as attr
from symrt.ops.core.inference import fixed_dtype, from_inputs
from symrt.ops.core.kernel import Call
from symrt.ops.core.record import ANY, StorageRule, define
from symrt.ops.growing.index import ABSENT, DISCARDED
from symrt.storage.buffers import DENSE
from symrt.storage.dtypes import INT64


def _find_slots(call: Call) -> None:
    (table, ids, *_), (out,), attrs, device = call.inputs, call.outputs, call.attrs, call.device
    on_host = np.ascontiguousarray(device.to_host(ids.flat), INT64)
    if attrs.admits and call.mode.training and call.mode.grows:
        slots = table.meet(on_host, None, attrs.starts_step, attrs.padding)
    else:
        slots = table.index.find(on_host, DISCARDED if attrs.to_write else ABSENT)
    out.flat[...] = device.from_host(slots)


FIND_SLOTS = define(
    "_find_slots",
    "The slot of each checked id in a growing table. The inputs are the table, the ids, and perhaps an array that must "
    "be computed first. If it `admits`, a training pass meets the ids, and so may add rows and drop others; the first "
    "to do so `starts_step`. The id `padding` is never admitted. An absent id gets a slot of zeros or, with "
    "`to_write`, one that nothing reads.",
    internal=True,
    variadic="num_args",
    attrs={
        "num_args": attr.integer(),
        "admits": attr.flag(),
        "starts_step": attr.flag(),
        "to_write": attr.flag(),
        "padding": attr.opaque(None),
    },
    shape=from_inputs(lambda _, table, ids, *after: ids),
    dtype=fixed_dtype(INT64),
    storage=[StorageRule(ANY, DENSE)],
    prepare=lambda call: functools.partial(_find_slots, call),
)
