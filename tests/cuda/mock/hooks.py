"""Replacing a function of CuPy's thin wrappers of the CUDA API, for callers in Python and in Cython.

A Cython module takes the addresses of another's functions from the capsules in `__pyx_capi__`, once, when it is
imported. So the wrappers must be hooked before the rest of CuPy is imported.
"""

import ctypes
import sys
import threading

from tests.cuda.mock.native import library

_FORMATS = {"int": "i", "unsigned int": "I", "intptr_t": "l", "size_t": "k", "PyObject *": "O"}
_DISPATCH = "int __pyx_skip_dispatch"  # follows the required arguments; a pointer to the optional ones may come next

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)(("PyCapsule_New", ctypes.pythonapi))

lock = threading.RLock()


def hook(module, function):
    """Put `function` in the place of the module's function of the same name. It may have one optional integer."""
    signature = _capsule_name(module.__pyx_capi__[function.__name__])  # a constant in the module's own memory
    result, _, parameters = ctypes.string_at(signature).decode().removesuffix(")").partition("(")
    required, _, optional = parameters.partition(_DISPATCH)
    formats = "".join(_FORMATS[kind] for kind in required.split(", ") if kind not in ("", "void"))
    returns_object, is_finalizing = result.endswith("*"), sys.is_finalizing

    def locked(*arguments, **named):
        with lock:
            return function(*arguments, **named)

    def from_cython(*arguments):
        if is_finalizing():  # the mock may be gone, and nothing needs to be released any more
            return None if returns_object else 0
        if optional:
            *arguments, _, address = arguments
            count, value = (ctypes.c_int * 2).from_address(address) if address else (0, 0)
            arguments += [value] * count
        return locked(*arguments)

    on_error = 0 if returns_object or result.strip() == "intptr_t" else -1
    address = library().make_hook(from_cython, f"({formats}{'il' * bool(optional)})".encode(), returns_object, on_error)
    assert address, "raise MOST_HOOKS in hooks.cpp"
    module.__pyx_capi__[function.__name__] = _new_capsule(address, signature, None)
    setattr(module, function.__name__, locked)
