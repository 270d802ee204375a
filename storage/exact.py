"""Whole numbers may be ids, so none is rounded on the way to another dtype unless the user casts it."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from symrt.storage.buffers import Buffer, Csr, RowSparse
from symrt.storage.device import Array
from symrt.storage.dtypes import FLOAT32, FLOAT64, INT64
from symrt.storage.errors import MXNetValueError


@functools.cache
def counts_below(dtype: np.dtype) -> int:
    """The first whole number that a dtype lacks, or cannot tell from the next."""
    if dtype.kind == "f":
        return 2 ** (np.finfo(dtype).nmant + 1)
    return 2 if dtype.kind == "b" else np.iinfo(dtype).max + 1


@functools.cache
def may_change(source: np.dtype, target: np.dtype) -> bool:
    """Whether a conversion needs checking. One to bool asks only which values are zero."""
    if target.kind == "b":
        return False
    return not np.can_cast(source, target) or counts_below(source) > counts_below(target)


def _is_within(values: Array, limit: int) -> bool:
    return not values.size or -limit < values.min().item() <= values.max().item() < limit


def first_changed(values: Array, dtype: np.dtype) -> Any:
    """The first of `values` that `dtype` would turn into another id, or None.

    Floats are measurements, which a narrower float may round, unless their whole column is whole numbers.
    """
    if not may_change(values.dtype, dtype) or (dtype.kind == "f" and _is_within(values, counts_below(dtype))):
        return None
    with np.errstate(all="ignore"):
        converted = values.astype(dtype)
        changed = (converted.astype(values.dtype) if dtype.kind == "f" else converted) != values
        if values.dtype.kind == dtype.kind == "f":
            rows = tuple(range(max(values.ndim - 1, 1))) if values.ndim else None
            changed &= (abs(values) < counts_below(values.dtype)) & ~(values % 1 > 0).any(axis=rows)
    return values[changed][0].item() if changed.any() else None


def check_exact(values: Array, dtype: np.dtype, what: str, cure: str = "") -> None:
    """Raise if converting `values`, which the message calls `what`, would change an id. `cure` says how to keep it."""
    if (value := first_changed(values, dtype)) is not None:
        raise MXNetValueError(
            f"{what} holds {value}, which {dtype} cannot hold. {cure or 'Use a dtype that can'}; "
            f"or, if the value may change, convert it yourself with astype({dtype.name!r})"
        )


def check_fits(source: Buffer, dtype: np.dtype, what: str, cure: str = "") -> None:
    """`check_exact` for a buffer. It reads nothing unless the dtypes `may_change` a value."""
    if may_change(source.dtype, dtype):
        with source.device.current():
            stored = source.values if isinstance(source, Csr | RowSparse) else source.dense_array()
            check_exact(stored, dtype, what, cure)


def exact_dtype(values: Array) -> np.dtype:
    """float32 or, if that could round an id among `values`, the next of float64 and int64 that cannot."""
    if values.dtype.kind == "f":
        return FLOAT32 if first_changed(values, FLOAT32) is None else FLOAT64
    return next((dtype for dtype in (FLOAT32, FLOAT64) if _is_within(values, counts_below(dtype))), INT64)


def check_can_number(count: int, dtype: np.dtype) -> None:
    """Raise unless `dtype` tells apart the positions of `count` things."""
    if count > counts_below(dtype):
        raise MXNetValueError(f"{dtype} cannot number {count:,} positions exactly; give dtype='int64'")
