"""Compiling the CUDA C in kernels/, and launching it."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from importlib import resources
from typing import Any, NamedTuple, cast

import numpy as np

from symrt.ops.core.elastic import SizeValues
from symrt.ops.core.sizes import Dimension
from symrt.storage.buffers import Dense, RowSparse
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

MOST_SENT = 480  # as in copies.cu
PACK_BYTES = 16  # the most that a thread can move at once
NARROW_BELOW = 2**31  # a kernel that counts this far does it in 64 bits


@functools.cache
def read_source(file: str) -> str:
    return (resources.files(__package__) / "kernels" / file).read_text()


def instantiate(file: str, name: str, *template: np.dtype | int, generated: str = "") -> tuple[str, str]:
    """The source and the C++ name of a kernel with these template arguments. `generated` goes before the file."""
    arguments = [str(argument) if isinstance(argument, int) else C_TYPES[argument] for argument in template]
    header = "#include <cuda_fp16.h>\n" if "__half" in arguments else ""
    formulas = read_source("formula.cuh") + generated if generated else ""
    source = header + read_source("common.cuh") + formulas + read_source(file)
    return source, f"{name}<{', '.join(arguments)}>" if template else name


class CudaKernel:
    """Its first use compiles it, unless CuPy has it on disk.

    CuPy checks no argument. Give a Python int for an i64, a Python float for a double, a contiguous array or None
    for a pointer, and a `structure` for a struct.
    """

    def __init__(self, device: Device, source: str, name: str) -> None:
        self.device, self.source, self.name = cast(CudaDevice, device), source, name

    @functools.cached_property
    def function(self) -> Any:
        return self.device.xp.RawModule(code=self.source, name_expressions=[self.name]).get_function(self.name)

    def __call__(self, threads: int, *arguments: Any) -> None:
        if threads:  # CuPy would launch one block
            self.fitted(threads).function((ceil_divide(threads, BLOCK),), (BLOCK,), arguments)

    def over(self, threads: int, *arguments: Any, packed: Sequence[Any] = (), reach: int = 0) -> GpuLaunch:
        return GpuLaunch(self, threads, arguments, packed=packed, reach=reach)

    def fitted(self, reach: int, is_aligned: bool = True) -> CudaKernel:
        """The variant that can count to `reach` and, if need be, move misaligned packs. All add in the same order."""
        found = self if is_aligned else _variant(self, "bool ALIGNED = true;", "bool ALIGNED = false;")
        return found if reach < NARROW_BELOW else _variant(found, "unsigned Index;", "unsigned long long Index;")


@functools.cache
def _variant(usual: CudaKernel, declaration: str, replacement: str) -> CudaKernel:
    if declaration not in usual.source:  # it is that variant already
        return usual
    return CudaKernel(usual.device, usual.source.replace(declaration, replacement), usual.name)


@functools.cache
def kernel(device: Device, file: str, name: str, *template: np.dtype | int, generated: str = "") -> CudaKernel:
    return CudaKernel(device, *instantiate(file, name, *template, generated=generated))


class HostValues(NamedTuple):
    """An argument for a `const double*`: numbers on the host that may change between runs."""

    array: np.ndarray


@dataclass(eq=False, slots=True)
class GpuLaunch:
    """A launch as data, and a step. An argument may also be `HostValues`, or a buffer, which stands for its values."""

    kernel: CudaKernel
    threads: int
    arguments: tuple[Any, ...]
    may_note_fault: bool = False  # in `CudaDevice.fault`, where the device's next read must then look
    packed: Sequence[Any] = ()  # the arguments that the kernel moves in packs
    reach: int = 0  # how far its `Index` must count, if that is beyond the threads
    _room: dict[int, Array] = field(init=False)  # for each `HostValues`, so that no launch fails for lack of memory

    def __post_init__(self) -> None:
        sent = [one.array for one in self.arguments if type(one) is HostValues]
        self._room = {id(values): self.kernel.device.empty(values.shape, FLOAT64) for values in sent}

    def __call__(self) -> None:
        self.kernel.device.may_have_fault |= self.may_note_fault
        if self.threads:
            self.fitted_kernel()(self.threads, *self.resolved(self._sent))

    def fitted_kernel(self) -> CudaKernel:
        """For the buffers' present memory. That of a slice, or of another library's array, may start anywhere."""
        is_aligned = not any(_memory(one).data.ptr % PACK_BYTES for one in self.packed)
        return self.kernel.fitted(max(self.threads, self.reach), is_aligned)

    def resolved(self, on_device: Callable[[np.ndarray], Array]) -> tuple[Any, ...]:
        """The arguments as CuPy takes them, while the buffers' memory stays where it is."""
        return tuple([on_device(one.array) if type(one) is HostValues else _memory(one) for one in self.arguments])

    def _sent(self, values: np.ndarray) -> Array:
        out = self._room[id(values)]
        send(self.kernel.device, values, out)
        return out


def _memory(argument: Any) -> Any:
    if isinstance(argument, Dense):
        return argument.flat
    return argument.value_buffer if isinstance(argument, RowSparse) else argument


@dataclass(frozen=True)
class Together:
    """A step of launches that do not depend on each other."""

    launches: list[GpuLaunch]

    def __call__(self) -> None:
        run(self.launches)


@dataclass(frozen=True)
class SetSize:
    """A step that gives a symbol the value which the host can know, which is an upper bound."""

    sizes: SizeValues
    dimension: Dimension
    value: int

    def __call__(self) -> None:
        self.sizes[self.dimension] = self.value


def run(steps: Iterable[Callable[[], object]]) -> None:
    for step in steps:
        step()


def send(device: Device, values: np.ndarray, out: Array) -> None:
    """Queue a copy of a few float64 values to the device."""
    for start in range(0, len(values), MOST_SENT):
        part, sent = values[start : start + MOST_SENT], np.zeros(MOST_SENT)
        sent[: len(part)] = part
        kernel(device, "copies.cu", "receive")(len(part), out[start:], len(part), structure(sent, FLOAT64))


def zero(out: Dense) -> GpuLaunch:
    count = elements(out)
    length = pack_length(out.dtype, count)
    return kernel(out.device, "casts.cu", "zero", out.dtype, length).over(count // length, out, count, packed=[out])


def elements(array: Any) -> int:
    """Of a buffer or an array. Asking a buffer for its array would give it memory before the plan does."""
    return math.prod(array.shape)


def structure(values: Any, dtype: np.dtype) -> np.ndarray:
    """A struct that holds these values. CuPy passes a NumPy array of one element by value."""
    values = np.array(values, dtype).reshape(-1)
    return values.view(np.dtype((np.void, values.nbytes)))


def ceil_divide(count: int, size: int) -> int:
    return -(-count // size)


def pack_length(dtype: np.dtype, *sizes: int) -> int:
    """How many elements a thread moves at once: 16 bytes of them, if every width, offset and stride allows that."""
    length = PACK_BYTES // dtype.itemsize
    return 1 if dtype.itemsize == 1 or any(size % length for size in sizes) else length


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
