"""Compiles kernels on first use, and keeps their machine code in the user's cache folder.

A kernel's file is named by a hash of all that it depends on, and starts with a hash of its content. So an edit never
meets a stale binary, a damaged one is compiled again, and a process that finds every kernel does not import Numba.

Every kernel is entered in one way: with a range, and the address of a block of words that lead to its arguments.
An array is the address of a word that refers to a NumPy array. A float is itself. An int is an address and a factor.
"""

from __future__ import annotations

import array
import contextlib
import ctypes
import functools
import hashlib
import importlib
import os
import re
import struct
import sys
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from symrt.ops.cpu.processor import processor
from symrt.storage.atomic import atomic_write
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
_ARRAYS = {"Int32s": INT32, "Int64s": INT64, "Float64s": FLOAT64, "Bytes": UINT8}
_HASH_BYTES = 32

WORD = 8  # bytes
_one = array.array("q", [1])
ONE = _one.buffer_info()[0]  # the address for an int that is just its factor

_Function = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_int64] * 5)  # calling it releases the interpreter's lock
_compiling = threading.RLock()
if hasattr(os, "register_at_fork"):
    # A child forked in mid-compilation would inherit LLVM's lock, held by a thread that it does not have.
    os.register_at_fork(
        before=_compiling.acquire,
        after_in_parent=_compiling.release,
        after_in_child=_compiling._at_fork_reinit,  # type: ignore[attr-defined]
    )


class Recipe(NamedTuple):
    """How any process makes a kernel's machine code: by `build(symbol, machine, *arguments)` of the module `builder`.

    That returns an object file that defines `int32 symbol(int64 *result, void *unused, start, stop, block)`, which
    returns 0. The `repr` of the arguments names the cached file, so it must say all about them, alike in every process.
    """

    name: str
    builder: str  # it is imported only to compile
    sources: tuple[str, ...]  # the files that decide the code, from this folder
    arguments: tuple[Any, ...]


class Compiled:
    """One kernel. Reading `address` or `function` loads or compiles it.

    `kinds` has, for each argument, the dtype of an array or "int", "bool" or "float". A kernel that `is_ranged` also
    takes `start` and `stop`, and works on that part of a range.
    """

    address: int
    function: Callable[[int, int, int, int, int], int]  # takes where to put a result and an error, then as above

    def __init__(self, recipe: Recipe, kinds: Sequence[Any], is_ranged: bool = True) -> None:
        self.recipe, self.name, self.kinds, self._is_ranged = recipe, recipe.name, kinds, is_ranged

    def __getattr__(self, name: str) -> Any:
        # Not a cached_property, whose lock a forked child could inherit.
        if name not in ("address", "function"):
            raise AttributeError(name)
        with _compiling:
            address = load(self.recipe)
        self.address, self.function = address, _Function(address)
        return getattr(self, name)

    def is_at_hand(self) -> bool:
        return "address" in vars(self) or _path(self.recipe).exists()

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
    """
    path = _HERE / "kernels" / f"{template}.py" if isinstance(template, str) else template
    settings = "".join(f"{key} = {value!r}\n" for key, value in constants.items())
    source = f"{_read(path)}\n\n{settings}"
    found = re.search(rf"^def {name}\(([^)]*)\)", source, re.MULTILINE)
    assert found, f"{name} is not a kernel of this source"
    parameters = dict(re.findall(r"(\w+): (\w+)", found[1]))
    is_ranged = list(parameters)[:2] == ["start", "stop"]
    named = _ARRAYS | {"Reals": real, "Indices": index, "int": "int", "bool": "bool", "float": "float"}
    kinds = tuple(named[kind] for kind in parameters.values())[2 * is_ranged :]
    recipe = Recipe(name, "symrt.ops.cpu.compiler", _SHARED_SOURCES, (source, name, kinds, is_ranged))
    return Compiled(recipe, kinds, is_ranged)


@functools.cache
def _read(path: Path) -> str:
    return path.read_text(encoding="utf-8")


def _machine() -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    (name, features), target = processor(), llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(name, features, opt=3, codemodel="jitdefault", jit=True)


@functools.cache
def _engine() -> Any:
    import llvmlite.binding as llvm

    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine())
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(engine))  # the pool's threads are in its code until the process ends
    return engine


@functools.cache
def _environment(sources: tuple[str, ...]) -> str:
    import llvmlite

    return repr([llvmlite.__version__, sys.platform, object.__basicsize__, processor()]) + "".join(
        _read(_HERE / name) for name in sources
    )


def cache_folder() -> Path:
    """$SYMRT_CACHE_DIR, or symrt/ in the user's cache folder."""
    base = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(os.environ.get("SYMRT_CACHE_DIR") or Path(base, "symrt")).absolute()


def _path(recipe: Recipe) -> Path:
    digest = hashlib.sha256(f"{_environment(recipe.sources)}{recipe.arguments!r}".encode()).hexdigest()
    return cache_folder() / f"{recipe.name}_{digest[:24]}.kernel"


def load(recipe: Recipe) -> int:
    """The address of a kernel's machine code."""
    import llvmlite.binding as llvm

    path, engine = _path(recipe), _engine()
    if not engine.get_function_address(symbol := path.stem):
        if (code := _cached(path)) is None:
            code = importlib.import_module(recipe.builder).build(symbol, _machine(), *recipe.arguments)
            with contextlib.suppress(OSError):  # without a cache, every process compiles
                _publish(path, _seal(symbol, code) + code)
        engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    return engine.get_function_address(symbol)


def _seal(symbol: str, code: bytes) -> bytes:
    return hashlib.sha256(symbol.encode() + code).digest()


def _cached(path: Path) -> bytes | None:
    try:
        content = path.read_bytes()
    except OSError:
        return None
    return content[_HASH_BYTES:] if content[:_HASH_BYTES] == _seal(path.stem, content[_HASH_BYTES:]) else None


def _publish(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    with atomic_write(path) as stream:
        os.chmod(stream.name, 0o600)  # whoever can write to it can run code in this process
        stream.write(content)
