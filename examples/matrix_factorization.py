"""Matrix factorization with biases (Koren, Bell and Volinsky, 2009): embedding tables with row_sparse gradients."""

import argparse

import common
import ratings

import symrt as mx


def factorization(height: int, factors: int) -> mx.sym.Symbol:
    ids = mx.sym.Variable("ids")  # a user and an item in each row

    def lookup(width: int, name: str) -> mx.sym.Symbol:
        return mx.sym.Embedding(ids, input_dim=height, output_dim=width, sparse_grad=True, name=name)

    user, item = mx.sym.split(lookup(factors, "factors"), 2, axis=1, squeeze_axis=True)
    return (user * item).sum(axis=1, keepdims=True) + lookup(1, "biases").sum(axis=1)


def inputs(rows: ratings.Ratings, encoder: mx.models.Encoder) -> dict[str, mx.nd.NDArray]:
    return {"ids": mx.nd.array(ratings.ids_of(rows, encoder), dtype="int32")}


def main(options: argparse.Namespace) -> None:
    train, test, encoder = ratings.prepare(options)
    module = common.train(
        ratings.regression(factorization(encoder.height, options.factors), train),
        mx.io.NDArrayIter(inputs(train, encoder), {"label": train.values}, batch_size=256, shuffle=True),
        mx.io.NDArrayIter(inputs(test, encoder), {"label": test.values}, batch_size=256),
        ratings.metric,
        options,
        initializer=mx.init.Normal(0.02),
        optimizer="adam",
        optimizer_params={"learning_rate": options.learning_rate, "wd": 4e-4},
    )
    common.save(module, options.model, encoder)

    new_rows = inputs(test, common.load_encoder(options.model))
    ratings.report(test, common.predict(options.model, new_rows, options.device).ravel())


if __name__ == "__main__":
    common.run(main, ratings.option_parser(__doc__, epochs=10, learning_rate=0.002))
