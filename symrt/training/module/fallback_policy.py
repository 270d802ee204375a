"""What a Module does where something sparse is made dense."""

from __future__ import annotations

import math
import warnings

from symrt.runtime.fallback import WARN_FROM, FallbackWarning, depth_of_caller, enforce
from symrt.runtime.program import Program
from symrt.storage.buffers import DENSE, Buffer
from symrt.storage.errors import MXNetError


class FallbackPolicy:
    """`name` is `bind`'s `fallback`. It warns once about the programs, and once about each input."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._has_warned = False
        self._warned_inputs: set[str] = set()

    def check_program(self, program: Program) -> None:
        policy = "allow" if self._has_warned and self.name == "warn" else self.name
        self._has_warned |= enforce(policy, program.densifications, program.whole_costs)

    def check_input(self, name: str, source: Buffer, target: Buffer) -> None:
        """Before a batch's `source` is copied into `target`."""
        if source.stype == DENSE or target.stype != DENSE or name in self._warned_inputs:
            return
        size = math.prod(target.shape) * target.dtype.itemsize
        message = (
            f"the {source.stype} batch for {name!r} is made dense ({size:,} bytes on every step), because its variable "
            f"is: declare it as mx.sym.Variable({name!r}, stype={source.stype!r})"
        )
        if self.name in ("error", "strict"):
            raise MXNetError(message)
        if self.name == "warn" and size >= WARN_FROM:
            warnings.warn(message, FallbackWarning, stacklevel=depth_of_caller())
            self._warned_inputs.add(name)
