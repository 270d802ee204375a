"""Compiling the CUDA C in kernels/, and launching it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from importlib import resources
from typing import Any, cast

import numpy as np

from symrt.storage.cuda import CudaDevice
from symrt.storage.device import Array, Device
from symrt.storage.dtypes import BOOL, FLOAT16, FLOAT32, FLOAT64, INT8, INT32, INT64, UINT8

WARP, BLOCK = 32, 256  # as in common.cuh
FULL_DEVICE = 2**17  # about how many threads keep a large GPU busy
MOST_INPUTS = 32  # of a generated kernel, whose arguments must fit in 4 KiB
FLOATS = (FLOAT32, FLOAT64, FLOAT16)
C_TYPES = {
    FLOAT32: "float",
    FLOAT64: "double",
    FLOAT16: "__half",
    UINT8: "unsigned char",
    INT8: "signed char",
    INT32: "int",
    INT64: "i64",
    BOOL: "bool",
}

Launch = Callable[..., None]


@functools.cache
def _read(file: str) -> str:
    return (resources.files(__package__) / "kernels" / file).read_text()


def instantiate(file: str, name: str, *template: np.dtype | int, generated: str = "") -> tuple[str, str]:
    """The source and the C++ name of a kernel with these template arguments. `generated` goes before the file."""
    arguments = [str(argument) if isinstance(argument, int) else C_TYPES[argument] for argument in template]
    header = "#include <cuda_fp16.h>\n" if "__half" in arguments else ""
    formulas = _read("formula.cuh") + generated if generated else ""
    return header + _read("common.cuh") + formulas + _read(
        file
    ), f"{name}<{', '.join(arguments)}>" if template else name


@functools.cache
def kernel(device: Device, file: str, name: str, *template: np.dtype | int, generated: str = "") -> Launch:
    """A function `launch(threads, *arguments)`. The first launch compiles the kernel, unless CuPy has it on disk.

    CuPy checks no argument. Give a Python int for an i64, a Python float for a double, a contiguous array or None
    for a pointer, and a `structure` for a struct.
    """
    function = None

    def launch(threads: int, *arguments: Any) -> None:
        nonlocal function
        if not threads:
            return  # CuPy would launch one block
        if function is None:
            source, expression = instantiate(file, name, *template, generated=generated)
            function = device.xp.RawModule(code=source, name_expressions=[expression]).get_function(expression)
        function((ceil_divide(threads, BLOCK),), (BLOCK,), arguments)

    return launch


def structure(values: Any, dtype: np.dtype) -> np.ndarray:
    """A struct that holds these values. CuPy passes a NumPy array of one element by value."""
    values = np.array(values, dtype).reshape(-1)
    return values.view(np.dtype((np.void, values.nbytes)))


def ceil_divide(count: int, size: int) -> int:
    return -(-count // size)


def warp_team(length: int) -> int:
    """How many of a warp's lanes `length` elements keep busy, as a power of two."""
    return min(1 << max(length - 1, 0).bit_length(), WARP)


def team_size(length: int) -> int:
    """How many threads share a reduction over `length` neighbouring elements."""
    return BLOCK if length > 2048 else warp_team(length)


def line_team(outer: int, length: int, inner: int) -> int:
    """How many threads share a line. Across an inner axis, teams of one read neighbours, if there are enough lines."""
    return 1 if inner > 1 and outer * inner >= FULL_DEVICE // 8 else team_size(length)


def wide_dtype(dtype: np.dtype) -> np.dtype:
    """`Wide<T>` in common.cuh."""
    return FLOAT32 if dtype == FLOAT16 else INT32 if dtype.itemsize == 1 else dtype


def fault_record(device: Device) -> Array:
    """Where a kernel notes a bad id. The device's next read looks there."""
    gpu = cast(CudaDevice, device)
    gpu.may_have_fault = True
    return gpu.fault
