"""Steps for one set of sizes and addresses, replayed as CUDA graphs."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from symrt.ops.core.kernel import Step
from symrt.ops.cuda.branch import Branch, Turn
from symrt.ops.cuda.launch import GpuLaunch, HostValues, SetSize, run, send
from symrt.ops.cuda.side_by_side import Ready, merge
from symrt.storage.cuda import CudaDevice
from symrt.storage.dtypes import FLOAT64

SWITCH = "SYMRT_CUDA_GRAPHS"  # an environment variable; "0" turns capture off


class Foreign(NamedTuple):
    """A step that is not one of our launches. If `may_capture`, it does nothing but call CuPy on lasting memory."""

    step: Step
    may_capture: bool


Wave = Sequence[GpuLaunch | SetSize | Foreign | Turn]  # steps that do not depend on each other


class Recording:
    """Calling it does what the waves do, in order. Making it runs nothing."""

    def __init__(self, device: CudaDevice, waves: Iterable[Wave]) -> None:
        self._device, self._waves = device, list(waves)  # the steps own scratch memory, and a graph keeps none alive
        every = [step for wave in self._waves for step in wave]
        launches = [step for step in every if isinstance(step, GpuLaunch)]
        self._sizes = [step for step in every if isinstance(step, SetSize)]
        self._may_note_fault = any(launch.may_note_fault for launch in launches)

        self._host_values = [one.array for launch in launches for one in launch.arguments if type(one) is HostValues]
        self._device_values, self._sent = device.empty((sum(map(len, self._host_values)),), FLOAT64), b""
        starts = np.cumsum([0, *map(len, self._host_values)]).tolist()
        copies = {id(one): self._device_values[a:b] for one, a, b in zip(self._host_values, starts, starts[1:])}
        self._ready = {
            one: Ready(one.fitted_kernel(), one.threads, one.resolved(lambda values: copies[id(values)]))
            for one in launches
        }

        self._merged: list[Step | Foreign] = []
        for wave in self._waves:
            self._merged += merge([self._ready[step] for step in wave if isinstance(step, GpuLaunch)])
            self._merged += [step for step in wave if isinstance(step, Foreign | Turn)]
        is_on = os.environ.get(SWITCH) != "0"
        self._steps = _as_graphs(device, self._merged) if is_on else list(map(_plain, self._merged))

    def __call__(self) -> None:
        run(self._sizes)
        if self._host_values:
            values = np.concatenate(self._host_values)
            if (data := values.tobytes()) != self._sent:
                self._sent = b""
                send(self._device, values, self._device_values)
                self._sent = data
        for step in self._steps:
            step()
            self._device.may_have_fault |= self._may_note_fault  # a step that reads a value resets it


def _plain(step: Step | Foreign) -> Step:
    return step.step if isinstance(step, Foreign) else step


def _as_graphs(device: CudaDevice, steps: Sequence[Step | Foreign]) -> list[Step]:
    """A graph ends at each step that cannot be captured, such as one that draws random numbers or waits."""
    ends = {at for at, step in enumerate(steps) if isinstance(step, Foreign) and not step.may_capture} | {len(steps)}
    found: list[Step] = []
    start = 0
    while start < len(steps):
        end = at = min(end for end in ends if end >= start)
        if end == start or (end == start + 1 and not isinstance(steps[start], Foreign)):
            found.append(_plain(steps[start]))
            start += 1
            continue
        try:
            branch = Branch(device)
            with device.capture() as graph, branch:
                for at in range(start, end):
                    branch.queue(_plain(steps[at]))
                at = end
        except Exception as error:
            if at < end and isinstance(steps[at], Foreign):
                ends.add(at)
                continue
            warnings.warn(
                f"a CUDA graph could not be captured, so kernels are launched one by one: {error}", stacklevel=2
            )
            return list(map(_plain, steps))
        found.append(graph)
        start = end
    return found
