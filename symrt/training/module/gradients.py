"""The gradients of a Module's parameters on one context.

A table's stays compact: the rows that the batch used, and their sums. It is also written to a whole array while someone
wants one, which is while they keep asking for it or keep the array that they were given. That changes no result.
"""

from __future__ import annotations

import weakref
from collections.abc import Mapping
from typing import Any

from symrt.frontend.ndarray import NDArray
from symrt.graph.symbolic import Node
from symrt.graph.training import add_spreads
from symrt.graph.typed import SUM
from symrt.runtime.after_backward import AfterBackward
from symrt.runtime.program import Program, Request
from symrt.storage.buffers import DENSE, ROW_SPARSE, Buffer, Dense, allocate


class Gradients:
    def __init__(self, requests: Mapping[Node, str], parameters: Mapping[Node, NDArray]) -> None:
        self._requests, self._parameters = requests, parameters
        self.stypes: dict[Node, str] = {}  # as the user sees them
        self.fixed: dict[Node, Buffer] = {}  # the arrays of those that are never compact
        self.program: Program | None = None  # that of the latest backward pass, unless they have been set since
        self._tables: dict[Node, Buffer] = {}  # a row_sparse array for each other one. With no `program`, it is there
        self._shown: dict[Node, Buffer] = {}  # the whole arrays that are wanted now
        self._without_program: dict[Node, Buffer] = {}
        self._given: dict[Node, weakref.ref[Any]] = {}  # the memory of each array that has been shown
        self._wrappers: dict[Node, weakref.ref[NDArray]] = {}
        self._was_asked = False
        self._spreads: weakref.WeakKeyDictionary[Program, list[AfterBackward]] = weakref.WeakKeyDictionary()

    def requests(self) -> dict[Node, Request]:
        """For a new program."""
        return {
            node: Request(req, self.fixed.get(node), req == "write" and node not in self.fixed)
            for node, req in self._requests.items()
        }

    def adopt(self, program: Program) -> None:
        """The first program decides which gradients are tables', and their storage types."""
        self._spreads[program] = []
        if self.stypes:
            return
        for node in self._requests:
            if compact := program.compact_gradients.get(node):
                self.stypes[node], self._tables[node] = compact.stype, self._new(node, ROW_SPARSE)
            else:
                self.fixed[node] = program.gradients[node]
                self.stypes[node] = self.fixed[node].stype
        self._show({})

    def _new(self, node: Node, stype: str) -> Buffer:
        like = self._parameters[node]._buffer
        if stype != DENSE:
            return allocate(stype, like.shape, like.dtype, like.device)
        with like.device.current():  # an array that owns its memory, so that every view keeps it alive
            return Dense(like.device.xp.zeros(like.shape, like.dtype), like.device)

    def whole(self) -> Mapping[Node, Buffer]:
        """The arrays to read in place of a program's gradients. It is the same object for as long as they are."""
        if self.program is None:
            return self._without_program
        if self.program.sizes_at_backward is None:  # a backward pass was cut short
            self._clear_tables()
            return self._without_program
        return self._shown

    def note_backward(self, program: Program) -> None:
        self.program = program
        if self._shown:
            if not self._was_asked and any(wrapper() is None for wrapper in self._wrappers.values()):
                self._let_go()
            self._was_asked = False
            self._write(self._shown)

    def _show(self, buffers: dict[Node, Buffer]) -> None:
        self._shown, self._without_program = buffers, self._tables | buffers

    def _let_go(self) -> None:
        """Go on showing only the arrays of which someone still has the memory, perhaps through a view."""
        self._show({})
        for program, spreads in self._spreads.items():
            program.step = None
            spreads.clear()
        kept = {node: held for node, given in self._given.items() if (held := given()) is not None}
        device = next(iter(self._tables.values())).device
        self._show({node: held if isinstance(held, Buffer) else Dense(held, device) for node, held in kept.items()})

    def _write(self, targets: Mapping[Node, Buffer]) -> None:
        """Write some tables' gradients, as backward left them or as they were set."""
        program, sources = self.program, self._tables
        if program is not None:
            sources = program.gradients
            if compact := {node: one for node, one in targets.items() if node in program.compact_gradients}:
                self._spreading(program, compact).run(program, (SUM,))
        for node in targets.keys() & sources.keys():
            with targets[node].device.current():
                targets[node].assign(sources[node])

    def _spreading(self, program: Program, targets: Mapping[Node, Buffer]) -> AfterBackward:
        known = self._spreads[program]
        if found := next((one for one in known if one.whole == targets), None):
            return found
        graph, gradients = program.after_backward({})
        add_spreads(graph, gradients, {node.name: buffer for node, buffer in targets.items()})
        known.append(AfterBackward(graph, whole=targets))
        return known[-1]

    def arrays(self) -> dict[str, NDArray]:
        """Whole arrays, which later backward passes keep up to date and which updates read."""
        self.whole()
        if missing := {node: self._new(node, self.stypes[node]) for node in self._tables if node not in self._shown}:
            self._write(missing)
            self._given |= {n: weakref.ref(one.array if isinstance(one, Dense) else one) for n, one in missing.items()}
            self._show(self._shown | missing)
        self._was_asked = True
        found, arrays = self.fixed | self._shown, {}
        for node in self._requests:
            array = self._wrappers[node]() if node in self._wrappers else None
            arrays[node.name] = NDArray._wrap(found[node]) if array is None else array
            if node in self._tables:
                self._wrappers[node] = weakref.ref(arrays[node.name])
        return arrays

    def sparsest(self) -> dict[str, Buffer]:
        """The gradients in arrays that cost only the batch's rows, unless someone holds a whole one."""
        if self.whole() is self._shown and len(self._shown) < len(self._tables):
            self._write(self._tables)
        found = self.fixed | self._tables | self._shown
        return {node.name: found[node] for node in self._requests}

    def restore(self, buffers: Mapping[str, Buffer]) -> None:
        """Go on from a result of `sparsest`. The gradients that it lacks are zero."""
        self.clear()
        for node, target in (self.fixed | self._without_program).items():
            if node.name in buffers:
                with target.device.current():
                    target.assign(buffers[node.name])

    def clear(self, only_written: bool = False) -> None:
        self._clear_tables()
        for node, buffer in self.fixed.items():
            if not only_written or self._requests[node] == "write":
                with buffer.device.current():
                    buffer.clear()

    def _clear_tables(self) -> None:
        self.program = None
        for buffer in (*self._tables.values(), *self._shown.values()):
            with buffer.device.current():
                buffer.clear()
