"""Compact arrays at run time: their height follows the number of rows that each batch refers to."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from symrt.graph.typed import Tensor
from symrt.ops.core.attributes import Attrs
from symrt.ops.core.kernel import Call, Step, bind_kernel
from symrt.ops.internal.compact import Height
from symrt.storage.buffers import Dense
from symrt.storage.device import Array, Shape
from symrt.storage.grouping import Grouping

_STEPS_KEPT = 16


def padded(count: int) -> int:
    """`count`, rounded up by at most a sixteenth. It depends on nothing else, so results do not depend on the past."""
    unit = max(16, 1 << max(count.bit_length() - 5, 0))
    return -(-count // unit) * unit


class CompactArrays:
    """The buffers that share one `Height`."""

    def __init__(self, grouping: Grouping) -> None:
        self.grouping, self.rows, self.capacity = grouping, 0, 0
        self.buffers: dict[Tensor, Dense] = {}
        self._memory: dict[Tensor, Array] = {}

    def concrete(self, shape: Shape, rows: int | None = None) -> Shape:
        return tuple((self.rows if rows is None else rows) if isinstance(size, Height) else size for size in shape)

    def resize(self) -> None:
        """The step that follows the grouping."""
        rows = padded(self.grouping.count)
        if rows == self.rows:
            return
        if rows > self.capacity:
            capacity, empty = rows + rows // 8, self.grouping.device.empty
            owners = [tensor for tensor in self.buffers if tensor.base is tensor]
            self._memory = {t: empty((math.prod(self.concrete(t.shape, capacity)),), t.dtype) for t in owners}
            self.capacity = capacity
        self.rows = rows
        for tensor, buffer in self.buffers.items():
            shape = self.concrete(tensor.shape)
            buffer.point_at(self._memory[tensor.base][: math.prod(shape)].reshape(shape))


class CompactStep:
    """The step of a call on compact arrays, prepared once for each height."""

    def __init__(self, call: Call, arrays: CompactArrays) -> None:
        self.call, self.arrays = call, arrays
        self.kernel = "chosen at run time"
        self._steps: dict[int, Step] = {}

    def __call__(self) -> None:
        step = self._steps.get(self.arrays.rows)
        if step is None:
            if len(self._steps) == _STEPS_KEPT:
                del self._steps[next(iter(self._steps))]
            self.kernel, step = bind_kernel(replace(self.call, attrs=Attrs(self._concrete(vars(self.call.attrs)))))
            self._steps[self.arrays.rows] = step
        step()

    def _concrete(self, attrs: Mapping[str, Any]) -> dict[str, Any]:
        return {name: self.arrays.concrete(value) if type(value) is tuple else value for name, value in attrs.items()}
