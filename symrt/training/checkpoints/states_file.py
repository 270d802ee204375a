"""The file format of optimizer states: a JSON header and arrays in a .params container. See docs/formats.md."""

from __future__ import annotations

import io
import json
from typing import Any, BinaryIO

import numpy as np

from symrt.frontend.ndarray import NDArray
from symrt.storage.atomic import File, reading
from symrt.storage.buffers import Buffer, Dense, RowSparse
from symrt.storage.construct import dense_from_host
from symrt.storage.device import CPU
from symrt.storage.dtypes import UINT8, as_dtype
from symrt.storage.errors import MXNetError, MXNetTypeError
from symrt.storage.params import Defer, read_params, write_params
from symrt.training.arrays import digest, nonzero_rows, without_zero_rows
from symrt.training.stand_ins import leave_in_file

FORMAT, VERSION = "symrt optimizer states", 1
_PICKLE = b"\x80"  # the first byte of MXNet's own states files
_COMPACT_FROM = 1 << 14  # elements


def write_states(stream: BinaryIO, content: dict[str, Any]) -> None:
    """Write plain data, NDArrays and NumPy arrays, nested in lists, tuples and dicts."""
    buffers: dict[str, Buffer] = {}
    header = json.dumps({"format": FORMAT, "version": VERSION, "content": _encode(content, buffers)})
    buffers = {"header": _from_text(header)} | buffers
    buffers["digest"] = _from_text(digest(buffers))
    write_params(stream, list(buffers.values()), list(buffers))


def read_states(stream: BinaryIO, source: str, defer: Defer | None = None) -> dict[str, Any]:
    """The content given to `write_states`, with its arrays on the CPU. Errors name `source`."""
    stream = stream if stream.seekable() else io.BytesIO(stream.read())
    start = stream.tell()
    if stream.read(1) == _PICKLE:
        raise MXNetError(
            f"{source} is a pickle, as MXNet's optimizer states are. Loading one can run any code, so symrt does not: "
            "load the parameters alone"
        )
    stream.seek(start)
    arrays, names, _ = read_params(stream, source, defer)
    buffers = dict(zip(names, arrays))
    if not {"header", "digest"} <= buffers.keys():
        raise MXNetError(f"{source} does not hold optimizer states")
    try:
        header = json.loads(_to_bytes(buffers["header"]))
        if header["format"] == FORMAT and header["version"] > VERSION:
            raise MXNetError(f"{source} is in version {header['version']} of its format: upgrade symrt to read it")
        if _to_bytes(buffers.pop("digest")) != digest(buffers).encode():
            raise ValueError("it does not match its digest")
        return _decode(header["content"], buffers)
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise MXNetError(f"the optimizer states in {source} are corrupt: {error}") from None


def load_states(file: File, stand_ins: bool = False) -> dict[str, Any]:
    with reading(file) as (stream, name):
        return read_states(stream, name, leave_in_file(stream) if stand_ins and stream is not file else None)


def _from_text(text: str) -> Buffer:
    return dense_from_host(np.frombuffer(text.encode(), UINT8), UINT8, CPU)


def _to_bytes(buffer: Buffer) -> bytes:
    if not isinstance(buffer, Dense):
        raise ValueError("its header or digest is not a dense array")
    return buffer.array.tobytes()


def _encode(value: Any, buffers: dict[str, Buffer]) -> Any:
    def keep(tag: str, buffer: Buffer) -> dict[str, str]:
        buffers[name := str(len(buffers))] = buffer
        return {tag: name}

    match value:
        case np.generic():
            return value.item()
        case None | bool() | int() | float() | str():
            return value
        case NDArray():
            compact = _compact(value._buffer)
            return keep("$array", value._buffer) if compact is None else keep("$dense", compact)
        case np.ndarray():
            return keep("$numpy", Dense(np.ascontiguousarray(value, as_dtype(value.dtype)), CPU))
        case list():
            return [_encode(item, buffers) for item in value]
        case tuple():
            return {"$tuple": _encode(list(value), buffers)}
        case dict() if all(isinstance(key, str) and not key.startswith("$") for key in value):
            return {key: _encode(item, buffers) for key, item in value.items()}
        case dict():
            return {"$pairs": _encode(list(map(list, value.items())), buffers)}
    raise MXNetTypeError(
        f"cannot save an optimizer state of type {type(value).__name__}: "
        "use arrays, numbers and strings, in tuples, lists and dicts"
    )


def _decode(value: Any, buffers: dict[str, Buffer]) -> Any:
    match value:
        case list():
            return [_decode(item, buffers) for item in value]
        case {"$array": name}:
            return NDArray._wrap(buffers[name])
        case {"$dense": name}:
            return NDArray._wrap(_expand(buffers[name]))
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
