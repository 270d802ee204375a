"""Learns a vector for each user and each item, by a sampled softmax over their cosines."""

from __future__ import annotations

import logging
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from tqdm import tqdm

import symrt as mx
from symrt.models.devices import context_of
from symrt.models.errors import BadValue

sym: Any = mx.sym

_LOGGER = logging.getLogger("symrt.models")
_POSITIVES = 16  # of one user. They share the user's scores for the negatives, which are most of a step's cost.
_MOST_USERS, _LEAST_USERS = 512, 16  # in a batch
_STEPS_IN_AN_EPOCH = 32  # A batch of small data shrinks to give this many.
_FIRST_SPREAD = 0.1
# A cosine ignores a row's length, so the longer a row is, the less a step turns it.
_TRAINED_SPREAD, _FIXED_SPREAD = 1.0, 1000.0
_NEW_CHOICE_WEIGHT = 2  # against an old one, since an update's batches are half old choices


class Vectors(NamedTuple):
    """Those of the users or of the items."""

    units: np.ndarray  # Each has the length 1, or is 0 if nothing is known.
    of_features: np.ndarray | None  # a row for each column of the features


class _Tower:
    """The vector of a user or an item: its own row of one table, plus its features' rows of another."""

    def __init__(self, name: str, own: np.ndarray, features: Any = None) -> None:
        self._features, self._own, self._shared = features, f"{name}_weight", f"{name}_features_weight"
        self.first_params = {self._own: own}
        if features is not None:
            self.first_params[self._shared] = np.zeros((features.shape[1], own.shape[1]), np.float32)
        self._tables = {name: sym.Variable(name, shape=table.shape) for name, table in self.first_params.items()}
        self.width = own.shape[1]

    def symbol(self, role: str) -> Any:
        own = sym.take(self._tables[self._own], sym.Variable(role, dtype="int64"), sparse_grad=True)
        if self._features is None:
            return own
        return own + sym.dot(sym.Variable(f"{role}_features", stype="csr"), self._tables[self._shared])

    def inputs(self, role: str, rows: np.ndarray) -> dict[str, Any]:
        return {role: rows} | ({} if self._features is None else {f"{role}_features": self._features[rows]})

    def vectors(self, params: dict[str, Any]) -> Vectors:
        vectors, shared = params[self._own].asnumpy(), None
        if self._features is not None:
            shared = params[self._shared].asnumpy()
            vectors += self._features @ shared
        if not np.isfinite(np.linalg.norm(vectors, axis=1)).all():
            raise BadValue("training diverged: lower the learning rate, or raise the temperature")
        return Vectors(unit_rows(vectors), shared)


def unit_rows(vectors: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return (vectors / np.where(lengths > 0, lengths, 1)).astype(np.float32, copy=False)


def learn_vectors(
    settings: Any, chosen: Any, user_features: Any, item_features: Any, rng: np.random.Generator
) -> list[Vectors]:
    """The users' vectors and the items', from a CSR matrix of weights."""
    towers = []
    for name, axis, features in ("user", 1, user_features), ("item", 0, item_features):
        totals = chosen.sum(axis=axis)
        # A row that training never meets starts at 0, so that it adds no noise.
        own = rng.standard_normal((len(totals), settings.factors), np.float32)
        own *= _FIRST_SPREAD * (totals > 0)[:, None]
        towers.append(_Tower(name, own, features))
    # An item that nobody has chosen may be new, so it is no negative.
    return _train(settings, towers[0], towers[1], chosen, chosen.nnz, np.flatnonzero(chosen.sum(axis=0)), rng)


def update_vectors(
    settings: Any, users: np.ndarray, items: np.ndarray, chosen: Any, new: Any, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Unit vectors after the `new` choices, which are among `chosen`. Only those that the new ones name change.

    Training on a few users would pull an item far from all its others. So a vector goes only a part of the way to where
    it was trained: the new choices' share of all its choices.
    """
    if not new.nnz:
        return users, items
    towers, shares = [], []
    for name, vectors, others, every, fresh in (
        ("user", users, items, chosen, new),
        ("item", items, users, chosen.T, new.T),
    ):
        added, totals = fresh.sum(axis=1), every.sum(axis=1)
        own = vectors.copy()
        (blank,) = np.nonzero((added > 0) & ~vectors.any(axis=1))
        own[blank] = unit_rows(fresh.tocsr()[blank] @ others)
        own[blank] += _FIRST_SPREAD * unit_rows(rng.standard_normal((len(blank), own.shape[1])))
        spreads = np.select([added == 0, added < totals], [_FIXED_SPREAD, _TRAINED_SPREAD], _FIRST_SPREAD)
        towers.append(_Tower(name, unit_rows(own) * (spreads * own.shape[1] ** 0.5).astype(np.float32)[:, None]))
        shares.append(np.minimum(_NEW_CHOICE_WEIGHT * added / np.where(totals > 0, totals, 1), 1)[:, None])
    # Each user's whole history weighs as much as their new choices.
    totals = chosen.sum(axis=1)
    mixed = new + scipy.sparse.diags_array(new.sum(axis=1) / np.where(totals > 0, totals, 1)) @ chosen
    trained = _train(settings, towers[0], towers[1], mixed, 2 * new.nnz, np.flatnonzero(chosen.sum(axis=0)), rng)
    users, items = (
        np.where(share > 0, unit_rows(old + share * (moved.units - old)), old)
        for old, moved, share in zip((users, items), trained, shares)
    )
    return users, items


def _train(
    settings: Any, users: _Tower, items: _Tower, chosen: Any, epoch: int, pool: np.ndarray, rng: np.random.Generator
) -> list[Vectors]:
    """An epoch has `epoch` positives. The negatives are drawn from `pool`."""
    size = min(max(epoch // (_POSITIVES * _STEPS_IN_AN_EPOCH), _LEAST_USERS), _MOST_USERS)
    totals = chosen.sum(axis=1, dtype=float)
    # Each user comes in proportion to their weight, and at least once.
    draws = np.ceil(totals / totals.sum() * settings.epochs * max(epoch / _POSITIVES, size)).astype(np.int64)
    steps = math.ceil(draws.sum() / size)
    rows = np.resize(rng.permutation(np.arange(len(draws)).repeat(draws)), (steps, size))

    def batch_of(rows: np.ndarray, positives: np.ndarray) -> dict[str, Any]:
        negatives = rng.choice(pool, min(settings.negatives, len(pool)), replace=False)
        return users.inputs("users", rows) | items.inputs("positives", positives) | items.inputs("negatives", negatives)

    loss = sym.sampled_softmax_loss(
        users.symbol("users"),
        items.symbol("positives").reshape((-1, _POSITIVES, items.width)),
        items.symbol("negatives"),
        temperature=settings.temperature,
        cosine=True,
    )
    sample = batch_of(rows[0], np.zeros(size * _POSITIVES, np.int64))
    module = mx.mod.Module(sym.MakeLoss(loss), list(sample), None, _LOGGER, context_of(settings.device))
    inputs = [mx.io.DataDesc(name, x.shape, x.dtype) for name, x in sample.items()]
    module.bind(inputs, fallback="error", precision=settings.precision)
    module.set_params(users.first_params | items.first_params, {})
    schedule = mx.lr_scheduler.PolyScheduler(steps, settings.learning_rate, pwr=1)
    rates = {"learning_rate": settings.learning_rate, "lr_scheduler": schedule, "rescale_grad": 1 / size}
    module.init_optimizer(optimizer="adam", optimizer_params=rates)
    bar = tqdm(rows, unit=" steps", disable=None if settings.progress is None else not settings.progress)
    batches = (mx.io.DataBatch(list(batch.values())) for batch in map(batch_of, bar, _positives(chosen, rows, rng)))
    module.fit(batches, eval_metric=None, num_epoch=1, progress=False)
    params = module.get_params()[0]
    return [users.vectors(params), items.vectors(params)]


def _positives(chosen: Any, batches: np.ndarray, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """For each batch of users, some items of each, drawn in proportion to their weights."""
    lengths, is_even = np.diff(chosen.indptr), chosen.data.min() == chosen.data.max()
    # User u's entries divide the range from u to u + 1, once the users who have none are left out.
    bounds = np.cumsum(chosen.data / chosen.sum(axis=1, dtype=float).repeat(lengths))
    before = np.cumsum(lengths > 0) - 1
    for rows in batches[:, :, None]:
        shares, first = rng.random((len(rows), _POSITIVES)), chosen.indptr[rows]
        if is_even:
            entries = first + (shares * lengths[rows]).astype(np.int64)
        else:
            entries = bounds.searchsorted(before[rows] + shares).clip(first, first + lengths[rows] - 1)
        yield chosen.indices[entries.ravel()].astype(np.int64)
