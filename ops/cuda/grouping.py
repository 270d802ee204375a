"""Grouping a batch's entries by table row, without waiting to learn how many groups there are."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

from symrt.ops.core.kernel import Call, Steps, tuned
from symrt.ops.cuda.launch import BLOCK, WARP, GpuLaunch, SetSize, ceil_divide, elements, kernel
from symrt.ops.internal.grouped import check_entries
from symrt.storage.device import Device
from symrt.storage.dtypes import INT32, INT64

TILE, DIGIT_BITS, DIGITS = 2048, 8, 256  # as in grouping.cu
_MOST_FOR_A_WARP = 256  # counts to add up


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


def group(device: Device, keys: Any, size: int, out: Groups, capacity: int = 0, indptr: Any = None) -> list[GpuLaunch]:
    """The keys are below `size`, and with `indptr` are a CSR matrix's columns. `out.rows` has `capacity` places."""
    entries, named = elements(keys), functools.partial(kernel, device, "grouping.cu")
    check_entries(entries)
    if not entries:
        return []
    batch, blocks = (indptr, 0 if indptr is None else elements(indptr) - 1, entries), ceil_divide(entries, BLOCK)
    launches, keys = _sort(device, batch, keys, size, out.order)
    counts = device.empty((blocks,), INT32)
    return [
        *launches,
        named("count_groups", keys.dtype).over(entries, *batch, keys, counts),
        _sum_counts(device, counts, 1, blocks, out.layout),
        named("describe_groups", keys.dtype).over(entries, *batch, keys, counts, capacity, *out),
    ]


def _sort(device: Device, batch: tuple[Any, ...], keys: Any, size: int, order: Any) -> tuple[list[GpuLaunch], Any]:
    """The launches that fill `order`, and the keys that they sort. Only the bits that `size` needs are looked at.

    A lone tile counts for itself. Its other launches are then empty, which keeps it in step with its siblings.
    """
    entries, named = elements(keys), functools.partial(kernel, device, "grouping.cu")
    tiles, shifts = ceil_divide(entries, TILE), range(0, max(size - 1, 1).bit_length(), DIGIT_BITS)
    counted, dtype = tiles if tiles > 1 else 0, INT32 if size <= 2**31 else INT64
    counts, totals = device.empty((DIGITS * counted,), INT32), device.empty((DIGITS,), INT32)
    spare = entries if len(shifts) > 1 else 0
    targets = (device.empty((entries,), dtype), order), (device.empty((spare,), dtype), device.empty((spare,), INT32))
    launches, origins = [], None
    for number, shift in enumerate(shifts):
        target = targets[(len(shifts) - 1 - number) % 2]  # the last pass writes the first
        move = named("move_entries", keys.dtype, dtype)
        launches += [
            named("count_digits", keys.dtype).over(counted * BLOCK, *batch, keys, shift, counts, tiles),
            _sum_counts(device, counts, DIGITS if counted else 0, tiles, totals),
            move.over(tiles * BLOCK, *batch, keys, origins, shift, counts, totals, tiles, *target),
        ]
        keys, origins = target
    return launches, keys


def _sum_counts(device: Device, counts: Any, lines: int, length: int, totals: Any) -> GpuLaunch:
    team = WARP if length <= _MOST_FOR_A_WARP else BLOCK
    return kernel(device, "grouping.cu", "sum_counts").over(lines * team, counts, lines, length, team, totals)


@tuned("gpu", "_group")
def sort_entries(call: Call) -> Steps:
    (keys, *indptr), (rows, *others), attrs = call.inputs, call.outputs, call.attrs
    size = int(attrs.size)
    capacity = 0 if attrs.every_row else min(elements(keys), size)
    out = Groups(None if attrs.every_row else rows, *others)
    return [SetSize(call.sizes, attrs.count, capacity), *group(call.device, keys, size, out, capacity, *indptr)]


@tuned("gpu", "_slots_by_entry")
def unsort(call: Call) -> GpuLaunch:
    entries = elements(call.outputs[0])
    return kernel(call.device, "grouping.cu", "slots_by_entry").over(entries, *call.inputs, *call.outputs, entries)


@tuned("gpu", "_bags_of")
def divided(call: Call) -> GpuLaunch:
    entries, sizes = elements(call.outputs[0]), (int(call.attrs.length), int(call.attrs.inner))
    return kernel(call.device, "grouping.cu", "bags_of").over(entries, *call.inputs, *call.outputs, entries, *sizes)
