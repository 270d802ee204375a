"""How a Module's parameters are held, updated and saved. A store that spreads them over processes subclasses this."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from symrt.frontend.context import cpu
from symrt.frontend.ndarray import NDArray
from symrt.graph.whole_costs import WholeCost
from symrt.kvstore.local import KVStore, total
from symrt.ops.growing.table import Table
from symrt.runtime.explain import Explanation, explain
from symrt.runtime.fallback import enforce
from symrt.runtime.program import Program
from symrt.runtime.updates import Update
from symrt.storage.atomic import Path, atomic_write
from symrt.storage.buffers import ROW_SPARSE, Buffer, allocate
from symrt.training.arrays import Named, copy_update, digest, store_all_rows, tag_params, without_zero_rows
from symrt.training.checkpoints.checkpoint import Checkpoint
from symrt.training.checkpoints.sharded_states import read_whole
from symrt.training.checkpoints.states_file import write_states
from symrt.training.initializer import InitDesc
from symrt.training.metrics.base import EvalMetric
from symrt.training.module import growing
from symrt.training.module.executor_group import ExecutorGroup
from symrt.training.module.gradients import Source
from symrt.training.module.padding_rows import padding_rows
from symrt.training.module.totals import Totals
from symrt.training.optimizers.base import Index
from symrt.training.optimizers.bound import BoundUpdates, Trained
from symrt.training.optimizers.clipping import scale_to_norm, sum_of_squares
from symrt.training.optimizers.updater import Updater
from symrt.training.optimizers.whole_tables import whole_table_updates
from symrt.training.stand_ins import stream_params


class Parameters:
    """The executors' arrays are the only copy. The first context updates its own, and the others take the change."""

    is_settled = True  # False while the values wait for `settle`, or for a store
    _updates: BoundUpdates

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
        if name in self.group.trained and self.updater is not None:
            store_all_rows(first)
            self.updater._follow(self.indices[name], first)
        for array in others:
            first.copyto(array)

    def initialize(self, desc: InitDesc, initializer: Any) -> None:
        if table := self.group.copies[desc][0]._buffer.table:
            self.fill(str(desc), lambda _: growing.initialize(table, desc, initializer))
        else:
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
        if self._hides_zeros(name):
            return NDArray._wrap(without_zero_rows(array._buffer))
        return array.copyto(cpu()) if copy else array.as_in_context(cpu())

    def _hides_zeros(self, name: str) -> bool:
        """Whether a parameter is handed out, and saved, without the rows that its optimizer has made zero."""
        is_table = name in self.group.trained and self.group.copies[name][0].stype == ROW_SPARSE
        return (
            is_table and self.updater is not None and self.updater.optimizer._serving(self.indices[name])._zeroes_rows
        )

    @property
    def growing_tables(self) -> dict[str, Table]:
        return {name: self.group.copies[name][0]._buffer.table for name in self.group.growing}

    def table(self, name: str) -> growing.GrowingTable:
        self.settle()
        return growing.GrowingTable(self.growing_tables[name])

    def set_start(self, desc: InitDesc, initializer: Any) -> None:
        """Let an initializer say how a growing table's new rows start."""
        growing.set_start(self.growing_tables[desc], desc, initializer)

    def growth(self) -> dict[str, Any]:
        """What the growing tables need to go on exactly, beside their rows."""
        return {name: table.progress() for name, table in self.growing_tables.items()}

    def resume_growth(self, saved: Mapping[str, Any]) -> None:
        if saved:
            self.settle()
        for name, table in self.growing_tables.items():
            if name in saved:
                table.resume(saved[name])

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
        self._is_direct &= not self.is_sharded
        first, buffers = group.gradients[0], {}
        for name, node in group.trained.items() if not self._is_direct else ():  # then the optimizer reads sums
            like, stype = group.copies[name][0]._buffer, first.stypes[node] if node in first.fixed else ROW_SPARSE
            buffers[name] = allocate(stype, like.shape, like.dtype, like.device)
        self._totals = Totals(buffers)
        self._summed = Source({group.trained[name]: buffer for name, buffer in buffers.items()})
        self._collected = 0  # batches in the totals
        self._bind_updates()

    def _trained(self, name: str, weight: NDArray) -> Trained:
        node = self.group.trained[name]
        return Trained(node, name, self.indices[name], weight, self.group.gradients[0].stypes[node], node.sparse_grad)

    def _bind_updates(self) -> None:
        assert self.updater is not None
        group = self.group
        for name in group.trained:
            for array in group.copies[name]:
                store_all_rows(array)
        trained = [self._trained(name, group.copies[name][0]) for name in group.trained]
        padding = padding_rows(group.symbol._heads)
        self._updates = BoundUpdates(self.updater, [replace(one, padding_row=padding.get(one.key)) for one in trained])
        for name, table in self.growing_tables.items():
            table.index.hides_zeros = self._hides_zeros(name)
        if self.store is not None:
            self.store._values |= {name: group.copies[name][0] for name in group.param_names}
            self.store._updater = self.updater

    def prepare(self, batch: Any, sparse_row_id_fn: Callable[[Any], Mapping[str, Any]] | None) -> None:
        """Fetch the rows that a batch needs. Here every row is at hand."""

    def update(self) -> None:
        if self._is_direct:
            gradients = self.group.gradients[0]
            if gradients.program is not None and gradients.program.sizes_at_backward is None:
                gradients.note_backward(None)  # a backward pass was cut short
            if not self._updates.is_compiled:
                gradients.arrays()
            self._updates(gradients.source)
            return
        self._collect()
        self._collected += 1
        if self._collected >= self.accumulate:
            self.flush()

    def _collect(self) -> None:
        """Write the latest gradients to the totals or, if those hold earlier batches, add them."""
        for place, gradients in enumerate(self.group.gradients):
            for name, buffer in gradients.sparsest().items():
                self._totals.take(name, buffer, is_first=not (self._collected or place))

    def flush(self) -> None:
        """Take a step with the batches collected so far, if there are any."""
        if self._collected:
            self._collected = 0
            self._apply(self._totals.arrays())

    def _apply(self, totals: Named) -> None:
        assert self.updater is not None
        optimizer, group, updates = self.updater.optimizer, self.group, self._updates
        if self.max_norm is not None and optimizer.rescale_grad and totals:
            buffers = [grad._buffer for grad in totals.values()]
            scale_to_norm(buffers, sum_of_squares(buffers), self.max_norm / abs(optimizer.rescale_grad))
        if updates.is_compiled:
            updates(self._summed)
        else:
            updates(Source({one.key: _stored_as(totals[one.name], one.stype) for one in updates.trained}))
        if len(group.contexts) > 1:
            lazy = {one.origin.name for one in updates.updates(self._summed.gradients) if one.is_lazy}
            for name, grad in totals.items():
                first, *others = group.copies[name]
                for array in others:
                    copy_update(array._buffer, first._buffer, grad._buffer, name in lazy)

    def _updates_after(self, program: Program) -> list[Update]:
        """The update's instructions, as they follow a program's backward pass."""
        if self.updater is None or self.is_sharded:
            return []
        return self._updates.updates(program.all_gradients)

    def _update_costs(self) -> list[tuple[WholeCost, bool]]:
        if self.updater is None:
            return []
        return list(whole_table_updates(self._updates, self.group.replicas[0].program))

    def _report_whole_table_updates(self) -> None:
        policy = self.group.fallback
        enforce(policy, (), [cost for cost, is_chosen in self._update_costs() if policy == "strict" or not is_chosen])

    def explain(self, timed: bool) -> Explanation:
        return explain(self.group.execs[0].program, timed, self._updates_after, [c for c, _ in self._update_costs()])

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
        self.resume_growth(states.get("growing", {}))
        for name in self.growing_tables.keys() & self.group.trained.keys():  # before a batch can drop any row
            self.updater._state(self.indices[name], NDArray._wrap(self.growing_tables[name].rows))
        self._collected = states.get("collected", 0) if self.accumulate > 1 else 0
        for name, grad in self._totals.arrays().items() if self._collected else ():
            states["gradients"].get(name, grad * 0).copyto(grad)
        return states

    def has_digest(self, expected: str) -> bool:
        return self._digest() == expected

    def _digest(self) -> str:
        return digest(tag_params(*self.gather(copy=False)))

    def _snapshot(self) -> dict[str, Any]:
        assert self.updater is not None
        snapshot = self.updater._snapshot(names={index: name for name, index in self.indices.items()})
        return snapshot | self._unapplied() | ({"growing": growth} if (growth := self.growth()) else {})

    def _unapplied(self) -> dict[str, Any]:
        return {"collected": self._collected, "gradients": self._totals.arrays()} if self._collected else {}

    # Loops

    def read_ahead(self, batches: Iterator[Any]) -> Iterator[Any]:
        """An epoch's batches. Each may be read, and started on, before the step of the one before has ended."""
        return batches

    def end_epoch(self, metric: EvalMetric | None) -> None:
        """Finish the epoch's steps, the other workers' too, and add what they have measured."""
        self.flush()

    def all_will_score(self) -> bool:
        """Whether there are other workers, and they are all starting to score too."""
        return False

    def reduce_metric(self, metric: EvalMetric) -> None:
        """At the end of a pass, add what the other workers have measured."""


def _stored_as(array: NDArray, stype: str) -> Buffer:
    return array._buffer if array.stype == stype else array._buffer.copy(stype)
