"""Which items the same users choose."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
import scipy.sparse

_LONGEST_HISTORY = 1000  # A user costs the square of this.
_PAIRS_AT_A_TIME = 1 << 23
_POPULARITY_POWER = 0.15


def related_items(chosen: Any, most: int, rng: np.random.Generator) -> Any:
    """A CSR matrix of items by items, which holds the `most` strongest links from each item to others.

    Each user who chose both of two items adds one over that user's count to their link, which is then divided by the
    roots of the two items' counts. That alone is too kind to rare items, so links to popular ones are raised a little.
    """
    chosen = scipy.sparse.csr_array((rng.random(chosen.nnz), chosen.indices, chosen.indptr), chosen.shape)
    chosen = _largest_in_rows(chosen, _LONGEST_HISTORY).sign()
    by_user, by_item = (np.maximum(chosen.sum(axis=axis), 1) for axis in (1, 0))
    weighted = (_diagonal(by_user**-0.5) @ chosen @ _diagonal(by_item**-0.5)).astype(np.float32)
    users_of, pairs = weighted.T.tocsr(), np.cumsum(chosen.T @ by_user)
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
