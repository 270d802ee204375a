"""Feature hashing: categories become column numbers with no vocabulary to build, store or keep in step."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from symrt.data.background import ahead
from symrt.data.batch import whole_number
from symrt.data.columns import Column
from symrt.data.hashed_text import ColumnSource, Spelled, Speller, text_in
from symrt.data.input_rows import SparseRows, to_ndarray
from symrt.data.kernels import compiled
from symrt.data.sources import is_a, named_columns
from symrt.data.table import Table
from symrt.data.text import Text, encoded
from symrt.storage.dtypes import FLOAT32, column_dtype
from symrt.storage.errors import MXNetTypeError, MXNetValueError

Columns = Mapping[Any, Any] | Any  # Or a pandas, Polars or Arrow table, or a Table.
Fields = list[tuple[Any, Any]]

MOST_FEATURES = 2**63 - 1

# What a thread hashes at a time. Not a power of two, or the fields' rows would share cache sets.
_TASK_VALUES = 500_000


def hash_ids(categorical: Columns, num_features: int | None = None, *, bits: int | None = None) -> Any:
    """An array of ids for `Embedding`, with a row for each example and a column for each field.

    The ids are the same in every process, on every machine and in every release. They are int32 if they fit.

    Parameters
    ----------
    categorical : dict, Table, or a pandas, Polars or Arrow table
        Each field's values, by the field's name.
    num_features : int, optional
        The ids are below this. Without it they have 63 bits, and in practice never collide.
    bits : 32 or 64, optional
        With 64, an id is the same as an int, a float or text, and all missing values are alike. 32 is scikit-learn's
        FeatureHasher on the text `name=value`. That is the default where `num_features` is below 2**31, but it must be
        asked for if there are whole floats, missing values, bytes or lists, whose text depends on their source.
    """
    return to_ndarray(Hasher(num_features, bits).ids(*_fields(categorical)))


def hash_features(
    categorical: Columns, num_features: int | None = None, numeric: Columns | None = None, *, bits: int | None = None
) -> Any:
    """A float32 CSR array with a 1 for each field, at the column that `hash_ids` gives it. Collisions are summed.

    Parameters
    ----------
    categorical : dict, Table, or a pandas, Polars or Arrow table
        Each field's values, by the field's name. A list gives a 1 for each of its items.
    num_features : int, optional
        The array's width, by default 2**63 - 1.
    numeric : dict or table, optional
        Fields of numbers. Each puts its value in the column that its name hashes to. NaN instead gives a 1 at the
        id of a blank in that field.
    bits : 32 or 64, optional
        The hash, as in `hash_ids`.
    """
    fields, origin = _fields(categorical)
    return to_ndarray(Hasher(num_features, bits).rows(fields, [] if numeric is None else _fields(numeric)[0], origin))


def keys_of(column: Column) -> np.ndarray:
    """The 63-bit hash of each value under its column's name. Text is hashed as it is."""
    spelled = Speller(is_wide=True, takes_any_str=False, origin=ColumnSource.PYTHON).spelled(column.name, column)
    if spelled.column.storage == "L":
        raise MXNetValueError(f"column {column.name!r} must hold single values, but holds lists")
    return Hasher(None, 64)._all_ids(spelled.column)


class Hasher:
    """One of the two hashes, for one number of features."""

    def __init__(self, num_features: Any, bits: Any) -> None:
        self.width = MOST_FEATURES if num_features is None else whole_number("num_features", num_features)
        if bits not in (None, 32, 64):
            raise MXNetValueError(f"bits must be 32, 64 or None, not {bits!r}")
        if self.width > (2**31 - 1 if bits == 32 else MOST_FEATURES):
            limit = "2**31 with bits=32" if bits == 32 else "2**63"
            raise MXNetValueError(f"num_features must be less than {limit}, not {num_features}")
        self._is_wide = bits == 64 or self.width >= 2**31
        self._dtype = column_dtype(self.width)
        self._takes_any_str = bits == 32

    def ids(self, fields: Fields, origin: ColumnSource) -> np.ndarray:
        """A row of ids for each example."""
        ids = np.empty((_common_length(fields), len(fields)), self._dtype)
        spelled = self._spelled(fields, origin)
        if lists := [column.name for column, _ in spelled if column.storage == "L"]:
            raise MXNetValueError(f"the field {lists[0]!r} holds lists, which have no single id; use hash_features")
        fill = self._filler(spelled)

        def work(rows: slice) -> None:
            block = np.empty((len(fields), rows.stop - rows.start), self._dtype)
            fill(rows, block)
            ids[rows] = block.T

        for _ in ahead(work, _tasks(*ids.shape)):
            pass
        return ids

    def rows(self, categorical: Fields, numeric: Fields, origin: ColumnSource) -> SparseRows:
        """A CSR row for each example."""
        count, spelled = _common_length(categorical + numeric), self._spelled(categorical, origin)
        singles = [one for one in spelled if one.column.storage != "L"]
        rows = self._single_rows(singles, [(name, _numbers(name, column)) for name, column in numeric], count)
        bags = [column.values for column, _ in spelled if column.storage == "L"]
        return _with_bags(rows, [(self._all_ids(items), bounds) for items, bounds in bags]) if bags else rows

    def _single_rows(self, spelled: list[Spelled], numeric: Fields, count: int) -> SparseRows:
        """Rows with one entry for each field."""
        fields, fill = len(spelled) + len(numeric), self._filler(spelled)
        numeric_ids = self._name_ids([name for name, _ in numeric])
        indices, values = np.empty(count * fields, self._dtype), np.empty(count * fields, np.float32)
        indptr = np.zeros(count + 1, np.int64)
        from_fields = compiled("csr_rows", "from_fields", FLOAT32, self._dtype)

        def work(rows: slice) -> tuple[slice, int]:
            shape, at = (fields, rows.stop - rows.start), rows.start * fields
            ids, weights = np.empty(shape, self._dtype), np.ones(shape if numeric else 0, np.float32)
            fill(rows, ids)
            for place, (name, numbers) in enumerate(numeric, len(spelled)):
                ids[place], weights[place] = numeric_ids[place - len(spelled)], numbers[rows]
                if (is_missing := np.isnan(weights[place])).any():
                    ids[place, is_missing], weights[place, is_missing] = self._id_of(name, ""), 1
            return rows, from_fields(ids.ravel(), weights.ravel(), fields, indptr[1:][rows], indices[at:], values[at:])

        end = 0
        for rows, entries in ahead(work, _tasks(count, fields)):
            if end != (at := rows.start * fields):  # Collisions have left a gap.
                for part in (indices, values):
                    part[end : end + entries] = part[at : at + entries]
            indptr[1:][rows] += end
            end += entries
        return SparseRows(values[:end], indices[:end], indptr, self.width)

    def _spelled(self, fields: Fields, origin: ColumnSource) -> list[Spelled]:
        spelled = Speller(self._is_wide, self._takes_any_str, origin).spell(fields)
        for (name, values), (column, _) in zip(fields, spelled):
            if len(column) != len(values):
                raise MXNetValueError(f"the field {name!r} must be a sequence with one value for each row")
        return spelled

    def _filler(self, spelled: list[Spelled]) -> Callable[[slice, np.ndarray], None]:
        """A function that writes some rows' ids into a matrix with a row for each field."""
        plain, coded, masked = [], [], []
        for place, (column, missing_text) in enumerate(spelled):
            if column.missing is not None:
                masked.append((place, column.missing, self._id_of(column.name, missing_text)))
            if column.codes is not None:
                coded.append((place, column.codes, self._all_ids(Column(column.name, column.values))))
            else:
                plain.append((place, encoded(str(column.name) if self._is_wide else f"{column.name}="), column))

        def fill(rows: slice, ids: np.ndarray) -> None:
            groups: dict[tuple[int, int], list[tuple[int, bytes, Text]]] = {}  # A file's columns take one call.
            for place, prefix, column in plain:
                text = text_in(column, rows)
                groups.setdefault((id(text.starts), text.step), []).append((place, prefix, text))
            for group in groups.values():
                self._hash(group, ids)
            for place, codes, known in coded:
                known.take(codes[rows], out=ids[place], mode="clip")
            for place, missing, missing_id in masked:
                ids[place, missing[rows]] = missing_id

        return fill

    def _all_ids(self, column: Column) -> np.ndarray:
        ids, fill = np.empty((1, len(column)), self._dtype), self._filler([Spelled(column)])
        if 0 < len(column) <= _TASK_VALUES // 4:
            fill(slice(0, len(column)), ids)
            return ids[0]
        for _ in ahead(lambda rows: fill(rows, ids[:, rows]), _tasks(len(column), 4)):
            pass
        return ids[0]

    def _id_of(self, name: Any, text: str) -> int:
        return self._all_ids(Column(name, Text.of_strings([text])))[0]

    def _name_ids(self, names: list[Any]) -> np.ndarray:
        """A numeric field's id is that of its name, as a value of no field."""
        ids = np.empty((1, len(names)), self._dtype)
        if names:
            self._hash([(0, b"", Text.of_strings(list(map(str, names))))], ids)
        return ids[0]

    def _hash(self, columns: list[tuple[int, bytes, Text]], ids: np.ndarray) -> None:
        """Hash columns that share their arrays. Each comes with its row of `ids`, and its name as it is hashed."""
        places, prefixes, texts = zip(*columns)
        text, firsts = texts[0], np.array([text.first for text in texts], np.int64)
        data = text.data if len(text.data) >= 4 else np.resize(text.data, 4)  # Kernels read whole words.
        cells = (data, text.starts, text.ends, firsts, text.step, text.count)
        kernel = compiled("hashing", "xxh64" if self._is_wide else "murmur3", None, self._dtype)
        kernel(*_packed(prefixes), *cells, self.width, np.array(places, np.int64), ids.ravel())


@functools.lru_cache(1024)
def _packed(names: tuple[bytes, ...]) -> tuple[np.ndarray, np.ndarray]:
    return np.frombuffer(b"".join(names) + bytes(4), np.uint8), np.cumsum([0, *map(len, names)], dtype=np.int64)


def _tasks(rows: int, fields: int) -> Iterator[slice]:
    step = max(_TASK_VALUES // max(fields, 1), 200)
    return (slice(start, min(start + step, rows)) for start in range(0, rows, step))


def _with_bags(rows: SparseRows, bags: list[tuple[np.ndarray, np.ndarray]]) -> SparseRows:
    """Add a 1 for each id of some bags, which are given as ids and their rows' bounds."""
    indptr = rows.indptr + sum(bounds for _, bounds in bags)
    indices, values = np.empty(indptr[-1], rows.indices.dtype), np.ones(indptr[-1], np.float32)
    free = indptr[:-1].copy()
    for ids, bounds in [*bags, (rows.indices, rows.indptr)]:
        places = np.repeat(free - bounds[:-1], np.diff(bounds)) + np.arange(len(ids))
        indices[places] = ids
        free += np.diff(bounds)
    values[places] = rows.values
    return SparseRows.summed(values, indices, indptr, rows.width)


def _fields(frame: Columns) -> tuple[Fields, ColumnSource]:
    if (found := named_columns(frame)) is None:
        raise MXNetTypeError("give a dict or a data frame, to map each field's name to its values")
    if isinstance(frame, Table):
        return found, ColumnSource.FILE
    is_arrow = is_a(frame, "pyarrow", "Table", "RecordBatch") or is_a(frame, "polars", "DataFrame")
    return found, ColumnSource.ARROW if is_arrow else ColumnSource.PYTHON


def _numbers(name: Any, column: Any) -> np.ndarray:
    try:
        with np.errstate(over="ignore"):
            numbers = np.asarray(column, np.float32)
    except (TypeError, ValueError) as error:
        raise MXNetValueError(f"the numeric field {name!r} does not hold numbers: {error}") from None
    if numbers.ndim != 1:
        raise MXNetValueError(f"the numeric field {name!r} must hold one number for each row")
    if np.isinf(numbers).any():
        raise MXNetValueError(f"the numeric field {name!r} is not finite in row {np.isinf(numbers).argmax()}")
    return numbers


def _common_length(fields: Fields) -> int:
    if not fields:
        raise MXNetValueError("there are no fields to hash")
    for name, column in fields:
        if isinstance(column, (str, bytes)) or not hasattr(column, "__len__") or getattr(column, "ndim", 1) != 1:
            raise MXNetValueError(f"the field {name!r} must be a sequence with one value for each row")
        if len(column) != len(fields[0][1]):
            raise MXNetValueError(f"the field {name!r} has {len(column)} rows and {fields[0][0]!r} {len(fields[0][1])}")
    return len(fields[0][1])
