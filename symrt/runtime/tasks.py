"""Chooses a kernel for each instruction, and finds those that need not run on every batch."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from symrt.graph.typed import BACKWARD, Graph, Instruction, Origin, Tensor, located
from symrt.ops.core.kernel import LARGE, USE_TUNED, Call, Steps, bind_kernel
from symrt.ops.core.launch import Launch
from symrt.ops.core.sizes import dimensions_in
from symrt.storage.buffers import DENSE, Buffer, RowSparse
from symrt.storage.errors import MXNetError

AHEAD = "ahead"  # backward work that needs only the batch, and may run beside a forward pass for training
ROUTE = "route"  # the start of forward that finds which rows to fetch from other processes
_READ_GRADIENTS = ("_check_finite", "_sum_squares", "_update", "_catch_up", "_note_step")


class Version(NamedTuple):
    """One of the counts of changes that the step of a `_csr_parts` keeps."""

    counts: Any
    place: int


@dataclass(eq=False, slots=True)
class Task:
    """An instruction's steps, and what there is to say about it. A view or a constant has no steps."""

    origin: Origin
    phase: str
    kernel: str
    result: Tensor | Buffer
    steps: Steps = field(default_factory=list)
    reads: Sequence[Buffer] = ()
    writes: Sequence[Buffer] = ()
    instruction: Instruction | None = None
    has_effects: bool = False  # other than on its buffers, so it keeps its place among such tasks
    reruns_on: Version | None = None  # if set, it need run only when this has changed
    call: Call | None = None
    is_queued: bool = False  # on a GPU, with memory that the sizes alone decide, so its steps join a stage
    runs_aside: bool = False  # on a branch of a GPU's graph, so that later stages may overlap it


def bind_task(call: Call, origin: Origin, phase: str, instruction: Instruction | None = None) -> Task:
    op, attrs = call.op, call.attrs
    try:
        kernel, steps = bind_kernel(call)
    except MXNetError as error:
        raise located(error, origin) from None
    for step in steps:
        if isinstance(step, Launch) and step.on_failure:
            step.on_failure = functools.partial(naming, origin, step.on_failure)
    writes = [*call.outputs, *(call.inputs[i] for i in op.mutated_inputs(attrs))]
    result, has_effects = _result(call, instruction), op.opaque or "rng" in op.needs
    kernel = f"{op.name.lstrip('_')} ({kernel})"
    task = Task(origin, phase, kernel, result, steps, call.inputs, writes, instruction, has_effects)
    task.call, task.is_queued = call, _is_queued(call)
    task.runs_aside = task.is_queued and instruction is not None and _prepares_sums(instruction)
    return task


def _result(call: Call, instruction: Instruction | None) -> Tensor | Buffer:
    """With no output, it is the array that is changed or checked, or as much of that as a compact gradient has."""
    if call.outputs:
        return instruction.output if instruction else call.outputs[0]
    return call.inputs[1] if getattr(call.attrs, "compact", False) and call.op.mutates else call.inputs[0]


def _is_queued(call: Call) -> bool:
    sets_size_from_data = call.op.counts and call.op.name != "_group"
    if call.device.kind != "gpu" or call.op.borrows_memory or sets_size_from_data or not USE_TUNED.get():
        return False
    op = call.op
    if op.name == "_find_slots":
        return bool(call.inputs[0].index.is_on_device)
    if op.opaque or ("rng" in op.needs and op.name != "_dropout_seed"):
        return False
    varying = [one for one in (*call.inputs, *call.outputs) if one.stype != DENSE and one not in call.whole]
    if op.name == "_accumulate" and call.attrs.compact:
        return True
    if op.name in _READ_GRADIENTS:  # a row_sparse one, such as a total, comes back to the same memory in every step
        changed = [call.inputs[i] for i in op.mutated_inputs(call.attrs)]
        others = [one for one in varying if one.index is None or not one.index.is_on_device]
        return all(isinstance(one, RowSparse) and one not in changed for one in others)
    return not varying


def _prepares_sums(instruction: Instruction) -> bool:
    """Whether it sorts a batch for the gradients' sums, or lists something in that order. Forward needs neither."""
    if instruction.origin.phase != BACKWARD:
        return False
    is_listing = instruction.op.name in ("_take_rows", "_bags_of") and instruction.inputs[-1].made_by("_group")
    return instruction.op.name == "_group" or bool(is_listing)


def naming(origin: Origin, step: Callable[[], Any]) -> Any:
    try:
        return step()
    except MXNetError as error:
        raise located(error, origin) from None


def _is_repeatable(instruction: Instruction) -> bool:
    op = instruction.op
    return op.is_pure(instruction.attrs) and not ("training" in op.needs or (op.prepare and not op.internal))


def find_constants(graph: Graph) -> set[Tensor]:
    """The small dense tensors that are the same on every run, and that nobody can modify."""
    exposed = graph.overwritten() | {tensor.base for tensor in graph.results()}
    constants: set[Tensor] = set()
    for instruction in graph.instructions:
        outputs = instruction.outputs
        if (
            constants.issuperset(instruction.inputs)
            and _is_repeatable(instruction)
            and not dimensions_in([instruction.attrs, *(tensor.shape for tensor in outputs)])
            and all(t.stype == DENSE and t not in exposed and math.prod(t.shape) <= LARGE for t in outputs)
        ):
            constants.update(outputs)
    return constants


def find_routing(graph: Graph, inputs: Collection[Tensor]) -> set[Instruction]:
    """The instructions that find the rows to fetch from a batch's `inputs` alone. They may run before its turn."""
    exposed, known = graph.overwritten() | {tensor.base for tensor in graph.outputs}, set(inputs)
    fetches = [step for step in graph.instructions if step.op.name == "_fetch_rows"]
    if not fetches:
        return set()
    for step in graph.instructions:
        if known.issuperset(step.inputs) and _is_repeatable(step) and exposed.isdisjoint((*step.inputs, *step.outputs)):
            known.update(step.outputs)
    found, stack = set(), [tensor for step in fetches for tensor in step.inputs if tensor in known]
    while stack:
        if (producer := stack.pop().producer) and producer not in found:
            found.add(producer)
            stack += producer.inputs
    return found


def find_steady(graph: Graph, constants: Collection[Tensor]) -> dict[Instruction, tuple[Instruction, int]]:
    """The instructions that depend on one CSR matrix alone, such as the grouping of a graph's edges.

    Each has the `_csr_parts` of that matrix, and 0 if it depends just on the pattern or else 1.
    """
    exposed = graph.overwritten() | {t.base for t in (*graph.outputs, *graph.gradients.values())}
    sources: dict[Tensor, tuple[Instruction, int]] = {}
    steady = {}
    for step in graph.instructions:
        inputs = [tensor for tensor in step.inputs if tensor not in constants]
        if step.op.name == "_csr_parts":
            sources.update(zip(step.outputs, [(step, 0), (step, 0), (step, 1)]))
        elif inputs and all(tensor in sources for tensor in inputs) and _is_repeatable(step):
            matrices, known = {sources[t][0] for t in inputs}, dimensions_in([tensor.shape for tensor in inputs])
            is_plain = all(out.stype == DENSE and out not in exposed for out in step.outputs)
            if len(matrices) == 1 and is_plain and set(dimensions_in(step.attrs)) <= set(known):
                steady[step] = matrices.pop(), max(sources[tensor][1] for tensor in inputs)
                sources.update(dict.fromkeys(step.outputs, steady[step]))
    return steady
