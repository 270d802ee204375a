"""Logistic regression on a libsvm file with two classes, such as 0 and 1 or -1 and 1.

Without --data it predicts whether a MovieLens rating is 4 or more, from the hashed user, film and year.
"""

import argparse
from typing import Any

import common
import numpy as np
import scipy.sparse

import symrt as mx


def classifier(width: int) -> mx.sym.Symbol:
    x = mx.sym.Variable("data", stype="csr")
    weight = mx.sym.Variable("weight", shape=(width, 1), stype="row_sparse")
    score = x @ weight + mx.sym.Variable("bias", shape=(1,))
    return mx.sym.LogisticRegressionOutput(score, mx.sym.Variable("label"))


def load(path: str) -> tuple[Any, np.ndarray]:
    x, labels = mx.io.load_libsvm(path)
    return x.asscipy(), labels.asnumpy()


def read(options: argparse.Namespace) -> tuple[Any, np.ndarray, np.ndarray]:
    """The features, the labels, and which rows are for the test."""
    if not options.data:
        frame = common.movielens()
        x = mx.io.hash_features(frame[["userId", "movieId", "year"]], 2**18, bits=32)
        return x.asscipy(), frame.rating.to_numpy() >= 4, common.every_fifth(len(frame))
    x, labels = load(options.data)
    if not options.test:
        return x, labels, common.every_fifth(len(labels))
    test_x, test_labels = load(options.test)
    test_x.resize(test_x.shape[0], x.shape[1])  # a feature that training never saw has no weight
    held_out = np.repeat([False, True], [len(labels), len(test_labels)])
    return scipy.sparse.vstack([x, test_x], "csr"), np.concatenate([labels, test_labels]), held_out


def main(options: argparse.Namespace) -> None:
    x, labels, test = read(options)
    labels = common.binary(labels)
    print(f"{(~test).sum():,} rows of {x.shape[1]:,} features, and {test.sum():,} to test on")
    module = common.train(
        classifier(x.shape[1]),
        mx.io.NDArrayIter(x[~test], {"label": labels[~test]}, batch_size=128, shuffle=True),
        mx.io.NDArrayIter(x[test], {"label": labels[test]}, batch_size=128),
        mx.metric.LogLoss,
        options,
        initializer=mx.init.Zero(),
        optimizer="adagrad",
        optimizer_params={"learning_rate": options.learning_rate},
    )
    common.save(module, options.model, {"features": x.shape[1]})
    common.report_binary(labels[test], common.predict(options.model, {"data": x[test]}, options.device))


if __name__ == "__main__":
    parser = common.option_parser(__doc__, "a libsvm file", epochs=10, learning_rate=0.1)
    parser.add_argument("--test", metavar="FILE", help="a libsvm file to test on (every fifth row of --data)")
    common.run(main, parser)
