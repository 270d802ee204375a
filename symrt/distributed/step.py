"""A training step of all ranks together."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from symrt.distributed.placement import Placement
from symrt.distributed.sums import Sums
from symrt.frontend.ndarray import NDArray
from symrt.ops.core.elastic import snapshot
from symrt.storage.buffers import DENSE, Buffer, RowBlock
from symrt.storage.dtypes import FLOAT64
from symrt.training.module.gradients import Source
from symrt.training.optimizers.bound import BoundUpdates, Trained
from symrt.training.optimizers.clipping import scale_to_norm, sum_of_squares
from symrt.training.optimizers.updater import Updater


class Step:
    """Sums the ranks' gradients, and updates this rank's shards and its copies of the other parameters.

    It is the handler of STEP. Each rank's note is what `RowFetcher.serial_for` says of its gradients.
    """

    def __init__(
        self, placement: Placement, trained: Mapping[str, Trained], updater: Updater, max_norm: float | None
    ) -> None:
        self._job, self._fetcher, tables = placement.tables.job, placement.fetcher, placement.tables.by_name
        self._updater, self._max_norm = updater, max_norm
        self.sharded = [name for name in trained if name in tables]
        self.copies = {name: placement.copies[name] for name in trained if name not in tables}
        copied = [replace(trained[name], stype=DENSE) for name in self.copies]
        # Sending gradients through the memory that brought the rows keeps it in the cache.
        messages = self._fetcher.messages if self.sharded and self.sharded == list(tables) else None
        weights = [one.weight._buffer for one in copied]
        self._sums = sums = Sums(self._job.ranks, [tables[name] for name in self.sharded], weights, messages)
        own = [replace(trained[name], weight=NDArray._wrap(tables[name].rows)) for name in self.sharded] + copied
        self.updates = BoundUpdates(updater, own)
        gradients: list[Any] = [*sums.of_shards, *sums.of_copies]
        self.source = Source({one.key: gradient for one, gradient in zip(own, gradients)})

    def __call__(
        self,
        of_tables: Sequence[RowBlock] | None = None,
        of_copies: Sequence[Buffer] | None = None,
        meanwhile: Callable[[], object] = lambda: None,
    ) -> None:
        request = self._fetcher.request_for(self.sharded, self._job.notes[:, 0].tolist()) if self.sharded else None
        self._sums.collect(of_tables, of_copies, request, meanwhile)
        if self._max_norm is not None and self._updater.optimizer.rescale_grad:
            self._clip(self._max_norm / abs(self._updater.optimizer.rescale_grad))
        self.updates(self.source if self.updates.is_compiled else self._whole_arrays())
        for first, *others in self.copies.values():
            for array in others:
                first.copyto(array)

    def _whole_arrays(self) -> Source:
        """For an optimizer of the user's own."""
        tables = enumerate(self.updates.trained[: len(self.sharded)])
        spread = {one.key: self._sums.spread(number).tostype(one.stype)._buffer for number, one in tables}
        return Source({**self.source.gradients, **spread})

    def _clip(self, max_norm: float) -> None:
        sums = self._sums
        buffers = [snapshot(gradient.values) for gradient in sums.of_shards] + sums.of_copies
        counted = buffers[: len(sums.of_shards)] if sums.ranks.rank else buffers  # the copies count once
        if buffers:
            device = buffers[0].device
            squares = np.array(device.to_host(sum_of_squares(counted))) if counted else np.zeros(1, FLOAT64)
            sums.ranks.add_up([squares])
            scale_to_norm(buffers, device.from_host(squares), max_norm)
