"""Checkpoints: a symbol, its parameters and perhaps the optimizer's states, committed together."""

from __future__ import annotations

import hashlib
import json
import logging
import operator
import os
from collections.abc import Mapping
from typing import Any

from symrt.frontend.symbol import Symbol
from symrt.frontend.symbol_functions import load
from symrt.storage.atomic import Path, file_errors
from symrt.storage.errors import MXNetError, MXNetTypeError
from symrt.storage.params import write_params
from symrt.training.arrays import Named, digest, load_named, split_params, tag_params
from symrt.training.commit import FileSet, Writer
from symrt.training.states_file import load_states, write_states


class Checkpoint:
    """The files of one epoch. All epochs of a prefix share the symbol file."""

    def __init__(self, prefix: Path, epoch: int) -> None:
        try:
            epoch = operator.index(epoch)
        except TypeError:
            raise MXNetTypeError(f"a checkpoint's epoch must be an integer, got {epoch!r}") from None
        with file_errors("use the prefix", prefix) as name:
            stem = f"{name}-{epoch:04d}"
        self.params, self.states, self.symbol = f"{stem}.params", f"{stem}.states", f"{name}-symbol.json"
        staging = {self.params: self.params, self.states: self.states, self.symbol: f"{stem}.json"}
        self.files = FileSet({path: f"{staged}.next" for path, staged in staging.items()})

    def save(self, symbol: Symbol | None, arg_params: Any, aux_params: Any, states: dict[str, Any] | None) -> None:
        buffers = tag_params(arg_params, aux_params)
        writers: dict[str, Writer] = {self.params: lambda s: write_params(s, list(buffers.values()), list(buffers))}
        ties = {}
        if symbol is not None:
            text = symbol.tojson().encode()
            writers[self.symbol] = lambda stream: stream.write(text)
            ties["symbol_digest"] = _graph_digest(text)
        if states is not None:
            writers[self.states] = lambda s: write_states(s, states | ties | {"params_digest": digest(buffers)})
        self.files.replace(writers)

    def load_symbol(self) -> Symbol:
        return load(self.files.current(self.symbol))

    def load_params(self) -> tuple[Named, Named]:
        return split_params(load_named(self.files.current(self.params)))

    def load_states(self, arg_params: Named, aux_params: Named) -> dict[str, Any]:
        """The optimizer's states, provided that they were saved with these parameters and this symbol."""
        states = load_states(self.files.current(self.states))
        if "params_digest" in states and states["params_digest"] != digest(tag_params(arg_params, aux_params)):
            raise self._mismatch(self.params)
        if "symbol_digest" in states:
            with file_errors("read", self.files.current(self.symbol)) as name, open(name, "rb") as stream:
                if states["symbol_digest"] != _graph_digest(stream.read()):
                    raise self._mismatch(self.symbol)
        return states

    def _mismatch(self, other: str) -> MXNetError:
        return MXNetError(
            f"{self.states} was not saved with {os.path.basename(other)} as it is now: one of them has been replaced "
            "or damaged. To start the optimizer afresh, load without load_optimizer_states"
        )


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
    logging.info('Saved checkpoint to "%s"', checkpoint.params)


def load_checkpoint(prefix: Path, epoch: int) -> tuple[Symbol, Named, Named]:
    """The symbol, the arguments and the auxiliary states of a checkpoint."""
    checkpoint = Checkpoint(prefix, epoch)
    return checkpoint.load_symbol(), *checkpoint.load_params()


def load_params(prefix: Path, epoch: int) -> tuple[Named, Named]:
    """The arguments and the auxiliary states of a checkpoint."""
    return Checkpoint(prefix, epoch).load_params()
