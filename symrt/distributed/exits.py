"""How this process's program ended, which Python does not tell the functions that it runs at exit."""

from __future__ import annotations

import builtins
import dis
import enum
import functools
import inspect
import sys
import threading
from collections.abc import Callable
from typing import Any


class Ending(enum.Enum):
    SUCCESS = enum.auto()
    FAILURE = enum.auto()
    UNKNOWN = enum.auto()  # by a SystemExit that did not come from one of the watched functions


class ExitWatch:
    """Wraps `sys.exit`, `exit` and `quit`, to see the status that they are given."""

    def __init__(self) -> None:
        self._program = inspect.stack(0)[-1].frame
        self._latest = Ending.UNKNOWN
        for owner, name in ((sys, "exit"), (builtins, "exit"), (builtins, "quit")):
            if hasattr(owner, name):
                setattr(owner, name, self._watched(getattr(owner, name)))

    def _watched(self, leave: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(leave)
        def watched(*arguments: Any, **named: Any) -> Any:
            try:
                return leave(*arguments, **named)
            except SystemExit as request:
                if threading.current_thread() is threading.main_thread():  # in another, it ends only that thread
                    is_success = request.code is None or (isinstance(request.code, int) and request.code == 0)
                    self._latest = Ending.SUCCESS if is_success else Ending.FAILURE
                raise

        return watched

    def ending(self) -> Ending:
        """To be asked at exit. A program that ran to its last line has succeeded, whatever exits it caught."""
        last_instruction = dis.opname[self._program.f_code.co_code[self._program.f_lasti]]
        return Ending.SUCCESS if last_instruction.startswith("RETURN") else self._latest


@functools.cache
def watch_exits() -> ExitWatch:
    """The process's one watch, which the first call starts."""
    return ExitWatch()
