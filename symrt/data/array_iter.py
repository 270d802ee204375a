"""Batches of arrays that are in memory."""

from __future__ import annotations

import warnings
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from numbers import Number
from typing import Any

import numpy as np

from symrt.data.batch import DataBatch, DataDesc, Order, WholeBatchIter, whole_number
from symrt.data.rows import Rows, rows_of, to_ndarray
from symrt.frontend import creation
from symrt.frontend.foreign import host_array, is_array, is_on_gpu, is_sparse_matrix
from symrt.frontend.indexing import read_csr_rows
from symrt.frontend.ndarray import NDArray
from symrt.storage.buffers import Buffer, Csr, RowSparse, read_rows
from symrt.storage.device import Array
from symrt.storage.errors import MXNetTypeError, MXNetValueError

_LAST_BATCH_HANDLES = ("pad", "discard", "roll_over")
# Shuffled rows are gathered several batches at a time: enough to hide the call's cost, few enough to stay in cache.
_GATHERED_VALUES = 1 << 16


class NDArrayIter(WholeBatchIter):
    """Batches of NDArrays, NumPy arrays or SciPy sparse matrices, given alone, in a list or in a dict by name.

    CSR data gives CSR batches. `shuffle` draws a new order each epoch from NumPy's global generator. Rows that do not
    fill the last batch are completed from the first ones ("pad"), left out ("discard"), or put at the start of the
    next epoch ("roll_over"). `len()` is the number of batches in the current epoch.

    An NDArray keeps its dtype and device; anything else becomes float32. As in MXNet, `shuffle` makes dense NDArrays
    float32 too, but not integers that it would round, and not if every array is float64.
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
        self.data, self.label = _named_arrays(data, data_name), _named_arrays(label, label_name)
        if not self.data:
            raise MXNetValueError("NDArrayIter needs at least one data array")
        if shuffle and any(array.dtype != np.float64 for _, array in self.data + self.label):
            self.data = [(name, _as_shuffled(array)) for name, array in self.data]
            self.label = [(name, _as_shuffled(array)) for name, array in self.label]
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

    def _rewind(self) -> None:
        self._given = 0
        self._ready: list[DataBatch] = []  # In reverse order.

    def _get_order(self) -> Order:
        order = {"carried": self._carried, "left_over": self._left_over, "rows": self.num_data}
        return order | ({"order": self.idx, "permutation": self._permutation.copy()} if self.shuffle else {})

    def _set_order(self, order: Order) -> None:
        if order.get("rows") == self.num_data and ("order" in order) == bool(self.shuffle):
            self._carried, self._left_over = np.array(order["carried"]), np.array(order["left_over"])
            if self.shuffle:
                self.idx, self._permutation = np.array(order["order"]), np.array(order["permutation"])
            self._rewind()

    def _read(self) -> DataBatch | None:
        if not self._ready:
            self._ready = list(self._next_batches())[::-1]
        return self._ready.pop() if self._ready else None

    def _next_batches(self) -> Iterator[DataBatch]:
        size, total = self.batch_size, len(self._carried) + self.num_data
        start = self._given * size
        if self._given == len(self):
            if self.last_batch_handle == "roll_over":
                self._left_over = self._row_numbers(start, total)
            return
        buffers = [array._buffer for _, array in self.data + self.label]
        values_a_batch = size * sum(map(_stored_values, buffers)) // self.num_data
        count = min(max(_GATHERED_VALUES // max(values_a_batch, size), 1), len(self) - self._given)
        stop = start + count * size
        in_order = not (self.shuffle or len(self._carried)) and stop <= total
        chosen = slice(start, stop) if in_order else self._row_numbers(start, stop)
        self._given += count
        if in_order and size == total and not any(isinstance(buffer, RowSparse) for buffer in buffers):
            # The very same arrays every epoch, so that what kernels derive from them is derived once.
            yield DataBatch([array for _, array in self.data], [array for _, array in self.label], 0)
            return
        blocks = [(self._select(buffer, chosen), buffer.device) for buffer in buffers]
        for at in range(0, stop - start, size):
            part = (slice(None),) * self._axis + (slice(at, at + size),) if self._axis else slice(at, at + size)
            arrays = [to_ndarray(rows[part], device) for rows, device in blocks]
            yield DataBatch(arrays[: len(self.data)], arrays[len(self.data) :], max(start + at + size - total, 0))

    def _row_numbers(self, start: int, stop: int) -> np.ndarray:
        """The rows at some places of this epoch: first the carried ones, then all in order, then around again."""
        carried = self._carried[start:stop]
        places = np.arange(start + len(carried), stop) - len(self._carried)
        return np.concatenate([carried, self.idx[places % max(self.num_data, 1)]])

    def _select(self, buffer: Buffer, chosen: slice | np.ndarray) -> Rows:
        with buffer.device.current():
            if isinstance(buffer, Csr):
                return rows_of(read_csr_rows(buffer, chosen))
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


def _would_round(array: Array) -> bool:
    """Whether these are integers too large for float32."""
    return array.dtype.kind in "iu" and array.size > 0 and int(array.max()) > 2**24


def _as_shuffled(array: Any) -> Any:
    """MXNet's shuffle makes all but CSR data float32, and programs that give it integer labels depend on that."""
    buffer = array._buffer
    if isinstance(buffer, Csr) or buffer.dtype == np.float32:
        return array
    with buffer.device.current():
        are_ids = _would_round(buffer.values if isinstance(buffer, RowSparse) else buffer.array)
    return array if are_ids else array.astype("float32")


def _named_arrays(given: Any, default_name: str) -> list[tuple[str, Any]]:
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
    if not (is_sparse_matrix(given) or is_on_gpu(given)):
        given = host_array(given)
        if _would_round(given):
            warnings.warn(
                f"{name!r} holds integers above 2**24, which float32 rounds; "
                "to keep ids exact, pass mx.nd.array(ids, dtype='int64')",
                stacklevel=4,
            )
    return creation.array(given, dtype="float32")
