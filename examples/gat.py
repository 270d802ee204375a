"""A two-layer graph attention network (Velickovic and others, 2018) that classifies a graph's nodes."""

import functools

import common
import gcn
from graphs import UNLABELLED

import symrt as mx

DROPOUT = 0.6
HEADS, WIDTH = 8, 8


def attend(graph: mx.sym.Symbol, x: mx.sym.Symbol, name: str, inputs: int, heads: int, width: int) -> mx.sym.Symbol:
    """In each head, a node gets a weighted mean of its neighbours' rows. Only the graph's pattern is read."""
    weight = mx.sym.Variable(f"{name}_weight", shape=(inputs, heads * width))
    rows = (mx.sym.Dropout(x, p=DROPOUT) @ weight).reshape(-1, heads, width)

    def score(role: str) -> mx.sym.Symbol:
        vectors = mx.sym.Variable(f"{name}_{role}_weight", shape=(heads, width))
        return (rows * vectors).sum(axis=2)

    scores = mx.sym.sparse.at_rows(graph, score("own")) + mx.sym.sparse.at_columns(graph, score("their"))
    attention = mx.sym.sparse.edge_softmax(graph, mx.sym.LeakyReLU(scores, slope=0.2))  # (edges, heads)
    means = mx.sym.sparse.spmm(graph, mx.sym.Dropout(attention, p=DROPOUT), mx.sym.Dropout(rows, p=DROPOUT))
    return means.flatten() + mx.sym.Variable(f"{name}_bias", shape=(heads * width,))


def network(features: int, classes: int) -> mx.sym.Symbol:
    graph, x = mx.sym.Variable("graph", stype="csr"), mx.sym.Variable("x", stype="csr")
    hidden = mx.sym.LeakyReLU(attend(graph, x, "first", features, HEADS, WIDTH), act_type="elu", slope=1)
    scores, label = attend(graph, hidden, "second", HEADS * WIDTH, 1, classes), mx.sym.Variable("label")
    return mx.sym.SoftmaxOutput(scores, label, use_ignore=True, ignore_label=UNLABELLED, normalization="valid")


if __name__ == "__main__":
    # The data, the training and the report are those of the convolutional network.
    main = functools.partial(gcn.main, network=network, patience=100)
    common.run(main, gcn.option_parser(__doc__, 500, learning_rate=0.005))
