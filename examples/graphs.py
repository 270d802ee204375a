"""What the graph examples share: reading a folder that holds a graph."""

from pathlib import Path
from typing import Any, NamedTuple

import common
import networkx as nx
import numpy as np
import scipy.sparse as sp

import symrt as mx

DATA = """
--data is a folder of these files, with any extension. A node is any whole number.
  net          an edge on each line: two nodes
  label        a node and its class on each line; not every node needs one
  feature      optional, in libsvm format, with the node in place of the label
  train, test  optional, a node on each line; without them every fifth labelled node is for the test
  dev          optional, beside those two: the nodes for validation, on which gat.py stops early
Without --data it sorts the members of Zachary's karate club into its two factions.
"""
UNLABELLED = -1


class Graph(NamedTuple):
    edges: Any  # a sparse matrix that has a 1 for each edge, in both directions
    features: Any
    train: np.ndarray  # each node's class, or UNLABELLED if it is not to be trained on
    test: np.ndarray
    encoding: dict[str, list[Any]]  # the nodes and the classes as the files name them
    validation: np.ndarray | None


def read(folder: Path | None) -> tuple[Any, Any, np.ndarray, np.ndarray, list[np.ndarray]]:
    """The edges, the features or None, the labelled nodes, their classes, and the nodes of each given split."""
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
    split = [nodes(mx.io.load_csv(files[name])) for name in ("train", "test", "dev") if {"train", name} <= set(files)]
    features = mx.io.load_libsvm(files["feature"], dtype="float64") if "feature" in files else None
    return np.stack([nodes(net), nodes(net, 1)], axis=1), features, nodes(label), label.text(1), split


def normalized_features(features: Any, nodes: np.ndarray) -> Any:
    """A row for each node, scaled to sum to 1. With no features, each node is its own."""
    if features is None:
        return sp.eye_array(len(nodes))
    x, rows = sp.coo_array(features[0].asscipy()), nodes.searchsorted(features[1].asnumpy())
    x = sp.coo_array((x.data, (rows[x.row], x.col)), shape=(len(nodes), x.shape[1])).tocsr()
    return sp.diags_array(1 / np.maximum(abs(x).sum(axis=1), 1e-12)) @ x


def load(folder: Path | None) -> Graph:
    edges, features, labelled, names, split = read(folder)
    described = features[1].asnumpy().astype(int) if features else labelled
    nodes = np.unique(np.concatenate([edges.ravel(), labelled, described]))
    size, rows = len(nodes), nodes.searchsorted(labelled)
    given = sp.coo_array((np.ones(len(edges)), nodes.searchsorted(edges).T), shape=(size, size)).tocsr()
    classes, numbers = np.unique(names, return_inverse=True)
    is_test = np.isin(labelled, split[1]) if split else common.every_fifth(len(labelled))
    is_train = np.isin(labelled, split[0]) if split else ~is_test
    if not (is_train.any() and is_test.any()):
        raise ValueError("some training nodes and some test nodes must have labels")
    is_dev = np.isin(labelled, split[2:])
    train, test, dev = np.full((3, size), UNLABELLED)
    dev[rows[is_dev]] = numbers[is_dev]
    train[rows[is_train]], test[rows[is_test]] = numbers[is_train], numbers[is_test]
    print(f"{size:,} nodes in {len(classes)} classes: {is_train.sum():,} to train on and {is_test.sum():,} to test on")
    encoding = {"nodes": nodes.tolist(), "classes": classes.tolist()}
    x = normalized_features(features, nodes)
    return Graph((given + given.T).sign(), x, train, test, encoding, dev if is_dev.any() else None)
