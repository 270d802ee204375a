"""Gets gradients into their buffers: write or add, into any storage type."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from symrt.graph.typed import Graph, Origin, Tensor
from symrt.ops.core import formula
from symrt.ops.core.elastic import SizeValues, owner, view
from symrt.ops.core.kernel import Call, Step, bind_step
from symrt.ops.core.record import OPERATORS
from symrt.storage.buffers import DENSE, Buffer, Dense, allocate


class Request(NamedTuple):
    """What to do with a variable's gradient. Without a buffer, it gets one of the storage type that it has."""

    req: str  # "write" or "add"
    buffer: Buffer | None = None
    may_stay_compact: bool = False  # if it does, the buffer is not used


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
    owners = Counter(map(owner, [*arguments, *(buffer for _, _, buffer in requests.values())]))
    for variable, (name, req, buffer) in requests.items():
        gradient = graph.gradients.get(variable)
        base = gradient and gradient.base
        if (
            base
            and base.producer
            and base.producer.origin.backward
            and not base.producer.op.lends
            and base not in plan.placed
            and (base.stype, base.dtype, owners[owner(buffer)]) == (buffer.stype, buffer.dtype, 1)
            and (req == "write" or (gradient is base and base.stype == DENSE and len(base.producer.outputs) == 1))
            and (req == "write" or len(readers[base]) == 1)
        ):
            plan.placed[base] = buffer if base.shape == buffer.dims else view(buffer, base.shape)
            plan.accumulated.update([base] if req == "add" else [])
        elif gradient or req == "write":
            plan.steps.append((Origin(name, "variable", backward=True), gradient, buffer, req))
    return plan


def delivery_step(source: Buffer | None, target: Buffer, req: str, sizes: SizeValues | None = None) -> Step:
    if source is None:
        return target.clear
    sizes = sizes or SizeValues()
    if req == "write":
        return _copying(source, target, sizes)
    if not isinstance(target, Dense):
        return _sparse_addition(source, target, sizes)
    if target.device.kind == "cpu" or isinstance(source, Dense):
        return lambda: source.add_to(target.array)
    return _copying(source, target, sizes, accumulate=True)


def _copying(source: Buffer, target: Buffer, sizes: SizeValues, accumulate: bool = False) -> Step:
    """Through a kernel, because on a GPU a buffer's own methods wait to learn how many rows it stores."""
    op = OPERATORS["cast_storage"]
    attrs = op.parse({"stype": target.stype})
    return bind_step(Call(op, attrs, None, [source], [target], target.device, sizes=sizes, accumulate=accumulate))


def _sparse_addition(source: Buffer, target: Buffer, sizes: SizeValues) -> Step:
    term, total = (allocate(target.stype, target.shape, target.dtype, target.device) for _ in range(2))
    if (source.stype, source.dtype) == (target.stype, target.dtype):
        term = source
    op, expr = OPERATORS["_sparse_map"], formula.trace(operator.add, 2)
    attrs = op.parse({"num_args": 2, "expr": expr, "domain": target.shape, "pattern": "union", "stype": target.stype})
    add = bind_step(Call(op, attrs, None, [target, term], [total], target.device, sizes=sizes, replayed=True))
    store = _copying(total, target, sizes)

    def step() -> None:
        term.assign(source)
        add()
        store()

    return step
