"""The readers' compiled code. All but `codes`, `forms` and `scanning` are templates for ops/cpu/jit.py."""

from __future__ import annotations

import functools
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from symrt.ops.cpu.jit import kernel

_HERE = Path(__file__).parent


@functools.cache
def compiled(
    template: str, name: str, real: np.dtype | None = None, index: np.dtype | None = None
) -> Callable[..., Any]:
    """The function `name` of a template. It runs without the interpreter lock."""
    # A kernel is cached by its own source, so what it imports must show there too.
    imported = zlib.crc32(b"".join((_HERE / name).read_bytes() for name in ("scanning.py", "codes.py", "forms.py")))
    return kernel(_HERE / f"{template}.py", name, real, index, IMPORTED_SOURCES=imported).run
