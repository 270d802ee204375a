"""Running a kernel's PTX, and the checks that a kernel from a `RawModule` gets besides."""

import ctypes
import functools
import math
import re
import threading

import numpy as np

from tests.cuda.mock import memory, ptx
from tests.cuda.mock.machine import KernelFault, Status
from tests.cuda.mock.native import library

MOST_PARAMETER_BYTES = 4096  # what every driver allows
MOST_SHARED_BYTES = 48 * 1024
# How the demangler spells each dtype.
C_NAMES = {
    "bool": "bool",
    "signed char": "int8",
    "unsigned char": "uint8",
    "short": "int16",
    "unsigned short": "uint16",
    "int": "int32",
    "unsigned int": "uint32",
    "long long": "int64",
    "unsigned long long": "uint64",
    "__half": "float16",
    "float": "float32",
    "double": "float64",
}


class _Given(threading.local):
    arguments = None  # of the raw kernel that this thread is launching, which the driver sees only as bytes


given = _Given()


def _demangle(symbol):
    demangle = library()["__cxa_demangle"]
    demangle.restype = ctypes.c_char_p
    return (demangle(symbol.encode(), None, None, None) or b"").decode()


class Kernel:
    def __init__(self, source, symbol):
        self._source, self._symbol, self._signature = source, symbol, _demangle(symbol)
        self.name = re.match(r"(?:void )?([\w:]*)", self._signature)[1] or symbol

    @functools.cached_property
    def _program(self):
        return ptx.Program(self._source, self._symbol)

    def prepare(self, device, grid, block, shared_bytes, addresses):
        """A function that runs the launch. The arguments' bytes are read now, and the memory they point to then."""
        program, strict = self._program, given.arguments is not None
        if math.prod(block) > 1024 or grid[0] >= 2**31 or max(grid[1:]) >= 2**16 or shared_bytes > MOST_SHARED_BYTES:
            raise Status.INVALID_CONFIGURATION.error()
        extents = self._check_arguments(given.arguments) if strict else None
        parameters = np.zeros(program.parameter_bytes, np.uint8)
        for i, (offset, size) in enumerate(program.parameters):
            address = ctypes.c_void_p.from_address(addresses + 8 * i).value
            ctypes.memmove(parameters.ctypes.data + offset, address, size)
        shared = [(*extent, 0) for extent in [*program.shared, (ptx.DYNAMIC_SHARED, ptx.DYNAMIC_SHARED + shared_bytes)]]
        return functools.partial(self._run, device, (*grid, *block), parameters, extents, shared, strict)

    def _run(self, device, sizes, parameters, extents, shared, strict):
        program = self._program
        for begin, end, _ in extents or ():
            memory.require(begin, end - begin, device)
        regions = memory.reachable_from(device) if extents is None else extents
        regions = sorted(regions + [(a.ctypes.data, a.ctypes.data + a.nbytes, 0) for a in program.globals])
        arrays = program.code, program.constants, parameters, np.array(regions, np.int64), np.array(shared, np.int64)
        counts = program.entry, len(program.constants), program.register_count, len(parameters), program.frame_bytes
        fields = (
            *(a.ctypes.data for a in arrays),
            *counts,
            len(regions),
            len(shared),
            *sizes,
            program.cooperates,
            strict,
        )
        if failure := library().run_kernel(np.array(fields, np.int64).ctypes):
            raise KernelFault(f"{self.name}: {failure.decode()}")

    def _check_arguments(self, arguments):
        """CuPy checks nothing. Returns the regions that the kernel may touch, or None if they cannot be known."""
        sizes = [size for _, size in self._program.parameters]
        if len(arguments) != len(sizes):
            raise KernelFault(f"{self.name} takes {len(sizes)} arguments, but got {len(arguments)}")
        if sum(sizes) > MOST_PARAMETER_BYTES:
            raise KernelFault(f"{self.name}: the arguments pass the 4 KiB that every driver allows")
        for position, (argument, wanted) in enumerate(zip(arguments, self._parameter_kinds)):
            kind = _describe(argument)
            is_null = argument is None and wanted.startswith("a device array")
            if not (is_null or f"{kind} ".startswith(f"{wanted} ")):
                raise KernelFault(f"{self.name}: argument {position} must be {wanted}, but is {kind}")
        if any(map(_holds_addresses, arguments)):
            return None
        merged = []
        arrays = [argument for argument in arguments if _is_on_device(argument) and argument.size]
        for begin, size, itemsize in sorted((array.data.ptr, array.nbytes, array.itemsize) for array in arrays):
            region = begin, begin + size, itemsize.bit_length() - 1
            if merged and begin < merged[-1][1]:
                earlier = merged.pop()
                region = earlier[0], max(earlier[1], region[1]), min(earlier[2], region[2])
            merged.append(region)
        return merged

    @functools.cached_property
    def _parameter_kinds(self):
        """Each parameter in the words of `_describe`. An extern "C" kernel's symbol does not tell them."""
        signature, count = self._signature, 1
        while count:
            signature, count = re.subn(r"<[^<>]*>", "", signature)
        names = [name.strip() for name in signature.partition("(")[2][:-1].replace(" const", "").split(",")]
        return [_kind(name, size) for name, (_, size) in zip(filter(None, names), self._program.parameters)]


def _kind(name, size):
    if not name.endswith("*"):
        return C_NAMES.get(name, f"a structure of {size} bytes")
    # A symbol does not say what a name such as Wide<T> stands for.
    return f"a device array of {C_NAMES[name[:-1]]}" if name[:-1] in C_NAMES else "a device array"


def _is_on_device(argument):
    return hasattr(argument, "__cuda_array_interface__")


def _describe(argument):
    if argument is None:
        return "a null pointer"
    if _is_on_device(argument):
        return f"a device array of {argument.dtype}" if argument.flags.c_contiguous else "a strided view"
    value = np.asarray(argument)  # a Python int becomes int64 and a float becomes float64, as in CuPy
    if value.size != 1:
        return "a host array"
    return f"a structure of {value.nbytes} bytes" if value.dtype.kind == "V" else value.dtype.name


def _holds_addresses(argument):
    """Whether a kernel could reach other arrays through this: a table of uint64, or a structure with an address."""
    if _is_on_device(argument):
        return argument.dtype == np.uint64
    data = b"" if argument is None else np.asarray(argument).tobytes()
    return any(memory.owner(word) is not None for word in np.frombuffer(data, np.uint64, len(data) // 8).tolist())
