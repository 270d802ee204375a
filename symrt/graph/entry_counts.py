"""The length of the arrays that have a row for each stored entry of a CSR matrix.

A matrix's shape does not say how many entries it stores. All such arrays of one pattern are equally long, so if any has
a known length, as a parameter or an input has, they all have it. Otherwise the length is a symbol, which the program
sets from the matrix on each run. Either way, the kernels check it against the matrix that they are given.
"""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from symrt.graph.symbolic import Entry, Node
from symrt.ops.core.inference import UNKNOWN
from symrt.ops.core.sizes import Dimension, NumberNeeded, dimensions_in, estimate
from symrt.ops.internal.csr import USUAL_ROW
from symrt.storage.buffers import CSR
from symrt.storage.device import Shape
from symrt.storage.errors import MXNetError


def arrays_by_pattern(nodes: Iterable[Node], stypes: Mapping[Entry, str]) -> dict[Entry, list[Entry]]:
    """For the first matrix that has each pattern, the arrays with a row for each of its entries."""
    sources: dict[Entry, Entry] = {}
    arrays: dict[Entry, list[Entry]] = defaultdict(list)
    for node in nodes:
        if node.op is None:
            continue
        rule = node.op.storage_rule(node.attrs, [stypes[entry] for entry in node.inputs], [None] * len(node.inputs))
        if rule and rule.output == CSR and rule.pattern is not None:
            leaders = [node.inputs[rule.pattern]] if isinstance(rule.pattern, int) else node.inputs
            if len(found := {sources.get(entry, entry) for entry in leaders}) == 1:
                sources[Entry(node)] = found.pop()
        if node.op.per_entry:
            named = dict(zip(node.op.input_names(node.attrs), node.inputs), output=Entry(node))
            arrays[sources.get(node.inputs[0], node.inputs[0])] += [named[name] for name in node.op.per_entry]
    return arrays


def shared_with_user(
    nodes: Collection[Node], tensors: Mapping[Entry, Any], heads: Sequence[Entry], symbols: Mapping[Entry, Dimension]
) -> list[Entry]:
    """The matrices whose per-entry arrays may come from the user or go to them, so that their order matters.

    Those that they are computed from count too, since SciPy's sum of unsorted matrices is unsorted.
    """
    if not any(node.op and node.op.per_entry for node in nodes):
        return []
    shown = {symbol for head in heads for size in tensors[head].shape for symbol in dimensions_in(size)}
    arrays = arrays_by_pattern(nodes, {entry: tensor.stype for entry, tensor in tensors.items()})
    matrices = [matrix for matrix in arrays if matrix not in symbols or symbols[matrix] in shown]
    for matrix in matrices:  # The list grows as it is read.
        matrices += [entry for entry in matrix.node.inputs if tensors[entry].stype == CSR and entry not in matrices]
    return matrices


def next_lengths(
    arrays: Mapping[Entry, list[Entry]], shapes: Mapping[Entry, Shape | None], symbols: dict[Entry, Dimension]
) -> dict[Entry, Shape]:
    """Shapes that follow from the lengths that are known or, failing that, from one new symbol."""
    unsettled, found = {}, {}
    for matrix, entries in arrays.items():
        ranked = {entry: shape for entry in entries if (shape := shapes[entry])}
        if waiting := {entry: shape for entry, shape in ranked.items() if shape[0] == UNKNOWN}:
            unsettled[matrix] = waiting
            if lengths := [shape[0] for shape in ranked.values() if shape[0] != UNKNOWN]:
                found.update({entry: (lengths[0], *shape[1:]) for entry, shape in waiting.items()})
    if found or not unsettled:
        return found
    matrix, waiting = next(iter(unsettled.items()))
    height, width = (max(estimate(size), 1) for size in shapes[matrix] or (1, 1))
    symbols[matrix] = symbol = Dimension(f"entries({matrix.node.name})", height * min(width, USUAL_ROW))
    return {entry: (symbol.size, *shape[1:]) for entry, shape in waiting.items()}


def hide(shape: Shape | None, symbols: Iterable[Dimension]) -> Shape | None:
    """`shape`, with the sizes that depend on `symbols` unknown."""
    return shape and tuple([size if set(dimensions_in(size)).isdisjoint(symbols) else UNKNOWN for size in shape])


@contextlib.contextmanager
def explaining_counts() -> Iterator[None]:
    """Nobody can compile again with a number in place of a count of entries, so needing one is the user's error."""
    try:
        yield
    except NumberNeeded as error:
        if any(symbol.conditions is not None for symbol in error.dimensions):
            raise
        cure = "give `num_entries` to the operator that makes an array of that length"
        raise MXNetError(f"{error}, but is known only when the graph runs: {cure}") from None
