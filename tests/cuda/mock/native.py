"""The mock's C++ half, built on first use, and the folder that keeps whatever is compiled."""

import ctypes
import functools
import hashlib
import os
import subprocess
from pathlib import Path

HERE = Path(__file__).parent
COMPILE = ["g++", "-std=c++20", "-O2", "-shared", "-fPIC", "-frounding-math", "-fno-strict-aliasing"]


def cache_folder():
    folder = Path(os.environ.get("SYMRT_MOCK_CACHE") or Path.home() / ".cache" / "symrt-mock-gpu")
    folder.mkdir(parents=True, exist_ok=True)
    return folder


@functools.cache
def library():
    sources = sorted(HERE.glob("*.cpp"))
    text = "".join([*COMPILE, *(path.read_text() for path in [*sources, *sorted(HERE.glob("*.h"))])])
    path = cache_folder() / f"{hashlib.sha256(text.encode()).hexdigest()[:24]}.so"
    if not path.exists():
        partial = path.with_suffix(f".{os.getpid()}")
        subprocess.run([*COMPILE, *sources, "-o", partial], check=True)
        partial.replace(path)
    loaded = ctypes.PyDLL(str(path))
    loaded.run_kernel.restype = ctypes.c_char_p
    loaded.make_hook.restype = ctypes.c_void_p
    loaded.make_hook.argtypes = ctypes.py_object, ctypes.c_char_p, ctypes.c_bool, ctypes.c_long
    return loaded
