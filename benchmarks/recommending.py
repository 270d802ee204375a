"""Time against recall@20 for `Recommender` and for the implicit library's ALS.

    python -m benchmarks.recommending FOLDER

The folder holds `train.csv` and `test.csv`, perhaps compressed, each with a user's number and an item's in each row.
Every user gets 20 items that are not among their training ones. A small run first loads the compiled kernels.
"""

from __future__ import annotations

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

import symrt as mx
from symrt.models import Recommender

K = 20
Recommend = Callable[[np.ndarray], np.ndarray]


def ours(**settings: Any) -> Callable[[Any], Recommend]:
    def fit(train: Any) -> Recommend:
        model = Recommender(random_state=0, **settings).fit(train)
        return lambda users: model.recommend(users, K)[0]

    return fit


def als(factors: int, regularization: float) -> Callable[[Any], Recommend]:
    def fit(train: Any) -> Recommend:
        from implicit.cpu.als import AlternatingLeastSquares
        from threadpoolctl import threadpool_limits

        with threadpool_limits(1, "blas"):  # as implicit asks, since it has threads of its own
            model = AlternatingLeastSquares(factors, regularization, alpha=40, iterations=15, random_state=0)
            model.fit(train, show_progress=False)
        return lambda users: model.recommend(users, train[users], K)[0]

    return fit


MODELS = {
    "defaults": ours(),
    "small": ours(factors=32, epochs=3),
    "vectors": ours(related=0),
    "related": ours(factors=1, epochs=1, negatives=1, related_weight=1e4),
    "als256": als(256, 100),
    "als64": als(64, 30),
}


def read(folder: Path) -> list[Any]:
    tables = [mx.io.load_csv(next(folder.glob(f"{name}.csv*"))) for name in ("train", "test")]
    pairs = [np.stack([table.numbers(column, dtype="int64") for column in (0, 1)]) for table in tables]
    shape = tuple(np.hstack(pairs).max(axis=1) + 1)
    return [scipy.sparse.csr_matrix((np.ones(part.shape[1], np.float32), part), shape) for part in pairs]


def timed(function: Callable[[Any], Any], argument: Any) -> tuple[Any, str]:
    wall, cpu = time.perf_counter(), time.process_time()
    result = function(argument)
    return result, f"{time.perf_counter() - wall:.1f} s ({time.process_time() - cpu:.1f} s of CPU)"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    options = parser.parse_args()
    train, test = read(options.folder)
    for name in options.models:
        MODELS[name](train[:100, :1000])(np.arange(10))
        recommend, fitting = timed(MODELS[name], train)
        ranking, recommending = timed(recommend, np.arange(train.shape[0]))
        metric = mx.metric.create([mx.metric.RecallAtK(K), mx.metric.NDCGAtK(K)])
        metric.update([test], [ranking])
        scores = ", ".join(f"{title} {value:.4f}" for title, value in metric.get_name_value())
        print(f"{name}: {scores}; fit {fitting}; recommend {recommending}", flush=True)


if __name__ == "__main__":
    main()
