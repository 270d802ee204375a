"""Matrix factorization with biases (Koren, Bell and Volinsky, 2009): embedding tables with row_sparse gradients."""

import argparse
from typing import Any

import common
import ratings

import symrt as mx


def factorization(users: int, items: int, factors: int) -> mx.sym.Symbol:
    user, item = mx.sym.Variable("user"), mx.sym.Variable("item")

    def lookup(ids: mx.sym.Symbol, rows: int, width: int, name: str) -> mx.sym.Symbol:
        return mx.sym.Embedding(ids, input_dim=rows, output_dim=width, sparse_grad=True, name=name)

    match = lookup(user, users, factors, "user_factors") * lookup(item, items, factors, "item_factors")
    biases = lookup(user, users, 1, "user_bias") + lookup(item, items, 1, "item_bias")
    return mx.sym.sum(match, axis=1, keepdims=True) + biases


def inputs(rows: ratings.Ratings, encoding: dict[str, Any]) -> dict[str, mx.nd.NDArray]:
    users, items, _ = ratings.encode(rows, encoding)
    return {"user": mx.nd.array(users, dtype="int32"), "item": mx.nd.array(items, dtype="int32")}


def main(options: argparse.Namespace) -> None:
    train, test, encoding = ratings.prepare(options)
    module = common.train(
        ratings.regression(factorization(*ratings.sizes(encoding), options.factors), encoding),
        mx.io.NDArrayIter(inputs(train, encoding), {"label": train.values}, batch_size=256, shuffle=True),
        mx.io.NDArrayIter(inputs(test, encoding), {"label": test.values}, batch_size=256),
        ratings.metric,
        options,
        initializer=mx.init.Normal(0.02),
        optimizer="adam",
        optimizer_params={"learning_rate": options.learning_rate, "wd": 4e-4},
    )
    common.save(module, options.model, encoding)

    new_rows = inputs(test, common.load_encoding(options.model))
    ratings.report(test, common.predict(options.model, new_rows, options.device).ravel())


if __name__ == "__main__":
    common.run(main, ratings.option_parser(__doc__, epochs=10, learning_rate=0.002))
