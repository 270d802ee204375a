"""Adding a batch's gradient to the total of a step."""

from __future__ import annotations

import weakref
from typing import Any, cast

from symrt.ops.core.elastic import SizeValues
from symrt.ops.core.kernel import Call, Plan, Planned, Step, Steps, prepare_reference, tuned
from symrt.ops.cuda.grouping import Groups, group
from symrt.ops.cuda.launch import FLOATS, elements, kernel, pack_length
from symrt.ops.cuda.rows import as_table, layout_of
from symrt.storage.buffers import DENSE, RowSparse
from symrt.storage.cuda import CudaDevice
from symrt.storage.dtypes import INT64

# For each program and total: the two memories that the total alternates between, so that no addition copies it back.
_memories: weakref.WeakKeyDictionary[SizeValues, dict[RowSparse, list[RowSparse]]] = weakref.WeakKeyDictionary()


@tuned("gpu", "_accumulate")
def add_to_total(call: Call) -> Steps | Planned:
    (total, gradient, *compact), device, adds = call.inputs, cast(CudaDevice, call.device), int(call.attrs.adds)
    is_alike = total.device is device and gradient.stype == DENSE and gradient.dtype == total.dtype
    count = elements(total)
    if is_alike and count and compact and total.stype != DENSE:
        return Planned(lambda: _plan_union(call))
    if is_alike and count and not compact and total.stype == DENSE and total.dtype in FLOATS:
        length = pack_length(total.dtype, count)
        add = kernel(device, "totals.cu", "add_dense", total.dtype, length)
        return [
            add.over(count // length, gradient, count, adds, device.fault, total, packed=[gradient, total], reach=count)
        ]
    return [device.synchronize, prepare_reference(call)]  # which would add a refused batch too


def _plan_union(call: Call) -> Plan:
    """The total gets room for its rows and all of the batch's, since only the device knows which are new."""
    (total, gradient, rows), device = call.inputs, cast(CudaDevice, call.device)
    if not call.attrs.adds:
        total.clear()
    if not (count := elements(rows)):
        return Plan(None, list)
    old, old_layout = as_table(total), layout_of(total)
    bound = min(old.stored + count, total.shape[0])
    before = total.memory_in_use()
    _move_to_other_memory(call, total, bound, is_in_use=old.stored > 0)
    rows_out, sums = total.row_buffer[:bound], total.value_buffer[: bound * total.width]

    def launches() -> list[Step]:
        keys, length = device.empty((old.stored + count,), INT64), pack_length(total.dtype, total.width)
        united = device.empty((bound,), INT64)
        join = kernel(device, "totals.cu", "join_rows").over(len(keys), old.rows, old.stored, rows, count, keys)
        sorting: list[Any] = group(device, keys, total.shape[0], Groups.empty(device, len(keys), united), bound)
        add = kernel(device, "totals.cu", "add_at_rows", total.dtype, length)
        arguments = *old, gradient, rows, count, united, bound, total.width, device.fault, rows_out, sums
        adding = add.over(len(sums) // length, *arguments, packed=[old.values, gradient, sums], reach=len(sums))
        return [join, *sorting, adding]

    return Plan((old_layout if old.stored else None, layout_of(total)), launches, lambda: total.use_memory(before))


def _move_to_other_memory(call: Call, total: RowSparse, bound: int, is_in_use: bool) -> None:
    """The content is lost. A step's first batch always gets the same memory, so every step has the same addresses."""
    pairs = _memories.setdefault(call.sizes, {})
    if total not in pairs:
        pairs[total] = [RowSparse(total.shape, total.dtype, total.device) for _ in range(2)]
    first, second = pairs[total]
    other = second if is_in_use and total.value_buffer is first.value_buffer else first
    other.resize(bound)
    total.row_buffer, total.value_buffer = other.row_buffer, other.value_buffer
    total.resize_at_most(bound)
