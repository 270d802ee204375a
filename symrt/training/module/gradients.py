"""The gradients of a Module's parameters on one context.

A table's stays compact: the rows that the batch used, and their sums. It becomes a whole array only while someone
wants one, which is while they keep asking for it or keep the array that they were given.
"""

from __future__ import annotations

import weakref
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from symrt.frontend.ndarray import NDArray
from symrt.graph.symbolic import Node
from symrt.runtime.program import CompactGradient, Program, Request
from symrt.runtime.updates import Sequel, bind_spreads
from symrt.storage.buffers import DENSE, ROW_SPARSE, Buffer, Dense, allocate


@dataclass(eq=False)
class Source:
    """Where an update finds each gradient. The compact ones are `program`'s."""

    gradients: Mapping[Node, Buffer | CompactGradient]
    program: Program | None = None
    bound: Any = None  # for whoever updates from it


class Gradients:
    def __init__(self, requests: Mapping[Node, str], parameters: Mapping[Node, NDArray]) -> None:
        self._requests, self._parameters = requests, parameters
        self.stypes: dict[Node, str] = {}  # as the user sees them
        self.fixed: dict[Node, Buffer] = {}  # the arrays of those that are never compact
        self._tables: dict[Node, Buffer] = {}  # for each other one, a row_sparse array of our own
        self._shown: dict[Node, Buffer] = {}  # the whole arrays that are wanted now
        self._given: dict[Node, weakref.ref[Any]] = {}
        self._wrappers: dict[Node, weakref.ref[NDArray]] = {}
        self._was_asked = False
        self.program: Program | None = None  # that of the latest backward pass, unless they have been cleared since
        self._bound: dict[Program, dict[str, Any]] = {}  # what has been bound to each program
        self.source = Source({})

    def requests(self) -> dict[Node, Request]:
        """For a new program."""
        return {
            node: Request(req, self.fixed.get(node), req == "write" and node not in self.fixed)
            for node, req in self._requests.items()
        }

    def adopt(self, program: Program) -> None:
        """The first program decides which gradients are tables', and their storage types."""
        for node in self._requests if not self.stypes else ():
            if compact := program.compact_gradients.get(node):
                self.stypes[node], self._tables[node] = compact.stype, self._new(node, ROW_SPARSE)
            else:
                self.fixed[node] = program.gradients[node]
                self.stypes[node] = self.fixed[node].stype
        self.source = self._source()

    def forget(self, program: Program) -> None:
        self._bound.pop(program, None)

    def _new(self, node: Node, stype: str) -> Buffer:
        like = self._parameters[node]._buffer
        if stype != DENSE:
            return allocate(stype, like.shape, like.dtype, like.device)
        with like.device.current():  # an array that owns its memory, so that every view keeps it alive
            return Dense(like.device.xp.zeros(like.shape, like.dtype), like.device)

    def note_backward(self, program: Program | None) -> None:
        """With None, the tables' gradients are zero."""
        if program is self.program and not self._shown:
            return
        self.program = program
        if self._shown and not self._was_asked and not self._are_held():
            self._shown = {}
            self._forget_shown()
            for node, given in self._given.items():
                if (held := given()) is not None:
                    self._shown[node] = held if isinstance(held, Buffer) else Dense(held, self._tables[node].device)
        self._was_asked = False
        self._write(self._shown, "shown")
        self.source = self._source()

    def _are_held(self) -> bool:
        """Whether every array that was handed out is still there. If not, views of some may be."""
        return all(wrapper() is not None for wrapper in self._wrappers.values())

    def _forget_shown(self) -> None:
        self.source = Source({})
        for bound in self._bound.values():
            bound.pop("shown", None)
            bound.pop("source", None)

    def source_of(self, program: Program) -> Source:
        """Where the gradients will be after a program's backward pass."""
        found = program.all_gradients | self._shown
        return Source(found, program if any(isinstance(one, CompactGradient) for one in found.values()) else None)

    def _source(self) -> Source:
        if self.program is None:
            for buffer in self._tables.values():
                buffer.clear()
            return Source(self.fixed | self._tables | self._shown)
        bound = self._bound.setdefault(self.program, {})
        if "source" not in bound:
            bound["source"] = self.source_of(self.program)
        return bound["source"]

    def _write(self, targets: Mapping[Node, Buffer], role: str) -> None:
        program = self.program
        if program is None or program.sizes_at_backward is None:
            for buffer in targets.values():
                with buffer.device.current():
                    buffer.clear()
            return
        bound, compact = self._bound.setdefault(program, {}), program.compact_gradients
        if role not in bound:
            spread = {node: buffer for node, buffer in targets.items() if node in compact}
            bound[role] = bind_spreads(program, spread) if spread else None
        sequel: Sequel | None = bound[role]
        if sequel:
            sequel()
        for node in targets.keys() - compact.keys():
            with program.device.current():
                targets[node].assign(program.gradients[node])

    def arrays(self) -> dict[str, NDArray]:
        """Whole arrays, which later backward passes keep up to date and which updates read."""
        if missing := {node: self._new(node, self.stypes[node]) for node in self._tables if node not in self._shown}:
            self._forget_shown()
            self._write(missing, "shown")
            self._forget_shown()
            self._given |= {n: weakref.ref(one.array if isinstance(one, Dense) else one) for n, one in missing.items()}
            self._shown |= missing
            self.source = self._source()
        self._was_asked = True
        found = self.fixed | self._shown
        arrays = {}
        for node in self._requests:
            array = self._wrappers[node]() if node in self._wrappers else None
            arrays[node.name] = NDArray._wrap(found[node]) if array is None else array
            if node in self._tables:
                self._wrappers[node] = weakref.ref(arrays[node.name])
        return arrays

    def sparsest(self) -> dict[str, Buffer]:
        """The gradients in arrays that cost only the batch's rows, unless someone holds a whole one."""
        if len(self._shown) < len(self._tables):
            self._write(self._tables, "tables")
        found = self.fixed | self._tables | self._shown
        return {node.name: found[node] for node in self._requests}

    def clear(self, only_written: bool = False) -> None:
        self.note_backward(None)
        for node, buffer in self.fixed.items():
            if not only_written or self._requests[node] == "write":
                with buffer.device.current():
                    buffer.clear()
