"""Decides whether a program runs on compiled kernels, or on the references."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from contextvars import ContextVar
from typing import Any

from symrt.graph.typed import Graph, Instruction, Tensor
from symrt.ops.core.elastic import SizeValues
from symrt.ops.core.kernel import LARGE
from symrt.ops.core.launch import Launch
from symrt.ops.core.sizes import Size, dimensions_in, estimate
from symrt.ops.cpu import waiting, workers
from symrt.ops.internal.pooled import ARRAY, PRODUCT, placed_parts
from symrt.runtime.tasks import Task
from symrt.storage.buffers import DENSE

# Compiling a kernel takes as long as NumPy needs for some hundred million elements, so a program starts on the
# references unless it has an array this large. A Module's will run many times, and needs only one of LARGE elements.
HOT_FROM = ContextVar("hot_from", default=2**17)
_HOT_AFTER = 500  # forward passes
_FOR_AN_INSTRUCTION, _FOR_AN_ELEMENT = 1e-5, 3e-9  # seconds that references take, roughly
_FOR_A_TERM = 5  # of a sparse product, as a number of elements


def is_hot_in_a_module(elements: Iterable[int]) -> bool:
    return max(elements, default=0) >= min(HOT_FROM.get(), LARGE)


class Compiling:
    """`threshold` is the `compiles_from` of the program's calls. Unless it `is_settled`, each batch may change it.

    Kernels and references round differently. So that a resumed run has the same bits, the choice of a Module that
    trains depends on the shapes that it was bound for and on those of the batch, and never on earlier batches.
    """

    def __init__(self, graph: Graph, sizes: SizeValues, is_module: bool, may_change: bool) -> None:
        self._sizes, self._is_module, self._runs = sizes, is_module, 0
        self._trains = is_module and bool(graph.gradients or graph.row_gradients)
        if graph.gradients or graph.row_gradients:
            waiting.wait_for_kernels()
        self._graph, self._may_stand_in = graph, is_module and may_change
        self._hot_from = min(HOT_FROM.get(), LARGE) if is_module else HOT_FROM.get()
        shapes = {tensor.shape for step in graph.instructions for tensor in (*step.inputs, *step.outputs)}
        elements = [math.prod(shape) for shape in shapes]
        is_hot = max(map(estimate, elements), default=0) >= self._hot_from
        self._elements = list(filter(_is_known_in_advance, elements)) if self._trains else elements
        self.threshold, self.is_settled = 0 if is_hot else math.inf, is_hot or not may_change

    def review(self) -> None:
        """Before a forward pass."""
        self._runs += 1
        is_busy = not self._is_module and self._runs > _HOT_AFTER
        is_hot = is_busy or max(map(self._sizes.of, self._elements), default=0) >= self._hot_from
        self.threshold = 0 if is_hot else math.inf
        self.is_settled = is_hot and not self._trains

    def ask_for(self, tasks: Iterable[Task]) -> waiting.Awaited | None:
        """Have a new link's kernels compiled. Returns them if references may stand in meanwhile."""
        kernels = [step.kernel for task in tasks for step in task.steps if type(step) is Launch]
        if not kernels or not (awaited := waiting.Awaited([*kernels, workers.replay_loop()])).missing:
            return None
        if self._may_stand_in and self.threshold != math.inf and waiting.may_stand_in():
            awaited.order()
            return awaited
        workers.order_if_many(awaited.missing)
        return None

    def seconds_on_references(self, buffers: Mapping[Tensor, Any]) -> float:
        """For the batch that is about to run, whose inputs are among the `buffers`."""
        steps = [step for step in self._graph.instructions if not step.op.view]
        counts = dict(zip(self._sizes.places, self._sizes.values))
        for step in steps:
            if step.op.name == "_csr_parts" and step.inputs[0] in buffers:  # it has not yet counted this batch's
                counts[step.attrs.count] = len(buffers[step.inputs[0]].values)
        work = map(_work_of_reference, steps)
        elements = sum(one.evaluate(counts.__getitem__) if type(one) is Size else one for one in work)
        return _FOR_AN_INSTRUCTION * len(steps) + _FOR_AN_ELEMENT * elements


def _work_of_reference(step: Instruction) -> Any:
    """In elements: those that it writes, and those of the rows that it sums."""
    work = sum(math.prod(out.shape) for out in step.outputs if out.stype == DENSE)
    if step.op.name == "_csr_dot":
        work += _FOR_A_TERM * step.inputs[1].shape[0] * math.prod(step.output.shape[1:])
    if step.op.name == "_pool_rows":
        for part, inputs, _ in placed_parts(step.application()):
            if part.kind != ARRAY:
                work += (_FOR_A_TERM if part.kind == PRODUCT else 1) * math.prod(inputs[1].shape) * part.width
    return work


def _is_known_in_advance(size: Any) -> bool:
    return all(symbol.conditions is not None for symbol in dimensions_in(size))
