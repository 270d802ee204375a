"""Replays the stages of a schedule on a GPU. The first time that it meets some sizes, it runs the steps one by one."""

from __future__ import annotations

import functools
import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast

from symrt.graph.typed import located
from symrt.ops.core.elastic import Elastic, SizeValues, is_lent
from symrt.ops.core.extensible import Extensible
from symrt.ops.core.kernel import ForEachSize, Mode, Plan, Planned, Step, undo_plans
from symrt.ops.core.sizes import Dimension
from symrt.ops.cuda.branch import Turn
from symrt.ops.cuda.launch import GpuLaunch, SetSize, Together
from symrt.ops.cuda.recording import Foreign, Recording, Wave
from symrt.runtime.schedule import Item
from symrt.runtime.tasks import Task, naming
from symrt.storage.buffers import Dense
from symrt.storage.cuda import CudaDevice
from symrt.storage.device import Device
from symrt.storage.errors import MXNetError

_RECORDINGS_KEPT, _KEYS_COUNTED = 32, 256

Plans = dict[Task, Plan]


def _steps_of(item: Item) -> Sequence[Step]:
    return item.step.current() if isinstance(item.step, ForEachSize) else [cast(Step, item.step)]


class GpuStages:
    """The stages between two steps in Python. `words` gives what `VersionsRun` has for a task that `reruns_on` one.

    With `counts_skips`, they end with the device's `count_if_skipped`.
    """

    def __init__(
        self,
        stages: Sequence[Sequence[Item]],
        sizes: SizeValues,
        device: Device,
        words: Callable[[Task], Any],
        counts_skips: bool,
    ) -> None:
        self._counts_skips = counts_skips
        self._stages, self._sizes, self._device = stages, sizes, cast(CudaDevice, device)
        items = [item for stage in stages for item in stage]
        read = {key for item in items for key in item.reads}
        given = read - {key for item in items for key in item.writes}
        self._places = [sizes.places[key] for key in given if type(key) is Dimension]
        self._lent = [key.memory for key in read if type(key) is Elastic and is_lent(key)]
        self._words = {item.task: words(item.task) for item in items if item.task.reruns_on}
        self._versions = list({id(seen): (version, seen) for version, seen in self._words.values()}.values())
        self._mode = next((item.task.call.mode for item in items if item.task.call), Mode())
        self._capacities = sizes.capacities
        self._tables = list({one for item in items for one in item.task.reads if type(one) is Extensible})
        self._addresses: list[int] = []
        self._recordings: dict[Any, Recording] = {}
        self._preludes: dict[Any, list[tuple[Task, SetSize | Planned]]] = {}
        self._runs = Counter[Any]()
        self._patience = 1  # how often a key runs before it is recorded

    def __call__(self) -> None:
        sizes, plans = self._sizes, Plans()
        given = (
            self._mode.training,
            *[sizes.values[place] for place in self._places],
            *[counts[place] == seen[0] for (counts, place), seen in self._versions],
        )
        try:
            self._plan(given, plans)
            self._run(given, plans)
        except BaseException:
            undo_plans(plans.values())
            raise

    def _run(self, given: Any, plans: Plans) -> None:
        sizes, recordings = self._sizes, self._recordings
        if sizes.capacities is not self._capacities:  # memory has moved
            recordings.clear()
            self._capacities = sizes.capacities
        if self._tables and (addresses := [table.flat.data.ptr for table in self._tables]) != self._addresses:
            recordings.clear()  # a growing table has moved
            self._addresses = addresses
        key = given, *[memory.array.data.ptr for memory in self._lent], *[plan.key for plan in plans.values()]
        if key not in recordings and self._is_due(key):
            if len(recordings) == _RECORDINGS_KEPT:
                del recordings[next(iter(recordings))]
                self._patience *= 2  # a recording costs many steps, so sizes that keep changing are left alone
            recordings[key] = Recording(self._device, self._waves(plans))
        if key in recordings:
            recordings[key]()
            return
        # All is made before any is launched, so that a lack of memory leaves no total or update half done.
        made = {task: naming(task.origin, plan.make) for task, plan in plans.items()}
        for stage in self._stages:
            for item in filter(self._is_needed, stage):
                for step in made.get(item.task, [item.step]):
                    naming(item.task.origin, step)
        if self._counts_skips:
            self._device.count_if_skipped()

    def _plan(self, given: Any, plans: Plans) -> None:
        """Do the host's part of each step that has one, and add to `plans`. That may move memory."""
        if given not in self._preludes:
            if len(self._preludes) > _KEYS_COUNTED:
                self._preludes.clear()
            found = list(self._host_steps())
            self._preludes[given] = found if any(isinstance(step, Planned) for _, step in found) else []
        for task, step in self._preludes[given]:
            try:
                if isinstance(step, Planned):
                    plans[task] = step.plan()
                else:
                    step()
            except MXNetError as error:
                raise located(error, task.origin) from None

    def _host_steps(self) -> Iterator[tuple[Task, SetSize | Planned]]:
        for stage in self._stages:
            for item in filter(self._is_needed, stage):
                try:
                    steps = _steps_of(item)
                except MXNetError as error:
                    raise located(error, item.task.origin) from None
                for step in steps:
                    if isinstance(step, SetSize):
                        step()  # later stages are prepared for that size
                    if isinstance(step, SetSize | Planned):
                        yield item.task, step

    def _is_due(self, key: Any) -> bool:
        if len(self._runs) > _KEYS_COUNTED:
            self._runs.clear()
        self._runs[key] += 1
        return self._runs[key] > self._patience

    def _is_needed(self, item: Item) -> bool:
        if not item.task.reruns_on:
            return True
        (counts, place), seen = self._words[item.task]
        return bool(counts[place] != seen[0])

    def _waves(self, plans: Plans) -> Iterator[Wave]:
        """Items that run aside go on a branch, which is joined before the first stage that depends on it."""
        read_aside: set[Any] = set()
        written_aside: set[Any] = set()
        for stage in self._stages:
            items = list(filter(self._is_needed, stage))
            aside, main = ([item for item in items if item.task.runs_aside == wanted] for wanted in (True, False))
            if any(item.writes & read_aside or (item.reads | item.writes) & written_aside for item in main):
                yield [Turn.JOIN]
                read_aside, written_aside = set(), set()
            if aside:
                yield from ([Turn.ASIDE], *self._in_step(aside, plans), [Turn.BACK])
                read_aside.update(*(item.reads for item in aside))
                written_aside.update(*(item.writes for item in aside))
            yield from self._in_step(main, plans)
        if self._counts_skips:
            yield [Foreign(self._device.count_if_skipped, may_capture=True)]

    def _in_step(self, items: Sequence[Item], plans: Plans) -> Iterator[Wave]:
        """The first steps of all the items, then their second steps, and so on."""
        for parts in itertools.zip_longest(*(self._own_waves(item, plans) for item in items), fillvalue=()):
            yield [step for part in parts for step in part]

    def _own_waves(self, item: Item, plans: Plans) -> Iterator[Wave]:
        task = item.task
        for step in plans[task].make() if task in plans else _steps_of(item):
            if isinstance(step, SetSize):
                step()  # later stages are prepared for that size
            if isinstance(step, GpuLaunch | SetSize | Together):
                yield step.launches if isinstance(step, Together) else [step]
                continue
            is_plain = all(isinstance(one, Dense) and one.device is self._device for one in (*task.reads, *task.writes))
            is_pure = task.instruction is None or task.instruction.op.is_pure(task.instruction.attrs)
            yield [Foreign(functools.partial(naming, task.origin, step), is_plain and is_pure)]
