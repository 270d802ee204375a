"""Exact top-k search by dot product, a tile of scores at a time."""

from __future__ import annotations

import functools
import numbers
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from symrt.frontend import creation
from symrt.frontend.context import Context, context_of, cpu, device_of
from symrt.frontend.foreign import host_array, is_sparse_matrix
from symrt.frontend.ndarray import NDArray
from symrt.ops.cpu.jit import Compiled, kernel
from symrt.ops.cpu.waiting import Awaited
from symrt.retrieval import references
from symrt.storage.device import CPU, Array, Device
from symrt.storage.errors import MXNetTypeError, MXNetValueError

_KERNELS = Path(__file__).with_name("kernels.py")
# A tile is large enough for BLAS to run at full speed, and small enough to stay in the last-level cache.
_TILE_QUERIES = 1024
_TILE_SCORES = 1 << 20
_FOR_A_TERM, _FOR_A_SCORE = 1e-5, 1e-8  # seconds that the references take, roughly
_LONGEST_FREE_K, _MOST_PADDING = 1000, 10_000_000


def top_k(
    queries: Any, items: Any, k: int, exclude: Any = None, plus: Any = None, ctx: Context | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """For each row of `queries`, the `k` rows of `items` with the largest dot products: their numbers and scores.

    Both results are NumPy arrays of shape (queries, k), with the best first. Of equal scores, the lower number wins.
    Scores of NaN and -inf are left out. Places that no item is left for hold -1 and -inf. It holds about a million
    scores at a time on the CPU, and 67 million on a GPU.

    Parameters
    ----------
    queries, items : dense matrices
        A vector in each row, all of one length.
    k : int
        The number of items for each query. Above 1,000, it may not ask for over ten million places in all beyond
        the number of items.
    exclude : sparse matrix, optional
        Of queries by items. Its nonzero entries are left out.
    plus : pair of sparse matrices, optional
        Of queries by terms, and of terms by items. Their product is added to the scores. Each call copies a SciPy
        matrix, but not a CSRNDArray that is on `ctx`.
    ctx : Context, optional
        Where to search. By default that is where `items` is, if it is an NDArray, and otherwise the CPU.
    """
    if not isinstance(k, numbers.Integral) or k < 1:
        raise MXNetValueError(f"k must be a whole number of at least 1, not {k!r:.100}")
    ctx = (items.context if isinstance(items, NDArray) else cpu()) if ctx is None else ctx
    device = device_of(ctx)
    queries, items = _vectors("queries", queries, device), _vectors("items", items, device)
    if queries.shape[1] != items.shape[1]:
        raise MXNetValueError(f"the queries have {queries.shape[1]} columns, but the items have {items.shape[1]}")
    if k > _LONGEST_FREE_K and (int(k) - len(items)) * max(len(queries), 1) > _MOST_PADDING:
        raise MXNetValueError(f"k is {k:,}, but there are only {len(items):,} items")
    dtype = np.dtype(np.float64 if items.dtype == np.float64 else np.float32)
    indptr, excluded = _excluded(exclude, len(queries), len(items))
    factors = None if plus is None else _factors(plus, len(queries), len(items), device)
    best, ids = np.full((len(queries), k), -np.inf, dtype), np.full((len(queries), k), -1, np.int64)
    if device.kind == "gpu":
        from symrt.ops.cuda.search import search

        with device.current():
            search(device, queries, items, (indptr, excluded), factors, best, ids)
        return ids, best
    terms = 0 if factors is None else len(factors[0].values)
    seconds = _FOR_A_TERM * (terms + 4 * len(queries)) + _FOR_A_SCORE * len(queries) * len(items)
    offer, sort, *add = _functions(dtype, None if factors is None else factors[1].pattern.indices.dtype, seconds)
    product = None if factors is None else _SparseProduct(factors[0], factors[1], dtype, *add)
    memory = np.empty(min(_TILE_SCORES, len(queries) * len(items)), dtype)
    for start in range(0, len(queries), _TILE_QUERIES):
        rows = slice(start, start + _TILE_QUERIES)
        block, heaps = np.ascontiguousarray(queries[rows], dtype), (best[rows].ravel(), ids[rows].ravel())
        cursors, ends, width = indptr[:-1][rows].copy(), indptr[1:][rows], _TILE_SCORES // len(block)
        for first in range(0, len(items), width):
            some = items[first : first + width].astype(dtype, copy=False)
            scores = memory[: len(block) * len(some)]
            np.matmul(block, some.T, out=scores.reshape(len(block), len(some)))
            if product is not None:
                product.add_to(scores, start, first, len(some))
            offer(scores, first, len(some), cursors, ends, excluded, *heaps)
        sort(int(k), *heaps)
    return ids, best


def search_kernels(dtype: np.dtype, index: np.dtype | None) -> list[Compiled]:
    """`index` is the type of a sparse product's items, if there is one."""
    adds = [] if index is None else [kernel(_KERNELS, "add_products", dtype, index)]
    return [kernel(_KERNELS, "offer", dtype), kernel(_KERNELS, "sort", dtype), *adds]


@functools.cache
def _awaited(dtype: np.dtype, index: np.dtype | None) -> Awaited:
    return Awaited(search_kernels(dtype, index))


def _functions(dtype: np.dtype, index: np.dtype | None, seconds: float) -> list[Callable[..., Any]]:
    """The kernels or, for a search that takes them about `seconds`, their references."""
    are_due = _awaited(dtype, index).are_due(seconds)
    return [one.run if are_due else getattr(references, one.name) for one in search_kernels(dtype, index)]


def _vectors(name: str, given: Any, device: Device) -> Array:
    if is_sparse_matrix(given) or getattr(given, "stype", None) == "csr":
        raise MXNetTypeError(f"the {name} must be dense vectors, not a sparse matrix")
    is_there = isinstance(given, NDArray) and given._buffer.device is device and given.stype == "default"
    vectors = given._buffer.dense_array() if is_there and device.kind == "gpu" else host_array(given)
    if vectors.ndim != 2:
        raise MXNetValueError(f"the {name} must be a matrix with a vector in each row, not of shape {vectors.shape}")
    return device.from_host(vectors) if isinstance(vectors, np.ndarray) else vectors


def _matrix(name: str, given: Any, rows: int | None, columns: int | None, device: Device = CPU) -> Any:
    """The CSR buffer, whose parts are checked and sorted, since the kernels check no bounds."""
    if not (is_sparse_matrix(given) or getattr(given, "stype", None) == "csr"):
        raise MXNetTypeError(f"{name} must be a sparse matrix, not {type(given).__name__}")
    ctx = context_of(device)
    array = given.as_in_context(ctx) if isinstance(given, NDArray) else creation.array(given, ctx)
    needed = tuple(size if wanted is None else wanted for size, wanted in zip(array.shape, (rows, columns)))
    if array.shape != needed:
        raise MXNetValueError(f"{name} has the shape {array.shape}, but {needed} is needed")
    return array._buffer


def _excluded(exclude: Any, queries: int, items: int) -> tuple[np.ndarray, np.ndarray]:
    """The row bounds and the sorted columns of the nonzero entries."""
    if exclude is None:
        return np.zeros(queries + 1, np.int64), np.zeros(0, np.int64)
    matrix = _matrix("exclude", exclude, queries, items)
    (kept,) = matrix.values.nonzero()
    return kept.searchsorted(matrix.pattern.indptr), matrix.pattern.indices[kept].astype(np.int64)


def _factors(pair: Any, queries: int, items: int, device: Device) -> tuple[Any, Any]:
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise MXNetTypeError(f"plus must be a pair of sparse matrices, not {type(pair).__name__}")
    left = _matrix("the first of plus", pair[0], queries, None, device)
    return left, _matrix("the second of plus", pair[1], left.shape[1], items, device)


class _SparseProduct:
    """Adds its part to each tile of scores, without forming the product."""

    def __init__(self, left: Any, right: Any, dtype: np.dtype, add: Callable[..., Any]) -> None:
        self._indptr, self._items, terms = left.pattern.indptr, right.pattern.indices, left.pattern.indices
        self._factors, self._values = (matrix.values.astype(dtype, copy=False) for matrix in (left, right))
        self._cursors, self._ends = right.pattern.indptr[terms], right.pattern.indptr[1:][terms]
        self._add = add

    def add_to(self, scores: np.ndarray, start: int, first: int, width: int) -> None:
        indptr = self._indptr[start : start + len(scores) // width + 1]
        self._add(scores, first, width, indptr, self._factors, self._cursors, self._ends, self._items, self._values)
