"""NumPy in the place of the libraries that come as machine code: Thrust's sorts, cuBLAS and cuRAND."""

import ctypes
import math
import sys
import types

import cupy
import cupy_backends.cuda.libs
import cupyx
import numpy as np

from tests.cuda.mock import driver, memory
from tests.cuda.mock.hooks import lock
from tests.cuda.mock.machine import KernelFault, current

_CUBLAS_DTYPES = {0: np.dtype("float32"), 1: np.dtype("float64"), 2: np.dtype("float16")}  # by cudaDataType
_CUBLAS_CONSTANTS = {
    "CUBLAS_COMPUTE_32F": 68,
    "CUBLAS_COMPUTE_32F_PEDANTIC": 69,
    "CUBLAS_COMPUTE_64F": 70,
    "CUBLAS_COMPUTE_64F_PEDANTIC": 71,
    "CUBLAS_COMPUTE_32F_FAST_TF32": 77,
    "CUBLAS_GEMM_DEFAULT": -1,
    "CUBLAS_GEMM_DEFAULT_TENSOR_OP": 99,
    "CUBLAS_DEFAULT_MATH": 0,
    "CUBLAS_TENSOR_OP_MATH": 1,
}


def _submit(work, *operands):
    """Queue `work`, which gets a NumPy array for each operand: an address, a dtype, a shape and perhaps strides."""
    device = current.device

    def run():
        arrays = [memory.view(*operand) for operand in operands]
        for array in arrays:
            begin, end = np.lib.array_utils.byte_bounds(array)
            memory.require(begin, (end - begin) * bool(array.size), device)
        with np.errstate(all="ignore"):
            work(*arrays)

    with lock:
        driver.submit("library", cupy.cuda.get_current_stream().ptr, run)


def _refuse_capture(name):
    if cupy.cuda.get_current_stream().is_capturing():
        raise NotImplementedError(f"calling {name} API during stream capture is currently unsupported")


# ---- Thrust


def _submit_sort(work, dtype, data, shape, *others):
    """A sort takes scratch memory from CuPy's pool and gives it back at once. A graph goes on writing there."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    scratch = cupy.cuda.alloc(size)

    def run(spare, *arrays):
        spare.fill(0x7F)
        work(*arrays)

    _submit(run, (scratch.ptr, np.uint8, (size,)), (data, dtype, shape), *others)


def sort(dtype, data, keys, shape):
    _submit_sort(lambda values: values.sort(kind="stable"), dtype, data, shape)


def argsort(dtype, indices, data, keys, shape):
    def work(values, out):
        out[...] = values.argsort(kind="stable")
        values.sort(kind="stable")

    _submit_sort(work, dtype, data, shape, (indices, np.int64, shape))


# ---- cuBLAS, through CuPy's wrapper. cublas.py has the library itself


def _matrices(address, kind, leading, stride, count, shape, is_transposed=False):
    dtype, steps = _CUBLAS_DTYPES[kind], (leading, 1) if is_transposed else (1, leading)
    if leading < max(shape[bool(is_transposed)], 1):
        raise KernelFault("CUBLAS_STATUS_INVALID_VALUE: a leading dimension is too small")
    return address, dtype, (count, *shape), tuple(step * dtype.itemsize for step in (stride, *steps))


def gemmStridedBatchedEx(handle, transpose_a, transpose_b, m, n, k, alpha, *rest):
    _refuse_capture("cuBLAS")
    a, b, beta, c, count = rest[:4], rest[4:8], rest[8], rest[9:13], rest[13]
    scalar = ctypes.c_double if _CUBLAS_DTYPES[c[1]] == np.float64 else ctypes.c_float
    alpha, beta = (scalar.from_address(address).value for address in (alpha, beta))

    def work(left, right, out):
        out[...] = alpha * (left @ right) + (beta * out if beta else 0)

    operands = (*a, count, (m, k), transpose_a), (*b, count, (k, n), transpose_b), (*c, count, (m, n))
    _submit(work, *(_matrices(*operand) for operand in operands))


def gemmEx(handle, transpose_a, transpose_b, m, n, k, alpha, *rest):
    a, b, beta, c = rest[:3], rest[3:6], rest[6], rest[7:10]
    gemmStridedBatchedEx(handle, transpose_a, transpose_b, m, n, k, alpha, *a, 0, *b, 0, beta, *c, 0, 1)


# ---- cuRAND


class Generator:
    """The methods of CuPy's generator that symrt uses. Its state is on the device where it was made."""

    def __init__(self, seed=None):
        self._rng, self._device = np.random.default_rng(seed), current.device

    def _deliver(self, values):
        _refuse_capture("cuRAND")
        if self._device != current.device:
            raise KernelFault("a generator was used while another device is current")
        out = cupy.empty(np.shape(values), np.asarray(values).dtype)
        _submit(lambda array: np.copyto(array, values), (out.data.ptr, out.dtype, out.shape))
        return out

    def random(self, size=None, dtype=np.float64):
        return self._deliver(self._rng.random(size, dtype))

    def integers(self, low, high=None, size=None):
        return self._deliver(self._rng.integers(low, high, size))

    def standard_normal(self, size=None, dtype=np.float64):
        return self._deliver(self._rng.standard_normal(size, dtype))

    def standard_gamma(self, shape, size=None, dtype=np.float64):
        if type(shape) not in (int, float):  # CuPy refuses NumPy's scalars
            raise TypeError(f"shape is required to be a scalar of Python, not {type(shape).__name__}")
        return self._deliver(self._rng.standard_gamma(shape, size, dtype))


def install():
    cupy.cuda.thrust.sort, cupy.cuda.thrust.argsort = sort, argsort
    cupy.random.default_rng = Generator
    # Making a cupyx matrix asks cuSPARSE only for a descriptor.
    cupyx.cusparse = sys.modules["cupyx.cusparse"] = types.ModuleType("cupyx.cusparse")
    cupyx.cusparse.MatDescriptor = types.SimpleNamespace(create=object)
    cublas = types.ModuleType("cupy_backends.cuda.libs.cublas")
    vars(cublas).update(_CUBLAS_CONSTANTS, gemmEx=gemmEx, gemmStridedBatchedEx=gemmStridedBatchedEx)
    vars(cublas).update(create=lambda: 1, destroy=lambda handle: None, setMathMode=lambda handle, mode: None)
    sys.modules[cublas.__name__] = cupy_backends.cuda.libs.cublas = cublas
