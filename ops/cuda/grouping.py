"""Grouping a batch's entries by table row, without waiting to learn how many groups there are."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

from symrt.ops.core.kernel import Call, Steps, tuned
from symrt.ops.cuda.launch import BLOCK, GpuLaunch, SetSize, ceil_divide, elements, kernel
from symrt.ops.internal.grouped import check_entries
from symrt.storage.device import Device
from symrt.storage.dtypes import INT32, INT64

TILE = 2048  # as in grouping.cu


class Groups(NamedTuple):
    """The outputs of `_group`, as buffers or arrays. Without `rows`, an entry's slot is its key."""

    rows: Any
    layout: Any
    order: Any
    owners: Any
    slots: Any

    @staticmethod
    def empty(device: Device, entries: int, rows: Any = None) -> Groups:
        return Groups(rows, *(device.empty((size,), INT32) for size in (entries + 2, entries, entries, entries)))


def group(device: Device, keys: Any, out: Groups, capacity: int = 0, indptr: Any = None) -> list[GpuLaunch]:
    """`out.rows` has `capacity` places. With `indptr`, the keys are a CSR matrix's columns."""
    entries, named = elements(keys), functools.partial(kernel, device, "grouping.cu")
    check_entries(entries)
    if not entries:
        return []
    batch, blocks = (indptr, 0 if indptr is None else elements(indptr) - 1, entries), ceil_divide(entries, BLOCK)
    here, spare = (
        [device.empty((n,), dtype) for dtype in (INT64, INT32)] for n in (entries, entries * (entries > TILE))
    )
    launches = [named("sort_tiles", keys.dtype).over(ceil_divide(entries, TILE) * BLOCK, *batch, keys, *here)]
    for level in range(((entries - 1) // TILE).bit_length()):
        launches.append(named("merge_runs").over(entries, *batch, TILE << level, *here, *spare))
        here, spare = spare, here
    counts = device.empty((blocks + 1,), INT32)
    return [
        *launches,
        named("count_groups").over(entries, *batch, here[0], counts),
        named("sum_counts").over(BLOCK, counts, blocks),
        named("describe_groups").over(entries, *batch, *here, counts, capacity, *out),
    ]


@tuned("gpu", "_group")
def sort_entries(call: Call) -> Steps:
    (keys, *indptr), (rows, *others), attrs = call.inputs, call.outputs, call.attrs
    capacity = 0 if attrs.every_row else min(elements(keys), int(attrs.size))
    out = Groups(None if attrs.every_row else rows, *others)
    return [SetSize(call.sizes, attrs.count, capacity), *group(call.device, keys, out, capacity, *indptr)]


@tuned("gpu", "_slots_by_entry")
def unsort(call: Call) -> GpuLaunch:
    entries = elements(call.outputs[0])
    return kernel(call.device, "grouping.cu", "slots_by_entry").over(entries, *call.inputs, *call.outputs, entries)
