"""Checkpoints: a symbol, its parameters and perhaps the optimizer's states, committed together."""

from __future__ import annotations

import functools
import hashlib
import json
import logging
import math
import operator
import os
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from symrt.frontend.ndarray import NDArray
from symrt.frontend.symbol import Symbol, load_json
from symrt.frontend.symbol_functions import load
from symrt.ops.internal.finite import NotFiniteError
from symrt.storage.atomic import FileSet, Path, Writer, atomic_write, file_errors, reading, remove_files
from symrt.storage.buffers import DENSE, ROW_SPARSE, Buffer, block_height
from symrt.storage.device import Array
from symrt.storage.dtypes import FLOAT16
from symrt.storage.errors import MXNetError, MXNetTypeError
from symrt.training.arrays import Named, digest, load_named, split_params, tag_params
from symrt.training.checkpoints.shard_files import (
    SavedArray,
    SavedShards,
    holds_shards,
    manifest_path,
    remove_shards,
)
from symrt.training.checkpoints.sharded_states import states_in, usable
from symrt.training.checkpoints.states_file import load_states, write_states
from symrt.training.stand_ins import source_of, stream_params

T = TypeVar("T")


class Checkpoint:
    """The files of one epoch.

    All epochs of a prefix share the file `symbol`. An epoch whose network may differ from it has `own_symbol` too.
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
        self.prefix, self.epoch, self.shards, self.own_symbol = name, epoch, f"{stem}.shards", f"{stem}.symbol.json"
        staging = {self.params: self.params, self.states: self.states, self.own_symbol: f"{stem}.json"}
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
        refuse_overflow(buffers)
        self.write_files(symbol, buffers, states)
        if holds_shards(self.shards):
            remove_shards(self.shards)

    def write_files(self, symbol: Symbol | None, buffers: dict[str, Buffer], states: dict[str, Any] | None) -> None:
        """Without a symbol, the parameters are those of the shared one."""
        shared = _read(self.symbol) if os.path.exists(self.symbol) else None
        text = shared if symbol is None else symbol.tojson().encode()
        writers: dict[str, Writer] = {self.params: lambda stream: stream_params(stream, buffers)}
        if states is not None:
            ties = {"symbol_digest": _graph_digest(text)} if symbol is not None and text else {}
            writers[self.states] = lambda s: write_states(s, states | ties | {"params_digest": digest(buffers)})
        if text and (text != shared or self.files.exists(self.own_symbol)):
            writers[self.own_symbol] = lambda stream: stream.write(text)
        self.files.replace(writers, like=[manifest_path(self.shards)])
        if text and self.own_symbol in writers:
            self._share_symbol(text, shared)

    def _share_symbol(self, text: bytes, former: bytes | None) -> None:
        """Make this epoch's symbol the shared one. First the epochs of another network get that as their own."""
        if former is not None and not _is_same_network(text, former):
            for other in self._other_epochs():
                if not other.files.exists(other.own_symbol):
                    with atomic_write(other.own_symbol, like=[self.symbol]) as stream:
                        stream.write(former)
        with atomic_write(self.symbol, like=[self.own_symbol]) as stream:
            stream.write(text)
        remove_files([self.own_symbol])

    def _other_epochs(self) -> list[Checkpoint]:
        folder, base = os.path.split(self.prefix)
        pattern = re.compile(re.escape(base) + r"-(-?[0-9]{3,})\.(params|shards)")
        matches = map(pattern.fullmatch, os.listdir(folder or "."))
        return [Checkpoint(self.prefix, epoch) for epoch in {int(m[1]) for m in matches if m} - {self.epoch}]

    def load_symbol(self) -> Symbol:
        if self.sharded and (text := self.sharded.content["symbol"]):
            return load_json(text)
        return self._read_symbol(load)

    def _read_symbol(self, reader: Callable[[str], T]) -> T:
        if self.files.exists(self.own_symbol):
            try:
                return self.files.read(self.own_symbol, reader)
            except OSError:
                if self.files.exists(self.own_symbol):  # else a writer has just made it the shared one
                    raise
        return reader(self.symbol)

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
        if "symbol_digest" in states and states["symbol_digest"] != _graph_digest(self._read_symbol(_read)):
            raise self._mismatch(self.symbol)
        return states

    def _mismatch(self, other: str) -> MXNetError:
        return MXNetError(
            f"{self.states} was not saved with {os.path.basename(other)} as it is now: one of them has been replaced "
            "or damaged. To start the optimizer afresh, load without load_optimizer_states"
        )


def refuse_overflow(buffers: Mapping[str, Buffer]) -> None:
    """A step checks gradients, not the weights that it writes."""
    for name, buffer in buffers.items():
        with buffer.device.current():
            if buffer.dtype.kind == "f" and any(map(_has_overflowed, _stored_values(buffer))):
                raise NotFiniteError(
                    f"{name!r} holds NaN or has overflowed {buffer.dtype}, so no checkpoint was written. "
                    "To keep such arrays anyway, use save_params or nd.save"
                )


def _has_overflowed(values: Array) -> bool:
    """Outside float16, -inf is more likely a mask."""
    if not values.size:
        return False
    return bool(not values.max() < math.inf or (values.dtype == FLOAT16 and values.min() == -math.inf))


def _stored_values(buffer: Any) -> Iterable[Array]:
    """In blocks, wherever all of them at once would be a copy."""
    if source := source_of(buffer):
        return source.stored_values()
    if buffer.stype == ROW_SPARSE:
        return buffer.blocks(buffer.indices, block_height(buffer.shape, buffer.dtype))
    return [buffer.array if buffer.stype == DENSE else buffer.values]


def _read(path: str) -> bytes:
    with reading(path) as (stream, _):
        return stream.read()


def _outline(text: bytes, variable_keys: tuple[str, ...]) -> str:
    """A symbol file without the operators' names, which change when a program builds the same network twice."""
    graph = json.loads(text)
    nodes = [
        [node.get(key) for key in variable_keys]
        if node["op"] == "null"
        else [node["op"], node.get("attrs", {}), node["inputs"]]
        for node in graph["nodes"]
    ]
    return json.dumps([nodes, graph["heads"]], sort_keys=True)


def _graph_digest(text: bytes) -> str:
    return hashlib.sha256(_outline(text, ("name",)).encode()).hexdigest()


def _version(text: bytes) -> Any:
    return dict(json.loads(text).get("attrs", {})).get("symrt_version")


def _is_same_network(text: bytes, former: bytes) -> bool:
    try:
        have_one_version = _version(text) == _version(former)
        return have_one_version and _outline(text, ("name", "attrs")) == _outline(former, ("name", "attrs"))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):  # the former file is damaged
        return False


def save_checkpoint(
    prefix: Path,
    epoch: int,
    symbol: Symbol | None,
    arg_params: Mapping[str, Any],
    aux_params: Mapping[str, Any],
    remove_amp_cast: bool = True,
) -> None:
    """Write PREFIX-symbol.json and PREFIX-EPOCH.params, both or neither.

    Parameters
    ----------
    prefix
        The start of the files' paths.
    epoch
        An integer, which the name gives with four digits.
    symbol
        The network. With None, it is the one that was last saved under this prefix.
    arg_params, aux_params
        The arrays by name, as from `Module.get_params`.
    remove_amp_cast
        Has no effect: no symbol has such casts.
    """
    checkpoint = Checkpoint(prefix, epoch)
    checkpoint.save(symbol, arg_params, aux_params, None)
    logging.info('Saved checkpoint to "%s"', checkpoint.location)


def load_checkpoint(prefix: Path, epoch: int) -> tuple[Symbol, Named, Named]:
    """The symbol, the arguments and the auxiliary states of a checkpoint.

    Parameters
    ----------
    prefix, epoch
        As they were given to `save_checkpoint`.
    """
    checkpoint = Checkpoint(prefix, epoch)
    return checkpoint.load_symbol(), *checkpoint.load_params()


def load_params(prefix: Path, epoch: int) -> tuple[Named, Named]:
    """The arguments and the auxiliary states of a checkpoint.

    Parameters
    ----------
    prefix, epoch
        As they were given to `save_checkpoint`.
    """
    return Checkpoint(prefix, epoch).load_params()


def merge_checkpoint(prefix: Path, epoch: int, new_prefix: Path | None = None) -> None:
    """Write a sharded checkpoint as PREFIX-symbol.json and PREFIX-EPOCH.params, a block at a time, in one process.

    Parameters
    ----------
    prefix, epoch
        As they were given to `save_checkpoint`.
    new_prefix
        The prefix of the new files, by default the same. The shards stay either way.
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
