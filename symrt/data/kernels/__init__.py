"""The readers' compiled code. All but `codes`, `forms`, `references` and `scanning` are templates for jit.py."""

from __future__ import annotations

import functools
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from symrt.ops.cpu.jit import Compiled, kernel
from symrt.ops.cpu.waiting import Awaited

_HERE = Path(__file__).parent
_FOR_AN_ELEMENT = 6e-7  # seconds that a reference takes for each element of its arguments, roughly


def reader_kernel(template: str, name: str, real: np.dtype | None = None, index: np.dtype | None = None) -> Compiled:
    # A kernel is cached by its own source, so what it imports must show there too.
    imported = zlib.crc32(b"".join((_HERE / name).read_bytes() for name in ("scanning.py", "codes.py", "forms.py")))
    return kernel(_HERE / f"{template}.py", name, real, index, IMPORTED_SOURCES=imported)


@functools.cache
def compiled(
    template: str, name: str, real: np.dtype | None = None, index: np.dtype | None = None
) -> Callable[..., Any]:
    """The function `name` of a template, which runs without the interpreter lock, or for now its reference."""
    if (found := reader_kernel(template, name, real, index)).is_at_hand():
        return found.run
    from symrt.data.kernels.references import REFERENCES

    if (reference := REFERENCES.get(name)) is None:
        return found.run
    awaited = Awaited([found], is_exact=True)

    def run(*arguments: Any) -> Any:
        seconds = _FOR_AN_ELEMENT * sum(one.size for one in arguments if isinstance(one, np.ndarray))
        return (found.run if awaited.are_due(seconds) else reference)(*arguments)

    return run
