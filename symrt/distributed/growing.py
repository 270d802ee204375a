"""Growing tables that are sharded. A shard is a growing table of the full height, which meets only its rank's ids."""

from __future__ import annotations

import bisect
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from symrt.distributed.ranks import Ranks
from symrt.distributed.tables import ShardedTable, TableServer, set_rows
from symrt.frontend.ndarray import NDArray
from symrt.ops.growing.table import GrowingRows
from symrt.storage.buffers import ROW_SPARSE, RowSparse
from symrt.storage.dtypes import INT64
from symrt.storage.errors import MXNetValueError
from symrt.training.module.growing import GrowingTable
from symrt.training.stand_ins import Rows, in_order


class GrowingShard(ShardedTable):
    """An empty table with the settings of `like`. All ranks call its methods together, but for `keys` and `meet`."""

    grows = True

    def __init__(self, ranks: Ranks, like: GrowingRows) -> None:
        self.ranks, self.shape, self.dtype, self.stype = ranks, like.shape, like.dtype, ROW_SPARSE
        if (like.growth.max_rows or ranks.size) < ranks.size:
            raise MXNetValueError(f"max_rows={like.growth.max_rows} is too few to divide among {ranks.size} ranks")
        self.rows = GrowingRows(like.shape, like.dtype, like.device, like.growth, like.start)
        self.shard = NDArray._wrap(self.rows)

    def keys(self, places: np.ndarray) -> np.ndarray:
        return places.astype(INT64) * self.ranks.size + self.ranks.rank

    def meet(self, places: np.ndarray) -> None:
        if len(places):
            self.rows.meet(self.keys(places))

    def share_start(self) -> None:
        """New rows start as on rank 0, so a row does not depend on which rank holds it."""
        self.rows.start = self.ranks.share(self.rows.start)[0]

    def replace(self, blocks: Iterable[Rows]) -> None:
        given = self._gather(blocks, self)
        total = sum(self.ranks.share(len(given[0])))
        self.ranks.attempt(lambda: self.rows.check_room(total))
        self._lift_limit()
        set_rows(self.rows, *given)
        self._divide_limit()

    def part_of(self, like: Any, blocks: Iterable[Rows]) -> NDArray:
        part = RowSparse(like.shape, like.dtype, self.rows.device)
        set_rows(part, *self._gather(blocks, like))
        return NDArray._wrap(part)

    def _gather(self, blocks: Iterable[Rows], like: Any) -> Rows:
        received = [(self.keys(places), values) for places, values in self._deliver(blocks, like)]
        return in_order(received, like.shape, like.dtype)

    def _lift_limit(self) -> None:
        if most := self.rows.growth.max_rows:
            self.rows.index.set_limit(most)

    def _divide_limit(self) -> None:
        if most := self.rows.growth.max_rows:
            self.rows.index.set_limit(max(self.rows.count, equal_share(most, self.ranks.share(self.rows.count))))

    def progress(self) -> dict[str, Any]:
        """As one process would save it. Each rank's ids keep their order."""
        parts = self.ranks.share(self.rows.progress())
        lists = [key for key in parts[0] if key != "start"]
        return parts[0] | {key: interleave([part[key] for part in parts]) for key in lists}

    def resume(self, progress: dict[str, Any]) -> None:
        own = dict(progress)
        for key, ids in (("ids", "ids"), ("counted", "counted"), ("counts", "counted")):
            if key in progress:
                own[key] = progress[key][progress[ids] % self.ranks.size == self.ranks.rank]
        self._lift_limit()
        self.rows.resume(own)
        self._divide_limit()


def equal_share(most: int, held: Sequence[int]) -> int:
    """How many of `most` rows each rank may hold. One that was given more keeps them, at the others' expense."""
    too_many = bisect.bisect(range(most + 1), most, key=lambda share: sum(max(share, count) for count in held))
    return max(too_many - 1, 1)


def interleave(lists: Sequence[np.ndarray]) -> np.ndarray:
    """One list, through which each of these is spread evenly."""
    positions = np.concatenate([(np.arange(len(one)) + 0.5) / max(len(one), 1) for one in lists])
    return np.concatenate(lists)[positions.argsort(kind="stable")]


class SpreadTable(GrowingTable):
    """What `Module.get_table` gives for a sharded table. The other ranks answer for their shards."""

    def __init__(self, server: TableServer, name: str, own: GrowingRows) -> None:
        super().__init__(own)
        self._server, self._name = server, name

    def __len__(self) -> int:
        return sum(self._server.ask(self._name, "__len__"))

    @property
    def nbytes(self) -> int:
        return sum(self._server.ask(self._name, "nbytes"))

    def ids(self) -> np.ndarray:
        return np.sort(np.concatenate(self._server.ask(self._name, "ids")))

    def read(self, ids: Any) -> np.ndarray:
        ids = self._checked(ids)
        return self._server.read(self._name, ids.reshape(-1)).reshape(ids.shape + self._table.shape[1:])

    def drop(self, ids: Any) -> int:
        return sum(self._server.ask(self._name, "drop", self._checked(ids)))
