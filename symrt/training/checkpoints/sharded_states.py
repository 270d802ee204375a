"""An optimizer's states when some of its parameters are sharded: taking them apart to save, and dealing them out."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from symrt.frontend.ndarray import NDArray
from symrt.kvstore.elsewhere import Rows, source_of
from symrt.kvstore.job import known_size
from symrt.kvstore.ranks import Ranks
from symrt.kvstore.tables import Table
from symrt.storage.atomic import Path, file_errors
from symrt.storage.buffers import Buffer
from symrt.storage.errors import MXNetError
from symrt.training.arrays import map_arrays, nonzero_rows
from symrt.training.checkpoints.shard_files import SavedArray, SavedShards, Shards, holds_shards, save_shards
from symrt.training.checkpoints.states_file import load_states

_LABEL = "sharded array"  # a dict with only this key stands for the array of that label
OWN = "own part"  # in loaded states: a function from a rank to the rest of that rank's states


def take_apart(snapshot: dict[str, Any], tables: Mapping[Any, Table]) -> Shards:
    """Replace each table's states that have a row for each of its rows by labels, and return them by label."""
    shards: dict[str, tuple[Buffer, int]] = {}

    def labelled(name: Any, array: NDArray) -> Any:
        if array.shape[0] != tables[name].shard.shape[0]:
            return array
        shards[label := f"state {len(shards)} of {name!r}"] = array._buffer, tables[name].shape[0]
        return {_LABEL: label}

    for entry in snapshot["parameters"]:
        if (name := entry["name"]) in tables:
            entry |= {"is_sharded": True, "state": map_arrays(entry["state"], functools.partial(labelled, name))}
    return shards


def save_states(ranks: Ranks, path: Path, snapshot: dict[str, Any], tables: Mapping[Any, Table], own: Any) -> None:
    with file_errors("write", path) as folder:
        save_shards(ranks, folder, take_apart(snapshot, tables), {"optimizer": snapshot}, own)


def load_any_states(path: Path) -> dict[str, Any]:
    """From the file of one process, or from the folder of several ranks."""
    with file_errors("read", path) as name:
        return states_in(SavedShards(name)) if holds_shards(name) else load_states(name, stand_ins=True)


def usable(array: SavedArray) -> NDArray:
    """One process needs the whole array. A rank of several gets a stand-in, from which to take its own rows."""
    return array.stand_in() if known_size() > 1 else array.whole()


def states_in(saved: SavedShards) -> dict[str, Any]:
    def restored(state: Any) -> Any:
        if isinstance(state, dict):
            is_label = state.keys() == {_LABEL}
            return usable(saved.arrays[state[_LABEL]]) if is_label else {k: restored(v) for k, v in state.items()}
        return type(state)(map(restored, state)) if isinstance(state, list | tuple) else state

    if (snapshot := saved.content.get("optimizer")) is None:
        raise MXNetError(f"{saved.folder} was saved without the optimizer's states")
    states = snapshot | {"parameters": restored(snapshot["parameters"])}
    if saved.ranks == known_size():
        return states | {OWN: saved.own}
    if snapshot.get("is_within_step"):
        warnings.warn("the gradients accumulated since the last step are lost at another number of ranks", stacklevel=4)
    return states


def rows_to_give(ranks: Ranks, source: Buffer) -> Iterable[Rows]:
    """This rank's part in filling a table: its share of saved files, or else all of rank 0's array."""
    if isinstance(saved := source_of(source), SavedArray):
        return saved.share(ranks.rank, ranks.size)
    return () if ranks.rank else nonzero_rows(source)


def deal_out(snapshot: dict[str, Any], table_of: Callable[[Any, bool], Table | None] | None = None) -> dict[str, Any]:
    """The snapshot with only this rank's rows of the tables' states, and with no stand-ins.

    `table_of` is given a parameter's name and whether it was sharded when it was saved. With it, all ranks must call.
    """

    def own_part(table: Table | None, array: NDArray) -> NDArray:
        buffer = array._buffer
        source = source_of(buffer)
        if table is None or buffer.shape[0] != table.shape[0]:
            return source.whole() if source else array
        part = Table(table.ranks, buffer.shape, buffer.dtype, (source or buffer).stype, table.shard._buffer.device)
        part.scatter(rows_to_give(table.ranks, buffer))
        return part.shard

    def dealt(entry: dict[str, Any]) -> dict[str, Any]:
        table = table_of and table_of(entry["name"], entry.get("is_sharded", False))
        return entry | {"state": map_arrays(entry["state"], lambda array: own_part(table, array))}

    return snapshot | {"parameters": list(map(dealt, snapshot["parameters"]))}
