"""Learns ratings in time order under raw 62-bit ids, in a table that grows. Each batch is scored before it is learned.

Half way it saves and stops, and a new process resumes. An unbroken run then shows that nothing was lost, and a last
one hashes the ids into a fixed table of the same memory.
"""

import argparse
import hashlib
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import common
import numpy as np
import ratings

import symrt as mx

HEIGHT, BATCH = 2**62, 64


def read(options: argparse.Namespace) -> tuple[np.ndarray, np.ndarray]:
    """A user's and an item's id in each row, and the ratings. Without a column of times, the file's order counts."""
    if options.data:
        table = mx.io.load_csv(options.data)
        user, item, rating = ratings.find_columns(table, options.columns)
        users, items, values = table.text(user), table.text(item), table.numbers(rating)
        times = table.numbers("timestamp", dtype="float64") if "timestamp" in table else np.arange(len(values))
    else:
        frame = common.movielens()
        users, items, values, times = (frame[name].to_numpy() for name in ("userId", "movieId", "rating", "timestamp"))
    if len(values) < 2 * BATCH:
        raise ValueError(f"two batches need {2 * BATCH} ratings, and there are only {len(values)}")
    order = np.argsort(times, kind="stable")
    return np.stack([raw_ids("user", users), raw_ids("item", items)], axis=1)[order], values[order].astype("float32")


def raw_ids(kind: str, names: np.ndarray) -> np.ndarray:
    """Random-looking ids, such as a real log has."""
    distinct, places = np.unique(names, return_inverse=True)
    digests = b"".join(hashlib.blake2b(f"{kind} {name}".encode(), digest_size=8).digest() for name in distinct)
    return (np.frombuffer(digests, "<i8") % HEIGHT)[places]


def network(height: int, factors: int, first_ratings: np.ndarray) -> mx.sym.Symbol:
    """Matrix factorization. A row holds a bias and then the factors, and users and items share the table."""
    table = mx.sym.Variable("table_weight", stype="row_sparse", grow=height == HEIGHT)
    rows = mx.sym.Embedding(mx.sym.Variable("ids", dtype="int64"), table, height, 1 + factors, sparse_grad=True)
    user, item = mx.sym.split(rows[:, :, 1:], 2, axis=1)
    score = (user * item).sum(axis=2) + rows[:, :, :1].sum(axis=1) + mx.sym.Variable("global_bias", shape=(1, 1))
    mean, scale = float(first_ratings.mean()), float(first_ratings.std()) or 1.0
    return mx.sym.LinearRegressionOutput(score * scale + mean, mx.sym.Variable("label"), grad_scale=scale**-2)


def start(options: Any, values: np.ndarray, height: int = HEIGHT, resume: bool = False) -> mx.mod.Module:
    names = {"data_names": ["ids"], "label_names": ["label"], "context": options.device}
    if resume:
        module = mx.mod.Module.load(options.model, 0, load_optimizer_states=True, **names)
    else:
        module = mx.mod.Module(network(height, options.factors, values[:BATCH]), **names)
    module.bind([("ids", (BATCH, 2))], [("label", (BATCH,))], fallback="strict")
    if not resume:
        common.seed(options.seed)
        module.init_params(mx.init.Normal(0.02))
    module.init_optimizer(optimizer="adagrad", optimizer_params={"learning_rate": options.learning_rate})
    return module


def learn(module: mx.mod.Module, ids: np.ndarray, values: np.ndarray) -> np.ndarray:
    """What was predicted for each rating before it was seen."""
    predictions = []
    for first in range(0, len(values), BATCH):
        rows = slice(first, first + BATCH)
        batch = mx.io.DataBatch([mx.nd.array(ids[rows], dtype="int64")], [mx.nd.array(values[rows])])
        module.forward(batch, is_train=False)  # an id that is new reads zeros
        predictions.append(module.get_outputs()[0].asnumpy().ravel())
        module.forward_backward(batch)  # and now it gets a row
        module.update()
    return np.concatenate(predictions)


def second_half(options: Any, ids: np.ndarray, values: np.ndarray) -> np.ndarray:
    module = start(options, values, resume=True)
    predictions = learn(module, ids, values)
    module.save_checkpoint(options.model, 1, save_optimizer_states=True)
    return predictions


def main(options: argparse.Namespace) -> None:
    ids, values = read(options)
    half = len(values) // 2 // BATCH * BATCH

    module = start(options, values)
    before = learn(module, ids[:half], values[:half])
    module.save_checkpoint(options.model, 0, save_optimizer_states=True)
    print(f"stopped after {half:,} of {len(values):,} ratings, with {len(module.get_table('table_weight')):,} rows")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        after = process.submit(second_half, options, ids[half:], values[half:]).result()
    predictions = np.concatenate([before, after])
    if not np.isfinite(predictions).all():
        raise ValueError("training diverged: lower the learning rate")

    unbroken = start(options, values)
    is_same = np.array_equal(learn(unbroken, ids, values), predictions)
    table, saved = unbroken.get_table("table_weight"), mx.model.load_checkpoint(options.model, 1)[1]["table_weight"]
    is_same &= np.array_equal(saved.data.asnumpy(), table.read(table.ids()))
    print(f"ended with {len(table):,} rows in {table.nbytes:,} bytes")
    print(f"the resumed run ends as the unbroken one does, to the bit: {is_same}")

    height = table.nbytes // (2 * 4 * (1 + options.factors))  # a float32 row, and AdaGrad's state for it
    hashed = learn(start(options, values, height), ids % height, values)
    sharing = np.bincount(table.ids() % height)
    print(f"hashed into {height:,} rows, {sharing[sharing > 1].sum() / len(table):.0%} of the ids share a row")
    running_mean = np.concatenate([values[:1], np.cumsum(values, dtype="float64")[:-1] / np.arange(1, len(values))])
    for title, found in [("mean so far", running_mean), ("hashed table", hashed), ("growing table", predictions)]:
        print(f"{title} RMSE: {ratings.rmse(values, found):.4f}")


if __name__ == "__main__":
    common.run(main, ratings.option_parser(__doc__, epochs=None, learning_rate=0.1, plots=False))
