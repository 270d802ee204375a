"""An optimizer's steps for a Module's parameters, as instructions that are bound once and replayed."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from symrt.frontend.ndarray import NDArray
from symrt.graph.typed import Origin
from symrt.runtime.program import CompactGradient, Program
from symrt.runtime.updates import Update, bind_updates
from symrt.storage.buffers import Buffer, Dense
from symrt.storage.device import CPU
from symrt.storage.errors import MXNetError
from symrt.training.arrays import copy_update
from symrt.training.optimizers.base import Index, RuleOptimizer
from symrt.training.optimizers.updater import Updater


@dataclass(frozen=True)
class Trained:
    key: Any  # of its gradient in a `Source`
    name: str
    index: Index
    weight: NDArray
    stype: str  # of its gradient, as the user knows it
    is_declared: bool = False  # with `sparse_grad`, which asks for lazy updates
    padding_row: int | None = None


class GradientSource(Protocol):
    @property
    def gradients(self) -> Mapping[Any, Buffer | CompactGradient]: ...

    program: Program | None
    bound: Any


@dataclass
class _Group:
    """Parameters that get the same rates on every step."""

    optimizer: RuleOptimizer
    indices: list[Index]
    places: Any  # in the table of settings
    is_constant: bool


class BoundUpdates:
    """Calling it takes a step. It notices any change to the optimizer, and binds again if the rules depend on that."""

    def __init__(self, updater: Updater, trained: Sequence[Trained]) -> None:
        self.updater, self.trained = updater, trained
        for one in trained:
            updater._state(one.index, one.weight)
        self._optimizers: list[Any] = [updater.optimizer._serving(one.index) for one in trained]
        # An optimizer of the user's own is called for each parameter, with whole arrays.
        self.is_compiled = all(isinstance(one, RuleOptimizer) and one._is_replayable() for one in self._optimizers)
        self._settings = np.zeros((len(trained), 3))  # lr, wd and rescale_grad
        self._groups: list[_Group] = []
        self._seen: list[tuple[dict[str, Any], dict[str, Any]]] | None = None  # each optimizer's attributes, and a copy
        self._rules: Any = None  # all that the instructions depend on
        self._states: Any = None

    def __call__(self, source: GradientSource) -> None:
        if not self.is_compiled:
            for one in self.trained:
                self.updater(one.index, NDArray._wrap(source.gradients[one.key]), one.weight)  # type: ignore[arg-type]
            return
        try:
            is_stale = self._seen is None or self._states is not self.updater.states
            for attributes, copy in self._seen or ():
                is_stale = is_stale or attributes != copy
        except ValueError:  # an attribute is an array
            is_stale = True
        if is_stale:
            self._review()
        if source.bound is None or source.bound[0] is not self._rules:
            device = self.trained[0].weight._buffer.device if self.trained else CPU
            source.bound = self._rules, bind_updates(self.updates(source.gradients), device, source.program)
        for group in self._groups:
            optimizer = group.optimizer
            optimizer._update_count(group.indices)
            if is_stale or not group.is_constant:
                self._settings[group.places] = *optimizer._rates(group.indices[0]), optimizer.rescale_grad
        for attributes, copy in self._seen or ():
            copy["num_update"] = attributes["num_update"]
        source.bound[1]()

    def _review(self) -> None:
        members = list(dict.fromkeys(self._optimizers))
        # A subclass may compute its settings in any way, so it is asked on every step.
        are_known = all(type(one).__module__.startswith("symrt.") and not one.param_dict for one in members)
        places: dict[Any, list[int]] = defaultdict(list)
        for place, (one, optimizer) in enumerate(zip(self.trained, self._optimizers)):
            count, lr_mult = optimizer._index_update_count.get(one.index), optimizer.lr_mult
            rates = count, optimizer._multiplier(one.index, lr_mult, "lr_mult"), optimizer._get_wd(one.index)
            places[optimizer, rates if are_known else place].append(place)
        self._groups = []
        for (optimizer, _), own in places.items():
            is_constant = optimizer.lr_scheduler is None and type(optimizer)._rates is RuleOptimizer._rates
            indices, rows = [self.trained[place].index for place in own], ... if len(places) == 1 else np.array(own)
            self._groups.append(_Group(optimizer, indices, rows, is_constant))
        decays = [bool(optimizer._get_wd(one.index)) for one, optimizer in zip(self.trained, self._optimizers)]
        rules = [one._settings() for one in members], decays
        if rules != self._rules or self._states is not self.updater.states:
            self._rules, self._states = rules, self.updater.states
        self._seen = None
        if are_known:
            self._seen = [
                (vars(one), vars(one) | {k: dict(vars(one)[k]) for k in ("lr_mult", "wd_mult")}) for one in members
            ]

    def updates(self, gradients: Mapping[Any, Buffer | CompactGradient]) -> list[Update]:
        """The instructions, for gradients that are held in this way."""
        return [self._update(place, gradients[one.key]) for place, one in enumerate(self.trained) if self.is_compiled]

    def _update(self, place: int, gradient: Buffer | CompactGradient) -> Update:
        one, optimizer = self.trained[place], self._optimizers[place]
        weight, state, after = one.weight._buffer, self.updater._state(one.index, one.weight), None
        if optimizer._has_master(one.weight):
            master, state = optimizer._split_master(state)
            weight, after = master._buffer, functools.partial(copy_update, weight, master._buffer)
        rule, states = optimizer._bound_rule(state)
        if one.is_declared and (optimizer.lazy_update or not optimizer._is_lazy_by_default):
            rule = replace(rule, lazy=True, lazy_needs_sparse_weight=False)
        origin, settings = Origin(one.name, type(optimizer).__name__), Dense(self._settings[place], CPU)
        decays = bool(optimizer._get_wd(one.index))
        kept_row = None if weight.index is not None else one.padding_row
        update = Update(origin, rule, weight, states, gradient, one.stype, settings, decays, after, kept_row)
        if weight.index is not None and not update.is_lazy:
            raise MXNetError(f"{origin} would move every row of a growing table: give it lazy_update=True")
        return update
