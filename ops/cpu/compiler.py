"""What kernel source is annotated with, and how it becomes machine code. Importing this imports Numba."""

from __future__ import annotations

import contextlib
import ctypes
import logging
import sys
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import llvmlite.binding as llvm
import numba
from numba.extending import register_jitable

# Flat, contiguous arrays. The element types of the first two are chosen for each specialisation.
Reals: TypeAlias = Any
Indices: TypeAlias = Any
Int32s: TypeAlias = Any
Int64s: TypeAlias = Any
Float64s: TypeAlias = Any
Bytes: TypeAlias = Any

# Kernels allocate nothing, so they need no reference counts, which Numba would otherwise update inside inner loops.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract"}, "_nrt": False}


def helper(function: Callable[..., Any]) -> Callable[..., Any]:
    """Marks a function that kernels call. It is inlined."""
    return register_jitable(forceinline=True, **_OPTIONS)(function)


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """Numba logs every step of its work, which would flood a program's DEBUG log. A level set for it is kept."""
    logger = logging.getLogger("numba")
    level = logger.level
    logger.setLevel(level or logging.WARNING)
    try:
        yield
    finally:
        logger.setLevel(level)


def object_code(entry: Callable[[int, int, int], int], name: str, machine: Any) -> bytes:
    """An object file that defines `name`, and needs nothing of Numba's when it runs.

    It follows Numba's convention: `int name(int64 *result, void **error, int64, int64, int64)`.
    """
    signature = (numba.int64,) * 3
    with _quiet():
        compiled = numba.njit(numba.int64(*signature), no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)(
            entry
        )
    module = llvm.parse_assembly(compiled.inspect_llvm(signature))
    module.get_function(compiled.overloads[signature].fndesc.mangled_name).name = name
    c_library = ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None)
    for function in module.functions:
        if not function.is_declaration:
            function.linkage = "external" if function.name == name else "internal"
        elif not (function.name.startswith("llvm.") or hasattr(c_library, function.name)):
            raise TypeError(f"{name} calls {function.name}, which only a process that has imported Numba has")
    return machine.emit_object(module)
