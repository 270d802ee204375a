"""A symbol as a table."""

from __future__ import annotations

import itertools
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from symrt.frontend.symbol import Symbol
from symrt.graph.symbolic import Entry, Node
from symrt.storage.buffers import DENSE
from symrt.storage.errors import MXNetValueError
from symrt.viz.network import Network


def print_summary(
    symbol: Symbol,
    shape: Mapping[str, Any] | None = None,
    line_length: int = 120,
    positions: Sequence[float] = (0.44, 0.64, 0.74, 1.0),
) -> None:
    """Print each input and operator with its shape, storage type, parameter count and sources, then the fallbacks.

    A parameter is counted at its first use.

    Parameters
    ----------
    symbol : the model.
    shape : the shapes of its inputs, by name.
    line_length : the table's width, in characters.
    positions : where the four columns end, as fractions of `line_length` or in characters.
    """
    if len(positions) != 4:
        raise MXNetValueError(f"positions must give the ends of 4 columns, not {len(positions)}")
    ends = [int(end * line_length if positions[-1] <= 1 else end) for end in positions]
    widths = [max(end - start, 2) for start, end in zip([0, *ends], ends)]
    network = Network(symbol, shape)
    lines = ["_" * line_length, *_wrapped(["Layer (type)", "Output Shape", "Param #", "Previous Layer"], widths)]
    lines.append("=" * line_length)
    uncounted, fallbacks = set(network.parameters), []
    for node in network.graph:
        if node in network.parameters or node in network.states:
            continue
        sources = list(dict.fromkeys(entry.node for entry in node.inputs))
        count = _count(network, [source for source in sources if source in uncounted])
        uncounted.difference_update(sources)
        title = f"{node.name} ({node.op.name if node.op else 'input'})"
        lines += _wrapped([title, _outputs(network, node), count, ", ".join(s.name for s in sources)], widths)
        fallbacks += [
            f"Dense fallback: {node.name} makes {_described(network, entry)} {entry.node.name} dense"
            for entry in sorted(network.made_dense(node), key=node.inputs.index)
        ]
    lines += ["=" * line_length, f"Total params: {_count(network, list(network.parameters))}", *fallbacks]
    print("\n".join([*lines, "_" * line_length]))


def _count(network: Network, parameters: list[Node]) -> str:
    sizes = [network.size(node) for node in parameters]
    return "?" if None in sizes else str(sum(filter(None, sizes)))


def _described(network: Network, entry: Entry) -> str:
    stype = network.stypes[entry]
    return f"{network.shape_text(entry)} {'' if stype == DENSE else stype}".strip()


def _outputs(network: Network, node: Node) -> str:
    visible = node.outputs[: node.op.visible_outputs(node.attrs) if node.op else 1]
    return ", ".join(dict.fromkeys(_described(network, entry) or "?" for entry in visible))


def _wrapped(cells: list[str], widths: list[int]) -> Iterator[str]:
    columns = [textwrap.wrap(cell, width - 1) for cell, width in zip(cells, widths)]
    for row in itertools.zip_longest(*columns, fillvalue=""):
        yield "".join(map(str.ljust, row, widths)).rstrip()
