"""The rows of all tables, in one message for each rank.

A message has each table's rows in turn, from the start of a line. Large float32 and float64 tables on the CPU are moved
by the kernels of ops/cpu/kernels/routing.py, and all others by NumPy, with the same result.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from symrt.distributed.ranks import Ranks, Transfer
from symrt.distributed.routes import RankLists, Route, RowRequest, routing_kernel, starts_of
from symrt.distributed.stages import Run, Stages
from symrt.ops.core.evaluate import working_dtype
from symrt.ops.core.kernel import LARGE
from symrt.storage.buffers import Buffer, Dense, RowBlock, RowSparseBase, host_rows
from symrt.storage.device import CPU, Shape
from symrt.storage.dtypes import FLOAT32, FLOAT64, INT32, INT64, UINT8, column_dtype

LINE = 64  # bytes
_MISS = 32  # the work of reaching a row at random, in elements streamed


class _Part(NamedTuple):
    """One side of an exchange: whose rows there are, and the line of the memory at which each stretch starts."""

    lists: RankLists
    lines: np.ndarray
    side: Transfer


@functools.cache
def _row_kernel(name: str, dtype: np.dtype, width: int, index: np.dtype | None = None, **constants: Any) -> Any:
    from symrt.ops.cpu.tuned.common import tiling

    return routing_kernel(name, dtype, index, LINE=LINE // dtype.itemsize, **tiling(width, dtype), **constants)


class Messages:
    """Moves rows of tables of some shapes and dtypes. Every rank calls each public method together with the others.

    It keeps its memory from one exchange to the next. Without `compiles`, it leaves everything to NumPy.
    """

    def __init__(self, ranks: Ranks, tables: Sequence[Any], compiles: bool = True) -> None:
        self.ranks, self._tables, self._stages, self._compiles = ranks, tables, Stages(), compiles
        self._types: list[tuple[Shape, np.dtype]] = [(table.shape[1:], table.dtype) for table in tables]
        self._widths = [math.prod(row) for row, _ in self._types]
        self._row_bytes = np.array([math.prod(row) * dtype.itemsize for row, dtype in self._types], INT64)
        self._place_dtype = column_dtype(max(table.shape[0] for table in tables) // ranks.size)
        self._memory = np.empty((0, LINE), UINT8)
        self._scratch: dict[Any, np.ndarray] = {}
        self._is_large = False
        self._laid_out: tuple[RowRequest | None, Any] = None, None

    def route(self, rows: Sequence[np.ndarray]) -> Route:
        """The way to a list of rows of each table. A rank works this out alone."""
        return Route(rows, self.ranks.size, self._place_dtype, self._stages if self._compiles else None)

    def pull(self, request: RowRequest, outs: Sequence[np.ndarray | None]) -> None:
        """Write the rows of this rank's lists to `outs`, and give the others theirs from the tables' shards."""
        own, asked = self._lay_out(request)
        self._pack(asked, [table.rows for table in self._tables], are_shards=True)
        self.ranks.exchange(asked.side, own.side)
        runs = []
        for table, out in enumerate(outs):
            if out is None or not out.size:
                continue
            if self._suits_kernels(table):
                runs.append(self._move(own, table, out, len(out), packs=False))
            else:
                out[own.lists.of(table)] = np.concatenate(list(self._stretches(own, table)))
        self._stages(runs)

    def deliver(self, request: RowRequest, values: Sequence[np.ndarray]) -> list[RowBlock]:
        """Send a row of `values` for each row of this rank's lists. Returns each table's places and rows that came."""
        own, asked = self._lay_out(request)
        self._pack(own, self._as_buffers(values))
        self.ranks.exchange(own.side, asked.side)
        return [(asked.lists.of(t), np.concatenate(list(self._stretches(asked, t)))) for t in range(len(values))]

    def push(
        self,
        request: RowRequest,
        values: Sequence[np.ndarray],
        summed: Sequence[np.ndarray],
        meanwhile: Callable[[], object],
    ) -> list[RowBlock]:
        """Like `deliver`, while `summed` is added up over the ranks and `meanwhile` runs.

        Returns, for each table, the distinct places that any rank named, in no order, and the sum for each, which is
        taken in the order of the ranks. They last until the next call.
        """
        own, asked = self._lay_out(request)
        self._pack(own, self._as_buffers(values))
        wait = self.ranks.start_exchange(own.side, asked.side, summed)
        numbered = self._number(asked.lists)
        meanwhile()
        wait()
        results, runs = [], []
        for table, (row, dtype) in enumerate(self._types):
            if table not in numbered:
                results.append(self._sum(asked, table))
                continue
            (places, slots), width = numbered[table], self._widths[table]
            sums = self._kept(("sums", table), (len(places) + 1) * width, dtype)  # the kernel clears one row more
            arguments = *self._cells(asked, table), slots, width, sums, self._memory
            runs.append(Run(_row_kernel("add_rows", dtype, width), 1, 3 * len(sums), arguments))
            results.append((places, sums[: len(places) * width].reshape(len(places), *row)))
        self._stages(runs)
        return results

    def _as_buffers(self, values: Sequence[np.ndarray]) -> list[Buffer]:
        return [Dense(np.ascontiguousarray(block, dtype), CPU) for block, (_, dtype) in zip(values, self._types)]

    def _lay_out(self, request: RowRequest) -> tuple[_Part, _Part]:
        """The memory has a rank's own rows, and then those of its shards. Rows that are both lie in the first part."""
        if self._laid_out[0] is request:  # as when gradients go back the way that their rows came
            return self._laid_out[1]
        rank, size = self.ranks.rank, self.ranks.size
        lengths = (np.concatenate([request.own.counts, request.asked.counts]) * self._row_bytes + (LINE - 1)) // LINE
        lengths[size + rank] = 0
        lines, counts = starts_of(lengths), lengths.sum(axis=1).tolist()
        # Each part has a spare line. Open MPI takes two buffers at one address, even empty ones, to mean "in place".
        lines[size:] += 1
        firsts, total = lines[:, 0].tolist(), sum(counts) + 2
        lines[size + rank], counts[rank], middle = lines[rank], 0, firsts[size]
        if total > len(self._memory):
            memory = np.empty((total + total // 8 + 1) * LINE, UINT8)
            self._memory = memory[-memory.ctypes.data % LINE :][: len(memory) - LINE].reshape(-1, LINE)
        self._is_large = self._compiles and total * LINE >= LARGE * FLOAT32.itemsize
        own = Transfer(self._memory[:middle], counts[:size], firsts[:size])
        asked = Transfer(self._memory[middle:], counts[size:], [first - middle for first in firsts[size:]])
        self._laid_out = request, (_Part(request.own, lines[:size], own), _Part(request.asked, lines[size:], asked))
        return self._laid_out[1]

    def _suits_kernels(self, table: int) -> bool:
        return self._is_large and self._widths[table] > 0 and self._types[table][1] in (FLOAT32, FLOAT64)

    def _cells(self, part: _Part, table: int) -> tuple[Any, ...]:
        return self.ranks.size, len(self._types), table, part.lists.starts, part.lists.counts, part.lines

    def _move(self, part: _Part, table: int, array: np.ndarray, rows: int, packs: bool) -> Run:
        ids, width = part.lists.numbers, self._widths[table]
        kernel = _row_kernel("move_rows", array.dtype, width, ids.dtype, PACKS=packs)
        return Run(kernel, rows, rows * (width + _MISS), (*self._cells(part, table), ids, width, array, self._memory))

    def _stretches(self, part: _Part, table: int) -> Iterator[np.ndarray]:
        """A table's rows in the memory, for each rank."""
        (row, dtype), flat, size = self._types[table], self._memory.reshape(-1), int(self._row_bytes[table])
        for line, count in zip(part.lines[:, table].tolist(), part.lists.counts[:, table].tolist()):
            yield flat[line * LINE :][: count * size].view(dtype).reshape(count, *row)

    def _pack(self, part: _Part, sources: Sequence[Buffer], are_shards: bool = False) -> None:
        runs = []
        for table, (source, rows) in enumerate(zip(sources, part.lists.counts.sum(axis=0).tolist())):
            is_plain = source.device is CPU and not (isinstance(source, RowSparseBase) and not source.is_full)
            if rows and is_plain and self._suits_kernels(table):
                current = source.current_at(part.lists.of(table)) if source.backlog else source
                runs.append(self._move(part, table, current.dense_array(), rows, packs=True))
            elif rows:
                numbers = part.lists.of(table)
                block = host_rows(source, self._tables[table].ids_at(numbers) if are_shards else numbers)
                for stretch in self._stretches(part, table):
                    stretch[...], block = block[: len(stretch)], block[len(stretch) :]
        self._stages(runs)

    def _number(self, asked: RankLists) -> dict[int, tuple[np.ndarray, np.ndarray]]:
        """For the tables that suit the kernels: the distinct places, and which of those each of `asked` is."""
        if not self._is_large:
            return {}
        columns, lengths = len(self._types), asked.counts.sum(axis=0).tolist()
        kernel, totals = routing_kernel("number_places", None, asked.numbers.dtype), np.empty(columns, INT64)
        firsts: dict[bytes, tuple[int, np.ndarray, np.ndarray]] = {}  # tables with the same lists share the work
        results, runs = {}, []
        for table in filter(self._suits_kernels, range(columns)):
            key = asked.starts[:, table].tobytes() + asked.counts[:, table].tobytes()
            if key not in firsts:
                length, bits = lengths[table], (3 * lengths[table] + 1).bit_length()
                hashed = self._kept(("hashed", table), 1 << bits, INT32)
                slots = self._kept(("slots", table), len(asked.numbers), INT32)
                found = self._kept(("found", table), length + 1, INT64)
                given = self.ranks.size, columns, table, asked.starts, asked.counts, asked.numbers
                runs.append(Run(kernel, 1, 14 * length, (*given, bits, hashed, slots, found, totals)))
                firsts[key] = table, found, slots
            results[table] = firsts[key]
        self._stages(runs)
        return {table: (found[: totals[first]], slots) for table, (first, found, slots) in results.items()}

    def _sum(self, part: _Part, table: int) -> RowBlock:
        row, dtype = self._types[table]
        places, slots = np.unique(part.lists.of(table), return_inverse=True)
        sums = np.zeros((len(places), *row), working_dtype(dtype) if dtype.kind == "f" else dtype)
        for stretch in self._stretches(part, table):  # one rank's rows are distinct
            sums[slots[: len(stretch)]] += stretch
            slots = slots[len(stretch) :]
        return places.astype(INT64), sums.astype(dtype, copy=False)

    def _kept(self, role: Any, length: int, dtype: np.dtype) -> np.ndarray:
        if role not in self._scratch or len(self._scratch[role]) < length:
            self._scratch[role] = np.empty(length + length // 8, dtype)
        return self._scratch[role][:length]
