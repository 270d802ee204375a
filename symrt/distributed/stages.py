"""Runs CPU kernels side by side, on arguments that change from call to call."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from symrt.ops.core.elastic import Elastic, Memory, SizeValues
from symrt.ops.core.launch import Chain, Count, Launch
from symrt.storage.device import CPU

if TYPE_CHECKING:
    from symrt.ops.cpu.jit import Compiled


class Run(NamedTuple):
    kernel: Compiled
    over: int
    work: int
    arguments: Sequence[Any]  # contiguous arrays and ints


class Stages:
    """Calling it makes some independent runs in one native call, which threads share."""

    def __init__(self) -> None:
        self._bound: dict[tuple[Compiled, ...], tuple[Any, list[list[Any]]]] = {}

    def __call__(self, runs: Sequence[Run]) -> None:
        if not runs:
            return
        kernels = tuple([run.kernel for run in runs])
        if kernels not in self._bound:
            self._bound[kernels] = _bind(kernels)
        table, holders = self._bound[kernels]
        for (_, over, work, arguments), own in zip(runs, holders):
            for holder, value in zip(own, (over, work, *arguments), strict=True):
                if type(holder) is Memory:
                    holder.array = value
                else:
                    holder[0] = value
        table()


def _bind(kernels: Sequence[Compiled]) -> tuple[Any, list[list[Any]]]:
    """A table of launches, and for each what holds its range, its work and its arguments."""
    from symrt.ops.cpu.table import LaunchTable

    sizes, chains, holders = SizeValues(), [], []
    for kernel in kernels:
        kinds = ["int", "int", *kernel.kinds]
        values: list[Any] = [Elastic(sizes, (), k, CPU).lent() if isinstance(k, np.dtype) else Count() for k in kinds]
        chains.append(Chain(launches=[Launch(kernel, values[2:], [], *values[:2])]))
        holders.append([value.word if type(value) is Count else value.memory for value in values])
    return LaunchTable([chains], sizes), holders
