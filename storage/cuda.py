"""A CUDA GPU, reached through CuPy. This is the only module that imports CuPy, and only when a GPU is asked for."""

import contextlib
import functools
import importlib
import math
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from symrt.storage.device import Array, Device, Shape
from symrt.storage.dtypes import FLOAT64, INT32, INT64
from symrt.storage.errors import MXNetError, MXNetMemoryError

_NO_DRIVER = (34, 35)  # cudaErrorStubLibrary and cudaErrorInsufficientDriver, which a missing driver also gives
_NO_DEVICE = 100  # cudaErrorNoDevice
_PINNED = 1  # cudaMemoryTypeHost
_PORTABLE_AND_MAPPED = 3  # cudaHostAllocPortable | cudaHostAllocMapped
_WORDS_IN_A_PAGE = 512
_MOST_IN_DOUBT = 2**16  # updates that may have been skipped. The host then waits to find out
OLDEST_CUPY = (14, 2)  # 14.0 has no int64 `add.at`, and before 14.2 the disk cache misses some template kernels

Fault = Callable[[int, int], MXNetError]  # makes the error from the two numbers that a kernel noted


def import_cupy(module: str = "cupy") -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MXNetError(
            f"a GPU needs CuPy, which could not be imported ({error}). "
            "Install symrt[cuda13] or symrt[cuda12], to match the CUDA version that nvidia-smi shows"
        ) from error


def _count_devices() -> int:
    cupy = import_cupy()
    if tuple(map(int, cupy.__version__.split(".")[:2])) < OLDEST_CUPY:
        raise MXNetError(
            f"a GPU needs CuPy {OLDEST_CUPY[0]}.{OLDEST_CUPY[1]} or later, but {cupy.__version__} is installed. "
            "Upgrade symrt[cuda13] or symrt[cuda12]"
        )
    runtime = cupy.cuda.runtime
    try:
        return int(runtime.getDeviceCount())
    except runtime.CUDARuntimeError as error:
        if error.status == _NO_DEVICE:
            return 0
        if error.status in _NO_DRIVER:
            raise MXNetError(
                "a GPU needs an NVIDIA driver, and there is none, or it is older than CuPy's CUDA. "
                "Install or update the driver; with a CUDA 12 driver, install symrt[cuda12]"
            ) from error
        raise MXNetError(f"CUDA could not start: {error}") from error


def gpu_count() -> int:
    """How many GPUs can be used: 0 without CuPy or a driver."""
    try:
        return _count_devices()
    except MXNetError:
        return 0


@functools.cache
def _truncation(dtype: np.dtype) -> Any:
    """Floats to int32 or int64 as on x86, where NaN and whatever is out of range become the lowest integer."""
    limit = float(2 ** (8 * dtype.itemsize - 1))
    body = f"double wide = x; out = wide >= {-limit} && wide < {limit} ? wide : {-limit}"
    return import_cupy().ElementwiseKernel("T x", f"{dtype} out", body, "symrt_truncate")


@functools.cache
def _skip_counter() -> Any:
    return import_cupy().ElementwiseKernel("int64 kind", "int64 skips", "skips += kind != 0", "symrt_count_skip")


class _SpecialFunctions:
    """CuPy's, but like SciPy's for integers, whose results are truncated and so show the smallest error."""

    def __getattr__(self, name: str) -> Any:
        function, xp = getattr(import_cupy("cupyx.scipy.special"), name), import_cupy()

        def compute(x: Array) -> Array:
            if x.dtype.kind == "f":
                return function(x)
            result = function(x.astype(FLOAT64))  # CuPy would take a small integer as a float16 or a float32
            return xp.rint(result) if name == "gamma" else result  # CUDA's gamma(4) is just below 6

        return compute


class _Generator:
    """CuPy's generator and, `on_host`, one for numbers that a CUDA graph is sent: CuPy's cannot be captured."""

    def __init__(self, seed: int) -> None:
        self._on_device, self.on_host = import_cupy().random.default_rng(seed), np.random.default_rng([seed, 1])

    def __getattr__(self, name: str) -> Any:
        return getattr(self._on_device, name)


class MappedWord(NamedTuple):
    """One int64 in the host's memory, as both sides see it. A kernel may write it, and the host need not wait."""

    on_host: np.ndarray
    on_device: Array


class CudaGraph:
    """Calling it queues the work that was captured."""

    def __init__(self, pool: Any) -> None:
        self.pool = pool  # the graph goes on using the temporary arrays of its capture, so nothing else may get them
        self.graph: Any = None

    def __call__(self) -> None:
        self.graph.launch()


class CudaDevice(Device):
    """Work is queued on CuPy's current stream. Only `to_host` and `synchronize` wait for it."""

    kind = "gpu"

    def __init__(self, number: int) -> None:
        super().__init__(number)
        count = _count_devices()
        if not 0 <= number < count:
            found = f"{count} GPU{'s' * (count > 1)}, numbered from 0" if count else "no GPU"
            raise MXNetError(f"there is no gpu({number}): CUDA finds {found}. See nvidia-smi and CUDA_VISIBLE_DEVICES")
        self.xp = import_cupy()
        self._cuda_device = self.xp.cuda.Device(number)
        # A kernel cannot raise. It notes the first fault here: its `fault_kind`, and two numbers that describe it.
        # The last word counts the skips since. They are those of the latest `_take_backs`, as a fault stays until read.
        self.fault = self.zeros((4,), INT64)
        self._kind_and_skips = self.fault[:1], self.fault[3:]
        self._take_backs: list[Callable[[], object]] = []
        self.may_have_fault = False  # set by whoever launches such a kernel, so that other reads cost nothing more
        self._fault_kinds: dict[Fault, int] = {}
        self._mapped_pages: list[Any] = []
        self._words_mapped, self._mapping_lock = 0, threading.Lock()

    def new_mapped_word(self) -> MappedWord:
        """It starts at 0. Its memory is never used again, since a queued kernel may outlive its owner."""
        cuda = self.xp.cuda
        with self._mapping_lock, self._cuda_device:
            place = self._words_mapped % _WORDS_IN_A_PAGE
            if not place:
                self._mapped_pages.append(cuda.PinnedMemory(8 * _WORDS_IN_A_PAGE, _PORTABLE_AND_MAPPED))
            self._words_mapped += 1
            page = self._mapped_pages[-1]
            # With unified addressing, which every 64-bit CUDA has, the device uses the host's address.
            memory = cuda.UnownedMemory(page.ptr + 8 * place, 8, page, self.number)
            on_device = self.xp.ndarray((1,), INT64, cuda.MemoryPointer(memory, 0))
        on_host = np.frombuffer(cuda.PinnedMemoryPointer(page, 0), INT64, 1, 8 * place)
        on_host[0] = 0
        return MappedWord(on_host, on_device)

    def fault_kind(self, describe: Fault) -> int:
        """The number by which a kernel notes this fault. It is kept for good, so give the same object each time."""
        return self._fault_kinds.setdefault(describe, len(self._fault_kinds) + 1)

    def empty(self, shape: Shape, dtype: np.dtype) -> Array:
        return self._allocate(self.xp.empty, shape, dtype)

    def zeros(self, shape: Shape, dtype: np.dtype) -> Array:
        return self._allocate(self.xp.zeros, shape, dtype)

    def _allocate(self, allocate: Any, shape: Shape, dtype: np.dtype) -> Array:
        size = math.prod(shape) * dtype.itemsize
        try:
            if size >= 2**62:
                raise MemoryError  # CuPy computes sizes in 64 bits, and does not check for overflow
            with self._cuda_device:
                return allocate(shape, dtype)
        except (MemoryError, ValueError) as error:
            raise MXNetMemoryError(
                f"cannot allocate a dense {dtype} array of shape {shape} on {self}: {size:,} bytes"
            ) from error

    def from_host(self, array: np.ndarray) -> Array:
        with self._cuda_device:
            # The copy is only queued. CuPy sets other memory aside first, but pinned memory it would read later,
            # when its owner may have written the next batch there.
            if array.size and self.xp.cuda.runtime.pointerGetAttributes(array.ctypes.data).type == _PINNED:
                array = array.copy()
            return self.xp.asarray(array, order="C")

    def to_host(self, array: Array) -> np.ndarray:
        with self._cuda_device:
            self._raise_fault()
            return array.get()

    def fetch(self, array: Array, source: Device) -> Array:
        if source is self or not isinstance(source, CudaDevice):
            return super().fetch(array, source)
        # Two GPUs' streams are not ordered: the array must be ready, and must not change or be freed while it is read.
        with source._cuda_device:
            array = self.xp.ascontiguousarray(array)
        source.synchronize()
        with self._cuda_device:
            copy = array.copy()
        self._cuda_device.synchronize()
        return copy

    def castable(self, values: Array, dtype: np.dtype) -> Array:
        # A GPU clamps a float to the integer's range, so -1.0 would be 0 as a uint8. NumPy goes by way of int32: 255.
        if dtype.kind not in "iu" or not isinstance(values, self.xp.ndarray) or values.dtype.kind != "f":
            return values
        return _truncation(INT64 if dtype == INT64 else INT32)(values)

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        with self._cuda_device, super().current():
            yield

    @contextlib.contextmanager
    def capture(self) -> Iterator[CudaGraph]:
        """Work that this thread queues inside does not run, but becomes a graph. The device must be current."""
        cuda, may_have_fault = self.xp.cuda, self.may_have_fault
        captured, stream = CudaGraph(cuda.MemoryPool()), cuda.Stream(non_blocking=True)
        with stream, cuda.using_allocator(captured.pool.malloc):
            stream.begin_capture()
            try:
                yield captured
            finally:
                self.may_have_fault |= may_have_fault  # a read that was refused has not looked
                captured.graph = stream.end_capture()

    def synchronize(self) -> None:
        with self._cuda_device:
            self._cuda_device.synchronize()
            self._raise_fault()

    def count_if_skipped(self) -> None:
        with self._cuda_device:
            _skip_counter()(*self._kind_and_skips)

    def if_skipped(self, take_back: Callable[[], object]) -> None:
        if self.may_have_fault:
            self._take_backs.append(take_back)
        if len(self._take_backs) >= _MOST_IN_DOUBT:
            self.synchronize()

    def _raise_fault(self) -> None:
        if not self.may_have_fault:
            return
        self.may_have_fault = False
        kind, *numbers, skips = self.fault.get().tolist()
        in_doubt, self._take_backs = self._take_backs, []
        if kind:
            self.fault.fill(0)
            self.faults_raised += 1
            for take_back in in_doubt[::-1][:skips]:
                take_back()
            error = list(self._fault_kinds)[kind - 1](*numbers)
            raise type(error)(
                f"{error}. An earlier operator met it on {self}, and every update on that device has been skipped since"
            )

    @property
    def special(self) -> Any:
        return _SpecialFunctions()

    @property
    def sparse(self) -> Any:
        return import_cupy("cupyx.scipy.sparse")

    def seed(self, seed: int | None) -> None:
        with self._cuda_device:
            super().seed(seed)

    def _new_generator(self, seed: int) -> Any:
        return _Generator(seed)
