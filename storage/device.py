"""Where arrays live. `Device` is the CPU; storage/cuda.py subclasses it for GPUs."""

import contextlib
import importlib
import math
import os
import sys
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from symrt.storage.errors import MXNetError

Array = Any  # a NumPy or CuPy array
Shape = tuple[int, ...]

MAX_RANK = 32  # NumPy and CuPy stop at 64, and kernels add axes of their own
CACHE_LINE = 64
_ALIGNED_FROM = 1024  # bytes; aligning costs a microsecond, which smaller arrays do not earn back


class Device:
    """One context's memory, array namespace and random generator. Get one from `get_device`."""

    kind = "cpu"
    xp: Any = np
    faults_raised = 0  # errors that queued work found, and that a later wait has raised

    def __init__(self, number: int) -> None:
        self.number = number
        self._rng: Any = None

    def __repr__(self) -> str:
        return f"{self.kind}({self.number})"

    def __reduce__(self) -> tuple[Any, ...]:
        return get_device, (self.kind, self.number)

    def empty(self, shape: Shape, dtype: np.dtype) -> Array:
        return _aligned(np.empty, shape, dtype)

    def zeros(self, shape: Shape, dtype: np.dtype) -> Array:
        return _aligned(np.zeros, shape, dtype)

    def from_host(self, array: np.ndarray) -> Array:
        """`array` on this device. It may share memory with the argument."""
        return array

    def to_host(self, array: Array) -> np.ndarray:
        """`array` as a NumPy array. It may share memory with the argument."""
        return array

    def fetch(self, array: Array, source: "Device") -> Array:
        """An array of `source` on this device. It may share memory with the argument."""
        return array if source is self else self.from_host(source.to_host(array))

    def castable(self, values: Array, dtype: np.dtype) -> Array:
        """`values` in a form that, when it is written to an array of `dtype`, gives what NumPy would."""
        return values

    def current(self) -> contextlib.AbstractContextManager[Any]:
        """Kernels run inside this context. Overflow and NaN are results, not warnings."""
        return np.errstate(all="ignore")

    def synchronize(self) -> None:
        """Wait for queued work, and raise any error that it found. The CPU queues nothing."""

    def count_if_skipped(self) -> None:
        """Queue this after work that a pending fault turns off, such as an update. Then call `if_skipped`."""

    def if_skipped(self, take_back: Callable[[], object]) -> None:
        """If that work turns out to have been skipped, `take_back` is called just before the fault is raised."""

    @property
    def special(self) -> Any:
        """The namespace of special functions such as `erf`."""
        return importlib.import_module("scipy.special")

    @property
    def sparse(self) -> Any:
        """The namespace of SciPy-style sparse matrices."""
        return importlib.import_module("scipy.sparse")

    @property
    def rng(self) -> Any:
        if (own := _own_generators.get()) is not None:
            if self not in own.by_device:
                self.seed(own.seed)
            return own.by_device[self]
        if self._rng is None:
            self.seed(_global_seed)
        return self._rng

    @contextlib.contextmanager
    def apart_from_the_generator(self) -> Iterator[None]:
        """Random numbers drawn inside do not change those drawn afterwards."""
        with own_generators(_global_seed):
            yield

    def seed(self, seed: int | None) -> None:
        entropy = None if seed is None else (seed % 2**64, self.number)
        rng = self._new_generator(np.random.SeedSequence(entropy).generate_state(1, np.uint64).item())
        if (own := _own_generators.get()) is not None:
            own.by_device[self] = rng
        else:
            self._rng = rng

    def _new_generator(self, seed: int) -> Any:
        return np.random.default_rng(seed)


def _aligned(allocate: Any, shape: Shape, dtype: np.dtype) -> np.ndarray:
    size = math.prod(shape) * dtype.itemsize
    try:
        if size < _ALIGNED_FROM:
            return allocate(shape, dtype)
        raw = allocate(size + CACHE_LINE, np.uint8)
    except (MemoryError, ValueError, OverflowError) as error:
        raise MXNetError(f"cannot allocate a dense {dtype} array of shape {shape}: {size:,} bytes") from error
    start = -raw.__array_interface__["data"][0] % CACHE_LINE
    return raw[start : start + size].view(dtype).reshape(shape)


_devices: dict[tuple[str, int], Device] = {}
_global_seed: int | None = None


def get_device(kind: str = "cpu", number: int = 0) -> Device:
    """The one Device object for a context, so devices compare by identity."""
    device = _devices.get((kind, number))
    if device is None:
        if kind not in ("cpu", "gpu"):
            raise MXNetError(f"unknown device type {kind!r}; use 'cpu' or 'gpu'")
        factory = Device if kind == "cpu" else importlib.import_module("symrt.storage.cuda").CudaDevice
        device = _devices.setdefault((kind, number), factory(number))
    return device


@dataclass
class _Generators:
    seed: int | None
    by_device: dict[Device, Any] = field(default_factory=dict)


_own_generators: ContextVar[_Generators | None] = ContextVar("own_generators", default=None)


@contextlib.contextmanager
def own_generators(seed: int | None) -> Iterator[None]:
    """A `with` block in which this thread draws from new generators, and leaves those of the process as they are.

    Parameters
    ----------
    seed : int or None
        Starts the new generators as `mx.random.seed` would. With None they start unpredictably.
    """
    token = _own_generators.set(_Generators(seed))
    try:
        yield
    finally:
        _own_generators.reset(token)


def has_own_generators() -> bool:
    return _own_generators.get() is not None


def seed_all(seed: int | None) -> None:
    """Restart the generator of every device, including those not used yet."""
    global _global_seed
    if (own := _own_generators.get()) is not None:
        own.seed, own.by_device = seed, {}
        return
    _global_seed = seed
    for device in list(_devices.values()):
        device._rng = None


def synchronize_all() -> None:
    for device in list(_devices.values()):
        device.synchronize()


def _reseed_child() -> None:
    """Unless the user chose a seed, forked workers must not repeat each other's random numbers."""
    if _global_seed is None:
        seed_all(None)


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_reseed_child)

CPU = get_device()
