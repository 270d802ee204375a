"""An optimizer's states as they are loaded, whether one process saved them or several ranks."""

from __future__ import annotations

from typing import Any

from symrt.frontend.ndarray import NDArray
from symrt.kvstore.workers import known_size
from symrt.storage.atomic import File, name_of
from symrt.storage.errors import MXNetError
from symrt.training.arrays import map_arrays
from symrt.training.checkpoints.shard_files import SavedArray, SavedShards, holds_shards
from symrt.training.checkpoints.states_file import load_states
from symrt.training.stand_ins import source_of

LABEL = "sharded array"  # a dict with only this key stands for the array of that label
OWN = "own part"  # in loaded states: a function from a rank to the rest of that rank's states


def load_any_states(file: File) -> dict[str, Any]:
    """From the file of one process, or from the folder of several ranks."""
    name = name_of(file)
    return states_in(SavedShards(name)) if holds_shards(name) else load_states(file, stand_ins=True)


def usable(array: SavedArray) -> NDArray:
    """One process needs the whole array. A rank of several gets a stand-in, from which to take its own rows."""
    return array.stand_in() if known_size() > 1 else array.whole()


def states_in(saved: SavedShards) -> dict[str, Any]:
    def restored(state: Any) -> Any:
        if isinstance(state, dict):
            is_label = state.keys() == {LABEL}
            return usable(saved.arrays[state[LABEL]]) if is_label else {k: restored(v) for k, v in state.items()}
        return type(state)(map(restored, state)) if isinstance(state, list | tuple) else state

    if (snapshot := saved.content.get("optimizer")) is None:
        raise MXNetError(f"{saved.folder} was saved without the optimizer's states")
    states = snapshot | {"parameters": restored(snapshot["parameters"])}
    if saved.ranks == known_size():
        return states | {OWN: saved.own}
    if snapshot.get("is_within_step"):
        raise MXNetError(
            f"{saved.folder} holds gradients that {saved.ranks} ranks had accumulated towards their next step, which "
            f"{known_size()} cannot take over: resume on {saved.ranks}, or load without the optimizer's states"
        )
    return states


def read_whole(snapshot: dict[str, Any]) -> dict[str, Any]:
    """The snapshot with each stand-in replaced by its table."""

    def whole(array: NDArray) -> NDArray:
        return source.whole() if (source := source_of(array._buffer)) else array

    entries = [entry | {"state": map_arrays(entry["state"], whole)} for entry in snapshot["parameters"]]
    return snapshot | {"parameters": entries}
