"""Where backward reads the gradients of the outputs."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from symrt.graph.typed import Graph, Tensor
from symrt.ops.core.elastic import Elastic, SizeValues, owner
from symrt.storage.buffers import DENSE, Buffer, Dense
from symrt.storage.device import Device
from symrt.storage.errors import MXNetError


class _Head:
    """One output's gradient. A dense one is read in the caller's memory, if that can be done."""

    def __init__(self, tensor: Tensor, sizes: SizeValues, device: Device) -> None:
        if tensor.stype == DENSE:
            self.own: Buffer = Elastic(sizes, tensor.shape, tensor.dtype, device)
            self.buffer: Buffer = Elastic(sizes, tensor.shape, tensor.dtype, device).lent()
        else:
            self.own = self.buffer = sizes.buffer(tensor.stype, tensor.shape, tensor.dtype, device)

    def feed(self, given: Buffer, can_borrow: bool) -> None:
        own = self.own
        is_alike = (given.stype, given.dtype, given.device) == (DENSE, own.dtype, own.device)
        if own is self.buffer or not (can_borrow and is_alike):
            own.assign(given)
            given = own
        if isinstance(self.buffer, Elastic) and isinstance(given, Dense):
            self.buffer.memory.array = given.flat


class Heads:
    """The head gradients that a graph reads. `written` are the buffers that backward writes."""

    def __init__(
        self, graph: Graph, names: Sequence[str], written: Collection[Buffer], sizes: SizeValues, device: Device
    ) -> None:
        self._names, self._written = names, set(map(owner, written))
        readers = graph.readers()
        self.needed = {i: _Head(tensor, sizes, device) for i, tensor in enumerate(graph.heads) if tensor in readers}
        self.buffers = {graph.heads[i]: head.buffer for i, head in self.needed.items()}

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
            # A view of one of the program's own elastic gradients is not told from any other array.
            head.feed(buffer, owner(buffer) not in self._written and Elastic not in map(type, self._written))
