"""Loads kernels on first use, from the cache or newly compiled. A process that finds them all does not import Numba.

Every kernel is entered in one way: with a range, and the address of a block of words that lead to its arguments.
An array is the address of a word that refers to a NumPy array. A float is itself. An int is an address and a factor.
"""

from __future__ import annotations

import array
import ctypes
import functools
import os
import re
import struct
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from symrt.ops.cpu import cache
from symrt.ops.cpu.cache import Recipe
from symrt.ops.cpu.processor import target_machine
from symrt.storage.dtypes import FLOAT64, INT32, INT64, UINT8

_HERE = Path(__file__).parent
_SHARED_SOURCES = (
    "compiler.py",
    "layout.py",
    "raw.py",
    "records.py",
    "simd.py",
    "vector_math.py",
    "traced.py",
    "intrinsics.py",
    "numba_target.py",
)
_TRACING_SOURCES = ("generator.py", "layout.py", "processor.py", "simd.py", "traced.py", "vector_math.py")
_ARRAYS = {"Int32s": INT32, "Int64s": INT64, "Float64s": FLOAT64, "Bytes": UINT8}
_NUMBERS = {"int": "int", "bool": "bool", "float": "float", "Traced": "int"}
_NUMBA_BUILDER = "symrt.ops.cpu.compiler"

Nesting = tuple[int | None, ...]  # for each argument of a traced function, its length if it is a list

WORD = 8  # bytes
_one = array.array("q", [1])
ONE = _one.buffer_info()[0]  # the address for an int that is just its factor

_Function = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_int64] * 5)  # calling it releases the interpreter's lock


def held_over_forks() -> Any:
    """A lock that no thread holds when the process forks."""
    lock: Any = threading.RLock()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock._at_fork_reinit)
    return lock


# A child forked in mid-compilation would inherit LLVM's lock, held by a thread that it does not have.
_compiling = held_over_forks()


class Compiled:
    """One kernel. Reading `address` or `function` loads or compiles it.

    `kinds` has, for each argument, the dtype of an array or "int", "bool" or "float". A kernel that `is_ranged` also
    takes `start` and `stop`, and works on that part of a range.
    """

    symbol: str
    address: int
    function: Callable[[int, int, int, int, int], int]  # takes where to put a result and an error, then as above

    def __init__(self, recipe: Recipe, kinds: Sequence[Any], is_ranged: bool = True) -> None:
        self.recipe, self.name, self.kinds, self._is_ranged = recipe, recipe.name, kinds, is_ranged

    def __getattr__(self, name: str) -> Any:
        # Not cached properties, whose lock a forked child could inherit.
        if name == "symbol":
            self.symbol = cache.symbol_of(self.recipe)
        elif name in ("address", "function"):
            self.load()
        else:
            raise AttributeError(name)
        return getattr(self, name)

    @property
    def is_of_numba(self) -> bool:
        return self.recipe.builder == _NUMBA_BUILDER

    def is_at_hand(self) -> bool:
        return "address" in vars(self) or cache.has(self.symbol)

    def load(self, waits: bool = True) -> bool:
        """Whether it is loaded. Unless it `waits`, it is not while another process is compiling it."""
        with _compiling:
            if not (address := load(self.recipe, self.symbol, waits)):
                return False
        self.function, self.address = _Function(address), address
        return True

    def run(self, *arguments: Any) -> int:
        """Call it on this thread, with flat arrays and numbers. Other Python threads run meanwhile."""
        (start, stop), rest = (arguments[:2], arguments[2:]) if self._is_ranged else ((0, 0), arguments)
        words = array.array("q", bytes(WORD * (2 + 2 * len(rest))))
        first, at, spare = words.buffer_info()[0], 2, len(words)
        for kind, value in zip(self.kinds, rest, strict=True):
            if isinstance(kind, np.dtype):
                if value.dtype != kind or value.ndim != 1 or not value.flags.c_contiguous:
                    raise TypeError(f"{self.name} needs a flat {kind} array, not {value.dtype} of shape {value.shape}")
                spare -= 1
                words[at], words[spare] = first + WORD * spare, id(value)
            elif kind == "float":
                words[at] = float_word(value)
            else:
                words[at], words[at + 1] = ONE, int(value)
                at += 1
            at += 1
        if self.function(first, first + WORD, start, stop, first + 2 * WORD):
            raise RuntimeError(f"the kernel {self.name} raised an error")
        return words[0]


def float_word(value: float) -> int:
    return struct.unpack("q", struct.pack("d", value))[0]


@functools.cache
def kernel(
    template: str | Path, name: str, real: np.dtype | None = None, index: np.dtype | None = None, **constants: Any
) -> Compiled:
    """The function `name` of a template: a module in kernels/, or any file of Numba source.

    Its parameters are annotated with the types of compiler.py, where `Reals` and `Indices` stand for flat arrays of
    `real` and `index`. It returns an int or nothing. `constants` replace the template's module-level ones.

    A function of kernels/ whose ints are `Traced` is traced instead, without Numba. It takes a range and returns
    nothing, and `constants` are its keyword-only arguments, in lower case.
    """
    path = _HERE / "kernels" / f"{template}.py" if isinstance(template, str) else template
    found = re.search(rf"^def {name}\(([^)*]*)", _read(path), re.MULTILINE)
    assert found, f"{name} is not a kernel of this source"
    parameters = dict(re.findall(r"(\w+): (\w+)", found[1]))
    is_ranged = list(parameters)[:2] == ["start", "stop"]
    named = _ARRAYS | _NUMBERS | {"Reals": real, "Indices": index}
    kinds = tuple(named[kind] for kind in parameters.values())[2 * is_ranged :]
    if parameters.get("start") == "Traced":
        keywords = [(key.lower(), value) for key, value in constants.items()]
        return traced_kernel(f"kernels.{template}", name, kinds, (None,) * len(kinds), *keywords)
    settings = "".join(f"{key} = {value!r}\n" for key, value in constants.items())
    source = f"{_read(path)}\n\n{settings}"
    recipe = Recipe(name, _NUMBA_BUILDER, _SHARED_SOURCES, (source, name, kinds, is_ranged))
    return Compiled(recipe, kinds, is_ranged)


@functools.cache
def traced_kernel(module: str, name: str, kinds: tuple[Any, ...], nesting: Nesting, *settings: Any) -> Compiled:
    """The traced function `name` of a module in this package. `settings` are pairs of a keyword and its value."""
    sources = (*_TRACING_SOURCES, f"{module.replace('.', '/')}.py")
    return Compiled(Recipe(name, "symrt.ops.cpu.generator", sources, (module, name, kinds, nesting, settings)), kinds)


@functools.cache
def _read(path: Path) -> str:
    return path.read_text(encoding="utf-8")


@functools.cache
def _engine() -> Any:
    import llvmlite.binding as llvm

    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine())
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(engine))  # the pool's threads are in its code until the process ends
    return engine


def load(recipe: Recipe, symbol: str, waits: bool) -> int:
    """The address of a kernel's machine code, or 0."""
    import llvmlite.binding as llvm

    engine = _engine()
    if not engine.get_function_address(symbol) and (code := cache.machine_code(recipe, symbol, waits)):
        engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    return engine.get_function_address(symbol)
