"""Temporary changes to the process, for the length of a test."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterator, Mapping
from typing import Any

_STDERR = 2


@contextlib.contextmanager
def discard_stderr() -> Iterator[None]:
    """Drop whatever the process writes to standard error inside the block."""
    sys.stderr.flush()
    saved = os.dup(_STDERR)
    try:
        with open(os.devnull, "w") as sink, contextlib.redirect_stderr(sink):
            os.dup2(sink.fileno(), _STDERR)
            yield
    finally:
        os.dup2(saved, _STDERR)
        os.close(saved)


@contextlib.contextmanager
def environment(*args: Any) -> Iterator[None]:
    """Set environment variables inside the block. `args` are `name, value`, or a dict. None removes one."""
    values = dict(*args) if len(args) == 1 else dict([args])
    saved = {name: os.environ.get(name) for name in values}
    try:
        _set_variables(values)
        yield
    finally:
        _set_variables(saved)


def _set_variables(values: Mapping[str, str | None]) -> None:
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
