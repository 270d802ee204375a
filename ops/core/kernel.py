"""Kernels: how an operator, given its buffers, becomes steps that can be run again and again."""

from __future__ import annotations

import functools
import importlib
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from symrt.ops.core.attributes import Attrs
from symrt.ops.core.elastic import Elastic, SizeValues
from symrt.ops.core.launch import Launch
from symrt.ops.core.record import Operator, StorageRule
from symrt.ops.core.sizes import dimensions_in, estimate, substitute
from symrt.storage.buffers import Buffer, Dense
from symrt.storage.device import Array, Device, Shape

Step = Callable[[], object]
Steps = list[Step | Launch]

LARGE = 4096  # elements; on fewer, NumPy is quick enough that compiling a kernel does not pay
_SIZES_KEPT = 8
_NO_SIZES = SizeValues()


@dataclass
class Mode:
    """Settings that may change between runs of a step."""

    training: bool = False
    grows: bool = True  # training may add rows to growing tables


@dataclass(slots=True)
class Call:
    """An operator and its buffers. Outputs never overlap inputs, and a dense one starts with arbitrary content."""

    op: Operator
    attrs: Attrs
    rule: StorageRule | None
    inputs: Sequence[Any]  # Buffers, of the classes that the storage rule promises
    outputs: Sequence[Any]
    device: Device
    mode: Mode = field(default_factory=Mode)
    sizes: SizeValues = _NO_SIZES  # for the symbols in `attrs` and in the buffers' `dims`
    accumulate: bool = False  # add to the only output, which is dense, instead of overwriting it
    replayed: bool = False  # the steps belong to a program, so it may be worth generating code for them
    compiles_from: float = LARGE  # elements
    whole: Collection[Buffer] = ()  # row_sparse inputs that store every row, in memory that will not move

    def is_worth_compiling(self, elements: Any) -> bool:
        """A call that runs at once knows its sizes."""
        return (estimate if self.replayed else self.sizes.of)(elements) >= self.compiles_from

    def scratch(self, dims: Shape, dtype: np.dtype) -> Elastic:
        return Elastic(self.sizes, dims, dtype, self.device)


class Plan(NamedTuple):
    """The steps of one run. Plans of one call that have equal keys make steps that do the same."""

    key: Hashable
    make: Callable[[], Sequence[Step]]
    undo: Step | None = None  # takes back the host's part, if the run fails

    def run(self) -> None:
        for step in self.make():
            step()


def undo_plans(plans: Iterable[Plan]) -> None:
    for plan in plans:
        if plan.undo:
            plan.undo()


@dataclass(frozen=True)
class Planned:
    """A call's only step, if the host has work to do for each run, such as drawing a seed or making room.

    A GPU calls `plan` before it queues any of a graph, so that work cannot read what the graph computes.
    """

    plan: Callable[[], Plan]

    def __call__(self) -> None:
        plan = self.plan()
        try:
            plan.run()
        except BaseException:
            undo_plans([plan])
            raise


@dataclass(frozen=True)
class Kernel:
    """`prepare` returns a step, a launch or a list of those, or None to decline the call.

    It looks only at shapes, dtypes and storage types. A step reads the buffers' memory anew each time it runs.
    """

    name: str
    prepare: Callable[[Call], Any]
    accumulates: bool = False


USE_TUNED = ContextVar("use_tuned", default=True)  # tests switch this off to get the references' results
_TUNED: dict[tuple[str, str], list[Kernel]] = defaultdict(list)
_PACKAGES = {"cpu": "symrt.ops.cpu.tuned", "gpu": "symrt.ops.cuda"}


def tuned(device_kind: str, *op_names: str, accumulates: bool = False) -> Callable[[Any], Any]:
    """Register a function as the `prepare` of a tuned kernel. Kernels are tried in the order of registration.

    A CPU kernel is prepared once, from its buffers' `dims`, for all sizes. Any other, like a reference, sees only
    numbers, and is prepared again when they change.
    """

    def register(prepare: Callable[[Call], Any]) -> Any:
        for name in op_names:
            _TUNED[device_kind, name].append(Kernel(prepare.__name__, prepare, accumulates))
        return prepare

    return register


@functools.cache
def tuned_kernels(device_kind: str, op_name: str) -> tuple[Kernel, ...]:
    importlib.import_module(_PACKAGES[device_kind])
    return tuple(_TUNED[device_kind, op_name])


def bind_kernel(call: Call) -> tuple[str, Steps]:
    """The name and the steps of the best kernel that accepts `call`."""
    kernels = tuned_kernels(call.device.kind, call.op.name) if USE_TUNED.get() else ()
    if call.device.kind == "cpu":
        if found := _first_to_accept(kernels, call):
            return found
        kernels = ()
    if call.op.borrows_memory:
        return "no copy", [prepare_reference(call)]
    name = kernels[0].name if kernels else REFERENCE.name
    if call.sizes.places and ForEachSize.dimensions(call):
        return name, [ForEachSize(call, (*kernels, REFERENCE))]
    return _first_to_accept((*kernels, REFERENCE), call) or (name, [])


def bind_step(call: Call) -> Step:
    """The best kernel for `call` as one function."""
    return as_one_step(bind_kernel(call)[1], call.sizes)


def as_one_step(steps: Steps, sizes: SizeValues) -> Step:
    if len(steps) == 1 and not isinstance(steps[0], Launch):
        return steps[0]
    if not any(isinstance(step, Launch) for step in steps):
        return lambda: [step() for step in steps]  # type: ignore[operator]
    return importlib.import_module("symrt.ops.cpu.table").as_one_step(steps, sizes)


def _first_to_accept(kernels: Sequence[Kernel], call: Call) -> tuple[str, Steps] | None:
    for kernel in kernels:
        found = _through_scratch(kernel, call) if call.accumulate and not kernel.accumulates else kernel.prepare(call)
        if found is not None:
            return kernel.name, _listed(found)
    return None


def _listed(found: Any) -> Steps:
    return found if isinstance(found, list) else [found]


def _through_scratch(kernel: Kernel, call: Call) -> Steps | None:
    (out,) = call.outputs
    scratch = call.scratch(out.dims, out.dtype)
    found = kernel.prepare(replace(call, outputs=[scratch], accumulate=False))
    return None if found is None else [*_listed(found), lambda: scratch.add_to(out.array)]


class ForEachSize:
    """The step of a kernel that needs its sizes as numbers. It is prepared when they are known."""

    def __init__(self, call: Call, kernels: Sequence[Kernel] = ()) -> None:
        self.call, self.kernels = call, kernels or (REFERENCE,)
        self._places = [call.sizes.places[dimension] for dimension in self.dimensions(call)]
        self._steps: dict[tuple[int, ...], Steps] = {}

    @staticmethod
    def dimensions(call: Call) -> list[Any]:
        found = dimensions_in([call.attrs, *(buffer.dims for buffer in (*call.inputs, *call.outputs))])
        return [one for one in found if not (call.op.counts and one is call.attrs.count)]

    def current(self) -> Any:
        """The steps for the present sizes."""
        call, values = self.call, self.call.sizes.values
        key = tuple([values[place] for place in self._places])
        steps: Any = self._steps.get(key)
        if steps is None:
            if len(self._steps) == _SIZES_KEPT:
                del self._steps[next(iter(self._steps))]
            found = _first_to_accept(self.kernels, replace(call, attrs=substitute(call.attrs, call.sizes.__getitem__)))
            assert found is not None, "the reference accepts every call"
            steps = self._steps[key] = found[1]
        return steps

    def __call__(self) -> None:
        for step in self.current():
            step()


def prepare_reference(call: Call) -> Step:
    op = call.op
    if call.rule and call.rule.reference:
        return functools.partial(call.rule.reference, call)
    if op.prepare:
        return op.prepare(call)
    reference, device = op.reference, call.device
    assert reference is not None, f"{op.name} has no way to compute"

    def step() -> None:
        extras = {need: _NEEDS[need](call) for need in op.needs}
        results = reference(device.xp, call.attrs, *[buffer.array for buffer in call.inputs], **extras)
        for out, result in zip(call.outputs, results if isinstance(results, tuple | list) else (results,)):
            store(out, result)

    return step


def store(out: Dense, result: Array) -> None:
    """Write a reference's result, reshaping or broadcasting it."""
    if isinstance(result, np.generic):  # unlike an array, a scalar that does not fit would raise
        result = result.astype(out.dtype)
    shape = getattr(result, "shape", ())
    fits = shape and shape != out.shape and math.prod(shape) == out.flat.size
    out.array[...] = out.device.castable(result.reshape(out.shape) if fits else result, out.dtype)


_NEEDS: dict[str, Callable[[Call], Any]] = {
    "rng": lambda call: call.device.rng,
    "training": lambda call: call.mode.training,
    "shape": lambda call: call.outputs[0].shape,
    "device": lambda call: call.device,
}

REFERENCE = Kernel("reference", prepare_reference)
