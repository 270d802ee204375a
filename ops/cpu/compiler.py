"""What kernel source is annotated with, and how it becomes machine code. Importing this imports Numba."""

from __future__ import annotations

import ast
import contextlib
import ctypes
import gc
import logging
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import llvmlite.binding as llvm
import numba
from numba.extending import register_jitable

from symrt.ops.cpu import intrinsics, raw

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


def entry_point(source: str, name: str, arguments: Sequence[str]) -> Callable[[int, int, int], int]:
    """The function `name` of a module's source, changed to take a range and a block, and always to return an int.

    `arguments` are the expressions for its own parameters. Editing it compiles far faster than calling it would.
    """
    module = ast.parse(source)
    (function,) = (node for node in module.body if isinstance(node, ast.FunctionDef) and node.name == name)
    loads = "\n".join(f"{parameter.arg} = {value}" for parameter, value in zip(function.args.args, arguments))
    function.args.args = [ast.arg(parameter) for parameter in ("_start", "_stop", "_block")]
    function.body = [*ast.parse(loads).body, *function.body, ast.Return()]
    for node in ast.walk(function):
        if isinstance(node, ast.Return):
            node.value = node.value or ast.Constant(0)
    namespace: dict[str, Any] = {"__name__": "symrt_kernel", "_raw": raw, "_numba": numba}
    exec(compile(ast.fix_missing_locations(module), f"<{name}>", "exec", dont_inherit=True), namespace)
    intrinsics.teach_numba()
    return namespace[name]


@contextlib.contextmanager
def _undisturbed() -> Iterator[None]:
    """Numba logs every step, which would flood a program's DEBUG log, and its many objects keep the collector busy."""
    logger = logging.getLogger("numba")
    level, collects = logger.level, gc.isenabled()
    logger.setLevel(level or logging.WARNING)  # a level that the program chose for it is kept
    gc.disable()
    try:
        yield
    finally:
        logger.setLevel(level)
        if collects:
            gc.enable()


def object_code(entry: Callable[[int, int, int], int], name: str, machine: Any) -> bytes:
    """An object file that defines `name`, and needs nothing of Numba's when it runs.

    It follows Numba's convention: `int name(int64 *result, void **error, int64, int64, int64)`.
    """
    signature = (numba.int64,) * 3
    with _undisturbed():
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
