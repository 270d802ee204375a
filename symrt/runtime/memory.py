"""Gives a schedule's temporary arrays their memory. They share it when their lifetimes do not overlap."""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from symrt.ops.core.elastic import Elastic
from symrt.ops.core.sizes import dimensions_in, estimate
from symrt.runtime.schedule import Item, Level

_MOST_WASTE = 2  # a free block is reused only for an array within this factor of its size


def _moments(levels: Sequence[Level]) -> list[list[Item]]:
    """The steps in running order. Those of one stage run at the same moment."""
    return [items for level in levels for items in (*([item] for item in level.python), level.native)]


def plan_memory(levels: Sequence[Level]) -> None:
    """Any array that is left out takes memory of its own."""
    born: dict[Elastic, int] = {}
    last: dict[Elastic, int] = {}
    phases: dict[Elastic, set[str]] = defaultdict(set)
    for moment, items in enumerate(_moments(levels)):
        for item in items:
            for buffer in (key for key in (*item.writes, *item.reads) if type(key) is Elastic and not key.has_memory):
                born.setdefault(buffer, moment)
                last[buffer] = moment
                # What backward reads of forward must outlast backward, and so must what is not always computed.
                phases[buffer].add(item.task.phase)
                if item.task.reruns_on and buffer in item.task.writes:
                    phases[buffer].add("kept")
                if item.task.runs_aside:  # it may still be running at any later moment
                    phases[buffer].add("kept")
    events = [(born[buffer], 0, buffer) for buffer in born if len(phases[buffer]) == 1]
    events += [(last[buffer], 1, buffer) for _, _, buffer in events]
    blocks: list[list[Elastic]] = []
    sizes: list[int] = []
    block_of: dict[Elastic, int] = {}
    # Sizes and numbers of blocks, sorted. Arrays share a block only if it grows with the same symbols for all of them.
    free: dict[Any, list[tuple[int, int]]] = defaultdict(list)
    for _, is_end, buffer in sorted(events, key=lambda event: event[:2]):
        spare, size = free[frozenset(dimensions_in(buffer.dims))], estimate(buffer.nbytes)
        if is_end:
            bisect.insort(spare, (sizes[block_of[buffer]], block_of[buffer]))
            continue
        place = min(bisect.bisect_left(spare, (size, 0)), len(spare) - 1)
        fits = spare and size / _MOST_WASTE <= spare[place][0] <= size * _MOST_WASTE
        block_of[buffer] = block = spare.pop(place)[1] if fits else len(blocks)
        if not fits:
            blocks.append([])
            sizes.append(0)
        blocks[block].append(buffer)
        sizes[block] = max(sizes[block], size)
    for first, *others in blocks:
        memory = first.sizes.allocate(first.device, [buffer.nbytes for buffer in (first, *others)])
        for buffer in (first, *others):
            buffer.memory = memory
