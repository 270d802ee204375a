"""The ways to encode a column. Each holds what it has learned, and its fields are what is saved."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy.sparse

from symrt.data.columns import Column, Lists
from symrt.data.hashing import keys_of
from symrt.models.categories import UNKNOWN, Category, Hashed, Vocabulary
from symrt.models.errors import BadType, BadValue
from symrt.models.key_index import KeyIndex
from symrt.models.words import terms_in

TAIL_START = 3.0  # Beyond this many standard deviations, a scaled number grows only as a logarithm.
HOUR, DAY = 3600, 86400


@dataclass
class Binned:
    """Numbers the ranges between `edges` from 1."""

    column: str
    edges: np.ndarray

    @classmethod
    def fit(cls, column: str, sample: np.ndarray, bins: int) -> Binned:
        """About as many values fall in each bin. An edge lies between two values, so rounding moves none across it."""
        values, counts = np.unique(sample, return_counts=True)
        last = np.arange(len(values) - 1)
        if len(values) > bins:
            last = np.intersect1d(last, counts.cumsum().searchsorted(np.arange(1, bins) * len(sample) / bins))
        return cls(column, values[last] / 2 + values[last + 1] / 2)

    @property
    def size(self) -> int:
        return len(self.edges) + 2

    def ids(self, column: Column) -> np.ndarray:
        return np.where(np.isnan(column.numbers), UNKNOWN, self.edges.searchsorted(column.numbers) + 1)


@dataclass
class Scaled:
    """Standard deviations from the mean, with the tails drawn in. A missing number is 0."""

    column: str
    mean: float
    deviation: float

    @classmethod
    def fit(cls, column: str, sample: np.ndarray) -> Scaled:
        if not len(sample):
            return cls(column, 0.0, 1.0)
        low, high = np.quantile(sample, [0.005, 0.995], method="nearest")
        usual = sample.clip(low, high) if low < high else sample  # so that a few outliers do not flatten the rest
        unit = abs(usual).max() or 1.0
        return cls(column, float((usual / unit).mean() * unit), float(((usual / unit).std() or 1.0) * unit))

    def numbers(self, column: Column) -> np.ndarray:
        return _drawn_in((column.numbers - self.mean) / self.deviation)


@dataclass
class Calendar:
    """Numbers a time's "hour", "weekday" (from Monday) or "month" from 1. A time with a zone is taken in UTC."""

    column: str
    part: str

    @property
    def size(self) -> int:
        return {"hour": 24, "weekday": 7, "month": 12}[self.part] + 1

    def ids(self, column: Column) -> np.ndarray:
        hours = (np.nan_to_num(column.numbers) // HOUR).astype(np.int64)
        if self.part == "month":
            count = hours.astype("datetime64[h]").astype("datetime64[M]").astype(np.int64)
        else:
            count = hours if self.part == "hour" else hours // 24 + 3  # 1970 began on a Thursday.
        return np.where(np.isnan(column.numbers), UNKNOWN, count % (self.size - 1) + 1)


@dataclass
class Bag:
    """A CSR row of length 1 for each list or text, with an entry for each distinct id. Missing items are left out.

    With a `separator`, lists may be written as in `red|green`.
    """

    column: str
    items: Category
    is_text: bool = False
    separator: str = ""

    @property
    def size(self) -> int:
        return self.items.size

    def values_in(self, column: Column) -> Iterator[Column]:
        """The items or the terms to count."""
        return (lists.items for lists in self._lists_in(column))

    def matrix(self, column: Column, width: int) -> Any:
        parts = []
        for lists in self._lists_in(column):
            ids, shape = self.items.ids_of_values(lists.items), (len(lists.lengths), width)
            # This sums repeated ids, which csr_array does not do in SciPy 1.13.0.
            parts.append(scipy.sparse.coo_array((np.ones(len(ids), np.float32), (lists.rows, ids)), shape).tocsr())
        matrix = parts[0] if len(parts) == 1 else scipy.sparse.vstack(parts, "csr")
        counts = np.diff(matrix.indptr)
        matrix.data[:] = np.repeat(np.maximum(counts, 1) ** -0.5, counts)
        return matrix

    def _lists_in(self, column: Column) -> Iterator[Lists]:
        if self.is_text:
            yield from terms_in(column)
            return
        lists = column.split(self.separator) if self.separator else column.lists
        items = self.items.values_of(Column(self.column, lists.items.numbers) if lists.items.is_time else lists.items)
        is_there = keys_of(items) != keys_of(Column.of_objects(self.column, [""]))
        lengths = np.bincount(lists.rows[is_there], minlength=len(column))
        yield Lists.of_lengths(items.take(np.flatnonzero(is_there)), lengths)


@dataclass
class Vector:
    """A CSR row for each list of numbers. Each place is scaled as a number is, and then all by `weight`."""

    column: str
    means: np.ndarray
    deviations: np.ndarray

    @staticmethod
    def matrix_of(column: Column, length: int) -> np.ndarray:
        """A row for each list. A missing one is all NaN."""
        lengths = column.lists.lengths
        if (is_wrong := (lengths != length) & (lengths > 0)).any():
            row = int(is_wrong.argmax())
            raise BadValue(f"{column.where(row)}: column {column.name!r} has {lengths[row]} numbers, and not {length}")
        vectors = np.full((len(column), length), np.nan)
        vectors[lengths > 0] = column.lists.items.numbers.reshape(-1, length)
        return vectors

    @property
    def size(self) -> int:
        return len(self.means)

    @property
    def weight(self) -> float:
        """It gives a typical row the length 1, as a bag's has."""
        return self.size**-0.5

    def matrix(self, column: Column, width: int) -> Any:
        scaled = _drawn_in((self.matrix_of(column, width) - self.means) / self.deviations)
        return scipy.sparse.csr_array((scaled * self.weight).astype(np.float32))


@dataclass
class Matrix:
    """A sparse matrix as one bag. Its entries are divided by `scale`, or by more in the `large` columns.

    If most columns are empty, the `used` ones are numbered from 1 and the others left out, so that tables stay short.
    """

    width: int
    scale: float
    large: np.ndarray
    large_scales: np.ndarray
    used: np.ndarray | None = None

    @classmethod
    def fit(cls, matrix: Any) -> Matrix:
        matrix = _canonical(matrix)
        columns, places, counts = np.unique(matrix.indices, return_inverse=True, return_counts=True)
        sizes = np.sqrt(np.bincount(places, np.square(matrix.data, dtype=np.float64)) / counts)
        scale, columns = float(np.median(sizes)) if len(sizes) else 1.0, columns.astype(np.int64)
        is_large = sizes > 3 * scale
        used = columns if 2 * len(columns) < matrix.shape[1] else None
        return cls(matrix.shape[1], scale, columns[is_large], sizes[is_large], used)

    @property
    def size(self) -> int:
        return self.width if self.used is None else len(self.used) + 1

    def with_columns_of(self, matrix: Any) -> Self:
        """With the columns that this matrix is the first to use."""
        if self.used is None:
            return self
        columns = np.unique(_canonical(matrix).indices)
        new = columns[self._index.find(columns) == UNKNOWN]
        return dataclasses.replace(self, used=np.append(self.used, new)) if len(new) else self

    def matrix(self, matrix: Any, width: int) -> Any:
        matrix = _canonical(matrix)
        places = self.large.searchsorted(matrix.indices)
        is_large = np.append(self.large, -1)[places] == matrix.indices
        scales = np.where(is_large, np.append(self.large_scales, 1)[places], self.scale)
        matrix.data = (matrix.data / scales).astype(np.float32)
        if self.used is None:
            return matrix
        ids = self._index.find(matrix.indices)
        matrix = scipy.sparse.csr_array((matrix.data * (ids != UNKNOWN), ids, matrix.indptr), (matrix.shape[0], width))
        matrix.eliminate_zeros()
        return matrix.sorted_indices()

    @functools.cached_property
    def _index(self) -> KeyIndex:
        assert self.used is not None
        return KeyIndex(self.used, np.arange(1, self.size), UNKNOWN)


def _drawn_in(scaled: np.ndarray) -> np.ndarray:
    body = scaled.clip(-TAIL_START, TAIL_START)
    tail = scaled - body
    return np.where(np.isnan(scaled), 0, body + np.copysign(np.log1p(abs(tail)), tail))


def _canonical(matrix: Any) -> Any:
    if matrix.dtype.kind == "c":
        raise BadValue("Complex data not supported")
    try:
        matrix = scipy.sparse.csr_array(matrix if scipy.sparse.issparse(matrix) else matrix.astype(float), copy=True)
    except (TypeError, ValueError) as error:
        raise BadType(f"the model was fitted on a sparse matrix, and needs numbers: {error}") from None
    matrix = matrix.astype(np.float64, copy=False)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    if not (is_finite := np.isfinite(matrix.data)).all():
        raise BadValue(f"the matrix holds NaN or infinity, in column {matrix.indices[is_finite.argmin()]}")
    return matrix


IdEncoding = Category | Binned | Calendar
BagEncoding = Bag | Vector | Matrix
Encoding = IdEncoding | Scaled | BagEncoding
_BY_NAME: dict[str, Any] = {
    kind.__name__.lower(): kind for kind in (Vocabulary, Hashed, Binned, Calendar, Scaled, Bag, Vector, Matrix)
}


def to_state(encoding: Encoding) -> dict[str, Any]:
    fields = {field.name: getattr(encoding, field.name) for field in dataclasses.fields(encoding)}
    inner = {"items": to_state(encoding.items)} if isinstance(encoding, Bag) else {}
    return {"encoding": type(encoding).__name__.lower()} | fields | inner


def from_state(state: dict[str, Any]) -> Any:
    fields = {key: from_state(value) if key == "items" else value for key, value in state.items() if key != "encoding"}
    return _BY_NAME[state["encoding"]](**fields)
