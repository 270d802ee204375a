"""The sum of the ranks' gradients."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from symrt.distributed.messages import Messages
from symrt.distributed.ranks import Ranks
from symrt.distributed.routes import NO_ROWS, RowRequest
from symrt.ops.core.evaluate import working_dtype
from symrt.ops.growing.table import ParameterTable
from symrt.storage.buffers import DENSE, Buffer, Dense, RowBlock
from symrt.storage.device import CPU
from symrt.storage.dtypes import INT64


class Sums:
    """Of sharded `tables`, which `messages` must be for, and of `copies`: the arrays that all ranks hold whole."""

    def __init__(
        self, ranks: Ranks, tables: Sequence[ParameterTable], copies: Sequence[Buffer], messages: Messages | None = None
    ) -> None:
        self.ranks, self.tables = ranks, tables
        self._messages = (messages or Messages(ranks, tables)) if tables else None
        dtypes = [working_dtype(buffer.dtype) if buffer.dtype.kind == "f" else INT64 for buffer in copies]
        ends, spans = dict.fromkeys(dtypes, 0), []
        for buffer, dtype in zip(copies, dtypes):
            spans.append(slice(ends[dtype], ends[dtype] + math.prod(buffer.shape)))
            ends[dtype] = spans[-1].stop
        # One array, and so one all-reduce, unless precisions are mixed.
        self._flat = {dtype: CPU.zeros((size,), dtype) for dtype, size in ends.items()}
        self._parts: list[Dense] = []
        self.of_copies: list[Any] = []  # dense, with the copies' dtypes and devices
        for buffer, dtype, span in zip(copies, dtypes, spans):
            self._parts.append(part := Dense(self._flat[dtype][span].reshape(buffer.shape), CPU))
            is_usable = (buffer.device, buffer.dtype) == (CPU, dtype)
            self.of_copies.append(part if is_usable else part.copy(DENSE, buffer.dtype, buffer.device))

    def collect(
        self,
        of_tables: Sequence[RowBlock] | None = None,
        of_copies: Sequence[Buffer] | None = None,
        request: RowRequest | None = None,
        meanwhile: Callable[[], object] = lambda: None,
    ) -> list[RowBlock]:
        """On all ranks together, sum their gradients. A rank that has none gives nothing.

        It writes `of_copies`, and returns the sums for this rank's rows of each table, in no order.
        With a `request`, every rank's rows are those that it has named in that, so their numbers need not be sent.
        `meanwhile` runs while the tables' rows travel.
        """
        flat, blocks = list(self._flat.values()), []
        if of_copies is None:
            for array in flat:
                array.fill(0)
        else:
            for part, gradient in zip(self._parts, of_copies):
                part.assign(gradient)
        if self._messages is None:
            self.ranks.add_up(flat)
        else:
            rows, values = zip(*(of_tables or [(NO_ROWS, table.empty_rows(0)) for table in self.tables]))
            request = request or self._messages.route(rows).send(self.ranks)
            received = self._messages.push(request, values, flat, meanwhile)
            blocks = [(table.ids_at(places), sums) for table, (places, sums) in zip(self.tables, received)]
        for total, part in zip(self.of_copies, self._parts):
            if total is not part:
                total.assign(part)
        return blocks
