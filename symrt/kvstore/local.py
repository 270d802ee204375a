"""The store of one process."""

from __future__ import annotations

import contextlib
import functools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from symrt.frontend.context import Context
from symrt.frontend.ndarray import NDArray
from symrt.ops.library.lookups import whole_ids
from symrt.storage.atomic import File, atomic_write
from symrt.storage.buffers import DENSE, Buffer, RowSparse, read_rows
from symrt.storage.device import Shape
from symrt.storage.errors import MXNetError, MXNetIndexError, MXNetTypeError, MXNetValueError

Key = int | str


@functools.singledispatch
def new_updater(optimizer: Any) -> Any:
    """Optimizers stand above this package, so they register their updater here."""
    raise MXNetTypeError(f"expected an Optimizer, got {optimizer!r}")


def keyed(key: Any, value: Any) -> list[tuple[Key, NDArray]]:
    """The (key, array) pairs of a call, which takes a key or a list, and for each key an array or a list."""
    if isinstance(key, list | tuple):
        if not isinstance(value, list | tuple) or len(value) != len(key):
            raise MXNetValueError(f"a list of {len(key)} keys needs a list of as many values")
        return [pair for one in zip(key, value) for pair in keyed(*one)]
    if not isinstance(key, int | np.integer | str):
        raise MXNetTypeError(f"a key is an integer or a string, not {type(key).__name__}")
    arrays = value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(array, NDArray) for array in arrays):
        raise MXNetTypeError(f"the value of the key {key!r} must be an NDArray or a list of them")
    return [(key if isinstance(key, str) else int(key), array) for array in arrays]


def total(arrays: Sequence[NDArray], context: Context) -> NDArray:
    """The sum in `context`, sparse if every term is. That of one array may be the array itself."""
    terms = [array.as_in_context(context) for array in arrays]
    return sum(terms[1:], terms[0])


def distinct_rows(key: Key, row_ids: Any, height: int) -> np.ndarray:
    """Row numbers, checked, sorted and without repeats."""
    ids = row_ids.asnumpy() if isinstance(row_ids, NDArray) else np.asarray(row_ids)
    rows = np.unique(whole_ids(np, ids, height))
    for extreme in (*rows[:1], *rows[-1:]):
        if not 0 <= extreme < height:
            raise MXNetIndexError(f"row {extreme} is outside the {height} rows of the key {key!r}")
    return rows


def _ids_for_each(arrays: Any, row_ids: Any) -> list[Any]:
    """The ids for each of one key's outputs, from one array of them or one for each."""
    count = len(arrays) if isinstance(arrays, list | tuple) else 1
    if not isinstance(row_ids, list | tuple) or all(map(np.isscalar, row_ids)):
        return [row_ids] * count
    if len(row_ids) != count:
        raise MXNetValueError(f"a key has {count} outputs, but {len(row_ids)} arrays of row_ids")
    return list(row_ids)


class KVStore:
    """Arrays by key, each on the context where it was initialized. Get one from `create`.

    Calls finish before they return.

    Parameters
    ----------
    kind
        What `type` gives.
    """

    _lock: contextlib.AbstractContextManager[Any] = contextlib.nullcontext()  # that of a Module whose arrays it holds

    def __init__(self, kind: str = "local") -> None:
        self._kind = kind
        self._values: dict[Key, NDArray] = {}
        self._updater: Any = None

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_lock"}

    @property
    def type(self) -> str:
        return self._kind

    @property
    def rank(self) -> int:
        """This process's number among the workers."""
        return 0

    @property
    def num_workers(self) -> int:
        return 1

    @property
    def bytes_sent(self) -> int:
        """The bytes of rows, row numbers and gradients that this process has sent to other workers so far."""
        return 0

    def init(self, key: Any, value: Any) -> None:
        """Store a copy of each value under a new key.

        Parameters
        ----------
        key
            An integer or a string, or a list of them.
        value
            An NDArray for each key.
        """
        pairs = keyed(key, value)
        self._check_new([one for one, _ in pairs])
        self._values |= {one: array.copy() for one, array in pairs}

    def push(self, key: Any, value: Any, priority: int = 0) -> None:
        """Sum each key's arrays. The sum is the optimizer's gradient or, without an optimizer, the new value.

        Parameters
        ----------
        key
            A key, or a list of keys.
        value
            For each key an NDArray, or a list of them, such as one from each context.
        priority
            Has no effect.
        """
        with self._lock:
            steps = []
            for one, arrays in self._terms(key, value).items():
                stored = self._values[one]
                summed = total(arrays, stored.context)
                if self._updater is None:
                    summed.copyto(stored)
                else:
                    # A user's updater may overwrite its gradient, which must not be the caller's array.
                    steps.append((one, summed.copy() if summed is arrays[0] else summed, stored))
            if steps and self._has_optimizer:
                self._updater(*zip(*steps))  # it checks all the gradients before it uses any
            else:
                for step in steps:
                    self._updater(*step)

    def pull(self, key: Any, out: Any = None, priority: int = 0, ignore_sparse: bool = False) -> None:
        """Copy each key's whole value into its arrays. For some rows of a table, use `row_sparse_pull`.

        Parameters
        ----------
        key
            A key, or a list of keys.
        out
            For each key an NDArray, or a list of them.
        priority
            Has no effect.
        ignore_sparse
            Whether to leave the sparse arrays in `out` as they are.
        """
        with self._lock:
            for one, array in self._checked(key, out):
                if array._mxnet_stype == DENSE or not ignore_sparse:
                    self._value_of(one).copyto(array)

    def pushpull(self, key: Any, value: Any, out: Any = None, priority: int = 0) -> None:
        """`push`, then `pull` into `out` or else into `value`.

        Parameters
        ----------
        key, value, priority
            As for `push`.
        out
            As for `pull`.
        """
        self.push(key, value)
        self.pull(key, value if out is None else out)

    def row_sparse_pull(self, key: Any, out: Any = None, priority: int = 0, row_ids: Any = None) -> None:
        """Make each row_sparse array in `out` hold just the rows in `row_ids`.

        Parameters
        ----------
        key, out, priority
            As for `pull`.
        row_ids
            One array of whole numbers, or one for each output. With several keys they may be nested as `out` is.
        """
        pairs = self._checked(key, out)
        is_several = isinstance(row_ids, list | tuple) and not all(map(np.isscalar, row_ids))
        id_lists = row_ids if is_several else [row_ids]
        if is_several and isinstance(key, list | tuple) and len(row_ids) == len(key) != len(pairs):
            id_lists = [ids for arrays, group in zip(out, row_ids) for ids in _ids_for_each(arrays, group)]
        if row_ids is None or len(id_lists) not in (1, len(pairs)):
            raise MXNetValueError(f"row_ids must be one array of row numbers, or one for each of {len(pairs)} outputs")
        with self._lock:
            for place, (one, array) in enumerate(pairs):
                target = array._buffer
                if not isinstance(target, RowSparse):
                    raise MXNetError(f"row_sparse_pull needs row_sparse outputs, but that of {one!r} is {array.stype}")
                self._pull_rows(one, target, distinct_rows(one, id_lists[place % len(id_lists)], target.shape[0]))

    def set_optimizer(self, optimizer: Any) -> None:
        """From now on `push` takes a step of this optimizer.

        Parameters
        ----------
        optimizer
            An Optimizer. Its states start afresh.
        """
        self._updater = new_updater(optimizer)

    def save_optimizer_states(self, fname: File, dump_optimizer: bool = False) -> None:
        """Write the optimizer's states, atomically. The values are not part of them.

        Parameters
        ----------
        fname
            A path or, in one process, a binary file object.
        dump_optimizer
            Whether loading also restores every setting of the optimizer.
        """
        with self._lock:
            data = self._stateful_updater().get_states(dump_optimizer)
        with atomic_write(fname) as stream:
            stream.write(data)

    def load_optimizer_states(self, fname: File) -> None:
        """Go on from saved states. Call `set_optimizer` first.

        Parameters
        ----------
        fname
            What `save_optimizer_states` wrote.
        """
        with self._lock:
            self._stateful_updater()._load(fname)

    def barrier(self) -> None:
        """Wait for the other workers, serving their reads and their steps in the meantime."""

    def reduce_metric(self, metric: Any) -> None:
        """On all workers together, add to a metric what the others have measured with theirs.

        Parameters
        ----------
        metric
            An EvalMetric of the same kind on each worker.
        """
        if not hasattr(metric, "_leaves"):
            raise MXNetTypeError(f"expected an EvalMetric, got {metric!r}")

    def _set_updater(self, updater: Callable[[Key, NDArray, NDArray], None]) -> None:
        """From now on `push` calls `updater(key, sum, stored)`."""
        self._updater = updater

    def _barrier(self) -> None:
        """MXNet's name for `barrier`."""
        self.barrier()

    @classmethod
    def _create(cls, kind: str) -> KVStore:
        return cls(kind)

    @classmethod
    def _hold(cls, parameters: Any, loaded: Mapping[str, NDArray]) -> Any:
        """A Module's `Parameters`, or others in their place that are held in the way this kind of store needs."""
        return parameters

    def _adopt(self, arrays: Mapping[Any, NDArray], tables: Mapping[Any, Any]) -> None:
        """Let a Module's parameters be pulled by name. `tables` has those that are sharded, and here none is."""
        self._values |= arrays

    def _sum_over_workers(self, number: int) -> int:
        return number

    def _shape_of(self, key: Key) -> Shape | None:
        return self._values[key].shape if key in self._values else None

    def _value_of(self, key: Key) -> NDArray:
        return self._values[key]

    def _check_new(self, keys: list[Key]) -> None:
        if repeated := [one for one, count in Counter(keys).items() if count > 1 or self._shape_of(one)]:
            raise MXNetError(f"the key {repeated[0]!r} is initialized twice")

    def _terms(self, key: Any, value: Any) -> dict[Key, list[NDArray]]:
        terms: dict[Key, list[NDArray]] = {}
        for one, array in self._checked(key, value):
            terms.setdefault(one, []).append(array)
        return terms

    @property
    def _has_optimizer(self) -> bool:
        return hasattr(self._updater, "get_states")

    def _stateful_updater(self) -> Any:
        if not self._has_optimizer:
            raise MXNetError("the kvstore has no optimizer: call set_optimizer first")
        return self._updater

    def _checked(self, key: Any, value: Any) -> list[tuple[Key, NDArray]]:
        pairs = keyed(key, value)
        for one, array in pairs:
            if (shape := self._shape_of(one)) is None:
                raise MXNetError(f"the key {one!r} has not been initialized")
            if array.shape != shape:
                raise MXNetError(f"the key {one!r} has shape {shape}, but the array given has shape {array.shape}")
        return pairs

    def _pull_rows(self, key: Key, target: RowSparse, rows: np.ndarray) -> None:
        source: Buffer = self._values[key]._buffer
        if source is target:  # a Module's own array, which has every row already
            return
        if isinstance(source, RowSparse) and not source.count_rows():
            rows = rows[:0]
        with source.device.current():
            block = read_rows(source, source.device.from_host(rows))
        with target.device.current():
            target.set(target.device.from_host(rows), target.device.fetch(block, source.device))


# The class for each name that `create` takes. symrt/distributed adds its own.
KINDS: dict[str, type[KVStore]] = dict.fromkeys(
    ("local", "device", "local_update_cpu", "local_allreduce_cpu", "local_allreduce_device"), KVStore
)
