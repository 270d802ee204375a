"""What every iterator shares: the description of an input, a batch, and the iteration protocol."""

from __future__ import annotations

import copy
import operator
import os
from collections import namedtuple
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from symrt.storage.errors import MXNetError, MXNetTypeError, MXNetValueError

Order = dict[str, Any]  # Integers and int64 arrays, by name.

_ARRAY_LISTS = (list, tuple, type(None))


class DataDesc(namedtuple("DataDesc", ["name", "shape"])):
    """The name and shape of an input. It unpacks as that pair, and also carries a dtype and a layout.

    Parameters
    ----------
    name : the variable that it feeds.
    shape, dtype : those of one batch.
    layout : a letter for each axis, of which "N" is the batch's.
    """

    dtype: Any
    layout: str | None

    def __new__(cls, name: str, shape: Sequence[int], dtype: Any = np.float32, layout: str | None = "NCHW") -> DataDesc:
        desc = super().__new__(cls, name, shape)
        desc.dtype, desc.layout = dtype, layout
        return desc

    def __repr__(self) -> str:
        return f"DataDesc[{self.name},{self.shape},{self.dtype},{self.layout}]"

    @staticmethod
    def get_batch_axis(layout: str | None) -> int:
        """The position of 'N' in a layout: 0 without a layout, and -1 if it has no 'N'.

        Parameters
        ----------
        layout : a letter for each axis, such as "TNC", or None.
        """
        return 0 if layout is None else layout.find("N")

    @staticmethod
    def get_list(
        shapes: Iterable[tuple[str, Sequence[int]]], types: Iterable[tuple[str, Any]] | None
    ) -> list[DataDesc]:
        """A DataDesc for each input.

        Parameters
        ----------
        shapes : (name, shape) pairs.
        types : (name, dtype) pairs, or None for float32.
        """
        if types is None:
            return [DataDesc(name, shape) for name, shape in shapes]
        dtypes = dict(types)
        return [DataDesc(name, shape, dtypes[name]) for name, shape in shapes]


class DataBatch:
    """The arrays of one step.

    Parameters
    ----------
    data, label : lists of arrays, in the order of the iterator's descriptions.
    pad : how many rows at the end only fill the batch.
    index, bucket_key : for your own use, such as the rows' numbers.
    provide_data, provide_label : a DataDesc for each array.
    """

    def __init__(
        self,
        data: Any,
        label: Any = None,
        pad: int | None = None,
        index: Any = None,
        bucket_key: Any = None,
        provide_data: Sequence[Any] | None = None,
        provide_label: Sequence[Any] | None = None,
    ) -> None:
        if not (isinstance(data, _ARRAY_LISTS) and isinstance(label, _ARRAY_LISTS)):
            role, arrays = ("label", label) if isinstance(data, _ARRAY_LISTS) else ("data", data)
            raise MXNetTypeError(f"DataBatch: {role} must be a list of arrays, not {type(arrays).__name__}")
        self.data: Any = data
        self.label: Any = label
        self.pad = pad
        self.index = index
        self.bucket_key = bucket_key
        self.provide_data = provide_data
        self.provide_label = provide_label

    def __str__(self) -> str:
        data, label = ([array.shape for array in arrays] if arrays else None for arrays in (self.data, self.label))
        return f"{type(self).__name__}: data shapes: {data} label shapes: {label}"


class DataIter:
    """The base of all iterators.

    A subclass sets `provide_data` and `provide_label`, and defines `reset` and either `next` or else
    `iter_next` with the `get` methods.

    Parameters
    ----------
    batch_size : the rows in a batch.
    """

    provide_data: list[DataDesc]
    provide_label: list[DataDesc]

    def __init__(self, batch_size: int = 0) -> None:
        self.batch_size = batch_size

    def __iter__(self) -> DataIter:
        return self

    def __next__(self) -> DataBatch:
        return self.next()

    def reset(self) -> None:
        """Go back to the first batch."""

    def next(self) -> DataBatch:
        """Return the next batch, or raise StopIteration at the end of the epoch."""
        if not self.iter_next():
            raise StopIteration
        return DataBatch(self.getdata(), self.getlabel(), self.getpad(), self.getindex())

    def iter_next(self) -> bool:
        """Move to the next batch, and say whether there is one."""
        return False

    def getdata(self) -> Any:
        """The data of the current batch."""

    def getlabel(self) -> Any:
        """The labels of the current batch."""

    def getindex(self) -> Any:
        """The row numbers of the current batch, where the iterator keeps them."""

    def getpad(self) -> Any:
        """How many rows at the end of the current batch only fill it."""

    def _get_order(self) -> Order:
        """For a checkpoint: all that decides which rows this epoch and later ones give, but for NumPy's generator."""
        return {}

    def _set_order(self, order: Order) -> None:
        """Restart the epoch that `_get_order` described, drawing no random numbers. Other data's order is ignored."""


class WholeBatchIter(DataIter):
    """An iterator that makes each batch in one piece, in `_read`, and answers the `get` methods from it."""

    _batch: DataBatch | None = None

    def _read(self) -> DataBatch | None:
        raise NotImplementedError

    def _current(self) -> DataBatch:
        if self._batch is None:
            raise MXNetError(f"{type(self).__name__} is not at a batch: call next() or iter_next() first")
        return self._batch

    def iter_next(self) -> bool:
        self._batch = self._read()
        return self._batch is not None

    def next(self) -> DataBatch:
        if not self.iter_next() or self._batch is None:
            raise StopIteration
        return self._batch

    def getdata(self) -> Any:
        return self._current().data

    def getlabel(self) -> Any:
        return self._current().label

    def getindex(self) -> Any:
        return self._current().index

    def getpad(self) -> Any:
        return self._current().pad


class RestartingIter(WholeBatchIter):
    """An iterator whose batches come from a generator, which it starts again at the same batch when it must.

    A generator that an error or Ctrl-C has passed through would look like a finished epoch. One that a fork has
    copied shares its open files with the parent, and has lost its threads. And none can be pickled.
    """

    _given = 0  # Batches of this epoch.
    _batches: Iterator[DataBatch] | None = None
    _process = 0

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_batches": None}

    def _epoch(self, start: int) -> Iterator[DataBatch]:
        """This epoch's batches, from number `start` on. It must not change the iterator."""
        raise NotImplementedError

    def _end_epoch(self) -> None:
        """Called when the epoch is found to have no more batches."""

    def _rewind(self) -> None:
        self._batches, self._given = None, 0

    def _read(self) -> DataBatch | None:
        batches, self._batches = self._batches, None  # It is put back only if all goes well.
        if batches is None or self._process != os.getpid():
            # The generator refers to a copy, so that a dropped iterator frees its data and threads at once.
            batches, self._process = copy.copy(self)._epoch(self._given), os.getpid()
        if (batch := next(batches, None)) is None:
            self._end_epoch()
        self._batches, self._given = batches, self._given + (batch is not None)
        return batch


class SeededIter(RestartingIter):
    """An iterator whose epoch follows from one seed, which `reset` gives to `_set_order`."""

    def _get_order(self) -> Order:
        return {"seed": self._seed}

    def _set_order(self, order: Order) -> None:
        if "seed" in order:
            self._seed = int(order["seed"])
            self._rewind()


def whole_number(name: str, value: Any, least: int = 1) -> int:
    """Check a count that the user gave."""
    try:
        number = int(value) if isinstance(value, str) else operator.index(value)
    except (TypeError, ValueError):
        raise MXNetTypeError(f"{name} must be an integer, not {value!r}") from None
    if number < least:
        raise MXNetValueError(f"{name} must be at least {least}, not {number}")
    return number
