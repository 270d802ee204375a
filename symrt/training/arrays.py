"""Small operations on parameters that Module, the optimizers and checkpoints share."""

from __future__ import annotations

import contextlib
import hashlib
import itertools
import json
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from symrt.frontend.foreign import copy_in, own_dtype
from symrt.frontend.ndarray import NDArray, apply
from symrt.ops.core.record import OPERATORS
from symrt.storage.atomic import Path, file_errors
from symrt.storage.buffers import DENSE, ROW_SPARSE, Buffer, Csr, Dense, RowSparse, RowSparseBase
from symrt.storage.device import CPU
from symrt.storage.dtypes import DTYPES
from symrt.storage.errors import MXNetError, MXNetValueError
from symrt.storage.params import read_params
from symrt.training.stand_ins import leave_in_file, source_of

Named = dict[str, NDArray]
_BLOCK_BYTES = 1 << 20


def to_buffer(array: Any, earlier: Csr | None = None) -> Buffer:
    """An NDArray's own buffer, or a copy of another library's array in its own dtype. See `copy_in` for `earlier`."""
    if type(array) is np.ndarray and array.dtype in DTYPES and array.ndim:  # the usual request, at little cost
        return Dense(array.copy(), CPU)
    return array._buffer if isinstance(array, NDArray) else copy_in(array, own_dtype(array), CPU, earlier)


def copy_of(array: NDArray) -> NDArray:
    """`array.copy()`, at little cost for a small dense array on the CPU."""
    buffer = array._buffer
    if type(buffer) is Dense and buffer.device.kind == "cpu":
        return NDArray._wrap(Dense(buffer.array.copy(), buffer.device))
    return array.copy()


def clear(array: NDArray) -> None:
    """Make every element zero. Memory that has never been written stays unused."""
    buffer = array._buffer
    with buffer.device.current():
        (buffer.clear_written if isinstance(buffer, Dense) else buffer.clear)()


def store_all_rows(weight: NDArray) -> None:
    """Then a row is found without a search, and none is ever inserted. Rows not yet written cost no memory."""
    if isinstance(weight._buffer, RowSparse):
        # A table too large even to address keeps only its stored rows.
        with contextlib.suppress(MXNetError), weight._buffer.device.current():
            weight._buffer.store_all_rows()


def concatenate(parts: Sequence[NDArray], axis: int) -> NDArray:
    """The parts joined in the first one's context. A single part is returned as it is."""
    if len(parts) == 1:
        return parts[0]
    op = OPERATORS["Concat"]
    moved = [part.as_in_context(parts[0].context) for part in parts]
    return apply(op, op.parse({"num_args": len(parts), "dim": axis}), moved)


def rows_between(array: NDArray, axis: int, start: int, stop: int) -> NDArray:
    """A range along the batch axis, in the same storage type. A negative axis means that there is none."""
    if axis < 0 or (start, stop) == (0, array.shape[axis]):
        return array
    if array.stype == ROW_SPARSE:
        return array.tostype(DENSE)[start:stop].tostype(ROW_SPARSE)
    return array[(slice(None),) * axis + (slice(start, stop),)] if axis else array[start:stop]


def map_arrays(state: Any, function: Callable[[NDArray], Any]) -> Any:
    """An optimizer's state, with each of its arrays replaced by what `function` makes of it."""
    if isinstance(state, list | tuple):
        items = [map_arrays(item, function) for item in state]
        return items if isinstance(state, list) else tuple(items)
    if isinstance(state, dict):
        return {key: map_arrays(item, function) for key, item in state.items()}
    return function(state) if isinstance(state, NDArray) else state


def nonzero_rows(buffer: Buffer) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The numbers and the values of the rows in which any bit is set, on the host, a block at a time."""
    if (source := source_of(buffer)) and source.grows:
        buffer = source.whole()._buffer
    elif source:
        first = 0
        for block in source.blocks():
            yield from ((rows + first, values) for rows, values in nonzero_rows(Dense(block, CPU)))
            first += len(block)
        return
    buffer = buffer.copy(ROW_SPARSE) if isinstance(buffer, Csr) else buffer
    to_host, numbers = buffer.device.to_host, None
    if not math.prod(buffer.shape):
        return
    height = max(_BLOCK_BYTES // (math.prod(buffer.shape[1:]) * buffer.dtype.itemsize), 1)
    if isinstance(buffer, RowSparseBase) and not buffer.is_full:
        numbers = to_host(indices := buffer.indices)
        blocks = buffer.blocks(indices, height)
    else:
        blocks = (buffer.dense_array()[start : start + height] for start in range(0, buffer.shape[0], height))
    for start, block in zip(itertools.count(0, height), map(to_host, blocks)):
        kept = np.flatnonzero(block.reshape(len(block), -1).view(f"u{block.itemsize}").any(axis=1))
        yield (
            kept + start if numbers is None else numbers[kept + start],
            block if len(kept) == len(block) else block[kept],
        )


def without_zero_rows(buffer: Buffer) -> RowSparse:
    """A row_sparse copy on the CPU, of the rows in which any bit is set."""
    compact, done = RowSparse(buffer.shape, buffer.dtype, CPU), 0
    compact.resize(sum(len(numbers) for numbers, _ in nonzero_rows(buffer)))
    for numbers, values in nonzero_rows(buffer):
        compact.indices[done : done + len(numbers)] = numbers
        compact.values[done : done + len(numbers)] = values
        done += len(numbers)
    return compact


def digest(buffers: Mapping[str, Buffer]) -> str:
    """A SHA-256 of names, types and values, whatever the storage type or the device. docs/formats.md defines it."""
    lines = []
    for name, buffer in sorted(buffers.items()):
        of_numbers, of_values = hashlib.sha256(), hashlib.sha256()
        for numbers, values in nonzero_rows(buffer):
            of_numbers.update(numbers.astype("<i8", copy=False).data)
            of_values.update(np.ascontiguousarray(values, values.dtype.newbyteorder("<")).data)
        lines.append(
            [name, buffer.dtype.name, list(map(int, buffer.shape)), of_numbers.hexdigest(), of_values.hexdigest()]
        )
    return hashlib.sha256(json.dumps(lines).encode()).hexdigest()


def tag_params(arg_params: Mapping[str, Any] | None, aux_params: Mapping[str, Any] | None) -> dict[str, Buffer]:
    """Parameters under the names that they have in a .params file."""
    groups = {"arg": arg_params or {}, "aux": aux_params or {}}
    return {f"{tag}:{name}": to_buffer(array) for tag, group in groups.items() for name, array in group.items()}


def split_params(arrays: Mapping[str, NDArray], untagged_are_arguments: bool = False) -> tuple[Named, Named]:
    """The inverse of `tag_params`."""
    arguments: Named = {}
    auxiliary: Named = {}
    for key, array in arrays.items():
        if key.startswith(("arg:", "aux:")):
            (arguments if key.startswith("arg:") else auxiliary)[key[4:]] = array
        elif untagged_are_arguments:
            arguments[key] = array
        else:
            raise MXNetValueError(f"these are not a model's parameters: {key!r} does not start with 'arg:' or 'aux:'")
    return arguments, auxiliary


def load_named(path: Path, stand_ins: bool = False) -> Named:
    """The arrays of a .params file that has names, on the CPU. For `stand_ins`, see `leave_in_file`."""
    with file_errors("read", path) as name, open(name, "rb") as stream:
        buffers, names, _ = read_params(stream, name, leave_in_file(stream) if stand_ins else None)
    if len(names) != len(buffers):
        raise MXNetError(f"{name} holds a list of arrays, not parameters by name")
    return dict(zip(names, map(NDArray._wrap, buffers)))
