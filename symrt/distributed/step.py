"""A training step of all ranks together."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from symrt.distributed.job import Action
from symrt.distributed.model_arrays import ModelArrays
from symrt.distributed.sums import Sums
from symrt.distributed.tables import stored_rows
from symrt.graph.typed import OFFER, UPDATE
from symrt.ops.internal.exchange import Parts
from symrt.ops.internal.finite import NotFiniteError
from symrt.storage.buffers import Buffer, RowBlock
from symrt.storage.device import CPU, Array
from symrt.training.module.executor_group import ExecutorGroup
from symrt.training.module.step import TrainingStep

_REFUSED = -2  # a rank's note, if it has met a gradient that is not finite. Any other is from `RowFetcher.serial_for`


class RankExchange:
    """Carries out the instructions of ops/internal/exchange.py. A rank that has offered nothing gives no gradients."""

    def __init__(self, arrays: ModelArrays, names: Sequence[str]) -> None:
        self._job, self._fetcher, tables = arrays.tables.job, arrays.fetcher, arrays.tables.by_name
        self._tables = {name: tables[name] for name in names if name in tables}
        self._copies = {name: arrays.copies[name][0]._buffer for name in names if name not in tables}
        # Sending gradients through the memory that brought the rows keeps it in the cache.
        messages = self._fetcher.messages if tables and list(self._tables) == list(tables) else None
        self._sums = Sums(self._job.ranks, list(self._tables.values()), list(self._copies.values()), messages)
        self._sharded = list(self._tables)
        self.offered: tuple[list[RowBlock], list[Buffer]] | None = None
        self.note = 0  # for the announcement of the step
        self.meanwhile: Callable[[], object] = _nothing  # runs while the tables' rows travel

    def offer(self, gradients: Mapping[str, Parts]) -> None:
        blocks = [_on_host(*gradients[name]) for name in self._sharded]
        self.offered = blocks, [gradients[name][0] for name in self._copies]
        self.note = self._fetcher.serial_for(self._sharded, [rows for rows, _ in blocks])

    def sum(self) -> dict[str, Sequence[Array]]:
        (of_tables, of_copies), self.offered = self.offered or (None, None), None
        request = self._fetcher.request_for(self._sharded, self._job.notes[:, 0].tolist()) if self._sharded else None
        blocks = self._sums.collect(of_tables, of_copies, request, self.meanwhile)
        sums: dict[str, Sequence[Array]] = {name: [one.flat] for name, one in zip(self._copies, self._sums.of_copies)}
        for (name, table), (rows, values) in zip(self._tables.items(), blocks):
            if table.device is not CPU:  # a GPU's kernels need the rows in order
                order = rows.argsort()
                rows, values = table.device.from_host(rows[order]), table.device.from_host(values[order])
            sums[name] = values.reshape(-1), rows
        return sums

    def add_up(self, numbers: np.ndarray) -> None:
        self._job.ranks.add_up([numbers])


def _nothing() -> None:
    pass


def _on_host(values: Any, rows: Any = None) -> RowBlock:
    if rows is None:
        return stored_rows(values)
    if values.device is CPU:
        return rows.array, values.array
    distinct, places = np.unique(rows.device.to_host(rows.array), return_index=True)  # without a GPU's padding
    return distinct, values.device.to_host(values.array)[places]


class JobStep(TrainingStep):
    """Between the offer and the update, the ranks agree to step. One that is out of batches runs the update alone.

    The job keeps this, and the memory behind it, for as long as some rank has its `lease`.
    """

    _exchange: RankExchange

    def __init__(self, arrays: ModelArrays, lease: object, group: ExecutorGroup, *settings: Any) -> None:
        super().__init__(group, *settings)
        self._job, self._exchange = arrays.tables.job, RankExchange(arrays, list(group.trained))
        self._service = self._job.offer(lease, {Action.STEP: self._update_with_others})
        self.meanwhile: Callable[[], object] = _nothing

    def _run(self, place: int, phases: tuple[str, ...]) -> None:
        try:
            super()._run(place, phases)
            if (device := self._group.contexts[place]._device) is not CPU:
                device.synchronize()  # what a GPU has refused must be known before the others count on this rank
        except NotFiniteError as error:
            self._job.perform(self._service, Action.STEP, str(error), note=_REFUSED)

    def _step(self, phases: tuple[str, ...]) -> None:
        self._run(0, (*phases[:-1], OFFER))
        self._job.perform(self._service, Action.STEP, None, self.meanwhile, note=self._exchange.note)

    def _update_with_others(self, refusal: str | None = None, meanwhile: Callable[[], object] = _nothing) -> None:
        """The handler of STEP. If any rank refuses the step, all raise, and drop the batches that they have for it."""
        ranks, exchange = self._job.ranks, self._exchange
        if _REFUSED in self._job.notes[:, 0].tolist():
            exchange.offered, self.collected = None, 0
            rank, message = next((rank, one) for rank, one in enumerate(ranks.share(refusal)) if one)
            ranks.fail(NotFiniteError(f"on rank {rank}: {message}"))
        exchange.meanwhile = meanwhile
        super()._step((UPDATE,))
