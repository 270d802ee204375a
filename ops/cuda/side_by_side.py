"""Launches that share a kernel, and do not depend on each other, become one. So sibling tables share each of theirs."""

from __future__ import annotations

import functools
import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from symrt.ops.core.kernel import Step
from symrt.ops.cuda.launch import BLOCK, CudaKernel, ceil_divide, read_source
from symrt.storage.dtypes import INT32

_MOST_BLOCKS = 2**18  # of a launch that is merged. A larger one has nothing to gain
_MOST_LAUNCHES = 2**12  # in one, whose grid must have fewer than 2**31 blocks


class Ready(NamedTuple):
    """A launch whose arguments are as CuPy takes them. It keeps their memory alive."""

    kernel: CudaKernel
    threads: int
    arguments: tuple[Any, ...]

    @property
    def blocks(self) -> int:
        return ceil_divide(self.threads, BLOCK)


@functools.cache
def _for_many(kernel: CudaKernel) -> CudaKernel:
    source = kernel.source.replace("__global__", "__device__ __forceinline__").replace("blockIdx.x", "own_block")
    return CudaKernel(
        kernel.device, f"{source}\n#define KERNEL {kernel.name}\n{read_source('side_by_side.cu')}", "side_by_side"
    )


def _words(argument: Any) -> bytes:
    if isinstance(argument, int | float | np.ndarray):
        data = np.asarray(argument).tobytes()
        return data + bytes(-len(data) % 8)
    return np.uint64(0 if argument is None else argument.data.ptr).tobytes()


def _as_one(launches: list[Ready]) -> Step:
    first = launches[0]
    if len(launches) == 1:
        return functools.partial(first.kernel.function, (first.blocks,), (BLOCK,), first.arguments)
    device, blocks = first.kernel.device, [launch.blocks for launch in launches]
    starts = itertools.accumulate(blocks, initial=0)
    rows = [b"".join(map(_words, (start, *launch.arguments))) for launch, start in zip(launches, starts)]
    table = device.from_host(np.frombuffer(b"".join(rows), np.uint64).copy())
    launch_of_block = device.from_host(np.arange(len(launches), dtype=INT32).repeat(blocks))
    arguments = table, len(rows[0]) // 8, launch_of_block
    return functools.partial(_for_many(first.kernel).function, (sum(blocks),), (BLOCK,), arguments)


def merge(launches: Sequence[Ready]) -> list[Step]:
    """Steps that do what these independent launches do, for as long as the caller keeps them."""
    by_kernel, steps = defaultdict(list), []
    for launch in launches:
        if launch.blocks > _MOST_BLOCKS:
            steps.append(_as_one([launch]))
        elif launch.threads:
            by_kernel[launch.kernel].append(launch)
    for siblings in by_kernel.values():
        steps += [_as_one(siblings[at : at + _MOST_LAUNCHES]) for at in range(0, len(siblings), _MOST_LAUNCHES)]
    return steps
