"""A factorization machine (Rendle, 2010) that predicts ratings: CSR input, row_sparse gradients.

Each row of the input has a 1 for its user and a 1 for its item. Any further features would be further columns.
"""

import argparse

import common
import numpy as np
import ratings

import symrt as mx


def machine(width: int, factors: int) -> mx.sym.Symbol:
    """The sum of w[i] x[i] over all features, and of (v[i] . v[j]) x[i] x[j] over all pairs of them."""
    x = mx.sym.Variable("data", stype="csr")
    w = mx.sym.Variable("w_weight", shape=(width, 1), stype="row_sparse", init=mx.init.Zero())
    v = mx.sym.Variable("v_weight", shape=(width, factors), stype="row_sparse", init=mx.init.Normal(0.02))
    # The square of the sum holds each pair twice, and each feature once with itself.
    pairs = (x @ v) ** 2 - x.square() @ v.square()
    return x @ w + 0.5 * pairs.sum(axis=1, keepdims=True)


def features(rows: ratings.Ratings, encoder: mx.models.Encoder) -> mx.nd.sparse.CSRNDArray:
    ids = ratings.ids_of(rows, encoder)
    parts = np.ones(ids.size, "float32"), ids.ravel(), np.arange(0, ids.size + 1, 2)
    return mx.nd.sparse.csr_matrix(parts, shape=(len(ids), encoder.height))


def main(options: argparse.Namespace) -> None:
    train, test, encoder = ratings.prepare(options)
    module = common.train(
        ratings.regression(machine(encoder.height, options.factors), train),
        mx.io.NDArrayIter(features(train, encoder), {"label": train.values}, batch_size=256, shuffle=True),
        mx.io.NDArrayIter(features(test, encoder), {"label": test.values}, batch_size=256),
        ratings.metric,
        options,
        optimizer="sgd",
        optimizer_params={"learning_rate": options.learning_rate, "wd": 4e-4},
    )
    common.save(module, options.model, encoder)

    inputs = {"data": features(test, common.load_encoder(options.model))}
    ratings.report(test, common.predict(options.model, inputs, options.device).ravel())


if __name__ == "__main__":
    common.run(main, ratings.option_parser(__doc__, epochs=50, learning_rate=2.0))
