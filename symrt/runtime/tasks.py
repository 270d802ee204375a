"""Chooses a kernel for each instruction, and binds it to its buffers."""

from __future__ import annotations

import functools
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import cast

from symrt.graph.typed import Graph, Instruction, Origin, Tensor, located
from symrt.ops.core.kernel import LARGE, Call, Mode, Step, bind_kernel
from symrt.ops.internal.compact import Height
from symrt.runtime.heights import CompactArrays, CompactStep
from symrt.runtime.memory import height_of
from symrt.storage.buffers import DENSE, Buffer, Dense
from symrt.storage.device import Device
from symrt.storage.errors import MXNetError
from symrt.storage.grouping import Grouping

_MOST_FORMULAS = 24  # each takes about a third of a second to compile, once


@dataclass(eq=False, slots=True)
class Task:
    """A step, and what there is to say about it. A view or a constant needs no step."""

    step: Step | None
    origin: Origin
    kernel: str
    result: Tensor | Buffer
    instruction: Instruction | None = None
    call: Call | None = None


def find_constants(graph: Graph) -> set[Tensor]:
    """The small dense tensors that are the same on every run, and that nobody can modify."""
    exposed = graph.overwritten() | {tensor.base for tensor in graph.results()}
    constants: set[Tensor] = set()
    for instruction in graph.instructions:
        op, outputs = instruction.op, instruction.outputs
        if (
            constants.issuperset(instruction.inputs)
            and op.is_pure(instruction.attrs)
            and not ("training" in op.needs or (op.prepare and not op.internal))
            and all(t.stype == DENSE and t not in exposed and math.prod(t.shape) <= LARGE for t in outputs)
            and not any(map(height_of, outputs))
        ):
            constants.update(outputs)
    return constants


def bind_tasks(
    graph: Graph,
    buffers: Mapping[Tensor, Buffer],
    constants: Collection[Tensor],
    accumulated: Collection[Tensor],
    device: Device,
    mode: Mode,
) -> list[Task]:
    tasks = []
    compact: dict[Height, CompactArrays] = {}
    formulas = {instruction.attrs.expr for instruction in graph.instructions if instruction.op.name == "_map"}
    beside_large = len(formulas) <= _MOST_FORMULAS and any(math.prod(tensor.shape) >= LARGE for tensor in buffers)
    for instruction in graph.instructions:
        op, attrs, out = instruction.op, instruction.attrs, instruction.output
        for tensor in instruction.outputs:
            if height := height_of(tensor):
                compact[height].buffers[tensor] = cast(Dense, buffers[tensor])
        if op.view:
            tasks.append(Task(None, instruction.origin, "view", out, instruction))
            continue
        inputs, outputs = ([buffers[t] for t in ts] for ts in (instruction.inputs, instruction.outputs))
        is_replayed = out not in constants
        call = Call(op, attrs, instruction.rule, inputs, outputs, device, mode, out in accumulated, is_replayed)
        call.beside_large = beside_large
        height = next(filter(None, map(height_of, (*instruction.inputs, *instruction.outputs))), None)
        try:
            kernel, step = ("", CompactStep(call, compact[height])) if height else bind_kernel(call)
            if not is_replayed:
                step()
                tasks.append(Task(None, instruction.origin, "constant", out, instruction))
                continue
        except MXNetError as error:
            raise located(error, instruction.origin) from None
        if op.name == "_group" and attrs.height is not None:
            compact[attrs.height] = CompactArrays(cast(Grouping, outputs[0]))
            step = functools.partial(_both, step, compact[attrs.height].resize)
        tasks.append(Task(step, instruction.origin, kernel, out, instruction, call))
    return tasks


def offer_sorts_early(tasks: Sequence[Task]) -> None:
    """Let a forward product sort its CSR batch for backward. Sorting the same pattern again then costs nothing."""
    calls = [(task, task.call) for task in tasks if task.call]
    sorts = {call.inputs[0]: task.step for task, call in calls if call.op.name == "_group" and task.origin.backward}
    for task, call in calls:
        if call.op.name == "_csr_dot" and not task.origin.backward:
            call.meanwhile = sorts.pop(call.inputs[0], None)


def _both(first: Step, second: Step) -> None:
    first()
    second()
