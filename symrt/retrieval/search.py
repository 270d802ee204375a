"""Exact top-k search by dot product, a tile of scores at a time."""

from __future__ import annotations

import numbers
from pathlib import Path
from typing import Any

import numpy as np

from symrt.frontend import creation
from symrt.frontend.foreign import host_array, is_sparse_matrix
from symrt.ops.cpu.jit import kernel
from symrt.storage.errors import MXNetTypeError, MXNetValueError

_HEAPS = Path(__file__).with_name("heaps.py")
# A tile is large enough for BLAS to run at full speed, and small enough to stay in the last-level cache.
_TILE_QUERIES = 1024
_TILE_SCORES = 1 << 20


def top_k(queries: Any, items: Any, k: int, exclude: Any = None) -> tuple[np.ndarray, np.ndarray]:
    """For each row of `queries`, the `k` rows of `items` with the largest dot products: their numbers and scores.

    Both results are NumPy arrays of shape (queries, k), with the best first. Of equal scores, the lower number wins.
    `exclude` is a sparse matrix of queries by items, whose nonzero entries are left out. So are scores of NaN and -inf.
    Places that no item is left for hold -1 and -inf. It runs on the CPU, and holds about a million scores at a time.
    """
    if not isinstance(k, numbers.Integral) or k < 1:
        raise MXNetValueError(f"k must be a whole number of at least 1, not {k!r:.100}")
    queries, items = _vectors("queries", queries), _vectors("items", items)
    if queries.shape[1] != items.shape[1]:
        raise MXNetValueError(f"the queries have {queries.shape[1]} columns, but the items have {items.shape[1]}")
    dtype = np.dtype(np.float64 if items.dtype == np.float64 else np.float32)
    indptr, excluded = _excluded(exclude, (len(queries), len(items)))
    best, ids = np.full((len(queries), k), -np.inf, dtype), np.full((len(queries), k), -1, np.int64)
    offer, sort = kernel(_HEAPS, "offer", dtype).run, kernel(_HEAPS, "sort", dtype).run
    memory = np.empty(min(_TILE_SCORES, len(queries) * len(items)), dtype)
    for start in range(0, len(queries), _TILE_QUERIES):
        rows = slice(start, start + _TILE_QUERIES)
        block, heaps = np.ascontiguousarray(queries[rows], dtype), (best[rows].ravel(), ids[rows].ravel())
        cursors, ends, width = indptr[:-1][rows].copy(), indptr[1:][rows], _TILE_SCORES // len(block)
        for first in range(0, len(items), width):
            some = items[first : first + width].astype(dtype, copy=False)
            scores = memory[: len(block) * len(some)]
            np.matmul(block, some.T, out=scores.reshape(len(block), len(some)))
            offer(scores, first, len(some), cursors, ends, excluded, *heaps)
        sort(int(k), *heaps)
    return ids, best


def _vectors(name: str, given: Any) -> np.ndarray:
    if is_sparse_matrix(given) or getattr(given, "stype", None) == "csr":
        raise MXNetTypeError(f"the {name} must be dense vectors, not a sparse matrix")
    vectors = host_array(given)
    if vectors.ndim != 2:
        raise MXNetValueError(f"the {name} must be a matrix with a vector in each row, not of shape {vectors.shape}")
    return vectors


def _excluded(exclude: Any, shape: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """The row bounds and the sorted columns of the nonzero entries."""
    if exclude is None:
        return np.zeros(shape[0] + 1, np.int64), np.zeros(0, np.int64)
    if not (is_sparse_matrix(exclude) or getattr(exclude, "stype", None) == "csr"):
        raise MXNetTypeError(f"exclude must be a sparse matrix of queries by items, not {type(exclude).__name__}")
    if exclude.shape != shape:
        raise MXNetValueError(
            f"exclude has shape {exclude.shape}, but there are {shape[0]} queries and {shape[1]} items"
        )
    # The kernel checks no bounds. Making an array checks the parts, and sorts each row.
    matrix = creation.array(exclude).asscipy()
    matrix.eliminate_zeros()
    return matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64)
