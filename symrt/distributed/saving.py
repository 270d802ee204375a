"""Saving tables and their optimizer states from all ranks together, and dealing loaded ones out again."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from symrt.distributed.ranks import Ranks
from symrt.frontend.ndarray import NDArray
from symrt.ops.growing.table import ParameterTable
from symrt.storage.atomic import Path, file_errors, remove_files, sync_folder, unique_name
from symrt.storage.buffers import ROW_SPARSE, Buffer, RowBlock, blocks_of
from symrt.storage.errors import MXNetError
from symrt.training.arrays import map_arrays, nonzero_rows
from symrt.training.checkpoints.checkpoint import Checkpoint
from symrt.training.checkpoints.shard_files import (
    SavedArray,
    Shards,
    commit_save,
    describe_shard,
    shard_path,
    write_in_shards,
    write_shard,
)
from symrt.training.checkpoints.sharded_states import LABEL
from symrt.training.checkpoints.states_file import write_states
from symrt.training.stand_ins import source_of


def save_shards(ranks: Ranks, folder: str, shards: Shards, common: dict[str, Any] | None, own: Any = None) -> None:
    """On all ranks together, replace the folder's content. After a failure or a kill it is all old or all new.

    `common` is taken from the first rank that gives it. Each rank gets its `own` back if as many ranks load the folder.
    """
    save = ranks.share(unique_name())[0]
    writer = ranks.share(common is not None).index(True)
    arrays = ranks.common({label: describe_shard(*shard) for label, shard in shards.items()}, "the arrays to save")
    paths = [shard_path(folder, save, rank) for rank in range(ranks.size)]

    def write() -> None:
        with file_errors("create", folder), contextlib.suppress(FileExistsError):
            os.mkdir(folder)
            sync_folder(os.path.dirname(folder) or ".")
        with write_in_shards(folder, paths[ranks.rank]) as stream:
            write_shard(stream, os.path.basename(paths[ranks.rank]), shards, arrays, own)
        if ranks.rank == writer:
            with write_in_shards(folder, os.path.join(folder, f"{save}.common")) as stream:
                write_states(stream, {"ranks": ranks.size, "arrays": arrays, "content": common})

    def commit() -> None:
        os.listdir(folder)  # a network file system may remember that the files were not there
        if missing := [path for path in paths if not os.path.exists(path)]:
            raise MXNetError(f"rank {writer} cannot see {missing[0]}: all ranks must save to one shared file system")
        commit_save(folder, save)

    try:
        ranks.attempt(write)
    except Exception:
        remove_files([paths[ranks.rank], os.path.join(folder, f"{save}.common")])
        raise
    ranks.attempt(commit if ranks.rank == writer else lambda: None)


def save_checkpoint(ranks: Ranks, checkpoint: Checkpoint, shards: Shards, model: Any, states: Any, own: Any) -> None:
    """On all ranks together. Some give `model`: the symbol's text, all the names, and the unsharded arrays."""
    save_shards(ranks, checkpoint.shards, shards, model and model | {"optimizer": states}, own)
    remove_files([checkpoint.params, checkpoint.states])  # what they held has been replaced
    ranks.share(None)  # or a slow rank might remove what a quick one merges next


def take_apart(snapshot: dict[str, Any], tables: Mapping[Any, ParameterTable]) -> Shards:
    """Replace each table's states that have a row for each of its rows by labels, and return them by label."""
    shards: dict[str, tuple[Buffer, int]] = {}

    def labelled(name: Any, array: NDArray) -> Any:
        if array.shape[0] != tables[name].rows.shape[0]:
            return array
        shards[label := f"state {len(shards)} of {name!r}"] = array._buffer, tables[name].shape[0]
        return {LABEL: label}

    for entry in snapshot["parameters"]:
        if (name := entry["name"]) in tables:
            entry |= {"is_sharded": True, "state": map_arrays(entry["state"], functools.partial(labelled, name))}
    return shards


def save_states(
    ranks: Ranks, path: Path, snapshot: dict[str, Any], tables: Mapping[Any, ParameterTable], own: Any
) -> None:
    with file_errors("write", path) as folder:
        save_shards(ranks, folder, take_apart(snapshot, tables), {"optimizer": snapshot}, own)


def rows_to_give(table: ParameterTable, source: Buffer, with_zeros: bool = False) -> Iterable[RowBlock]:
    """This rank's part in filling a table: its share of saved files, or else all of rank 0's array.

    A growing table needs the stored rows of zeros too, or it would draw them anew.
    """
    if isinstance(saved := source_of(source), SavedArray):
        return saved.share(table.placement.rank, table.placement.size)
    if table.placement.rank:
        return ()
    return blocks_of(source) if with_zeros and source.stype == ROW_SPARSE else nonzero_rows(source)


def deal_out(snapshot: dict[str, Any], table_of: Callable[[Any, bool], ParameterTable | None]) -> dict[str, Any]:
    """The snapshot with only this rank's rows of the tables' states, and with no stand-ins.

    `table_of` is given a parameter's name and whether it was sharded when it was saved. All ranks must call.
    """

    def own_part(table: ParameterTable | None, array: NDArray) -> NDArray:
        buffer = array._buffer
        source = source_of(buffer)
        if table is None or buffer.shape[0] != table.shape[0]:
            return source.whole() if source else array
        return NDArray._wrap(table.part_of(source or buffer, rows_to_give(table, buffer)))

    def dealt(entry: dict[str, Any]) -> dict[str, Any]:
        table = table_of(entry["name"], entry.get("is_sharded", False))
        return entry | {"state": map_arrays(entry["state"], lambda array: own_part(table, array))}

    return snapshot | {"parameters": list(map(dealt, snapshot["parameters"]))}
