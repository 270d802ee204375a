"""What the host sides of kernels share."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from symrt.ops.core.kernel import Call
from symrt.ops.core.launch import Launch, Parts
from symrt.ops.core.sizes import Size
from symrt.ops.cpu.jit import Compiled, kernel
from symrt.storage.buffers import Buffer, Dense
from symrt.storage.dtypes import FLOAT32, FLOAT64

REALS = (FLOAT32, FLOAT64)
MISS = 32  # the work of reaching a row at random, in elements streamed


def tiling(width: Any, dtype: np.dtype, most_bytes: int = 256) -> dict[str, Any]:
    """The constants of a kernel that covers a row of `width` in the fewest vectors of at most `most_bytes`.

    Their length is a power of two. LLVM carries any other vector through a loop as scalars, ten times slower.
    """
    most = most_bytes // dtype.itemsize
    lanes = most if type(width) is Size else min(1 << max(width - 1, 0).bit_length(), most)
    return {"LANES": lanes, "EXACT": lanes == width}


def row_kernel(name: str, buffer: Buffer, index: np.dtype | None = None, **constants: Any) -> Compiled:
    """A kernel of kernels/table_rows.py, for the rows of `buffer`."""
    return kernel("table_rows", name, buffer.dtype, index, **tiling(row_width(buffer), buffer.dtype), **constants)


def row_width(buffer: Buffer) -> Any:
    return math.prod(buffer.dims[1:])


def elements(buffer: Buffer) -> Any:
    return math.prod(buffer.dims)


def has_real_rows(buffer: Buffer) -> bool:
    return buffer.dtype in REALS and row_width(buffer) != 0


def fraction(work: Any, divisor: int) -> Parts:
    """About `work / divisor`, also for a symbolic size."""
    return Parts(work, divisor, 2**56)


def as_dense(call: Call, table: Any) -> Dense | None:
    """A dense buffer, or the memory of a row_sparse one that is known to store every row."""
    if isinstance(table, Dense):
        return table
    return Dense(table.value_buffer, table.device) if table in call.whole else None


def add_slabs(slabs: Parts, partial: Dense, out: Dense, adds: bool) -> Launch:
    """Sum the results of each slab of a long sum."""
    size, run = elements(out), kernel("products", "add_slabs", out.dtype)
    work = size * (slabs.most // 8 if type(slabs.size) is Size else count_of(slabs))
    return Launch(run, (slabs, size, partial, out, adds), [out], size, work)


def count_of(parts: Parts) -> int:
    """The number of parts or, if that is not known yet, the most that there can be."""
    return parts.most if type(parts.size) is Size else min(max(parts.size // parts.least, 1), parts.most)
