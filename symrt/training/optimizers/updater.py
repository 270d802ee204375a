"""An optimizer together with the states of its parameters."""

from __future__ import annotations

import contextlib
import copy
import io
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from symrt.frontend.ndarray import NDArray
from symrt.kvstore.local import new_updater
from symrt.ops.internal.finite import check_gradient
from symrt.ops.internal.updates import follow_weight
from symrt.storage.atomic import Path
from symrt.storage.buffers import Buffer
from symrt.storage.dtypes import FLOAT16, FLOAT32
from symrt.storage.errors import MXNetError, MXNetTypeError
from symrt.training.arrays import map_arrays
from symrt.training.checkpoints.sharded_states import load_any_states, read_whole
from symrt.training.checkpoints.states_file import read_states, write_states
from symrt.training.optimizers.base import Index, Optimizer, each_parameter

# Attributes that are saved apart, or that describe the model instead of the optimizer.
_NOT_SETTINGS = {"num_update", "_index_update_count", "idx2name", "sym_info", "param_dict", "lr_scheduler"}
_NOT_SETTINGS |= {"_adopted", "_asked_lr"}


class Updater:
    """Calling it with (index, grad, weight), or with three lists, takes a step. `states` has each index's state.

    Parameters
    ----------
    optimizer : Optimizer
        It takes the steps. A gradient that is not finite is refused first.
    """

    def __init__(self, optimizer: Optimizer) -> None:
        if not isinstance(optimizer, Optimizer):
            raise MXNetTypeError(f"expected an Optimizer, got {optimizer!r}")
        self.optimizer = optimizer
        self.states: dict[Index, Any] = {}
        self._on_host: set[Index] = set()  # loaded, and not yet moved to the weight's device
        self._with_masters: set[Index] = set()  # the indices of the float16 weights that have a float32 copy
        self._initial = {role: _settings(owner) for role, owner in self._owners().items()}

    def __call__(self, index: Any, grad: Any, weight: Any) -> None:
        parameters = list(each_parameter(index, grad, weight))
        self._check((key, one_grad._buffer) for key, one_grad, _ in parameters)
        for key, one_grad, one_weight in parameters:
            self.optimizer.update_multi_precision(key, one_weight, one_grad, self._state(key, one_weight))

    def _check(self, gradients: Iterable[tuple[Index, Buffer]]) -> None:
        for index, gradient in gradients:
            optimizer = self.optimizer._serving(index)
            check_gradient(optimizer.idx2name.get(index, index), gradient, bool(optimizer.clip_gradient))
            if not optimizer._is_rule():
                gradient.device.synchronize()  # Python code would not skip its update, as a GPU's kernel does

    def get_states(self, dump_optimizer: bool = False) -> bytes:
        """The states and step counts. With `dump_optimizer`, `set_states` also restores every setting."""
        write_states(stream := io.BytesIO(), self._snapshot(dump_optimizer))
        return stream.getvalue()

    def set_states(self, states: bytes) -> None:
        """Continue from `states`, a result of `get_states`."""
        self._restore(read_states(io.BytesIO(states), "the given data"))

    def _load(self, path: Path) -> None:
        """For the kvstore, which stands below this package."""
        self._restore(read_whole(load_any_states(path)))

    def _state(self, index: Index, weight: NDArray) -> Any:
        if self.optimizer._serving(index)._has_master(weight):
            self._with_masters.add(index)
        if index not in self.states:
            self.states[index] = self.optimizer.create_state_multi_precision(index, weight)
        elif index in self._on_host:
            self.states[index] = map_arrays(self.states[index], lambda array: array.as_in_context(weight.context))
            self.states[index] = self._with_master(index, weight)
            self._on_host.remove(index)
        if weight._buffer.index is not None:
            self.states[index] = self._in_slots(index, weight)
        return self.states[index]

    def _in_slots(self, index: Index, weight: NDArray) -> Any:
        """A state whose arrays gain and lose rows with a growing table, wherever they were made or loaded."""
        state, optimizer = self.states[index], self.optimizer._serving(index)
        master = optimizer._split_master(state)[0] if optimizer._has_master(weight) else None

        def moved(array: NDArray) -> NDArray:
            own = weight._buffer.as_state(array._buffer, mirrors=array is master)
            return array if own is array._buffer else NDArray._wrap(own)

        return map_arrays(state, moved)

    def _with_master(self, index: Index, weight: NDArray) -> Any:
        """A loaded state. One that was saved without `multi_precision` gains the float32 master that it now needs."""
        state, optimizer = self.states[index], self.optimizer._serving(index)
        if not optimizer._has_master(weight):
            return state
        return _completed(optimizer, state, optimizer.create_state_multi_precision(index, weight))

    @contextlib.contextmanager
    def _keeping_state_in_step(self, index: Index, weight: NDArray, is_drawn: bool) -> Iterator[None]:
        """Around setting a weight from outside. Its state then agrees with whatever has changed."""
        optimizer, state, master = self.optimizer._serving(index), self._state(index, weight), None
        if optimizer._has_master(weight):
            master, state = optimizer._split_master(state)
        updated = (weight if master is None else master)._buffer
        before = updated.copy() if optimizer._derives_weights and optimizer._index_update_count.get(index) else None
        yield
        if master is not None:
            follow_weight(updated, weight._buffer, None)
        if before is None:
            optimizer._note_start(index, is_drawn)
        else:
            optimizer._go_on_from(index, updated, before, state)

    def _owners(self) -> dict[str, Any]:
        """All that has settings. The optimizers of groups, and their schedules, are numbered."""
        owners: dict[str, Any] = {"optimizer": self.optimizer}
        for place, member in enumerate(self.optimizer._members()):
            number = "" if member is self.optimizer else f" {place}"
            owners |= {f"optimizer{number}": member, f"scheduler{number}": member.lr_scheduler}
        return {role: owner for role, owner in owners.items() if owner is not None}

    def _snapshot(self, impose_settings: bool = False, names: Mapping[Index, str] | None = None) -> dict[str, Any]:
        counts, names = self.optimizer._index_update_count, self.optimizer.idx2name if names is None else names
        owners = {
            role: {"class": type(owner).__name__, "initial": self._initial.get(role, {}), "now": _settings(owner)}
            for role, owner in self._owners().items()
        }
        entries = [
            {"index": index, "name": names.get(index, index), "updates": counts.get(index), "state": state}
            | ({} if (own := self.optimizer._serving(index)) is self.optimizer else {"class": type(own).__name__})
            | ({"keeps_start": True} if own._derives_weights and index not in own._drawn else {})
            for index, state in self.states.items()
        ]
        return owners | {"impose": impose_settings, "num_update": self.optimizer.num_update, "parameters": entries}

    def _restore(self, snapshot: dict[str, Any], indices: Mapping[str, Index] | None = None) -> None:
        """Take the saved states, matched by name if `indices` is given. On an error nothing has changed."""
        saved_class, own_class = snapshot["optimizer"]["class"], type(self.optimizer).__name__
        if saved_class != own_class:
            raise MXNetError(f"the saved states are those of {saved_class}, but the optimizer is {own_class}")
        entries = {entry["index"]: entry for entry in snapshot["parameters"]}
        if indices is not None:
            entries = self._match(snapshot["parameters"], indices)
        for index, entry in entries.items():
            if (own_class := type(self.optimizer._serving(index)).__name__) != entry.get("class", own_class):
                raise MXNetError(f"the saved state of {entry['name']!r} is {entry['class']}'s, but it has {own_class}")
        self._check_schedules(snapshot)
        for index, entry in entries.items():
            self.optimizer._serving(index)._note_start(index, is_drawn=not entry.get("keeps_start"))
        kept = self.states if indices is not None else {}
        self.states = kept | {index: entry["state"] for index, entry in entries.items()}
        self._on_host = set(entries)
        self.optimizer.num_update = snapshot["num_update"]
        self.optimizer._index_update_count = {i: e["updates"] for i, e in entries.items() if e["updates"] is not None}
        self._restore_settings(snapshot)

    def _match(self, entries: list[dict[str, Any]], indices: Mapping[str, Index]) -> dict[Index, dict[str, Any]]:
        matched = {}
        for entry in entries:
            if (name := entry["name"]) not in indices:
                raise MXNetError(f"the saved states are for a parameter {name!r}, which this model does not have")
            if (index := indices[name]) in self.states:  # else the parameter is now fixed
                optimizer, state = self.optimizer._serving(index), entry["state"]
                state = _completed(optimizer, state, self.states[index]) if index in self._with_masters else state
                entry = entry | {"state": _widened(state, self.states[index])}
                saved, needed = _outline(entry["state"]), _outline(self.states[index])
                if saved != needed:
                    raise MXNetError(f"the saved state of {name!r} is {saved}, but the optimizer needs {needed}")
                matched[index] = entry
        return matched

    def _check_schedules(self, snapshot: dict[str, Any]) -> None:
        owners = self._owners()
        if lost := [key for key in snapshot if key.startswith("scheduler") and key not in owners]:
            raise MXNetError(
                f"the saved run's rate followed a {snapshot[lost[0]]['class']}, but the optimizer has no lr_scheduler. "
                "Give it that one again or, for a constant rate, FactorScheduler(1, factor=1, base_lr=rate)"
            )

    def _restore_settings(self, snapshot: dict[str, Any]) -> None:
        """Repeat the changes made during the saved run, except to settings that the user has now chosen otherwise."""
        owners = self._owners()
        for role in [key for key in snapshot if key.partition(" ")[0] in ("optimizer", "scheduler")]:
            saved, owner = snapshot[role], owners.get(role)
            if type(owner).__name__ != saved["class"]:  # the user has chosen another schedule
                continue
            present = _settings(owner)
            for name, value in saved["now"].items():
                is_setting = name in present or not hasattr(owner, name)
                if is_setting and (snapshot["impose"] or present.get(name) == saved["initial"].get(name)):
                    setattr(owner, name, value)


@new_updater.register(Optimizer)
def get_updater(optimizer: Optimizer) -> Updater:
    """A function `update(index, grad, weight)` that keeps the optimizer's states.

    Parameters
    ----------
    optimizer : Optimizer
        It takes the steps.
    """
    return Updater(optimizer)


def _is_plain(value: Any) -> bool:
    if isinstance(value, list | tuple | dict):
        return all(map(_is_plain, value.items() if isinstance(value, dict) else value))
    return isinstance(value, None | bool | int | float | str | np.floating | np.integer)


def _settings(owner: Any) -> dict[str, Any]:
    attributes = getattr(owner, "__dict__", {}).items()
    return {name: copy.deepcopy(value) for name, value in attributes if name not in _NOT_SETTINGS and _is_plain(value)}


def _completed(optimizer: Optimizer, saved: Any, needed: Any) -> Any:
    """A saved state, with the master of the `needed` one if that is all that it lacks."""
    master, inner = optimizer._split_master(needed)
    if len(_outline(saved)) != len(_outline(inner)):
        return saved
    pair = master, _widened(saved, inner)
    return pair if optimizer._master_comes_first else pair[::-1]


def _widened(saved: Any, needed: Any) -> Any:
    """A saved state in which float16 arrays are float32 wherever the optimizer keeps them so."""
    dtypes: list[Any] = []
    map_arrays(needed, lambda array: dtypes.append(array._buffer.dtype))

    def widened(array: NDArray) -> NDArray:
        wanted = dtypes.pop(0) if dtypes else None
        return array.astype(FLOAT32) if (array._buffer.dtype, wanted) == (FLOAT16, FLOAT32) else array

    return map_arrays(saved, widened)


def _outline(state: Any) -> list[str]:
    """The dtype and shape of each array in a state."""
    found: list[str] = []
    map_arrays(state, lambda array: found.append(f"{array._buffer.dtype}{list(array.shape)}"))
    return found
