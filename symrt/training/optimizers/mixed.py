"""An optimizer for each group of parameters."""

from __future__ import annotations

import copy
import re
from collections.abc import Mapping, Sequence
from typing import Any

from symrt.frontend.ndarray import NDArray
from symrt.storage.errors import MXNetTypeError, MXNetValueError
from symrt.training.optimizers.base import Index, Optimizer, create, each_parameter


class _Shared:
    """An attribute that is set on all the optimizers at once, and can be read while they agree on it."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, mixed: Mixed | None, owner: type | None = None) -> Any:
        if mixed is None:
            return self
        first, *others = values = [getattr(optimizer, self.name) for optimizer in mixed.optimizers]
        if any(other != first for other in others):
            raise MXNetValueError(f"the groups' optimizers have no common {self.name}: theirs are {values}")
        return first

    def __set__(self, mixed: Mixed, value: Any) -> None:
        for optimizer in mixed.optimizers:
            setattr(optimizer, self.name, value)


class Mixed(Optimizer):
    """Uses the optimizer beside the first regular expression that matches the start of a parameter's name.

    Parameters
    ----------
    patterns : list of str
        In a Module, each must get a parameter. End with '.*' for a default.
    optimizers : list of Optimizer
        One for each pattern. Each keeps its own settings and schedule, and stays in the attribute of this name.
    """

    rescale_grad, lr, wd, clip_gradient = _Shared(), _Shared(), _Shared(), _Shared()
    learning_rate = _Shared()

    def __init__(self, patterns: Sequence[str], optimizers: Sequence[Optimizer]) -> None:
        if not optimizers or len(patterns) != len(optimizers):
            raise MXNetValueError(f"Mixed got {len(patterns)} patterns and {len(optimizers)} optimizers")
        if not all(isinstance(one, Optimizer) and not isinstance(one, Mixed) for one in optimizers):
            raise MXNetTypeError(f"Mixed takes Optimizer objects that are not Mixed themselves, got {optimizers!r}")
        try:
            self._patterns = [re.compile(pattern) for pattern in patterns]
        except (re.error, TypeError) as error:
            raise MXNetValueError(f"the patterns {list(patterns)} must be regular expressions: {error}") from None
        self.optimizers, self.lr_scheduler = list(optimizers), None
        self.idx2name = {index: name for one in optimizers for index, name in one.idx2name.items()}

    @property
    def num_update(self) -> int:
        return max(optimizer.num_update for optimizer in self.optimizers)

    @num_update.setter
    def num_update(self, count: int) -> None:
        for optimizer in self.optimizers:
            optimizer.num_update = count

    @property
    def _index_update_count(self) -> dict[Index, int]:
        return {index: count for one in self.optimizers for index, count in one._index_update_count.items()}

    @_index_update_count.setter
    def _index_update_count(self, counts: dict[Index, int]) -> None:
        for one in self.optimizers:
            one._index_update_count = {index: count for index, count in counts.items() if self._serving(index) is one}

    def set_learning_rate(self, lr: float) -> None:
        """Give every group the rate `lr`."""
        for optimizer in self.optimizers:
            optimizer.set_learning_rate(lr)

    def set_lr_mult(self, args_lr_mult: Mapping[Any, float]) -> None:
        for optimizer in self.optimizers:
            optimizer.set_lr_mult(args_lr_mult)

    def set_wd_mult(self, args_wd_mult: Mapping[Any, float]) -> None:
        for optimizer in self.optimizers:
            optimizer.set_wd_mult(args_wd_mult)

    def create_state(self, index: Index, weight: NDArray) -> Any:
        return self._serving(index).create_state(index, weight)

    def create_state_multi_precision(self, index: Index, weight: NDArray) -> Any:
        return self._serving(index).create_state_multi_precision(index, weight)

    def update(self, index: Any, weight: Any, grad: Any, state: Any) -> None:
        for one_index, *arrays in each_parameter(index, weight, grad, state):
            self._serving(one_index).update(one_index, *arrays)

    def update_multi_precision(self, index: Any, weight: Any, grad: Any, state: Any) -> None:
        for one_index, *arrays in each_parameter(index, weight, grad, state):
            self._serving(one_index).update_multi_precision(one_index, *arrays)

    def _members(self) -> list[Optimizer]:
        return self.optimizers

    def _serving(self, index: Index) -> Optimizer:
        name = str(self.idx2name.get(index, index))
        if (place := self._group_of(name)) is None:
            raise MXNetValueError(f"no optimizer's pattern matches the parameter {name!r}; end with '.*' for a default")
        return self.optimizers[place]

    def _group_of(self, name: str) -> int | None:
        return next((place for place, pattern in enumerate(self._patterns) if pattern.match(name)), None)

    def _adopt(self, symbol: Any, names: Mapping[Any, str]) -> None:
        self.idx2name = dict(names)
        for optimizer in self.optimizers:
            optimizer._adopt(symbol, names)
        used = set(map(self._group_of, names.values()))
        if idle := [
            one.pattern for place, one in enumerate(self._patterns) if place not in used and one.pattern != ".*"
        ]:
            raise MXNetValueError(
                f"the optimizers for {idle} serve no parameter. Each of {sorted(set(names.values()))[:20]} goes to "
                "the first pattern that matches the start of its name"
            )


def create_mixed(groups: Mapping[str, Any], settings: Mapping[str, Any]) -> Mixed:
    """For each pattern an Optimizer, a name, or a name and its own settings. Names also get the common `settings`."""

    def build(spec: Any) -> Optimizer:
        # A schedule holds its optimizer's base rate, so each gets a copy.
        common = {key: copy.deepcopy(value) if key == "lr_scheduler" else value for key, value in settings.items()}
        match spec:
            case Optimizer():
                return spec
            case str():
                return create(spec, **common)
            case (str() as name, Mapping() as own):
                return create(name, **common | dict(own))
        raise MXNetTypeError(f"a group's optimizer must be a name, a (name, settings) pair or an Optimizer: {spec!r}")

    return Mixed(list(groups), list(map(build, groups.values())))
