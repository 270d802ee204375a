"""The accuracy and the time of `Recommender`, beside EASE (Steck, 2019) and the implicit library's ALS.

    python -m benchmarks.recommending FOLDER
    python -m benchmarks.recommending RATINGS

A folder holds `train.csv` and `test.csv`, perhaps compressed, each with a user's number and an item's in each row.
Every user gets 20 items that are not among their training ones. A small run first loads the compiled kernels.

A file has a user and an item in its first two columns, and each row counts as a choice. A fifth of the users are new,
and no model is fitted on them. A fifth of everybody's choices are the test, and the others are their history. The
scores are means over several such splits. EASE's ridge is chosen anew in each, on a fifth of the training choices.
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
RIDGES = (30, 60, 125, 250, 500, 1000, 2000, 4000)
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
    "fixed": ours(related_weight=2),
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


def score_folder(folder: Path, names: list[str]) -> None:
    train, test = read(folder)
    for name in names:
        MODELS[name](train[:100, :1000])(np.arange(10))
        recommend, fitting = timed(MODELS[name], train)
        ranking, recommending = timed(recommend, np.arange(train.shape[0]))
        metric = mx.metric.create([mx.metric.RecallAtK(K), mx.metric.NDCGAtK(K)])
        metric.update([test], [ranking])
        scores = ", ".join(f"{title} {value:.4f}" for title, value in metric.get_name_value())
        print(f"{name}: {scores}; fit {fitting}; recommend {recommending}", flush=True)


def ease(train: Any, ridge: float, histories: Any) -> np.ndarray:
    """The ten best unseen items for each history.

    EASE's weights are `I - P / diag(P)`, where `P` inverts `X'X + ridge I`. By Woodbury's identity, `ridge P` is
    `I - X'A`, where `A` solves `(XX' + ridge I) A = X`. That is exact, and quick for few users.
    """
    solved = np.linalg.solve((train @ train.T).toarray() + ridge * np.eye(train.shape[0]), train.toarray())
    seen = histories.toarray()
    scores = seen - (seen - (histories @ train.T) @ solved) / (1 - train.multiply(solved).sum(axis=0))
    return np.argsort(np.where(seen > 0, np.inf, -scores), axis=1)[:, :10]


def ndcg(test: Any, ranking: np.ndarray) -> float:
    metric = mx.metric.NDCGAtK(10)
    metric.update([test], [ranking])
    return metric.get()[1]


def split(chosen: Any, rng: np.random.Generator) -> tuple[Any, Any]:
    """Four fifths of the entries, and the others."""
    held = chosen.copy()
    held.data *= rng.random(chosen.nnz) < 0.2
    held.eliminate_zeros()
    return chosen - held, held


def score_split(chosen: Any, seed: int) -> dict[str, list[float]]:
    """By model, the NDCG@10 of known users and of new ones. Users who have no history are not scored."""
    rng = np.random.default_rng(seed)
    histories, tests = split(chosen, rng)
    users = rng.permutation(np.flatnonzero(histories.sum(axis=1)))
    new, known = np.split(users, [len(users) // 5])
    train = histories[known]
    fitting, validation = split(train, rng)
    ridge = max(RIDGES, key=lambda ridge: ndcg(validation, ease(fitting, ridge, fitting)))
    scores = {"EASE": [ndcg(tests[rows], ease(train, ridge, histories[rows])) for rows in (known, new)]}
    lists = np.split(histories[new].indices, histories[new].indptr[1:-1])
    for name, weight in ("defaults", None), ("fixed", 2):
        model = Recommender(related_weight=weight, random_state=seed).fit(train)
        rankings = model.recommend(model.users_)[0], model.recommend_for(lists)[0]
        scores[name] = [ndcg(tests[rows], ranking) for rows, ranking in zip((known, new), rankings)]
    return scores


def score_file(path: Path, seeds: list[int]) -> None:
    table = mx.io.load_csv(path)
    users, items = (np.unique(table.text(column), return_inverse=True)[1] for column in (0, 1))
    chosen = scipy.sparse.csr_array((np.ones(len(users)), (users, items))).sign()
    splits = [score_split(chosen, seed) for seed in seeds]
    means = {name: np.mean([scores[name] for scores in splits], axis=0) for name in splits[0]}
    for name, (known, new) in means.items():
        shares = means[name] / means["EASE"]
        print(f"{name}: ndcg@10 of known users {known:.4f} ({shares[0]:.1%}), of new ones {new:.4f} ({shares[1]:.1%})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS), help="for a folder")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2], help="of a file's splits")
    options = parser.parse_args()
    if options.data.is_dir():
        score_folder(options.data, options.models)
    else:
        score_file(options.data, options.seeds)


if __name__ == "__main__":
    main()
