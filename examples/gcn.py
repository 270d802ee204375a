"""A two-layer graph convolutional network (Kipf and Welling, 2017) that classifies a graph's nodes."""

import argparse
from collections.abc import Callable
from typing import Any

import common
import graphs
import numpy as np
import scipy.sparse as sp
from graphs import UNLABELLED

import symrt as mx

DROPOUT = 0.5


def network(features: int, classes: int) -> mx.sym.Symbol:
    graph, x = mx.sym.Variable("graph", stype="csr"), mx.sym.Variable("x", stype="csr")
    first = mx.sym.Variable("first_weight", shape=(features, 16))
    second = mx.sym.Variable("second_weight", shape=(16, classes), wd_mult=0)
    x = mx.sym.Dropout(x, p=DROPOUT)  # drops stored entries, and stays CSR
    hidden = mx.sym.Dropout(mx.sym.relu(graph @ (x @ first)), p=DROPOUT)
    scores, label = graph @ (hidden @ second), mx.sym.Variable("label")
    return mx.sym.SoftmaxOutput(scores, label, use_ignore=True, ignore_label=UNLABELLED, normalization="valid")


def normalized_graph(edges: Any) -> Any:
    """D^-1/2 (A + I) D^-1/2, where A holds each edge in both directions."""
    linked = (edges + sp.eye_array(edges.shape[0])).sign()
    scale = sp.diags_array(linked.sum(axis=1) ** -0.5)
    return scale @ linked @ scale


def accuracy(labels: np.ndarray, probabilities: np.ndarray) -> float:
    known = labels != UNLABELLED
    return float(np.mean(probabilities[known].argmax(axis=1) == labels[known]))


def main(options: argparse.Namespace, network: Callable[..., mx.sym.Symbol] = network, patience: int = 0) -> None:
    """With `patience` and validation nodes, it keeps the epoch that does best on those."""
    edges, x, train, test, encoding, validation = graphs.load(options.data)
    stops_early = patience and validation is not None
    size, inputs = len(train), {"graph": normalized_graph(edges), "x": x}
    scores = []
    for run in range(options.runs):
        common.seed(options.seed + run)
        module = common.train(
            network(x.shape[1], len(encoding["classes"])),
            mx.io.NDArrayIter(inputs, {"label": train}, batch_size=size),
            mx.io.NDArrayIter(inputs, {"label": validation if stops_early else test}, batch_size=size),
            lambda: mx.metric.np(accuracy),
            options,
            stopping=mx.callback.EarlyStopping(patience) if stops_early else None,
            initializer=mx.init.Xavier(),
            optimizer="adam",
            optimizer_params={"learning_rate": options.learning_rate, "wd": 5e-4, "rescale_grad": 1},
        )
        common.save(module, options.model, encoding)
        scores.append(accuracy(test, common.predict(options.model, inputs, options.device, batch_size=size)))
    if options.runs > 1:
        print("each run:", " ".join(f"{score:.3f}" for score in scores))
    print(f"test accuracy: {np.mean(scores):.4f}")


def option_parser(about: str | None, epochs: int, learning_rate: float) -> argparse.ArgumentParser:
    parser = common.option_parser(f"{about}\n{graphs.DATA}", "a folder that holds a graph", epochs, learning_rate)
    parser.add_argument("--runs", type=common.count, default=1, help="report the mean over this many seeds")
    return parser


if __name__ == "__main__":
    common.run(main, option_parser(__doc__, epochs=200, learning_rate=0.01))
