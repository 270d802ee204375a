"""Grouping a batch's entries by table row, without waiting to learn how many groups there are."""

from __future__ import annotations

from symrt.ops.core.kernel import Call, Step, tuned
from symrt.ops.cuda.launch import BLOCK, kernel
from symrt.ops.cuda.rows import store_rows
from symrt.storage.buffers import Csr
from symrt.storage.device import Array, Device
from symrt.storage.dtypes import INT32, INT64
from symrt.storage.grouping import Grouping

ENTRY_BITS = 12  # as in grouping.cu


def group(out: Grouping, keys: Array, indptr: Array | None = None) -> None:
    """Group `keys`, which are below `out.shape[0]`. With `indptr` they are a CSR matrix's columns."""
    device, xp, entries, size = out.device, out.device.xp, len(keys), int(out.shape[0])
    out.count = min(entries, size)
    if out.scratch is None or len(out.scratch) <= entries:
        _reserve(out, entries + entries // 4 + 1, device)
    results = out.rows, out.starts, out.slots, out.owners
    sizes = entries, 0 if indptr is None else len(indptr) - 1, out.count
    if not entries:
        out.starts.fill(0)
    elif entries <= 2**ENTRY_BITS and size < 2 ** (63 - ENTRY_BITS):
        launch = kernel(device, "grouping.cu", "group_in_block", keys.dtype)
        launch(BLOCK, keys, indptr, out.order, out.scratch, *results, *sizes)
    else:
        keys = keys.astype(INT32, copy=False) if size <= 2**31 else keys  # a radix sort's time grows with the width
        out.order[:entries], numbers = xp.argsort(keys), out.scratch[:entries]
        kernel(device, "grouping.cu", "mark_groups", keys.dtype)(entries, keys, out.order, numbers, entries)
        launch = kernel(device, "grouping.cu", "describe_groups", keys.dtype)
        launch(entries, keys, indptr, out.order, xp.cumsum(numbers), *results, *sizes)


def _reserve(out: Grouping, capacity: int, device: Device) -> None:
    arrays = [device.empty((capacity,), INT64) for _ in range(6)]
    out.rows, out.starts, out.slots, out.owners, out.order, out.scratch = arrays


@tuned("gpu", "_group")
def group_entries(call: Call) -> Step:
    (source,), (out,) = call.inputs, call.outputs
    if not isinstance(source, Csr):
        return lambda: group(out, source.flat)

    def step() -> None:
        pattern = source.pattern
        if out.source is not pattern:
            out.source = None
            group(out, pattern.indices, pattern.indptr)
            out.source = pattern

    return step


@tuned("gpu", "_spread_rows")
def spread_rows(call: Call) -> Step:
    (compact, grouping), (out,) = call.inputs, call.outputs

    def step() -> None:
        values = store_rows(out, grouping.rows[: grouping.count])
        values[...] = compact.flat[: len(values)]

    return step
