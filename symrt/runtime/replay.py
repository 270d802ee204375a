"""A pass over a schedule: tables of launches, and the few steps in Python between them."""

from __future__ import annotations

import array
import functools
import inspect
from collections.abc import Collection, Sequence
from typing import Any

from symrt.graph.typed import ADD, START, UPDATE, Origin, located
from symrt.ops.core.elastic import SizeValues
from symrt.ops.core.kernel import Step
from symrt.ops.core.launch import Chain, Launch
from symrt.runtime.schedule import Level
from symrt.runtime.tasks import Task, Version
from symrt.storage.device import Device
from symrt.storage.errors import MXNetError


class VersionsRun:
    """For each phase and each version that its tasks rerun on: the count at which they last ran to the end."""

    def __init__(self) -> None:
        self._words: dict[tuple[str, int, int], array.array] = {}

    def __getitem__(self, task: Task) -> tuple[Version, array.array]:
        assert task.reruns_on is not None
        key = task.phase, id(task.reruns_on.counts), task.reruns_on.place
        return task.reruns_on, self._words.setdefault(key, array.array("q", [-1]))


class Pass:
    """`run()` runs the steps of some phases. Its kernels are compiled when it is made."""

    def __init__(
        self,
        levels: Sequence[Level],
        phases: Collection[str],
        sizes: SizeValues,
        device: Device,
        versions_run: VersionsRun,
    ) -> None:
        self._device, self._sizes, self._versions_run = device, sizes, versions_run
        self._steps: list[Step] = []
        self._origins: dict[int, Origin] = {}
        self._needs_context = False  # entering it costs as much as a few launches
        self._tasks: dict[Launch, Task] = {}
        marks: dict[int, tuple[Version, array.array]] = {}
        stages: list[list[Any]] = []  # of chains or, on a GPU, of items
        for level in levels:
            python, native = ([i for i in part if i.task.phase in phases] for part in (level.python, level.native))
            skippable = [versions_run[item.task] for item in python + native if item.task.reruns_on]
            marks |= {id(word): (version, word) for version, word in skippable}
            if python:
                self._add_table(stages)
                stages = []
            for item in python:
                self._add_step(item.step, item.task)
            self._tasks |= {item.step: item.task for item in native if isinstance(item.step, Launch)}
            if native and device.kind == "gpu":
                stages.append(native)
            elif native:
                # What cannot be cut into tiles starts first, and tiles then fill the other threads' time.
                chains = filter(None, map(self._own_part, level.chains.values()))
                stages.append(sorted(chains, key=lambda chain: chain.rows is not None))
        # Whoever runs such a pass then calls the device's `if_skipped`.
        self.counts_skips = device.kind == "gpu" and not {START, ADD, UPDATE}.isdisjoint(phases)
        self._add_table(stages, self.counts_skips)
        self.is_one_call = len(self._steps) == 1 and bool(self._tasks)  # of native code, which Ctrl-C cannot split
        self._marks = [(counts, place, word) for (counts, place), word in marks.values()]
        if self.is_one_call and not (self._marks or self._needs_context):
            self.run = self._steps[0]  # type: ignore[method-assign, assignment]

    def _own_part(self, chain: Chain) -> Chain | None:
        launches = [launch for launch in chain.launches if launch in self._tasks]
        return Chain(chain.rows, chain.layout, launches) if launches else None

    def _add_step(self, step: Any, task: Task) -> None:
        step = _quickest_form(step)
        self._steps.append(functools.partial(_if_changed, *self._versions_run[task], step) if task.reruns_on else step)
        self._origins[id(self._steps[-1])] = task.origin
        self._needs_context |= not (task.instruction and task.instruction.op.borrows_memory)

    def _add_table(self, stages: list[list[Any]], counts_skips: bool = False) -> None:
        if counts_skips or (stages and self._device.kind == "gpu"):
            from symrt.runtime.gpu_stages import GpuStages

            words = self._versions_run.__getitem__
            self._steps.append(GpuStages(stages, self._sizes, self._device, words, counts_skips))
            self._needs_context = True
        elif stages:
            from symrt.ops.cpu.table import LaunchTable

            self._steps.append(_quickest_form(LaunchTable(stages, self._sizes, self._version_words)))

    def _version_words(self, launch: Launch) -> tuple[int, int] | None:
        if not (task := self._tasks[launch]).reruns_on:
            return None
        (counts, place), word = self._versions_run[task]
        return counts.buffer_info()[0] + counts.itemsize * place, word.buffer_info()[0]

    def run(self) -> None:
        step = None
        try:
            if self._needs_context:
                with self._device.current():
                    for step in self._steps:
                        step()
            else:
                for step in self._steps:
                    step()
        except MXNetError as error:
            origin = self._origins.get(id(step))
            raise (error if origin is None else located(error, origin)) from error.__cause__
        for counts, place, word in self._marks:
            word[0] = counts[place]


def _quickest_form(step: Step) -> Step:
    """Python calls a method faster than it calls an object that has that method as its `__call__`."""
    return step.__call__ if inspect.isfunction(type(step).__call__) else step  # type: ignore[operator]


def _if_changed(version: Version, seen: array.array, step: Step) -> None:
    if version.counts[version.place] != seen[0]:
        step()
