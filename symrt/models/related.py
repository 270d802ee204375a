"""Which items the same users choose."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
import scipy.sparse

_LONGEST_HISTORY = 1000  # A user costs the square of this.
_PAIRS_AT_A_TIME = 1 << 23
_POPULARITY_POWER = 0.15
_REGRESSED_ITEMS = 2000  # The regression costs the cube of this.
_RIDGE = 250


def related_items(chosen: Any, most: int, rng: np.random.Generator) -> Any:
    """A CSR matrix of items by items, which holds the `most` strongest links from each item to others.

    Each user who chose both of two items adds one over that user's count to their link, which is then divided by the
    roots of the two items' counts. That alone is too kind to rare items, so links to popular ones are raised a little.
    """
    lots = scipy.sparse.csr_array((rng.random(chosen.nnz), chosen.indices, chosen.indptr), chosen.shape)
    is_kept = _largest_in_rows(lots, _LONGEST_HISTORY).sign()
    chosen = _in_mean_weights(chosen) * is_kept
    by_user, by_item = (np.maximum(chosen.sum(axis=axis), 1) for axis in (1, 0))
    weighted = (_diagonal(by_user**-0.5) @ chosen @ _diagonal(by_item**-0.5)).astype(np.float32)
    users_of, pairs = weighted.T.tocsr(), np.cumsum(is_kept.T @ np.diff(is_kept.indptr))
    bounds = [0, *(np.flatnonzero(np.diff(pairs // _PAIRS_AT_A_TIME)) + 1), len(pairs)]
    blocks = []
    for start, stop in itertools.pairwise(bounds):
        links = users_of[start:stop] @ weighted
        links.data[links.indices == np.arange(start, stop).repeat(np.diff(links.indptr))] = 0
        blocks.append(_largest_in_rows(links, most))
    related = scipy.sparse.vstack(blocks, "csr")
    related.data *= (by_item**_POPULARITY_POWER)[related.indices]
    related.sort_indices()
    return related


def reversed_links(related: Any, counts: np.ndarray) -> Any:
    """The links to each item from those that it keeps, with no favour for popular ones."""
    return (related @ _diagonal(np.maximum(counts, 1) ** -_POPULARITY_POWER)).T.tocsr().astype(np.float32)


def regressed_links(chosen: Any, most: int) -> Any:
    """A CSR matrix of items by items, from a ridge regression of each popular item on the others (Steck, 2019).

    Unlike a count, it does not credit an item with what a third one explains. Each keeps its `most` largest weights.
    """
    totals = chosen.sum(axis=0)
    head = np.sort(np.argsort(-totals, kind="stable")[: min(_REGRESSED_ITEMS, np.count_nonzero(totals))])
    columns = _in_mean_weights(chosen)[:, head]
    gram = (columns.T @ columns).toarray()
    gram[np.diag_indices_from(gram)] += _RIDGE
    weights = np.linalg.inv(gram)
    weights /= -weights.diagonal()
    np.fill_diagonal(weights, 0)
    rows, others = _largest_in_rows(scipy.sparse.csr_array(abs(weights)), most).nonzero()
    entries = weights[rows, others].astype(np.float32), (head[rows], head[others])
    return scipy.sparse.csr_array(entries, (len(totals), len(totals)))


def _in_mean_weights(chosen: Any) -> Any:
    return chosen.astype(float) / chosen.data.mean(dtype=float)


def _diagonal(values: np.ndarray) -> Any:
    return scipy.sparse.diags_array(values)


def _largest_in_rows(matrix: Any, most: int) -> Any:
    values = matrix.data.copy()
    for row in np.flatnonzero(np.diff(matrix.indptr) > most):
        part = values[matrix.indptr[row] : matrix.indptr[row + 1]]
        part[part.argpartition(-most)[:-most]] = 0
    (kept,) = values.nonzero()
    indptr = kept.searchsorted(matrix.indptr).astype(matrix.indptr.dtype)
    return scipy.sparse.csr_array((values[kept], matrix.indices[kept], indptr), matrix.shape)
