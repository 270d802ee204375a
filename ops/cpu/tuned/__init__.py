"""The host side of the CPU's tuned kernels: which calls each accepts, and its launches."""

from symrt.ops.cpu.tuned import (
    along_axis,
    blocks,
    catch_up,
    checks,
    dropout,
    finite,
    grouping,
    growing,
    maps,
    products,
    row_reads,
    segments,
    softmax,
    transposed,
    updates,
)

__all__ = [
    "along_axis",
    "blocks",
    "catch_up",
    "checks",
    "dropout",
    "finite",
    "grouping",
    "growing",
    "maps",
    "products",
    "row_reads",
    "segments",
    "softmax",
    "transposed",
    "updates",
]
