"""Kernels: how an operator, given its buffers, becomes a step that can be run again and again."""

from __future__ import annotations

import functools
import importlib
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from symrt.ops.core.attributes import Attrs
from symrt.ops.core.record import Operator, StorageRule
from symrt.storage.buffers import Dense
from symrt.storage.device import Array, Device

Step = Callable[..., object]  # takes no arguments, except that of `_update`


LARGE = 4096  # elements; on fewer, NumPy is quick enough that compiling a kernel does not pay


@dataclass
class Mode:
    """Settings that may change between runs of a step."""

    training: bool = False


@dataclass(slots=True)
class Call:
    """An operator and its buffers. Outputs never overlap inputs, and a dense one starts with arbitrary content."""

    op: Operator
    attrs: Attrs
    rule: StorageRule | None
    inputs: Sequence[Any]  # Buffers, of the classes that the storage rule promises
    outputs: Sequence[Any]
    device: Device
    mode: Mode
    accumulate: bool = False  # add to the only output, which is dense, instead of overwriting it
    replayed: bool = False  # the step belongs to a program, so it may be worth generating code for
    beside_large: bool = False  # that program has large arrays and few steps, so its small steps are worth it too
    meanwhile: Step | None = None  # serial work of the backward pass, which may be done beside this step's threads


@dataclass(frozen=True)
class Kernel:
    """`prepare` returns the step, or None to decline the call.

    It looks only at shapes, dtypes and storage types. The step reads the buffers' memory anew each time it runs.
    """

    name: str
    prepare: Callable[[Call], Step | None]
    accumulates: bool = False


USE_TUNED = ContextVar("use_tuned", default=True)  # tests switch this off to get the references' results
_TUNED: dict[tuple[str, str], list[Kernel]] = defaultdict(list)
_PACKAGES = {"cpu": "symrt.ops.cpu.tuned", "gpu": "symrt.ops.cuda"}


def tuned(device_kind: str, *op_names: str, accumulates: bool = False) -> Callable[[Any], Any]:
    """Register a function as the `prepare` of a tuned kernel. Kernels are tried in the order of registration."""

    def register(prepare: Callable[[Call], Step | None]) -> Any:
        for name in op_names:
            _TUNED[device_kind, name].append(Kernel(prepare.__name__, prepare, accumulates))
        return prepare

    return register


@functools.cache
def tuned_kernels(device_kind: str, op_name: str) -> tuple[Kernel, ...]:
    importlib.import_module(_PACKAGES[device_kind])
    return tuple(_TUNED[device_kind, op_name])


def bind_kernel(call: Call) -> tuple[str, Step]:
    """The name and the step of the best kernel that accepts `call`."""
    for kernel in (*(tuned_kernels(call.device.kind, call.op.name) if USE_TUNED.get() else ()), REFERENCE):
        step = _through_scratch(kernel, call) if call.accumulate and not kernel.accumulates else kernel.prepare(call)
        if step is not None:
            return kernel.name, step
    raise AssertionError("the reference accepts every call")


def _through_scratch(kernel: Kernel, call: Call) -> Step | None:
    (out,) = call.outputs
    scratch = Dense(call.device.empty(out.shape, out.dtype), call.device)
    compute = kernel.prepare(replace(call, outputs=[scratch], accumulate=False))
    if compute is None:
        return None

    def step() -> None:
        compute()
        scratch.add_to(out.array)

    return step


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
