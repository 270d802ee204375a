"""A two-layer graph convolutional network (Kipf and Welling, 2017) that classifies a graph's nodes.

--data is a folder of these files, with any extension. A node is any whole number.
  net          an edge on each line: two nodes
  label        a node and its class on each line; not every node needs one
  feature      optional, in libsvm format, with the node in place of the label
  train, test  optional, a node on each line; without them every fifth labelled node is for the test
Without --data it sorts the members of Zachary's karate club into its two factions.
"""

import argparse
from pathlib import Path
from typing import Any

import common
import networkx as nx
import numpy as np
import scipy.sparse as sp

import symrt as mx

UNLABELLED = -1
DROPOUT = 0.5


def network(features: int, classes: int) -> mx.sym.Symbol:
    graph, x = mx.sym.Variable("graph", stype="csr"), mx.sym.Variable("x", stype="csr")
    first = mx.sym.Variable("first_weight", shape=(features, 16))
    second = mx.sym.Variable("second_weight", shape=(16, classes), wd_mult=0)
    hidden = mx.sym.Dropout(mx.sym.relu(mx.sym.dot(graph, mx.sym.dot(x, first))), p=DROPOUT)
    scores, label = mx.sym.dot(graph, mx.sym.dot(hidden, second)), mx.sym.Variable("label")
    return mx.sym.SoftmaxOutput(scores, label, use_ignore=True, ignore_label=UNLABELLED, normalization="valid")


class WithDropout(mx.io.NDArrayIter):
    """Drops stored features anew for each batch. The Dropout operator would make them dense."""

    def next(self) -> mx.io.DataBatch:
        batch = super().next()
        graph, x = batch.data[0], batch.data[1].asscipy()
        x.data *= (np.random.rand(x.nnz) >= DROPOUT) / (1 - DROPOUT)
        return mx.io.DataBatch([graph, mx.nd.sparse.csr_matrix(x)], batch.label, batch.pad)


def read(folder: Path | None) -> tuple[Any, Any, np.ndarray, np.ndarray, list[np.ndarray]]:
    """The edges, the features or None, the labelled nodes, their classes, and the training and test nodes if given."""
    if folder is None:
        club = nx.karate_club_graph()
        return np.array(club.edges), None, np.array(club), np.array([club.nodes[n]["club"] for n in club]), []
    files = {path.name.partition(".")[0]: path for path in sorted(folder.iterdir())}
    if not {"net", "label"} <= files.keys():
        raise ValueError(f"{folder} must hold files called net and label; see --help")
    if ("train" in files) != ("test" in files):
        raise ValueError(f"{folder} must hold both of train and test, or neither")

    def nodes(table: mx.io.Table, column: int = 0) -> np.ndarray:
        return table.numbers(column, dtype="int64")

    net, label = mx.io.load_csv(files["net"]), mx.io.load_csv(files["label"])
    split = [nodes(mx.io.load_csv(files[name])) for name in ("train", "test") if name in files]
    features = mx.io.load_libsvm(files["feature"], dtype="float64") if "feature" in files else None
    return np.stack([nodes(net), nodes(net, 1)], axis=1), features, nodes(label), label.text(1), split


def normalized_graph(edges: np.ndarray, size: int) -> Any:
    """D^-1/2 (A + I) D^-1/2, where A holds each edge in both directions."""
    given = sp.csr_array((np.ones(len(edges)), edges.T), shape=(size, size))
    linked = (given + given.T + sp.eye_array(size)).sign()
    scale = sp.diags_array(linked.sum(axis=1) ** -0.5)
    return scale @ linked @ scale


def normalized_features(features: Any, nodes: np.ndarray) -> Any:
    """A row for each node, scaled to sum to 1. With no features, each node is its own."""
    if features is None:
        return sp.eye_array(len(nodes))
    x, rows = sp.coo_array(features[0].asscipy()), nodes.searchsorted(features[1].asnumpy())
    x = sp.csr_array((x.data, (rows[x.row], x.col)), shape=(len(nodes), x.shape[1]))
    return sp.diags_array(1 / np.maximum(abs(x).sum(axis=1), 1e-12)) @ x


def accuracy(labels: np.ndarray, probabilities: np.ndarray) -> float:
    known = labels != UNLABELLED
    return float(np.mean(probabilities[known].argmax(axis=1) == labels[known]))


def main(options: argparse.Namespace) -> None:
    edges, features, labelled, names, split = read(options.data)
    described = features[1].asnumpy().astype(int) if features else labelled
    nodes = np.unique(np.concatenate([edges.ravel(), labelled, described]))
    size, rows = len(nodes), nodes.searchsorted(labelled)
    inputs = {"graph": normalized_graph(nodes.searchsorted(edges), size), "x": normalized_features(features, nodes)}
    classes, numbers = np.unique(names, return_inverse=True)
    is_test = np.isin(labelled, split[1]) if split else common.every_fifth(len(labelled))
    is_train = np.isin(labelled, split[0]) if split else ~is_test
    if not (is_train.any() and is_test.any()):
        raise ValueError("some training nodes and some test nodes must have labels")
    train, test = np.full((2, size), UNLABELLED)
    train[rows[is_train]], test[rows[is_test]] = numbers[is_train], numbers[is_test]
    print(f"{size:,} nodes in {len(classes)} classes: {is_train.sum():,} to train on and {is_test.sum():,} to test on")

    scores = []
    for run in range(options.runs):
        common.seed(options.seed + run)
        module = common.train(
            network(inputs["x"].shape[1], len(classes)),
            WithDropout(inputs, {"label": train}, batch_size=size),
            mx.io.NDArrayIter(inputs, {"label": test}, batch_size=size),
            lambda: mx.metric.np(accuracy),
            options,
            initializer=mx.init.Xavier(),
            optimizer="adam",
            optimizer_params={"learning_rate": options.learning_rate, "wd": 5e-4, "rescale_grad": 1},
        )
        common.save(module, options.model, {"nodes": nodes.tolist(), "classes": classes.tolist()})
        scores.append(accuracy(test, common.predict(options.model, inputs, options.device, batch_size=size)))
    if options.runs > 1:
        print("each run:", " ".join(f"{score:.3f}" for score in scores))
    print(f"test accuracy: {np.mean(scores):.4f}")


if __name__ == "__main__":
    parser = common.option_parser(__doc__, "a folder that holds a graph", epochs=200, learning_rate=0.01)
    parser.add_argument("--runs", type=common.count, default=1, help="report the mean over this many seeds")
    common.run(main, parser)
