"""What the host sides of kernels share."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from symrt.ops.cpu.jit import kernel
from symrt.storage.buffers import Buffer, Dense
from symrt.storage.dtypes import FLOAT32, FLOAT64

REALS = (FLOAT32, FLOAT64)
MISS = 32  # the work of reaching a row at random, in elements streamed


def tiling(width: int, dtype: np.dtype, most_bytes: int = 256) -> dict[str, Any]:
    """The constants of a kernel that covers a row of `width` in the fewest vectors of at most `most_bytes`.

    Their length is a power of two. LLVM carries any other vector through a loop as scalars, ten times slower.
    """
    lanes = min(1 << max(width - 1, 0).bit_length(), most_bytes // dtype.itemsize)
    return {"LANES": lanes, "EXACT": lanes == width}


def row_kernel(name: str, buffer: Buffer, index: np.dtype | None = None, **constants: Any) -> Callable[..., Any]:
    """A kernel of kernels/rows.py, for the rows of `buffer`."""
    return kernel("rows", name, buffer.dtype, index, **tiling(row_width(buffer), buffer.dtype), **constants).run


def row_width(buffer: Buffer) -> int:
    return math.prod(buffer.shape[1:])


def has_real_rows(buffer: Buffer) -> bool:
    return buffer.dtype in REALS and row_width(buffer) > 0


def whole_table(buffer: Any) -> np.ndarray | None:
    """The flat memory of a dense buffer, or of a row_sparse one that stores every row."""
    if isinstance(buffer, Dense):
        return buffer.flat
    return buffer.value_buffer if buffer.count == buffer.shape[0] else None
