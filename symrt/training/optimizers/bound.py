"""An optimizer as a training graph sees it: a `Method` for each weight, and the rates that change between steps."""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from symrt.frontend.ndarray import NDArray
from symrt.graph.training import Method
from symrt.ops.internal.apply_rule import check_operands
from symrt.ops.internal.finite import NotFiniteError
from symrt.runtime.program import Program
from symrt.runtime.replay import Pass
from symrt.storage.buffers import Buffer, Dense
from symrt.storage.device import CPU
from symrt.storage.errors import MXNetError, MXNetMemoryError
from symrt.training.optimizers.base import Index
from symrt.training.optimizers.updater import Updater

_MULTIPLIERS = ("lr_mult", "wd_mult")  # dicts, which may be changed in place


@dataclass
class _Group:
    """Parameters that get the same rates on every step."""

    optimizer: Any
    indices: list[Index]
    places: Any  # in the table of settings
    is_constant: bool
    num_update: int = 0  # the optimizer's, before the latest step


class BoundOptimizer:
    """The user may change anything of the optimizer between steps, and other modules may step with it."""

    def __init__(self, updater: Updater, weights: Mapping[Index, NDArray]) -> None:
        self.updater, self._weights = updater, weights
        for index, weight in weights.items():
            updater._state(index, weight)
        self._optimizers: dict[Index, Any] = {index: updater.optimizer._serving(index) for index in weights}
        self._places = {index: place for place, index in enumerate(weights)}
        self._settings = np.zeros((len(weights), 3))  # lr, wd and rescale_grad
        self._groups: list[_Group] = []
        self.has_constant_rates = False  # so the counts of steps decide nothing
        # Each optimizer's attributes, and a copy. With none, the optimizers are asked again on every step.
        self._copies: list[tuple[dict[str, Any], dict[str, Any]]] = []
        self._states: Any = None
        self._rules: Any = None  # all that the methods depend on, but for the states
        self._are_rates_due = True

    def have_methods_changed(self) -> bool:
        """Since the last call. Each step starts with this."""
        if not self._copies or self._states is not self.updater.states:
            return self._review()
        for attributes, copy in self._copies:
            try:
                if attributes == copy:
                    continue
            except ValueError:  # an attribute is an array
                pass
            return self._review()
        return False

    def _review(self) -> bool:
        members = list(dict.fromkeys(self._optimizers.values()))
        are_plain = all(member._has_plain_settings() for member in members)
        groups: dict[Any, list[Index]] = defaultdict(list)
        rules: list[Any] = []
        for index, optimizer in self._optimizers.items():
            self._settings[self._places[index], 2] = optimizer.rescale_grad
            if not optimizer._is_rule():
                rules.append(bool(optimizer.clip_gradient))
                continue
            count, decay = optimizer._index_update_count.get(index), optimizer._get_wd(index)
            rates = count, optimizer._multiplier(index, optimizer.lr_mult, "lr_mult"), decay
            groups[optimizer, rates if are_plain else index].append(index)
            rules.append((optimizer._rule(index), optimizer.lazy_update, optimizer.clip_gradient, bool(decay)))
        self._groups = []
        for (optimizer, _), indices in groups.items():
            places = ... if len(indices) == len(self._places) else np.array([self._places[one] for one in indices])
            is_constant = optimizer.lr_scheduler is None and not optimizer._corrects_bias
            self._groups.append(_Group(optimizer, indices, places, is_constant))
        has_changed = rules != self._rules or self._states is not self.updater.states
        self._are_rates_due, self._copies = True, []
        self._rules, self._states = rules, self.updater.states
        self.has_constant_rates = are_plain and all(group.is_constant for group in self._groups)
        if are_plain:
            dicts = _MULTIPLIERS if self.has_constant_rates else (*_MULTIPLIERS, "_index_update_count")
            self._copies = [(vars(one), vars(one) | {key: dict(vars(one)[key]) for key in dicts}) for one in members]
        return has_changed

    def method(self, index: Index, is_declared: bool) -> Method:
        """`is_declared` says that the variable has `sparse_grad`."""
        optimizer, weight = self._optimizers[index], self._weights[index]
        kind, settings = type(optimizer).__name__, Dense(self._settings[self._places[index]], CPU)
        clips, state, master = bool(optimizer.clip_gradient), self.updater._state(index, weight), None
        if not optimizer._is_rule():
            return Method(kind, settings, clips=clips, function=functools.partial(_update, self.updater, index, weight))
        if optimizer._has_master(weight):
            master, state = optimizer._split_master(state)
        rule, states = optimizer._bound_rule(index, state, is_declared)
        check_operands(rule, weight._buffer, None, states)
        decays = bool(optimizer._get_wd(index))
        return Method(kind, settings, rule, states, None if master is None else master._buffer, decays, clips)

    def step(self, program: Program, updates: Pass) -> None:
        """Count a step, set its rates, and take it. One that is refused, now or later, does not count."""
        device = program.device
        faults = device.faults_raised
        lr = 0.0  # the sum of the rates that were set
        for group in self._groups:
            optimizer = group.optimizer
            group.num_update = optimizer.num_update
            optimizer._update_count(group.indices)
            if self._are_rates_due or not group.is_constant:
                self._settings[group.places] = rates = *optimizer._rates(group.indices[0]), optimizer.rescale_grad
                lr += rates[0]
        for attributes, copy in self._copies:
            copy["num_update"] = attributes["num_update"]
            if not self.has_constant_rates:
                copy["_index_update_count"].update(attributes["_index_update_count"])
        try:
            if lr and not math.isfinite(lr):
                raise NotFiniteError(f"the learning rate is {lr}, so no step was taken")
            self._are_rates_due = False
            updates.run()
        except MXNetError as error:
            if isinstance(error, NotFiniteError | MXNetMemoryError) or device.faults_raised != faults:
                _take_back(self._counted())
            raise
        if updates.counts_skips:
            device.if_skipped(functools.partial(_take_back, self._counted()))

    def _counted(self) -> list[tuple[Any, ...]]:
        """What the latest step counted."""
        return [(one.optimizer, one.indices, one.num_update, one.optimizer._index_update_count) for one in self._groups]


def _take_back(counted: list[tuple[Any, ...]]) -> None:
    for optimizer, *count in counted:
        optimizer._take_back_count(*count)


def _update(updater: Updater, index: Index, weight: NDArray, gradient: Buffer) -> None:
    state = updater._state(index, weight)
    updater.optimizer.update_multi_precision(index, weight, NDArray._wrap(gradient), state)
