"""Two GPUs for the real CuPy, on a machine that has none. ../README.md says what is real and what is checked."""

import functools
import importlib
import os
import sys

from tests.cuda.mock import driver, machine
from tests.cuda.mock.machine import KernelFault
from tests.cuda.mock.native import cache_folder

__all__ = ["KernelFault", "counted", "install", "launched"]


@functools.cache
def install():
    """From now on, CuPy finds two GPUs. Call it before CuPy is imported."""
    if "cupy" in sys.modules:
        raise RuntimeError("the mock driver must be installed before CuPy is imported")
    os.environ["CUPY_CACHE_DIR"] = str(cache_folder() / "ptx")
    os.environ["CUPY_COMPILE_WITH_PTX"] = "1"
    os.environ["CUPY_NVRTC_USE_PCH"] = "1"  # parsing CuPy's headers again would be half the time to compile
    os.environ["CUPY_ACCELERATORS"] = ""  # CUB comes as machine code, so CuPy's own sums and scans run instead
    driver.install()
    for name in ("libraries", "cublas", "strictness"):  # these import CuPy
        importlib.import_module(f"{__name__}.{name}").install()


def _growth(counter, action):
    before = counter.copy()
    action()
    return counter - before


def counted(action):
    """The calls to the driver that `action()` makes, as a Counter of the kinds that ../README.md lists."""
    return _growth(machine.calls, action)


def launched(action):
    """The kernels that `action()` launches, as a Counter of their names."""
    return _growth(machine.launched, action)
