"""A Module's parameters in a job of several ranks: each batch fetches its rows, and each step sums the gradients."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from symrt.distributed import job as jobs
from symrt.distributed.job import Action
from symrt.distributed.lookahead import Lookahead
from symrt.distributed.metrics import reduce_metric
from symrt.distributed.model_arrays import Drawing, ModelArrays
from symrt.distributed.saving import deal_out
from symrt.distributed.step import JobStep
from symrt.frontend.ndarray import NDArray
from symrt.graph.whole_costs import WholeCost, nbytes
from symrt.kvstore.local import KVStore
from symrt.runtime.explain import Explanation
from symrt.storage.atomic import File, Path, file_errors
from symrt.storage.buffers import DENSE, Buffer
from symrt.storage.errors import MXNetError
from symrt.training.arrays import Named, tag_params
from symrt.training.checkpoints.checkpoint import Checkpoint
from symrt.training.checkpoints.sharded_states import OWN
from symrt.training.initializer import InitDesc
from symrt.training.metrics.base import EvalMetric
from symrt.training.module.executor_group import ExecutorGroup
from symrt.training.module.parameters import Parameters
from symrt.training.module.step import TrainingStep
from symrt.training.optimizers.base import Index
from symrt.training.optimizers.updater import Updater
from symrt.training.stand_ins import LiveTable, TableSource, source_of


class _Lease:
    """The job keeps a service, and the memory behind it, for as long as some rank has its lease."""


class JobParameters(Parameters):
    """Until the tables are sharded, and for good if they never are, this behaves as its base does.

    Once they are, an executor's array for a table is a `ParameterTable`, and its program fetches each batch's rows.
    """

    def __init__(
        self, group: ExecutorGroup, loaded: Mapping[str, NDArray], shared: JobParameters | None = None
    ) -> None:
        super().__init__(group)
        self.arrays: ModelArrays = shared.arrays if shared else ModelArrays(group, loaded)
        self._lease: _Lease = shared._lease if shared else _Lease()
        self.attach(group)

    def use_store(self, store: KVStore | None) -> None:
        if store is not None and store.num_workers > 1:
            self._shard()
        elif self.arrays.is_sharded:
            raise MXNetError("the module's parameters are spread over the ranks, so its kvstore must be 'dist_sync'")
        else:
            self.arrays.keep_whole()

    def _shard(self) -> None:
        self.arrays.shard(jobs.start(), self._lease)
        self.arrays.fetcher.fallback = self.group.fallback

    def _another(self, group: ExecutorGroup) -> Parameters:
        return JobParameters(group, {}, self)

    @property
    def is_settled(self) -> bool:  # type: ignore[override]
        return self.arrays.waiting is None

    def settle(self) -> None:
        """The module is used before it has a kvstore. Tables from a sharded checkpoint stay sharded."""
        if self.arrays.waiting is not None:
            if self.arrays.is_from_shards:
                self._shard()
            self.arrays.keep_whole()

    @property
    def _job(self) -> jobs.Job:
        return self.arrays.tables.job

    @property
    def is_sharded(self) -> bool:
        return self.arrays.is_sharded

    @property
    def is_leader(self) -> bool:
        return not self.arrays.is_sharded or self._job.ranks.rank == 0

    # Values

    @property
    def _is_whole(self) -> bool:
        return self.arrays.waiting is None and not self.arrays.is_sharded

    def _initialize(self, desc: InitDesc, initializer: Any) -> None:
        if self._is_whole:
            super()._initialize(desc, initializer)
        else:
            self.arrays.set(str(desc), Drawing(desc, initializer))

    def _assign(self, name: str, source: Buffer) -> None:
        if self._is_whole:
            super()._assign(name, source)
        else:
            self.arrays.set(name, source)

    def gather(self, copy: bool) -> tuple[Named, Named]:
        self.settle()
        if self._is_whole:
            return super().gather(copy)
        if copy:
            self.arrays.perform(Action.GATHER, True)

        def read(name: str) -> NDArray:
            if name not in self.arrays.stypes:
                return self._on_cpu(name, copy)
            table = LiveTable(self.arrays.tables.by_name[name], self._save)
            return table.whole() if copy else table.stand_in()

        return {name: read(name) for name in self.group.param_names}, {n: read(n) for n in self.group.aux_names}

    def remember(self) -> Callable[[], None]:
        if not self.arrays.is_sharded:
            return super().remember()
        tables = self.arrays.tables.by_name
        live = [
            [NDArray._wrap(tables[name].rows)] if name in tables else arrays
            for name, arrays in self.arrays.copies.items()
        ]
        kept = [arrays[0].copy() for arrays in live]

        def put_back() -> None:
            self._job.meet(Action.SET_VALUES)
            for name, value, arrays in zip(self.arrays.copies, kept, live):
                with self._changing(name):
                    for array in arrays:
                        value.copyto(array)

        return put_back

    # Steps

    def attach(self, group: ExecutorGroup) -> None:
        self.arrays.groups.add(group)
        if self.arrays.is_sharded:
            self.arrays.fetcher.fallback = group.fallback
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
            self.arrays.unshard(self._unfit_for_shards(updater, indices))
            names = {index: name for name, index in indices.items()}
            self.arrays.snapshot = functools.partial(updater._snapshot, names=names)
            firsts = {name: arrays[0] for name, arrays in self.arrays.copies.items()}
            store._adopt(firsts, self.arrays.tables.by_name)
            store._updater = updater
        super().start(store, updater, indices, max_norm, accumulate)

    def _unfit_for_shards(self, updater: Updater, indices: Mapping[str, Index]) -> list[str]:
        """Tables with dense gradients, for an optimizer of the user's own: it may not treat each row by itself."""
        stypes, unfit = self.group.gradients[0].stypes, []
        for name, node in self.group.trained.items():
            optimizer = updater.optimizer._serving(indices[name])
            if name in self.arrays.stypes and stypes[node] == DENSE and not optimizer._is_rule():
                unfit.append(name)
        return unfit

    def _new_step(self, *settings: Any) -> TrainingStep:
        if not self.arrays.is_sharded:
            return super()._new_step(*settings)
        self._step_lease = _Lease()
        return JobStep(self.arrays, self._step_lease, self.group, *settings)

    def prepare(self, batch: Any, sparse_row_id_fn: Callable[[Any], Mapping[str, Any]] | None) -> None:
        if self.arrays.is_from_shards:
            self.settle()
        if self.arrays.is_sharded:
            fetcher = self.arrays.fetcher
            fetcher.named_rows = functools.partial(sparse_row_id_fn, batch) if sparse_row_id_fn else dict

    def explain(self, timed: bool) -> Explanation:
        if timed:
            self.settle()
        found = super().explain(timed)
        if not self.arrays.is_sharded:
            return found
        costs = list(found.whole_costs)
        for step in self.group.execs[0].program.graph.instructions:
            if step.op.name == "_fetch_table":
                name, cure = step.origin.name, "if fewer rows will do, name them with sparse_row_id_fn"
                costs.append(WholeCost(name, name, nbytes(step.output), f"every rank fetches all of {name!r}", cure))
        return replace(found, whole_costs=costs)

    # Files

    def save_checkpoint(self, prefix: Path, epoch: int, progress: dict[str, Any] | None) -> None:
        buffers = tag_params(*self.gather(copy=False))
        if self._is_whole:
            super().save_checkpoint(prefix, epoch, progress)
            return
        own = None if progress is None else progress | self._unapplied()
        live = {f"aux:{name}": self.arrays.copies[name][0]._buffer for name in self.group.aux_names}
        self._save(Checkpoint(prefix, epoch), self.group.symbol, buffers | live, own)

    def _save(self, checkpoint: Checkpoint, symbol: Any, buffers: dict[str, Buffer], own: Any = None) -> None:
        sources: dict[str, TableSource | None] = {label: source_of(buffer) for label, buffer in buffers.items()}
        names = {
            label: source.table.name
            for label, source in sources.items()
            if isinstance(source, LiveTable) and source.table.placement is self.arrays.tables
        }
        rest = {label: (sources[label] or NDArray._wrap(b)) for label, b in buffers.items() if label not in names}
        arrays = {label: one.whole() if isinstance(one, TableSource) else one for label, one in rest.items()}
        model = {"symbol": None if symbol is None else symbol.tojson(), "names": list(buffers), "params": arrays}
        self.arrays.perform(Action.SAVE, (checkpoint.prefix, checkpoint.epoch, names, own is not None), model, own)

    def save_params(self, path: Path) -> None:
        self.settle()
        if self._is_whole:
            super().save_params(path)
            return
        writer = self.arrays.perform(Action.GATHER, True)
        try:
            if writer == self._job.ranks.rank:
                super().save_params(path)
        finally:
            self.arrays.perform(Action.GATHER, True)  # so that no caller returns before the file is there

    def save_states(self, path: File, progress: dict[str, Any]) -> None:
        if self._is_whole:
            super().save_states(path, progress)
        else:
            with file_errors("write shards to", path) as name:
                self.arrays.perform(Action.SAVE_STATES, name, progress | self._unapplied())

    def restore_states(self, states: dict[str, Any]) -> dict[str, Any]:
        if self._is_whole:
            return super().restore_states(states)
        self._job.meet(Action.SET_VALUES)
        ranks = self._job.ranks
        if OWN in states:
            states = states | (ranks.attempt(lambda: states[OWN](ranks.rank)) or {})
        elif ranks.rank:  # what one process had under way goes to rank 0
            states = {key: value for key, value in states.items() if key not in ("random", "collected")}
        states = deal_out(states, lambda name, was_sharded: self.arrays.tables.by_name.get(name))
        return super().restore_states(states)

    def has_digest(self, expected: str) -> bool:
        """Sharded tables are taken on trust: they would all have to pass through one rank."""
        return self.arrays.is_sharded or super().has_digest(expected)

    # Loops

    def read_ahead(self, batches: Iterator[Any]) -> Iterator[Any]:
        if not isinstance(step := self.step, JobStep):
            yield from batches
            return
        lookahead, idle = Lookahead(batches), step.meanwhile
        step.meanwhile = functools.partial(lookahead.advance, self.group)
        try:
            yield from lookahead
        finally:
            step.meanwhile = idle

    def end_epoch(self, metric: EvalMetric | None) -> None:
        super().end_epoch(metric)
        if self.arrays.is_sharded:
            self._job.meet(Action.END_EPOCH)
            self.arrays.average_aux()
        if metric is not None:
            self.reduce_metric(metric)

    def all_will_score(self) -> bool:
        self.settle()
        return self.arrays.is_sharded and self._job.perform(0, Action.SCORE, True) == self._job.ranks.size

    def reduce_metric(self, metric: EvalMetric) -> None:
        if self.arrays.is_sharded:
            reduce_metric(self._job, metric)
