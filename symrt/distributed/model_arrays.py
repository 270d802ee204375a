"""Where a model's parameters are kept, in a job of several ranks.

A module learns of its kvstore only in `init_optimizer`, after it has been bound and initialized. So until then its
tables are not allocated, and the values for its parameters wait. Then they are either sharded or kept whole.
"""

from __future__ import annotations

import contextlib
import functools
import math
import weakref
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from symrt.distributed.fetching import RowFetcher
from symrt.distributed.job import Action, Job
from symrt.distributed.routes import note_length
from symrt.distributed.saving import rows_to_give, save_checkpoint, save_states, take_apart
from symrt.distributed.tables import OverRanks, copy_from_first_rank
from symrt.frontend.ndarray import NDArray
from symrt.kvstore.local import total
from symrt.ops.growing.table import ParameterTable
from symrt.storage.atomic import Path
from symrt.storage.buffers import Buffer, Dense, RowBlock, allocate, block_height, blocks_of
from symrt.storage.device import Device
from symrt.storage.dtypes import FLOAT64
from symrt.training.arrays import store_all_rows
from symrt.training.checkpoints.checkpoint import Checkpoint, refuse_overflow
from symrt.training.checkpoints.shard_files import SavedArray
from symrt.training.initializer import Constant, InitDesc, MSRAPrelu, Normal, One, Uniform, Xavier, Zero
from symrt.training.module import growing
from symrt.training.module.executor_group import ExecutorGroup
from symrt.training.stand_ins import LiveTable, own_copy, source_of

DRAWN_IN_ORDER_UP_TO = 1 << 26  # elements
_DRAWN_AT_ONCE = 1 << 24  # bytes
_BY_ELEMENT = (Constant, MSRAPrelu, Normal, One, Uniform, Xavier, Zero)


class Drawing(NamedTuple):
    """A value that an initializer will make."""

    desc: InitDesc
    initializer: Callable[[InitDesc, NDArray], object]


class ModelArrays:
    """Modules that share their parameters share this. The job keeps it for as long as another rank may need it."""

    tables: OverRanks  # these two, once they are sharded
    fetcher: RowFetcher

    def __init__(self, group: ExecutorGroup, loaded: Mapping[str, NDArray]) -> None:
        self.groups = weakref.WeakSet([group])
        self.copies, self.aux_names = dict(group.copies), group.aux_names
        self.stypes = group.variables.table_stypes()
        self._undeclared = self.stypes.keys() - group.variables.sparse_gradient_tables()
        self._growing_names = list(group.variables.growing)
        self.is_sharded = False
        self.waiting: dict[str, Buffer | Drawing] | None = None
        if group.variables.has_placeholders:
            self.waiting = {name: loaded[name]._buffer for name in self.stypes if name in loaded}
        self.snapshot: Callable[[], dict[str, Any]] | None = None  # of the optimizer, once there is one

    @property
    def growing(self) -> dict[str, ParameterTable]:
        """While a growing table's value waits, it is empty, but knows how its rows start."""
        return {name: self.copies[name][0]._buffer.table for name in self._growing_names}

    @property
    def is_from_shards(self) -> bool:
        waiting = (self.waiting or {}).values()
        return any(isinstance(one, Buffer) and isinstance(source_of(one), SavedArray) for one in waiting)

    def keep_whole(self) -> None:
        """Settle for an ordinary module, unless the tables are sharded already."""
        if self.waiting is not None:
            waiting = self.waiting
            self._make_whole(self.stypes)
            for name, value in waiting.items():
                self._write(name, value)

    def shard(self, job: Job, owner: object) -> None:
        """On all ranks together. Every parameter gets rank 0's value."""
        if self.is_sharded:
            return
        self.tables, ranks = OverRanks(job), job.ranks
        self.fetcher = self.tables.fetcher = RowFetcher(self.tables)
        self.tables.service = job.offer(
            owner,
            {
                Action.FETCH: self.fetcher.serve,
                **self.tables.handlers,
                Action.GATHER: self._gather,
                Action.SAVE: self._save,
                Action.SAVE_STATES: self._save_states,
            },
            note_length(len(self.stypes) + len(self.growing)),
        )
        buffers = {name: arrays[0]._buffer for name, arrays in self.copies.items()}
        types: list[Any] = [(b.shape, b.dtype.name, name in self.stypes and name) for name, b in buffers.items()]
        types += [table.index.growth for table in self.growing.values()]
        ranks.common(types, "the parameters' shapes and types")

        values = self.waiting
        if values is None:
            values = {name: buffers[name] for name in self.stypes}
            tables = {name: [self._undecided(name, array._buffer) for array in self.copies[name]] for name in values}
        else:
            tables = {name: [array._buffer for array in self.copies[name]] for name in self.stypes}
        for first, *others in tables.values():
            ranks.attempt(functools.partial(self.tables.place, first))
            for table in others:  # other contexts fetch from the same shards
                table.placement = self.tables
            if first.grows:
                first.share_start(first.index.start)
                first.replace(())  # which divides `max_rows`
        if self.waiting is None:
            self._bind_to(tables)
        self.fetcher.start()
        self.waiting, self.is_sharded = None, True
        for name, value in values.items():
            self.set(name, value)
        for name in self.copies:
            if name not in values and name not in self.stypes:
                self._copy_from_first_rank(name)

    def unshard(self, names: Collection[str]) -> None:
        """On all ranks together, give every rank a copy of some tables."""
        if not names:
            return
        values = {name: LiveTable(self.tables.by_name[name]).whole()._buffer for name in names}
        self.tables.job.meet(Action.SET_UP)
        self._make_whole(names)
        for name, value in values.items():
            del self.tables.by_name[name], self.stypes[name]
            self._write(name, value)
        self.fetcher.start()

    def _undecided(self, name: str, like: Buffer) -> ParameterTable:
        """An empty table in place of an array. If that grows, its rows start alike."""
        if like.index is None:
            return ParameterTable.undecided(
                name, like.shape, self.stypes[name], like.dtype, like.device, self.tables.size
            )
        return ParameterTable(name, like.shape, like.stype, growing.empty_like(like.table, like.device))

    def _make_whole(self, names: Collection[str]) -> None:
        """Put empty arrays in place of some tables."""

        def whole(table: ParameterTable) -> Buffer:
            return table.rows if table.grows else allocate(table.declared, table.shape, table.dtype, table.device)

        self.waiting = None
        self._bind_to({name: [whole(array._buffer) for array in self.copies[name]] for name in names})

    def _bind_to(self, buffers: Mapping[str, Sequence[Buffer]]) -> None:
        if buffers:
            self.copies |= {name: list(map(NDArray._wrap, own)) for name, own in buffers.items()}
            for group in self.groups:
                group.replace_arrays(self.copies)

    # Values

    def set(self, name: str, value: Buffer | Drawing) -> None:
        """Give a value to a parameter that is waiting or sharded."""
        if isinstance(value, Buffer):
            source = source_of(value)
            # The caller may change an array while it waits, and a live table cannot be read while one is being set.
            if isinstance(source, LiveTable) or (source is None and self.waiting is not None):
                value = own_copy(NDArray._wrap(value))._buffer
        if self.waiting is not None:
            self.waiting.pop(name, None)
            self.waiting[name] = value
            return
        ranks, table = self.tables.job.ranks, self.tables.by_name.get(name)
        self.tables.job.meet(Action.SET_VALUES)
        ranks.common((table and name, isinstance(value, Drawing)), "which parameter to set, and how")
        if table is None:
            ranks.attempt(lambda: self._write(name, value))
            self._copy_from_first_rank(name)
        elif isinstance(value, Buffer):
            table.replace(rows_to_give(table, value, with_zeros=table.grows))
        elif table.grows:
            growing.initialize(table, *value)
        elif self._is_drawn_whole(name, value):
            table.replace(() if ranks.rank else _drawn_in_order(table, value, table.shape[0]))
        elif math.prod(table.shape) <= DRAWN_IN_ORDER_UP_TO:
            step = block_height(table.shape, table.dtype, _DRAWN_AT_ONCE)
            table.replace(() if ranks.rank else _drawn_in_order(table, value, step))
        else:
            shard = NDArray._wrap(table.rows)
            with _own_generators(table):
                ranks.attempt(lambda: _draw(value, table, slice(ranks.rank, None, ranks.size), shard))
            store_all_rows(shard)

    def _is_drawn_whole(self, name: str, drawing: Drawing) -> bool:
        """Nobody said that a parameter with a dense gradient is a table, so its initializer may expect all of it."""
        is_by_element = type(drawing.initializer) in _BY_ELEMENT and not drawing.desc.attrs.get("__init__")
        return name in self._undeclared and not is_by_element

    def _write(self, name: str, value: Buffer | Drawing) -> None:
        first, *others = self.copies[name]
        if isinstance(value, Drawing) and name in self.growing:
            growing.initialize(self.growing[name], *value)
        elif isinstance(value, Drawing):
            value.initializer(value.desc, first)
        else:
            NDArray._wrap(value).copyto(first)
        for array in others:
            first.copyto(array)

    def _copy_from_first_rank(self, name: str) -> None:
        first = self.copies[name][0]._buffer
        copy_from_first_rank(self.tables.job.ranks, first)
        self._write(name, first)

    def average_aux(self) -> None:
        """On all ranks together. Between these calls each rank keeps statistics of its own batches."""
        ranks = self.tables.job.ranks
        for name in self.aux_names:
            arrays = self.copies[name]
            mean = total(arrays, arrays[0].context).asnumpy().astype(FLOAT64) / (len(arrays) * ranks.size)
            ranks.add_up([mean])
            for array in arrays:
                array[:] = mean

    def perform(self, action: Action, *arguments: Any) -> Any:
        return self.tables.job.perform(self.tables.service, action, *arguments)

    # The job's handlers, which ranks that only serve call without arguments

    def _gather(self, is_caller: bool = False) -> int:
        """Returns the first rank that asked."""
        self.average_aux()
        return self.tables.job.ranks.share(is_caller).index(True)

    def _save(self, request: Any = None, model: Any = None, own: Any = None) -> None:
        """`request` has the prefix, the epoch, the names of the tables, and whether to save the optimizer's states."""
        ranks, tables = self.tables.job.ranks, self.tables.by_name
        prefix, epoch, names, with_states = ranks.common(request, "the prefix, epoch and contents of a checkpoint")
        self.average_aux()
        shards = {label: (tables[name].rows, tables[name].shape[0]) for label, name in names.items()}
        held = {label: rows for label, (rows, _) in shards.items()}
        if model:
            held |= {label: array._buffer for label, array in model["params"].items()}
        ranks.attempt(functools.partial(refuse_overflow, held))
        snapshot = self._optimizer_snapshot(own) if with_states else None
        shards |= take_apart(snapshot, tables) if snapshot else {}
        save_checkpoint(ranks, Checkpoint(prefix, epoch), shards, model, snapshot, own)

    def _save_states(self, path: Path | None = None, own: Any = None) -> None:
        ranks = self.tables.job.ranks
        path = ranks.common(path, "the file for the optimizer's states")
        save_states(ranks, path, self._optimizer_snapshot(own), self.tables.by_name, own)

    def _optimizer_snapshot(self, own: Any) -> dict[str, Any]:
        assert self.snapshot is not None
        found = self.snapshot() | {"is_within_step": any(self.tables.job.ranks.share("collected" in (own or ())))}
        if self.growing:
            found["growing"] = {name: table.progress() for name, table in self.growing.items()}
        return found


def _draw(drawing: Drawing, table: ParameterTable, rows: slice, array: NDArray) -> None:
    desc = InitDesc(drawing.desc, drawing.desc.attrs)
    desc._whole_shape, desc._rows = table.shape, rows
    drawing.initializer(desc, array)


def _drawn_in_order(table: ParameterTable, drawing: Drawing, step: int) -> Iterator[RowBlock]:
    """The values that one process would draw, so that a seed gives the same run on any number of ranks."""
    height = table.shape[0]
    for start in range(0, height, step):
        shape = (min(step, height - start), *table.shape[1:])
        block = NDArray._wrap(allocate(table.declared, shape, table.dtype, table.device))
        _draw(drawing, table, slice(start, start + step), block)
        yield from blocks_of(Dense(block._buffer.dense_array(), block._buffer.device), start)


@contextlib.contextmanager
def _own_generators(table: ParameterTable) -> Iterator[None]:
    """Ranks that were seeded alike must not draw the same rows, from the device's generator or from NumPy's."""
    device: Device = table.device
    with device.current():
        drawn = int(device.to_host(device.rng.random(1, dtype=FLOAT64))[0] * 2**53)
    seeds = np.random.SeedSequence([drawn, table.placement.rank]).generate_state(4)
    generator, numpy_state = device.rng, np.random.get_state()
    device.seed(int(seeds[:2].view(np.uint64)[0]))
    np.random.seed(seeds[2:])
    try:
        yield
    finally:
        device._rng = generator
        np.random.set_state(numpy_state)
