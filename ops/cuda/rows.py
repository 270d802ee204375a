"""Row_sparse buffers whose number of rows only the device knows.

Asking for the number would wait for the device. So a kernel writes as many rows as there could be, and fills the spare
places by repeating the last row's number. Our kernels recognise those and skip them. The buffer's count is then
`AtMost` that many, and any other reader waits for the real one.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from symrt.ops.core.kernel import Call, Plan, Planned, Step, Steps
from symrt.ops.cuda.launch import run
from symrt.storage.buffers import DENSE, AtMost, Buffer, RowSparse
from symrt.storage.device import Array


class KernelRows(NamedTuple):
    """A dense or row_sparse buffer as three kernel arguments."""

    values: Array
    rows: Array | None  # None if they are the first `stored`
    stored: int


def as_table(buffer: Any) -> KernelRows:
    if buffer.stype == DENSE:
        return KernelRows(buffer.flat, None, buffer.shape[0])
    if not isinstance(buffer, RowSparse):  # its rows lie in no order, so a kernel reads a copy
        return KernelRows(buffer.values.reshape(-1), buffer.indices, buffer.count_rows())
    known = buffer.count_without_waiting()
    if isinstance(known, AtMost):
        count = known.bound
    elif (count := int(known)) in (0, buffer.shape[0]):
        return KernelRows(buffer.value_buffer[: count * buffer.width], None, count)
    return KernelRows(buffer.value_buffer[: count * buffer.width], buffer.row_buffer[:count], count)


def is_padded(buffer: Buffer) -> bool:
    return isinstance(buffer, RowSparse) and isinstance(buffer.count_without_waiting(), AtMost)


def table_arguments(buffer: Any) -> tuple[Any, ...]:
    """`as_table` for a `GpuLaunch`, which finds a dense buffer's memory when it runs."""
    return (buffer, None, buffer.shape[0]) if buffer.stype == DENSE else as_table(buffer)


def with_tables(call: Call, make: Callable[[], Sequence[Step]]) -> Steps:
    """The launches that `make` gives. If an input's rows may change from run to run, they are made anew for each."""
    if all(buffer.stype == DENSE or buffer in call.whole for buffer in call.inputs):
        return list(make())
    sparse = [buffer for buffer in call.inputs if buffer.stype != DENSE]
    if all(isinstance(buffer, RowSparse) for buffer in sparse):
        return [Planned(lambda: Plan(tuple(map(layout_of, sparse)), make))]
    return [lambda: run(make())]


def layout_of(buffer: RowSparse) -> Hashable:
    """All that `as_table` depends on."""
    return buffer.count_without_waiting(), buffer.value_buffer.data.ptr, buffer.row_buffer.data.ptr


def store_rows(out: RowSparse, rows: Array, padded: bool = True) -> Array:
    """Make `out` store these rows, and return the memory for their values, which the caller writes."""
    count = len(rows)
    (out.resize_at_most if padded else out.resize)(count)
    out.row_buffer[:count] = rows
    return out.value_buffer[: count * out.width]
