"""Clipping gradients by their joint norm."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from symrt.frontend.ndarray import NDArray
from symrt.storage.buffers import Buffer, Csr, Dense
from symrt.storage.device import Array
from symrt.storage.dtypes import FLOAT64
from symrt.storage.errors import MXNetValueError


def clip_global_norm(arrays: Sequence[NDArray], max_norm: float) -> float:
    """Scale the arrays in place so that their joint 2-norm is at most `max_norm`, and return the norm they had.

    Sparse arrays stay sparse, and cost only what they store. If the norm is not finite nothing changes.
    """
    check_max_norm(max_norm)
    buffers = [array._buffer for array in arrays]
    if not buffers:
        return 0.0
    squares = sum_of_squares(buffers)
    scale_to_norm(buffers, squares, max_norm)
    return float(buffers[0].device.to_host(squares)[0]) ** 0.5


def check_max_norm(max_norm: float) -> None:
    if not max_norm > 0:
        raise MXNetValueError(f"the norm to clip gradients to must be positive, got {max_norm}")


def sum_of_squares(buffers: Sequence[Buffer]) -> Array:
    """One float64, left on the first buffer's device so that nothing waits for it."""
    home = buffers[0].device
    total = home.zeros((1,), FLOAT64)
    for buffer in buffers:
        with buffer.device.current():
            own = _own_squares(buffer)
        with home.current():
            total += home.fetch(own, buffer.device)
    return total


def scale_to_norm(buffers: Sequence[Buffer], squares: Array, max_norm: float) -> None:
    home = buffers[0].device
    with home.current():
        xp = home.xp
        factor = xp.where(xp.isfinite(squares), xp.minimum(max_norm / xp.sqrt(squares), 1.0), 1.0)
    if home.kind == "cpu" and factor[0] == 1:
        return
    for buffer in buffers:
        with buffer.device.current():
            values, _ = _stored(buffer)
            scale = buffer.device.fetch(factor, home)
            if isinstance(buffer, Csr):  # other arrays may share its values
                buffer.set(buffer.pattern, (values * scale).astype(buffer.dtype))
            else:
                values *= scale


def _stored(buffer: Any) -> tuple[Array, Array | None]:
    """The flat values and, if some of their rows may be a GPU's padding, which repeats a row number, those numbers."""
    if isinstance(buffer, Csr):
        return buffer.values, None
    if buffer.device.kind == "gpu":
        from symrt.ops.cuda.rows import as_table

        return as_table(buffer)[:2]
    return buffer.flat if isinstance(buffer, Dense) else buffer.values.reshape(-1), None


def _own_squares(buffer: Buffer) -> Array:
    xp, (values, rows) = buffer.device.xp, _stored(buffer)
    if xp is np:
        return np.einsum("i,i", values, values, dtype=FLOAT64)[None]  # with no temporary as large as the values
    wide = values.astype(FLOAT64)
    squares = wide * wide
    if rows is not None:
        squares = squares.reshape(len(rows), -1).sum(axis=1)
        squares[1:] = xp.where(rows[1:] != rows[:-1], squares[1:], 0.0)
    return squares.sum(keepdims=True)
