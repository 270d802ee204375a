"""Checkpoints: a symbol, its parameters and perhaps the optimizer's states, committed together."""

from __future__ import annotations

import functools
import hashlib
import json
import logging
import operator
import os
from collections.abc import Callable, Mapping
from typing import Any

from symrt.frontend.ndarray import NDArray
from symrt.frontend.symbol import Symbol, load_json
from symrt.frontend.symbol_functions import load
from symrt.storage.atomic import Path, file_errors
from symrt.storage.buffers import Buffer
from symrt.storage.errors import MXNetError, MXNetTypeError
from symrt.training.arrays import Named, digest, load_named, split_params, tag_params
from symrt.training.checkpoints.commit import FileSet, Writer
from symrt.training.checkpoints.shard_files import (
    SavedArray,
    SavedShards,
    holds_shards,
    remove_shards,
)
from symrt.training.checkpoints.sharded_states import states_in, usable
from symrt.training.checkpoints.states_file import load_states, write_states
from symrt.training.stand_ins import source_of, stream_params


class Checkpoint:
    """The files of one epoch. All epochs of a prefix share the symbol file.

    Several ranks write the folder `shards` instead. While it is committed, it is the checkpoint.
    """

    def __init__(self, prefix: Path, epoch: int) -> None:
        try:
            epoch = operator.index(epoch)
        except TypeError:
            raise MXNetTypeError(f"a checkpoint's epoch must be an integer, got {epoch!r}") from None
        with file_errors("use the prefix", prefix) as name:
            stem = f"{name}-{epoch:04d}"
        self.params, self.states, self.symbol = f"{stem}.params", f"{stem}.states", f"{name}-symbol.json"
        self.prefix, self.epoch, self.shards = name, epoch, f"{stem}.shards"
        staging = {self.params: self.params, self.states: self.states, self.symbol: f"{stem}.json"}
        self.files = FileSet({path: f"{staged}.next" for path, staged in staging.items()})

    @property
    def location(self) -> str:
        return self.shards if holds_shards(self.shards) else self.params

    def save(self, symbol: Symbol | None, arg_params: Any, aux_params: Any, states: dict[str, Any] | None) -> None:
        buffers = tag_params(arg_params, aux_params)
        for source in map(source_of, buffers.values()):
            if save_in_shards := getattr(source, "save_in_shards", None):
                save_in_shards(self, symbol, buffers)
                return
        self.write_files(symbol, buffers, states)
        if holds_shards(self.shards):
            remove_shards(self.shards)

    def write_files(self, symbol: Symbol | None, buffers: dict[str, Buffer], states: dict[str, Any] | None) -> None:
        writers: dict[str, Writer] = {self.params: lambda stream: stream_params(stream, buffers)}
        ties = {}
        if symbol is not None:
            text = symbol.tojson().encode()
            writers[self.symbol] = lambda stream: stream.write(text)
            ties["symbol_digest"] = _graph_digest(text)
        if states is not None:
            writers[self.states] = lambda s: write_states(s, states | ties | {"params_digest": digest(buffers)})
        self.files.replace(writers)

    def load_symbol(self) -> Symbol:
        if self.sharded and (text := self.sharded.content["symbol"]):
            return load_json(text)
        return self.files.read(self.symbol, load)

    def load_params(self, stand_ins: bool = False) -> tuple[Named, Named]:
        if self.sharded:
            return split_params(self.from_shards(usable))
        return split_params(self.files.read(self.params, functools.partial(load_named, stand_ins=stand_ins)))

    @functools.cached_property
    def sharded(self) -> SavedShards | None:
        return SavedShards(self.shards) if holds_shards(self.shards) else None

    def from_shards(self, read: Callable[[SavedArray], NDArray]) -> Named:
        assert self.sharded is not None
        content, tables = self.sharded.content, self.sharded.arrays
        return {name: read(tables[name]) if name in tables else content["params"][name] for name in content["names"]}

    def load_states(self, arg_params: Named, aux_params: Named) -> dict[str, Any]:
        """The optimizer's states, provided that they were saved with these parameters and this symbol."""
        if self.sharded:
            return states_in(self.sharded)
        states = self.files.read(self.states, functools.partial(load_states, stand_ins=True))
        if "params_digest" in states and states["params_digest"] != digest(tag_params(arg_params, aux_params)):
            raise self._mismatch(self.params)
        if "symbol_digest" in states and states["symbol_digest"] != _graph_digest(self.files.read(self.symbol, _read)):
            raise self._mismatch(self.symbol)
        return states

    def _mismatch(self, other: str) -> MXNetError:
        return MXNetError(
            f"{self.states} was not saved with {os.path.basename(other)} as it is now: one of them has been replaced "
            "or damaged. To start the optimizer afresh, load without load_optimizer_states"
        )


def _read(path: str) -> bytes:
    with file_errors("read", path), open(path, "rb") as stream:
        return stream.read()


def _graph_digest(text: bytes) -> str:
    """Leaves out the operators' names, which change when a program builds the same network twice."""
    graph = json.loads(text)
    nodes = [[n["name"]] if n["op"] == "null" else [n["op"], n.get("attrs", {}), n["inputs"]] for n in graph["nodes"]]
    return hashlib.sha256(json.dumps([nodes, graph["heads"]], sort_keys=True).encode()).hexdigest()


def save_checkpoint(
    prefix: Path,
    epoch: int,
    symbol: Symbol | None,
    arg_params: Mapping[str, Any],
    aux_params: Mapping[str, Any],
    remove_amp_cast: bool = True,
) -> None:
    """Write PREFIX-symbol.json and PREFIX-EPOCH.params, both or neither."""
    checkpoint = Checkpoint(prefix, epoch)
    checkpoint.save(symbol, arg_params, aux_params, None)
    logging.info('Saved checkpoint to "%s"', checkpoint.location)


def load_checkpoint(prefix: Path, epoch: int) -> tuple[Symbol, Named, Named]:
    """The symbol, the arguments and the auxiliary states of a checkpoint."""
    checkpoint = Checkpoint(prefix, epoch)
    return checkpoint.load_symbol(), *checkpoint.load_params()


def load_params(prefix: Path, epoch: int) -> tuple[Named, Named]:
    """The arguments and the auxiliary states of a checkpoint."""
    return Checkpoint(prefix, epoch).load_params()


def merge_checkpoint(prefix: Path, epoch: int, new_prefix: Path | None = None) -> None:
    """Write a sharded checkpoint as PREFIX-symbol.json and PREFIX-EPOCH.params, a block at a time, in one process.

    The shards stay. The new files have `new_prefix` if it is given.
    """
    source = Checkpoint(prefix, epoch)
    target = source if new_prefix is None else Checkpoint(new_prefix, epoch)
    if source.sharded:
        params = split_params(source.from_shards(SavedArray.stand_in))
        symbol = source.load_symbol() if source.sharded.content["symbol"] else None
    else:
        params, symbol = source.load_params(), source.load_symbol()
    if os.path.realpath(target.shards) != os.path.realpath(source.shards):
        target.save(symbol, *params, None)
    elif source.sharded:
        target.write_files(symbol, tag_params(*params), None)
