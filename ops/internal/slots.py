"""`_find_slots`, which turns ids into the slots of a growing table. An ordinary lookup then reads those."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from symrt.ops.core import attributes as attr
from symrt.ops.core.inference import Dtypes, Shapes
from symrt.ops.core.kernel import Call
from symrt.ops.core.record import ANY, StorageRule, define
from symrt.ops.growing.hash_index import ABSENT, DISCARDED
from symrt.storage.buffers import DENSE
from symrt.storage.dtypes import INT64


def _not_padding(lists: Sequence[np.ndarray], paddings: Sequence[int | None]) -> np.ndarray | None:
    if all(padding is None for padding in paddings):
        return None
    return np.concatenate([ids != (-1 if padding is None else padding) for ids, padding in zip(lists, paddings)])


def _find_slots(call: Call) -> None:
    index, attrs, device = call.inputs[0].index, call.attrs, call.device
    lists = [device.to_host(ids.flat) for ids in call.inputs[1 : 1 + len(call.outputs)]]
    ids = np.concatenate(lists, dtype=INT64)
    if attrs.admits and call.mode.training and call.mode.grows:
        slots = index.meet(ids, None, _not_padding(lists, attrs.paddings))
    else:
        slots = index.find(ids, DISCARDED if attrs.to_write else ABSENT)
    for out, own in zip(call.outputs, lists):
        out.flat[...], slots = device.from_host(slots[: len(own)]), slots[len(own) :]


def _like_the_ids(shapes: Shapes) -> None:
    shapes.outputs[:] = shapes.inputs[1 : 1 + len(shapes.outputs)]


def _all_int64(dtypes: Dtypes) -> None:
    dtypes.outputs[:] = [INT64] * len(dtypes.outputs)


define(
    "_find_slots",
    "The slot of each checked id in a growing table. The inputs are the table, an array of ids for each of `paddings`, "
    "and perhaps an array that must be computed first. If it `admits`, a training pass meets all the ids at once, but "
    "for each array's padding, and so may add rows and drop others. An absent id gets a slot of zeros or, with "
    "`to_write`, one that nothing reads. Finding slots to write ends the table's step.",
    internal=True,
    variadic="num_args",
    outputs=lambda attrs: [f"slots{i}" for i in range(len(attrs.paddings))],
    attrs={
        "num_args": attr.integer(),
        "admits": attr.flag(),
        "to_write": attr.flag(),
        "paddings": attr.opaque((None,)),
    },
    shape=_like_the_ids,
    dtype=_all_int64,
    storage=[StorageRule(ANY, DENSE)],
    prepare=lambda call: functools.partial(_find_slots, call),
)
