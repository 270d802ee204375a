"""Where backward reads the gradients of the outputs."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from symrt.graph.typed import Graph, Tensor
from symrt.runtime.delivery import memory_id
from symrt.storage.buffers import DENSE, Buffer, Dense, allocate
from symrt.storage.device import Device
from symrt.storage.errors import MXNetError


class _Head:
    """One output's gradient. A dense one is read in the caller's memory, through `views`."""

    def __init__(self, tensor: Tensor, device: Device) -> None:
        self.own = allocate(tensor.stype, tensor.shape, tensor.dtype, device, zeroed=False)
        self.views = [Dense(self.own.dense_array(), device)] if tensor.stype == DENSE else []
        self.buffer = self.views[0] if self.views else self.own

    def feed(self, given: Buffer, can_borrow: bool) -> None:
        own = self.own
        is_alike = given.stype == own.stype == DENSE and (given.dtype, given.device) == (own.dtype, own.device)
        if not (can_borrow and is_alike):
            own.assign(given)
            given = own
        for view in self.views:
            view.point_at(given.dense_array().reshape(view.shape))


class Heads:
    """The head gradients that a graph reads. `written` are the buffers that backward writes."""

    def __init__(self, graph: Graph, names: Sequence[str], written: Collection[Buffer], device: Device) -> None:
        self._graph, self._names, self._written = graph, names, set(map(memory_id, written))
        readers = graph.readers()
        self.needed = {i: _Head(tensor, device) for i, tensor in enumerate(graph.heads) if tensor in readers}
        self.buffers = {graph.heads[i]: head.buffer for i, head in self.needed.items()}

    def adopt_views(self, buffers: Mapping[Tensor, Buffer]) -> None:
        """The views of a head must move when it does."""
        head_of = {self._graph.heads[i]: head for i, head in self.needed.items()}
        for instruction in self._graph.instructions:
            if instruction.op.view and (head := head_of.get(instruction.inputs[0])):
                view = buffers[instruction.output]
                assert isinstance(view, Dense)
                head.views.append(view)

    def feed(self, given: Sequence[Buffer | None]) -> None:
        if len(given) > len(self._names):
            raise MXNetError(f"there are {len(given)} head gradients for {len(self._names)} outputs")
        for i, head in self.needed.items():
            buffer = given[i] if i < len(given) else None
            if buffer is None:
                raise MXNetError(f"backward needs a head gradient for {self._names[i]!r}, which is not a loss")
            if buffer.shape != head.own.shape:
                what = f"the head gradient of {self._names[i]!r}"
                raise MXNetError(f"{what} has shape {buffer.shape}, but the output has shape {head.own.shape}")
            head.feed(buffer, memory_id(buffer) not in self._written)
