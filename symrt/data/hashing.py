"""Feature hashing: categories become column numbers with no vocabulary to build, store or keep in step."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from symrt.data.batch import whole_number
from symrt.data.rows import SparseRows, to_ndarray
from symrt.ops.cpu.jit import kernel
from symrt.storage.errors import MXNetTypeError, MXNetValueError

Columns = Mapping[Any, Any]

_TEMPLATE = Path(__file__).with_name("hash_kernel.py")


def hash_ids(categorical: Columns, num_features: int) -> Any:
    """An int32 array with a row for each example and a column for each field: ids for `Embedding`.

    `categorical` maps a field's name to its values. The id is the hash of the text `name=value`, as in
    scikit-learn's FeatureHasher, so it is the same in every process, on every machine and in every release.
    """
    return to_ndarray(_ids(categorical, hash_width(num_features)))


def hash_features(categorical: Columns, num_features: int, numeric: Columns | None = None) -> Any:
    """A float32 CSR array, `num_features` wide, with a 1 for each field at the column that `hash_ids` gives it.

    A field of `numeric` puts its value in the column that its name hashes to. Fields that collide are summed.
    """
    return to_ndarray(hashed_rows(categorical, hash_width(num_features), {} if numeric is None else numeric))


def hash_width(num_features: Any) -> int:
    width = whole_number("num_features", num_features)
    if width >= 2**31:
        raise MXNetValueError(f"num_features must be less than 2**31 for hashing, not {width}")
    return width


def hashed_rows(categorical: Columns, width: int, numeric: Columns) -> SparseRows:
    rows = _common_length(categorical, numeric)
    fields = len(categorical.keys())
    indices = np.empty((rows, fields + len(numeric.keys())), np.int32)
    values = np.ones(indices.shape, np.float32)
    if fields:
        indices[:, :fields] = _ids(categorical, width)
    for place, (name, column) in enumerate(numeric.items(), fields):
        indices[:, place] = _hash("", [str(name)], width)
        values[:, place] = _finite(name, column)
    return SparseRows.summed(values.ravel(), indices.ravel(), np.arange(rows + 1) * indices.shape[1], width)


def _ids(categorical: Columns, width: int) -> np.ndarray:
    ids = np.empty((_common_length(categorical), len(categorical.keys())), np.int32)
    for place, (name, column) in enumerate(categorical.items()):
        ids[:, place] = _hash(f"{name}=", column.tolist() if hasattr(column, "tolist") else column, width)
    return ids


def _hash(prefix: str, values: Any, width: int) -> np.ndarray:
    hashes = np.empty(len(values), np.int64)
    if not len(values):
        return hashes
    text = np.frombuffer(bytearray(_encoded(prefix + f"\0{prefix}".join(map(str, values)) + "\0")), np.uint8)
    ends = np.flatnonzero(text == 0)
    if len(ends) != len(values):  # Some value holds the separator.
        ends = np.cumsum([len(_encoded(f"{prefix}{value}")) + 1 for value in values]) - 1
    kernel(_TEMPLATE, "murmur3").run(text, ends, hashes)
    return np.minimum(hashes, 2**32 - hashes) % width  # The size of the hash, read as a signed number.


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def _finite(name: Any, column: Any) -> np.ndarray:
    try:
        with np.errstate(over="ignore"):
            numbers = np.asarray(column, np.float32)
    except (TypeError, ValueError) as error:
        raise MXNetValueError(f"the numeric field {name!r} does not hold numbers: {error}") from None
    if not np.isfinite(numbers).all():
        raise MXNetValueError(f"the numeric field {name!r} is not finite in row {np.isfinite(numbers).argmin()}")
    return numbers


def _common_length(*groups: Columns) -> int:
    if not all(hasattr(group, "items") for group in groups):
        raise MXNetTypeError("give a dict or a data frame, to map each field's name to its values")
    fields = [field for group in groups for field in group.items()]
    if not fields:
        raise MXNetValueError("there are no fields to hash")
    for name, column in fields:
        if isinstance(column, (str, bytes)) or not hasattr(column, "__len__") or getattr(column, "ndim", 1) != 1:
            raise MXNetValueError(f"the field {name!r} must be a sequence with one value for each row")
        if len(column) != len(fields[0][1]):
            raise MXNetValueError(f"the field {name!r} has {len(column)} rows and {fields[0][0]!r} {len(fields[0][1])}")
    return len(fields[0][1])
