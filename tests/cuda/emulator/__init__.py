"""Runs unchanged CUDA C on the CPU, checking arguments, bounds, alignment, races and barriers."""

import ctypes
import functools
import hashlib
import os
import subprocess
import tempfile
import threading
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent
COMPILE = ["g++", "-std=c++17", "-shared", "-fPIC", "-pipe", "-U_FORTIFY_SOURCE", "-fcf-protection=none", f"-I{HERE}"]
# With -nostdlib the sanitizers' own libraries stay out, and .bss holds nothing but the kernel's shared memory.
INSTRUMENT = [
    *("-O1", "-nostdlib", "-fno-exceptions", "-fno-gnu-unique", "-fno-strict-aliasing", "-fno-math-errno", "-fwrapv"),
    *("-fsanitize=thread,bounds", "--param=tsan-instrument-func-entry-exit=0", "-Wl,-Bsymbolic", "-include", "cuda.h"),
]
_one_launch_at_a_time = threading.Lock()


class KernelFault(AssertionError):
    """A launch or a kernel did something that a GPU would not report, or not reliably."""


class _Parameter(ctypes.Structure):
    _fields_ = (("kind", ctypes.c_int), ("size", ctypes.c_int), ("is_pointer", ctypes.c_int))

    def __str__(self):
        name = f"{self.size}-byte structure" if chr(self.kind) == "V" else np.dtype(f"{chr(self.kind)}{self.size}").name
        return f"device array of {name}" if self.is_pointer else name

    def holds(self, dtype):
        return (dtype.kind, dtype.itemsize) == (chr(self.kind), self.size)


class DeviceMemory:
    """Marks a NumPy array as memory on the device, to be passed by address."""

    def __init__(self, array):
        self.array = array


def cache_folder():
    root = os.environ.get("SYMRT_EMULATOR_CACHE") or Path(tempfile.gettempdir()) / f"symrt-emulator-{os.getuid()}"
    Path(root).mkdir(mode=0o700, parents=True, exist_ok=True)
    return Path(root)


@functools.cache
def _emulator_text():
    return "".join(path.read_text() for path in sorted([*HERE.glob("*.h"), *HERE.glob("*.cpp")]))


def _build(source, options):
    """Compile a shared library, unless one with the same content is cached."""
    key = hashlib.sha256(repr((source, options, _emulator_text())).encode()).hexdigest()[:24]
    library = cache_folder() / f"{key}.so"
    if not library.exists():
        partial = library.with_suffix(f".{os.getpid()}.{threading.get_ident()}")
        command = [*COMPILE, "-xc++", "-", "-xnone", *options, "-o", partial]
        result = subprocess.run(command, input=source, capture_output=True, text=True)
        if result.returncode:
            raise KernelFault(f"g++ refused the kernel:\n{result.stderr}")
        partial.replace(library)
    return str(library)


@functools.cache
def _runtime():
    path = _build('#include "runtime.cpp"', ["-O2", "-fno-exceptions", "-Wl,--no-as-needed", "-lm"])
    library = ctypes.CDLL(path)
    library.launch.restype = ctypes.c_char_p
    return path, library


def _regions(arrays):
    """The stretches of memory that these arrays cover, merged where they overlap, as the runtime's Region records."""
    merged = []
    for begin, size, itemsize in sorted((a.ctypes.data, a.nbytes, a.itemsize) for a in arrays if a.size):
        shift = itemsize.bit_length() - 1
        if merged and begin < merged[-1][1]:
            merged[-1][1:3] = max(merged[-1][1], begin + size), min(merged[-1][2], shift)
        else:
            merged.append([begin, begin + size, shift, False, 0])
    return merged


class Kernel:
    """One instantiation of a kernel, such as `gather<float>`, compiled for the CPU."""

    def __init__(self, source, name):
        self.name = name
        library = ctypes.CDLL(_build(f"{source}\nEXPORT_KERNEL({name})", [*INSTRUMENT, _runtime()[0], "-lgcc"]))
        library.kernel_parameters.restype = ctypes.POINTER(_Parameter)
        library.shared_begin.restype = library.shared_end.restype = ctypes.c_size_t
        self._thread = library.kernel_thread
        self._shared = [library.shared_begin(), library.shared_end(), 0, True, 0]
        listed, self._parameters = library.kernel_parameters(), []
        while listed[len(self._parameters)].kind:
            self._parameters.append(listed[len(self._parameters)])

    def __call__(self, grid, block, arguments):
        """Launch. An argument is DeviceMemory, None for a null pointer, or a value that is passed as CuPy would."""
        if len(grid) != 1 or len(block) != 1 or not 0 < grid[0] < 2**31 or block[0] not in range(32, 1025, 32):
            raise KernelFault(f"{self.name}: grid {grid} and block {block} are not a non-empty line of whole warps")
        if len(arguments) != len(self._parameters):
            raise KernelFault(f"{self.name} takes {len(self._parameters)} arguments, but got {len(arguments)}")
        values = [self._pack(position, argument) for position, argument in enumerate(arguments)]
        if sum(value.nbytes for value in values) > 4096:
            raise KernelFault(f"{self.name}: the arguments pass the 4 KiB that every driver allows")
        addresses = (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values))
        arrays = [argument.array for argument in arguments if isinstance(argument, DeviceMemory)]
        regions = np.array([*_regions(arrays), self._shared], np.int64)
        with _one_launch_at_a_time:
            failure = _runtime()[1].launch(self._thread, addresses, grid[0], block[0], regions.ctypes, len(regions))
        if failure:
            raise KernelFault(f"{self.name}: {failure.decode()}")

    def _pack(self, position, argument):
        """Return the bytes that the kernel receives, after checking them against its parameter."""
        parameter = self._parameters[position]
        if argument is None:
            value, given, fits = np.zeros(1, np.uintp), "a null pointer", parameter.is_pointer
        elif isinstance(argument, DeviceMemory):
            array = argument.array  # in CuPy, an empty one may be a null pointer
            value, given = (
                np.array(array.ctypes.data if array.size else 0, np.uintp),
                f"a device array of {array.dtype}",
            )
            fits = parameter.is_pointer and parameter.holds(array.dtype)
            if not array.flags.c_contiguous:
                given, fits = "a strided view", False
        else:
            value = np.asarray(argument)  # a Python int becomes int64 and a float becomes float64, as in CuPy
            given = f"a host array of {value.dtype}" if isinstance(argument, np.ndarray) else value.dtype.name
            fits = not parameter.is_pointer and value.size == 1 and parameter.holds(value.dtype)
        if not fits:
            raise KernelFault(f"{self.name}: argument {position} must be {parameter}, but is {given}")
        return value
