"""The optimizer that a Module has been asked for, and how a later call changes it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from symrt import kvstore as stores
from symrt.data.batch import whole_number
from symrt.frontend.symbol import Symbol
from symrt.storage.errors import MXNetTypeError, MXNetValueError
from symrt.training.optimizers.base import Index, Optimizer, RuleOptimizer, create
from symrt.training.optimizers.clipping import check_max_norm
from symrt.training.optimizers.mixed import create_mixed
from symrt.training.optimizers.updater import Updater

DEFAULT_OPTIMIZER_PARAMS = (("learning_rate", 0.01),)
_RATE = {"learning_rate", "lr_scheduler"}  # to give either is to replace both


@dataclass(frozen=True)
class OptimizerChoice:
    optimizer: str | Optimizer | Mapping[str, Any] = "sgd"
    settings: dict[str, Any] = field(default_factory=lambda: dict(DEFAULT_OPTIMIZER_PARAMS))
    max_norm: float | None = None
    accumulate: int = 1
    rows: int | None = None  # of a batch, on all workers together, if the gradient is averaged over them

    def amended(self, optimizer: Any, settings: Any, max_norm: float | None, accumulate: int | None) -> Self:
        """With the arguments of `init_optimizer`. Those that were left out keep their values."""
        if not isinstance(optimizer, str | Optimizer | Mapping | None):
            raise MXNetTypeError(f"expected an Optimizer or the name of one, got {optimizer!r}")
        if max_norm is not None:
            check_max_norm(max_norm)
        optimizer = optimizer.lower() if isinstance(optimizer, str) else optimizer
        chosen = self.optimizer if optimizer is None else optimizer
        given = None if settings is DEFAULT_OPTIMIZER_PARAMS else dict(settings or ())
        if isinstance(chosen, Optimizer):
            _refuse_other_settings(chosen, given or {})
            settings = {}
        elif chosen == self.optimizer and self is not NO_CHOICE:
            replaced = _RATE if _RATE.intersection(given or ()) else set()
            settings = {key: value for key, value in self.settings.items() if key not in replaced} | (given or {})
        else:
            settings = dict(settings or ())
        return replace(
            self,
            optimizer=chosen,
            settings=settings,
            max_norm=self.max_norm if max_norm is None else max_norm,
            accumulate=self.accumulate if accumulate is None else whole_number("accumulate", accumulate),
        )

    @property
    def averages(self) -> bool:
        return not isinstance(self.optimizer, Optimizer) and "rescale_grad" not in self.settings

    def build(self, symbol: Symbol, indices: Mapping[str, Index]) -> Optimizer:
        names = dict(enumerate(indices)) | {index: name for name, index in indices.items()}
        settings = {"sym": symbol, "param_idx2name": names} | self.settings
        if self.averages:
            settings["rescale_grad"] = 1 / max((self.rows or 0) * self.accumulate, 1)
        if isinstance(self.optimizer, str):
            optimizer = create(self.optimizer, **settings)
        elif isinstance(self.optimizer, Mapping):
            optimizer = create_mixed(self.optimizer, settings)
        else:
            optimizer = self.optimizer
        optimizer._adopt(symbol, names)
        if self.max_norm is not None and len({member.rescale_grad for member in optimizer._members()}) > 1:
            raise MXNetValueError("clip_global_norm needs the optimizers of all groups to have the same rescale_grad")
        return optimizer


NO_CHOICE = OptimizerChoice()


def _refuse_other_settings(optimizer: Optimizer, settings: Mapping[str, Any]) -> None:
    def differs(setting: str) -> bool:
        name = "lr" if setting == "learning_rate" else setting
        return any(getattr(member, name, None) != settings[setting] for member in optimizer._members())

    if differing := list(filter(differs, settings)):
        raise MXNetValueError(
            f"optimizer_params has {differing}, but the Optimizer object has its own settings: give them to it, "
            "or give the optimizer by name"
        )


def going_on_from(earlier: Updater, optimizer: Optimizer) -> Updater:
    """An updater in which each parameter keeps its state and its step count, if its optimizer is of the same kind."""
    if optimizer is earlier.optimizer:
        return earlier
    updater, old = Updater(optimizer), earlier.optimizer
    kept = [index for index in earlier.states if _kind(old._serving(index)) == _kind(optimizer._serving(index))]
    updater.states = {index: earlier.states[index] for index in kept}
    updater._on_host = earlier._on_host.intersection(kept)
    if kept and not optimizer.num_update:
        counts = old._index_update_count
        optimizer._index_update_count = {index: counts[index] for index in kept if index in counts}
        optimizer.num_update = old.num_update
    return updater


def _kind(optimizer: Optimizer) -> tuple[Any, ...]:
    """All that decides what a state holds."""
    arrays = optimizer._state_count() if isinstance(optimizer, RuleOptimizer) else None
    return type(optimizer), arrays, optimizer.multi_precision


def find_store(kvstore: Any, present: stores.KVStore | None = None) -> stores.KVStore | None:
    """The store that a `kvstore` argument calls for. One process needs none, on however many contexts."""
    if not isinstance(kvstore, str | stores.KVStore | None):
        raise MXNetTypeError(f"kvstore must be a KVStore, the name of one, or None, got {kvstore!r}")
    if not isinstance(kvstore, str):
        return present if kvstore is None else kvstore
    if present is not None and present.type == kvstore.lower():
        return present
    store = stores.create(kvstore)
    return store if store.type.startswith("dist") else present
