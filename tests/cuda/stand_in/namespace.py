"""What stands in for the `cupy` module: only the calls that have been read against CuPy's source."""

import functools
import inspect
import sys
from types import SimpleNamespace

import cupy as real_cupy
import cupyx.scipy.special
import numpy as np
import scipy.sparse
import scipy.special

import symrt.storage.cuda
from tests.cuda import emulator
from tests.cuda.stand_in import machine
from tests.cuda.stand_in.array import call, ndarray, operands, unwrap, wrap
from tests.cuda.stand_in.machine import Device, Misuse, events

# CuPy takes these from NumPy as they are.
SHARED = """
    bool_ float16 float32 float64 int8 int16 int32 int64 intp uint8 uint16 uint32 uint64
    broadcast_shapes dtype finfo iinfo inf nan newaxis pi
"""
UFUNCS = """
    abs absolute add arccos arccosh arcsin arcsinh arctan arctanh cbrt ceil cos cosh divide equal exp expm1 floor
    floor_divide fmod hypot isfinite less less_equal log log10 log1p log2 logical_and logical_not logical_or maximum
    minimum multiply negative not_equal power remainder sin sinh sqrt square subtract tan tanh trunc
"""
# These take device arrays only, and do not wait.
FUNCTIONS = """
    all any arange argmax argmin ascontiguousarray broadcast_to clip concatenate copyto cumsum full max may_share_memory
    mean min ones prod searchsorted stack sum tile var zeros
"""
CREATING = ("arange", "full", "ones", "zeros")
# The size of their result depends on the data.
WAITING = "flatnonzero nonzero unique"


def _checked(name, function):
    """Hold each call to the signature of the installed CuPy's function."""
    signature = inspect.signature(getattr(real_cupy, name))

    def checked(*args, **kwargs):
        try:
            signature.bind(*args, **kwargs)
        except TypeError as error:
            raise Misuse(f"cupy.{name}{signature}: {error}") from None
        return function(*args, **kwargs)

    return checked


class _Ufunc:
    def __init__(self, name, library=np, real_library=real_cupy):
        self._function = getattr(library, name)
        self._real = getattr(real_library, name)

    def __call__(self, *args, **kwargs):
        if unknown := set(kwargs) - {"out", "dtype", "casting"}:
            raise Misuse(f"cupy.{self._real.__name__} does not take {sorted(unknown)}")
        if self._function is np.fmod and np.result_type(*unwrap(args)) == np.int64:
            raise Misuse("cupy.fmod rounds int64 to float64 first")
        return call(self._function, *operands(args), **kwargs)

    def at(self, a, indices, b):
        if self._function is not np.add or a.dtype.name in ("bool", "int8", "uint8"):
            raise Misuse(f"cupy.{self._real.__name__}.at does not take {a.dtype}")
        call(np.add.at, a, indices, *operands([b]))


def _on_device(function, *args, **kwargs):
    """CuPy's functions call methods of their first argument, so it cannot be a scalar as it can in NumPy."""
    if function.__name__ not in CREATING and not isinstance(args[0], (ndarray, list, tuple)):
        raise Misuse(f"cupy.{function.__name__} needs a device array, not {type(args[0]).__name__}")
    return call(function, *args, **kwargs)


def _waiting(function, *args, **kwargs):
    events["wait"] += 1
    return call(function, *args, **kwargs)


def empty(shape, dtype=float, order="C"):
    """New memory is NaN, or a number that no index survives. Huge arrays are left alone, to stay unpaged."""
    contents = np.empty(shape, dtype, order)
    if contents.nbytes < 2**30:
        kind = contents.dtype.kind
        contents.fill(np.nan if kind == "f" else True if kind == "b" else np.iinfo(dtype).max - 1)
    return ndarray(contents)


def array(obj, dtype=None, copy=True, order="K"):
    if isinstance(obj, ndarray):
        copy = copy or obj.device.id != machine.current_device() or None
        return wrap(np.array(obj.contents, dtype, copy=copy, order=order))
    if hasattr(obj, "__cuda_array_interface__"):
        memory = SimpleNamespace(__array_interface__=obj.__cuda_array_interface__, owner=obj)
        return wrap(np.array(memory, dtype, copy=copy or None, order=order))
    events["upload"] += 1
    return wrap(np.array(obj, dtype, order=order))


def asarray(a, dtype=None, order=None):
    return array(a, dtype, False, order or "K")


def from_dlpack(source):
    kind, device = source.__dlpack_device__()
    if kind != 2:
        raise Misuse("cupy.from_dlpack takes only arrays that are on a GPU")
    producer = SimpleNamespace(__dlpack__=functools.partial(source.__dlpack__, stream=1))
    return ndarray(np.from_dlpack(producer), Device(device))


def where(condition, x, y):
    if not hasattr(condition, "astype"):
        raise Misuse("cupy.where needs a condition that has a dtype")
    return call(np.where, *operands((condition, x, y)))


def argsort(a, axis=-1, kind=None):
    """Always stable, and laid out with the sorted axis last."""
    if kind not in (None, "stable"):
        raise Misuse(f"CuPy has no {kind} sort")
    if axis is None:
        a, axis = a.ravel(), 0
    order = np.argsort(np.moveaxis(unwrap(a), axis, -1), kind="stable")
    return wrap(np.moveaxis(np.ascontiguousarray(order), -1, axis))


def sort(a, axis=-1, kind=None):
    return call(np.take_along_axis, a, argsort(a, axis, kind), axis)


def matmul(x1, x2, /, out=None):
    return call(np.matmul, *operands((x1, x2)), out=out)


@functools.cache
def _emulated_kernel(code, name):
    return emulator.Kernel(code, name)


class RawModule:
    def __init__(self, *, code, name_expressions):
        self._code, self._names = code, tuple(name_expressions)

    def get_function(self, name):
        if name not in self._names:
            raise Misuse(f"{name} is not among the module's name expressions")
        machine.compiled.add((self._code, name))
        return functools.partial(_launch, _emulated_kernel(self._code, name))


def _launch(kernel, grid, block, args):
    events["launch"] += 1
    operands([a for a in args if a is not None and not isinstance(a, np.ndarray)])
    kernel(grid, block, [emulator.DeviceMemory(unwrap(a)) if isinstance(a, ndarray) else a for a in args])


class Generator:
    """CuPy's generator has fewer methods than NumPy's, and stays on the device where it was made."""

    def __init__(self, seed):
        self._rng, self._device = np.random.default_rng(seed), machine.current_device()

    def _draw(self, name, *args):
        if self._device != machine.current_device():
            raise Misuse("a generator was used while another device is current")
        return call(getattr(self._rng, name), *args)

    def random(self, size=None, dtype=np.float64):
        return self._draw("random", size, dtype)

    def integers(self, low, high=None, size=None):
        return self._draw("integers", low, high, size)

    def standard_normal(self, size=None, dtype=np.float64):
        return self._draw("standard_normal", size, dtype)

    def standard_gamma(self, shape, size=None, dtype=np.float64):
        if type(shape) not in (int, float, ndarray):
            raise Misuse(f"standard_gamma does not take a shape of type {type(shape).__name__}")
        return self._draw("standard_gamma", shape, size, dtype)


class SparseMatrix:
    """A cupyx matrix, which symrt only ever copies out of."""

    def __init__(self, matrix):
        self._matrix = scipy.sparse.csr_matrix(matrix, copy=True)
        self.shape, self.ndim, self.dtype = self._matrix.shape, 2, self._matrix.dtype

    def get(self):
        events["wait"] += 1
        return self._matrix.copy()


class _Module(SimpleNamespace):
    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        raise Misuse(
            f"{self.__name__}.{name} is not allowed yet: read it in CuPy's source, then add it to the stand-in"
        )


def _build():
    names = {name: getattr(real_cupy, name) for name in SHARED.split()}
    names |= {name: _Ufunc(name) for name in UFUNCS.split()}
    functions = {name: functools.partial(_on_device, getattr(np, name)) for name in FUNCTIONS.split()}
    functions |= {name: functools.partial(_waiting, getattr(np, name)) for name in WAITING.split()}
    functions |= {f.__name__: f for f in (argsort, array, asarray, empty, sort, where)}
    names |= {name: _checked(name, function) for name, function in functions.items()}
    runtime = _Module(__name__="cupy.cuda.runtime", getDeviceCount=lambda: machine.DEVICE_COUNT)
    runtime.CUDARuntimeError = real_cupy.cuda.runtime.CUDARuntimeError
    cuda = _Module(__name__="cupy.cuda", Device=Device, runtime=runtime)
    own = {"RawModule": RawModule, "from_dlpack": from_dlpack, "matmul": matmul, "ndarray": ndarray}
    random = _Module(__name__="cupy.random", default_rng=Generator)
    return _Module(__name__="cupy", cuda=cuda, random=random, **own, **names)


cupy = _build()
MODULES = {
    "cupy": cupy,
    "cupyx.scipy.special": _Module(
        __name__="cupyx.scipy.special",
        **{name: _Ufunc(name, scipy.special, cupyx.scipy.special) for name in ("digamma", "erf", "gamma", "gammaln")},
    ),
    "cupyx.scipy.sparse": _Module(
        __name__="cupyx.scipy.sparse", csr_matrix=SparseMatrix, issparse=lambda x: isinstance(x, SparseMatrix)
    ),
}


def install():
    """From now on, `mx.gpu(0)` and `mx.gpu(1)` are emulated."""
    symrt.storage.cuda.import_cupy = lambda module="cupy": MODULES[module]
    sys.modules["cupyx.scipy.sparse"] = MODULES["cupyx.scipy.sparse"]
