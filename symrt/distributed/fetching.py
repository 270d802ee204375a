"""Gives a Module's programs the rows of its sharded tables."""

from __future__ import annotations

import math
import warnings
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from symrt.distributed.job import Action
from symrt.distributed.messages import Messages
from symrt.distributed.routes import NO_ROWS, Request, Route
from symrt.distributed.tables import TableServer, set_rows
from symrt.kvstore.local import distinct_rows
from symrt.runtime.fallback import WARN_FROM, FallbackWarning, depth_of_caller
from symrt.storage.buffers import Buffer, Dense, RowSparse
from symrt.storage.device import CPU
from symrt.storage.errors import MXNetError


class RowFetcher:
    """It remembers the latest request, because a step's gradients are usually for the same rows.

    Every rank takes part in every fetch, so all give it the same `serial` number.
    """

    def __init__(self, server: TableServer) -> None:
        self._server, self._job = server, server.job
        self.fallback = "warn"
        self.named_rows: Callable[[], Mapping[str, Any]] = dict  # from `sparse_row_id_fn`
        self.serial = 0
        self._warned: set[str] = set()

    def start(self) -> None:
        """On all ranks together, whenever the server's tables have changed."""
        self._tables = dict(self._server.by_name)
        self._columns = {name: column for column, name in enumerate(self._tables)}
        self._rows: Mapping[str, np.ndarray] = {}  # of the latest request
        self.serial += 1
        if self._tables:
            self._messages = Messages(self._job.ranks, list(self._tables.values()))

    def fetch_rows(self, names: Sequence[str], rows: Sequence[Dense], outs: Sequence[Dense]) -> None:
        device = outs[0].device
        copies = {one: np.array(device.to_host(one.array)) for one in dict.fromkeys(rows)}
        if device is CPU and len(set(names)) == len(names):
            self._fetch(dict(zip(names, map(copies.__getitem__, rows))), dict(zip(names, [o.array for o in outs])))
            return
        parts: dict[str, list[np.ndarray]] = defaultdict(list)
        for name, one in zip(names, rows):
            parts[name].append(copies[one])
        blocks = self._read({name: own[0] if len(own) == 1 else np.concatenate(own) for name, own in parts.items()})
        for name, out in zip(names, outs):
            block, blocks[name] = np.split(blocks[name], out.shape[:1])
            out.array[...] = device.from_host(block)

    def fetch_table(self, name: str, out: Buffer, is_read_by_rows: bool) -> None:
        named, height = self.named_rows(), out.shape[0]
        if name not in named:
            self._report_whole(name, math.prod(out.shape) * out.dtype.itemsize, is_read_by_rows)
        rows = distinct_rows(name, named[name], height) if name in named else np.arange(height)
        fetched = out if isinstance(out, RowSparse) else RowSparse(out.shape, out.dtype, out.device)
        set_rows(fetched, rows, self._read({name: rows})[name])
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

    def _read(self, rows: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        blocks = {name: self._tables[name].new_rows(len(own)) for name, own in rows.items()}
        self._fetch(rows, blocks)
        return blocks

    def _fetch(self, rows: Mapping[str, np.ndarray], outs: Mapping[str, np.ndarray]) -> None:
        route = self._route(rows)
        self._job.perform(self._server.service, Action.FETCH, route, outs, note=route.note)
        self._rows = rows

    def _route(self, rows: Mapping[str, np.ndarray]) -> Route:
        return self._messages.route([rows.get(name, NO_ROWS) for name in self._tables])

    def serve(self, route: Route | None = None, outs: Mapping[str, np.ndarray] | None = None) -> None:
        """The handler of FETCH."""
        self._request = (route or self._route({})).send(self._job.ranks, self._job.notes)
        self._rows, self.serial, outs = {}, self.serial + 1, outs or {}
        shards = [table.shard._buffer for table in self._tables.values()]
        self._messages.pull(self._request, shards, list(map(outs.get, self._tables)))

    def serial_for(self, names: Sequence[str], rows: Sequence[np.ndarray]) -> int:
        """`serial` if this rank's latest request was for just these rows of these tables, or else -1."""
        if not self._rows:
            return -1
        pairs = {(id(old := self._rows.get(name, NO_ROWS)), id(new)): (old, new) for name, new in zip(names, rows)}
        for old, new in pairs.values():
            if len(old) != len(new) or not (old == new).all():
                return -1
        return self.serial

    def request_for(self, names: Sequence[str], serials: list[int]) -> Request | None:
        """The latest request, if it has the rows of every rank's gradients. A rank that has none gives 0."""
        if not {0, self.serial}.issuperset(serials):
            return None
        own, asked = self._request
        if (columns := [self._columns[name] for name in names]) != list(self._columns.values()):
            own, asked = own.only(columns), asked.only(columns)
        if 0 in serials:
            has_rows = np.array(serials)[:, None] != 0
            own = own._replace(counts=own.counts * has_rows[self._job.ranks.rank])
            asked = asked._replace(counts=asked.counts * has_rows)
        return Request(own, asked)
