"""Tells whoever has read a buffer, and will read it again, that the user has overwritten it in between."""

from __future__ import annotations

import weakref
from collections.abc import Mapping

from symrt.storage.buffers import Buffer, Dense
from symrt.storage.device import Array


class Reader:
    """Watches some buffers. `overwritten` names one that has been written to since it was set to None."""

    def __init__(self, buffers: Mapping[str, Buffer]) -> None:
        self.overwritten: str | None = None
        self._memories = []  # kept alive from here
        for name, buffer in buffers.items():
            memory = _watched.setdefault(_memory_id(buffer), _Readers())
            memory.setdefault(self, []).append((name, buffer))
            self._memories.append(memory)


_Readers = weakref.WeakKeyDictionary[Reader, list[tuple[str, Buffer]]]
_watched = weakref.WeakValueDictionary[int, _Readers]()  # by `_memory_id`


def _memory_id(buffer: Buffer) -> int:
    """The same for all views of one array."""
    if not isinstance(buffer, Dense):
        return id(buffer)
    base = buffer.array.base
    return id(buffer.array if base is None else base)


def note_write(target: Buffer, part: Array = None) -> None:
    """Call this when changing a buffer on the user's behalf, or just a `part` of a dense one, which is a view."""
    if (memory := _watched.get(_memory_id(target))) is None:
        return
    for reference in memory.keyrefs():  # a list, as another thread may be adding a reader
        if (reader := reference()) is not None and reader.overwritten is None:
            reader.overwritten = next((name for name, read in memory[reader] if _is_hit(read, target, part)), None)


def _is_hit(read: Buffer, target: Buffer, part: Array) -> bool:
    if not (isinstance(read, Dense) and isinstance(target, Dense)) or (read is target and part is None):
        return read is target
    return bool(read.device.xp.may_share_memory(read.array, target.array if part is None else part))
