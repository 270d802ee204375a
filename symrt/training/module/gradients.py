"""The gradients of a Module's parameters on one context.

A table's stays compact: the rows that the batch used, and their sums. Once someone has been given its array, which they
may keep and change, every backward pass writes it whole and every update reads that. This changes no result.
"""

from __future__ import annotations

import math
from collections.abc import Mapping

from symrt.frontend.ndarray import NDArray
from symrt.graph.symbolic import Node
from symrt.graph.training import add_spreads
from symrt.graph.typed import SUM
from symrt.graph.whole_costs import DECLARE, WholeCost
from symrt.runtime.after_backward import AfterBackward
from symrt.runtime.fallback import enforce
from symrt.runtime.program import Program, Request
from symrt.storage.buffers import DENSE, ROW_SPARSE, Buffer, allocate


class Gradients:
    def __init__(self, requests: Mapping[Node, str], parameters: Mapping[Node, NDArray], fallback: str) -> None:
        self._requests, self._parameters, self._fallback = requests, parameters, fallback
        self.stypes: dict[Node, str] = {}  # as the user sees them
        self.fixed: dict[Node, Buffer] = {}  # the arrays of those that are never compact
        self.program: Program | None = None  # that of the latest backward pass, unless they have been set since
        self._tables: dict[Node, Buffer] = {}  # a row_sparse array for each other one
        self.shown: dict[Node, Buffer] = {}  # in place of all those, once `arrays` has been called
        self._as_set = self._tables  # where the tables' gradients are while there is no `program`
        self._arrays: dict[str, NDArray] | None = None

    def requests(self) -> dict[Node, Request]:
        """For a new program."""
        return {
            node: Request(req, self.fixed.get(node), req == "write" and node not in self.fixed)
            for node, req in self._requests.items()
        }

    def adopt(self, program: Program) -> None:
        """The first program decides which gradients are tables', and their storage types."""
        if self.stypes:
            return
        for node in self._requests:
            if compact := program.compact_gradients.get(node):
                self.stypes[node], self._tables[node] = compact.stype, self._new(node, ROW_SPARSE)
            else:
                self.fixed[node] = program.gradients[node]
                self.stypes[node] = self.fixed[node].stype

    def _new(self, node: Node, stype: str) -> Buffer:
        like = self._parameters[node]._buffer
        return allocate(stype, like.shape, like.dtype, like.device)

    def whole(self) -> Mapping[Node, Buffer]:
        """The arrays to read in place of a program's gradients. It is the same object for as long as they are."""
        if self.program is not None and self.program.sizes_at_backward is None:  # a backward pass was cut short
            self.clear(only_written=True)
        return self._as_set if self.program is None else self.shown

    def note_backward(self, program: Program) -> None:
        self.program = program
        if self.shown:
            self._write(self.shown)

    def _write(self, targets: Mapping[Node, Buffer]) -> None:
        """Write the tables' gradients, as backward left them or as they were set."""
        program, sources = self.program, self._tables
        if program is not None:
            sources = program.gradients
            if program.spreading is None or program.spreading.whole is not targets:
                graph, gradients = program.after_backward({})
                add_spreads(graph, gradients, {node.name: targets[node] for node in program.compact_gradients})
                program.spreading = AfterBackward(graph, whole=targets)
            program.spreading.pass_for(program, (SUM,)).run()
        for node in targets.keys() & sources.keys():
            with targets[node].device.current():
                targets[node].assign(sources[node])

    def arrays(self) -> dict[str, NDArray]:
        """Whole arrays, which later backward passes keep up to date and which updates read."""
        self.whole()
        if self._arrays is None:
            shown = {node: self._new(node, self.stypes[node]) for node in self._tables}
            self._warn_of_cost(shown)
            self._write(shown)
            found = self.fixed | shown
            self.shown, self._as_set = shown, dict(shown)
            self._arrays = {node.name: NDArray._wrap(found[node]) for node in self._requests}
        return dict(self._arrays)

    def _warn_of_cost(self, shown: Mapping[Node, Buffer]) -> None:
        costs = []
        for node, buffer in shown.items():
            if buffer.stype == DENSE:
                cause = f"the dense gradient of {node.name!r} has been handed out, and is kept up to date from now on"
                cure = f"read it with get_grads(copy=True), or {DECLARE.format(node.name)}"
                size = math.prod(buffer.shape) * buffer.dtype.itemsize
                costs.append(WholeCost(node.name, node.name, size, cause, cure))
        enforce("allow" if self._fallback == "allow" else "warn", (), costs)

    def copies(self) -> dict[str, NDArray]:
        """Whole arrays for the caller alone. Later steps cost what they did."""
        found = self.sparsest()
        return {node.name: NDArray._wrap(found[node.name].copy(self.stypes[node])) for node in self._requests}

    def sparsest(self) -> dict[str, Buffer]:
        """The gradients in arrays that cost only the batch's rows, unless someone holds a whole one."""
        if self._tables and not self.whole():
            self._write(self._tables)
        found = self.fixed | self._tables | self.shown
        return {node.name: found[node] for node in self._requests}

    def restore(self, buffers: Mapping[str, Buffer]) -> None:
        """Go on from a result of `sparsest`. The gradients that it lacks are zero."""
        self.clear()
        for node, target in (self.fixed | self._as_set).items():
            if node.name in buffers:
                with target.device.current():
                    target.assign(buffers[node.name])

    def clear(self, only_written: bool = False) -> None:
        self.program = None
        fixed = [one for node, one in self.fixed.items() if not only_written or self._requests[node] == "write"]
        for buffer in (*self._tables.values(), *self.shown.values(), *fixed):
            with buffer.device.current():
                buffer.clear()
