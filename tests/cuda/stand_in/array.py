"""The stand-in's array. It holds a NumPy array, but never passes for one."""

import operator
from types import SimpleNamespace

import numpy as np

from tests.cuda.stand_in.machine import Device, Misuse, current_device, events

# The methods that CuPy's arrays have, with the parameters that they take there.
METHODS = {
    "all": "axis out keepdims",
    "any": "axis out keepdims",
    "argmax": "axis out keepdims",
    "argmin": "axis out keepdims",
    "astype": "dtype order copy",
    "clip": "min max out",
    "copy": "order",
    "cumsum": "axis dtype out",
    "diagonal": "offset axis1 axis2",
    "flatten": "order",
    "max": "axis out keepdims",
    "mean": "axis dtype out keepdims",
    "min": "axis out keepdims",
    "prod": "axis dtype out keepdims",
    "ravel": "order",
    "reshape": "order copy",
    "squeeze": "axis",
    "sum": "axis dtype out keepdims",
    "swapaxes": "axis1 axis2",
    "take": "axis out",
    "transpose": "",
    "var": "axis dtype out ddof keepdims",
    "view": "dtype",
}
VIEWS = {"diagonal", "ravel", "reshape", "squeeze", "swapaxes", "transpose", "view"}


def unwrap(value):
    """Replace device arrays by their contents. Host arrays, and arrays of another device, are refused."""
    if isinstance(value, ndarray):
        if value.device.id != current_device():
            raise Misuse(f"an array of device {value.device.id} was used while device {current_device()} is current")
        return value.contents
    if isinstance(value, np.ndarray):
        raise Misuse("a NumPy array was given where CuPy needs one of its own")
    if isinstance(value, (tuple, list)):
        return type(value)(map(unwrap, value))
    return value


def wrap(result):
    """Put a result on the current device. As in CuPy, what NumPy gives as a scalar is a 0-d array."""
    if isinstance(result, (tuple, list)):
        return type(result)(map(wrap, result))
    return None if result is None else ndarray(np.asarray(result))


def call(function, /, *args, **kwargs):
    try:
        with np.errstate(all="ignore"):
            result = function(*unwrap(args), **{key: unwrap(value) for key, value in kwargs.items()})
    except IndexError as error:
        if isinstance(error, np.exceptions.AxisError):
            raise
        raise Misuse(f"CuPy wraps an index that is out of range, and raises nothing: {error}") from error
    return kwargs["out"] if isinstance(kwargs.get("out"), ndarray) else wrap(result)


def operands(values):
    """Check what an elementwise kernel is given: it takes device arrays and scalars, and converts nothing."""
    for value in values:
        if not (isinstance(value, (ndarray, np.generic)) or type(value) in (bool, int, float)):
            raise Misuse(f"CuPy's elementwise kernels do not take {type(value).__module__}.{type(value).__name__}")
    return values


def _index(key):
    """Return the index as NumPy takes it, and whether it is more than a view."""
    parts = []
    for part in key if isinstance(key, tuple) else (key,):
        if isinstance(part, (list, np.ndarray)):
            events["upload"] += 1
            parts.append(np.asarray(part))
        else:
            parts.append(unwrap(part))
    arrays = [part for part in parts if isinstance(part, np.ndarray)]
    events["wait"] += sum(array.dtype == bool for array in arrays)
    return (*parts, ...) if not any(part is ... for part in parts) else tuple(parts), bool(arrays)


class ndarray:
    __slots__ = ("__weakref__", "base", "contents", "device")
    __array_priority__ = 100
    __hash__ = None

    def __init__(self, contents, device=None, base=None):
        if contents.dtype.kind not in "biuf":
            raise Misuse(f"symrt has no use for a device array of {contents.dtype}")
        self.contents = contents
        self.device = device or Device()
        self.base = base

    def _view(self, contents):
        return ndarray(contents, self.device, self if self.base is None else self.base)

    shape = property(lambda self: self.contents.shape)
    strides = property(lambda self: self.contents.strides)
    dtype = property(lambda self: self.contents.dtype)
    ndim = property(lambda self: self.contents.ndim)
    size = property(lambda self: self.contents.size)
    itemsize = property(lambda self: self.contents.itemsize)
    nbytes = property(lambda self: self.contents.nbytes)
    T = property(lambda self: self._view(self.contents.T))
    data = property(lambda self: SimpleNamespace(ptr=self.contents.ctypes.data))

    @property
    def flags(self):
        return _Flags(self.contents.flags.c_contiguous, self.contents.flags.f_contiguous)

    def __len__(self):
        return len(self.contents)

    def __iter__(self):
        return (self[i] for i in range(len(self)))

    def __repr__(self):
        return f"<array on emulated device {self.device.id}: {self.contents!r}>"

    # ---- Crossing to and from the host

    def __array__(self, *_, **__):
        raise Misuse("CuPy refuses an implicit conversion to a NumPy array")

    def get(self):
        events["wait"] += self.size > 0
        return self.contents.copy(order="C")

    def set(self, arr):
        if not isinstance(arr, np.ndarray) or (arr.dtype, arr.shape) != (self.dtype, self.shape):
            raise Misuse("set() takes a NumPy array of the same dtype and shape")
        if not self.flags.c_contiguous:
            raise Misuse("set() needs a contiguous array")
        events.update(("upload", "wait"))  # a copy from pageable memory may wait for the stream
        self.contents[...] = arr

    def item(self):
        return self.get().item()

    def tolist(self):
        return self.get().tolist()

    def __bool__(self):
        return bool(self.get())

    def __int__(self):
        return int(self.get())

    def __float__(self):
        return float(self.get())

    # ---- Crossing to other libraries

    @property
    def __cuda_array_interface__(self):
        return {**self.contents.__array_interface__, "version": 3, "stream": 1}

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        return self.contents.__dlpack__(max_version=max_version, copy=copy)

    def __dlpack_device__(self):
        return 2, self.device.id

    # ---- Indexing

    def __getitem__(self, key):
        key, gathers = _index(key)
        if gathers:
            return call(lambda contents: contents[key].copy(order="C"), self)
        return self._view(self.contents[key])

    def __setitem__(self, key, value):
        key, scatters = _index(key)
        if isinstance(value, ndarray) and not scatters and _overlaps(self.contents[key], value.contents):
            raise Misuse("CuPy copies between overlapping contiguous views with memcpy")
        call(lambda contents, new: contents.__setitem__(key, new), self, *operands([value]))

    def fill(self, value):
        call(np.ndarray.fill, self, *operands([value]))

    def __array_ufunc__(self, ufunc, method, *inputs, **kwargs):
        """A NumPy scalar on the left of an operator arrives here."""
        if method != "__call__" or kwargs:
            raise Misuse(f"call {ufunc.__name__} through the array namespace")
        return call(ufunc, *operands(inputs))


class _Flags:
    """CuPy's flags are read-only, and have no `writeable`."""

    __slots__ = ("c_contiguous", "f_contiguous")

    def __init__(self, c_contiguous, f_contiguous):
        self.c_contiguous, self.f_contiguous = c_contiguous, f_contiguous


def _overlaps(target, source):
    alike = (target.shape, target.strides, target.dtype) == (source.shape, source.strides, source.dtype)
    return alike and target.flags.c_contiguous and 0 < abs(target.ctypes.data - source.ctypes.data) < target.nbytes


def _method(name):
    def method(self, *args, **kwargs):
        if unknown := set(kwargs) - set(METHODS[name].split()):
            raise Misuse(f"CuPy's ndarray.{name} does not take {sorted(unknown)}")
        if name in VIEWS:
            view = getattr(self.contents, name)(*args, **kwargs)
            if not view.size or np.may_share_memory(view, self.contents):
                return self._view(view)  # no kernel runs, so any device may be current
        if name == "copy":
            return wrap(self.contents.copy(*args, **kwargs))  # also copies from another device
        if name in ("sum", "mean", "prod", "var", "max", "min", "argmax", "argmin") and len(args) > 2:
            raise Misuse(f"CuPy's ndarray.{name} orders its later parameters differently")
        if name == "astype" and kwargs == {"copy": False} and args == (self.dtype,):
            return self
        return call(getattr(np.ndarray, name), self, *args, **kwargs)

    return method


def _operator(function, reflected=False):
    def method(self, *others):
        values = operands((self, *others))
        return call(function, *(reversed(values) if reflected else values))

    return method


def _in_place(function):
    def method(self, other):
        call(function, *operands((self, other)))
        return self

    return method


for _name in METHODS:
    setattr(ndarray, _name, _method(_name))
for _name in ("neg", "abs", "invert", "lt", "le", "eq", "ne", "gt", "ge"):
    setattr(ndarray, f"__{_name}__", _operator(getattr(operator, _name)))
for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "xor"):
    setattr(ndarray, f"__{_name}__", _operator(getattr(operator, f"__{_name}__")))
    setattr(ndarray, f"__r{_name}__", _operator(getattr(operator, f"__{_name}__"), reflected=True))
    setattr(ndarray, f"__i{_name}__", _in_place(getattr(operator, f"__i{_name}__")))
