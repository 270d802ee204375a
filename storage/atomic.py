"""Opens every file that is saved or loaded. A save is written beside its target, and one rename commits it."""

from __future__ import annotations

import contextlib
import errno
import glob
import io
import os
import shutil
import stat
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, BinaryIO, TypeVar, cast

from symrt.storage.errors import MXNetError, MXNetFileError, MXNetTypeError

T = TypeVar("T")
Path = str | bytes | os.PathLike
File = Path | BinaryIO  # an open one, such as an io.BytesIO, is used from its position on, and is left open
Writer = Callable[[BinaryIO], object]

UNIQUE_NAME = "[0-9a-f]" * 16  # matches `unique_name()`, as a glob and as a regular expression
_ABANDONED_AFTER = 3600  # seconds without a write


def unique_name() -> str:
    return os.urandom(8).hex()


def is_open(file: Any) -> bool:
    """Whether it is a binary file object, and not a path."""
    return hasattr(file, "readinto") and not isinstance(file, io.TextIOBase)


def name_of(file: File) -> str:
    """What an error calls a file."""
    name = getattr(file, "name", None) if is_open(file) else file
    return os.fsdecode(name) if isinstance(name, Path) else "the buffer"


@contextlib.contextmanager
def file_errors(action: str, path: Any) -> Iterator[str]:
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
def reading(file: File) -> Iterator[tuple[BinaryIO, str]]:
    """Yield a stream, and its name for errors."""
    if is_open(file):
        with file_errors("read", name_of(file)) as name:
            yield cast(BinaryIO, file), name
    else:
        with file_errors("read", file) as name, open(name, "rb") as stream:
            yield stream, name


@contextlib.contextmanager
def atomic_write(file: File, like: Iterable[str] = (), is_durable: bool = True) -> Iterator[BinaryIO]:
    """Open a binary file that takes the place of `file` when the block ends without an exception.

    It gets the permissions of the file that it replaces, or else of the first of `like` that exists. Unless it
    `is_durable`, nothing waits for the disk, and a power cut may damage it.
    """
    if is_open(file):
        with file_errors("write", name_of(file)):
            yield cast(BinaryIO, file)
        return
    with file_errors("write", file) as name:
        if os.path.exists(name) and not os.path.isfile(name):
            with open(name, "wb") as stream:  # a pipe or a device must not be replaced
                yield stream
            return
        _check_replaceable(target := os.path.realpath(name))
        folder, base = os.path.split(target)
        stem = os.path.join(folder, f".{base[:50]}.")
        _remove_abandoned(stem)
        temporary = f"{stem}{unique_name()}.partial"
        model = next(filter(os.path.isfile, (target, *like)), None)
        mode = 0o600 if model else 0o666  # nobody else may open it before it has the model's permissions
        try:
            with open(temporary, "xb", opener=lambda path, flags: os.open(path, flags, mode)) as stream:
                if model:
                    _copy_permissions(model, temporary)
                yield stream
                if is_durable:
                    stream.flush()
                    os.fsync(stream.fileno())
            (_rename if is_durable else os.replace)(temporary, target)
        except BaseException:
            remove_files([temporary])
            raise


class FileSet:
    """Files with fixed names that are replaced as one. There is one writer at a time.

    `staging` maps each file's path to the path where its new content waits, the lead file first. The lead is staged
    first and renamed first, and that rename is the commit: while the staged lead exists the old files count, and
    afterwards the new ones do.
    """

    def __init__(self, staging: Mapping[str, str]) -> None:
        self.staging = {path: _beside_target(path, staged) for path, staged in staging.items()}
        self.lead, *self.followers = staging

    def exists(self, path: str) -> bool:
        return self._is_waiting(path) or os.path.exists(path)

    def read(self, path: str, reader: Callable[[str], T]) -> T:
        """Call `reader` with the place of a file's committed content. It repairs nothing, so needs no write access."""
        if self._is_waiting(path):
            try:
                return reader(self.staging[path])
            except OSError:
                if self._is_waiting(path):  # else the writer has just renamed it
                    raise
        return reader(path)

    def replace(self, writers: Mapping[str, Writer], like: Iterable[str] = ()) -> None:
        """Replace the lead file and any of the others. After a failure or a kill, all are old or all are new.

        A file that is new gets the permissions of the lead, or else of the first of `like` that exists.
        """
        for path in writers:
            with file_errors("write", path):
                _check_replaceable(path)
        with file_errors("write", self.lead):
            self._settle()
            try:
                for path in filter(writers.__contains__, self.staging):
                    with atomic_write(self.staging[path], [path, self.lead, *like]) as stream:
                        writers[path](stream)
                self._publish(self.lead)
            except BaseException:
                with contextlib.suppress(OSError):
                    self._settle()
                raise
            self._settle()

    def _is_waiting(self, path: str) -> bool:
        return os.path.exists(self.staging[path]) and not os.path.exists(self.staging[self.lead])

    def _settle(self) -> None:
        """Finish a replacement that was committed, or undo one that was not."""
        for path in (*self.followers, self.lead):
            if self._is_waiting(path):
                self._publish(path)
            elif os.path.exists(staged := self.staging[path]):
                os.unlink(staged)
                sync_folder(os.path.dirname(staged) or ".")

    def _publish(self, path: str) -> None:
        _rename(self.staging[path], os.path.realpath(path))


def remove_files(paths: Iterable[str]) -> None:
    """Remove files that no longer count. One that cannot be removed only takes room."""
    for path in paths:
        with contextlib.suppress(OSError):
            os.unlink(path)


def sync_folder(folder: Path) -> None:
    """Make renames in `folder` survive a power cut, where the system has a way to."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _rename(source: str, target: str) -> None:
    os.replace(source, target)
    sync_folder(os.path.dirname(target))


def _beside_target(path: str, staged: str) -> str:
    """A link may lead to another file system, which no rename reaches."""
    return f"{os.path.realpath(path)}.next" if os.path.islink(path) else staged


def _check_replaceable(path: str) -> None:
    """A rename asks only for the right to write to the folder."""
    if os.path.exists(path) and not os.path.isfile(path):
        raise OSError(errno.EINVAL, "it is not a regular file")
    if os.path.exists(path) and not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))


def _copy_permissions(model: str, path: str) -> None:
    """The owner, the group, the mode and the access list, as far as the system lets this process set them."""
    wanted = os.stat(model)
    if hasattr(os, "chown"):
        with contextlib.suppress(OSError):
            os.chown(path, -1, wanted.st_gid)
            os.chown(path, wanted.st_uid, -1)
    with contextlib.suppress(OSError):  # some file systems have no modes
        shutil.copystat(model, path)
        os.utime(path)
        if os.stat(path).st_gid != wanted.st_gid:  # another group must not gain the rights of the old one
            os.chmod(path, stat.S_IMODE(wanted.st_mode) & ~stat.S_IRWXG)


def _remove_abandoned(stem: str) -> None:
    """A process that is killed while it saves cannot remove its temporary file."""
    for leftover in glob.glob(f"{glob.escape(stem)}{UNIQUE_NAME}.partial"):
        with contextlib.suppress(OSError):
            if time.time() - os.path.getmtime(leftover) > _ABANDONED_AFTER:
                os.unlink(leftover)
