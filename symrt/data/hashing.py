"""Feature hashing: categories become column numbers with no vocabulary to build, store or keep in step."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from symrt.data.background import ahead
from symrt.data.batch import warn, whole_number
from symrt.data.columns import Bags, Coded, Converter, Form, Integers, Masked, Origin, named_columns
from symrt.data.kernels import compiled
from symrt.data.rows import SparseRows, to_ndarray
from symrt.data.table import Table
from symrt.data.text import Text, encoded
from symrt.storage.dtypes import FLOAT32, column_dtype
from symrt.storage.errors import MXNetTypeError, MXNetValueError

Columns = Mapping[Any, Any] | Any  # Or a pandas, Polars or Arrow table, or a Table.
Fields = list[tuple[Any, Any]]

MOST_FEATURES = 2**63 - 1

_TASK_VALUES = (
    500_000  # What a thread hashes at a time. Not a power of two, or the fields' rows would share cache sets.
)
_CURE = "; pass bits=64 to hash an id alike in every type and library, or bits=32 to keep this hash"
_DOUBTS = {
    "floats": "holds floats, and 1.0 hashes otherwise than 1 and '1'" + _CURE,
    "missing": "has missing values, and None, NaN, NA and a blank each hash differently" + _CURE,
    "bytes": "holds bytes, and b'a' hashes otherwise than 'a'" + _CURE,
    "lists": "holds lists, each of which is hashed whole; pass bits=64 to hash their items, or bits=32 to keep this",
    "rounded": "holds floats too large to tell neighbouring ids apart; load the ids as integers or text",
}


def hash_ids(categorical: Columns, num_features: int | None = None, *, bits: int | None = None) -> Any:
    """An array with a row for each example and a column for each field: ids below `num_features`, for `Embedding`.

    `categorical` maps a field's name to its values: it is a dict, a Table, or a pandas, Polars or Arrow table.
    Without `num_features` the ids have 63 bits, and in practice never collide. They are int32 if they fit.

    `bits` chooses the hash. 32 is scikit-learn's FeatureHasher on the text `name=value`, and the default where
    `num_features` is below 2**31. With 64, an id is the same as an int, a float or text, and all missing values are
    alike. Either is the same in every process, on every machine and in every release.
    """
    return to_ndarray(Hasher(num_features, bits).ids(*_fields(categorical)))


def hash_features(
    categorical: Columns, num_features: int | None = None, numeric: Columns | None = None, *, bits: int | None = None
) -> Any:
    """A float32 CSR array, `num_features` wide, with a 1 for each field at the column that `hash_ids` gives it.

    A column of lists gives a 1 for each item. A field of `numeric` puts its value in the column that its name hashes
    to. Fields that collide are summed.
    """
    fields, origin = _fields(categorical)
    return to_ndarray(Hasher(num_features, bits).rows(fields, [] if numeric is None else _fields(numeric)[0], origin))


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
        self._settled = set(_DOUBTS) if bits == 32 else set()  # Doubts that need no warning, or have had it.

    def ids(self, fields: Fields, origin: Origin) -> np.ndarray:
        """A row of ids for each example."""
        ids = np.empty((_common_length(fields), len(fields)), self._dtype)
        forms = self._converted(fields, origin)
        for name, form in forms:
            if isinstance(form, Bags):
                raise MXNetValueError(f"the field {name!r} holds lists, which have no single id; use hash_features")
        fill = self._filler(forms)

        def work(rows: slice) -> None:
            block = np.empty((len(fields), rows.stop - rows.start), self._dtype)
            fill(rows, block)
            ids[rows] = block.T

        for _ in ahead(work, _tasks(*ids.shape)):
            pass
        return ids

    def rows(self, categorical: Fields, numeric: Fields, origin: Origin) -> SparseRows:
        """A CSR row for each example."""
        count, forms = _common_length(categorical + numeric), self._converted(categorical, origin)
        singles: Fields = [(name, form) for name, form in forms if not isinstance(form, Bags)]
        rows = self._single_rows(singles, [(name, _finite(name, column)) for name, column in numeric], count)
        bags = [
            (self._all_ids(name, form.items, form.bounds[-1]), form) for name, form in forms if isinstance(form, Bags)
        ]
        return _with_bags(rows, [(ids, form.bounds) for ids, form in bags]) if bags else rows

    def _single_rows(self, forms: list[tuple[Any, Form]], numeric: Fields, count: int) -> SparseRows:
        """Rows with one entry for each field."""
        fields, fill = len(forms) + len(numeric), self._filler(forms)
        numeric_ids = self._name_ids([name for name, _ in numeric])
        indices, values = np.empty(count * fields, self._dtype), np.empty(count * fields, np.float32)
        indptr = np.zeros(count + 1, np.int64)
        from_fields = compiled("rows", "from_fields", FLOAT32, self._dtype)

        def work(rows: slice) -> tuple[slice, int]:
            shape, at = (fields, rows.stop - rows.start), rows.start * fields
            ids, weights = np.empty(shape, self._dtype), np.ones(shape if numeric else 0, np.float32)
            fill(rows, ids)
            for place, (_, numbers) in enumerate(numeric, len(forms)):
                ids[place], weights[place] = numeric_ids[place - len(forms)], numbers[rows]
            return rows, from_fields(ids.ravel(), weights.ravel(), fields, indptr[1:][rows], indices[at:], values[at:])

        end = 0
        for rows, entries in ahead(work, _tasks(count, fields)):
            if end != (at := rows.start * fields):  # Collisions have left a gap.
                for part in (indices, values):
                    part[end : end + entries] = part[at : at + entries]
            indptr[1:][rows] += end
            end += entries
        return SparseRows(values[:end], indices[:end], indptr, self.width)

    def _converted(self, fields: Fields, origin: Origin) -> list[tuple[Any, Form]]:
        converter, at = Converter(self._is_wide, origin), 0
        forms: list[tuple[Any, Form]] = []
        few = [converter.few_plain_values(column) for _, column in fields]
        # A short request's columns share one text, and so one call of the kernel.
        shared = Text.of_strings([value for values in few for value in values or ()])
        for (name, column), values in zip(fields, few):
            forms.append((name, converter.convert(column) if values is None else shared[at : (at := at + len(values))]))
            if _length(forms[-1][1]) != len(column):
                raise MXNetValueError(f"the field {name!r} must be a sequence with one value for each row")
            while converter.doubts:
                if (doubt := converter.doubts.pop()) not in self._settled:
                    self._settled.add(doubt)
                    warn(f"the field {name!r} {_DOUBTS[doubt]}")
        return forms

    def _filler(self, forms: list[tuple[Any, Form]]) -> Callable[[slice, np.ndarray], None]:
        """A function that writes some rows' ids into a matrix with a row for each field."""
        plain: list[tuple[int, bytes, Text | Integers]] = []
        coded, masked = [], []
        for place, (name, form) in enumerate(forms):
            while isinstance(form, Masked):
                masked.append((place, form.missing, self._all_ids(name, Text.of_strings([form.text]), 1)[0]))
                form = form.values
            if isinstance(form, Coded):
                coded.append((place, form.codes, self._all_ids(name, form.categories, _length(form.categories))))
            elif not isinstance(form, Bags):
                plain.append((place, encoded(str(name) if self._is_wide else f"{name}="), form))

        def fill(rows: slice, ids: np.ndarray) -> None:
            groups: dict[tuple[int, int], list[tuple[int, bytes, Text]]] = {}  # A file's columns take one call.
            for place, prefix, column in plain:
                text = column[rows]
                groups.setdefault((id(text.starts), text.step), []).append((place, prefix, text))
            for group in groups.values():
                self._hash(group, ids)
            for place, codes, known in coded:
                known.take(codes[rows], out=ids[place], mode="clip")
            for place, missing, known in reversed(masked):
                ids[place, missing[rows]] = known

        return fill

    def _all_ids(self, name: Any, form: Form, count: int) -> np.ndarray:
        ids, fill = np.empty((1, count), self._dtype), self._filler([(name, form)])
        for _ in ahead(lambda rows: fill(rows, ids[:, rows]), _tasks(count, 4)):
            pass
        return ids[0]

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


def _length(form: Form) -> int:
    if isinstance(form, Bags):
        return len(form.bounds) - 1
    return len(form.missing if isinstance(form, Masked) else form.codes if isinstance(form, Coded) else form)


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


def _fields(frame: Columns) -> tuple[Fields, Origin]:
    if (found := named_columns(frame)) is None:
        raise MXNetTypeError("give a dict or a data frame, to map each field's name to its values")
    return (found[0], Origin.FILE) if isinstance(frame, Table) else found


def _finite(name: Any, column: Any) -> np.ndarray:
    try:
        with np.errstate(over="ignore"):
            numbers = np.asarray(column, np.float32)
    except (TypeError, ValueError) as error:
        raise MXNetValueError(f"the numeric field {name!r} does not hold numbers: {error}") from None
    if numbers.ndim != 1:
        raise MXNetValueError(f"the numeric field {name!r} must hold one number for each row")
    if not np.isfinite(numbers).all():
        raise MXNetValueError(f"the numeric field {name!r} is not finite in row {np.isfinite(numbers).argmin()}")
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
