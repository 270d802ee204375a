"""Plain data and arrays, nested at will, as a .params container with a JSON header and a digest.

Optimizer states, the common file of shards and saved models are all such trees. docs/formats.md gives the format.
"""

from __future__ import annotations

import hashlib
import json
from typing import Any, BinaryIO

import numpy as np

from symrt.frontend.foreign import own_dtype
from symrt.frontend.ndarray import NDArray
from symrt.storage.atomic import File, atomic_write, reading
from symrt.storage.buffers import CSR, DENSE, ROW_SPARSE, Buffer, Csr, Dense, RowSparse
from symrt.storage.construct import csr_from_parts, dense_from_host
from symrt.storage.device import CPU
from symrt.storage.dtypes import INT64, UINT8
from symrt.storage.errors import MXNetError, MXNetTypeError, MXNetValueError
from symrt.storage.params import Defer, read_params, write_params
from symrt.training.arrays import digest, nonzero_rows, without_zero_rows

_PLAIN = {type(None), bool, int, float, str}
_COMPACT_FROM = 1 << 14  # elements


def save_tree(fname: File, tree: Any, format: str = "symrt tree", version: int = 1) -> None:
    """Write nested data and arrays as one file, atomically and with a digest. Unlike a pickle, it holds no code.

    Parameters
    ----------
    fname
        A path, or a binary file object.
    tree
        None, booleans, numbers, text, NDArrays and NumPy arrays, nested in lists, tuples and dicts.
    format, version
        What the tree holds, and the version of its layout, which `load_tree` checks.
    """
    with atomic_write(fname) as stream:
        write_tree(stream, tree, format, version)


def load_tree(fname: File, format: str = "symrt tree", version: int = 1) -> Any:
    """The tree that `save_tree` wrote, with its arrays on the CPU. A damaged file raises.

    Parameters
    ----------
    fname
        A path, or a binary file object.
    format, version
        What the file must hold, and the latest version that the caller can read.
    """
    with reading(fname) as (stream, name):
        return read_tree(stream, name, format, version)


def write_tree(stream: BinaryIO, tree: Any, format: str, version: int) -> None:
    buffers: dict[str, Buffer] = {}
    try:
        header = json.dumps({"format": format, "version": version, "content": _encode(tree, buffers)})
    except RecursionError:
        raise MXNetValueError("cannot save data that holds itself, or is nested hundreds deep") from None
    buffers = {"header": _from_text(header)} | buffers
    buffers["digest"] = _from_text(digest(buffers))
    write_params(stream, list(buffers.values()), list(buffers))


def read_tree(stream: BinaryIO, source: str, format: str, version: int, defer: Defer | None = None) -> Any:
    """Errors name `source`."""
    refusal = f"cannot load {source}: it is damaged, or is not in the format {format!r}"
    try:
        arrays, names, _ = read_params(stream, "it", defer)
    except MXNetError as error:
        raise MXNetValueError(f"{refusal}: {error}") from None
    buffers = dict(zip(names, arrays))
    if not {"header", "digest"} <= buffers.keys():
        raise MXNetValueError(f"{refusal}: it holds only arrays")
    try:
        header, stored = json.loads(_to_bytes(buffers["header"])), _to_bytes(buffers.pop("digest"))
        if header["format"] != format:
            raise ValueError(f"its format is {header['format']!r:.100}")
        if header["version"] <= version:
            return _decode(_checked_content(header, buffers, stored), buffers)
    except (MXNetError, ValueError, LookupError, TypeError, RecursionError) as error:
        raise MXNetValueError(f"{refusal}: {error}") from None
    raise MXNetValueError(
        f"cannot load {source}: it is in version {header['version']} of {format!r}; upgrade to read it"
    )


def _checked_content(header: dict[str, Any], buffers: dict[str, Buffer], stored: bytes) -> Any:
    is_first_model = (header["format"], header["version"]) == ("symrt model", 1)
    if stored != (_digest_of_first_model(buffers) if is_first_model else digest(buffers).encode()):
        raise ValueError("it does not match its digest")
    return {"kind": header["kind"], "state": header["state"]} if is_first_model else header["content"]


def _digest_of_first_model(buffers: dict[str, Buffer]) -> bytes:
    """Only for checking version 1 of a saved model."""
    found = hashlib.sha256()
    for name, buffer in sorted(buffers.items()):
        found.update(json.dumps([name, buffer.stype, buffer.dtype.name, buffer.shape]).encode())
        array: Any = NDArray._wrap(buffer)
        for part in {DENSE: [], ROW_SPARSE: ["indices"], CSR: ["indptr", "indices"]}[buffer.stype]:
            found.update(np.ascontiguousarray(getattr(array, part), INT64).data)
        found.update(buffer.dense_array().data if buffer.stype == DENSE else array.data.asnumpy().data)
    return found.digest()


def _from_text(text: str) -> Buffer:
    return dense_from_host(np.frombuffer(text.encode(), UINT8), UINT8, CPU)


def _to_bytes(buffer: Buffer) -> bytes:
    if not isinstance(buffer, Dense):
        raise ValueError("its header or digest is not a dense array")
    return buffer.array.tobytes()


def _is_real(value: np.ndarray | np.generic) -> bool:
    return value.dtype.kind in "biuf" and value.dtype.itemsize <= 8


def _encode(value: Any, buffers: dict[str, Buffer]) -> Any:
    def keep(tag: str, buffer: Buffer) -> dict[str, str]:
        buffers[name := str(len(buffers))] = buffer
        return {tag: name}

    match value:
        case None | bool() | int() | float() | str():
            return value
        case np.generic() if _is_real(value):
            return value.item()
        case NDArray(_buffer=Csr() as matrix):  # The digest reads rows, and those of a CSR matrix can be very wide.
            parts = matrix.values, matrix.pattern.indices, matrix.pattern.indptr
            return {"$csr": _encode([list(matrix.shape), *map(matrix.device.to_host, parts)], buffers)}
        case NDArray():
            compact = _compact(value._buffer)
            return keep("$array", value._buffer) if compact is None else keep("$dense", compact)
        case np.ndarray() if _is_real(value) and not np.ma.isMaskedArray(value):
            stored = np.ascontiguousarray(value, own_dtype(value))
            is_same = (stored.dtype, stored.shape) == (value.dtype, value.shape)
            return keep("$numpy", Dense(stored, CPU)) | ({} if is_same else {"as": [value.dtype.name, value.shape]})
        case list():
            return value if set(map(type, value)) <= _PLAIN else [_encode(item, buffers) for item in value]
        case tuple():
            return {"$tuple": _encode(list(value), buffers)}
        case dict() if all(isinstance(key, str) and not key.startswith("$") for key in value):
            return {key: _encode(item, buffers) for key, item in value.items()}
        case dict():
            return {"$pairs": _encode(list(map(list, value.items())), buffers)}
    raise MXNetTypeError(
        f"cannot save {value!r:.100}, of type {type(value).__name__}: "
        "use arrays, numbers and text, in tuples, lists and dicts"
    )


def _decode(value: Any, buffers: dict[str, Buffer]) -> Any:
    match value:
        case list():
            return value if set(map(type, value)) <= _PLAIN else [_decode(item, buffers) for item in value]
        case {"$array": name}:
            return NDArray._wrap(buffers[name])
        case {"$dense": name}:
            return NDArray._wrap(_expand(buffers[name]))
        case {"$csr": parts}:
            shape, values, indices, indptr = _decode(parts, buffers)
            return NDArray._wrap(csr_from_parts(values, indices, indptr, tuple(shape), values.dtype, CPU))
        case {"$numpy": name, "as": [dtype, shape]}:
            return buffers[name].dense_array().astype(dtype).reshape(shape)
        case {"$numpy": name}:
            return buffers[name].dense_array()
        case {"$tuple": items}:
            return tuple(_decode(items, buffers))
        case {"$pairs": pairs}:
            return dict(_decode(pairs, buffers))
        case dict():
            return {key: _decode(item, buffers) for key, item in value.items()}
    return value


def _compact(buffer: Buffer) -> Buffer | None:
    """The nonzero rows of a large dense array, if they are few. Rows never trained then stay free after a resume."""
    if not isinstance(buffer, Dense) or buffer.flat.size < _COMPACT_FROM:
        return None
    count = sum(len(numbers) for numbers, _ in nonzero_rows(buffer))
    return None if count > buffer.shape[0] // 4 else without_zero_rows(buffer)


def _expand(buffer: Buffer) -> Buffer:
    if not isinstance(buffer, RowSparse):
        raise ValueError("a compacted array is not row_sparse")
    array = CPU.zeros(buffer.shape, buffer.dtype)
    array[buffer.indices] = buffer.values
    return Dense(array, CPU)
