"""Tables that are sharded by row, and the exchanges of a step.

Of P ranks, rank r holds the rows r, r + P, r + 2P and so on, so ids in order of frequency load all ranks alike.
A row's place is its number within its shard.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from symrt.distributed.job import Action, Job
from symrt.distributed.ranks import Ranks
from symrt.frontend.ndarray import NDArray
from symrt.ops.core.evaluate import working_dtype
from symrt.storage.buffers import DENSE, ROW_SPARSE, Buffer, Dense, RowSparse, allocate
from symrt.storage.device import CPU, Device, Shape
from symrt.storage.dtypes import INT64, column_dtype
from symrt.training.arrays import host_rows
from symrt.training.checkpoints.shard_files import shard_height
from symrt.training.stand_ins import Rows, TableSource, block_height

NO_ROWS = np.zeros(0, INT64)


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


class Route:
    """Some rows, sorted by the ranks that hold them."""

    def __init__(self, rows: np.ndarray, height: int, ranks: int) -> None:
        self.rows, self.height = rows, height
        narrow = rows.astype(column_dtype(height), copy=False)
        places = narrow // ranks
        owners = (narrow - places * ranks).astype(np.min_scalar_type(ranks))  # small enough for a radix sort
        self.order = owners.argsort(kind="stable")
        self.places, self.counts = places.take(self.order), np.bincount(owners, minlength=ranks)

    def unsorted(self, values: np.ndarray) -> np.ndarray:
        """Values that came back in the route's order, in that of its rows."""
        inverse = np.empty_like(self.order)
        inverse[self.order] = np.arange(len(inverse))
        return values.take(inverse, axis=0)


class ShardedTable:
    """This rank's shard of a table. It stores every one of its rows, whatever its storage type."""

    def __init__(self, ranks: Ranks, shape: Shape, dtype: np.dtype, stype: str, device: Device) -> None:
        self.ranks, self.shape, self.dtype, self.stype = ranks, shape, dtype, stype
        own = (shard_height(shape[0], ranks.rank, ranks.size), *shape[1:])
        self.shard = NDArray._wrap(allocate(stype, own, dtype, device))
        self.store_all_rows()

    def store_all_rows(self) -> None:
        if isinstance(buffer := self.shard._buffer, RowSparse):
            with buffer.device.current():
                buffer.store_all_rows()

    def new_gradient(self) -> NDArray:
        like = self.shard._buffer
        return NDArray._wrap(RowSparse(like.shape, like.dtype, like.device))

    def nothing(self) -> Rows:
        return NO_ROWS, np.zeros((0, *self.shape[1:]), self.dtype)

    def scatter(self, blocks: Iterable[Rows]) -> None:
        """On all ranks together, write the rows that any of them gives. Other rows stay as they are."""
        ranks, buffer, remaining = self.ranks, self.shard._buffer, iter(blocks)
        self.store_all_rows()
        while True:
            block = ranks.attempt(lambda: next(remaining, None))
            if not any(ranks.announce(block is not None)):
                return
            ((places, values),) = _send(ranks, [self], [block or self.nothing()])
            with buffer.device.current():
                buffer.dense_array()[buffer.device.from_host(places)] = buffer.device.from_host(values)


def _routes(ranks: Ranks, tables: Sequence[ShardedTable], rows: Sequence[np.ndarray]) -> tuple[list[Route], np.ndarray]:
    """The way to each table's rows, and how many rows of each will come from each rank."""
    routes: list[Route] = []
    for table, own in zip(tables, rows):
        # Neighbours are often read by the same batch, as the two tables of a factorization machine are.
        is_same = routes and routes[-1].height == table.shape[0] and np.array_equal(routes[-1].rows, own)
        routes.append(routes[-1] if is_same else Route(own, table.shape[0], ranks.size))
    return routes, ranks.transpose(np.stack([route.counts for route in routes], axis=1)).T


def pull(ranks: Ranks, tables: Sequence[ShardedTable], rows: Sequence[np.ndarray]) -> list[np.ndarray]:
    """On all ranks together, fetch the values of some rows of each table."""
    routes, asked = _routes(ranks, tables, rows)
    places = ranks.exchange([(route.places, route.counts, counts) for route, counts in zip(routes, asked)])
    answers = [host_rows(table.shard._buffer, wanted) for table, wanted in zip(tables, places)]
    values = ranks.exchange([(answer, counts, route.counts) for answer, counts, route in zip(answers, asked, routes)])
    return [route.unsorted(block) for route, block in zip(routes, values)]


def _send(ranks: Ranks, tables: Sequence[ShardedTable], blocks: Sequence[Rows], summed: Any = ()) -> list[Rows]:
    """Send rows to the ranks that hold them, while `summed` is all-reduced. Returns the places and values that came."""
    routes, coming = _routes(ranks, tables, [rows for rows, _ in blocks]) if tables else ([], NO_ROWS)
    parcels = []
    for table, route, counts, (_, values) in zip(tables, routes, coming, blocks):
        ordered = values.take(route.order, axis=0).astype(table.dtype, copy=False)
        parcels += [(route.places, route.counts, counts), (ordered, route.counts, counts)]
    received = ranks.exchange(parcels, summed)
    return list(zip(received[::2], received[1::2]))


def _sum_repeats(places: np.ndarray, values: np.ndarray) -> Rows:
    """The distinct places in order, and the sum for each, which is taken in the order of the ranks."""
    order = places.argsort(kind="stable")  # merges the ranks' runs, each of which is sorted
    ordered = places.take(order)
    is_first = np.ones(len(places) + 1, bool)
    np.not_equal(ordered[1:], ordered[:-1], out=is_first[1:-1])
    starts = np.flatnonzero(is_first)
    if len(starts) > len(places):
        return ordered, values.take(order, axis=0)
    dtype = working_dtype(values.dtype)
    adder = CPU.sparse.csr_array((np.ones(len(order), dtype), order, starts), (len(starts) - 1, len(order)))
    sums = adder @ values.reshape(len(order), -1).astype(dtype, copy=False)
    return ordered.take(starts[:-1]), sums.reshape(len(sums), *values.shape[1:])


class Sums:
    """The ranks' gradients, summed. `of_shards` has one for each table's shard, and `of_copies` one for each array that
    every rank holds whole. These are always the same arrays, so updates can be bound to them.
    """

    def __init__(self, ranks: Ranks, tables: Sequence[ShardedTable], copies: Sequence[Buffer]) -> None:
        self.ranks, self.tables = ranks, tables
        self.of_shards = [table.new_gradient() for table in tables]
        dtypes = [working_dtype(buffer.dtype) if buffer.dtype.kind == "f" else INT64 for buffer in copies]
        ends, spans = dict.fromkeys(dtypes, 0), []
        for buffer, dtype in zip(copies, dtypes):
            spans.append(slice(ends[dtype], ends[dtype] + math.prod(buffer.shape)))
            ends[dtype] = spans[-1].stop
        # One array, and so one all-reduce, unless precisions are mixed.
        self._flat = {dtype: CPU.zeros((size,), dtype) for dtype, size in ends.items()}
        self._parts, self.of_copies = [], []
        for buffer, dtype, span in zip(copies, dtypes, spans):
            self._parts.append(part := Dense(self._flat[dtype][span].reshape(buffer.shape), CPU))
            is_usable = (buffer.device, buffer.dtype) == (CPU, dtype)
            self.of_copies.append(NDArray._wrap(part if is_usable else part.copy(DENSE, buffer.dtype, buffer.device)))

    def collect(self, of_tables: Sequence[Buffer] | None = None, of_copies: Sequence[Buffer] | None = None) -> None:
        """On all ranks together, sum their gradients. A rank that has none gives nothing."""
        flat = list(self._flat.values())
        for array in flat if of_copies is None else ():
            array.fill(0)
        for part, gradient in zip(self._parts, of_copies or ()):
            part.assign(gradient)
        blocks = [table.nothing() for table in self.tables] if of_tables is None else list(map(stored_rows, of_tables))
        for total, rows in zip(self.of_shards, _send(self.ranks, self.tables, blocks, flat)):
            set_rows(total._buffer, *_sum_repeats(*rows))
        for total, part in zip(self.of_copies, self._parts):
            total._buffer.assign(part)


class TableServer:
    """Tables by name, from which any rank can read at any time: the others serve it."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.by_name: dict[Any, ShardedTable] = {}
        self.service = 0  # set by whoever offers `serve_pull` as the handler of PULL

    def read(self, name: Any, rows: np.ndarray) -> np.ndarray:
        return self.job.perform(self.service, Action.PULL, name, rows)

    def serve_pull(self, name: Any = None, rows: np.ndarray = NO_ROWS) -> np.ndarray | None:
        ranks = self.job.ranks
        asked = [one for one in dict.fromkeys(ranks.share(name)) if one is not None]
        values = pull(ranks, [self.by_name[one] for one in asked], [rows if one == name else NO_ROWS for one in asked])
        return None if name is None else values[asked.index(name)]


class RemoteTable(TableSource):
    """A table of a `TableServer`, as it is whenever it is read."""

    def __init__(self, tables: TableServer, name: Any) -> None:
        self.tables, self.name = tables, name
        table = tables.by_name[name]
        self.shape, self.dtype, self.stype = table.shape, table.dtype, table.stype

    def blocks(self) -> Iterator[np.ndarray]:
        height, step = self.shape[0], block_height(self.shape, self.dtype)
        for start in range(0, height, step):
            yield self.tables.read(self.name, np.arange(start, min(start + step, height)))
