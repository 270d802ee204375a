"""Batches of histories of any lengths, with no padding."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Set, Sized
from typing import Any

import numpy as np

from symrt.data.batch import DataBatch, DataDesc, SeededIter, whole_number
from symrt.data.input_rows import to_ndarray
from symrt.frontend.foreign import default_dtype, host_array, is_sparse_matrix
from symrt.storage.device import CPU
from symrt.storage.errors import MXNetTypeError, MXNetValueError


class HistoryIter(SeededIter):
    """Batches of histories. A batch has their tokens end to end and, as its last input `offsets`, where each starts.

    Integers become int64, and other numbers float32 unless that would round whole ones. The last batch may be smaller.

    Parameters
    ----------
    data, label : array, or dict of arrays by name
        Each has a row for every token, as a list of lists, or else a row for every history.
    batch_size : int
        The histories in a batch.
    shuffle : bool
        Whether each epoch draws a new order of the histories, from the CPU's generator, which `mx.random.seed` sets.
    max_length : int, optional
        Only this many of a history's tokens are kept: the last ones.
    offsets : vector, optional
        For tokens that are already end to end: the row at which each history starts.
    data_name, label_name : str
        The names of arrays that are not in a dict.
    """

    def __init__(
        self,
        data: Any,
        label: Any = None,
        batch_size: int = 1,
        shuffle: bool = False,
        max_length: int | None = None,
        offsets: Any = None,
        data_name: str = "data",
        label_name: str = "softmax_label",
    ) -> None:
        super().__init__(whole_number("batch_size", batch_size))
        data, label = _by_name(data, data_name), _by_name(label, label_name)
        names = [*data, "offsets", *label]
        if not data or len(set(names)) < len(names):
            raise MXNetValueError(
                f"the inputs would be {names}, but some data is needed, and a name of its own for each"
            )
        given = data | label
        self._arrays, self._of_tokens, lengths = (
            _from_lists(given) if offsets is None else _from_offsets(given, offsets)
        )
        self.shuffle, self._data_names, self._label_names = shuffle, list(data), list(label)
        self._ends = lengths.cumsum()
        self._lengths = lengths if max_length is None else np.minimum(lengths, whole_number("max_length", max_length))
        first = self._batch_of(np.arange(min(self.batch_size, len(lengths))))
        self.provide_data, self.provide_label = (
            [DataDesc(name, array.shape, array.dtype) for name, array in zip(*named)]
            for named in (([*data, "offsets"], first.data), (label, first.label))
        )
        self.reset()

    def __len__(self) -> int:
        return -(-len(self._lengths) // self.batch_size)

    def reset(self) -> None:
        """Start the next epoch."""
        self._set_order({"seed": CPU.rng.integers(2**63) if self.shuffle else 0})

    def _epoch(self, start: int) -> Iterator[DataBatch]:
        count, size = len(self._lengths), self.batch_size
        order = np.random.default_rng(self._seed).permutation(count) if self.shuffle else np.arange(count)
        for first in range(start * size, count, size):
            yield self._batch_of(order[first : first + size])

    def _batch_of(self, histories: np.ndarray) -> DataBatch:
        lengths = self._lengths[histories]
        ends = lengths.cumsum()
        tokens = np.arange(ends[-1]) + (self._ends[histories] - ends).repeat(lengths)

        def rows(name: str) -> Any:
            return to_ndarray(self._arrays[name].take(tokens if name in self._of_tokens else histories, axis=0))

        data = [*map(rows, self._data_names), to_ndarray(ends - lengths)]
        return DataBatch(data, list(map(rows, self._label_names)), 0, histories)


# The arrays by name, the names of those that have a row for each token, and the histories' lengths.
_Inputs = tuple[dict[str, np.ndarray], set[str], np.ndarray]


def _by_name(given: Any, default_name: str) -> dict[str, Any]:
    if given is None:
        return {}
    return dict(given) if isinstance(given, Mapping) else {default_name: given}


def _numbers(name: str, given: Any) -> np.ndarray:
    if is_sparse_matrix(given) or getattr(given, "stype", "default") != "default":
        raise MXNetTypeError(f"{name!r} is sparse, and so has lost the order of its tokens: give a list of lists")
    try:
        array = host_array(given)
    except (TypeError, ValueError) as error:
        raise MXNetTypeError(f"{name!r} must hold numbers: {error}") from None
    if not array.ndim:
        raise MXNetTypeError(f"{name!r} must be an array, not one number")
    if array.dtype.kind not in "iu":
        return array.astype(np.float32 if default_dtype(array) == np.float32 else array.dtype, copy=False)
    if array.size and array.max() >= 2**63:
        raise MXNetValueError(f"{name!r} holds {array.max()}, which int64 cannot")
    return array.astype(np.int64, copy=False)


def _lists_in(given: Any) -> list[Any] | None:
    """The rows of a list, a column or an array of objects, if they are lists."""
    if hasattr(given, "to_pylist"):
        given = given.to_pylist()
    elif hasattr(given, "tolist") and getattr(given, "dtype", None) == np.dtype(object):
        given = given.tolist()
    elif hasattr(given, "to_list"):
        given = given.to_list()
    if not isinstance(given, list | tuple) or not any(isinstance(row, Sized) for row in given):
        return None
    return list(given)


def _from_lists(given: Mapping[str, Any]) -> _Inputs:
    arrays, lengths = {}, {}
    for name, values in given.items():
        if (rows := _lists_in(values)) is None:
            arrays[name] = _numbers(name, values)
            continue
        if odd := [row for row in rows if isinstance(row, str | bytes | Set | Mapping) or not isinstance(row, Sized)]:
            raise MXNetTypeError(f"{name!r} must have a list of numbers for each history, but has {odd[0]!r:.60}")
        lengths[name] = np.array(list(map(len, rows)), np.int64)
        try:
            tokens = np.concatenate([np.asarray(row) for row in rows if len(row)] or [np.zeros(0, np.int64)])
        except ValueError:
            raise MXNetValueError(f"the tokens of {name!r} differ in shape") from None
        if tokens.dtype == np.float64 and (abs(tokens) >= 2**53).any():
            tokens = host_array([token for row in rows for token in row])  # it raises if joining rounds an id
        arrays[name] = _numbers(name, tokens)
    if not lengths:
        raise MXNetValueError("there are no histories: give a list of lists, or tokens end to end with `offsets`")
    first_name, first = next(iter(lengths.items()))
    for name, array in arrays.items():
        if (count := len(lengths.get(name, array))) != len(first):
            raise MXNetValueError(f"{name!r} has {count} rows, but {first_name!r} has {len(first)} histories")
        if len(differing := np.flatnonzero(lengths.get(name, first) != first)):
            at = differing[0]
            raise MXNetValueError(
                f"history {at} has {lengths[name][at]} of {name!r}, but {first[at]} of {first_name!r}"
            )
    return arrays, set(lengths), first


def _from_offsets(given: Mapping[str, Any], offsets: Any) -> _Inputs:
    arrays, offsets = {name: _numbers(name, values) for name, values in given.items()}, _numbers("offsets", offsets)
    if offsets.ndim != 1 or offsets.dtype.kind != "i" or not len(offsets):
        raise MXNetValueError("offsets must be a vector of integers, with one for each history")
    sizes = {name: len(array) for name, array in arrays.items()}
    tokens = next((size for size in sizes.values() if size != len(offsets)), len(offsets))
    lengths = np.diff(offsets, append=tokens)
    if offsets[0] != 0 or (lengths < 0).any():
        raise MXNetValueError(f"offsets must begin with 0, never fall, and not pass the {tokens} tokens")
    if not {tokens, len(offsets)}.issuperset(sizes.values()):
        raise MXNetValueError(f"each array needs a row for every token or for all {len(offsets)} histories: {sizes}")
    if tokens == len(offsets) and (lengths != 1).any() and len(arrays) > 1:
        raise MXNetValueError("with as many tokens as histories, an array may be of either: give lists of lists")
    return arrays, {name for name, size in sizes.items() if size == tokens}, lengths
