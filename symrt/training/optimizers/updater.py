"""An optimizer together with the states of its parameters."""

from __future__ import annotations

import copy
import io
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from symrt.frontend.ndarray import NDArray
from symrt.storage.atomic import Path
from symrt.storage.dtypes import FLOAT16, FLOAT32
from symrt.storage.errors import MXNetError, MXNetTypeError
from symrt.training.arrays import map_arrays, store_all_rows
from symrt.training.checkpoints.sharded_states import load_any_states, read_whole
from symrt.training.checkpoints.states_file import read_states, write_states
from symrt.training.optimizers.base import Index, Optimizer, each_parameter

# Attributes that are saved apart, or that describe the model instead of the optimizer.
_NOT_SETTINGS = {"num_update", "_index_update_count", "idx2name", "sym_info", "param_dict", "lr_scheduler", "_adopted"}


class Updater:
    """Calling it with (index, grad, weight), or with three lists, takes a step. `states` has each index's state."""

    def __init__(self, optimizer: Optimizer) -> None:
        if not isinstance(optimizer, Optimizer):
            raise MXNetTypeError(f"expected an Optimizer, got {optimizer!r}")
        self.optimizer = optimizer
        self.states: dict[Index, Any] = {}
        self._on_host: set[Index] = set()  # loaded, and not yet moved to the weight's device
        self._initial = {role: _settings(owner) for role, owner in self._owners().items()}

    def __call__(self, index: Any, grad: Any, weight: Any) -> None:
        for key, one_grad, one_weight in each_parameter(index, grad, weight):
            self.optimizer.update_multi_precision(key, one_weight, one_grad, self._state(key, one_weight))

    def get_states(self, dump_optimizer: bool = False) -> bytes:
        """The states and step counts. With `dump_optimizer`, `set_states` also restores every setting."""
        write_states(stream := io.BytesIO(), self._snapshot(dump_optimizer))
        return stream.getvalue()

    def set_states(self, states: bytes) -> None:
        """Continue from the result of `get_states`."""
        self._restore(read_states(io.BytesIO(states), "the given data"))

    def _load(self, path: Path) -> None:
        """For the kvstore, which stands below this package."""
        self._restore(read_whole(load_any_states(path)))

    def _state(self, index: Index, weight: NDArray) -> Any:
        if index not in self.states:
            self.states[index] = self.optimizer.create_state_multi_precision(index, weight)
        elif index in self._on_host:
            self.states[index] = map_arrays(self.states[index], lambda array: array.as_in_context(weight.context))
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

    def _follow(self, index: Index, weight: NDArray) -> None:
        """After a weight was set from outside, bring its float32 master into line wherever the two now disagree."""
        if index in self.states and (optimizer := self.optimizer._serving(index))._has_master(weight):
            master, _ = optimizer._split_master(self._state(index, weight))
            store_all_rows(master)
            with weight._buffer.device.current():
                wide, narrow = (
                    memory[rows] for memory, rows in (master._buffer.memory_of(), weight._buffer.memory_of())
                )
                wide[...] = weight._buffer.device.xp.where(wide.astype(narrow.dtype) == narrow, wide, narrow)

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
                entry = entry | {"state": _widened(entry["state"], self.states[index])}
                saved, needed = _outline(entry["state"]), _outline(self.states[index])
                if saved != needed:
                    raise MXNetError(f"the saved state of {name!r} is {saved}, but the optimizer needs {needed}")
                matched[index] = entry
        return matched

    def _restore_settings(self, snapshot: dict[str, Any]) -> None:
        """Repeat the changes made during the saved run, except to settings that the user has now chosen otherwise."""
        owners = self._owners()
        for role in [key for key in snapshot if key.partition(" ")[0] in ("optimizer", "scheduler")]:
            saved, owner = snapshot[role], owners.get(role)
            if type(owner).__name__ != saved["class"]:
                warnings.warn(f"the saved run followed a {saved['class']}, which this optimizer lacks", stacklevel=4)
                continue
            present = _settings(owner)
            for name, value in saved["now"].items():
                is_setting = name in present or not hasattr(owner, name)
                if is_setting and (snapshot["impose"] or present.get(name) == saved["initial"].get(name)):
                    setattr(owner, name, value)


def get_updater(optimizer: Optimizer) -> Updater:
    """A function `update(index, grad, weight)` that keeps the optimizer's states."""
    return Updater(optimizer)


def _is_plain(value: Any) -> bool:
    if isinstance(value, list | tuple | dict):
        return all(map(_is_plain, value.items() if isinstance(value, dict) else value))
    return isinstance(value, None | bool | int | float | str | np.floating | np.integer)


def _settings(owner: Any) -> dict[str, Any]:
    attributes = getattr(owner, "__dict__", {}).items()
    return {name: copy.deepcopy(value) for name, value in attributes if name not in _NOT_SETTINGS and _is_plain(value)}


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
