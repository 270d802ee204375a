"""To link instructions is to give each tensor a buffer, each instruction a kernel, and them all a schedule."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from symrt.graph.typed import Instruction, Tensor
from symrt.ops.core.builder import Value
from symrt.ops.core.elastic import Elastic, SizeValues, view
from symrt.ops.core.kernel import Call, Mode
from symrt.ops.core.sizes import dimensions_in
from symrt.runtime.memory import plan_memory
from symrt.runtime.replay import Pass, VersionsRun
from symrt.runtime.schedule import schedule
from symrt.runtime.tasks import Task, bind_task
from symrt.storage.buffers import DENSE, Buffer, RowSparse, allocate, whole_tables
from symrt.storage.device import Device

_MOST_MOVES = 4


@dataclass(frozen=True)
class LinkContext:
    """What all the calls of one program share."""

    device: Device
    sizes: SizeValues
    mode: Mode
    compiles_from: float  # see `Call`
    whole: Collection[Buffer] = ()

    def call(self, op: Any, attrs: Any, inputs: Sequence[Buffer], outputs: Sequence[Buffer], rule: Any = None) -> Call:
        shared = self.device, self.mode, self.sizes, False, True, self.compiles_from, self.whole
        return Call(op, attrs, rule, inputs, outputs, *shared)

    def new_buffer(self, like: Value, zeroed: bool) -> Buffer:
        """One that no temporary array shares its memory with."""
        if zeroed and not dimensions_in(like.shape):
            return allocate(like.stype, like.shape, like.dtype, self.device)
        buffer = self.sizes.buffer(like.stype, like.shape, like.dtype, self.device)
        if type(buffer) is Elastic:
            buffer.own_memory()
            if zeroed:
                with self.device.current():
                    buffer.clear()
        return buffer

    def task(self, instruction: Instruction, buffers: Mapping[Tensor, Buffer], adds: bool = False) -> Task:
        inputs, outputs = ([buffers[t] for t in tensors] for tensors in (instruction.inputs, instruction.outputs))
        call = self.call(instruction.op, instruction.attrs, inputs, outputs, instruction.rule)
        call.accumulate = adds
        return bind_task(call, instruction.origin, instruction.origin.phase, instruction)


class WholeTables:
    """Row_sparse arrays that store every row are read as dense ones. This notices when that stops or starts to hold."""

    def __init__(self, buffers: Iterable[Buffer]) -> None:
        self._tables = [buffer for buffer in buffers if isinstance(buffer, RowSparse)]
        self.start()

    def start(self) -> None:
        self._moves = -1
        self.choose()

    def choose(self) -> None:
        """Tables that keep changing are given up on: kernels then look at them on each run."""
        self._moves += 1
        self.watched = [one for one in self._tables if type(one) is RowSparse and self._moves <= _MOST_MOVES]
        self.whole = whole_tables(self.watched)
        self._memory = [table.value_buffer if table in self.whole else None for table in self.watched]

    def have_moved(self) -> bool:
        for table, memory in zip(self.watched, self._memory):
            is_whole = table.pending is None and table._count == table.shape[0]
            if (table.value_buffer if is_whole else None) is not memory:
                return True
        return False


def complete_buffers(
    instructions: Iterable[Instruction], given: Mapping[Tensor, Buffer], sizes: SizeValues, device: Device
) -> dict[Tensor, Buffer]:
    """`given`, and a buffer for every other output. A dense one has no memory yet."""
    buffers = dict(given)
    for instruction in instructions:
        for tensor in (tensor for tensor in instruction.outputs if tensor not in buffers):
            if instruction.op.view:
                buffers[tensor] = view(buffers[tensor.base], tensor.shape)
            elif tensor.stype != DENSE:
                buffers[tensor] = sizes.buffer(tensor.stype, tensor.shape, tensor.dtype, device)
            else:
                buffer = Elastic(sizes, tensor.shape, tensor.dtype, device)
                buffers[tensor] = buffer.lent() if instruction.op.borrows_memory else buffer
    return buffers


class Linked:
    """Tasks that are scheduled and have their memory. `passes[phases].run()` runs those of some phases."""

    def __init__(self, tasks: Sequence[Task], context: LinkContext) -> None:
        self.tasks, self.context = tasks, context
        self.levels = schedule(tasks)
        plan_memory(self.levels)
        self.passes = _Passes(
            functools.partial(Pass, self.levels, sizes=context.sizes, device=context.device, versions_run=VersionsRun())
        )


class _Passes(dict[tuple[str, ...], Pass]):
    def __init__(self, make: Callable[[tuple[str, ...]], Pass]) -> None:
        self._make = make

    def __missing__(self, phases: tuple[str, ...]) -> Pass:
        self[phases] = found = self._make(phases)
        return found
