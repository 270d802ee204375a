"""cuBLAS's products, called directly. The library may be captured in a CUDA graph, but CuPy's wrapper of it refuses."""

from __future__ import annotations

import ctypes
import functools
import importlib
import threading
from ctypes import c_int, c_longlong, c_size_t, c_void_p
from typing import Any, NamedTuple

from symrt.ops.internal.precision import BFLOAT16_BITS
from symrt.storage.device import Array, Device
from symrt.storage.dtypes import FLOAT16, FLOAT32, FLOAT64
from symrt.storage.errors import MXNetError

LARGEST_SIZE = 2**31 - 1

# From cublas_api.h and library_types.h
_DATA_TYPES = {FLOAT32: 0, FLOAT64: 1, FLOAT16: 2, BFLOAT16_BITS: 14}
_COMPUTE_32F, _COMPUTE_64F, _COMPUTE_32F_FAST_TF32 = 68, 70, 77
_GEMM_DEFAULT = -1
_DISALLOW_REDUCED_PRECISION_REDUCTION = 16


def _gemm_parameters(matrix: list[Any], *batch_count: Any) -> list[Any]:
    """The handle, two transposes, m, n, k, alpha, A, B, beta, C, perhaps a count, the compute type, the algorithm."""
    return [c_void_p, *[c_int] * 5, c_void_p, *matrix, *matrix, c_void_p, *matrix, *batch_count, c_int, c_int]


SIGNATURES = {  # each returns a cublasStatus_t
    "cublasCreate_v2": [ctypes.POINTER(c_void_p)],
    "cublasSetMathMode": [c_void_p, c_int],
    "cublasSetStream_v2": [c_void_p, c_void_p],
    "cublasSetWorkspace_v2": [c_void_p, c_void_p, c_size_t],
    "cublasGemmEx": _gemm_parameters([c_void_p, c_int, c_int]),
    "cublasGemmStridedBatchedEx": _gemm_parameters([c_void_p, c_int, c_int, c_longlong], c_int),
}


@functools.cache
def load_library() -> Any:
    """The same copy that CuPy loads."""
    try:
        found = importlib.import_module("cuda.pathfinder").load_nvidia_dynamic_lib("cublas")
        library = ctypes.CDLL(found.abs_path)
    except (ImportError, OSError, RuntimeError) as error:
        raise MXNetError(f"a dense product on a GPU needs cuBLAS, which could not be loaded: {error}") from error
    for name, parameters in SIGNATURES.items():
        getattr(library, name).argtypes = parameters
    library.cublasGetStatusName.restype = ctypes.c_char_p
    return library


def _call(name: str, *arguments: Any) -> None:
    library = load_library()
    if status := getattr(library, name)(*arguments):
        raise MXNetError(f"{name} failed with {library.cublasGetStatusName(status).decode()}")


class Product(NamedTuple):
    """A `batch` of products of (height, depth) and (depth, width). All are row-major, and no size is 0."""

    batch: int
    height: int
    width: int
    depth: int
    transpose_a: bool
    transpose_b: bool
    adds: bool = False
    in_tf32: bool = False


class Cublas:
    """A handle of our own, so that CuPy's keeps its settings. Get it from `cublas_of`, outside any capture."""

    def __init__(self, device: Device) -> None:
        self._cuda, self._handle = device.xp.cuda, c_void_p()
        self._lock = threading.Lock()  # the stream and the workspace are settings of the handle
        with device.current():
            _call("cublasCreate_v2", ctypes.byref(self._handle))
        _call("cublasSetMathMode", self._handle, _DISALLOW_REDUCED_PRECISION_REDUCTION)

    def multiply(self, product: Product, a: Array, b: Array, out: Array, workspace: Array) -> None:
        """Queue a product of contiguous arrays on the current stream. Nothing else may use `workspace` meanwhile."""
        count, height, width, depth, transpose_a, transpose_b, adds, in_tf32 = product
        number = ctypes.c_double if out.dtype == FLOAT64 else ctypes.c_float
        compute = _COMPUTE_64F if out.dtype == FLOAT64 else _COMPUTE_32F_FAST_TF32 if in_tf32 else _COMPUTE_32F
        alpha, beta = ctypes.byref(number(1)), ctypes.byref(number(adds))

        def matrix(array: Array, row_length: int, size: int) -> tuple[int, ...]:
            found = array.data.ptr, _DATA_TYPES[array.dtype], row_length
            return found if count == 1 else (*found, size)

        # cuBLAS is column-major, so it sees each matrix transposed. It is asked for out.T = b.T @ a.T.
        first = matrix(b, depth if transpose_b else width, depth * width)
        second = matrix(a, height if transpose_a else depth, height * depth)
        shapes = int(transpose_b), int(transpose_a), width, height, depth
        arguments = self._handle, *shapes, alpha, *first, *second, beta, *matrix(out, width, height * width)
        with self._lock:
            _call("cublasSetStream_v2", self._handle, self._cuda.get_current_stream().ptr)
            # After the stream, which resets it. Without one, cuBLAS would allocate inside the graph.
            _call("cublasSetWorkspace_v2", self._handle, workspace.data.ptr, workspace.nbytes)
            if count == 1:
                _call("cublasGemmEx", *arguments, compute, _GEMM_DEFAULT)
            else:
                _call("cublasGemmStridedBatchedEx", *arguments, count, compute, _GEMM_DEFAULT)


@functools.cache
def cublas_of(device: Device) -> Cublas:
    return Cublas(device)
