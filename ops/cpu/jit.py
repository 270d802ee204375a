"""Compiles kernels on first use, and keeps them in the user's cache folder.

Each specialisation becomes a real file with one signature, named by a hash of all that it depends on. So an edit never
meets a stale binary, the installation may be read-only, and processes that start together write the same bytes.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import re
import sys
import tempfile
import threading
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

_HERE = Path(__file__).parent
_SHARED_SOURCES = ("compiler.py", "sharing.py", "simd.py", "vector_type.py")

# The entry point of a range kernel, which takes chunks of the range until none is left.
_SHARED = """
import numba
from symrt.ops.cpu.sharing import next_chunk

body = numba.njit(inline="always")({name})

def shared(announced: Int64s, counters: Int64s, job: int, total: int, chunk: int, {parameters}):
    done = 0
    while True:
        number = next_chunk(announced, counters, job, (total + chunk - 1) // chunk, done)
        if number < 0:
            return
        body(number * chunk, min(number * chunk + chunk, total), {arguments})
        done += 1

"""

_compiling = threading.RLock()
if sys.platform != "win32":
    # A child forked in mid-compilation would inherit Numba's lock, held by a thread that it does not have.
    os.register_at_fork(
        before=_compiling.acquire,
        after_in_parent=_compiling.release,
        after_in_child=_compiling._at_fork_reinit,  # type: ignore[attr-defined]
    )


class Compiled:
    """One kernel. Reading `run` imports Numba and loads or compiles it.

    One whose first parameters are `start` and `stop` is a range kernel, to be called through `threads.run_range`.
    """

    def __init__(self, source: str, name: str, real: np.dtype | None, index: np.dtype | None) -> None:
        self.source, self.name = source, name
        self.types = [None if dtype is None else dtype.name for dtype in (real, index)]

    def __getattr__(self, name: str) -> Callable[..., Any]:
        # Not a cached_property, whose lock a forked child could inherit.
        if name != "run":
            raise AttributeError(name)
        entry, text = self.name, f"{self.source}\n\nfrom symrt.ops.cpu.compiler import compile_kernel\n\n"
        if found := re.search(rf"^def {self.name}\(\s*start: int,\s*stop: int,([^)]*)\)", self.source, re.MULTILINE):
            parameters = " ".join(found[1].split())
            entry = "shared"
            text += _SHARED.format(name=self.name, parameters=parameters, arguments=re.sub(r": \w+", "", parameters))
        text += f"KERNEL = compile_kernel({entry}, *{self.types}, cached='__file__' in globals())\n"
        with _compiling:
            digest = hashlib.sha256((_environment() + text).encode()).hexdigest()[:24]
            self.run = _load(f"symrt_{self.name}_{digest}", text).KERNEL
        return self.run


@functools.cache
def kernel(
    template: str | Path, name: str, real: np.dtype | None = None, index: np.dtype | None = None, **constants: Any
) -> Compiled:
    """The function `name` of a template: a module in kernels/, or any file of Numba source.

    Its parameters are annotated with the types of compiler.py, where `Reals` and `Indices` stand for flat arrays of
    `real` and `index`. `constants` replace the template's module-level ones.
    """
    return generated(template_source(template, **constants), name, real, index)


@functools.cache
def generated(source: str, name: str, real: np.dtype | None = None, index: np.dtype | None = None) -> Compiled:
    """The function `name` of generated source."""
    return Compiled(source, name, real, index)


def template_source(template: str | Path, **constants: Any) -> str:
    path = _HERE / "kernels" / f"{template}.py" if isinstance(template, str) else template
    return _read(path) + "\n\n" + "".join(f"{name} = {value!r}\n" for name, value in constants.items())


@functools.cache
def _read(path: Path) -> str:
    return path.read_text(encoding="utf-8")


@functools.cache
def _environment() -> str:
    import llvmlite.binding as llvm
    import numba

    processor = llvm.get_host_cpu_name() + llvm.get_host_cpu_features().flatten()
    settings = [sys.version, numba.__version__, processor, numba.config.CPU_NAME, numba.config.BOUNDSCHECK]
    return repr(settings) + "".join(_read(_HERE / name) for name in _SHARED_SOURCES)


@functools.cache
def has_avx512() -> bool:
    import llvmlite.binding as llvm

    return bool(llvm.get_host_cpu_features().get("avx512f"))


def cache_folder() -> Path:
    """$SYMRT_CACHE_DIR, or symrt/ in the user's cache folder."""
    base = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(os.environ.get("SYMRT_CACHE_DIR") or Path(base, "symrt")).absolute()


def _load(module_name: str, text: str) -> Any:
    if hasattr(sys.modules.get(module_name), "KERNEL"):
        return sys.modules[module_name]
    path = cache_folder() / f"{module_name}.py"
    try:
        if not (path.exists() and path.read_bytes() == text.encode()):
            _publish(path, text)
        return _execute(module_name, text, path)
    except Exception:
        # The cache cannot be written, or is damaged. An error in the kernel itself will simply happen again.
        with contextlib.suppress(OSError):
            for binary in path.parent.glob(f"__pycache__/{module_name}.*"):
                binary.unlink()
    return _execute(module_name, text, None)


def _execute(module_name: str, text: str, path: Path | None) -> Any:
    module = sys.modules[module_name] = types.ModuleType(module_name)
    if path:
        module.__file__ = str(path)
    exec(compile(text, path or f"<{module_name}>", "exec", dont_inherit=True), vars(module))
    return module


def _publish(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    descriptor, draft = tempfile.mkstemp(dir=path.parent, suffix=".tmp")
    with os.fdopen(descriptor, "wb") as file:
        file.write(text.encode())
    # Numba dates its binaries by the source's time, which must not depend on which process won the race.
    os.utime(draft, (1e9, 1e9))
    os.replace(draft, path)
