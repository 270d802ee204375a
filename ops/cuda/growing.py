"""A growing table whose index is on the GPU, so that a step finds and adds rows inside its graph."""

from __future__ import annotations

import math
import secrets
from collections.abc import Hashable, Sequence
from typing import Any, cast

import numpy as np

from symrt.ops.core.extensible import MOST_ROWS
from symrt.ops.core.kernel import Call, Plan, Planned, Step, tuned
from symrt.ops.cuda.launch import GpuLaunch, Together, elements, kernel, warp_team
from symrt.ops.growing.hash_index import ABSENT, DISCARDED
from symrt.ops.growing.index import GrowingIndex
from symrt.ops.growing.settings import Growth, Start
from symrt.storage.cuda import CudaDevice
from symrt.storage.device import Device, Shape
from symrt.storage.dtypes import FLOAT64, INT32, INT64
from symrt.storage.errors import MXNetError

_RESERVED = 2  # ABSENT and DISCARDED
_DISTRIBUTIONS = ("constant", "uniform", "normal")  # as in growing.cu
# There is room for so many batches of new ids, which is how far the host may run ahead of the device. Beyond the least,
# that may take only so many bytes of each array.
_LEAST_AHEAD, _MOST_AHEAD, _BYTES_AHEAD = 4, 64, 2**23


class DeviceIndex(GrowingIndex):
    """For a table that admits every id and evicts none. Which id gets which slot varies from run to run.

    `_keys` and `_slots` are the hash table. `_supply` lists the slots in the order in which they are given out, and
    `_counters` has the number of rows, which is the next place in that list, and the number of ids ever met. A slot
    that is not in use has zeros in every array, and -1 in `_ids_by_slot`.

    The host must make room before a step runs, and without asking. It knows how many ids it has sent, and the device
    writes to the host's memory how many of those needed no row. That number may be old, but it is never too high.
    """

    is_on_device = True

    def __init__(self, name: str, growth: Growth, start: Start, row: Shape, dtype: np.dtype, device: Device) -> None:
        self._device, self._seed = cast(CudaDevice, device), secrets.randbits(63)
        self._supply, self._ids_by_slot = device.empty((0,), INT32), device.empty((0,), INT64)
        self._counters, self._known = device.zeros((2,), INT64), self._device.new_mapped_word()
        self._sent = self._forgotten = 0  # ids; keys that no longer have a slot
        self._used_before = _RESERVED  # the value of `used` at the latest removal
        super().__init__(name, growth, start, row, dtype, device)

    # What the host asks. Each of these waits for the device.

    def __len__(self) -> int:
        with self._device.current():
            return int(self._counters.get()[0])

    @property
    def used(self) -> int:
        return max(self._used_before, len(self) + _RESERVED)

    @property
    def nbytes(self) -> int:
        row = sum(math.prod(array.shape[1:]) * array.dtype.itemsize for array in self.arrays)
        return self._keys.nbytes + self._slots.nbytes + self.used * (row + 12)

    def ids(self) -> np.ndarray:
        """In ascending order, since that of the slots does not repeat."""
        with self.lock, self._device.current():
            ids = self._ids_by_slot[: self.used].get()
        return np.sort(ids[ids >= 0])

    def find(self, ids: np.ndarray, absent: int = ABSENT) -> np.ndarray:
        with self.lock, self._device.current():
            slots = self._device.empty((len(ids),), INT64)
            self._finding(self._device.from_host(ids), slots, absent)()
            return slots.get()

    def add(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        with self.lock, self._device.current():
            self._catch_up()
            self._reserve(self._most_rows() + _RESERVED + len(ids))
            fresh = self._device.empty((len(ids),), INT32)
            self._sent += len(ids)
            self._admitting(self._device.from_host(ids), None, fresh, None)()
            return self.find(ids), np.flatnonzero(fresh.get())

    def remove(self, slots: np.ndarray) -> None:
        device = self._device
        with self.lock, device.current():
            if not (len(slots) and len(self)):
                return
            freed = device.from_host(np.unique(slots).astype(INT64))
            freed = freed[self._ids_by_slot[freed] >= 0]
            self._used_before, count, rows = self.used, len(freed), len(self) - len(freed)
            kernel(device, "growing.cu", "forget")(count, freed, count, *self._hash_table, self._ids_by_slot)
            for array in self.arrays:
                array.array[freed] = 0
            self._supply[rows : rows + count] = freed
            self._counters[0] = rows
            self._forgotten += count
            if self._forgotten > self.capacity // 2:
                self._rehash(self._keys, self._slots)

    # What a step does

    def plan_finding(self, lists: Sequence[Any], outputs: Sequence[Any], absent: int) -> Plan:
        """Find the slots of some buffers of ids."""
        return Plan(self.capacity, lambda: [Together([self._finding(*pair, absent) for pair in zip(lists, outputs)])])

    def plan_meeting(self, lists: Sequence[Any], paddings: Sequence[int | None], outputs: Sequence[Any]) -> Plan:
        """Find their slots, and give a row to each id that has none. Call it before each run."""
        with self.lock:
            self._expect(sum(map(elements, lists)))
            start, mirrors = self.start, sorted(self.mirrors, key=id)
            copied = sorted(self._starts.items(), key=lambda pair: id(pair[0]))

        def launches() -> list[Step]:
            steps: list[Step] = []
            for ids, padding, out in zip(lists, paddings, outputs):
                fresh = self._device.empty((elements(ids),), INT32)
                starting = [self._starting(start, ids, fresh, array) for array in mirrors]
                starting += [self._copying(fresh, held, array) for array, held in copied]
                finding = self._finding(ids, out, ABSENT, self._known.on_device)
                steps += [self._admitting(ids, padding, fresh, self._device.fault), Together([finding, *starting])]
            return steps

        written = [*mirrors, *(array for array, _ in copied)]
        return Plan((self.capacity, _described(start), *[array.flat.data.ptr for array in written]), launches)

    def _expect(self, count: int) -> None:
        """Make sure that so many more ids would fit. This waits only if they might not."""
        if self._most_rows() + count + _RESERVED > self.capacity:
            self._catch_up()
            batch_bytes = count * math.prod(self.weights.shape[1:]) * self.weights.dtype.itemsize
            ahead = min(max(_BYTES_AHEAD // max(batch_bytes, 1), _LEAST_AHEAD), _MOST_AHEAD)
            needed = self._most_rows() + _RESERVED + count
            self._reserve(max(needed, min(needed + (ahead - 1) * count, MOST_ROWS)))
        self._sent += count

    def _catch_up(self) -> None:
        rows, met = self._counters.get().tolist()
        self._known.on_host[0] = met - rows

    def _most_rows(self) -> int:
        """That there can be once all the ids that were expected have been met."""
        return self._sent - int(self._known.on_host[0])

    @property
    def _hash_table(self) -> tuple[Any, ...]:
        return self._keys, self._slots, len(self._keys) - 1, self._seed

    def _admitting(self, ids: Any, padding: int | None, fresh: Any, fault: Any) -> GpuLaunch:
        given = ids, elements(ids), -1 if padding is None else padding
        arguments = *given, *self._hash_table, self._supply, self._ids_by_slot, self._counters, fault, fresh
        return kernel(self._device, "growing.cu", "admit", ids.dtype).over(elements(ids), *arguments)

    def _finding(self, ids: Any, out: Any, absent: int, known: Any = None) -> GpuLaunch:
        arguments = ids, elements(ids), *self._hash_table, absent, self._counters, known, out
        return kernel(self._device, "growing.cu", "find_slots", ids.dtype).over(elements(ids), *arguments)

    def _starting(self, start: Start, ids: Any, fresh: Any, array: Any) -> GpuLaunch:
        row, scale, constant = array.shape[1:], 0.0, None
        if start.distribution == "constant":
            constant = self._device.from_host(np.broadcast_to(start.value, row).astype(FLOAT64).ravel())
        else:
            scale = float(start.value)
        count, width, team = elements(ids), math.prod(row), warp_team(math.prod(row))
        drawing = _DISTRIBUTIONS.index(start.distribution), int(start.seed), scale, constant
        write = kernel(self._device, "growing.cu", "start_rows", ids.dtype, self.weights.dtype, array.dtype)
        return write.over(count * team, ids, fresh, count, width, team, *drawing, array)

    def _copying(self, fresh: Any, held: Any, array: Any) -> GpuLaunch:
        copy, width = kernel(self._device, "growing.cu", "copy_to_new_rows", array.dtype), elements(held)
        return copy.over(len(fresh) * width, fresh, len(fresh), width, held, array)

    # Memory

    def _reserve(self, slots: int) -> None:
        if slots <= self.capacity:
            return
        if slots > MOST_ROWS:
            raise MXNetError(f"a growing table holds at most {MOST_ROWS - _RESERVED:,} rows")
        device, capacity = self._device, min(max(slots, self.capacity * 3 // 2), MOST_ROWS)
        with device.current():  # all is allocated before anything changes
            places = 1 << (2 * capacity - 1).bit_length()
            keys, slots_by_place = device.empty((places,), INT64), device.empty((places,), INT32)
            supply, ids_by_slot = device.xp.arange(_RESERVED, capacity, dtype=INT32), device.empty((capacity,), INT64)
            for array in self.arrays:
                array.extend(capacity)
            ids_by_slot.fill(-1)
            supply[: len(self._supply)], ids_by_slot[: self.capacity] = self._supply, self._ids_by_slot[: self.capacity]
            self._supply, self._ids_by_slot = supply, ids_by_slot
            self._rehash(keys, slots_by_place)
        self.capacity = capacity

    def _rehash(self, keys: Any, slots: Any) -> None:
        keys.fill(0)
        slots.fill(0)
        count, table = len(self._ids_by_slot), (keys, slots, len(keys) - 1, self._seed)
        kernel(self._device, "growing.cu", "rehash")(count, self._ids_by_slot, count, *table)
        self._keys, self._slots, self._forgotten = keys, slots, 0


def _described(start: Start) -> Hashable:
    return start.distribution, np.asarray(start.value, FLOAT64).tobytes(), start.seed


@tuned("gpu", "_find_slots")
def device_index(call: Call) -> Planned | None:
    index, attrs, outputs = call.inputs[0].index, call.attrs, call.outputs
    lists = call.inputs[1 : 1 + len(outputs)]

    def plan() -> Plan:
        if attrs.admits and call.mode.training and call.mode.grows:
            return index.plan_meeting(lists, attrs.paddings, outputs)
        return index.plan_finding(lists, outputs, DISCARDED if attrs.to_write else ABSENT)

    return Planned(plan) if index.is_on_device else None
