"""Other libraries' arrays as buffers: NumPy, SciPy, CuPy, cupyx, and whatever speaks DLPack."""

from __future__ import annotations

import ctypes
import functools
import sys
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from symrt.storage.buffers import Buffer, Csr, Dense
from symrt.storage.construct import csr_from_scipy, dense_from_host
from symrt.storage.device import CPU, Array, Device, get_device
from symrt.storage.dtypes import DTYPES, FLOAT32, FLOAT64, INT64, as_dtype
from symrt.storage.errors import MXNetError, MXNetTypeError, MXNetValueError
from symrt.storage.exact import check_exact, counts_below, exact_dtype
from symrt.storage.writes import note_shared

_DLPACK_CPU, _DLPACK_CUDA, _DLPACK_PINNED = 1, 2, 3
Dtypes = Sequence[np.dtype | None]


def _is_sparse_of(library: str, value: Any) -> bool:
    module = sys.modules.get(library)  # if it was never imported, it made no array
    return module is not None and module.issparse(value)


def is_sparse_matrix(value: Any) -> bool:
    return _is_sparse_of("scipy.sparse", value) or _is_sparse_of("cupyx.scipy.sparse", value)


def is_on_gpu(value: Any) -> bool:
    return hasattr(value, "__cuda_array_interface__")


def is_array(value: Any) -> bool:
    """Whether `value` is an array of ours or of another library. Lists and numbers are not."""
    if isinstance(value, np.ndarray):
        return True
    if isinstance(value, np.generic | type):
        return False
    return hasattr(value, "__array__") or hasattr(value, "__dlpack__") or is_on_gpu(value) or is_sparse_matrix(value)


def host_array(value: Any, dtype: np.dtype | None = None) -> np.ndarray:
    """Anything dense as a NumPy array of numbers. `dtype` is what text and mixed objects are read as."""
    if is_on_gpu(value) and not hasattr(value, "asnumpy"):
        array, device = _gpu_array(value)
        return device.to_host(array)
    try:
        only_dlpack = hasattr(value, "__dlpack__") and not hasattr(value, "__array__")
        array = np.from_dlpack(value) if only_dlpack else np.asarray(value)
        if value is None or array.dtype.kind == "c":
            raise TypeError
        array = array if array.dtype.kind in "biuf" else array.astype(FLOAT64 if dtype is None else dtype)
    except (TypeError, ValueError, OverflowError) as error:
        raise MXNetUnreadable(f"cannot read {value!r:.100} as an array of real numbers. {error}") from None
    if array.dtype == FLOAT64 and array is not value and array.ndim and (dtype is None or dtype.kind != "f"):
        _refuse_rounded_ids(value, array)
    return array


def _refuse_rounded_ids(value: Any, floats: np.ndarray) -> None:
    """NumPy reads integers that stand beside floats as float64, which rounds a 64-bit id."""
    suspect = (abs(floats) >= counts_below(FLOAT64)) & (abs(floats) <= 2.0**64)
    if not suspect.any():
        return
    if (names := getattr(value, "column_names", getattr(value, "columns", None))) is not None:  # a data frame
        columns = [value[name] for name, is_suspect in zip(names, np.ravel(suspect.any(axis=0))) if is_suspect]
        has_ids = any(np.asarray(column).dtype.kind != "f" for column in columns)
    else:
        has_ids = any(str(item).lstrip("-").isdigit() for item in np.asarray(value, object)[suspect])
    if has_ids:
        raise MXNetValueError(
            f"a whole number near {floats[suspect][0]:.3g} would be rounded, as it is read as a float. "
            "Give ids as an int64 array of their own; or, if the value may change, ask for a float dtype"
        )


class MXNetUnreadable(MXNetTypeError, MXNetValueError):
    """MXNet raises TypeError for some values that are not arrays, and ValueError for others."""


def nearest_dtype(dtype: Any) -> np.dtype:
    """The supported dtype that holds the values of any other."""
    try:
        dtype = np.dtype(dtype).newbyteorder("=")
    except TypeError:
        dtype = np.dtype(str(dtype).rpartition(".")[2])  # such as torch.float32
    return dtype if dtype in DTYPES else INT64 if dtype.kind in "iu" else FLOAT64


def own_dtype(value: Any) -> np.dtype:
    try:
        return nearest_dtype(value.dtype)
    except (AttributeError, TypeError):
        return nearest_dtype(host_array(value).dtype)


def _values_of(value: Any) -> tuple[Array, Device]:
    """What another library's array stores, and where."""
    if is_sparse_matrix(value):
        value = (value if value.format in ("csr", "csc", "coo", "bsr") else value.tocoo()).data.reshape(-1)
    return _gpu_array(value) if is_on_gpu(value) else (host_array(value), CPU)


def default_dtype(value: Any) -> np.dtype:
    """The dtype that another library's array gets when nothing asks for one: see `exact_dtype`."""
    values, device = _values_of(value)
    with device.current():
        return exact_dtype(values)


def check_readable(value: Any, dtype: np.dtype, what: str, cure: str = "") -> None:
    """`check_exact` for another library's array."""
    if isinstance(value, np.ndarray) and value.dtype == dtype:
        return
    values, device = _values_of(value)
    with device.current():
        check_exact(values, dtype, what, cure)


def copy_in(value: Any, dtype: np.dtype, device: Device, earlier: Csr | None = None) -> Buffer:
    """A new buffer with the content of another library's array, or of nested lists, cast to `dtype`.

    For `earlier`, see `csr_from_scipy`.
    """
    with device.current():
        if isinstance(value, np.ndarray):
            return dense_from_host(host_array(value, dtype), dtype, device)
        if is_sparse_matrix(value):
            if value.dtype.kind == "c":
                raise MXNetTypeError("arrays hold real numbers, but the sparse matrix is complex")
            # A cupyx matrix passes through the host, where indices are checked.
            on_host = value.get() if _is_sparse_of("cupyx.scipy.sparse", value) else value
            return csr_from_scipy(on_host, dtype, device, earlier)
        if is_on_gpu(value) and device.kind == "gpu":
            array = device.fetch(*_gpu_array(value))
            out = Dense(device.empty(array.shape or (1,), dtype), device)
            out.array[...] = device.castable(array, dtype)
            return out
        return dense_from_host(host_array(value, dtype), dtype, device)


def choose_dtypes(
    values: Sequence[Any], known: Dtypes, infer: Callable[[Dtypes], tuple[Dtypes, Dtypes]]
) -> list[np.dtype]:
    """The dtypes in which to read those inputs of an operator or a graph whose dtype is not `known`.

    An input takes the dtype that the others imply. Failing that it is read as `nd.array` reads it, unless no result
    depends on its dtype, as with ids: then it keeps its own. `infer` gives the dtypes of the inputs and the results.
    """
    chosen = list(known)
    own = {i: own_dtype(value) for i, value in enumerate(values) if known[i] is None}
    implied, results = infer(chosen)
    for i in sorted(own, key=lambda i: own[i].kind != "f"):
        if (dtype := implied[i]) is not None:
            # Fractions are never dropped silently: the conflict is reported instead.
            chosen[i] = own[i] if own[i].kind == "f" and dtype.kind != "f" else dtype
            continue
        chosen[i] = own[i]
        now_implied, now_results = infer(chosen)
        decides = _count_known(now_implied, now_results) > _count_known(implied, results) + 1
        if decides and own[i] != FLOAT32 and not (own[i].kind == "f" and is_sparse_matrix(values[i])):
            chosen[i] = default_dtype(values[i])
            now_implied, now_results = infer(chosen)
        implied, results = now_implied, now_results
    return chosen  # type: ignore[return-value]


def _count_known(*groups: Dtypes) -> int:
    return sum(dtype is not None for group in groups for dtype in group)


def share(array: Any, what: str) -> Dense:
    """A buffer on the very memory of a NumPy or CuPy array, so that writes to either show in both."""
    if not (isinstance(array, np.ndarray) or is_on_gpu(array)):
        raise MXNetTypeError(f"{what} must be an NDArray, or a NumPy or CuPy array, not {type(array).__name__}")
    array, device = (np.asarray(array), CPU) if isinstance(array, np.ndarray) else _gpu_array(array)
    as_dtype(array.dtype)
    if not array.flags.c_contiguous or (device is CPU and not (array.flags.writeable and array.flags.aligned)):
        raise MXNetValueError(
            f"{what} must be C-contiguous and writable, to share its memory; nd.array copies any array"
        )
    buffer = Dense(array.reshape(array.shape or (1,)), device)
    note_shared(buffer)
    return buffer


def _gpu_array(value: Any) -> tuple[Array, Device]:
    """A CuPy array on the memory of any library's GPU array, and its device."""
    # With no DLPack to ask, the array is brought to gpu(0).
    device = get_device("gpu", value.__dlpack_device__()[1] if hasattr(value, "__dlpack_device__") else 0)
    with device.current():  # CuPy copies an array that is not on the current device
        # DLPack makes our stream wait for the owner's. PyTorch's `__cuda_array_interface__` names no stream.
        by_dlpack = hasattr(value, "__dlpack__") and not isinstance(value, device.xp.ndarray)
        return (device.xp.from_dlpack if by_dlpack else device.xp.asarray)(value), device


def dlpack_device(device: Device) -> tuple[int, int]:
    return (_DLPACK_CUDA, device.number) if device.kind == "gpu" else (_DLPACK_CPU, 0)


def import_dlpack(source: Any) -> Buffer:
    """A buffer on the memory of a DLPack object or capsule. Memory that is strided or read-only is copied."""
    if isinstance(source, np.ndarray) and not source.flags.writeable:  # NumPy 2.0 cannot export it
        return copy_in(source, as_dtype(source.dtype), CPU)
    is_capsule = not hasattr(source, "__dlpack__")
    if is_capsule:
        source = _Capsule(source)
    kind, number = source.__dlpack_device__()
    device = CPU if kind in (_DLPACK_CPU, _DLPACK_PINNED) else get_device("gpu", number)
    try:
        with device.current():
            array = device.xp.from_dlpack(source)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise MXNetError(f"cannot import the DLPack array: {error}") from error
    if device is CPU and array.size and (is_capsule or not _numpy_imports_writable()):
        # Before DLPack 1.0 a capsule cannot say whether it is writable. NumPy assumes not; its maker means it to be.
        interface = array.__array_interface__ | {"data": (array.ctypes.data, False)}
        array = np.asarray(SimpleNamespace(__array_interface__=interface, owner=array))
    try:
        return share(array, "a DLPack array")
    except MXNetValueError:
        return copy_in(array, array.dtype, device)


@functools.cache
def _numpy_imports_writable() -> bool:
    """Older versions make every DLPack array read-only."""
    return bool(np.from_dlpack(np.zeros(1)).flags.writeable)


class _Capsule:
    """A capsule as an object that speaks DLPack. NumPy 2.0 looks for the methods on the class."""

    def __init__(self, capsule: Any) -> None:
        self._capsule, self._device = capsule, _capsule_device(capsule)

    def __dlpack__(self, **options: Any) -> Any:
        return self._capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._device


def _capsule_device(capsule: Any) -> tuple[int, int]:
    get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    try:
        tensor = get_pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
    except ValueError:
        raise MXNetValueError("from_dlpack needs an object with __dlpack__, or a DLPack capsule not used yet") from None
    kind, number = (ctypes.c_int32 * 2).from_address(tensor + ctypes.sizeof(ctypes.c_void_p))  # after the data pointer
    return kind, number
