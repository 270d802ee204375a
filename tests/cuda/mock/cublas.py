"""The C functions of cuBLAS that symrt calls, with the rules that its manual gives them. NumPy does the arithmetic."""

import ctypes
import dataclasses
import types

import cupy
import numpy as np

from tests.cuda.mock import driver, libraries, memory
from tests.cuda.mock.hooks import lock
from tests.cuda.mock.machine import KernelFault, current

R_32F, R_64F, R_16F, R_16BF = 0, 1, 2, 14
COMPUTE_32F, COMPUTE_64F, COMPUTE_32F_FAST_TF32 = 68, 70, 77
INVALID_VALUE, NOT_SUPPORTED = 7, 15
DTYPES = {R_32F: "float32", R_64F: "float64", R_16F: "float16", R_16BF: "uint16"}
# The compute type, the type of A and B, and that of C
SUPPORTED = {
    (COMPUTE_32F, R_32F, R_32F),
    (COMPUTE_32F, R_16F, R_16F),
    (COMPUTE_32F, R_16BF, R_32F),
    (COMPUTE_32F_FAST_TF32, R_32F, R_32F),
    (COMPUTE_64F, R_64F, R_64F),
}


@dataclasses.dataclass
class Handle:
    device: int
    stream: int = 0
    workspace: tuple | None = None


_handles = {}


def cublasCreate_v2(pointer):
    pointer[0] = len(_handles) + 1
    _handles[pointer[0]] = Handle(current.device)


def cublasSetMathMode(handle, mode):
    return INVALID_VALUE * (mode not in (0, 16))


def cublasSetStream_v2(handle, stream):
    _handles[handle].stream, _handles[handle].workspace = stream or 0, None


def cublasSetWorkspace_v2(handle, address, size):
    _handles[handle].workspace = address, size
    return INVALID_VALUE * bool(address % 256)


def _matrices(address, kind, leading, stride, count, shape, is_transposed=False):
    dtype, steps = np.dtype(DTYPES[kind]), (leading, 1) if is_transposed else (1, leading)
    return address, dtype, (count, *shape), tuple(step * dtype.itemsize for step in (stride, *steps))


def _operand(array, compute):
    if array.dtype == np.uint16:
        return (array.astype(np.uint32) << 16).view(np.float32)
    if compute == COMPUTE_32F_FAST_TF32:  # ten bits after the point
        return ((array.view(np.uint32) + 0x1000) & 0xFFFFE000).view(np.float32)
    return array.astype(np.float64 if compute == COMPUTE_64F else np.float32, copy=False)


def cublasGemmStridedBatchedEx(handle, transpose_a, transpose_b, m, n, k, alpha, *rest):
    a, b, beta, c, (count, compute, _) = rest[:4], rest[4:8], rest[8], rest[9:13], rest[13:]
    handle = _handles[handle]
    if min(m, n, k, count) < 0 or a[2] < (k if transpose_a else m) or b[2] < (n if transpose_b else k) or c[2] < m:
        return INVALID_VALUE
    if a[1] != b[1] or (compute, a[1], c[1]) not in SUPPORTED:
        return NOT_SUPPORTED
    if not handle.device == current.device == driver.stream_of(handle.stream).device:
        raise KernelFault("a cuBLAS handle was used on another device than its own")
    if driver.stream_of(handle.stream).capture and handle.workspace is None:
        raise KernelFault("cuBLAS was captured without a workspace, so it would allocate inside the graph")
    scalar = ctypes.c_double if compute == COMPUTE_64F else ctypes.c_float
    alpha, beta = (scalar.from_address(address).value for address in (alpha, beta))
    workspace, size = handle.workspace or (0, 0)

    def work(left, right, out):
        memory.require(workspace, size, handle.device)
        memory.poison(workspace, min(size, 4096))
        out[...] = alpha * (_operand(left, compute) @ _operand(right, compute)) + (beta * out if beta else 0)

    operands = (*a, count, (m, k), transpose_a), (*b, count, (k, n), transpose_b), (*c, count, (m, n))
    if handle.stream != cupy.cuda.get_current_stream().ptr:
        raise KernelFault("cuBLAS is set to another stream than the work around it")
    libraries._submit(work, *(_matrices(*operand) for operand in operands))
    return 0


def cublasGemmEx(handle, transpose_a, transpose_b, m, n, k, alpha, *rest):
    a, b, beta, c, last = rest[:3], rest[3:6], rest[6], rest[7:10], rest[10:]
    shapes = transpose_a, transpose_b, m, n, k
    return cublasGemmStridedBatchedEx(handle, *shapes, alpha, *a, 0, *b, 0, beta, *c, 0, 1, *last)


def _through_c(function, parameters):
    """The arguments cross a real C call, so ctypes converts and truncates them as it would for the library."""
    raised = []

    def guarded(*arguments):
        try:
            return function(*arguments) or 0
        except Exception as error:  # it cannot pass through C
            raised.append(error)
            return 0

    pointer = ctypes.CFUNCTYPE(ctypes.c_int, *parameters)(guarded)

    def call(*arguments):
        with lock:
            status = pointer(*arguments)
            if raised:
                raise raised.pop()
        return status

    return call


def install():
    from symrt.ops.cuda import cublas

    library = types.SimpleNamespace(**{name: _through_c(globals()[name], p) for name, p in cublas.SIGNATURES.items()})
    library.cublasGetStatusName = {
        INVALID_VALUE: b"CUBLAS_STATUS_INVALID_VALUE",
        NOT_SUPPORTED: b"CUBLAS_STATUS_NOT_SUPPORTED",
    }.get
    cublas.load_library = lambda: library
