"""Batches of arrays that are in memory."""

from __future__ import annotations

import sys
import warnings
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from numbers import Number
from typing import Any

import numpy as np

from symrt.data.background import ahead
from symrt.data.batch import DataBatch, DataDesc, Order, RestartingIter, whole_number
from symrt.data.input_rows import InputRows, cut, rows_of
from symrt.frontend import creation
from symrt.frontend.foreign import default_dtype, host_array, is_array, is_on_gpu, is_sparse_matrix, own_dtype
from symrt.frontend.indexing import read_csr_rows
from symrt.frontend.ndarray import NDArray
from symrt.runtime.fallback import depth_of_caller
from symrt.storage.buffers import Buffer, Csr, RowSparse, read_rows
from symrt.storage.device import CPU
from symrt.storage.dtypes import FLOAT32
from symrt.storage.errors import MXNetTypeError, MXNetValueError

_LAST_BATCH_HANDLES = ("pad", "discard", "roll_over")
# Shuffled rows are gathered several batches at a time: enough to hide the call's cost, few enough to stay in cache.
_GATHERED_VALUES = 1 << 18


class NDArrayIter(RestartingIter):
    """Batches of NDArrays, NumPy arrays or SciPy sparse matrices, given alone, in a list or in a dict by name.

    CSR data gives CSR batches. An NDArray keeps its dtype and device. Anything else becomes float32, unless that would
    round whole numbers. `len()` is the number of batches in the current epoch.

    Parameters
    ----------
    data, label : the arrays. Those in a plain dict are sorted by name.
    batch_size : the rows in a batch.
    shuffle : draw a new order each epoch, from NumPy's global generator.
    last_batch_handle : rows that do not fill the last batch are completed from the first ones ("pad"), left out
        ("discard"), or put at the start of the next epoch ("roll_over").
    data_name, label_name : the names of arrays that are not in a dict.
    layout : its "N" is the axis along which the arrays are cut.
    """

    def __init__(
        self,
        data: Any,
        label: Any = None,
        batch_size: int = 1,
        shuffle: bool = False,
        last_batch_handle: str = "pad",
        data_name: str = "data",
        label_name: str = "softmax_label",
        layout: str = "NCHW",
    ) -> None:
        super().__init__(whole_number("batch_size", batch_size))
        if last_batch_handle not in _LAST_BATCH_HANDLES:
            raise MXNetValueError(f"last_batch_handle must be one of {_LAST_BATCH_HANDLES}, not {last_batch_handle!r}")
        self.shuffle, self.last_batch_handle, self.layout = shuffle, last_batch_handle, layout
        self.data, self.label = named_arrays(data, data_name), named_arrays(label, label_name)
        if not self.data:
            raise MXNetValueError("NDArrayIter needs at least one data array")
        self._axis = DataDesc.get_batch_axis(layout)
        self.num_data = self._count_rows()
        self.provide_data, self.provide_label = self._describe(self.data), self._describe(self.label)
        self.idx = np.arange(self.num_data)  # The order of the rows in this epoch.
        self._permutation = self.idx.copy()
        self._left_over: np.ndarray = self.idx[:0]
        self.reset()

    def __len__(self) -> int:
        rows = len(self._carried) + self.num_data
        return -(-rows // self.batch_size) if self.last_batch_handle == "pad" else rows // self.batch_size

    def reset(self) -> None:
        """Start the next epoch."""
        if self.shuffle:
            # Shuffling in two steps gives the batches that MXNet gives after the same np.random.seed.
            np.random.shuffle(self._permutation)
            self.idx = self.idx[self._permutation]
        self._carried, self._left_over = self._left_over, self.idx[:0]
        self._rewind()

    def hard_reset(self) -> None:
        """Like `reset`, but forget the rows that would roll over."""
        self._left_over = self.idx[:0]
        self.reset()

    def _get_order(self) -> Order:
        order = {"carried": self._carried, "left_over": self._left_over, "rows": self.num_data}
        return order | ({"order": self.idx, "permutation": self._permutation.copy()} if self.shuffle else {})

    def _set_order(self, order: Order) -> None:
        if order.get("rows") == self.num_data and ("order" in order) == bool(self.shuffle):
            self._carried, self._left_over = np.array(order["carried"]), np.array(order["left_over"])
            if self.shuffle:
                self.idx, self._permutation = np.array(order["order"]), np.array(order["permutation"])
            self._rewind()

    def _epoch(self, start: int) -> Iterator[DataBatch]:
        size, count, total = self.batch_size, len(self), len(self._carried) + self.num_data
        arrays, inputs = [array for _, array in self.data + self.label], len(self.data)
        buffers = [array._buffer for array in arrays]
        in_order = not (self.shuffle or len(self._carried))
        if in_order and size == total and not any(isinstance(buffer, RowSparse) for buffer in buffers):
            # The very same arrays every epoch, so that what kernels derive from them is derived once.
            yield from [DataBatch(arrays[:inputs], arrays[inputs:], 0)][start:]
            return
        values_a_batch = size * sum(map(_stored_values, buffers)) // max(self.num_data, 1)
        step = max(_GATHERED_VALUES // max(values_a_batch, size), 1)

        def gather(first: int) -> list[InputRows]:
            begin, end = first * size, min(first + step, count) * size
            chosen = slice(begin, end) if in_order and end <= total else self._row_numbers(begin, end)
            return [self._select(buffer, chosen) for buffer in buffers]

        firsts, end = range(start, count, step), start * size
        copies_on_host = not in_order and all(buffer.device is CPU for buffer in buffers)
        gathered = ahead(gather, firsts, most_threads=1) if copies_on_host else map(gather, firsts)
        for blocks in gathered:
            pieces = [cut(rows, size, buffer.device, self._axis) for rows, buffer in zip(blocks, buffers)]
            for batch in map(list, zip(*pieces)):
                end += size
                yield DataBatch(batch[:inputs], batch[inputs:], end - total if end > total else 0)

    def _end_epoch(self) -> None:
        if self.last_batch_handle == "roll_over":
            self._left_over = self._row_numbers(len(self) * self.batch_size, len(self._carried) + self.num_data)

    def _row_numbers(self, start: int, stop: int) -> np.ndarray:
        """The rows at some places of this epoch: first the carried ones, then all in order, then around again."""
        carried = self._carried[start:stop]
        places = np.arange(start + len(carried), stop) - len(self._carried)
        return np.concatenate([carried, self.idx[places % max(self.num_data, 1)]])

    def _select(self, buffer: Buffer, chosen: slice | np.ndarray) -> InputRows:
        with buffer.device.current():
            if isinstance(buffer, Csr):
                return rows_of(buffer)[chosen] if buffer.device is CPU else rows_of(read_csr_rows(buffer, chosen))
            if isinstance(buffer, RowSparse):
                return read_rows(buffer, buffer.device.from_host(np.r_[chosen]))
            if isinstance(chosen, slice):
                return buffer.dense_array()[(slice(None),) * self._axis + (chosen,)]
            return buffer.dense_array().take(buffer.device.from_host(chosen), axis=self._axis)

    def _count_rows(self) -> int:
        first_name, first = self.data[0]
        for name, array in self.data + self.label:
            if not 0 <= self._axis < (array.ndim if array.stype == "default" else 1):
                raise MXNetValueError(
                    f"the layout {self.layout!r} gives no batch axis for {name!r}, "
                    f"a {array.stype} array of shape {array.shape}"
                )
            if array.shape[self._axis] != first.shape[self._axis]:
                raise MXNetValueError(
                    f"{name!r} has {array.shape[self._axis]} rows, but {first_name!r} has {first.shape[self._axis]}"
                )
        return first.shape[self._axis]

    def _describe(self, arrays: list[tuple[str, Any]]) -> list[DataDesc]:
        axis = self._axis
        return [
            DataDesc(name, array.shape[:axis] + (self.batch_size,) + array.shape[axis + 1 :], array.dtype, self.layout)
            for name, array in arrays
        ]


def _stored_values(buffer: Buffer) -> int:
    return len(buffer.values) if isinstance(buffer, Csr) else int(np.prod(buffer.shape))


def _sparse_frame_as_matrix(name: str, given: Any) -> Any:
    """A pandas frame whose columns are all sparse becomes a SciPy matrix. Anything else stays as it is."""
    pandas = sys.modules.get("pandas")
    if pandas is None or not isinstance(given, pandas.DataFrame):
        return given
    fills = [dtype.fill_value for dtype in given.dtypes if isinstance(dtype, pandas.SparseDtype)]
    if fills and len(fills) == given.shape[1] and all(fill is not pandas.NA and fill == 0 for fill in fills):
        return given.sparse.to_coo()
    if fills:
        reason = "a frame stays sparse only if every column is sparse, with a fill value of 0"
        warnings.warn(f"{name!r} is made dense; {reason}", stacklevel=depth_of_caller())
    return given


def named_arrays(given: Any, default_name: str) -> list[tuple[str, Any]]:
    if isinstance(given, Mapping):
        names = list(given) if isinstance(given, OrderedDict) else sorted(given)
        return list(zip(names, map(_as_ndarray, names, [given[name] for name in names])))
    arrays = [] if given is None else given if isinstance(given, (list, tuple)) else [given]
    if arrays and isinstance(arrays[0], Number):  # A list of numbers is one array.
        arrays = [arrays]
    names = [default_name] if len(arrays) == 1 else [f"_{place}_{default_name}" for place in range(len(arrays))]
    return list(zip(names, map(_as_ndarray, names, arrays)))


def _as_ndarray(name: str, given: Any) -> Any:
    if isinstance(given, NDArray):
        return given
    if not (is_array(given) or isinstance(given, (list, tuple, range))):
        raise MXNetTypeError(f"{name!r} must be an array of numbers, not {type(given).__name__}")
    given = _sparse_frame_as_matrix(name, given)
    if not (is_on_gpu(given) or is_sparse_matrix(given)):
        given = host_array(given)
    try:
        return creation.array(given, dtype=FLOAT32 if default_dtype(given) == FLOAT32 else own_dtype(given))
    except MXNetValueError as error:
        raise MXNetValueError(f"{name!r}: {error}") from None
