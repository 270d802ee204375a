"""The store of an MPI job with several ranks."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from symrt.distributed.job import Action, Job, start
from symrt.distributed.metrics import reduce_metric
from symrt.distributed.parameters import JobParameters
from symrt.distributed.saving import deal_out, save_states
from symrt.distributed.sums import Sums
from symrt.distributed.tables import OverRanks, copy_from_first_rank, stored_rows
from symrt.frontend.ndarray import NDArray
from symrt.kvstore.local import Key, KVStore, keyed, total
from symrt.ops.growing.table import ParameterTable, in_order
from symrt.storage.atomic import File, Path
from symrt.storage.buffers import DENSE, ROW_SPARSE, Buffer, RowBlock, RowSparse, blocks_of, set_rows
from symrt.storage.device import Shape
from symrt.storage.errors import MXNetError
from symrt.training.checkpoints.sharded_states import load_any_states
from symrt.training.module.parameters import Parameters
from symrt.training.stand_ins import LiveTable


class _Contents:
    """What a store holds. It outlives the store for as long as another rank may need it."""

    def __init__(self, job: Job) -> None:
        self.ranks = job.ranks
        self.copies: dict[Key, NDArray] = {}  # every rank has these whole
        self.tables = OverRanks(job)
        self.updater: Any = None

    def add(self, key: Key, value: Buffer, is_table: bool) -> None:
        """Take rank 0's value."""
        if is_table:
            self.tables.add(key, value).replace(() if self.ranks.rank else blocks_of(value))
            self.copies.pop(key, None)
        else:
            self.copies[key] = NDArray._wrap(value.copy())
            copy_from_first_rank(self.ranks, self.copies[key]._buffer)

    def push(self, terms: dict[Key, Buffer] | None = None) -> None:
        described = None if terms is None else [(key, term.stype) for key, term in terms.items()]
        stypes, by_name = dict(self.ranks.common(described, "the keys of a push")), self.tables.by_name
        if self.updater is not None:  # a shard's sum would be refused on its own rank alone
            self.ranks.attempt(lambda: self.updater._check((terms or {}).items()))
        for key, stype in stypes.items():
            # Only a gradient shows that a dense value is a table.
            is_fresh = key not in getattr(self.updater, "states", ())
            if stype == ROW_SPARSE and is_fresh and key in self.copies and self.copies[key].stype == DENSE:
                self.add(key, self.copies[key]._buffer, is_table=True)
        sharded, whole = [key for key in stypes if key in by_name], [key for key in stypes if key not in by_name]
        sums = Sums(self.ranks, [by_name[key] for key in sharded], [self.copies[key]._buffer for key in whole])
        if terms is None:
            blocks = sums.collect()
        else:
            blocks = sums.collect([stored_rows(terms[key]) for key in sharded], [terms[key] for key in whole])
        of_shards = [_as_shard(by_name[key].rows, block) for key, block in zip(sharded, blocks)]
        totals = map(NDArray._wrap, [*of_shards, *sums.of_copies])
        for key, summed in zip(sharded + whole, totals):
            stored = NDArray._wrap(by_name[key].rows) if key in by_name else self.copies[key]
            if self.updater is None:
                summed.copyto(stored)
            else:
                self.updater(key, summed.tostype(DENSE) if stypes[key] == DENSE != summed.stype else summed, stored)

    def save_states(self, request: tuple[Path, bool] | None = None) -> None:
        path, dump_optimizer = self.ranks.common(request, "the file for the optimizer's states")
        save_states(self.ranks, path, self.updater._snapshot(dump_optimizer, names={}), self.tables.by_name, None)


def _as_shard(like: Buffer, block: RowBlock) -> RowSparse:
    shard = RowSparse(like.shape, like.dtype, like.device)
    set_rows(shard, *in_order([block], like.shape, like.dtype))
    return shard


class DistributedKVStore(KVStore):
    """Tables are sharded by row, with their optimizer states. Every rank keeps, and updates, a copy of the rest."""

    def __init__(self, kind: str, job: Job) -> None:
        self._kind, self._job, self._contents = kind, job, _Contents(job)
        self._values, self._tables = self._contents.copies, self._contents.tables

    @property
    def rank(self) -> int:
        return self._job.ranks.rank

    @property
    def num_workers(self) -> int:
        return self._job.ranks.size

    @property
    def bytes_sent(self) -> int:
        return self._job.ranks.bytes_sent

    @property
    def _updater(self) -> Any:
        return self._contents.updater

    @_updater.setter
    def _updater(self, updater: Any) -> None:
        self._contents.updater = updater

    def init(self, key: Any, value: Any) -> None:
        """Store rank 0's values under new keys. The other ranks' values give only the shapes and types."""
        pairs = keyed(key, value)
        self._check_new([one for one, _ in pairs])
        self._open()
        self._job.meet(Action.SET_VALUES)
        types = [(one, array.shape, array._buffer.dtype.name, array.stype) for one, array in pairs]
        self._job.ranks.common(types, "the keys to initialize")
        for one, array in pairs:
            self._contents.add(one, array._buffer, array.stype == ROW_SPARSE)

    def push(self, key: Any, value: Any, priority: int = 0) -> None:
        """Sum each key's arrays over all ranks, and apply the sum once."""
        terms = {one: total(arrays, arrays[0].context)._buffer for one, arrays in self._terms(key, value).items()}
        if terms:
            self._job.perform(self._tables.service, Action.STEP, terms)

    def barrier(self) -> None:
        self._job.meet(Action.BARRIER)

    def reduce_metric(self, metric: Any) -> None:
        super().reduce_metric(metric)
        reduce_metric(self._job, metric)

    def save_optimizer_states(self, fname: File, dump_optimizer: bool = False) -> None:
        self._stateful_updater()
        self._open()
        self._job.perform(self._tables.service, Action.SAVE_STATES, (fname, dump_optimizer))

    def load_optimizer_states(self, fname: File) -> None:
        updater, contents = self._stateful_updater(), self._contents
        self._job.meet(Action.SET_VALUES)

        def table_of(key: Key, was_sharded: bool) -> ParameterTable | None:
            if was_sharded and key in contents.copies:
                contents.add(key, contents.copies[key]._buffer, is_table=True)
            elif was_sharded and key not in self._tables.by_name:
                raise MXNetError(f"initialize the key {key!r} before loading its optimizer states")
            return self._tables.by_name.get(key)

        updater._restore(deal_out(load_any_states(fname), table_of))

    @classmethod
    def _create(cls, kind: str) -> KVStore:
        job = start()
        return cls(kind, job) if job.ranks.size > 1 else KVStore(kind)

    @classmethod
    def _hold(cls, parameters: Parameters, loaded: Mapping[str, NDArray]) -> Parameters:
        if isinstance(parameters, JobParameters):
            return parameters
        held = JobParameters(parameters.group, loaded)
        held.drawn, held.changed_at = parameters.drawn, parameters.changed_at
        return held

    def _open(self) -> None:
        """Not done on creation, so that one rank alone may create a store to learn its rank."""
        if not self._tables.service:
            contents = self._contents
            handlers: Any = self._tables.handlers | {Action.STEP: contents.push}
            self._tables.service = self._job.offer(self, handlers | {Action.SAVE_STATES: contents.save_states})

    def _adopt(self, arrays: Mapping[Any, NDArray], tables: Mapping[Any, ParameterTable]) -> None:
        """Let a Module's parameters be pulled by name."""
        self._open()
        for name in arrays:
            self._values.pop(name, None)
            self._tables.by_name.pop(name, None)
        self._values |= {name: array for name, array in arrays.items() if name not in tables}
        self._tables.serve_too(tables.values())

    def _sum_over_workers(self, number: int) -> int:
        self._job.meet(Action.SET_UP)
        return sum(self._job.ranks.share(number))

    def _shape_of(self, key: Key) -> Shape | None:
        return self._tables.by_name[key].shape if key in self._tables.by_name else super()._shape_of(key)

    def _value_of(self, key: Key) -> NDArray:
        return LiveTable(self._tables.by_name[key]).whole() if key in self._tables.by_name else self._values[key]

    def _pull_rows(self, key: Key, target: RowSparse, rows: np.ndarray) -> None:
        if key in self._tables.by_name:
            set_rows(target, rows, self._tables.by_name[key].read(rows))
        else:
            super()._pull_rows(key, target, rows)
