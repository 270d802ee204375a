"""The line of the user's program that made a node. Errors show it, and no file holds it."""

from __future__ import annotations

import linecache
import sys
from types import FrameType
from typing import NamedTuple


class Line(NamedTuple):
    file: str
    number: int


def line_of_caller() -> Line | None:
    """The innermost line that is running outside symrt."""
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_globals.get("__name__", "").startswith("symrt."):
        frame = frame.f_back
    return Line(frame.f_code.co_filename, frame.f_lineno) if frame else None


def made_at(line: Line | None) -> str:
    """The end of an error's message. It is laid out as a traceback is, so that editors link it."""
    if line is None:
        return ""
    source = linecache.getline(line.file, line.number).strip()
    return f'\nThe node was made at\n  File "{line.file}", line {line.number}' + (
        f"\n    {source:.200}" if source else ""
    )
