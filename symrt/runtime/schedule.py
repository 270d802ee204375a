"""Puts tasks' steps in levels: what does not depend on each other runs side by side, and rows flow through chains.

A level has steps in Python, which run in order, and then one stage of launches. Each step goes to the first level that
its inputs allow. So the sorts of sibling tables share a stage with each other and with the forward pass, and launches
that work row by row join one chain, which takes a tile of rows from lookup to gradient while it is in the cache.
Nothing that changes an input, or has other effects, runs before the checks that precede it have passed.
A GPU's stages have no chains: they hold the steps that only queue work.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, field
from typing import Any

from symrt.ops.core.elastic import Elastic, owner
from symrt.ops.core.kernel import Step
from symrt.ops.core.launch import Chain, Count, Launch, Parts, rows_of
from symrt.ops.core.sizes import Dimension, dimensions_in, estimate
from symrt.runtime.tasks import Task
from symrt.storage.buffers import Buffer, Dense

_WINDOW = 16 * 2**20  # bytes that may be written early; moving work forward keeps more arrays alive at once
_MOST_CHAINS = 128  # in a stage, since each thread walks their list


@dataclass(eq=False, slots=True)
class Item:
    """One step, and the memory and the sizes that it touches."""

    step: Step | Launch
    task: Task
    reads: set[Any]
    writes: set[Any]
    by_row: Set[Any] = frozenset()
    level: int = 0
    chain: Chain | None = None


@dataclass
class Level:
    python: list[Item] = field(default_factory=list)
    chains: dict[Any, Chain] = field(default_factory=dict)
    native: list[Item] = field(default_factory=list)


def _keys(values: Sequence[Any]) -> Iterator[Any]:
    """What the arguments of a launch, or the buffers of a task, stand for."""
    for value in values:
        if isinstance(value, Buffer):
            yield owner(value)
        elif type(value) in (Dimension, Count):
            yield value


def _sizes(values: Sequence[Any]) -> list[Dimension]:
    return dimensions_in([value.size if type(value) is Parts else value for value in values])


def _items(task: Task) -> Iterator[Item]:
    launches = [step for step in task.steps if isinstance(step, Launch)]
    is_mixed, buffers, instruction = len(launches) < len(task.steps), [*task.reads, *task.writes], task.instruction
    if is_mixed:  # nothing says what a step in Python touches, so it may be anything of the task's
        passed = {key for launch in launches for key in _keys([*launch.arguments, launch.over, launch.work])}
        reads = {*_keys(buffers), *passed, *dimensions_in([buffer.dims for buffer in buffers])}
        writes = {*_keys(task.writes), *(passed - set(_keys(task.reads)))}
        writes.update(["effects"] * task.has_effects)
        if instruction:
            reads.update(dimensions_in(instruction.attrs))
            writes.update([instruction.attrs.count] if instruction.op.counts else [])
    for step in task.steps:
        if not isinstance(step, Launch):
            yield Item(step, task, reads, writes)
            continue
        values = [*step.arguments, step.over, step.work]
        uses, own_rows = Counter(_keys(values)), Counter(_keys(step.by_row if rows_of(step) is not None else ()))
        # A launch may reach a task's other buffers through memory that it has been lent.
        hidden = [[b for b in part if is_mixed or not isinstance(b, Dense)] for part in (task.reads, task.writes)]
        written = {*_keys(step.writes), *_keys(hidden[1])}
        read = {*uses, *_keys(hidden[0]), *_sizes([*values, step.rows])}
        if task.reruns_on:
            read.update(_keys(task.reads))
        if not (step.in_turn or is_mixed):
            read -= written
        yield Item(step, task, read, written, {key for key, count in own_rows.items() if count >= uses[key]})


def schedule(tasks: Sequence[Task]) -> list[Level]:
    levels: list[Level] = []
    writers: dict[Any, list[Item]] = defaultdict(list)  # several, if the launches of one task each write a part
    readers: dict[Any, list[Item]] = defaultdict(list)
    floor = written = checked = 0
    for item in (item for task in tasks for item in _items(task)):
        after = [(other, key) for key in item.reads for other in writers.get(key, ())]
        for key in item.writes:
            after += [(other, key) for other in writers.get(key, ()) if other.task is not item.task]
            after += [(other, key) for other in readers.pop(key, ())]
        size = sum(estimate(key.nbytes) for key in item.writes if type(key) is Elastic and not key.has_memory)
        written += size
        if written > _WINDOW:
            floor, written = max(len(levels) - (not isinstance(item.step, Launch)), 0), size
        op = item.task.call and item.task.call.op
        earliest = 0 if item.task.runs_aside else floor  # its memory is its own, so starting early costs none
        _place(item, after, max(floor, checked) if op and (op.mutates or op.opaque) else earliest, levels)
        if op and op.observes and not op.opaque:
            checked = max(checked, item.level + bool(item.chain))
        for key in item.reads - item.writes:
            readers[key].append(item)
        for key in item.writes:
            earlier = writers.get(key, ()) if key not in item.reads else ()
            writers[key] = [*(other for other in earlier if other.task is item.task), item]
    return levels


def _place(item: Item, after: list[tuple[Item, Any]], floor: int, levels: list[Level]) -> None:
    launch = item.step
    level = max([floor, *(other.level for other, _ in after)])
    beside = [(other, key) for other, key in after if other.level == level and other.chain]
    chain = None
    if beside and isinstance(launch, Launch):
        chains = {other.chain for other, _ in beside}
        chain = chains.pop()
        assert chain is not None
        is_tiled = not chains and all(key in item.by_row and key in other.by_row for other, key in beside)
        if not (is_tiled and chain.rows == rows_of(launch) and launch.layout in (None, chain.layout)):
            chain = None
    level += bool(beside) and chain is None
    while chain is None and level < len(levels) and len(levels[level].chains) >= _MOST_CHAINS:
        level += 1
    if level == len(levels):
        levels.append(Level())
    item.level = level
    if not isinstance(launch, Launch):
        item.chain = Chain() if item.task.is_queued else None
        (levels[level].native if item.chain else levels[level].python).append(item)
        return
    if chain is None:
        rows = rows_of(launch)
        chain = levels[level].chains.setdefault(
            launch if rows is None else (rows, launch.layout), Chain(rows, launch.layout)
        )
    chain.launches.append(launch)
    item.chain = chain
    levels[level].native.append(item)
