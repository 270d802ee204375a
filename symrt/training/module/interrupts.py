"""Holding Ctrl-C back for a moment, so that it leaves no model half changed."""

from __future__ import annotations

# The `signal` module wraps these in conversions to enums, which would slow a small step.
from _signal import SIGINT, default_int_handler, getsignal, signal
from collections.abc import Callable
from typing import Any


def uninterrupted(work: Callable[..., object], *arguments: Any) -> None:
    """Ctrl-C takes effect when `work` has ended, or at once if it is pressed twice. A program's own handler stays."""
    if is_held := getsignal(SIGINT) is default_int_handler:
        try:
            signal(SIGINT, _note_press)
        except ValueError:  # this is not the main thread, the only one that is interrupted
            is_held = False
    try:
        work(*arguments)
    finally:
        if is_held and signal(SIGINT, default_int_handler) is not _note_press:
            raise KeyboardInterrupt


def _note_press(number: int, frame: Any) -> None:
    signal(SIGINT, default_int_handler)
