"""The sum of the ranks' gradients."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from symrt.distributed.messages import Messages
from symrt.distributed.ranks import Ranks
from symrt.distributed.routes import NO_ROWS, Request
from symrt.frontend.ndarray import NDArray
from symrt.ops.core.elastic import Elastic, SizeValues
from symrt.ops.core.evaluate import working_dtype
from symrt.ops.core.kernel import LARGE
from symrt.ops.core.sizes import Dimension
from symrt.ops.growing.table import Table
from symrt.runtime.program import CompactGradient
from symrt.storage.buffers import DENSE, ROW_SPARSE, Buffer, Dense, RowBlock, RowSparse, set_rows
from symrt.storage.device import CPU
from symrt.storage.dtypes import INT64


class Sums:
    """`of_shards` has a gradient for each table's shard, and `of_copies` one for each array that all hold whole.

    These are always the same buffers, so updates can be bound to them. `messages` must be for these tables.
    """

    def __init__(
        self, ranks: Ranks, tables: Sequence[Table], copies: Sequence[Buffer], messages: Messages | None = None
    ) -> None:
        self.ranks, self.tables = ranks, tables
        self._messages = (messages or Messages(ranks, tables)) if tables else None
        self._counts = counts = [Dimension("used", LARGE) for _ in tables]
        self._sizes = sizes = SizeValues(counts)
        self._compact: list[tuple[Elastic, Elastic]] = []
        for count, like in zip(counts, (table.rows for table in tables)):
            values = Elastic(sizes, (count.size, *like.shape[1:]), like.dtype, like.device).lent()
            self._compact.append((values, Elastic(sizes, (count.size,), INT64, like.device).lent()))
        self.of_shards = [CompactGradient(*pair, ROW_SPARSE, None) for pair in self._compact]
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
            self.of_copies.append(part if is_usable else part.copy(DENSE, buffer.dtype, buffer.device))

    def collect(
        self,
        of_tables: Sequence[RowBlock] | None = None,
        of_copies: Sequence[Buffer] | None = None,
        request: Request | None = None,
        meanwhile: Callable[[], object] = lambda: None,
    ) -> None:
        """On all ranks together, sum their gradients. A rank that has none gives nothing.

        With a `request`, every rank's rows are those that it has named in that, so their numbers need not be sent.
        `meanwhile` runs while the tables' rows travel.
        """
        flat = list(self._flat.values())
        for array in flat if of_copies is None else ():
            array.fill(0)
        for part, gradient in zip(self._parts, of_copies or ()):
            part.assign(gradient)
        if self._messages is None:
            self.ranks.add_up(flat)
        else:
            rows, values = zip(*(of_tables or [(NO_ROWS, table.empty_rows(0)) for table in self.tables]))
            request = request or self._messages.route(rows).send(self.ranks)
            for number, (places, sums) in enumerate(self._messages.push(request, values, flat, meanwhile)):
                self._sizes[self._counts[number]] = len(places)
                for buffer, array in zip(self._compact[number], (sums.reshape(-1), self.tables[number].ids_at(places))):
                    buffer.memory.array = array if buffer.device is CPU else buffer.device.from_host(array)
        for total, part in zip(self.of_copies, self._parts):
            if total is not part:
                total.assign(part)

    def spread(self, number: int) -> NDArray:
        """The gradient of a table's shard, as a row_sparse array."""
        like = self.tables[number].rows
        values, places = (like.device.to_host(buffer.array) for buffer in self._compact[number])
        order, gradient = np.argsort(places), RowSparse(like.shape, like.dtype, like.device)
        set_rows(gradient, places[order], values[order])
        return NDArray._wrap(gradient)
