"""Ranking losses."""

import numpy as np
from scipy import special

from tests.operators.record import N, Sample, real, record


def scores(query, items, subscripts, temperature=1.0, cosine=False):
    if cosine:
        query, items = (x / np.sqrt((x * x).sum(-1, keepdims=True) + 1e-12) for x in (query, items))
    return np.einsum(subscripts, query, items) / temperature


def sampled_softmax_loss(query, own, negatives, **scoring):
    first = scores(query, own, "rw,r...w->r...", **scoring)
    rivals = scores(query, negatives, "rw,sw->rs", **scoring)
    losses = np.empty(first.shape)
    for place in np.ndindex(first.shape):
        losses[place] = -special.log_softmax([first[place], *rivals[place[0]]])[0]
    return losses


def pairwise_loss(query, own, negative, margin=None, **scoring):
    gap = np.subtract(*(scores(query, items, "rw,r...w->r...", **scoring) for items in (own, negative)))
    return -special.log_expit(gap) if margin is None else np.maximum(margin - gap, 0)


record(
    "sampled_softmax_loss",
    sampled_softmax_loss,
    Sample(real(N, 4), real(N, 4), real(6, 4)),
    Sample(real(3, 4), real(3, 2, 4), real(6, 4), temperature=0.5, cosine=True),
    Sample(real(3, 4), real(3, 4), real(1, 4), cosine=True),
    Sample(real(3, 4), real(3, 3, 4), real(3, 4)),
)
record(
    "pairwise_loss",
    pairwise_loss,
    Sample(real(N, 4), real(N, 4), real(N, 4)),
    Sample(real(3, 4), real(3, 2, 4), real(3, 2, 4), temperature=0.5, cosine=True),
    Sample(real(6, 4), real(6, 4), real(6, 4), margin=1.0),
)
