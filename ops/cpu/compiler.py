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
import numpy as np
from numba import config
from numba.extending import register_jitable

from symrt.ops.cpu import intrinsics, raw
from symrt.ops.cpu.numba_target import lowered

# Flat, contiguous arrays. The element types of the first two are chosen for each specialisation.
Reals: TypeAlias = Any
Indices: TypeAlias = Any
Int32s: TypeAlias = Any
Int64s: TypeAlias = Any
Float64s: TypeAlias = Any
Bytes: TypeAlias = Any

_OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract"}}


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
    with _undisturbed():
        module, lowered_name = lowered(entry, numba.int64(numba.int64, numba.int64, numba.int64), **_OPTIONS)
    module.get_function(lowered_name).name = name
    for function in module.functions:
        if not function.is_declaration:
            function.linkage = "external" if function.name == name else "internal"
    for variable in module.global_variables:
        if not variable.is_declaration:
            variable.linkage = "internal"
    _optimise(module, machine)
    c_library = ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None)
    for function in module.functions:
        if function.is_declaration and not (function.name.startswith("llvm.") or hasattr(c_library, function.name)):
            raise TypeError(f"{name} calls {function.name}, which only a process that has imported Numba has")
    return machine.emit_object(module)


def _optimise(module: Any, machine: Any) -> None:
    """First inline, and tidy Numba's loops. Without that, MurmurHash3's kernel takes 1.4 times as long."""
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=0))
    passes = builder.getModulePassManager()
    for name in ("sroa", "simplify_cfg", "loop_rotate", "instruction_combine", "jump_threading"):
        if add := getattr(passes, f"add_{name}_pass", None):  # llvmlite 0.44 lacks the first
            add()
    passes.run(module, builder)
    tuning = llvm.create_pipeline_tuning_options(speed_level=3)
    tuning.loop_vectorization, tuning.slp_vectorization = True, False
    builder = llvm.create_pass_builder(machine, tuning)
    builder.getModulePassManager().run(module, builder)


@contextlib.contextmanager
def _without_debugging_aids() -> Iterator[None]:
    """They are for the program's own functions. A kernel is cached for every program, and runs only as machine code."""
    config.reload_config()  # or the compiler would, if the environment has changed
    chosen = config.DISABLE_JIT, config.BOUNDSCHECK, config.DEBUGINFO_DEFAULT
    config.DISABLE_JIT, config.BOUNDSCHECK, config.DEBUGINFO_DEFAULT = 0, None, 0
    try:
        yield
    finally:
        config.DISABLE_JIT, config.BOUNDSCHECK, config.DEBUGINFO_DEFAULT = chosen


def _loads(kinds: Sequence[Any]) -> Iterator[str]:
    """The code that finds each argument in the block."""
    at = 0
    for kind in kinds:
        word = f"_raw.peek(_block + {at})"
        if isinstance(kind, np.dtype):
            yield f"_raw.array_at({word}, _numba.{kind.name})"
        elif kind == "float":
            yield f"_raw.peek_float(_block + {at})"
        else:
            at += 8
            yield f"_raw.peek({word}) * _raw.peek(_block + {at})" + " != 0" * (kind == "bool")
        at += 8


def build(symbol: str, machine: Any, source: str, name: str, kinds: Sequence[Any], is_ranged: bool) -> bytes:
    """See `jit.Recipe`."""
    arguments = ["_start", "_stop"] * is_ranged + list(_loads(kinds))
    with _without_debugging_aids():
        return object_code(entry_point(source, name, arguments), symbol, machine)
