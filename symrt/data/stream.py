"""The iterator behind every file format: it cuts a stream of parsed chunks into batches."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from symrt.data.batch import DataBatch, DataDesc, RestartingIter, whole_number
from symrt.data.files import WHOLE, InputShare
from symrt.data.folders import file_names
from symrt.data.input_rows import InputRows, cut, join
from symrt.storage.errors import MXNetError, MXNetTypeError, MXNetValueError

Chunk = tuple[InputRows, ...]  # The same rows of each input.

# MXNet's file iterators take these to tune their threads and buffers. They change no result.
TUNING = frozenset({"ctx", "device_id", "prefetch_buffer", "preprocess_threads"})


class FileIter(RestartingIter):
    """Holds a few chunks of a file at a time. The last batch of an epoch is filled from the first rows."""

    _path: Any
    _label_path: Any = None
    _part = WHOLE

    def __init__(self, data: list[DataDesc], label: list[DataDesc]) -> None:
        super().__init__(data[0].shape[0])
        self.provide_data, self.provide_label = data, label
        # Reading a batch now reports a missing or wrong file where its name was given.
        self._batch = self._read()
        if self._batch is not None:
            self._batches, self._given = itertools.chain([self._batch], self._batches or ()), 0
        elif self._part == WHOLE:
            raise MXNetValueError(f"{self._path} holds no rows")

    def _chunks(self) -> Iterator[Chunk]:
        """The data and then the labels, from the first row on."""
        raise NotImplementedError

    def reset(self) -> None:
        if self._given or self._batch is None:
            self._rewind()

    def getdata(self) -> Any:
        return self._current().data[0]

    def getlabel(self) -> Any:
        return next(iter(self._current().label), None)

    def _epoch(self, start: int) -> Iterator[DataBatch]:
        if start:
            self._refuse_pipes()
        return itertools.islice(self._from_the_start(), start, None)

    def _refuse_pipes(self) -> None:
        for name in file_names([self._path, self._label_path or self._path]):
            if os.path.exists(name) and not os.path.isfile(name):
                raise MXNetError(f"reading {name} was interrupted, and a pipe cannot be read again; call reset()")

    def _from_the_start(self) -> Iterator[DataBatch]:
        size, inputs, row = self.batch_size, len(self.provide_data), 0
        first = None
        for chunk in _in_multiples(self._chunks(), size):
            pad = -len(chunk[0]) % size
            first = first or tuple(rows[np.arange(size - pad)] for rows in chunk)
            index = np.arange(row, row := row + len(chunk[0]) + pad)
            if pad:
                index[-pad:] = filler = np.arange(pad) % len(first[0])
                chunk = tuple(join([rows, start[filler]]) for rows, start in zip(chunk, first))
            for numbers, *arrays in zip(index.reshape(-1, size), *[cut(rows, size) for rows in chunk]):
                yield DataBatch(
                    arrays[:inputs], arrays[inputs:], pad, numbers, None, self.provide_data, self.provide_label
                )


def _in_multiples(chunks: Iterator[Chunk], size: int) -> Iterator[Chunk]:
    """The same rows in chunks whose lengths are multiples of `size`, and then any rest. Few rows are copied."""
    waiting: list[Chunk] = []
    missing = 0
    for chunk in chunks:
        count = len(chunk[0])
        start = min(missing, count)
        if start:
            waiting.append(_part_of(chunk, 0, start))
            missing -= start
            if not missing:
                yield _join_chunks(waiting)
                waiting = []
        stop = count - (count - start) % size
        if start < stop:
            yield _part_of(chunk, start, stop)
        if stop < count:
            waiting, missing = [_part_of(chunk, stop, count)], size - (count - stop)
    if waiting:
        yield _join_chunks(waiting)


def _regroup(chunks: Iterator[Chunk], size: int) -> Iterator[Chunk]:
    """The same rows in chunks of `size`; the last may be shorter."""
    for chunk in _in_multiples(chunks, size):
        for start in range(0, len(chunk[0]), size):
            yield _part_of(chunk, start, start + size)


def _part_of(chunk: Chunk, start: int, stop: int) -> Chunk:
    return tuple(rows[start:stop] for rows in chunk)


def _join_chunks(chunks: Sequence[Chunk]) -> Chunk:
    return chunks[0] if len(chunks) == 1 else tuple(join(pieces) for pieces in zip(*chunks))


def side_by_side(
    data: Iterator[Chunk], labels: Iterator[Chunk], names: tuple[Any, Any], part: InputShare
) -> Iterator[Chunk]:
    """Pair the rows of two files. Their lines differ in length, so parts take turns by row, not by byte."""
    size = 256 * part.total
    label_chunks = _regroup(labels, size)
    for chunk in _regroup(data, size):
        label_chunk = next(label_chunks, None)
        if label_chunk is None or len(label_chunk[0]) != len(chunk[0]):
            break
        mine = np.arange(part.number, len(chunk[0]), part.total) if part.total > 1 else slice(None)
        yield tuple(rows[mine] for rows in chunk + label_chunk)
    else:
        if next(label_chunks, None) is None:
            return
    raise MXNetError(f"{names[0]} and {names[1]} hold different numbers of rows")


def row_shape(name: str, shape: Any) -> tuple[int, ...]:
    """The shape of one row, given as an integer, a tuple or the text of a tuple."""
    if isinstance(shape, str):
        shape = shape.strip("()[] ,").split(",")
    return tuple(whole_number(name, size) for size in (shape if isinstance(shape, (tuple, list)) else [shape]))


def value_dtype(dtype: Any, kinds: str = "f") -> Any:
    """The class of the dtype that the user asked for, float32 by default."""
    try:
        known = np.dtype("float32" if dtype is None else dtype)
    except TypeError:
        raise MXNetTypeError(f"{dtype!r} is not a dtype") from None
    if known.kind not in kinds:
        raise MXNetValueError(f"cannot read this format as {known}")
    return known.type
