"""A hash table that gives each id a slot. It is on the host. ops/cuda/growing.py has one for a GPU.

It is a linear hash table (Litwin, 1980): each new id adds two buckets, by splitting two old ones. So nothing is ever
rehashed all at once, and every array only gains elements at its end.
"""

from __future__ import annotations

import math
import secrets
import weakref
from typing import Any

import numpy as np

from symrt.ops.core.extensible import MOST_ROWS, Extensible
from symrt.storage.device import CPU, Device, Shape
from symrt.storage.dtypes import INT32, INT64
from symrt.storage.errors import MXNetError

# Two slots belong to no id. An absent id reads the first, which stays zero, and its updates go to the second.
ABSENT, DISCARDED = 0, 1
_COUNT, _USED, _FREE, _BUCKETS, _MASK, _TICK, _LIMIT, _SEED, _HAS_ENDED = range(9)
_FIRST_CAPACITY = 64


def growing_kernel(name: str, *dtypes: np.dtype, **constants: Any) -> Any:
    from symrt.ops.cpu.jit import kernel

    return kernel("growing", name, *dtypes, **constants)


class HashIndex:
    """With a `limit`, a new id takes the slot of the one unused for longest, unless this step has used that too.

    A step lasts until rows are next written, which whoever finds slots with DISCARDED for absent ids is about to do.
    So it covers all the lookups and all the batches whose gradients an update sums.

    The hash has a secret seed, so nobody can choose ids that share a bucket. No slot and no order depends on it.

    `heads` has each bucket's first slot. `entries` has two words for each slot: its id, or -1, and the next slot of its
    bucket, with the step that last used it in the upper half. With a limit, `order` has the next older and the next
    newer slot, in a ring through slot 0. Ids and slots are flat int64 arrays.
    """

    is_on_device = False

    def __init__(self, limit: int | None) -> None:
        self.limit, self.capacity = limit, 0
        self.header = np.array([0, 2, 0, 1, 0, 0, limit or 0, secrets.randbits(63), 0], INT64)
        self.heads, self.order = Extensible((2,), INT32, CPU), Extensible((2,), INT32, CPU)
        self.entries = Extensible((2,), INT64, CPU)
        self.arrays: weakref.WeakSet[Extensible] = weakref.WeakSet()  # each has a row for each slot
        self._reserve(_FIRST_CAPACITY)
        self.entries.array[:2, 0] = -1

    def __len__(self) -> int:
        return int(self.header[_COUNT])

    @property
    def used(self) -> int:
        """How many slots have ever been written."""
        return int(self.header[_USED])

    @property
    def nbytes(self) -> int:
        """The memory in use, with that of `arrays`."""
        row = sum(math.prod(array.shape[1:]) * array.dtype.itemsize for array in self.arrays)
        return int(self.header[_BUCKETS]) * 4 + self.used * (row + (24 if self.limit else 16))

    def new_array(self, row: Shape, dtype: np.dtype, device: Device) -> Extensible:
        """Zeros, with a row for each slot, now and as more are made."""
        self.arrays.add(array := Extensible(row, dtype, device, self.capacity))
        return array

    def set_limit(self, limit: int) -> None:
        """For an index that has a limit, and holds no more ids than the new one."""
        self.limit = self.header[_LIMIT] = limit

    def _reserve(self, slots: int) -> None:
        slots = min(slots, (self.limit or slots) + 2)
        if slots <= self.capacity:
            return
        if slots > MOST_ROWS:
            raise MXNetError(f"a growing table holds at most {MOST_ROWS - 2:,} rows")
        capacity = min(max(slots, self.capacity * 3 // 2), (self.limit or MOST_ROWS) + 2, MOST_ROWS)
        own = [self.heads, self.entries, self.order] if self.limit else [self.heads, self.entries]
        for array in (*own, *self.arrays):
            array.extend(capacity)
        self.capacity = capacity

    def _parts(self) -> tuple[np.ndarray, ...]:
        return self.header, self.heads.flat, self.entries.flat, self.order.flat

    def find(self, ids: np.ndarray, absent: int = ABSENT) -> np.ndarray:
        """Each id's slot, or `absent`."""
        slots = np.empty(len(ids), INT64)
        growing_kernel("find", INT64, INT64).run(0, len(ids), *self._parts()[:3], ids, slots, False, absent, slots)
        return slots

    def add(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each id's slot, or ABSENT if there is no room, and the places in `ids` of those that got a new one."""
        self._reserve(len(self) + 2 + len(ids))
        slots, new = np.empty(len(ids), INT64), np.empty(len(ids), INT64)
        return slots, new[: growing_kernel("add").run(*self._parts(), ids, slots, new)]

    def remove(self, slots: np.ndarray) -> None:
        if len(slots):
            growing_kernel("remove").run(*self._parts(), slots)

    def clear(self) -> None:
        self.remove(np.arange(2, self.used))

    def end_step(self) -> None:
        self.header[_HAS_ENDED] = 1

    def in_use(self, ids: np.ndarray) -> np.ndarray:
        """Those of some held ids that the step under way has used."""
        if self.header[_HAS_ENDED]:
            return ids[:0]
        return ids[self.entries.array[self.find(ids), 1] >> 32 == self.header[_TICK]]

    def touch(self, slots: np.ndarray) -> None:
        """Note that this step uses these slots."""
        if self.limit:
            growing_kernel("touch").run(self.header, self.entries.flat, self.order.flat, slots)

    def ids(self) -> np.ndarray:
        """In no particular order."""
        ids = self.entries.array[: self.used, 0]
        return ids[ids >= 0]

    def oldest_first(self) -> np.ndarray:
        """The ids in the order in which a limit would drop them."""
        if not self.limit:
            return self.ids()
        ids = np.empty(len(self), INT64)
        growing_kernel("oldest_first").run(self.entries.flat, self.order.flat, ids)
        return ids
