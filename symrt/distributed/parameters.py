"""A Module's parameters in a job of several ranks: each batch fetches its rows, and each step sums the gradients."""

from __future__ import annotations

import functools
import math
import os
import warnings
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from symrt.distributed import job as jobs
from symrt.distributed.job import Action
from symrt.distributed.metrics import reduce_metric
from symrt.distributed.placement import Drawing, Placement
from symrt.distributed.row_finder import RowFinder, distinct
from symrt.distributed.saving import deal_out
from symrt.distributed.tables import RemoteTable, Sums
from symrt.frontend.ndarray import NDArray
from symrt.kvstore.local import KVStore, distinct_rows
from symrt.runtime.fallback import WARN_FROM, FallbackWarning, depth_of_caller
from symrt.runtime.program import Program
from symrt.storage.atomic import Path
from symrt.storage.buffers import Buffer
from symrt.storage.dtypes import FLOAT64
from symrt.storage.errors import MXNetError
from symrt.training.arrays import Named, tag_params
from symrt.training.checkpoints.checkpoint import Checkpoint
from symrt.training.checkpoints.sharded_states import OWN
from symrt.training.initializer import InitDesc
from symrt.training.metrics.base import EvalMetric
from symrt.training.module.executor_group import ExecutorGroup
from symrt.training.module.gradients import Source
from symrt.training.module.parameters import Parameters
from symrt.training.module.replica import Replica
from symrt.training.optimizers.base import Index
from symrt.training.optimizers.bound import BoundUpdates
from symrt.training.optimizers.clipping import scale_to_norm, sum_of_squares
from symrt.training.optimizers.updater import Updater
from symrt.training.stand_ins import TableSource, source_of


class _Lease:
    """The job keeps a service, and the memory behind it, for as long as some rank has its lease."""


class _Step:
    """Sums the ranks' gradients, and updates this rank's shards and its copies of the other parameters."""

    def __init__(self, parameters: JobParameters) -> None:
        placement, trained = parameters.placement, parameters.group.trained
        assert parameters.updater is not None
        self.updater, self.max_norm, tables = parameters.updater, parameters.max_norm, placement.tables.by_name
        self.sharded = [name for name in trained if name in tables]
        self.copies = {name: placement.copies[name] for name in trained if name not in tables}
        firsts = [arrays[0] for arrays in self.copies.values()]
        self.sums = Sums(placement.tables.job.ranks, [tables[n] for n in self.sharded], [a._buffer for a in firsts])
        weights = [tables[name].shard for name in self.sharded] + firsts
        names, gradients = (*self.sharded, *self.copies), self.sums.of_shards + self.sums.of_copies
        own = [
            replace(parameters._trained(name, weight), stype=gradient.stype)
            for name, weight, gradient in zip(names, weights, gradients)
        ]
        self.updates = BoundUpdates(self.updater, own)
        self.source = Source({one.key: gradient._buffer for one, gradient in zip(own, gradients)})

    def __call__(self, gradients: Named | None = None) -> None:
        parts = (self.sharded, self.copies) if gradients else ()
        self.sums.collect(*([gradients[name]._buffer for name in names] for names in parts if gradients))
        if self.max_norm is not None and self.updater.optimizer.rescale_grad:
            self._clip(self.max_norm / abs(self.updater.optimizer.rescale_grad))
        self.updates(self.source)
        for first, *others in self.copies.values():
            for array in others:
                first.copyto(array)

    def _clip(self, max_norm: float) -> None:
        sums = self.sums
        buffers = [array._buffer for array in sums.of_shards + sums.of_copies]
        counted = buffers[: len(sums.of_shards)] if sums.ranks.rank else buffers  # the copies count once
        if buffers:
            device = buffers[0].device
            squares = np.array(device.to_host(sum_of_squares(counted))) if counted else np.zeros(1, FLOAT64)
            sums.ranks.exchange([], [squares])
            scale_to_norm(buffers, device.from_host(squares), max_norm)


class _LiveTable(RemoteTable):
    """What epoch-end callbacks get for a table. A checkpoint that has one is saved in shards."""

    def __init__(self, parameters: JobParameters, name: str) -> None:
        super().__init__(parameters.placement.tables, name)
        self.parameters = parameters

    def save_in_shards(self, checkpoint: Checkpoint, symbol: Any, buffers: dict[str, Buffer]) -> None:
        self.parameters._save(checkpoint, symbol, buffers, None)


class JobParameters(Parameters):
    """Until the tables are sharded, and for good if they never are, this behaves as its base does.

    Once they are, an executor's array for a table is row_sparse, and holds the rows of the latest batch.
    """

    def __init__(
        self, group: ExecutorGroup, loaded: Mapping[str, NDArray], shared: JobParameters | None = None
    ) -> None:
        super().__init__(group)
        self.placement: Placement = shared.placement if shared else Placement(group, loaded)
        self._lease: _Lease = shared._lease if shared else _Lease()
        self._finders: weakref.WeakKeyDictionary[Program, RowFinder] = weakref.WeakKeyDictionary()
        self._prepared: Callable[[], Mapping[str, Any]] = dict
        self._warned: set[str] = set()
        self.attach(group)

    def use_store(self, store: KVStore | None) -> None:
        if store is not None and store.num_workers > 1:
            self.placement.shard(jobs.start(), self._lease)
        elif self.placement.is_sharded:
            raise MXNetError("the module's parameters are spread over the ranks, so its kvstore must be 'dist_sync'")
        else:
            self.placement.keep_whole()

    def shared_with(self, group: ExecutorGroup) -> Parameters:
        return JobParameters(group, {}, self)

    @property
    def is_settled(self) -> bool:  # type: ignore[override]
        return self.placement.waiting is None

    def settle(self) -> None:
        """The module is used before it has a kvstore. Tables from a sharded checkpoint stay sharded."""
        if self.placement.waiting is not None:
            if self.placement.is_from_shards:
                self.placement.shard(jobs.start(), self._lease)
            self.placement.keep_whole()

    @property
    def _job(self) -> jobs.Job:
        return self.placement.tables.job

    @property
    def is_sharded(self) -> bool:
        return self.placement.is_sharded

    @property
    def is_leader(self) -> bool:
        return not self.placement.is_sharded or self._job.ranks.rank == 0

    # Values

    @property
    def _is_whole(self) -> bool:
        return self.placement.waiting is None and not self.placement.is_sharded

    def initialize(self, desc: InitDesc, initializer: Any) -> None:
        if self._is_whole:
            super().initialize(desc, initializer)
        else:
            self.placement.set(str(desc), Drawing(desc, initializer))

    def assign(self, name: str, source: Buffer) -> None:
        if self._is_whole:
            super().assign(name, source)
        else:
            self.placement.set(name, source)

    def gather(self, copy: bool) -> tuple[Named, Named]:
        self.settle()
        if self._is_whole:
            return super().gather(copy)
        if copy:
            self.placement.perform(Action.GATHER, True)

        def read(name: str) -> NDArray:
            if name not in self.placement.stypes:
                return self._on_cpu(name, copy)
            table = _LiveTable(self, name)
            return table.whole() if copy else table.stand_in()

        return {name: read(name) for name in self.group.param_names}, {n: read(n) for n in self.group.aux_names}

    def remember(self) -> Callable[[], None]:
        if not self.placement.is_sharded:
            return super().remember()
        tables = self.placement.tables.by_name
        live = [[tables[name].shard] if name in tables else arrays for name, arrays in self.placement.copies.items()]
        kept = [arrays[0].copy() for arrays in live]

        def put_back() -> None:
            self._job.meet(Action.SET_VALUES)
            for value, arrays in zip(kept, live):
                for array in arrays:
                    value.copyto(array)

        return put_back

    # Steps

    def attach(self, group: ExecutorGroup) -> None:
        self.placement.groups.add(group)
        group.before_run = self._fetch
        super().attach(group)

    def start(
        self,
        store: KVStore | None,
        updater: Updater,
        indices: Mapping[str, Index],
        max_norm: float | None,
        accumulate: int,
    ) -> None:
        if store is not None and store.num_workers > 1:
            optimizer = updater.optimizer
            rates = {
                name: [getattr(member, name) for member in optimizer._members()]
                for name in ("rescale_grad", "lr", "wd", "clip_gradient")
            }
            self._job.meet(Action.SET_UP)
            self._job.ranks.common((type(optimizer).__name__, rates, max_norm, accumulate), "the optimizer")
            names = {index: name for name, index in indices.items()}
            self.placement.snapshot = functools.partial(updater._snapshot, names=names)
            firsts = {name: arrays[0] for name, arrays in self.placement.copies.items()}
            store._adopt(firsts, self.placement.tables.by_name)
            store._updater = updater
        super().start(store, updater, indices, max_norm, accumulate)

    def _bind_updates(self) -> None:
        if not self.placement.is_sharded:
            super()._bind_updates()
            return
        self._step_lease = _Lease()
        step = _Step(self)
        self._updates, self._service = step.updates, self._job.offer(self._step_lease, {Action.STEP: step})

    def _apply(self, totals: Named) -> None:
        if self.placement.is_sharded:
            self._job.perform(self._service, Action.STEP, totals)
        else:
            super()._apply(totals)

    def prepare(self, batch: Any, sparse_row_id_fn: Callable[[Any], Mapping[str, Any]] | None) -> None:
        self._prepared = functools.partial(sparse_row_id_fn, batch) if sparse_row_id_fn else dict

    def _fetch(self, replicas: Sequence[Replica], is_train: bool) -> None:
        executors = [replica.program for replica in replicas]
        if not (self.placement.is_sharded and self.placement.stypes):
            return
        for executor in executors:
            if executor not in self._finders:
                self._finders[executor] = RowFinder(executor, self.placement.stypes)
        rows, *others = (self._finders[executor].rows(is_train) for executor in executors)
        if others:
            rows = {name: distinct([own, *(other[name] for other in others)]) for name, own in rows.items()}
        if unknown := self._finders[executors[0]].unknown:
            named = self._prepared()
            rows |= {name: self._rows_to_be_told(name, named) for name in unknown}
        self.placement.perform(Action.FETCH, rows)

    def _rows_to_be_told(self, name: str, named: Mapping[str, Any]) -> np.ndarray:
        table = self.placement.tables.by_name[name]
        if name in named:
            return distinct_rows(name, named[name], table.shape[0])
        size = math.prod(table.shape) * table.dtype.itemsize
        message = (
            f"the graph does not show which rows of {name!r} a batch reads, so every rank fetches all of it "
            f"({size:,} bytes) for every batch. If fewer rows will do, name them with sparse_row_id_fn"
        )
        if self.group.fallback == "error":
            raise MXNetError(message)
        if self.group.fallback == "warn" and size >= WARN_FROM and name not in self._warned:
            self._warned.add(name)
            warnings.warn(message, FallbackWarning, stacklevel=depth_of_caller())
        return np.arange(table.shape[0])

    # Files

    def save_checkpoint(self, prefix: Path, epoch: int, progress: dict[str, Any] | None) -> None:
        buffers = tag_params(*self.gather(copy=False))
        if self._is_whole:
            super().save_checkpoint(prefix, epoch, progress)
            return
        own = None if progress is None else progress | self._unapplied()
        live = {f"aux:{name}": self.placement.copies[name][0]._buffer for name in self.group.aux_names}
        self._save(Checkpoint(prefix, epoch), self.group.symbol, buffers | live, own)

    def _save(self, checkpoint: Checkpoint, symbol: Any, buffers: dict[str, Buffer], own: Any) -> None:
        sources: dict[str, TableSource | None] = {label: source_of(buffer) for label, buffer in buffers.items()}
        names = {
            label: source.name
            for label, source in sources.items()
            if isinstance(source, _LiveTable) and source.tables is self.placement.tables
        }
        rest = {label: (sources[label] or NDArray._wrap(b)) for label, b in buffers.items() if label not in names}
        arrays = {label: one.whole() if isinstance(one, TableSource) else one for label, one in rest.items()}
        model = {"symbol": None if symbol is None else symbol.tojson(), "names": list(buffers), "params": arrays}
        self.placement.perform(Action.SAVE, (checkpoint.prefix, checkpoint.epoch, names, own is not None), model, own)

    def save_params(self, path: Path) -> None:
        self.settle()
        if self._is_whole:
            super().save_params(path)
            return
        writer = self.placement.perform(Action.GATHER, True)
        try:
            if writer == self._job.ranks.rank:
                super().save_params(path)
        finally:
            self.placement.perform(Action.GATHER, True)  # so that no caller returns before the file is there

    def save_states(self, path: Path, progress: dict[str, Any]) -> None:
        if self._is_whole:
            super().save_states(path, progress)
        else:
            self.placement.perform(Action.SAVE_STATES, os.fspath(path), progress | self._unapplied())

    def restore_states(self, states: dict[str, Any]) -> dict[str, Any]:
        if self._is_whole:
            return super().restore_states(states)
        self._job.meet(Action.SET_VALUES)
        ranks = self._job.ranks
        if OWN in states:
            states = states | (ranks.attempt(lambda: states[OWN](ranks.rank)) or {})
        elif ranks.rank:  # what one process had under way goes to rank 0
            states = {key: value for key, value in states.items() if key not in ("random", "collected")}
        states = deal_out(states, lambda name, was_sharded: self.placement.tables.by_name.get(name))
        return super().restore_states(states)

    def has_digest(self, expected: str) -> bool:
        """Sharded tables are taken on trust: they would all have to pass through one rank."""
        return self.placement.is_sharded or super().has_digest(expected)

    # Loops

    def end_epoch(self, metric: EvalMetric | None) -> None:
        super().end_epoch(metric)
        if self.placement.is_sharded:
            self._job.meet(Action.END_EPOCH)
            self.placement.average_aux()
        if metric is not None:
            self.reduce_metric(metric)

    def all_will_score(self) -> bool:
        self.settle()
        return self.placement.is_sharded and self._job.perform(0, Action.SCORE, True) == self._job.ranks.size

    def reduce_metric(self, metric: EvalMetric) -> None:
        if self.placement.is_sharded:
            reduce_metric(self._job, metric)
