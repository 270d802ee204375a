"""Times each task of a program, on a twin, so that nothing that the user can see changes."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable
from typing import Any

from symrt.graph.typed import UPDATE
from symrt.ops.core.elastic import snapshot
from symrt.ops.core.kernel import Call, as_one_step
from symrt.ops.internal.apply_rule import operands
from symrt.ops.internal.finite import NotFiniteError
from symrt.ops.internal.updates import sum_and_update_calls
from symrt.runtime.after_backward import AfterBackward
from symrt.runtime.program import Program, Request
from symrt.runtime.tasks import Task
from symrt.storage.buffers import DENSE, Buffer

_RUNS = 5
_UPDATES = ("_update", "_sum_and_update")
MakeStep = Callable[[Program], AfterBackward]


def _twin(program: Program) -> Program:
    (heads, variables, requests, device, parameters, precision), changed = (
        program.arguments,
        program.changed_variables(),
    )
    variables = {node: program.buffers[node].copy() if node in changed else one for node, one in variables.items()}
    requests = {node: Request(req, buffer and buffer.copy(), rest) for node, (req, buffer, rest) in requests.items()}
    twin = Program(heads, variables, requests, device, parameters, precision)
    twin.mode.grows = False
    twin.resize({symbol: program.sizes[symbol] for symbol in twin.sizes.places if symbol.conditions is not None})
    for node, buffer in twin.buffers.items():
        if not isinstance(variables[node], Buffer):
            buffer.assign(program.buffers[node])
    return twin


def _can_run(task: Task, step: AfterBackward) -> bool:
    """Of a training step's tasks, one that involves other ranks cannot, nor one whose effect cannot be undone."""
    if task.call is None or not task.origin.step:
        return True
    if task.phase == UPDATE and step.plan and step.plan.exchange:
        return False
    return task.call.op.name in _UPDATES or not (task.call.op.opaque or task.call.op.mutates)


def _rows_before(call: Call) -> list[tuple[Any, Any, Any]]:
    """For each array that an update is about to change: its memory, the places that it will write, and their values."""
    call = call if call.op.name == "_update" else sum_and_update_calls(call)[1]
    weight, grad, _, compact_rows, _, states = operands(call)
    rows = None
    if call.attrs.lazy:
        rows = compact_rows.array if grad.stype == DENSE else grad.indices
    memories = [buffer.memory_of(rows) for buffer in (weight, *states)]
    return [(array, places, array[places].copy()) for array, places in memories]


def time_tasks(program: Program, make_step: MakeStep) -> list[tuple[Task, float | None]]:
    """Each task's shortest time when it runs alone, on the bound data, with the outputs as head gradients."""
    twin, device = _twin(program), program.device
    seconds: dict[Task, float] = {}
    with device.current(), device.apart_from_the_generator():
        twin.forward(training=True)
        twin.backward([snapshot(output).copy() for output in twin.outputs])
        step = make_step(twin)
        links = twin.linked, *step.in_order(twin)
        # Arrays share memory, so the tasks must run in the schedule's order.
        items = [item for linked in links for level in linked.levels for item in (*level.python, *level.native)]
        steps = [(item.task, as_one_step([item.step], twin.sizes)) for item in items if _can_run(item.task, step)]
        for _ in range(_RUNS):
            run = _time_once(steps, twin)
            seconds = {task: min(found, seconds.get(task, found)) for task, found in run.items()}
    return [(task, seconds.get(task)) for linked in links for task in linked.tasks]


def _time_once(steps: list[tuple[Task, Callable[[], object]]], twin: Program) -> dict[Task, float]:
    """Whatever the updates change is put back."""
    seconds: dict[Task, float] = {}
    indexes = [buffer.index for buffer in twin.buffers.values() if buffer.index is not None]
    # An update notes in the header of an index on the host that a step has ended.
    kept = [(index.header, ..., index.header.copy()) for index in indexes if not index.is_on_device]
    try:
        for task, step in steps:
            if task.call and task.call.op.name in _UPDATES:
                kept += _rows_before(task.call)
            start = time.perf_counter()
            with contextlib.suppress(NotFiniteError):  # the bound data may be zeros that no batch has replaced
                step()
                twin.device.synchronize()
            seconds[task] = seconds.get(task, 0) + time.perf_counter() - start
    finally:
        for array, places, values in reversed(kept):
            array[places] = values
    return seconds
