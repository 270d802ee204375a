"""The folder that keeps kernels' machine code, and the claims by which processes share the work of making it.

A kernel's file is named by a hash of all that it depends on, and starts with a hash of its content. So an edit never
meets a stale binary, and a damaged one is compiled again.

Whoever compiles a kernel locks an empty file meanwhile, which is a *claim*. The system ends a claim with its process,
so a crash blocks nobody.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import importlib
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from symrt.ops.cpu.processor import processor, target_machine
from symrt.storage.atomic import atomic_write, remove_files

if CAN_CLAIM := sys.platform != "win32":
    import fcntl

_HERE = Path(__file__).parent
_HASH_BYTES = 32
_PATIENCE = 10  # seconds to wait for a claim, whose process may have been stopped

failed_writes: list[str] = []  # why kernels that this process compiled were not kept


class Recipe(NamedTuple):
    """How any process makes a kernel's machine code: by `build(symbol, machine, *arguments)` of the module `builder`.

    That returns an object file that defines `int32 symbol(int64 *result, void *unused, start, stop, block)`, which
    returns 0. The `repr` of the arguments names the cached file, so it must say all about them, alike in every process.
    """

    name: str
    builder: str  # it is imported only to compile
    sources: tuple[str, ...]  # the files that decide the code, from this folder
    arguments: tuple[Any, ...]


def cache_folder() -> Path:
    """$SYMRT_CACHE_DIR, or symrt/ in the user's cache folder."""
    base = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(os.environ.get("SYMRT_CACHE_DIR") or Path(base, "symrt")).absolute()


@functools.cache
def _environment(sources: tuple[str, ...]) -> str:
    import llvmlite

    digest = hashlib.sha256(repr([llvmlite.__version__, sys.platform, object.__basicsize__, processor()]).encode())
    for name in sources:
        digest.update((_HERE / name).read_bytes())
    return digest.hexdigest()


def symbol_of(recipe: Recipe) -> str:
    """The name of the kernel's function and of its file."""
    digest = hashlib.sha256(f"{_environment(recipe.sources)}{recipe.arguments!r}".encode()).hexdigest()
    return f"{recipe.name}_{digest[:24]}"


def _path(symbol: str) -> Path:
    return cache_folder() / f"{symbol}.kernel"


def has(symbol: str) -> bool:
    return os.access(_path(symbol), os.R_OK)


def read(symbol: str) -> bytes | None:
    try:
        content = _path(symbol).read_bytes()
    except OSError:
        return None
    return content[_HASH_BYTES:] if content[:_HASH_BYTES] == _seal(symbol, content[_HASH_BYTES:]) else None


def write(symbol: str, code: bytes) -> None:
    """The folder must exist."""
    with atomic_write(_path(symbol), is_durable=False) as stream:  # the seal shows any damage
        # Whoever can write to it can run code in this process. An image is often built and run by different users.
        os.chmod(stream.name, 0o644)
        stream.write(_seal(symbol, code) + code)


def make_folder() -> None:
    cache_folder().mkdir(parents=True, exist_ok=True, mode=0o755)


def _seal(symbol: str, code: bytes) -> bytes:
    return hashlib.sha256(symbol.encode() + code).digest()


_machine = functools.cache(
    target_machine
)  # a new one sets up its tables again, which adds a millisecond to each kernel


def build(recipe: Recipe, symbol: str) -> bytes:
    return importlib.import_module(recipe.builder).build(symbol, _machine(), *recipe.arguments)


def machine_code(recipe: Recipe, symbol: str, waits: bool = True) -> bytes | None:
    """From the cache, or newly compiled. Unless it `waits`, it is None while another process is compiling it."""
    deadline = time.monotonic() + _PATIENCE
    while (code := read(symbol)) is None:
        with claim(symbol) as is_mine:
            if is_mine or time.monotonic() > deadline:
                return read(symbol) or _compile(recipe, symbol)
        if not waits:
            break
        time.sleep(0.005)
    return code


def _compile(recipe: Recipe, symbol: str) -> bytes:
    code = build(recipe, symbol)
    try:
        make_folder()
        write(symbol, code)
    except OSError as error:  # without a cache, every process compiles
        failed_writes.append(str(error))
    return code


def try_to_lock(stream: BinaryIO) -> bool:
    """The lock lasts until every process that has this open file has closed it."""
    try:
        fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@contextlib.contextmanager
def claim(symbol: str) -> Iterator[bool]:
    """Whether this process may compile that kernel. Where there can be no claims, every process may."""
    path, is_mine = cache_folder() / f".{symbol}.claim", True
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            if CAN_CLAIM and (is_mine := try_to_lock(stack.enter_context(open(path, "ab")))):
                stack.callback(remove_files, [str(path)])
        yield is_mine
