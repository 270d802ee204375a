"""A symbol as a Graphviz picture."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from symrt.frontend.binding import by_variable
from symrt.frontend.symbol import Symbol
from symrt.graph.inference import infer_dtypes
from symrt.graph.symbolic import Node
from symrt.storage.buffers import CSR, DENSE, ROW_SPARSE
from symrt.storage.dtypes import as_dtype
from symrt.storage.errors import MXNetError
from symrt.viz.network import Network

# Okabe and Ito's colours, which colour-blind readers can tell apart. The labels say the same in words.
_STORAGE_COLOURS = {DENSE: "#666666", CSR: "#0072B2", ROW_SPARSE: "#009E73"}
_VARIABLE_FILLS = {DENSE: "#FFFFFF", CSR: "#D6EAF8", ROW_SPARSE: "#D5F5E9"}
_FALLBACK_COLOUR = "#D55E00"
_FONT = "Helvetica"


def plot_network(
    symbol: Symbol,
    title: str = "plot",
    save_format: str = "pdf",
    shape: Mapping[str, Any] | None = None,
    dtype: Mapping[str, Any] | None = None,
    node_attrs: Mapping[str, str] | None = None,
    hide_weights: bool = True,
) -> Any:
    """Return a `graphviz.Digraph`, which a notebook displays and whose `render` method writes a file.

    An edge is grey for dense, blue for csr and green for row_sparse data, and dashed where it is made dense.

    Parameters
    ----------
    symbol : the model.
    title, save_format : the name and the format of the file that `render` writes by default.
    shape : the shapes of the inputs, by name. Edges show the shapes that follow.
    dtype : likewise, their dtypes.
    node_attrs : Graphviz attributes for all nodes.
    hide_weights : leave out parameters and auxiliary states, unless they are made dense.
    """
    network = Network(symbol, shape)
    try:
        import graphviz
    except ImportError as error:
        raise MXNetError("plot_network needs the graphviz package: pip install graphviz") from error

    def text(*lines: str) -> str:
        """A label in which nothing that the user wrote is markup."""
        printable = ("".join(c if c.isprintable() else ascii(c)[1:-1] for c in line) for line in lines if line)
        return graphviz.nohtml("\\n".join(graphviz.escape(line.replace("&", "&amp;")) for line in printable))

    given_dtypes = {
        node: as_dtype(value) for node, value in by_variable(network.graph, dict(dtype or {}), "dtype").items()
    }
    dtypes = infer_dtypes(network.graph, given_dtypes) if dtype else {}
    made_dense = {node: network.made_dense(node) for node in network.graph}
    hidden = network.parameters | network.states if hide_weights else set()
    hidden -= {entry.node for entries in made_dense.values() for entry in entries}
    # Names need not be unique, so nodes go by number.
    ids = {node: f"n{number}" for number, node in enumerate(network.graph) if node not in hidden}

    picture = graphviz.Digraph(text(title), filename=f"{title}.gv", format=save_format)
    picture.node_attr.update(fontname=_FONT, fontsize="11", color=_STORAGE_COLOURS[DENSE])
    picture.edge_attr.update(fontname=_FONT, fontsize="10", arrowsize="0.7")
    for node, node_id in ids.items():
        style = _node_style(network, node, bool(made_dense[node])) | dict(node_attrs or {})
        picture.node(node_id, **{"label": text(node.op.name if node.op else "", node.name)} | style)
        for entry in node.inputs:
            if entry.node in hidden:
                continue
            stype, falls_back = network.stypes[entry], entry in made_dense[node]
            storage = f"{stype}, made dense" if falls_back else "" if stype == DENSE else stype
            lines = [network.shape_text(entry), "" if dtypes.get(entry) is None else str(dtypes[entry]), storage]
            picture.edge(
                ids[entry.node],
                node_id,
                text(*(f"  {line} " for line in lines if line)),
                color=_STORAGE_COLOURS[stype],
                fontcolor=_FALLBACK_COLOUR if falls_back else _STORAGE_COLOURS[stype],
                penwidth="1" if stype == DENSE else "2",
                style="dashed" if falls_back else "solid",
            )
    return picture


def _node_style(network: Network, node: Node, falls_back: bool) -> dict[str, str]:
    if node.op is None:
        stype = network.stypes[node.outputs[0]]
        return {
            "shape": "oval",
            "style": "filled",
            "fillcolor": _VARIABLE_FILLS[stype],
            "color": _STORAGE_COLOURS[stype],
        }
    style = {"shape": "box", "style": "rounded,filled", "fillcolor": "#F2F2F2"}
    return style | ({"color": _FALLBACK_COLOUR, "fillcolor": "#FCE5D5", "penwidth": "2"} if falls_back else {})
