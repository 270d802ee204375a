"""A Module's growing tables: making them, saying how their rows start, and the user's handle on one."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np

from symrt.frontend.ndarray import NDArray
from symrt.graph.symbolic import Node
from symrt.ops.core.builder import Value
from symrt.ops.growing.placement import Undecided
from symrt.ops.growing.slot_array import SlotArray
from symrt.ops.growing.table import ParameterTable
from symrt.storage.buffers import blocks_of
from symrt.storage.device import CPU, Device
from symrt.storage.errors import MXNetError, MXNetIndexError, MXNetTypeError, MXNetValueError
from symrt.training.initializer import DEFAULT_INITIALIZER, InitDesc, UnknownParameter, random_start


def new_table(node: Node, like: Value, device: Device) -> SlotArray:
    """Until an initializer says otherwise, its rows start as the variable's `init` says, or as a Module's default."""
    assert node.growth is not None
    with CPU.apart_from_the_generator():
        start = random_start(node.name, "uniform", DEFAULT_INITIALIZER.scale)
        rows = SlotArray.of_new_table(node.name, node.growth, start, like.shape, like.dtype, device)
        set_start(rows.table, InitDesc(node.name, node.text), DEFAULT_INITIALIZER)
    return rows


def undecided_table(node: Node, like: Value, device: Device, holders: int) -> ParameterTable:
    """A table with no rows, for a parameter that may be spread over so many ranks."""
    if node.growth is None:
        return ParameterTable.undecided(node.name, like.shape, like.stype, like.dtype, device, holders)
    return ParameterTable(node.name, like.shape, like.stype, new_table(node, like, device), Undecided(holders))


def empty_like(table: ParameterTable, device: Device) -> SlotArray:
    index = table.index
    return SlotArray.of_new_table(table.name, index.growth, index.start, table.shape, table.dtype, device)


def set_start(table: ParameterTable, desc: InitDesc, initializer: Any) -> None:
    """Let an initializer say how new rows start, if it knows the parameter. The table's rows stay as they are."""
    table.placement.meet()
    trial = empty_like(table, CPU)

    def ask() -> None:
        with contextlib.suppress(UnknownParameter):  # it need not know a parameter whose value is given
            _run(initializer, desc, trial)

    table.placement.attempt(ask)
    table.share_start(trial.index.start)


def initialize(table: ParameterTable, desc: InitDesc, initializer: Any) -> None:
    """Empty a table, and let the first holder's initializer say how its rows start. `Load` gives it rows instead."""
    trial = empty_like(table, CPU)
    table.placement.attempt(lambda: None if table.placement.rank else _run(initializer, desc, trial))
    table.rows.clear()
    table.share_start(trial.index.start)
    table.replace(blocks_of(trial))


def _run(initializer: Any, desc: InitDesc, rows: SlotArray) -> None:
    before = rows.index.start
    try:
        initializer(desc, NDArray._wrap(rows))
        if rows.index.start is before and not desc._is_loaded:
            raise MXNetValueError("the initializer does not say how a new row starts")
    except MXNetError as error:
        raise type(error)(
            f"{error} ({desc!r} is a growing table, whose rows can start from Zero, One, Constant, Uniform, Normal, "
            "Xavier or MSRAPrelu. Give its Variable one of those as `init`)"
        ) from None


class GrowingTable:
    """One of a Module's growing tables, as it is now. `Module.get_table` gives it, and `len` its number of rows.

    In a distributed job it is the whole table, and any one rank may use it.
    """

    lock: Any = contextlib.nullcontext()  # the Module's

    def __init__(self, table: ParameterTable) -> None:
        self._table = table

    def __len__(self) -> int:
        with self.lock:
            return self._table.count_ids()

    @property
    def nbytes(self) -> int:
        """The memory that it uses, with its optimizer states, its index and its counts."""
        with self.lock:
            return self._table.count_bytes()

    def ids(self) -> np.ndarray:
        """The ids that have a row, in ascending order."""
        with self.lock:
            return self._table.ids()

    def holds(self, ids: Any) -> np.ndarray:
        """Whether each id has a row, as a NumPy array of bools.

        Parameters
        ----------
        ids : array-like of integers
            Of any shape, which the result has too.
        """
        ids = self._checked(ids)
        with self.lock:
            return self._table.holds(ids).reshape(ids.shape)

    def read(self, ids: Any) -> np.ndarray:
        """A copy of some rows, as a NumPy array. An id that has no row reads zeros.

        Parameters
        ----------
        ids : array-like of integers
            Of any shape. The result has that shape, followed by a row's.
        """
        with self.lock:
            return self._table.read(self._checked(ids))

    def drop(self, ids: Any) -> int:
        """Forget some ids, with their optimizer states and their counts. Returns how many had a row.

        Parameters
        ----------
        ids : array-like of integers
            Of any shape. They may repeat, and need not have rows.
        """
        with self.lock:
            return self._table.drop(self._checked(ids))

    def _checked(self, ids: Any) -> np.ndarray:
        found = ids.asnumpy() if isinstance(ids, NDArray) else np.asarray(ids)
        if not found.size:
            return found
        if found.dtype.kind not in "iu":
            raise MXNetTypeError(f"ids must be integers below 2**63, but these are {found.dtype}")
        for extreme in (int(found.min()), int(found.max())):
            if not 0 <= extreme < self._table.shape[0]:
                raise MXNetIndexError(f"the id {extreme} is out of range for a table of {self._table.shape[0]} rows")
        return found
