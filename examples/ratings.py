"""What the two rating models share: reading ratings, numbering users and items, the baseline and the report."""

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


def option_parser(about: str, epochs: int, learning_rate: float) -> argparse.ArgumentParser:
    parser = common.option_parser(about, "a CSV file of users, items and ratings (MovieLens)", epochs, learning_rate)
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


def learn_encoding(train: Ratings) -> dict[str, Any]:
    """A number for each user and item, from 1: 0 stands for any that is new."""
    users, items = (dict.fromkeys(ids.tolist()) for ids in (train.users, train.items))
    return {
        "users": {user: number for number, user in enumerate(users, 1)},
        "items": {item: number for number, item in enumerate(items, 1)},
        "mean": float(train.values.mean()),
        "scale": float(train.values.std()) or 1.0,
    }


def encode(ratings: Ratings, encoding: dict[str, Any]) -> Ratings:
    users = np.array([encoding["users"].get(user, 0) for user in ratings.users.tolist()])
    items = np.array([encoding["items"].get(item, 0) for item in ratings.items.tolist()])
    return Ratings(users, items, ratings.values)


def rmse(labels: np.ndarray, predictions: np.ndarray) -> float:
    return float(np.sqrt(np.mean((labels - predictions) ** 2)))


def baseline(train: Ratings, test: Ratings, encoding: dict[str, Any]) -> float:
    """The test RMSE of the mean plus a damped bias for each user and each item."""
    (users, items, values), test = encode(train, encoding), encode(test, encoding)
    values, user_bias = values - encoding["mean"], np.zeros(users.max() + 1)
    for _ in range(10):
        item_bias = np.bincount(items, values - user_bias[users]) / (10 + np.bincount(items))
        user_bias = np.bincount(users, values - item_bias[items]) / (15 + np.bincount(users))
    return rmse(test.values, encoding["mean"] + user_bias[test.users] + item_bias[test.items])


def prepare(options: argparse.Namespace) -> tuple[Ratings, Ratings, dict[str, Any]]:
    """Read the ratings and describe them. Return the training ratings, the test ratings and their encoding."""
    train, test = read(options)
    encoding = learn_encoding(train)
    users, items = len(encoding["users"]), len(encoding["items"])
    print(f"{len(train.values):,} ratings of {items:,} items by {users:,} users, and {len(test.values):,} to test on")
    print(f"bias-only baseline RMSE: {baseline(train, test, encoding):.4f}")
    return train, test, encoding


def sizes(encoding: dict[str, Any]) -> tuple[int, int]:
    """How many user numbers and item numbers there are."""
    return len(encoding["users"]) + 1, len(encoding["items"]) + 1


def regression(score: mx.sym.Symbol, encoding: dict[str, Any]) -> mx.sym.Symbol:
    """Predict ratings from a score in standard units, so that one learning rate suits any rating scale."""
    mean, scale = encoding["mean"], encoding["scale"]
    return mx.sym.LinearRegressionOutput(score * scale + mean, mx.sym.Variable("label"), grad_scale=scale**-2)


def metric() -> mx.metric.EvalMetric:
    return mx.metric.RMSE(name="RMSE", average="micro")


def report(test: Ratings, predictions: np.ndarray) -> None:
    for user, item, value, predicted in zip(*(column[:3].tolist() for column in test), predictions):
        print(f"user {user!a}, item {item!a}: predicted {predicted:.2f}, rated {value:g}")
    print(f"test RMSE: {rmse(test.values, predictions):.4f}")
