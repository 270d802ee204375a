"""Gives a Module's programs the rows of its sharded tables."""

from __future__ import annotations

import math
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from symrt.distributed.job import Action
from symrt.distributed.messages import Messages
from symrt.distributed.routes import NO_ROWS, Route, RowRequest
from symrt.distributed.tables import OverRanks
from symrt.kvstore.local import distinct_rows
from symrt.ops.internal.fetch import Met
from symrt.runtime.fallback import WARN_FROM, FallbackWarning, depth_of_caller
from symrt.storage.buffers import Buffer, Dense, RowSparse, set_rows
from symrt.storage.device import CPU
from symrt.storage.errors import MXNetError

ByName = Mapping[str, np.ndarray]


def _by_name(lists: Iterable[tuple[str, np.ndarray]]) -> ByName:
    parts: dict[str, list[np.ndarray]] = defaultdict(list)
    for name, one in lists:
        parts[name].append(one)
    return {name: own[0] if len(own) == 1 else np.concatenate(own) for name, own in parts.items()}


class RowFetcher:
    """It remembers the latest request, because a step's gradients are usually for the same rows.

    Every rank takes part in every fetch, so all give it the same `serial` number.
    """

    def __init__(self, server: OverRanks) -> None:
        self._server, self._job = server, server.job
        self.fallback = "warn"
        self.named_rows: Callable[[], Mapping[str, Any]] = dict  # from `sparse_row_id_fn`
        self.serial = 0
        self._warned: set[str] = set()

    def start(self) -> None:
        """On all ranks together, whenever the server's tables have changed."""
        self._tables = dict(self._server.by_name)
        self._columns = {name: column for column, name in enumerate(self._tables)}
        # After the tables' lists of rows, a request has for each growing table the ids that training has met.
        self._growing = {name: table for name, table in self._tables.items() if table.grows}
        self._rows: ByName = {}  # of the latest request
        self.serial += 1
        if self._tables:
            self.messages = Messages(self._job.ranks, list(self._tables.values()))

    def fetch_rows(
        self, names: Sequence[str], rows: Sequence[Dense], outs: Sequence[Dense], met: Sequence[Met]
    ) -> None:
        """Write some rows of each table, in one exchange, once `met` are admitted. A name may be repeated."""
        device = outs[0].device
        copies = {one: np.array(device.to_host(one.flat)) for one in dict.fromkeys([*rows, *(one.ids for one in met)])}
        wanted = _by_name(zip(names, map(copies.__getitem__, rows)))
        seen = _by_name(
            (name, copies[ids] if pad is None else copies[ids][copies[ids] != pad]) for name, ids, pad in met
        )
        if device is CPU and len(wanted) == len(names):
            self._fetch(wanted, dict(zip(names, [out.array for out in outs])), seen)
            return
        blocks = self._read(wanted, seen)
        for name, out in zip(names, outs):
            block, blocks[name] = np.split(blocks[name], out.shape[:1])
            out.array[...] = device.from_host(block)

    def fetch_table(self, name: str, out: Buffer, is_read_by_rows: bool) -> None:
        named, height = self.named_rows(), out.shape[0]
        if name not in named:
            self._report_whole(name, math.prod(out.shape) * out.dtype.itemsize, is_read_by_rows)
        rows = distinct_rows(name, named[name], height) if name in named else np.arange(height)
        fetched = out if isinstance(out, RowSparse) else RowSparse(out.shape, out.dtype, out.device)
        set_rows(fetched, rows, self._read({name: rows}, {})[name])
        out.assign(fetched)

    def _report_whole(self, name: str, size: int, is_read_by_rows: bool) -> None:
        message = (
            f"the graph does not show which rows of {name!r} a batch reads, so every rank fetches all of it "
            f"({size:,} bytes) for every batch. If fewer rows will do, name them with sparse_row_id_fn"
        )
        if self.fallback == "strict" or (self.fallback == "error" and not is_read_by_rows):
            raise MXNetError(message)
        if self.fallback != "allow" and size >= WARN_FROM and name not in self._warned:
            self._warned.add(name)
            warnings.warn(message, FallbackWarning, stacklevel=depth_of_caller())

    def _read(self, rows: ByName, met: ByName) -> dict[str, np.ndarray]:
        blocks = {name: self._tables[name].empty_rows(len(own)) for name, own in rows.items()}
        self._fetch(rows, blocks, met)
        return blocks

    def _fetch(self, rows: ByName, outs: ByName, met: ByName) -> None:
        route = self._route(rows, met)
        self._job.perform(self._server.service, Action.FETCH, route, outs, note=route.note)
        self._rows = rows

    def _route(self, rows: ByName, met: ByName) -> Route:
        lists = [rows.get(name, NO_ROWS) for name in self._tables] + [met.get(name, NO_ROWS) for name in self._growing]
        return self.messages.route(lists)

    def serve(self, route: Route | None = None, outs: ByName | None = None) -> None:
        """The handler of FETCH."""
        request = (route or self._route({}, {})).send(self._job.ranks, self._job.notes)
        if self._growing:
            for column, table in enumerate(self._growing.values(), len(self._tables)):
                if len(places := request.asked.of(column)):
                    table.index.meet(table.ids_at(places))
            request = RowRequest(*(lists.only(range(len(self._tables))) for lists in request))
        self._request, self._rows, self.serial = request, {}, self.serial + 1
        self.messages.pull(request, list(map((outs or {}).get, self._tables)))

    def serial_for(self, names: Sequence[str], rows: Sequence[np.ndarray]) -> int:
        """`serial` if this rank's latest request was for just these rows of these tables, or else -1."""
        if not self._rows:
            return -1
        pairs = {(id(old := self._rows.get(name, NO_ROWS)), id(new)): (old, new) for name, new in zip(names, rows)}
        for old, new in pairs.values():
            if len(old) != len(new) or not (old == new).all():
                return -1
        return self.serial

    def request_for(self, names: Sequence[str], serials: list[int]) -> RowRequest | None:
        """The latest request, if it has the rows of every rank's gradients. A rank that has none gives 0."""
        if not {0, self.serial}.issuperset(serials):
            return None
        columns = [self._columns[name] for name in names]
        if columns == list(self._columns.values()) and 0 not in serials:
            return self._request
        own, asked = (lists.only(columns) for lists in self._request)
        if 0 in serials:
            has_rows = np.array(serials)[:, None] != 0
            own = own._replace(counts=own.counts * has_rows[self._job.ranks.rank])
            asked = asked._replace(counts=asked.counts * has_rows)
        return RowRequest(own, asked)
