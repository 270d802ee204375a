"""Files that are replaced whole or not at all."""

from __future__ import annotations

import contextlib
import glob
import os
import shutil
import time
from collections.abc import Iterator
from typing import BinaryIO

from symrt.storage.errors import MXNetError, MXNetFileError, MXNetTypeError

Path = str | bytes | os.PathLike
_ABANDONED_AFTER = 3600  # seconds without a write


@contextlib.contextmanager
def file_errors(action: str, path: Path) -> Iterator[str]:
    """Yield the path as text, and turn an OSError into one of ours that says what could not be done."""
    if not isinstance(path, Path) or "\0" in (name := os.fsdecode(path)):
        raise MXNetTypeError(f"cannot {action} {path!r:.200}: it is not a file name")
    try:
        yield name
    except MXNetError:
        raise
    except OSError as error:
        failure = MXNetFileError(f"cannot {action} {name}: {error.strerror or error}")
        failure.errno = error.errno
        raise failure from error


@contextlib.contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Open a binary file that takes the place of `path`, durably, when the block ends without an exception."""
    with file_errors("write", path) as name:
        if os.path.exists(name) and not os.path.isfile(name):
            with open(name, "wb") as stream:  # a pipe or a device must not be replaced
                yield stream
            return
        target = os.path.realpath(name)
        folder, base = os.path.split(target)
        stem = os.path.join(folder, f".{base[:50]}.")
        _remove_abandoned(stem)
        temporary = f"{stem}{os.urandom(8).hex()}.partial"
        try:
            with open(temporary, "xb") as stream:
                with contextlib.suppress(OSError):
                    shutil.copymode(target, temporary)
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            os.replace(temporary, target)
        except BaseException:
            with contextlib.suppress(OSError):
                os.unlink(temporary)
            raise
        sync_folder(folder)


def sync_folder(folder: Path) -> None:
    """Make renames in `folder` survive a power cut, where the system has a way to."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _remove_abandoned(stem: str) -> None:
    """A process that is killed while it saves cannot remove its temporary file."""
    for leftover in glob.glob(glob.escape(stem) + "[0-9a-f]" * 16 + ".partial"):
        with contextlib.suppress(OSError):
            if time.time() - os.path.getmtime(leftover) > _ABANDONED_AFTER:
                os.unlink(leftover)
