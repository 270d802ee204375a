"""Gets gradients into their buffers: write or add, into any storage type."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from symrt.graph.typed import Graph, Origin, Tensor
from symrt.ops.core import formula
from symrt.ops.core.kernel import Call, Mode, Step, bind_kernel
from symrt.ops.core.record import OPERATORS
from symrt.storage.buffers import DENSE, Buffer, Dense, allocate


class Request(NamedTuple):
    """What to do with a variable's gradient. Without a buffer, it gets one of the storage type that it has."""

    req: str  # "write" or "add"
    buffer: Buffer | None = None


def memory_id(buffer: Buffer) -> int:
    """Equal for buffers that may overlap."""
    if not isinstance(buffer, Dense):
        return id(buffer)
    base = getattr(buffer.array, "base", None)
    return id(buffer.array if base is None else base)


@dataclass
class Delivery:
    placed: dict[Tensor, Buffer] = field(default_factory=dict)  # tensors that are computed in their final place
    accumulated: set[Tensor] = field(default_factory=set)  # those of them that add to what is there
    steps: list[tuple[Origin, Tensor | None, Buffer, str]] = field(default_factory=list)  # for the others


def plan_delivery(
    graph: Graph, requests: Mapping[Tensor, tuple[str, str, Buffer]], arguments: Iterable[Buffer]
) -> Delivery:
    """`requests` gives each variable's name, req and buffer."""
    plan, readers = Delivery(), graph.readers()
    owners = Counter(map(memory_id, [*arguments, *(buffer for _, _, buffer in requests.values())]))
    for variable, (name, req, buffer) in requests.items():
        gradient = graph.gradients.get(variable)
        base = gradient and gradient.base
        if (
            base
            and base.producer
            and base.producer.origin.backward
            and base not in plan.placed
            and (base.stype, base.dtype, owners[memory_id(buffer)]) == (buffer.stype, buffer.dtype, 1)
            and (req == "write" or (gradient is base and base.stype == DENSE and len(base.producer.outputs) == 1))
            and (req == "write" or len(readers[base]) == 1)
        ):
            is_view = base.shape != buffer.shape
            plan.placed[base] = Dense(buffer.dense_array().reshape(base.shape), buffer.device) if is_view else buffer
            plan.accumulated.update([base] if req == "add" else [])
        elif gradient or req == "write":
            plan.steps.append((Origin(name, "variable", backward=True), gradient, buffer, req))
    return plan


def delivery_step(source: Buffer | None, target: Buffer, req: str) -> Step:
    if source is None:
        return target.clear
    if req == "write":
        return _copying(source, target)
    if not isinstance(target, Dense):
        return _sparse_addition(source, target)
    if target.device.kind == "cpu" or isinstance(source, Dense):
        return lambda: source.add_to(target.array)
    return _copying(source, target, accumulate=True)


def _copying(source: Buffer, target: Buffer, accumulate: bool = False) -> Step:
    """Through a kernel, because on a GPU a buffer's own methods wait to learn how many rows it stores."""
    op = OPERATORS["cast_storage"]
    attrs = op.parse({"stype": target.stype})
    return bind_kernel(Call(op, attrs, None, [source], [target], target.device, Mode(), accumulate, replayed=True))[1]


def _sparse_addition(source: Buffer, target: Buffer) -> Step:
    term, total = (allocate(target.stype, target.shape, target.dtype, target.device) for _ in range(2))
    if (source.stype, source.dtype) == (target.stype, target.dtype):
        term = source
    op, expr = OPERATORS["_sparse_map"], formula.trace(operator.add, 2)
    attrs = op.parse({"num_args": 2, "expr": expr, "domain": target.shape, "pattern": "union", "stype": target.stype})
    _, add = bind_kernel(Call(op, attrs, None, [target, term], [total], target.device, Mode(), replayed=True))
    store = _copying(total, target)

    def step() -> None:
        term.assign(source)
        add()
        store()

    return step
