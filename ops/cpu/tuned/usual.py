"""The hand-written kernels that nearly every network on ids needs for training in float32."""

from __future__ import annotations

from symrt.ops.cpu.jit import Compiled, kernel
from symrt.ops.cpu.tuned.products import matmul_kernel
from symrt.ops.cpu.tuned.row_reads import positions_kernel
from symrt.ops.cpu.workers import replay_loop
from symrt.storage.dtypes import FLOAT32, INT32, INT64


def usual_kernels() -> list[Compiled]:
    """In the order in which a first step tends to need them. Numba's come first, since a fit can trace the others."""
    return [
        replay_loop(),
        kernel("grouping", "deal", INT32, INT64),
        kernel("grouping", "match", INT32),
        kernel("grouping", "number", INT32),
        kernel("checks", "check_values", FLOAT32),
        kernel("finite", "squares_overflow", FLOAT32),
        positions_kernel(INT32, "raise", 1),
        *(matmul_kernel(FLOAT32, width) for width in (8, 16, 32, 64)),
        kernel("blocks", "copy_block", FLOAT32),
    ]
