"""Learns a vector for each user and each item, by a sampled softmax over their cosines."""

from __future__ import annotations

import logging
import math
from typing import Any

import numpy as np
from tqdm import tqdm

import symrt as mx
from symrt.models.errors import BadValue

sym: Any = mx.sym

_LOGGER = logging.getLogger("symrt.models")
_POSITIVES = 16  # of one user. They share the user's scores for the negatives, which are most of a step's cost.
_MOST_USERS, _LEAST_USERS = 512, 16  # in a batch
_STEPS_IN_AN_EPOCH = 32  # A batch of small data shrinks to give this many.
_FIRST_SPREAD = 0.1


class _Tower:
    """The vector of a user or an item: its own row of one table, plus its features' rows of another."""

    def __init__(self, name: str, counts: np.ndarray, features: Any, factors: int, rng: np.random.Generator) -> None:
        self._features, self._own, self._shared = features, f"{name}_weight", f"{name}_features_weight"
        # A row that training never meets starts at 0, so that it adds no noise.
        own = rng.standard_normal((len(counts), factors), np.float32)
        own *= _FIRST_SPREAD * (counts > 0)[:, None]
        self.first_params = {self._own: own}
        if features is not None:
            self.first_params[self._shared] = np.zeros((features.shape[1], factors), np.float32)
        self._tables = {name: sym.Variable(name, shape=table.shape) for name, table in self.first_params.items()}

    def symbol(self, role: str) -> Any:
        own = sym.take(self._tables[self._own], sym.Variable(role, dtype="int64"), sparse_grad=True)
        if self._features is None:
            return own
        return own + sym.dot(sym.Variable(f"{role}_features", stype="csr"), self._tables[self._shared])

    def inputs(self, role: str, rows: np.ndarray) -> dict[str, Any]:
        return {role: rows} | ({} if self._features is None else {f"{role}_features": self._features[rows]})

    def unit_vectors(self, params: dict[str, Any]) -> np.ndarray:
        vectors = params[self._own].asnumpy()
        if self._features is not None:
            vectors += self._features @ params[self._shared].asnumpy()
        lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
        if not np.isfinite(lengths).all():
            raise BadValue("training diverged: lower the learning rate, or raise the temperature")
        return vectors / np.where(lengths > 0, lengths, 1)


def learn_vectors(
    settings: Any, chosen: Any, user_features: Any, item_features: Any, context: mx.Context, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The users' vectors and the items'. Each has the length 1, or is 0 if nothing is known."""
    by_user, by_item = np.diff(chosen.indptr), np.bincount(chosen.indices, minlength=chosen.shape[1])
    users = _Tower("user", by_user, user_features, settings.factors, rng)
    items = _Tower("item", by_item, item_features, settings.factors, rng)
    size = min(max(chosen.nnz // (_POSITIVES * _STEPS_IN_AN_EPOCH), _LEAST_USERS), _MOST_USERS)
    steps = settings.epochs * math.ceil(chosen.nnz / (size * _POSITIVES))
    # An item that nobody has chosen may be new, so it is no negative.
    candidates = np.flatnonzero(by_item)

    def draw_batch() -> dict[str, Any]:
        """Every interaction is equally likely to be among the positives."""
        rows = chosen.indptr.searchsorted(rng.integers(chosen.nnz, size=size, dtype=chosen.indptr.dtype), "right") - 1
        entries = chosen.indptr[rows, None] + rng.integers(by_user[rows, None], size=(size, _POSITIVES))
        negatives = rng.choice(candidates, min(settings.negatives, len(candidates)), replace=False)
        positives = chosen.indices[entries.ravel()].astype(np.int64)
        return users.inputs("users", rows) | items.inputs("positives", positives) | items.inputs("negatives", negatives)

    loss = sym.sampled_softmax_loss(
        users.symbol("users"),
        items.symbol("positives").reshape((-1, _POSITIVES, settings.factors)),
        items.symbol("negatives"),
        temperature=settings.temperature,
        cosine=True,
    )
    sample = draw_batch()
    module = mx.mod.Module(sym.MakeLoss(loss), list(sample), None, _LOGGER, context)
    inputs = [mx.io.DataDesc(name, x.shape, x.dtype) for name, x in sample.items()]
    module.bind(inputs, fallback="error", precision=settings.precision)
    module.set_params(users.first_params | items.first_params, {})
    schedule = mx.lr_scheduler.PolyScheduler(steps, settings.learning_rate, pwr=1)
    rates = {"learning_rate": settings.learning_rate, "lr_scheduler": schedule, "rescale_grad": 1 / size}
    module.init_optimizer(optimizer="adam", optimizer_params=rates)
    bar = tqdm(range(steps), unit=" steps", disable=None if settings.progress is None else not settings.progress)
    batches = (mx.io.DataBatch(list(draw_batch().values())) for _ in bar)
    module.fit(batches, eval_metric=None, num_epoch=1, progress=False)
    params = module.get_params()[0]
    return users.unit_vectors(params), items.unit_vectors(params)
