"""The one owner of a Module's state. Whoever reads or changes it holds its `lock`."""

from __future__ import annotations

import copy
import weakref
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Self, TypeVar

from symrt.frontend.ndarray import NDArray
from symrt.graph.symbolic import Entry
from symrt.kvstore.local import KINDS, KVStore
from symrt.storage.errors import MXNetError, MXNetValueError
from symrt.training.checkpoints.random_state import get_random_state, set_random_state
from symrt.training.initializer import DEFAULT_INITIALIZER
from symrt.training.initializer import create as create_initializer
from symrt.training.module.averaging import terms_in_gradient
from symrt.training.module.batch_inputs import BatchInputs
from symrt.training.module.callers import Callers
from symrt.training.module.declaration import BindOptions, Declaration
from symrt.training.module.executor_group import ExecutorGroup
from symrt.training.module.interrupts import uninterrupted
from symrt.training.module.locks import new_lock
from symrt.training.module.optimizing import NO_CHOICE, OptimizerChoice, going_on_from
from symrt.training.module.padding import real_rows
from symrt.training.module.parameters import Parameters
from symrt.training.module.resuming import DataPosition
from symrt.training.module.scoring import Scorer
from symrt.training.module.snapshot import Snapshot
from symrt.training.module.taller import heighten_states
from symrt.training.module.values import GivenValues, describe_initializer, start_new_rows, without_value, write_values
from symrt.training.module.variables import Variables
from symrt.training.optimizers.base import Index
from symrt.training.optimizers.updater import Updater

T = TypeVar("T")


class NotReady(MXNetError, AssertionError):
    """MXNet asserts the order of the calls."""


class ModuleState:
    """A module is bound, then has values, then has an optimizer. A loaded one has values before it is bound."""

    group: ExecutorGroup  # these three, once it is bound
    parameters: Parameters
    scorer: Scorer

    def __init__(self, declaration: Declaration) -> None:
        self.lock = new_lock()
        self.declaration = declaration
        self.binding: BindOptions | None = None
        self.lender: ModuleState | None = None  # the state whose parameters, and lock, these are
        self._borrowers = weakref.WeakKeyDictionary[ModuleState, None]()  # of the optimizer, in order
        self.has_values = False
        self.drawn_by: str | None = None  # the initializer, unless all values were given
        self.choice = NO_CHOICE
        self.waiting = Snapshot()  # the parts that have nowhere to go yet
        self.position = DataPosition()
        self.callers = Callers()
        self.watched_heads: Sequence[Entry] | None = None
        self.padded: Any = None  # the latest batch, if it has padding
        self._has_cut_padding = False  # so the latest shapes may not be those of a full batch
        self._spare_group: ExecutorGroup | None = None

    def require_bound(self) -> BindOptions:
        if self.binding is None:
            raise NotReady("call bind() on the module first")
        return self.binding

    def require_values(self) -> BindOptions:
        binding = self.require_bound()
        if not self.has_values:
            raise NotReady("call init_params() on the module first")
        return binding

    def require_training(self) -> None:
        if not self.require_values().for_training:
            raise NotReady("training needs a module that was bound with for_training=True")

    def require_optimizer(self) -> None:
        self.require_values()
        if self.choice is NO_CHOICE:
            raise NotReady("call init_optimizer() on the module first")

    # Binding

    def bind(self, declaration: Declaration, binding: BindOptions, lender: ModuleState | None = None) -> None:
        """If it fails, the module is as it was."""
        is_bound = self.binding is not None
        if lender is not None and is_bound and lender.lock is self.lock:
            lender = None  # they share already
        if lender is not None:
            lender.require_values()
            if (contexts := lender.declaration.contexts) != declaration.contexts:
                raise MXNetValueError(f"shared_module is on {contexts}, but this one on {declaration.contexts}")
        kept = replace(self.waiting, gradients=self._gradients_to_keep()) if is_bound else self.waiting
        loaded = kept.values[0] | kept.values[1] if kept.values and self.has_values and not lender else {}
        held = (lender or self).group.copies if lender or is_bound else {}
        group = self._new_group(declaration, binding, held, loaded, has_values=self.has_values or bool(lender))
        group.watch(self.watched_heads)
        if lender is not None:
            parameters = lender.parameters.shared_with(group)
        elif is_bound:
            (parameters := self.parameters).attach(group)
        elif group.variables.has_placeholders:  # until it gets its store, a rank expects to shard its tables
            parameters = KINDS["dist_sync"]._hold(Parameters(group), loaded)
        else:
            parameters = Parameters(group)
        parameters.resume_growth(kept.growth)
        group.restore_gradients(kept.gradients)
        waiting = replace(kept, values=None if self.has_values or lender else kept.values, growth={}, gradients={})
        self.scorer, self._spare_group, self.callers.forward_by = Scorer(), None, None
        self.declaration, self.group, self.parameters, self.waiting = declaration, group, parameters, waiting
        self.binding = binding
        if lender is not None:
            self.lender, self.lock, self.has_values, self.choice = lender, lender.lock, True, NO_CHOICE
            if lender.choice is not NO_CHOICE:
                self.borrow_optimizer(lender)

    @staticmethod
    def _new_group(
        declaration: Declaration, binding: BindOptions, held: dict[str, Any], loaded: dict[str, Any], has_values: bool
    ) -> ExecutorGroup:
        variables = Variables(declaration, binding, held, loaded, has_values)
        inputs = BatchInputs(variables.graph.variables, binding.data, binding.labels)
        return ExecutorGroup(declaration, variables, inputs, binding)

    def reshape(self, data_shapes: Any, label_shapes: Any) -> None:
        binding = self.require_bound()
        data, labels = self.declaration.describe_inputs(data_shapes, label_shapes)
        self.scorer, self._spare_group, self.callers.forward_by = Scorer(), None, None
        self.group.reshape(data, labels)
        self.binding = replace(binding, data=data, labels=labels)

    def watch(self, heads: Sequence[Entry] | None) -> None:
        self.watched_heads = heads
        if self.binding is not None:
            self.group.watch(heads)

    # Values

    def give_values(self, given: GivenValues, initializer: Any, draws_again: bool) -> None:
        """The initializer fills what is not given, but values that are there already only if `draws_again`."""
        has_dicts = given.arguments is not None or given.auxiliary is not None
        if self.has_values and not (draws_again or has_dicts or initializer is not DEFAULT_INITIALIZER):
            return
        self.require_bound()
        if self.waiting.values is not None and given.arguments is None:
            given = GivenValues(*self.waiting.values, given.allow_missing, allow_extra=True, allow_taller=True)
        initializer = create_initializer(initializer) if isinstance(initializer, str) else initializer
        draws = initializer is not None and (draws_again or not self.has_values)
        sources = given.checked(self.parameters, draws or (self.has_values and not draws_again))
        unfilled = without_value(self.parameters, sources)
        if not draws and initializer is not None and initializer is not DEFAULT_INITIALIZER:
            self._obey_late_initializer(initializer, sources, unfilled)
        if self.has_values:
            self.parameters.note_change(self.group.param_names)
            uninterrupted(write_values, self.parameters, sources, initializer if draws else None)
        else:
            write_values(self.parameters, sources, initializer if draws else None)
        if not unfilled:
            self.drawn_by = None
        elif draws:
            self.drawn_by = describe_initializer(initializer)
        self.has_values, self.waiting = True, replace(self.waiting, values=None)

    def _obey_late_initializer(self, initializer: Any, sources: dict[str, Any], unfilled: list[str]) -> None:
        """It has nothing to do if the values were given, or if it drew them itself."""
        if unfilled and self.drawn_by not in (None, asked := describe_initializer(initializer)):
            raise MXNetValueError(
                f"the parameters were drawn by {self.drawn_by}, but the initializer is now {asked}. To draw them "
                "again, and lose what they have learned, give force_init=True. To go on, leave out the initializer"
            )
        if self.choice is NO_CHOICE:
            start_new_rows(self.parameters, initializer, sources if self.drawn_by else self.group.param_names)

    def remember_values(self) -> Callable[[], None]:
        """Copy the values, and return a function that puts them back."""
        with self.lock:
            put_back = self.parameters.remember()

        def put_back_locked() -> None:
            with self.lock:
                uninterrupted(put_back)

        return put_back_locked

    # The optimizer

    @property
    def store(self) -> KVStore | None:
        return None if self.choice is NO_CHOICE else self.parameters.store

    def use_store(self, store: KVStore | None) -> None:
        if store is not None:
            self.parameters = store._hold(self.parameters, {})
        self._spare_group = None
        self.parameters.use_store(store)

    def check_choice(self, store: KVStore | None, choice: OptimizerChoice, afresh: bool) -> None:
        """Raise what `choose_optimizer` would about its arguments, and change nothing."""
        self._check_store(store, afresh)
        if self.has_values and self.binding is not None and choice != self.choice:
            choice.build(self.group.symbol, self.parameters.indices or self._indices(store))

    def _check_store(self, store: KVStore | None, afresh: bool) -> None:
        if not afresh and self.choice is not NO_CHOICE and store is not self.store:
            raise MXNetValueError(
                "the module's optimizer already uses another kvstore. To start a new one, with no states, call "
                "init_optimizer(kvstore, force_init=True)"
            )

    def choose_optimizer(self, store: KVStore | None, choice: OptimizerChoice, afresh: bool, recount: bool) -> None:
        """Unless `afresh`, go on from the present optimizer. With `recount`, average over batches like the latest."""
        self.require_values()
        goes_on = not afresh and self.choice is not NO_CHOICE
        self._check_store(store, afresh)
        if choice.averages and (recount or choice.rows is None):
            rows = self._terms_in_gradient(choice)
            choice = replace(choice, rows=store._sum_over_workers(rows) if store else rows)
        if goes_on and choice == self.choice:
            return
        followers = self._followers()
        if goes_on:
            self._go_on_with(store, choice, followers)
        else:
            indices = self._indices(store)
            self._start(store, Updater(choice.build(self.group.symbol, indices)), indices, choice)
        for follower in followers:
            follower.borrow_optimizer(self)

    def _go_on_with(self, store: KVStore | None, choice: OptimizerChoice, followers: list[ModuleState]) -> None:
        earlier = store, self.parameters.updater, self.parameters.indices, self.choice
        optimizer = choice.build(self.group.symbol, self.parameters.indices)
        for state in (self, *followers):
            uninterrupted(state.parameters.flush)
        try:
            self._start(store, going_on_from(earlier[1], optimizer), earlier[2], choice)  # type: ignore[arg-type]
        except BaseException:
            self._start(*earlier)
            raise

    def _followers(self) -> list[ModuleState]:
        """The other states that train with this one's optimizer, which they have from it, directly or not."""
        found, updater = [self], self.parameters.updater
        for state in found:
            found += [one for one in state._borrowers if one.parameters.updater is updater and one not in found]
        return [one for one in found[1:] if one.require_bound().for_training]

    def _indices(self, store: KVStore | None) -> dict[str, Index]:
        """As in MXNet, an optimizer that runs in a store knows the parameters by name."""
        return {name: name if store else place for place, name in enumerate(self.declaration.param_names)}

    def borrow_optimizer(self, lender: ModuleState) -> None:
        lender.require_optimizer()
        self.require_values()
        self._start(lender.store, lender.parameters.updater, lender.parameters.indices, lender.choice)
        lender._borrowers[self] = None

    def _terms_in_gradient(self, choice: OptimizerChoice) -> int:
        if self.callers.is_prediction or self._has_cut_padding:
            self.expect([desc.shape for desc in self.require_bound().data])
        return terms_in_gradient(self.group, choice.optimizer, choice.settings, choice.max_norm)

    def expect(self, data_shapes: list[tuple[int, ...]]) -> None:
        """Take these for the shapes of the latest batch."""
        self.callers.forward_by, self.callers.is_prediction, self._has_cut_padding = None, False, False
        self.group.expect(data_shapes)

    def _start(self, store: KVStore | None, updater: Any, indices: Any, choice: OptimizerChoice) -> None:
        self.choice = NO_CHOICE  # until all has gone well
        self.use_store(store)
        self.parameters.lock = self.lock
        self.parameters.start(store, updater, indices, choice.max_norm, choice.accumulate)
        if self.waiting.states is not None:
            self.restore_states(self.waiting.states, self.waiting.may_be_short)
        self.choice, self.waiting = choice, Snapshot()

    # Steps

    def run(self, batch: Any, is_train: bool, and_backward: bool) -> None:
        if not self.has_values or (binding := self.binding) is None:
            binding = self.require_values()
        if and_backward and not binding.for_training:
            self.require_training()
        group, callers = self.group, self.callers
        if type(batch) is list:
            batch = group.inputs.joined(batch)
        self.padded = batch if getattr(batch, "pad", 0) else None
        if self.padded is not None and is_train:
            batch = self.real_rows(batch, is_train)
        buffers = group.inputs.buffers_of(batch)
        if not self.parameters.is_settled:
            self.parameters.settle()
        callers.forward_by = None
        group.forward(buffers, is_train, and_backward)
        callers.note_forward(and_backward)

    def real_rows(self, batch: Any, is_train: bool) -> Any:
        """A padded batch without its padding."""
        self.callers.forward_by, self._has_cut_padding = None, True
        return real_rows(self.group, batch, is_train)

    def backward(self, out_grads: Any) -> None:
        self.require_training()
        self.callers.check_forward("backward")
        if self.callers.is_prediction:
            raise MXNetError("backward must follow forward, but predict or score has run another batch since")
        if name := self.parameters.changed_since(self.callers.forward_by.forward_at):  # type: ignore[union-attr]
            raise MXNetError(f"{name!r} has been updated or set since forward, so run forward again before backward")
        self.group.backward(out_grads)
        self.callers.note_backward()

    def predicting(self, work: Callable[..., T], *arguments: Any) -> T:
        """Do some work that runs a batch, on spare executors if another thread is in the middle of its own."""
        callers = self.callers
        if not callers.is_needed_by_another():
            try:
                return work(*arguments)
            finally:
                callers.is_prediction = True
        group, caller, padded = self.group, callers.forward_by, self.padded
        if self._spare_group is None:
            binding = replace(self.require_bound(), for_training=False, inputs_need_grad=False, grad_req="null")
            self._spare_group = self._new_group(self.declaration, binding, group.copies, {}, has_values=True)
        try:
            self.group = self._spare_group
            return work(*arguments)
        finally:
            self.group, callers.forward_by, self.padded = group, caller, padded

    # Snapshots

    def progress(self) -> dict[str, Any]:
        """What a states file holds beside the optimizer: the random generators and the order of the data."""
        return {"random": get_random_state(self.devices), "fit": self.position.between_epochs}

    def restore_states(self, states: dict[str, Any], may_be_short: bool) -> None:
        states = self.parameters.restore_states(heighten_states(states, self.parameters) if may_be_short else states)
        if "random" in states:
            set_random_state(states["random"], self.devices)
            self.position = DataPosition.of_saved_run(states)

    @property
    def devices(self) -> list[Any]:
        return [context._device for context in self.declaration.contexts]

    def snapshot(self) -> Snapshot:
        if self.binding is None:
            return self.waiting
        parameters = self.parameters
        snapshot = replace(self.waiting, gradients=self._gradients_to_keep())
        if self.has_values and self.lender is None:
            snapshot = replace(snapshot, values=parameters.gather(copy=False), growth=parameters.growth())
        if self.choice is not NO_CHOICE and (parameters._unapplied() or not self._borrows_optimizer()):
            snapshot = replace(snapshot, states=parameters._snapshot() | {"impose": True}, may_be_short=False)
        return snapshot

    def _gradients_to_keep(self) -> dict[str, list[NDArray]]:
        """The others are overwritten before anything reads them."""
        group, is_unused = self.group, self.callers.backward_by is not None
        names = [name for name, node in group.trained.items() if is_unused or group.variables.requests[node] == "add"]
        sparsest = [gradients.sparsest() for gradients in group.gradients] if names else []
        return {name: [NDArray._wrap(buffers[name]) for buffers in sparsest] for name in names}

    def _borrows_optimizer(self) -> bool:
        return self.lender is not None and self.lender.parameters.updater is self.parameters.updater

    def _taken_apart(self) -> dict[str, Any]:
        """Executors are not copied: the copy binds its own."""
        if self.binding is not None and self.parameters.is_sharded:
            raise MXNetError(
                "a Module whose tables are spread over ranks cannot be copied or pickled: use save_checkpoint"
            )
        parts = {name: getattr(self, name) for name in ("declaration", "binding", "lender", "has_values", "drawn_by")}
        parts |= {"position": copy.copy(self.position), "snapshot": self.snapshot()}
        if self.binding is not None:
            parts["latest_inputs"] = self.group.data_shapes, self.group.label_shapes
            parts["has_gradients"] = self.callers.backward_by is not None
        if self.choice is not NO_CHOICE:
            updater = None
            if not self._borrows_optimizer():
                updater = copy.copy(self.parameters.updater)
                updater.states, updater._on_host = {}, set()  # type: ignore[union-attr]
            parts["optimizer"] = updater, self.parameters.indices, self.choice
        return parts

    def __getstate__(self) -> dict[str, Any]:
        with self.lock:  # pickle reads the arrays after the lock has been given back
            parts = self._taken_apart()
            return parts | {"snapshot": parts["snapshot"].detached()}

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        with self.lock:
            parts = copy.deepcopy(self._taken_apart(), memo)
        twin = object.__new__(type(self))
        twin.__setstate__(parts)
        return twin

    def __setstate__(self, parts: dict[str, Any]) -> None:
        ModuleState.__init__(self, parts["declaration"])
        self.has_values, self.drawn_by, snapshot = parts["has_values"], parts["drawn_by"], parts["snapshot"]
        updater, *rest = parts.get("optimizer", [None])
        # Binding may borrow an optimizer, which must not get the states of the module's own.
        self.waiting = snapshot if updater is None else replace(snapshot, states=None)
        if parts["binding"] is not None:
            self.bind(self.declaration, parts["binding"], parts["lender"])
            self.group.reshape(*parts["latest_inputs"])
            if parts["has_gradients"]:
                self.callers.note_backward()
        if updater is not None:
            self.waiting = Snapshot(states=snapshot.states)
            self._start(None, updater, *rest)
        self.position = parts["position"]
