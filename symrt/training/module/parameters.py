"""How a Module's parameters are held, updated and saved. A store that spreads them over processes subclasses this."""

from __future__ import annotations

import contextlib
import functools
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from symrt.frontend.context import cpu
from symrt.frontend.ndarray import NDArray
from symrt.kvstore.local import KVStore, total
from symrt.ops.growing.table import ParameterTable
from symrt.runtime.explain import Explanation, explain
from symrt.storage.atomic import File, Path, atomic_write
from symrt.storage.buffers import ROW_SPARSE, Buffer
from symrt.training import initializer as initializers
from symrt.training.arrays import Named, digest, store_all_rows, tag_params, without_zero_rows
from symrt.training.checkpoints.checkpoint import Checkpoint
from symrt.training.checkpoints.sharded_states import read_whole
from symrt.training.checkpoints.states_file import write_states
from symrt.training.initializer import InitDesc
from symrt.training.metrics.base import EvalMetric
from symrt.training.module import growing
from symrt.training.module.callers import tick
from symrt.training.module.executor_group import ExecutorGroup
from symrt.training.module.step import TrainingStep, own_rows
from symrt.training.optimizers.base import Index
from symrt.training.optimizers.updater import Updater
from symrt.training.stand_ins import stream_params

_RANDOM = initializers.Uniform, initializers.Normal, initializers.Xavier, initializers.Orthogonal


class Parameters:
    """The executors' arrays are the only copy. The first context updates its own, and the others take the change."""

    is_settled = True  # False while the values wait for `settle`, or for a store
    lock: contextlib.AbstractContextManager[Any]  # the Module's, once there is an optimizer

    def __init__(self, group: ExecutorGroup) -> None:
        self.group = group
        self.updater: Updater | None = None
        self.indices: Mapping[str, Index] = {}  # what the optimizer calls each parameter
        self.store: KVStore | None = None
        self.max_norm: float | None = None
        self.accumulate = 1  # how many calls of `update` make one step
        self.step: TrainingStep | None = None
        self.drawn: set[str] = set()  # the parameters that still have a random initializer's values
        self.changed_at: dict[tuple[str, ...], int] = {}  # for parameters that change together, the latest tick
        self._sharers = weakref.WeakSet([self])  # all that hold these arrays

    def use_store(self, store: KVStore | None) -> None:
        """Hold the parameters in the way that suits a kvstore."""

    def settle(self) -> None:
        """Give the parameters their values without waiting any longer for a kvstore."""

    def shared_with(self, group: ExecutorGroup) -> Parameters:
        """For another module, whose executors hold the same arrays."""
        shared = self._another(group)
        shared.drawn, shared.changed_at, shared._sharers = self.drawn, self.changed_at, self._sharers
        self._sharers.add(shared)
        return shared

    def _another(self, group: ExecutorGroup) -> Parameters:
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
        with self._changing(name):
            self._write(name, write)

    def initialize(self, desc: InitDesc, initializer: Any) -> None:
        with self._changing(str(desc), _is_arbitrary(desc, initializer)):
            self._initialize(desc, initializer)

    def assign(self, name: str, source: Buffer) -> None:
        with self._changing(name):
            self._assign(name, source)

    @contextlib.contextmanager
    def _changing(self, name: str, is_drawn: bool = False) -> Iterator[None]:
        """Around any change of a parameter but a step, so that the optimizer goes on from the new value."""
        (self.drawn.add if is_drawn else self.drawn.discard)(name)
        with contextlib.ExitStack() as stack:
            for updater, index in self._updaters_of(name).items():
                weight = own_rows(self.group.copies[name][0])
                stack.enter_context(updater._keeping_state_in_step(index, weight, is_drawn))
            yield

    def note_change(self, names: Iterable[str]) -> None:
        self.changed_at[tuple(names)] = tick()

    def changed_since(self, moment: int) -> str | None:
        """A parameter of this module that it, or one that shares it, has updated or set since a `tick`."""
        for names, changed_at in self.changed_at.items():
            if changed_at > moment and (own := set(names).intersection(self.group.param_names)):
                return min(own)
        return None

    def _updaters_of(self, name: str) -> dict[Updater, Index]:
        """Those that train a parameter, here or in a module that shares it, and what each calls it."""
        return {one.updater: one.indices[name] for one in self._sharers if one.updater and name in one.group.trained}

    def may_write_in_place(self, name: str) -> bool:
        """Whether its first array is all there is to a value. If not, a change must go through `assign`."""
        optimizers = [updater.optimizer._serving(index) for updater, index in self._updaters_of(name).items()]
        return len(self.group.contexts) == 1 and not any(optimizer._derives_weights for optimizer in optimizers)

    def _write(self, name: str, write: Callable[[NDArray], object]) -> None:
        first, *others = self.group.copies[name]
        write(first)
        if self._updaters_of(name):
            store_all_rows(first)
        for array in others:
            first.copyto(array)

    def _initialize(self, desc: InitDesc, initializer: Any) -> None:
        if table := self.group.copies[desc][0]._buffer.table:
            self._write(str(desc), lambda _: growing.initialize(table, desc, initializer))
        else:
            self._write(str(desc), functools.partial(initializer, desc))

    def _assign(self, name: str, source: Buffer) -> None:
        self._write(name, NDArray._wrap(source).copyto)

    def gather(self, copy: bool) -> tuple[Named, Named]:
        """The parameters and the auxiliary states on the CPU. Without `copy` they may be the live arrays."""
        group = self.group
        if len(group.contexts) > 1:
            for name in group.aux_names:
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
    def growing_tables(self) -> dict[str, ParameterTable]:
        return {name: self.group.copies[name][0]._buffer.table for name in self.group.variables.growing}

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

    def gradients(self, copy: bool) -> Named:
        """Each trained parameter's gradient, summed over the contexts."""
        by_context = [one.copies() if copy else one.arrays() for one in self.group.gradients]
        home = self.group.contexts[0]
        return {name: total([arrays[name] for arrays in by_context], home) for name in self.group.trained}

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
        self.max_norm, self.accumulate, self.step = max_norm, accumulate, None
        for name in self.group.trained:
            if indices[name] not in updater.states:
                updater.optimizer._serving(indices[name])._note_start(indices[name], name in self.drawn)
        self.attach(self.group)
        self.step.report_whole_costs()  # type: ignore[attr-defined]

    def attach(self, group: ExecutorGroup) -> None:
        """Rebuild the step after the Module is bound again. The batches that it has collected stay in it."""
        unapplied, self.group = self._unapplied(), group
        if self.updater is None:
            return
        for name in group.trained:
            for array in group.copies[name]:
                store_all_rows(array)
        self.step = self._new_step(self.updater, self.indices, self.max_norm, self.accumulate, self.lock)
        self._resume_accumulation(unapplied)
        if self.is_sharded:
            return
        for name, table in self.growing_tables.items():
            table.index.hides_zeros = self._hides_zeros(name)
        if self.store is not None:
            self.store._values |= {name: group.copies[name][0] for name in group.param_names}
            self.store._updater, self.store._lock = self.updater, self.lock

    def _new_step(self, *settings: Any) -> TrainingStep:
        return TrainingStep(self.group, *settings)

    def prepare(self, batch: Any, sparse_row_id_fn: Callable[[Any], Mapping[str, Any]] | None) -> None:
        """Fetch the rows that a batch needs. Here every row is at hand."""

    def update(self) -> None:
        self.step.update()  # type: ignore[union-attr]
        self.drawn.clear()
        if not self.step.collected:  # type: ignore[union-attr]
            self.changed_at[tuple(self.group.variables.trained)] = tick()  # `note_change`, without its calls

    def flush(self) -> None:
        """Take a step with the batches collected so far, if there are any."""
        if self.step is not None and self.step.collected:
            self.step.flush()
            self.note_change(self.group.trained)

    def explain(self, timed: bool) -> Explanation:
        return self.step.explain(timed) if self.step else explain(self.group.execs[0].program, timed)

    # Files. `progress` is the rest of a run's state: random generators and the order of the data.

    def save_checkpoint(self, prefix: Path, epoch: int, progress: dict[str, Any] | None) -> None:
        """Without `progress` the optimizer's states are left out."""
        states = None if progress is None else self._snapshot() | progress
        Checkpoint(prefix, epoch).save(self.group.symbol, *self.gather(copy=False), states)

    def save_params(self, path: Path) -> None:
        buffers = tag_params(*self.gather(copy=False))
        with atomic_write(path) as stream:
            stream_params(stream, buffers)

    def save_states(self, path: File, progress: dict[str, Any]) -> None:
        with atomic_write(path) as stream:
            write_states(stream, self._snapshot() | progress | {"params_digest": self._digest()})

    def restore_states(self, states: dict[str, Any]) -> dict[str, Any]:
        """Returns the states with the progress that is this process's."""
        assert self.updater is not None
        self.updater._restore(read_whole(states), self.indices)
        self.resume_growth(states.get("growing", {}))
        for name in self.growing_tables.keys() & self.group.trained.keys():  # before a batch can drop any row
            self.updater._state(self.indices[name], NDArray._wrap(self.growing_tables[name].rows))
        self._resume_accumulation(states)
        return states

    def _resume_accumulation(self, saved: Mapping[str, Any]) -> None:
        """Go on from a result of `_unapplied`."""
        assert self.step is not None
        self.step.collected = saved.get("collected", 0) if self.accumulate > 1 else 0
        if self.step.collected:
            for name, buffer in self.step.totals.items():
                with buffer.device.current():
                    if name in saved["gradients"]:
                        buffer.assign(saved["gradients"][name]._buffer)
                    else:
                        buffer.clear()

    def has_digest(self, expected: str) -> bool:
        return self._digest() == expected

    def _digest(self) -> str:
        return digest(tag_params(*self.gather(copy=False)))

    def _snapshot(self) -> dict[str, Any]:
        assert self.updater is not None
        snapshot = self.updater._snapshot(names={index: name for name, index in self.indices.items()})
        return snapshot | self._unapplied() | ({"growing": growth} if (growth := self.growth()) else {})

    def _unapplied(self) -> dict[str, Any]:
        if self.step is None or not self.step.collected:
            return {}
        return {"collected": self.step.collected, "gradients": self.totals()}

    def totals(self) -> Named:
        """The sums of the gradients of the batches that the step has collected."""
        return {name: NDArray._wrap(sums) for name, sums in (self.step.totals if self.step else {}).items()}

    # Loops

    def read_ahead(self, batches: Iterator[Any]) -> Iterator[Any]:
        """An epoch's batches. Each may be read, and started on, before the step of the one before has ended."""
        return batches

    def end_epoch(self, metric: EvalMetric | None) -> None:
        """Finish the epoch's steps, the other workers' too, and add what they have measured."""
        self.flush()
        for context in self.group.contexts:
            context._device.synchronize()  # a GPU raises only now what it has refused

    def all_will_score(self) -> bool:
        """Whether there are other workers, and they are all starting to score too."""
        return False

    def reduce_metric(self, metric: EvalMetric) -> None:
        """At the end of a pass, add what the other workers have measured."""


def _is_arbitrary(desc: InitDesc, initializer: Any) -> bool:
    """Whether a parameter starts at random values that only break symmetry, as opposed to ones that were chosen."""
    if own := desc.attrs.get("__init__"):
        return isinstance(initializers.create(own), _RANDOM)
    if isinstance(initializer, initializers.Mixed):
        return _is_arbitrary(desc, next((one for pattern, one in initializer.map if pattern.match(desc)), None))
    if isinstance(initializer, initializers.Load):
        return desc not in initializer.param and _is_arbitrary(desc, initializer.default_init)
    return isinstance(initializer, _RANDOM)
