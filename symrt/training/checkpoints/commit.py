"""Replacing several files as one.

Each new file is first written beside its target, under a staging name. The lead file is staged first and renamed
first, and that rename is the commit: while the staged lead exists the old files count, and afterwards the new ones do.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Mapping
from typing import BinaryIO, TypeVar

from symrt.storage.atomic import atomic_write, file_errors, sync_folder

T = TypeVar("T")
Writer = Callable[[BinaryIO], object]


class FileSet:
    """`staging` maps each file's path to its staging path, the lead file first. There is one writer at a time."""

    def __init__(self, staging: Mapping[str, str]) -> None:
        self.staging = staging
        self.lead, *self.followers = staging

    def read(self, path: str, reader: Callable[[str], T]) -> T:
        """Call `reader` with the place of a file's committed content. It repairs nothing, so needs no write access."""
        staged = self.staging[path]
        if os.path.exists(staged) and not os.path.exists(self.staging[self.lead]):
            try:
                return reader(staged)
            except OSError:
                if os.path.exists(staged):  # else the writer has just renamed it
                    raise
        return reader(path)

    def replace(self, writers: Mapping[str, Writer]) -> None:
        """Replace the lead file and any of the others. After a failure or a kill, all are old or all are new."""
        with file_errors("write", self.lead):
            self._settle()
            try:
                for path in filter(writers.__contains__, self.staging):
                    with atomic_write(self.staging[path]) as stream:
                        writers[path](stream)
                self._publish(self.lead)
            except BaseException:
                with contextlib.suppress(OSError):
                    self._settle()
                raise
            self._settle()

    def _settle(self) -> None:
        """Finish a replacement that was committed, or undo one that was not."""
        is_committed = not os.path.exists(self.staging[self.lead])
        for path in (*self.followers, self.lead):
            if not os.path.exists(self.staging[path]):
                continue
            if is_committed:
                self._publish(path)
            else:
                os.unlink(self.staging[path])
                sync_folder(os.path.dirname(path) or ".")

    def _publish(self, path: str) -> None:
        os.replace(self.staging[path], path)
        sync_folder(os.path.dirname(path) or ".")
