"""The file of an optimizer's states, which is a tree. docs/formats.md lists its keys."""

from __future__ import annotations

import io
from typing import Any, BinaryIO

from symrt.storage.atomic import File, reading
from symrt.storage.errors import MXNetError
from symrt.storage.params import Defer
from symrt.training.checkpoints.trees import read_tree, write_tree
from symrt.training.stand_ins import leave_in_file

FORMAT, VERSION = "symrt optimizer states", 1
_PICKLE = b"\x80"  # the first byte of MXNet's own states files


def write_states(stream: BinaryIO, content: dict[str, Any]) -> None:
    write_tree(stream, content, FORMAT, VERSION)


def read_states(stream: BinaryIO, source: str, defer: Defer | None = None) -> dict[str, Any]:
    """The content given to `write_states`, with its arrays on the CPU. Errors name `source`."""
    if not stream.seekable():
        stream, defer = io.BytesIO(stream.read()), None
    start = stream.tell()
    if stream.read(1) == _PICKLE:
        raise MXNetError(
            f"{source} is a pickle, as MXNet's optimizer states are. Loading one can run any code, so symrt does not: "
            "load the parameters alone"
        )
    stream.seek(start)
    return read_tree(stream, source, FORMAT, VERSION, defer)


def load_states(file: File, stand_ins: bool = False) -> dict[str, Any]:
    with reading(file) as (stream, name):
        return read_states(stream, name, leave_in_file(stream) if stand_ins and stream is not file else None)
