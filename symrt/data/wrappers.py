"""Iterators that wrap other iterators."""

from __future__ import annotations

import functools
import os
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from symrt.data.background import BackgroundCall, Workers
from symrt.data.batch import DataBatch, DataDesc, DataIter, Order, WholeBatchIter, whole_number
from symrt.frontend.binding import check_names
from symrt.storage.errors import MXNetError, MXNetValueError

Renaming = Sequence[Mapping[str, str]] | None


class ResizeIter(WholeBatchIter):
    """Gives exactly `size` batches an epoch, starting `data_iter` again whenever it runs out.

    Parameters
    ----------
    data_iter : the iterator to read.
    size : the batches in an epoch.
    reset_internal : if False, an epoch carries on where the last one stopped.
    """

    def __init__(self, data_iter: DataIter, size: int, reset_internal: bool = True) -> None:
        super().__init__(data_iter.batch_size)
        self.data_iter = data_iter
        self.size = whole_number("size", size, least=0)
        self.reset_internal = reset_internal
        self.provide_data = data_iter.provide_data
        self.provide_label = data_iter.provide_label
        self._given = 0
        self._taken = 0  # From the inner iterator's current epoch.

    def __len__(self) -> int:
        return self.size

    def reset(self) -> None:
        self._given = 0
        if self.reset_internal:
            self._restart()

    def _restart(self) -> None:
        self._taken = 0
        self.data_iter.reset()

    def _get_order(self) -> Order:
        return _joined_order([self.data_iter]) | {"taken": 0 if self.reset_internal else self._taken}

    def _set_order(self, order: Order) -> None:
        _restore_order([self.data_iter], order)
        self._given, self._taken = 0, int(order.get("taken", 0))
        for _ in range(self._taken):
            _next_or_none(self.data_iter)

    def _read(self) -> DataBatch | None:
        if self._given == self.size:
            return None
        batch = _next_or_none(self.data_iter)
        if batch is None:
            self._restart()
            batch = _next_or_none(self.data_iter)
        if batch is not None:
            self._given, self._taken = self._given + 1, self._taken + 1
        return batch


class PrefetchingIter(WholeBatchIter):
    """Reads one batch ahead on other threads, and joins the batches of several iterators into one.

    Parameters
    ----------
    iters : an iterator, or a list of some with equally many rows.
    rename_data, rename_label : one {old name: new name} for each iterator.
    """

    def __init__(
        self, iters: DataIter | Sequence[DataIter], rename_data: Renaming = None, rename_label: Renaming = None
    ) -> None:
        self.iters: list[Any] = list(iters) if isinstance(iters, (list, tuple)) else [iters]
        if not self.iters:
            raise MXNetValueError("PrefetchingIter needs at least one iterator")
        self.provide_data = _renamed([it.provide_data for it in self.iters], rename_data)
        self.provide_label = _renamed([it.provide_label or [] for it in self.iters], rename_label)
        super().__init__(self.provide_data[0].shape[0])
        self._process = 0
        self._ahead = self._next_tasks()  # One for each iterator. It is empty while they are being reset.
        self._submit()

    def reset(self) -> None:
        self._start_again(lambda: [it.reset() for it in self.iters])

    def _get_order(self) -> Order:
        self._wait()
        return _joined_order(self.iters)

    def _set_order(self, order: Order) -> None:
        self._start_again(lambda: _restore_order(self.iters, order))

    def _start_again(self, rewind: Callable[[], Any]) -> None:
        self._wait()
        self._ahead = []
        rewind()
        self._ahead = self._next_tasks()
        self._submit()

    def _next_tasks(self) -> list[BackgroundCall]:
        return [BackgroundCall(functools.partial(_next_or_none, it)) for it in self.iters]

    def _submit(self) -> None:
        if self._process != os.getpid():
            self._workers, self._process = Workers(len(self.iters)), os.getpid()
        for task in self._ahead:
            self._workers.submit(weakref.ref(task))

    def _wait(self) -> None:
        if self._process == os.getpid():
            self._submit()  # Ctrl-C may have come before they were submitted. None runs twice.
            for task in self._ahead:
                task.wait()

    def _read(self) -> DataBatch | None:
        if self._process != os.getpid():
            raise MXNetError("PrefetchingIter: threads do not survive a fork; call reset() in the new process")
        if not self._ahead:
            self.reset()
        self._wait()
        batches = [batch for task in self._ahead if (batch := task.result()) is not None]
        if not batches:
            return None
        if len(batches) < len(self.iters) or len({batch.pad or 0 for batch in batches}) > 1:
            raise MXNetError("PrefetchingIter: the iterators hold different numbers of rows")
        joined = DataBatch(
            [array for batch in batches for array in batch.data],
            [array for batch in batches for array in batch.label or []],
            batches[0].pad,
            batches[0].index,
            provide_data=self.provide_data,
            provide_label=self.provide_label,
        )
        self._ahead = self._next_tasks()
        for task in self._ahead:  # No Python function is entered here, so Ctrl-C can hardly cost the batch.
            self._workers.submit(weakref.ref(task))
        return joined


def _next_or_none(data_iter: DataIter) -> DataBatch | None:
    try:
        return data_iter.next()
    except StopIteration:
        return None


def _joined_order(iters: Sequence[Any]) -> Order:
    orders: list[Order] = [getattr(it, "_get_order", dict)() for it in iters]
    return {f"{place}.{name}": value for place, order in enumerate(orders) for name, value in order.items()}


def _restore_order(iters: Sequence[Any], joined: Order) -> None:
    for place, it in enumerate(iters):
        order = {name.partition(".")[2]: value for name, value in joined.items() if name.startswith(f"{place}.")}
        if order and hasattr(it, "_set_order"):
            it._set_order(order)
        else:
            it.reset()


def _renamed(inputs: list[list[DataDesc]], renaming: Renaming) -> list[DataDesc]:
    if renaming is not None and len(renaming) != len(inputs):
        raise MXNetValueError(f"PrefetchingIter: {len(renaming)} renamings were given for {len(inputs)} iterators")
    joined = []
    for descs, names in zip(inputs, renaming or [{}] * len(inputs)):
        check_names(names, [desc[0] for desc in descs], "PrefetchingIter: a renaming", "input of its iterator")
        for given in descs:
            desc = given if isinstance(given, DataDesc) else DataDesc(*given)
            joined.append(DataDesc(names.get(desc.name, desc.name), desc.shape, desc.dtype, desc.layout))
    return joined
