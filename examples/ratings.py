"""What the two rating models share: reading ratings, the baseline and the report."""

import argparse
from typing import Any, NamedTuple

import common
import numpy as np

import symrt as mx

USUAL_NAMES = {
    "user": ["user_id", "user", "customer_id", "customer", "uid"],
    "item": ["item_id", "item", "movie_id", "movie", "product_id", "product", "book_id", "isbn"],
    "rating": ["rating", "score", "stars"],
}


class Ratings(NamedTuple):
    users: np.ndarray
    items: np.ndarray
    values: np.ndarray


def option_parser(about: str, epochs: int | None, learning_rate: float, plots: bool = True) -> argparse.ArgumentParser:
    data = "a CSV file of users, items and ratings (MovieLens)"
    parser = common.option_parser(about, data, epochs, learning_rate, plots)
    parser.add_argument("--columns", nargs=3, metavar=("USER", "ITEM", "RATING"), help="names, or positions from 0")
    parser.add_argument("--factors", type=common.count, default=32, help="(%(default)s)")
    return parser


def read(options: argparse.Namespace) -> tuple[Ratings, Ratings]:
    """The training and the test ratings."""
    if options.data:
        table = mx.io.load_csv(options.data)
        user, item, rating = find_columns(table, options.columns)
        columns = [table.text(user), table.text(item), table.numbers(rating, dtype="float64")]
    else:
        frame = common.movielens()
        columns = [frame.userId.to_numpy().astype(str), frame.movieId.to_numpy().astype(str), frame.rating.to_numpy()]
    test = common.every_fifth(len(columns[0]))
    return Ratings(*(column[~test] for column in columns)), Ratings(*(column[test] for column in columns))


def find_columns(table: mx.io.Table, given: list[str] | None) -> list[Any]:
    if given:
        return [common.position(table, column) for column in given]
    if table.names == list(range(len(table.names))):  # no header
        return [0, 1, 2]
    found = [next((name for name in names if name in table), None) for names in USUAL_NAMES.values()]
    if None in found:
        raise ValueError(f"name the user, item and rating columns with --columns; the file has {table.names}")
    return found


def ids_of(ratings: Ratings, encoder: mx.models.Encoder) -> np.ndarray:
    """Two ids for each rating, its user's and its item's, which are rows of one table."""
    return encoder.transform({"user": ratings.users, "item": ratings.items})["ids"]


def rmse(labels: np.ndarray, predictions: np.ndarray) -> float:
    return float(np.sqrt(np.mean((labels - predictions) ** 2)))


def baseline(train: Ratings, test: Ratings, encoder: mx.models.Encoder) -> float:
    """The test RMSE of the mean plus a damped bias for each user and each item."""
    (users, items), mean, bias = ids_of(train, encoder).T, train.values.mean(), np.zeros(encoder.height)
    for ids, others, damping in [(items, users, 10), (users, items, 15)] * 10:
        bias[ids] = (np.bincount(ids, train.values - mean - bias[others]) / (damping + np.bincount(ids)))[ids]
    return rmse(test.values, mean + bias[ids_of(test, encoder)].sum(axis=1))


def prepare(options: argparse.Namespace) -> tuple[Ratings, Ratings, mx.models.Encoder]:
    """Read the ratings and describe them. Return the training ratings, the test ratings and their encoder."""
    train, test = read(options)
    encoder = mx.models.Encoder({"user": "category", "item": "category"}, min_count=1, max_categories=len(train.values))
    encoder.fit({"user": train.users, "item": train.items})
    users, items = (len(np.unique(ids)) for ids in ids_of(train, encoder).T)
    print(f"{len(train.values):,} ratings of {items:,} items by {users:,} users, and {len(test.values):,} to test on")
    print(f"bias-only baseline RMSE: {baseline(train, test, encoder):.4f}")
    return train, test, encoder


def regression(score: mx.sym.Symbol, train: Ratings) -> mx.sym.Symbol:
    """Predict ratings from a score in standard units, so that one learning rate suits any rating scale."""
    mean, scale = float(train.values.mean()), float(train.values.std()) or 1.0
    return mx.sym.LinearRegressionOutput(score * scale + mean, mx.sym.Variable("label"), grad_scale=scale**-2)


def metric() -> mx.metric.EvalMetric:
    return mx.metric.RMSE(name="RMSE")


def report(test: Ratings, predictions: np.ndarray) -> None:
    for user, item, value, predicted in zip(*(column[:3].tolist() for column in test), predictions):
        print(f"user {user!a}, item {item!a}: predicted {predicted:.2f}, rated {value:g}")
    print(f"test RMSE: {rmse(test.values, predictions):.4f}")
