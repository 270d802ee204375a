"""Launches that share a kernel, and do not depend on each other, become one. So sibling tables share each of theirs."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from symrt.ops.core.kernel import Step
from symrt.ops.cuda.launch import BLOCK, Kernel, ceil_divide, read_source

_SPARE_BLOCKS = 1024  # each launch gets the blocks of the largest. So many idle ones cost less than another launch
_MOST_LAUNCHES = 2**16 - 1  # the height of a grid


class Ready(NamedTuple):
    """A launch whose arguments are as CuPy takes them. It keeps their memory alive."""

    kernel: Kernel
    threads: int
    arguments: tuple[Any, ...]

    @property
    def blocks(self) -> int:
        return ceil_divide(self.threads, BLOCK)


@functools.cache
def _for_many(kernel: Kernel) -> Kernel:
    source = kernel.source.replace("__global__", "__device__")
    return Kernel(
        kernel.device, f"{source}\n#define KERNEL {kernel.name}\n{read_source('side_by_side.cu')}", "side_by_side"
    )


def _words(argument: Any) -> bytes:
    if isinstance(argument, int | float | np.ndarray):
        data = np.asarray(argument).tobytes()
        return data + bytes(-len(data) % 8)
    return np.uint64(0 if argument is None else argument.data.ptr).tobytes()


def _of_similar_size(launches: list[Ready]) -> Iterator[list[Ready]]:
    found: list[Ready] = []
    balance = 0  # idle blocks less busy ones
    for launch in sorted(launches, key=lambda launch: -launch.blocks):
        balance += (found[0] if found else launch).blocks - 2 * launch.blocks
        if balance > _SPARE_BLOCKS or len(found) == _MOST_LAUNCHES:
            yield found
            found, balance = [], -launch.blocks
        found.append(launch)
    yield found


def _as_one(launches: list[Ready]) -> Step:
    first = launches[0]
    if len(launches) == 1:
        return functools.partial(first.kernel.function, (first.blocks,), (BLOCK,), first.arguments)
    rows = [b"".join(map(_words, (launch.blocks, *launch.arguments))) for launch in launches]
    table = first.kernel.device.from_host(np.frombuffer(b"".join(rows), np.uint64).copy())
    grid = first.blocks, len(launches)
    return functools.partial(_for_many(first.kernel).function, grid, (BLOCK,), (table, len(rows[0]) // 8))


def merge(launches: Sequence[Ready]) -> list[Step]:
    """Steps that do what these independent launches do, for as long as the caller keeps them."""
    by_kernel = defaultdict(list)
    for launch in launches:
        if launch.threads:
            by_kernel[launch.kernel].append(launch)
    return [_as_one(similar) for siblings in by_kernel.values() for similar in _of_similar_size(siblings)]
