"""The sums of gradients over several batches or contexts."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from symrt.frontend.ndarray import NDArray
from symrt.ops.core.record import OPERATORS
from symrt.runtime.delivery import delivery_step
from symrt.runtime.eager import invoke
from symrt.storage.buffers import Buffer, Dense, RowSparse


class Totals:
    """A row_sparse sum keeps its terms in a list, and adds them up when they have as many rows as it has.

    So adding a batch costs about its own rows, however many have come before. Each row is still summed in order.
    """

    def __init__(self, buffers: Mapping[str, Buffer]) -> None:
        self.buffers = buffers
        self._waiting: dict[str, list[tuple[np.ndarray, np.ndarray]]] = {}
        self._rows: dict[str, int] = {}

    def take(self, name: str, source: Buffer, is_first: bool) -> None:
        """Make a gradient the sum, or add it."""
        target = self.buffers[name]
        if is_first:
            self._waiting.pop(name, None)
        if source is target:
            return
        if is_first or not (
            isinstance(source, RowSparse) and isinstance(target, RowSparse) and _on_cpu(source, target)
        ):
            self._settle(name)
            with target.device.current():
                local = source if source.device is target.device else source.copy(device=target.device)
                delivery_step(local, target, "write" if is_first else "add")()
            return
        self._rows[name] = source.count + (self._rows[name] if name in self._waiting else 0)
        self._waiting.setdefault(name, []).append((source.indices.copy(), source.values.copy()))
        if self._rows[name] >= target.count:
            self._settle(name)

    def _settle(self, name: str) -> None:
        target = self.buffers[name]
        if isinstance(target, RowSparse) and (terms := self._waiting.pop(name, None)):
            parts = [
                Dense(np.concatenate(part), target.device) for part in zip((target.indices, target.values), *terms)
            ]
            op = OPERATORS["_sum_by_row"]
            invoke(op, op.parse({"shape": target.shape}), parts, target.device, [target])

    def arrays(self) -> dict[str, NDArray]:
        """The sums so far."""
        for name in list(self._waiting):
            self._settle(name)
        return {name: NDArray._wrap(buffer) for name, buffer in self.buffers.items()}


def _on_cpu(*buffers: Buffer) -> bool:
    """A GPU would have to wait to learn how many rows there are."""
    return all(buffer.device.kind == "cpu" for buffer in buffers)
