"""The store of an MPI job with several ranks."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np

from symrt.frontend.ndarray import NDArray
from symrt.kvstore.job import Action, Job
from symrt.kvstore.local import Key, KVStore, keyed, total
from symrt.kvstore.ranks import Ranks
from symrt.kvstore.tables import Spread, Sums, Table, Tables, blocks_of, set_rows
from symrt.storage.atomic import Path
from symrt.storage.buffers import DENSE, ROW_SPARSE, Buffer, Dense, RowSparse
from symrt.storage.device import CPU, Shape
from symrt.storage.errors import MXNetError

_METRIC_STATE = ("sum_metric", "num_inst", "global_sum_metric", "global_num_inst")


def copy_from_first_rank(ranks: Ranks, buffer: Buffer) -> None:
    host = buffer if isinstance(buffer, Dense) and buffer.device is CPU else buffer.copy(DENSE, device=CPU)
    ranks.broadcast(host.dense_array())
    buffer.assign(host)


def reduce_metric(job: Job, metric: Any) -> None:
    job.meet(Action.REDUCE)
    leaves = metric._leaves()
    job.ranks.common([leaf.name for leaf in leaves], "the metric to reduce")
    by_rank = job.ranks.share([[getattr(leaf, field, 0) for field in _METRIC_STATE] for leaf in leaves])
    for leaf, states in zip(leaves, zip(*by_rank)):
        for field, (first, *others) in zip(_METRIC_STATE, zip(*states)):
            setattr(leaf, field, sum(others, copy.deepcopy(first)))


class _Contents:
    """What a store holds. It outlives the store for as long as another rank may need it."""

    def __init__(self, job: Job) -> None:
        self.ranks = job.ranks
        self.copies: dict[Key, NDArray] = {}  # every rank has these whole
        self.tables = Tables(job)
        self.updater: Any = None

    def add(self, key: Key, value: Buffer, is_table: bool) -> None:
        """Take rank 0's value."""
        if is_table:
            table = self.tables.by_name[key] = Table(self.ranks, value.shape, value.dtype, value.stype, value.device)
            table.scatter(() if self.ranks.rank else blocks_of(value))
            self.copies.pop(key, None)
        else:
            self.copies[key] = NDArray._wrap(value.copy())
            copy_from_first_rank(self.ranks, self.copies[key]._buffer)

    def push(self, terms: dict[Key, Buffer] | None = None) -> None:
        described = None if terms is None else [(key, term.stype) for key, term in terms.items()]
        stypes, by_name = dict(self.ranks.common(described, "the keys of a push")), self.tables.by_name
        for key, stype in stypes.items():
            # Only a gradient shows that a dense value is a table.
            is_fresh = key not in getattr(self.updater, "states", ())
            if stype == ROW_SPARSE and is_fresh and key in self.copies and self.copies[key].stype == DENSE:
                self.add(key, self.copies[key]._buffer, is_table=True)
        sharded, whole = [key for key in stypes if key in by_name], [key for key in stypes if key not in by_name]
        sums = Sums(self.ranks, [by_name[key] for key in sharded], [self.copies[key]._buffer for key in whole])
        sums.collect(*([terms[key] for key in keys] for keys in (sharded, whole) if terms is not None))
        for key, summed in zip(sharded + whole, sums.of_shards + sums.of_copies):
            stored = by_name[key].shard if key in by_name else self.copies[key]
            if self.updater is None:
                summed.copyto(stored)
            else:
                self.updater(key, summed.tostype(DENSE) if stypes[key] == DENSE != summed.stype else summed, stored)

    def save_states(self, request: tuple[Path, bool] | None = None) -> None:
        path, dump_optimizer = self.ranks.common(request, "the file for the optimizer's states")
        self.updater._save_sharded(self.ranks, path, self.tables.by_name, dump_optimizer)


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

    def save_optimizer_states(self, fname: Path, dump_optimizer: bool = False) -> None:
        self._stateful_updater()
        self._open()
        self._job.perform(self._tables.service, Action.SAVE_STATES, (fname, dump_optimizer))

    def load_optimizer_states(self, fname: Path) -> None:
        updater, contents = self._stateful_updater(), self._contents
        self._job.meet(Action.SET_VALUES)

        def table_of(key: Key, was_sharded: bool) -> Table | None:
            if was_sharded and key in contents.copies:
                contents.add(key, contents.copies[key]._buffer, is_table=True)
            elif was_sharded and key not in self._tables.by_name:
                raise MXNetError(f"initialize the key {key!r} before loading its optimizer states")
            return self._tables.by_name.get(key)

        updater._load(fname, table_of)

    def _open(self) -> None:
        """Not done on creation, so that one rank alone may create a store to learn its rank."""
        if not self._tables.service:
            contents = self._contents
            handlers: Any = {Action.PULL: self._tables.serve_pull, Action.STEP: contents.push}
            self._tables.service = self._job.offer(self, handlers | {Action.SAVE_STATES: contents.save_states})

    def _adopt(self, arrays: dict[Key, NDArray], tables: Tables) -> None:
        """Let a Module's parameters be pulled by name."""
        self._open()
        for name in arrays:
            self._values.pop(name, None)
            self._tables.by_name.pop(name, None)
        self._values |= {name: array for name, array in arrays.items() if name not in tables.by_name}
        self._tables.by_name |= tables.by_name

    def _sum_over_workers(self, number: int) -> int:
        self._job.meet(Action.SET_UP)
        return sum(self._job.ranks.share(number))

    def _shape_of(self, key: Key) -> Shape | None:
        return self._tables.by_name[key].shape if key in self._tables.by_name else super()._shape_of(key)

    def _value_of(self, key: Key) -> NDArray:
        return Spread(self._tables, key).whole() if key in self._tables.by_name else self._values[key]

    def _pull_rows(self, key: Key, target: RowSparse, rows: np.ndarray) -> None:
        if key in self._tables.by_name:
            set_rows(target, rows, self._tables.read(key, rows))
        else:
            super()._pull_rows(key, target, rows)
