"""The iterator behind every file format: it cuts a stream of parsed chunks into batches."""

from __future__ import annotations

import warnings
from collections.abc import Generator, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from symrt.data.batch import DataBatch, DataDesc, WholeBatchIter, whole_number
from symrt.data.files import WHOLE, Part
from symrt.data.rows import Rows, join, to_ndarray
from symrt.storage.errors import MXNetError, MXNetTypeError, MXNetValueError

Chunk = tuple[Rows, ...]  # The same rows of each input.

# MXNet's file iterators take these to tune their threads and buffers. They change no result.
_TUNING = frozenset({"ctx", "device_id", "prefetch_buffer", "preprocess_threads"})


class FileIter(WholeBatchIter):
    """Holds one chunk of a file at a time. The last batch of an epoch is filled from the first rows."""

    _path: Any
    _part = WHOLE

    def __init__(self, data: list[DataDesc], label: list[DataDesc], tuning: Mapping[str, Any]) -> None:
        if unknown := sorted(tuning.keys() - _TUNING):
            raise MXNetTypeError(f"{type(self).__name__} has no parameter {unknown[0]!r}")
        super().__init__(data[0].shape[0])
        self.provide_data, self.provide_label = data, label
        self._failure: MXNetError | None = None
        # Reading a batch now reports a missing or wrong file where its name was given.
        self._batches = self._epoch()
        self._batch = self._unread = next(self._batches, None)
        if self._batch is None and self._part == WHOLE:
            warnings.warn(f"{self._path} holds no rows", stacklevel=3)

    def _chunks(self) -> Iterator[Chunk]:
        """The data and then the labels, from the first row on."""
        raise NotImplementedError

    def reset(self) -> None:
        if self._unread is None:
            self._batches.close()
            self._batches, self._failure = self._epoch(), None

    def getdata(self) -> Any:
        return self._current().data[0]

    def getlabel(self) -> Any:
        return next(iter(self._current().label), None)

    def _read(self) -> DataBatch | None:
        if self._failure is not None:  # A generator that has raised would pass for a finished epoch.
            raise self._failure
        batch, self._unread = self._unread, None
        try:
            return batch or next(self._batches, None)
        except MXNetError as error:
            self._failure = error
            raise

    def _epoch(self) -> Generator[DataBatch, None, None]:
        size, inputs = self.batch_size, len(self.provide_data)
        first = None
        for number, chunk in enumerate(regroup(self._chunks(), size)):
            first = first or chunk
            pad = size - len(chunk[0])
            index = np.arange(number * size, (number + 1) * size)
            if pad:
                index[-pad:] = filler = np.arange(pad) % len(first[0])
                chunk = tuple(join([rows, start[filler]]) for rows, start in zip(chunk, first))
            arrays = [to_ndarray(rows) for rows in chunk]
            yield DataBatch(arrays[:inputs], arrays[inputs:], pad, index, None, self.provide_data, self.provide_label)


def regroup(chunks: Iterator[Chunk], size: int) -> Iterator[Chunk]:
    """The same rows in chunks of `size`; the last may be shorter."""
    waiting: list[Chunk] = []
    missing = size
    for chunk in chunks:
        start, count = 0, len(chunk[0])
        while start < count:
            stop = min(start + missing, count)
            waiting.append(tuple([rows[start:stop] for rows in chunk]))
            missing -= stop - start
            start = stop
            if not missing:
                yield _join_chunks(waiting)
                waiting, missing = [], size
    if waiting:
        yield _join_chunks(waiting)


def _join_chunks(chunks: Sequence[Chunk]) -> Chunk:
    return chunks[0] if len(chunks) == 1 else tuple(join(pieces) for pieces in zip(*chunks))


def side_by_side(data: Iterator[Chunk], labels: Iterator[Chunk], names: tuple[Any, Any], part: Part) -> Iterator[Chunk]:
    """Pair the rows of two files. Their lines differ in length, so parts take turns by row, not by byte."""
    size = 256 * part.total
    label_chunks = regroup(labels, size)
    for chunk in regroup(data, size):
        label_chunk = next(label_chunks, None)
        if label_chunk is None or len(label_chunk[0]) != len(chunk[0]):
            break
        mine = np.arange(part.number, len(chunk[0]), part.total) if part.total > 1 else slice(None)
        yield chunk[0][mine], label_chunk[0][mine]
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
