"""`x[key]` and `x[key] = value`, on buffers."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from symrt.frontend.foreign import host_array, is_array
from symrt.ops.core.record import OPERATORS
from symrt.ops.library.lookups import whole_ids
from symrt.runtime.eager import invoke
from symrt.storage.buffers import Buffer, Csr, Dense, Pattern
from symrt.storage.device import CPU, MAX_RANK, Array, Shape
from symrt.storage.dtypes import BOOL, INT64
from symrt.storage.errors import MXNetIndexError, MXNetTypeError, MXNetValueError
from symrt.storage.writes import note_write


class MXNetKeyError(MXNetIndexError, MXNetTypeError, MXNetValueError):
    """An index is of a kind that the array does not take. MXNet raises each of these classes for some."""


def is_everything(key: Any) -> bool:
    return key is Ellipsis or (isinstance(key, slice) and key.start is key.stop is key.step is None)


def read(buffer: Dense, key: Any) -> Dense:
    """NumPy's indexing. The result shares memory if the key has no array and selects one contiguous block."""
    device = buffer.device
    with device.current():
        part = buffer.array[_parse(buffer, key)]
        return Dense(device.xp.ascontiguousarray(part).reshape(part.shape or (1,)), device)


def write(buffer: Dense, key: Any, value: Array) -> None:
    """Assign an array of the buffer's device, or a NumPy scalar, broadcasting it."""
    device, items = buffer.device, _parse(buffer, key)
    with device.current():
        note_write(buffer, None if any(map(is_array, items)) else buffer.array[items])
        if np.ndim(value) and device.xp.may_share_memory(buffer.array, value):
            value = value.copy()
        try:
            buffer.array[items] = device.castable(value, buffer.dtype)
        except (TypeError, ValueError) as error:
            shape = buffer.array[items].shape or (1,)
            raise MXNetValueError(
                f"cannot assign an array of shape {value.shape} to a part of shape {shape}"
            ) from error


def _parse(buffer: Dense, key: Any) -> tuple[Any, ...]:
    """The key for the device's own indexing, checked: CuPy would wrap a position that is out of range."""
    items = [_parse_item(item) for item in (key if isinstance(key, tuple) else (key,))]
    if not any(item is Ellipsis for item in items):
        items.append(Ellipsis)  # the result is then an array even if it has one element
    widths = [0 if item is None or item is Ellipsis else item.ndim if _is_mask(item) else 1 for item in items]
    spare, axis = len(buffer.shape) - sum(widths), 0
    if spare < 0 or len(items) > MAX_RANK or sum(item is Ellipsis for item in items) > 1:
        raise MXNetKeyError(f"too many indices for an array of shape {buffer.shape}")
    for item, width in zip(items, widths):
        if isinstance(item, int | np.ndarray):
            _check_range(item, buffer.shape, axis)
        axis += spare if item is Ellipsis else width
    if len(arrays := [item for item in items if isinstance(item, np.ndarray)]) > 1:
        try:
            np.broadcast_shapes(*((item.sum(),) if _is_mask(item) else item.shape for item in arrays))
        except ValueError:
            raise MXNetKeyError(f"the arrays in the key {key!r:.100} cannot be broadcast together") from None
    return tuple([buffer.device.from_host(item) if isinstance(item, np.ndarray) else item for item in items])


def _parse_item(item: Any) -> Any:
    if item is None or item is Ellipsis:
        return item
    try:
        if isinstance(item, slice):
            item.indices(0)  # raises for a step of 0, and for bounds that are not integers
            return item
        if isinstance(item, list | tuple | range) or is_array(item):
            positions = host_array(item)
            if getattr(item, "_is_mask", False) and positions.dtype != BOOL:
                raise TypeError(
                    "a comparison gives the numbers 0 and 1. "
                    "Use astype('bool') to select where it holds, or astype('int64') for the positions 0 and 1"
                )
            return positions if positions.dtype == BOOL else whole_positions(positions).astype(INT64, copy=False)
        return int(operator.index(item))
    except (TypeError, ValueError) as error:
        raise MXNetKeyError(f"cannot index an array with {item!r:.100}: {error}") from None


def whole_positions(positions: np.ndarray) -> np.ndarray:
    """Positions in a signed integer dtype."""
    with CPU.current():
        return positions if positions.dtype.kind == "i" else whole_ids(np, positions)


def _is_mask(item: Any) -> bool:
    return isinstance(item, np.ndarray) and item.dtype == BOOL


def _check_range(item: Any, shape: Shape, axis: int) -> None:
    if _is_mask(item):
        if item.shape != shape[axis : axis + item.ndim]:
            raise MXNetIndexError(f"a mask of shape {item.shape} does not fit an array of shape {shape} at axis {axis}")
        return
    if isinstance(item, np.ndarray) and not item.size:
        return
    extremes = (item,) if isinstance(item, int) else (item.min(), item.max())
    for extreme in extremes:
        if not -shape[axis] <= int(extreme) < shape[axis]:
            raise MXNetIndexError(f"index {extreme} is out of bounds for axis {axis} with size {shape[axis]}")


def selects_a_matrix(key: Any) -> bool:
    """Whether NumPy gives a matrix for this key into one: it has slices, and at most one vector."""
    items = [_parse_item(item) for item in (key if isinstance(key, tuple) else (key,))]
    others = [item for item in items if not isinstance(item, slice)]
    return 1 <= len(items) <= 2 and len(others) <= 1 and all(np.ndim(item) == 1 for item in others)


def read_csr(matrix: Csr, key: Any) -> Buffer:
    """Some rows, or with a pair some rows and columns. An integer keeps its axis."""
    if not isinstance(key, tuple):
        return read_csr_rows(matrix, key)
    items = list(map(_parse_item, key))
    if len(items) != 2 or all(map(np.ndim, items)) or not isinstance(items[1], int | slice | np.ndarray):
        raise MXNetKeyError("a csr array is indexed by rows, or by rows and columns of which at most one is a vector")
    (rows, item), width, device = items, matrix.shape[1], matrix.device
    part = matrix if is_everything(rows) else read_csr_rows(matrix, rows)
    if isinstance(item, slice) and (columns := range(width)[item]).step == 1:
        op, bounds = OPERATORS["slice_axis"], {"begin": columns.start, "end": columns.start + len(columns)}
        return invoke(op, op.parse({"axis": 1, **bounds}), [part], device)[0]
    item = np.arange(*item.indices(width)) if isinstance(item, slice) else np.atleast_1d(item)
    if item.ndim > 1:
        raise MXNetKeyError("the columns of a csr array are selected by an integer, a slice or a vector")
    _check_range(item, matrix.shape, 1)
    return _take(part, np.flatnonzero(item) if _is_mask(item) else item, axis=1)


def _take(matrix: Buffer, positions: np.ndarray, axis: int) -> Buffer:
    take, device = OPERATORS["take"], matrix.device
    ids = Dense(device.from_host(np.require(positions, requirements=["C", "W"])), device)
    return invoke(take, take.parse({"mode": "wrap", "axis": axis}), [matrix, ids], device)[0]


def read_csr_rows(matrix: Csr, key: Any) -> Buffer:
    """The rows that an integer, a slice, a vector of positions or a mask selects, at the cost of those rows."""
    item, rows = _parse_item(key), matrix.shape[0]
    if isinstance(item, slice):
        start, stop, step = item.indices(rows)
        if step == 1:
            return _csr_block(matrix, start, max(start, stop))
        item = np.arange(start, stop, step)
    if item is None or np.ndim(item) > 1:
        raise MXNetKeyError("the rows of a csr array are selected by an integer, a slice or a vector")
    _check_range(item, matrix.shape, 0)
    if isinstance(item, int):
        return _csr_block(matrix, item % rows, item % rows + 1)
    positions = np.flatnonzero(item) if _is_mask(item) else item.reshape(-1)
    if not positions.size:
        return _csr_block(matrix, 0, 0)
    return _take(matrix, positions, axis=0)


def _csr_block(matrix: Csr, start: int, stop: int) -> Csr:
    """CSR parts are never modified, so the block shares them."""
    pattern, device = matrix.pattern, matrix.device
    with device.current():
        out = Csr((stop - start, matrix.shape[1]), matrix.dtype, device)
        begin, end = int(pattern.indptr[start]), int(pattern.indptr[stop])
        out.set(Pattern(pattern.indptr[start : stop + 1] - begin, pattern.indices[begin:end]), matrix.values[begin:end])
    return out
