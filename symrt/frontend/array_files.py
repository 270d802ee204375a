"""`nd.save` and `nd.load`."""

from __future__ import annotations

import io
from collections.abc import Mapping
from typing import Any, BinaryIO

from symrt.frontend import foreign
from symrt.frontend.context import gpu, num_gpus
from symrt.frontend.ndarray import NDArray
from symrt.storage.atomic import File, atomic_write, reading
from symrt.storage.buffers import Buffer, Csr
from symrt.storage.device import CPU
from symrt.storage.entry_order import check_entry_order
from symrt.storage.errors import MXNetTypeError, MXNetValueError
from symrt.storage.params import read_params, write_params


def save(fname: File, data: Any) -> None:
    """Write an array, a list of arrays or a dict from names to arrays in the .params format, atomically.

    Parameters
    ----------
    fname : path or binary file object
        Where to write.
    data : array, list of arrays, or dict from str to array
        NDArrays of any storage type and device, or NumPy and SciPy arrays.
    """
    if isinstance(data, Mapping):
        names, arrays = list(data), list(data.values())
    elif isinstance(data, list | tuple) or foreign.is_array(data):
        names, arrays = [], [data] if foreign.is_array(data) else list(data)
    else:
        raise MXNetValueError(f"save takes an array, or a list or dict of arrays, not {type(data).__name__}")
    for name in names:
        if not isinstance(name, str) or name.encode(errors="ignore").decode() != name:
            raise MXNetTypeError(f"the names of saved arrays are text, but one is {name!r:.100}")
    buffers = [_stored(array) for array in arrays]
    _check_per_entry_values(buffers)
    with atomic_write(fname) as stream:
        write_params(stream, buffers, names)


def _check_per_entry_values(buffers: list[Buffer]) -> None:
    """A file cannot note that a matrix had to be sorted, so values for its entries must not be saved beside it."""
    lengths = {buffer.shape[0] for buffer in buffers if buffer.shape and not isinstance(buffer, Csr)}
    for matrix in buffers:
        if isinstance(matrix, Csr) and len(matrix.values) in lengths - set(matrix.shape):
            check_entry_order(matrix.pattern.indices)


def _stored(array: Any) -> Buffer:
    if isinstance(array, NDArray):
        return array._buffer
    if not foreign.is_array(array):
        raise MXNetTypeError(f"only arrays can be saved, not {type(array).__name__}")
    return foreign.copy_in(array, foreign.own_dtype(array), CPU)


def load(fname: File) -> Any:
    """The list or dict of arrays in a .params file. One saved from a GPU returns there, if this machine has it.

    Parameters
    ----------
    fname : path or binary file object
        What to read.
    """
    with reading(fname) as (stream, name):
        return _read(stream, name)


def load_frombuffer(buf: bytes) -> Any:
    """Like `load`, for the bytes of a file.

    Parameters
    ----------
    buf : bytes, bytearray or memoryview
        The whole content of a .params file.
    """
    if not isinstance(buf, bytes | bytearray | memoryview):
        raise MXNetTypeError(f"load_frombuffer needs bytes, not {type(buf).__name__}")
    return _read(io.BytesIO(buf), "the buffer")


def _read(stream: BinaryIO, source: str) -> Any:
    buffers, names, gpus = read_params(stream, source)
    available = range(num_gpus() if any(number is not None for number in gpus) else 0)
    arrays = [NDArray._wrap(buffer) for buffer in buffers]
    arrays = [array.copyto(gpu(n)) if n is not None and n in available else array for array, n in zip(arrays, gpus)]
    return dict(zip(names, arrays)) if names else arrays
