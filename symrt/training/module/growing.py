"""A Module's growing tables: making them, saying how their rows start, and the user's handle on one."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np

from symrt.frontend.ndarray import NDArray
from symrt.graph.symbolic import Node
from symrt.ops.core.builder import Value
from symrt.ops.growing.settings import Growth
from symrt.ops.growing.table import GrowingRows
from symrt.storage.buffers import Buffer
from symrt.storage.device import CPU, Device
from symrt.storage.dtypes import INT64
from symrt.storage.errors import MXNetError, MXNetIndexError, MXNetTypeError
from symrt.training.initializer import InitDesc, Uniform, random_start

DEFAULT_INITIALIZER = Uniform(0.01)


def new_table(node: Node, like: Value | Buffer, device: Device) -> GrowingRows:
    """Until an initializer says otherwise, its rows start as the variable's `init` says, or as a Module's default."""
    assert node.growth is not None
    with CPU.apart_from_the_generator():
        start = random_start(node.name, "uniform", DEFAULT_INITIALIZER.scale)
        table = GrowingRows(like.shape, like.dtype, device, node.growth, start)
        set_start(table, InitDesc(node.name, node.text), DEFAULT_INITIALIZER)
    return table


def set_start(table: GrowingRows, desc: InitDesc, initializer: Any) -> None:
    """Let an initializer say how new rows start, if it can. The table's rows stay as they are."""
    trial = GrowingRows(table.shape, table.dtype, CPU, Growth(), table.start)
    with contextlib.suppress(MXNetError):  # it need not know a parameter whose value is given
        initializer(desc, NDArray._wrap(trial))
    table.start = trial.start


def initialize(table: GrowingRows, desc: InitDesc, initializer: Any) -> None:
    """Empty a table, and let an initializer say how its rows start. `Load` gives it rows instead."""
    table.clear()
    try:
        initializer(desc, NDArray._wrap(table))
    except MXNetError as error:
        raise type(error)(
            f"{error} ({desc!r} is a growing table, whose rows can start from Zero, One, Constant, Uniform, Normal, "
            "Xavier or MSRAPrelu)"
        ) from None


class GrowingTable:
    """One of a Module's growing tables, as it is now. `Module.get_table` gives it, and `len` its number of rows."""

    def __init__(self, table: GrowingRows) -> None:
        self._table = table

    def __len__(self) -> int:
        return self._table.count

    @property
    def nbytes(self) -> int:
        """The memory that it uses, with its optimizer states, its index and its counts."""
        return self._table.nbytes

    def ids(self) -> np.ndarray:
        """The ids that have a row, in ascending order."""
        return self._table.device.to_host(self._table.indices)

    def read(self, ids: Any) -> np.ndarray:
        """A copy of these ids' rows. An id that has none reads zeros."""
        return self._table.device.to_host(self._table.read_rows(self._checked(ids)))

    def drop(self, ids: Any) -> int:
        """Forget these ids, with their optimizer states and their counts. Returns how many had a row."""
        return self._table.drop(self._checked(ids))

    def _checked(self, ids: Any) -> np.ndarray:
        found = ids.asnumpy() if isinstance(ids, NDArray) else np.asarray(ids)
        if not found.size:
            return found.astype(INT64)
        if found.dtype.kind not in "iu":
            raise MXNetTypeError(f"ids must be integers below 2**63, but these are {found.dtype}")
        for extreme in (int(found.min()), int(found.max())):
            if not 0 <= extreme < self._table.shape[0]:
                raise MXNetIndexError(f"the id {extreme} is out of range for a table of {self._table.shape[0]} rows")
        return found.astype(INT64)
