"""Scores the default NextItemRecommender on each user's last event, among all the items that the user has not seen.

    python -m benchmarks.next_item FILE [--epochs N]

The file has the columns user and item, which hold whole numbers, in time order.
"""

from __future__ import annotations

import argparse
import time

import numpy as np

import symrt as mx
from symrt import models

K = 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file")
    parser.add_argument("--epochs", type=int, help="in place of stopping early")
    args = parser.parse_args()
    table = mx.io.load_csv(args.file)
    users, items = (table.numbers(name, dtype="int64") for name in ("user", "item"))
    last = len(users) - 1 - np.unique(users[::-1], return_index=True)[1]
    model, start = models.NextItemRecommender(epochs=args.epochs, random_state=0), time.perf_counter()
    model.fit({"user": np.delete(users, last), "item": np.delete(items, last)})
    seconds = time.perf_counter() - start
    _, ranks = np.nonzero(model.recommend(users[last], K)[0] == items[last, None])
    hit_rate, ndcg = len(ranks) / len(last), np.sum(1 / np.log2(ranks + 2)) / len(last)
    print(f"HR@{K} {hit_rate:.4f}  NDCG@{K} {ndcg:.4f}  after {model.epochs_} epochs and {seconds:.0f} s")


if __name__ == "__main__":
    main()
