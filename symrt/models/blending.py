"""Fits the weights of a recommender's signals, on choices that are held out from the signals."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import scipy.special

import symrt as mx
from symrt.models.choices import Choices
from symrt.models.signals import Asked, Blend, Signals

_MOST_USERS, _HELD_SHARE, _MOST_OF_A_USER = 4000, 0.1, 10
_LEAST_HELD = 300  # Fewer choices would fit noise.
_ROUNDS, _CANDIDATES = 2, 100
_USERS_AT_A_TIME = 128
_HALF_GAIN_RANK, _PENALTY = 10, 4e-3
_LIST_LENGTH = 10  # of the lists in which new items get their share
_LAST, _MARGIN = -1e9, 1e-5  # a score below all others, and a gap that rounding does not close


def fixed_blends(related_weight: float) -> dict[str, Blend]:
    """For `known` users, who have vectors, and for `new` ones."""
    return {"known": {"own vector": 1, "links": related_weight}, "new": {"mean vector": 1, "links": related_weight}}


def held_out(choices: Choices, rng: np.random.Generator) -> np.ndarray:
    """Whether to hold out each entry: a part of some users' choices, the latest if there are times, or none at all."""
    lengths, owners, ends = choices.lengths, choices.owners, choices.matrix.indptr[1:]
    lots = rng.random(len(owners))
    order = np.lexsort((lots, owners) if choices.times is None else (lots, choices.times, owners))
    users = rng.permutation(np.flatnonzero(lengths > 1))
    if choices.times is not None:  # Those who left long ago say nothing of today's trends.
        users = users[np.argsort(-choices.times[order[ends[users] - 1]], kind="stable")][: len(users) // 2]
    users, counts = users[:_MOST_USERS], np.zeros(len(lengths))
    counts[users] = np.minimum(np.ceil(_HELD_SHARE * lengths[users]), _MOST_OF_A_USER)
    is_held = np.zeros(len(owners), bool)
    is_held[order] = np.arange(len(owners)) >= (ends - counts)[owners]
    return is_held & (is_held.sum() >= _LEAST_HELD)


def judges(rest: Choices, held: Choices, rng: np.random.Generator) -> np.ndarray:
    """The users to fit a blend on, who have choices in both parts. There are none if those are too few."""
    rows = np.sort(rng.permutation(np.flatnonzero((rest.lengths > 0) & (held.lengths > 0)))[:_MOST_USERS])
    return rows if held.lengths[rows].sum() >= _LEAST_HELD else rows[:0]


def fitted_blend(signals: Signals, asked: Asked, wanted: Any, blend: Blend) -> Blend:
    """The blend that ranks the `wanted` items highest, which are a CSR matrix with a row for each asked user.

    It is fitted on the best items of the given blend. Then its own best items join those, and it is fitted again, so
    that it answers for what it would really recommend.
    """
    names = [name for name in signals.names if asked.vectors.any() or not name.startswith("own")]
    rows = np.arange(wanted.shape[0])[:, None]
    found = []
    for _ in range(_ROUNDS):
        found.append(signals.top_k(asked, blend, _CANDIDATES)[0])
        candidates = np.sort(np.hstack(found), axis=1)
        # Not a repeat, nor an empty place, nor a new item, whose score is no blend.
        is_real = (np.diff(candidates, axis=1, prepend=-1) > 0) & ~signals.is_new[candidates]
        gains = wanted[rows, candidates].toarray() * is_real / wanted.sum(axis=1)[:, None]
        if np.count_nonzero(gains) < _LEAST_HELD // 10:
            break
        (hit,) = np.nonzero(gains.any(axis=1))
        values = _values(signals, names, Asked(asked.vectors[hit], asked.histories.of_users(hit)), candidates[hit])
        weights = _best_weights(values, is_real[hit], gains[hit])
        if weights.any():
            blend = dict(zip(names, (weights / abs(weights).max()).tolist()))
    return blend


def bonus_for_new_items(signals: Signals, asked: Asked, blend: Blend, most_share: float) -> float:
    """What to add to the new items' scores, so that they have the share of the lists that they have of the items."""
    dense, _ = signals.halves(asked, blend)
    new = mx.retrieval.top_k(dense, signals.dense[signals.is_new], _LIST_LENGTH)[1]  # No link leads to them.
    old = signals.top_k(asked, {**blend, "new": _LAST}, _LIST_LENGTH)[1][:, ::-1]
    # A user's nth new item is in their list if it passes the nth old one from the end, or if there is none.
    is_contest, is_free = (new > -np.inf) & (old > _LAST / 2), (new > -np.inf) & (old <= _LAST / 2)
    gaps = np.sort(old[is_contest] - new[is_contest])
    places = min(math.ceil(min(signals.is_new.mean(), most_share) * new.size) - int(is_free.sum()), len(gaps))
    if places > 0:
        return float(gaps[places - 1]) + _MARGIN
    return float(gaps.min(initial=_MARGIN)) - _MARGIN


def _values(signals: Signals, names: list[str], asked: Asked, candidates: np.ndarray) -> np.ndarray:
    """Of users by candidates by signals."""
    links, values = signals.sparse.asscipy(), []
    for start in range(0, len(candidates), _USERS_AT_A_TIME):
        rows = np.arange(start, min(start + _USERS_AT_A_TIME, len(candidates)))
        some = Asked(asked.vectors[rows], asked.histories.of_users(rows))
        dense, sparse = zip(*(signals.halves(some, {name: 1}) for name in names))
        block = signals.dense[candidates[rows]] @ np.stack(dense, axis=2)
        for place, left in enumerate(sparse):
            if left.nnz:
                block[:, :, place] += _product_at(left, links, candidates[rows])
        values.append(block)
    return np.concatenate(values)


def _product_at(left: Any, right: Any, columns: np.ndarray) -> np.ndarray:
    """Some entries of each row of a sparse product."""
    terms = np.unique(left.indices)
    kept, at = np.unique(columns, return_inverse=True)
    return np.take_along_axis((left[:, terms] @ right[terms][:, kept]).toarray(), at.reshape(columns.shape), 1)


def _best_weights(values: np.ndarray, is_real: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """Those that maximise the gains, each discounted by a smooth rank: a sum of sigmoids over the other candidates."""
    from scipy.optimize import minimize  # It is slow to import.

    spreads = values.std(axis=1).mean(axis=0)
    scales = 1 / np.where(spreads > 1e-6, spreads, np.inf)
    users, places = gains.nonzero()
    values, gains, is_rival = values * scales, gains[users, places], is_real[users]
    is_rival[np.arange(len(users)), places] = False
    leads = (values[users] - values[users, places][:, None]).reshape(-1, len(scales))

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        ahead = scipy.special.expit(leads @ weights.astype(np.float32)).reshape(is_rival.shape) * is_rival
        discounts = 1 / (1 + ahead.sum(axis=1) / _HALF_GAIN_RANK)
        slopes = (gains * discounts**2 / _HALF_GAIN_RANK).astype(np.float32)[:, None] * ahead * (1 - ahead)
        value = _PENALTY * weights @ weights - (gains * discounts).sum(dtype=float)
        return value, 2 * _PENALTY * weights + slopes.ravel() @ leads

    return minimize(loss, np.zeros(len(scales)), jac=True, method="L-BFGS-B", options={"maxiter": 100}).x * scales
