"""A batch's entries, grouped by the table row that each refers to."""

from typing import Any

from symrt.storage.buffers import Buffer
from symrt.storage.device import Array, Device, Shape
from symrt.storage.dtypes import INT64

GROUPING = "grouping"  # a storage type that exists only inside programs


class Grouping(Buffer):
    """The result of stably sorting a batch's entries (a CSR's stored values, or ids) by table row.

    Group `g`, for `g < count`, is table row `rows[g]`; rows ascend. Its entries are `order[starts[g]:starts[g + 1]]`,
    and `owners`, beside `order`, has the batch row of each. `slots[entry]` is the entry's group.
    The arrays may be longer than their content.
    """

    __slots__ = ("count", "order", "owners", "rows", "scratch", "slots", "source", "starts")
    stype = GROUPING
    rows: Array
    starts: Array
    order: Array
    owners: Array
    slots: Array

    def __init__(self, shape: Shape, device: Device) -> None:
        self.shape, self.dtype, self.device = shape, INT64, device
        self.count = 0  # on a GPU, an upper bound
        self.source: object = None  # the CSR pattern that was grouped, so that it is not grouped again
        self.scratch: Any = None  # belongs to the device's kernels
