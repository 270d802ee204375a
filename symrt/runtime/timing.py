"""Times each task of a program, on a twin, so that nothing that the user can see changes."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from symrt.ops.core.elastic import snapshot
from symrt.ops.core.kernel import as_one_step
from symrt.runtime.linking import Linked
from symrt.runtime.program import CompactGradient, Program, Request
from symrt.runtime.tasks import Task
from symrt.runtime.updates import Update, bind_updates
from symrt.storage.buffers import Buffer

_RUNS = 5
Updates = Callable[[Program], Sequence[Update]]  # gives the updates for a program's gradients


def _twin(program: Program) -> Program:
    heads, variables, requests, parameters = program.sources
    variables = {
        node: program.buffers[node].copy() if node in program.changed else one for node, one in variables.items()
    }
    requests = {node: Request(req, buffer and buffer.copy(), rest) for node, (req, buffer, rest) in requests.items()}
    twin = Program(heads, variables, requests, program.device, parameters)
    twin.mode.grows = False
    for symbol in twin.sizes.places:
        if symbol.conditions is not None:
            twin.sizes[symbol] = program.sizes[symbol]
    for node, buffer in twin.buffers.items():
        if not isinstance(variables[node], Buffer):
            buffer.assign(program.buffers[node])
    return twin


@contextmanager
def _undone(updates: Sequence[Update]) -> Iterator[None]:
    """Put back whatever the updates change. Of a table, only the rows that they touch are kept."""
    kept = []
    for update in updates:
        gradient = update.gradient
        rows = gradient.rows.dense_array() if update.is_lazy and isinstance(gradient, CompactGradient) else None
        for array, places in (buffer.memory_of(rows) for buffer in (update.weight, *update.states)):
            kept.append((array, places, array[places].copy()))
    try:
        yield
    finally:
        for array, rows, values in kept:
            array[rows] = values


def time_tasks(program: Program, updates: Updates | None = None) -> list[tuple[Task, float | None]]:
    """Each task's shortest time when it runs alone, on the bound data, with the outputs as head gradients."""
    twin, device = _twin(program), program.device
    seconds: dict[Task, float] = {}
    with twin.lock, device.current(), device.apart_from_the_generator():
        twin.forward(training=True)
        twin.backward([snapshot(output).copy() for output in twin.outputs])
        wanted = updates(twin) if updates else ()
        links: list[Linked] = [twin.linked, bind_updates(wanted, device, twin).linked]
        # Arrays share memory, so the tasks must run in the schedule's order.
        items = [item for linked in links for level in linked.levels for item in (*level.python, *level.native)]
        steps: list[Any] = [as_one_step([item.step], twin.sizes) for item in items]
        for _ in range(_RUNS):
            run: dict[Task, float] = {}
            with _undone(wanted):
                for item, step in zip(items, steps):
                    start = time.perf_counter()
                    step()
                    device.synchronize()
                    run[item.task] = run.get(item.task, 0) + time.perf_counter() - start
            seconds = {task: min(found, seconds.get(task, found)) for task, found in run.items()}
    return [(task, seconds.get(task)) for linked in links for task in linked.tasks]
