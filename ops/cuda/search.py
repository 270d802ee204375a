"""Exact top-k search by dot product. Only the results leave the device."""

from __future__ import annotations

from typing import Any

import numpy as np

from symrt.ops.cuda.launch import BLOCK, FULL_DEVICE, WARP, kernel
from symrt.storage.buffers import Csr
from symrt.storage.device import Array, Device
from symrt.storage.dtypes import INT64

_TILE_QUERIES, _TILE_SCORES = 1024, 2**26
_LEAST_PART = 4096  # scores of a row that get a block of their own
_MOST_KEPT = 2**22  # places in the lists of one tile of queries


class _Lists:
    """The best items so far of each part of each query's scores, in order."""

    def __init__(self, device: Device, queries: int, parts: int, k: int, dtype: np.dtype) -> None:
        self._device, self._parts, self._k, shape = device, parts, k, (queries, parts * k)
        self.scores, self.ids, *self._spare = (device.empty(shape, one) for one in (dtype, INT64, dtype, INT64))
        self.scores.fill(-np.inf)
        self.ids.fill(-1)

    def offer(self, scores: Array, ids: Array | None, first: int = 0) -> None:
        keep, (queries, width) = kernel(self._device, "search.cu", "keep_best", scores.dtype), scores.shape
        lists = self._parts, self._k, self.scores, self.ids, *self._spare
        keep(queries * self._parts * BLOCK, scores, ids, first, width, *lists)


def search(
    device: Device,
    queries: Array,
    items: Array,
    excluded: tuple[np.ndarray, np.ndarray],
    plus: tuple[Csr, Csr] | None,
    best: np.ndarray,
    ids: np.ndarray,
) -> None:
    """Fill the host's `best` and `ids`. `excluded` has the row bounds and the items, and the rest is on the device."""
    k, dtype, (indptr, columns) = min(best.shape[1], len(items)), best.dtype, map(device.from_host, excluded)
    if not k:
        return
    exclude, product = kernel(device, "search.cu", "exclude_items", dtype), plus and _TileProduct(*plus, dtype)
    height = max(min(_TILE_QUERIES, _MOST_KEPT // k), 1)
    for start in range(0, len(queries), height):
        rows = slice(start, start + height)
        block = queries[rows].astype(dtype, copy=False)
        count, width = len(block), min(_TILE_SCORES // len(block), len(items))
        parts = max(min(FULL_DEVICE // BLOCK // count, width // max(_LEAST_PART, 4 * k)), 1)
        lists, memory = _Lists(device, count, parts, k, dtype), device.empty((count * width,), dtype)
        for first in range(0, len(items), width):
            some = items[first : first + width].astype(dtype, copy=False)
            scores = memory[: count * len(some)].reshape(count, len(some))
            device.xp.matmul(block, some.T, out=scores)
            if product:
                product.add_to(scores, start, first)
            exclude(count * WARP if len(columns) else 0, scores, first, len(some), count, indptr[start:], columns)
            lists.offer(scores, None, first)
        if parts > 1:
            of_parts, lists = lists, _Lists(device, count, 1, k, dtype)
            lists.offer(of_parts.scores, of_parts.ids)
        best[rows, :k], ids[rows, :k] = device.to_host(lists.scores), device.to_host(lists.ids)


class _TileProduct:
    """Adds its part to each tile of scores, without forming the product."""

    def __init__(self, left: Csr, right: Csr, dtype: np.dtype) -> None:
        indices = left.pattern.indices, right.pattern.indices
        factors, values = (matrix.values.astype(dtype, copy=False) for matrix in (left, right))
        self._add = kernel(left.device, "search.cu", "add_products", dtype, *(one.dtype for one in indices))
        self._indptr = left.pattern.indptr
        self._others: tuple[Any, ...] = indices[0], factors, right.pattern.indptr, indices[1], values

    def add_to(self, scores: Array, start: int, first: int) -> None:
        self._add(len(scores) * BLOCK, scores, first, scores.shape[1], self._indptr[start:], *self._others)
