"""Row_sparse buffers whose number of rows only the device knows.

Asking for the number would wait for the device. So a kernel writes as many rows as there could be, and fills the spare
places by repeating the last row's number. Our kernels recognise those and skip them. Any other reader first settles the
buffer, which waits and cuts them off.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from symrt.ops.core.kernel import Call, Step, Steps
from symrt.ops.cuda.launch import run
from symrt.storage.buffers import DENSE, RowSparse
from symrt.storage.device import Array


@dataclass(frozen=True)
class Padded:
    count: int  # with the padding

    def settle(self, buffer: Any) -> None:
        device, rows = buffer.device, buffer.row_buffer[: self.count]
        with device.current():
            (last,) = device.to_host(device.xp.searchsorted(rows, rows[-1:]))
        buffer.resize(int(last) + 1)


class KernelRows(NamedTuple):
    """A dense or row_sparse buffer as three kernel arguments."""

    values: Array
    rows: Array | None  # None if they are the first `stored`
    stored: int


def as_table(buffer: Any) -> KernelRows:
    if not isinstance(buffer, RowSparse):
        return KernelRows(buffer.flat, None, buffer.shape[0])
    if isinstance(buffer.pending, Padded):
        count = buffer.pending.count
    elif (count := int(buffer.count)) in (0, buffer.shape[0]):
        return KernelRows(buffer.value_buffer[: count * buffer.width], None, count)
    return KernelRows(buffer.value_buffer[: count * buffer.width], buffer.row_buffer[:count], count)


def table_arguments(buffer: Any) -> tuple[Any, ...]:
    """`as_table` for a `GpuLaunch`, which finds a dense buffer's memory when it runs."""
    return (buffer, None, buffer.shape[0]) if buffer.stype == DENSE else as_table(buffer)


def with_tables(call: Call, make: Callable[[], Sequence[Step]]) -> Steps:
    """The launches that `make` gives. If an input's rows may change from run to run, they are made anew for each."""
    if all(buffer.stype == DENSE or buffer in call.whole for buffer in call.inputs):
        return list(make())
    return [lambda: run(make())]


def store_rows(out: RowSparse, rows: Array, padded: bool = True) -> Array:
    """Make `out` store these rows, and return the memory for their values, which the caller writes."""
    count = len(rows)
    out.resize(count)
    out.row_buffer[:count] = rows
    if padded and count > 1:
        out.pending = Padded(count)
    return out.value_buffer[: count * out.width]
