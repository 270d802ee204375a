"""Tables that are sharded by row. routes.py says which rank holds which."""

from __future__ import annotations

import pickle
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from symrt.distributed.job import Action, Job
from symrt.distributed.messages import Messages
from symrt.distributed.ranks import Ranks
from symrt.distributed.routes import NO_ROWS
from symrt.frontend.ndarray import NDArray
from symrt.storage.buffers import DENSE, ROW_SPARSE, Buffer, Dense, RowSparse, allocate
from symrt.storage.device import CPU, Device, Shape
from symrt.training.arrays import clear
from symrt.training.checkpoints.shard_files import shard_height
from symrt.training.module.growing import GrowingTable
from symrt.training.stand_ins import Rows, TableSource, block_height


def stored_rows(buffer: Buffer) -> Rows:
    """The rows of a gradient, on the host. A dense one has them all."""
    to_host = buffer.device.to_host
    if buffer.stype == DENSE:
        return np.arange(buffer.shape[0]), to_host(buffer.dense_array())
    sparse: Any = buffer if buffer.stype == ROW_SPARSE else buffer.copy(ROW_SPARSE)
    return to_host(sparse.indices), to_host(sparse.values)


def set_rows(target: RowSparse, rows: np.ndarray, values: np.ndarray) -> None:
    """Make a buffer on any device hold just these rows of the host's."""
    device = target.device
    with device.current():
        target.set(device.from_host(rows), device.from_host(values))


def blocks_of(buffer: Buffer, first: int = 0) -> Iterator[Rows]:
    """The stored rows of an array, a block at a time, numbered from `first`."""
    if buffer.stype not in (DENSE, ROW_SPARSE):
        buffer = buffer.copy(ROW_SPARSE)
    to_host, step = buffer.device.to_host, block_height(buffer.shape, buffer.dtype)
    values = buffer.values if isinstance(buffer, RowSparse) else buffer.dense_array()
    numbers = buffer.indices if isinstance(buffer, RowSparse) and not buffer.is_full else None
    for start in range(0, len(values), step):
        block = to_host(values[start : start + step])
        rows = np.arange(start, start + len(block)) if numbers is None else to_host(numbers[start : start + step])
        yield rows + first, block


def copy_from_first_rank(ranks: Ranks, buffer: Buffer) -> None:
    host = buffer if isinstance(buffer, Dense) and buffer.device is CPU else buffer.copy(DENSE, device=CPU)
    ranks.broadcast(host.dense_array())
    buffer.assign(host)


class ShardedTable:
    """This rank's shard of a table. It stores every one of its rows, whatever its storage type."""

    grows = False

    def __init__(self, ranks: Ranks, shape: Shape, dtype: np.dtype, stype: str, device: Device) -> None:
        self.ranks, self.shape, self.dtype, self.stype = ranks, shape, dtype, stype
        own = (shard_height(shape[0], ranks.rank, ranks.size), *shape[1:])
        self.shard = NDArray._wrap(allocate(stype, own, dtype, device))
        self.store_all_rows()

    def store_all_rows(self) -> None:
        if isinstance(buffer := self.shard._buffer, RowSparse):
            with buffer.device.current():
                buffer.store_all_rows()

    def new_rows(self, count: int) -> np.ndarray:
        return np.empty((count, *self.shape[1:]), self.dtype)

    def nothing(self) -> Rows:
        return NO_ROWS, self.new_rows(0)

    def keys(self, places: np.ndarray) -> np.ndarray:
        """The rows of `shard` that hold these places."""
        return places

    def scatter(self, blocks: Iterable[Rows]) -> None:
        """On all ranks together, write the rows that any of them gives. Other rows stay as they are."""
        buffer = self.shard._buffer
        self.store_all_rows()
        for places, values in self._deliver(blocks, self):
            with buffer.device.current():
                buffer.dense_array()[buffer.device.from_host(places)] = buffer.device.from_host(values)

    def replace(self, blocks: Iterable[Rows]) -> None:
        """Like `scatter`, but the table then has no other rows."""
        buffer = self.shard._buffer
        clear(NDArray._wrap(Dense(buffer.dense_array(), buffer.device)))
        self.scatter(blocks)

    def part_of(self, like: Any, blocks: Iterable[Rows]) -> NDArray:
        """On all ranks together, this rank's rows of another array of the table's height, such as a state."""
        part = ShardedTable(self.ranks, like.shape, like.dtype, like.stype, self.shard._buffer.device)
        part.scatter(blocks)
        return part.shard

    def _deliver(self, blocks: Iterable[Rows], like: Any) -> Iterator[Rows]:
        """The places and the values of this rank's rows, among the blocks that all ranks give."""
        ranks, remaining = self.ranks, iter(blocks)
        messages = Messages(ranks, [like], compiles=False)
        while True:
            block = ranks.attempt(lambda: next(remaining, None))
            if not any(ranks.share(block is not None)):
                return
            rows, values = block or (NO_ROWS, np.empty((0, *like.shape[1:]), like.dtype))
            yield from messages.deliver(messages.route([rows]).send(ranks), [values])


class TableServer:
    """Tables by name, from which any rank can read at any time: the others serve it."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.by_name: dict[Any, ShardedTable] = {}
        self.service = 0  # set by whoever offers `handlers`

    @property
    def handlers(self) -> dict[Action, Any]:
        return {Action.PULL: self._serve_pull, Action.ASK: self._answer}

    def read(self, name: Any, rows: np.ndarray) -> np.ndarray:
        return self.job.perform(self.service, Action.PULL, name, rows)

    def _serve_pull(self, name: Any = None, rows: np.ndarray = NO_ROWS) -> np.ndarray | None:
        ranks = self.job.ranks
        asked = [one for one in dict.fromkeys(ranks.share(name)) if one is not None]
        tables = [self.by_name[one] for one in asked]
        messages, out = Messages(ranks, tables, compiles=False), None
        if name is not None:
            out = self.by_name[name].new_rows(len(rows))
        request = messages.route([rows if one == name else NO_ROWS for one in asked]).send(ranks)
        messages.pull(request, [out if one == name else None for one in asked])
        return out

    def ask(self, name: Any, member: str, *arguments: Any) -> list[Any]:
        """Use a member of `GrowingTable` on every shard of a growing table. Returns each one's result."""
        return self.job.perform(self.service, Action.ASK, pickle.dumps((name, member, arguments)))

    def _answer(self, question: bytes | None = None) -> list[Any]:
        """A question that several ranks ask together is answered once, so a `drop` gives them all the same count."""
        answers: dict[bytes | None, Any] = {}
        for one in filter(None, dict.fromkeys(self.job.ranks.share(question))):
            name, member, arguments = pickle.loads(one)
            found = getattr(GrowingTable(self.by_name[name].shard._buffer), member)
            answers[one] = found(*arguments) if callable(found) else found
        return [own.get(question) for own in self.job.ranks.share(answers)]


class RemoteTable(TableSource):
    """A table of a `TableServer`, as it is whenever it is read."""

    def __init__(self, tables: TableServer, name: Any) -> None:
        self.tables, self.name = tables, name
        table = tables.by_name[name]
        self.shape, self.dtype, self.stype, self.grows = table.shape, table.dtype, table.stype, table.grows

    def parts(self) -> Iterator[Rows]:
        ids, step = np.concatenate(self.tables.ask(self.name, "ids")), block_height(self.shape, self.dtype)
        for start in range(0, len(ids), step):
            yield ids[start : start + step], self.tables.read(self.name, ids[start : start + step])

    def blocks(self) -> Iterator[np.ndarray]:
        height, step = self.shape[0], block_height(self.shape, self.dtype)
        for start in range(0, height, step):
            yield self.tables.read(self.name, np.arange(start, min(start + step, height)))
