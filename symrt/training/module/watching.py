"""`Module.watch`: shows the values inside a step, forward and backward, or stops at the first that is not finite."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from symrt.frontend.ndarray import NDArray
from symrt.frontend.nodes import output_names
from symrt.graph.symbolic import Entry, Node, graph_of
from symrt.ops.core.elastic import snapshot
from symrt.ops.internal.probe import PROBE
from symrt.storage.buffers import Buffer, Csr, Dense, RowSparse
from symrt.storage.errors import MXNetError, MXNetTypeError, MXNetValueError


@dataclass(frozen=True)
class Watched:
    """Forward, a variable or an output of `node`. Backward, the gradient that `node` passes to one of its inputs.

    Parameters
    ----------
    phase
        'forward' or 'backward'.
    node, operator
        The node's name, and its operator or 'variable'.
    name
        Of the output, or of the input whose gradient this is, as `get_internals` lists them.
    value
        A copy.
    rows
        If only some rows of a table are computed, their numbers.
    """

    phase: str
    node: str
    operator: str
    name: str
    value: NDArray
    rows: np.ndarray | None = None

    def __str__(self) -> str:
        node = f"{self.operator} {self.node!r}"
        if self.phase == "backward":
            return f"the gradient that {node} passes to {self.name!r}"
        return f"the {node}" if self.operator == "variable" else f"the output of {node}"


Callback = Callable[[Watched], object]


def stop_unless_finite(seen: Watched) -> None:
    buffer = seen.value._buffer
    values = buffer.device.to_host(buffer.values if isinstance(buffer, Csr | RowSparse) else buffer.dense_array())
    is_bad = ~np.isfinite(values)
    if not is_bad.any():
        return
    first = np.unravel_index(is_bad.argmax(), values.shape)
    stored: NDArray = seen.value
    if stored.stype == "csr":
        row = np.searchsorted(stored.indptr.asnumpy(), first[0], side="right") - 1
    else:
        rows = stored.indices.asnumpy() if stored.stype == "row_sparse" else seen.rows
        row = first[0] if rows is None else rows[first[0]]
    raise MXNetError(
        f"{seen} is the first watched value that is not finite: it has {values[first]} in row {row} "
        f"({is_bad.sum():,} of {values.size:,} values are not finite)"
    )


def _reporter(callback: Callback, phase: str, node: Node, entry: Entry) -> Callable[..., None]:
    facts = phase, node.name, node.op.name if node.op else "variable", output_names([entry])[0]

    def report(buffer: Buffer, numbers: Dense | None = None) -> None:
        if numbers is None:
            callback(Watched(*facts, NDArray._wrap(snapshot(buffer).copy())))
            return
        device = buffer.device
        rows, places = device.xp.unique(numbers.array, return_index=True)
        callback(Watched(*facts, NDArray._wrap(Dense(buffer.dense_array()[places], device)), device.to_host(rows)))

    return report


def with_probes(heads: Sequence[Entry], callback: Callback | None, pattern: str) -> list[Entry]:
    """The same graph, on the same variables, with probes around each node whose name `pattern` matches."""
    if not (callback is None or callable(callback)):
        raise MXNetTypeError(f"watch needs a function or None, not {callback!r:.100}; give a pattern by keyword")
    nodes, rebuilt, probed = graph_of(heads).nodes, dict[Node, Node](), dict[Entry, Entry]()
    try:
        chosen = {node for node in nodes if re.match(pattern, node.name)}
    except (re.error, TypeError) as error:
        raise MXNetValueError(f"the pattern {pattern!r} is not a regular expression: {error}") from None
    if not chosen:
        raise MXNetValueError(f"the pattern {pattern!r} matches the name of no node")

    def probe(source: Entry, phase: str, node: Node, entry: Entry) -> Entry:
        if node not in chosen:
            return source
        attrs = PROBE.parse({"num_args": 1, phase: _reporter(callback or stop_unless_finite, phase, node, entry)})
        return Entry(Node(node.name, PROBE, attrs, (source,)))

    def value_of(entry: Entry) -> Entry:
        if entry not in probed:
            source = Entry(rebuilt.get(entry.node, entry.node), entry.number)
            probed[entry] = probe(source, "forward", entry.node, entry)
        return probed[entry]

    for node in nodes:
        if node.op:
            states = {node.inputs[i] for i in node.op.aux_inputs(node.attrs)}  # backward must find these as variables
            inputs = {entry: probe(value_of(entry), "backward", node, entry) for entry in set(node.inputs) - states}
            rebuilt[node] = dataclasses.replace(node, inputs=tuple(inputs.get(entry, entry) for entry in node.inputs))
    return list(map(value_of, heads))
