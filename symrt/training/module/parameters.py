"""How a Module's parameters are held, updated and saved. A store that spreads them over processes subclasses this."""

from __future__ import annotations

import functools
import math
import warnings
from collections.abc import Callable, Mapping
from typing import Any

from symrt.frontend.context import cpu
from symrt.frontend.ndarray import NDArray
from symrt.kvstore.local import KVStore, total
from symrt.runtime.delivery import delivery_step
from symrt.runtime.fallback import WARN_FROM, FallbackWarning, depth_of_caller
from symrt.storage.atomic import Path, atomic_write
from symrt.storage.buffers import ROW_SPARSE, Buffer
from symrt.training.arrays import Named, digest, store_all_rows, tag_params
from symrt.training.checkpoints.checkpoint import Checkpoint
from symrt.training.checkpoints.sharded_states import read_whole
from symrt.training.checkpoints.states_file import write_states
from symrt.training.initializer import InitDesc
from symrt.training.metrics.base import EvalMetric
from symrt.training.module.executor_group import ExecutorGroup
from symrt.training.optimizers.base import Index, Optimizer, RuleOptimizer
from symrt.training.optimizers.builtin import SGD, Ftrl
from symrt.training.optimizers.clipping import scale_to_norm, sum_of_squares
from symrt.training.optimizers.updater import BoundUpdates, Updater
from symrt.training.stand_ins import stream_params


class Parameters:
    """The executors' arrays are the only copy. The first context updates its own, and the others take the change."""

    is_settled = True  # False while the values wait for `settle`, or for a store
    _updates: Callable[[], object]

    def __init__(self, group: ExecutorGroup) -> None:
        self.group = group
        self.updater: Updater | None = None
        self.indices: Mapping[str, Index] = {}  # what the optimizer calls each parameter
        self.store: KVStore | None = None
        self.max_norm: float | None = None
        self.accumulate = 1  # how many calls of `update` make one step

    def use_store(self, store: KVStore | None) -> None:
        """Hold the parameters in the way that suits a kvstore."""

    def settle(self) -> None:
        """Give the parameters their values without waiting any longer for a kvstore."""

    def shared_with(self, group: ExecutorGroup) -> Parameters:
        """For another module, whose executors hold the same arrays."""
        return Parameters(group)

    @property
    def is_sharded(self) -> bool:
        """Whether other workers hold parts of the tables."""
        return False

    @property
    def is_leader(self) -> bool:
        """Whether this process speaks for all the workers."""
        return True

    # Values

    def fill(self, name: str, write: Callable[[NDArray], object]) -> None:
        """Give a parameter or an auxiliary state its value, which `write` puts into an array."""
        first, *others = self.group.copies[name]
        write(first)
        if name in self.group.grads and self.updater is not None:
            store_all_rows(first)
            self.updater._follow(self.indices[name], first)
        for array in others:
            first.copyto(array)

    def initialize(self, desc: InitDesc, initializer: Any) -> None:
        self.fill(str(desc), functools.partial(initializer, desc))

    def assign(self, name: str, source: Buffer) -> None:
        self.fill(name, NDArray._wrap(source).copyto)

    def gather(self, copy: bool) -> tuple[Named, Named]:
        """The parameters and the auxiliary states on the CPU. Without `copy` they may be the live arrays."""
        group = self.group
        for name in group.aux_names if len(group.contexts) > 1 else ():
            arrays = group.copies[name]
            self.assign(name, (total(arrays, arrays[0].context) / len(arrays))._buffer)
        read = functools.partial(self._on_cpu, copy=copy)
        return {name: read(name) for name in group.param_names}, {name: read(name) for name in group.aux_names}

    def _on_cpu(self, name: str, copy: bool) -> NDArray:
        array = self.group.copies[name][0]
        return array.copyto(cpu()) if copy else array.as_in_context(cpu())

    def remember(self) -> Callable[[], None]:
        """Copy the values, and return a function that puts them back."""
        arguments, auxiliary = self.gather(copy=True)

        def put_back() -> None:
            for name, array in (arguments | auxiliary).items():
                self.assign(name, array._buffer)

        return put_back

    def gradients(self) -> Named:
        """Each trained parameter's gradient, summed over the contexts."""
        return {name: total(arrays, arrays[0].context) for name, arrays in self.group.grads.items()}

    # Updates

    def start(
        self,
        store: KVStore | None,
        updater: Updater,
        indices: Mapping[str, Index],
        max_norm: float | None,
        accumulate: int,
    ) -> None:
        """Get ready to `update` with this optimizer."""
        self.updater, self.indices, self.store = updater, indices, store
        self.max_norm, self.accumulate = max_norm, accumulate
        self.attach(self.group)
        self._report_whole_table_updates()

    def attach(self, group: ExecutorGroup) -> None:
        """Carry on with new executors, which hold the same parameters."""
        self.group = group
        if self.updater is None:
            return
        self._is_direct = len(group.contexts) == 1 and self.max_norm is None and self.accumulate == 1
        # The gradients that the optimizer reads. Where the executors' own must outlive a step, they are not those.
        self._totals = {name: first for name, (first, *_) in group.grads.items()}
        for name, grad in self._totals.items() if not self._is_direct else ():
            if self.accumulate > 1 or group.grad_req[name] == "add":
                self._totals[name] = grad.copy()
        self._collected = 0  # batches in the totals
        self._bind_updates()

    def _bind_updates(self) -> None:
        assert self.updater is not None
        group = self.group
        for name in group.grads:
            for array in group.copies[name]:
                store_all_rows(array)
        arrays = [(self.indices[name], grad, group.copies[name][0]) for name, grad in self._totals.items()]
        self._updates = BoundUpdates(self.updater, arrays)
        group.factor_gradients(self._is_direct and _is_plain_descent(self.updater.optimizer))
        if self.store is not None:
            self.store._values |= {name: group.copies[name][0] for name in group.param_names}
            self.store._updater = self.updater

    def prepare(self, batch: Any, sparse_row_id_fn: Callable[[Any], Mapping[str, Any]] | None) -> None:
        """Fetch the rows that a batch needs. Here every row is at hand."""

    def update(self) -> None:
        if self._is_direct:
            self._updates()
            return
        self._collect()
        self._collected += 1
        if self._collected >= self.accumulate:
            self.flush()

    def _collect(self) -> None:
        """Write the latest gradients to the totals or, if those hold earlier batches, add them."""
        req = "add" if self._collected else "write"
        for name, grad in self.gradients().items():
            source, target = grad._buffer, self._totals[name]._buffer
            if source is not target:
                with target.device.current():
                    delivery_step(source, target, req)()

    def flush(self) -> None:
        """Take a step with the batches collected so far, if there are any."""
        if self._collected:
            self._collected = 0
            self._apply()

    def _apply(self) -> None:
        assert self.updater is not None
        optimizer, group = self.updater.optimizer, self.group
        if self.max_norm is not None and optimizer.rescale_grad and self._totals:
            buffers = [grad._buffer for grad in self._totals.values()]
            scale_to_norm(buffers, sum_of_squares(buffers), self.max_norm / abs(optimizer.rescale_grad))
        self._updates()
        for name, grad in self._totals.items():
            first, *others = group.copies[name]
            for array in others:
                optimizer._serving(self.indices[name])._copy_update(array._buffer, first._buffer, grad._buffer)

    def _report_whole_table_updates(self) -> None:
        assert self.updater is not None
        for name, (grad, *_) in self.group.grads.items() if self.group.fallback != "allow" else ():
            optimizer = self.updater.optimizer._serving(self.indices[name])
            # If it is lazy by default, then the user asked for this.
            if (
                not isinstance(optimizer, RuleOptimizer)
                or not optimizer._is_replayable()
                or optimizer._is_lazy_by_default
            ):
                continue
            weight = self._updated(name)
            size = math.prod(weight.shape) * weight.dtype.itemsize
            if grad.stype == ROW_SPARSE and size >= WARN_FROM and not optimizer._is_lazy(weight, grad._buffer):
                cure = "declare it with stype='row_sparse'" if isinstance(optimizer, Ftrl) else "give lazy_update=True"
                warnings.warn(
                    f"{type(optimizer).__name__} will rewrite all of {name!r} ({size:,} bytes) on every step, though "
                    f"its gradient is row_sparse. To update only the batch's rows, {cure}",
                    FallbackWarning,
                    stacklevel=depth_of_caller(),
                )
                return

    def _updated(self, name: str) -> Buffer:
        """The array that the optimizer changes."""
        return self.group.copies[name][0]._buffer

    # Files. `progress` is the rest of a run's state: random generators and the order of the data.

    def save_checkpoint(self, prefix: Path, epoch: int, progress: dict[str, Any] | None) -> None:
        """Without `progress` the optimizer's states are left out."""
        states = None if progress is None else self._snapshot() | progress
        Checkpoint(prefix, epoch).save(self.group.symbol, *self.gather(copy=False), states)

    def save_params(self, path: Path) -> None:
        buffers = tag_params(*self.gather(copy=False))
        with atomic_write(path) as stream:
            stream_params(stream, buffers)

    def save_states(self, path: Path, progress: dict[str, Any]) -> None:
        with atomic_write(path) as stream:
            write_states(stream, self._snapshot() | progress | {"params_digest": self._digest()})

    def restore_states(self, states: dict[str, Any]) -> dict[str, Any]:
        """Returns the states with the progress that is this process's."""
        assert self.updater is not None
        self.updater._restore(read_whole(states), self.indices)
        self._collected = states.get("collected", 0) if self.accumulate > 1 else 0
        for name, grad in self._totals.items() if self._collected else ():
            states["gradients"].get(name, grad * 0).copyto(grad)
        return states

    def has_digest(self, expected: str) -> bool:
        return self._digest() == expected

    def _digest(self) -> str:
        return digest(tag_params(*self.gather(copy=False)))

    def _snapshot(self) -> dict[str, Any]:
        assert self.updater is not None
        snapshot = self.updater._snapshot(names={index: name for name, index in self.indices.items()})
        return snapshot | self._unapplied()

    def _unapplied(self) -> dict[str, Any]:
        return {"collected": self._collected, "gradients": self._totals} if self._collected else {}

    # Loops

    def end_epoch(self, metric: EvalMetric | None) -> None:
        """Finish the epoch's steps, the other workers' too, and add what they have measured."""
        self.flush()

    def all_will_score(self) -> bool:
        """Whether there are other workers, and they are all starting to score too."""
        return False

    def reduce_metric(self, metric: EvalMetric) -> None:
        """At the end of a pass, add what the other workers have measured."""


def _is_plain_descent(optimizer: Optimizer) -> bool:
    return isinstance(optimizer, SGD) and optimizer._is_replayable() and optimizer._settings() == SGD()._settings()
