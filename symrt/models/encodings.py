"""The ways to encode a column. Each holds what it has learned, and its fields are what is saved."""

from __future__ import annotations

import dataclasses
import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse

from symrt.models.columns import BLANK, LIST, NUMERIC, Column, column_of
from symrt.models.errors import BadType, BadValue

UNKNOWN = 0  # the number of a value that a vocabulary lacks, and the bin of a missing number
TAIL_START = 3.0  # Beyond this many standard deviations, a scaled number grows only as a logarithm.
GROWING_HEIGHT = 2**63 - 1


@dataclass
class Category:
    """Gives each value an id below `size`. If it does not `accept_numbers`, the column held none when it was fitted.

    If `of_numbers`, the column is one of numbers, which also has other encodings. Its text is then read as numbers.
    """

    column: str
    accept_numbers: bool
    of_numbers: bool

    @property
    def size(self) -> int:
        raise NotImplementedError

    def to_hash(self, column: Column) -> Column:
        """The column whose keys `ids` takes."""
        kind = column.declared_kind
        if kind == LIST or (kind in NUMERIC and not self.accept_numbers and not np.isnan(column.numbers).all()):
            fitted = "single values" if kind == LIST else "text"
            raise BadType(f"column {self.column!r} held {fitted} when the model was fitted, but now holds {kind}")
        return Column(self.column, column.numbers) if self.of_numbers else column

    def ids(self, keys: np.ndarray) -> np.ndarray:
        raise NotImplementedError


@dataclass
class Vocabulary(Category):
    """Numbers the `values` from 1, and finds them by their `keys`. The text of a missing value is empty."""

    values: list[str]
    keys: np.ndarray

    @property
    def size(self) -> int:
        return len(self.values) + 1

    @functools.cached_property
    def _index(self) -> tuple[np.ndarray, np.ndarray]:
        """The values' keys in order, and the id of each. Both end in an entry that is above every key."""
        order = self.keys.argsort()
        return np.append(self.keys[order], GROWING_HEIGHT), np.append(order + 1, UNKNOWN)

    def ids(self, keys: np.ndarray) -> np.ndarray:
        known, ids = self._index
        places = known.searchsorted(keys)
        return np.where(known[places] == keys, ids[places], UNKNOWN)


@dataclass
class Hashed(Category):
    """Hashes values into `rows` ids. With GROWING_HEIGHT of them, they are the ids of a table that grows."""

    rows: int

    @property
    def size(self) -> int:
        return self.rows

    def ids(self, keys: np.ndarray) -> np.ndarray:
        return keys % self.rows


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
        return cls(column, float((usual / unit).mean() * unit), float((usual / unit).std() * unit) or 1.0)

    def numbers(self, column: Column) -> np.ndarray:
        scaled = (column.numbers - self.mean) / self.deviation
        body = scaled.clip(-TAIL_START, TAIL_START)
        tail = scaled - body
        return np.where(np.isnan(scaled), 0, body + np.copysign(np.log1p(abs(tail)), tail))


@dataclass
class Bag:
    """A CSR row of length 1 for each list, with an entry for each distinct id. Missing items are left out."""

    column: str
    items: Category

    @property
    def size(self) -> int:
        return self.items.size

    @functools.cached_property
    def _key_of_missing(self) -> int:
        return int(column_of(self.column, [""]).keys()[0])

    def matrix(self, column: Column) -> Any:
        items, lengths = column.items()
        rows = np.repeat(np.arange(len(column)), lengths)
        if len(items) and items.kind != BLANK:
            keys = self.items.to_hash(items).keys()
            is_there = keys != self._key_of_missing
            rows, ids = rows[is_there], self.items.ids(keys[is_there])
        else:
            rows = ids = rows[:0]
        matrix = scipy.sparse.coo_array((np.ones(len(ids), np.float32), (rows, ids)), (len(column), self.size))
        matrix = matrix.tocsr()  # this sums repeated ids, which csr_array does not do in SciPy 1.13.0
        counts = np.diff(matrix.indptr)
        matrix.data[:] = np.repeat(np.maximum(counts, 1) ** -0.5, counts)
        return matrix


@dataclass
class Matrix:
    """A sparse matrix as one bag. Its entries are divided by `scale`, or by more in the `large` columns."""

    width: int
    scale: float
    large: np.ndarray
    large_scales: np.ndarray

    @classmethod
    def fit(cls, matrix: Any) -> Matrix:
        matrix = _canonical(matrix)
        columns, places, counts = np.unique(matrix.indices, return_inverse=True, return_counts=True)
        sizes = np.sqrt(np.bincount(places, np.square(matrix.data, dtype=np.float64)) / counts)
        scale = float(np.median(sizes)) if len(sizes) else 1.0
        is_large = sizes > 3 * scale
        return cls(matrix.shape[1], scale, columns[is_large].astype(np.int64), sizes[is_large])

    @property
    def size(self) -> int:
        return self.width

    def matrix(self, matrix: Any) -> Any:
        matrix = _canonical(matrix)
        places = self.large.searchsorted(matrix.indices)
        is_large = np.append(self.large, -1)[places] == matrix.indices
        scales = np.where(is_large, np.append(self.large_scales, 1)[places], self.scale)
        matrix.data = (matrix.data / scales).astype(np.float32)
        return matrix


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


Encoding = Category | Binned | Scaled | Bag | Matrix
_BY_NAME: dict[str, Any] = {kind.__name__.lower(): kind for kind in (Vocabulary, Hashed, Binned, Scaled, Bag, Matrix)}


def to_state(encoding: Encoding) -> dict[str, Any]:
    fields = {field.name: getattr(encoding, field.name) for field in dataclasses.fields(encoding)}
    inner = {"items": to_state(encoding.items)} if isinstance(encoding, Bag) else {}
    return {"encoding": type(encoding).__name__.lower()} | fields | inner


def from_state(state: dict[str, Any]) -> Any:
    fields = {key: from_state(value) if key == "items" else value for key, value in state.items() if key != "encoding"}
    return _BY_NAME[state["encoding"]](**fields)
