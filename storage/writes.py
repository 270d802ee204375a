"""Tells whoever has read a buffer, and will read it again, that the user has overwritten it in between.

Our own writes are noted. Another library's cannot be, so memory that it shares is copied and compared.
"""

from __future__ import annotations

import weakref
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from symrt.storage.buffers import Buffer, Dense
from symrt.storage.device import Array


class Reader:
    """Watches some buffers. Only those named in `needed` are worth a copy."""

    def __init__(self, buffers: Mapping[str, Buffer], needed: Collection[str] = ()) -> None:
        self._written: str | None = None
        self._needed = {name: buffers[name] for name in needed if isinstance(buffers[name], Dense)}
        self._copies: dict[str, Array] = {}  # of the bits of those that are shared
        self._memories = []  # kept alive from here
        for name, buffer in buffers.items():
            memory = _watched.setdefault(_memory_id(buffer), _Readers())
            memory.setdefault(self, []).append((name, buffer))
            self._memories.append(memory)
            if _memory_id(buffer) in _shared:
                self._keep_copy(name)

    def start(self) -> None:
        """The buffers have just been read."""
        self._written = None
        for name, copy in list(self._copies.items()):  # another thread may be sharing one
            with self._needed[name].device.current():
                copy[...] = _bits(self._needed[name])

    def overwritten(self) -> str | None:
        """The name of one that has been written to since `start`."""
        for name, copy in list(self._copies.items()):
            device = self._needed[name].device
            with device.current():
                if not device.to_host(device.xp.asarray((copy == _bits(self._needed[name])).all())):
                    return name
        return self._written

    def _keep_copy(self, name: str) -> None:
        if name in self._needed and name not in self._copies:
            with self._needed[name].device.current():
                self._copies[name] = _bits(self._needed[name]).copy()


def _bits(buffer: Any) -> Array:
    """Unlike its values, they are equal where it holds NaN."""
    return buffer.flat.view(f"u{buffer.dtype.itemsize}")


_Readers = weakref.WeakKeyDictionary[Reader, list[tuple[str, Buffer]]]
_watched = weakref.WeakValueDictionary[int, _Readers]()  # by `_memory_id`
_shared = weakref.WeakValueDictionary[int, Array]()  # likewise: the arrays that own memory which is shared


def _memory_id(buffer: Buffer) -> int:
    """The same for all views of one array."""
    return id(_owner(buffer) if isinstance(buffer, Dense) else buffer)


def _owner(buffer: Dense) -> Array:
    array = buffer.array
    return array.base if isinstance(array.base, buffer.device.xp.ndarray) else array


def _readers_of(buffer: Buffer) -> Iterator[tuple[Reader, str, Buffer]]:
    """Each reader of the same memory, with the name and the buffer that it reads there."""
    if (memory := _watched.get(_memory_id(buffer))) is None:
        return
    for reference in memory.keyrefs():  # a list, as another thread may be adding a reader
        if (reader := reference()) is not None:
            yield from ((reader, name, read) for name, read in memory[reader])


def note_shared(buffer: Dense) -> None:
    """Call this before another library can write to a buffer's memory."""
    _shared[_memory_id(buffer)] = _owner(buffer)
    for reader, name, _ in _readers_of(buffer):
        reader._keep_copy(name)


def note_write(target: Buffer, part: Array = None) -> None:
    """Call this when changing a buffer on the user's behalf, or just a `part` of a dense one, which is a view."""
    for reader, name, read in _readers_of(target):
        if reader._written is None and _is_hit(read, target, part):
            reader._written = name


def _is_hit(read: Buffer, target: Buffer, part: Array) -> bool:
    if not (isinstance(read, Dense) and isinstance(target, Dense)) or (read is target and part is None):
        return read is target
    return bool(read.device.xp.may_share_memory(read.array, target.array if part is None else part))
