"""Gets gradients into their buffers: write or add, into any storage type."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from symrt.graph.typed import Graph, Origin, Tensor
from symrt.ops.core.elastic import owner, view
from symrt.storage.buffers import DENSE, Buffer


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
            and not base.producer.op.borrows_memory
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
