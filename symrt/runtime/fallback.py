"""Densifications and other costs of a whole table, and what the user hears about them."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from types import FrameType

from symrt.graph.lines import Line, made_at
from symrt.graph.typed import Graph
from symrt.graph.whole_costs import WholeCost, nbytes
from symrt.ops.core.sizes import estimate
from symrt.storage.buffers import ROW_SPARSE
from symrt.storage.device import Shape
from symrt.storage.errors import MXNetError, MXNetValueError

POLICIES = ("allow", "warn", "error", "strict")
WARN_FROM = 4 * 2**20  # bytes
_LISTED = 5


class FallbackWarning(UserWarning):
    """A step makes a sparse array dense, or costs a whole table, which is large enough for that to matter."""


@dataclass(frozen=True)
class Densification:
    node: str
    backward: bool
    stype: str
    shape: Shape
    nbytes: int
    cause: str
    line: Line | None = field(default=None, compare=False, repr=False)

    def __str__(self) -> str:
        return f"{self.cause}, so a {self.stype} array of shape {self.shape} is made dense: {self.nbytes:,} bytes"


def find_densifications(graph: Graph) -> list[Densification]:
    found = []
    for instruction in graph.instructions:
        if instruction.is_fallback:
            origin, shape = instruction.origin, tuple(map(estimate, instruction.output.shape))
            stype = instruction.inputs[0].stype if instruction.op.name == "cast_storage" else ROW_SPARSE
            cause = f"{origin} has no kernel for this {stype} input"
            size = nbytes(instruction.output)
            found.append(Densification(origin.name, origin.backward, stype, shape, size, cause, origin.line))
    return found


def check_policy(policy: str) -> None:
    if policy not in POLICIES:
        raise MXNetValueError(f"fallback must be one of {', '.join(map(repr, POLICIES))}, not {policy!r:.100}")


def enforce(policy: str, densifications: Sequence[Densification], whole_costs: Sequence[WholeCost] = ()) -> bool:
    """'error' refuses densifications, and 'strict' whole costs too. Returns whether it warned of a large one."""
    check_policy(policy)
    found: list[Densification | WholeCost] = [*densifications, *whole_costs]
    if refused := {"error": densifications, "strict": found}.get(policy):
        raise MXNetError(f"fallback={policy!r}, but {_describe(refused)}")
    if large := [one for one in found if one.nbytes >= WARN_FROM and policy != "allow"]:
        warnings.warn(_describe(large), FallbackWarning, stacklevel=depth_of_caller())
    return bool(large)


def _describe(found: Sequence[Densification | WholeCost]) -> str:
    more, line = len(found) - _LISTED, found[0].line if len(found) == 1 else None
    return "; ".join(map(str, found[:_LISTED])) + (f"; and {more} more" if more > 0 else "") + made_at(line)


def depth_of_caller() -> int:
    """The `stacklevel` of the user's line, which Python then warns about once."""
    frame: FrameType | None = sys._getframe(1)
    depth = 1
    while frame and frame.f_globals.get("__name__", "").startswith("symrt."):
        frame, depth = frame.f_back, depth + 1
    return depth
