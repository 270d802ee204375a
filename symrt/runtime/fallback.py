"""Densifications: what they cost, and what the user hears about them."""

from __future__ import annotations

import math
import sys
import warnings
from dataclasses import dataclass
from types import FrameType

from symrt.graph.typed import Graph
from symrt.storage.device import Shape
from symrt.storage.errors import MXNetError, MXNetValueError

POLICIES = ("allow", "warn", "error")
WARN_FROM = 4 * 2**20  # bytes
_LISTED = 5


class FallbackWarning(UserWarning):
    """A sparse array is made dense, and is large enough for that to matter."""


@dataclass(frozen=True)
class Densification:
    node: str
    backward: bool
    stype: str
    shape: Shape
    nbytes: int
    cause: str

    def __str__(self) -> str:
        return f"{self.cause}, so a {self.stype} array of shape {self.shape} is made dense: {self.nbytes:,} bytes"


def find_densifications(graph: Graph) -> list[Densification]:
    found = []
    for instruction in graph.instructions:
        if instruction.is_fallback:
            origin, source = instruction.origin, instruction.inputs[0]
            nbytes = math.prod(source.shape) * source.dtype.itemsize
            cause = f"{origin} has no kernel for this {source.stype} input"
            found.append(Densification(origin.name, origin.backward, source.stype, source.shape, nbytes, cause))
    return found


def enforce(policy: str, densifications: list[Densification]) -> None:
    if policy not in POLICIES:
        raise MXNetValueError(f"fallback must be one of {', '.join(map(repr, POLICIES))}, not {policy!r}")
    if policy == "error" and densifications:
        raise MXNetError(f"fallback='error', but {_describe(densifications)}")
    if policy == "warn" and (large := [found for found in densifications if found.nbytes >= WARN_FROM]):
        warnings.warn(_describe(large), FallbackWarning, stacklevel=depth_of_caller())


def _describe(densifications: list[Densification]) -> str:
    more = len(densifications) - _LISTED
    return "; ".join(map(str, densifications[:_LISTED])) + (f"; and {more} more" if more > 0 else "")


def depth_of_caller() -> int:
    """The `stacklevel` of the user's line, which Python then warns about once."""
    frame: FrameType | None = sys._getframe(1)
    depth = 1
    while frame and frame.f_globals.get("__name__", "").startswith("symrt."):
        frame, depth = frame.f_back, depth + 1
    return depth
