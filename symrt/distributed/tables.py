"""The placement of tables over ranks. routes.py says which rank holds which rows."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import numpy as np

from symrt.distributed.job import Action, Job
from symrt.distributed.messages import Messages
from symrt.distributed.ranks import Ranks
from symrt.distributed.routes import NO_ROWS
from symrt.ops.growing.placement import Placement
from symrt.ops.growing.table import ParameterTable
from symrt.storage.buffers import DENSE, ROW_SPARSE, Buffer, Dense, RowBlock, RowSparse, allocate
from symrt.storage.device import CPU
from symrt.storage.errors import MXNetValueError
from symrt.training.checkpoints.shard_files import shard_height

T = TypeVar("T")


def stored_rows(buffer: Buffer) -> RowBlock:
    """The rows of a gradient, on the host. A dense one has them all."""
    to_host = buffer.device.to_host
    if buffer.stype == DENSE:
        return np.arange(buffer.shape[0]), to_host(buffer.dense_array())
    sparse: Any = buffer if buffer.stype == ROW_SPARSE else buffer.copy(ROW_SPARSE)
    return to_host(sparse.indices), to_host(sparse.values)


def copy_from_first_rank(ranks: Ranks, buffer: Buffer) -> None:
    host = buffer if isinstance(buffer, Dense) and buffer.device is CPU else buffer.copy(DENSE, device=CPU)
    ranks.broadcast(host.dense_array())
    buffer.assign(host)


class OverRanks(Placement):
    """Tables by name, of which each rank holds a shard. Any rank can read them at any time: the others serve it."""

    is_here = False

    def __init__(self, job: Job) -> None:
        self.job, self.rank, self.size = job, job.ranks.rank, job.ranks.size
        self.by_name: dict[Any, ParameterTable] = {}
        self.service = 0  # set by whoever offers `handlers`

    @property
    def handlers(self) -> dict[Action, Any]:
        return {Action.PULL: self._serve_pull, Action.ASK: self._answer}

    def place(self, table: ParameterTable) -> None:
        """Spread a table that has no rows yet. A shard that does not grow gets all of its rows, as zeros."""
        if not table.grows:
            shape = (shard_height(table.shape[0], self.rank, self.size), *table.shape[1:])
            table.rows = allocate(table.declared, shape, table.dtype, table.device)
            if isinstance(table.rows, RowSparse):
                with table.device.current():
                    table.rows.store_all_rows()
        elif (most := table.index.growth.max_rows) and most < self.size:
            raise MXNetValueError(f"max_rows={most} is too few to divide among {self.size} ranks")
        table.placement, self.by_name[table.name] = self, table

    def add(self, name: Any, like: Buffer) -> ParameterTable:
        """A new table of zeros."""
        self.place(table := ParameterTable.undecided(name, like.shape, like.stype, like.dtype, like.device, self.size))
        return table

    def serve_too(self, tables: Iterable[ParameterTable]) -> None:
        """Also serve the shards of another service's tables, which may end before this one."""
        for table in tables:
            self.by_name[table.name] = ParameterTable(table.name, table.shape, table.declared, table.rows, self)

    def meet(self) -> None:
        self.job.meet(Action.SET_VALUES)

    def share(self, value: T) -> list[T]:
        return self.job.ranks.share(value)

    def attempt(self, work: Callable[[], T]) -> T:
        return self.job.ranks.attempt(work)

    def deliver(self, blocks: Iterable[RowBlock], like: Any) -> Iterator[RowBlock]:
        ranks, remaining = self.job.ranks, iter(blocks)
        messages = Messages(ranks, [like], compiles=False)
        while True:
            block = ranks.attempt(lambda: next(remaining, None))
            if not any(ranks.share(block is not None)):
                return
            rows, values = block or (NO_ROWS, np.empty((0, *like.shape[1:]), like.dtype))
            yield from messages.deliver(messages.route([rows]).send(ranks), [values])

    def read(self, table: ParameterTable, ids: np.ndarray) -> np.ndarray:
        return self.job.perform(self.service, Action.PULL, table.name, ids)

    def _serve_pull(self, name: Any = None, rows: np.ndarray = NO_ROWS) -> np.ndarray | None:
        ranks = self.job.ranks
        asked = [one for one in dict.fromkeys(ranks.share(name)) if one is not None]
        messages = Messages(ranks, [self.by_name[one] for one in asked], compiles=False)
        out = None if name is None else self.by_name[name].empty_rows(len(rows))
        request = messages.route([rows if one == name else NO_ROWS for one in asked]).send(ranks)
        messages.pull(request, [out if one == name else None for one in asked])
        return out

    def ask(self, table: ParameterTable, question: Callable[..., T], *arguments: Any) -> list[T]:
        return self.job.perform(self.service, Action.ASK, pickle.dumps((table.name, question, arguments)))

    def _answer(self, own: bytes | None = None) -> list[Any]:
        """A question that several ranks ask together is answered once, so a `drop` gives them all the same count."""
        answers: dict[bytes | None, Any] = {}
        for asked in filter(None, dict.fromkeys(self.share(own))):
            name, question, arguments = pickle.loads(asked)
            answers[asked] = question(self.by_name[name].index, *arguments)
        return [theirs.get(own) for theirs in self.share(answers)]
