"""What kernel source is annotated with, and how it is handed to Numba. Importing this imports Numba."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, TypeAlias

import numba
from numba.extending import register_jitable

# Flat, contiguous arrays. The element types of the first two are chosen for each specialisation.
Reals: TypeAlias = Any
Indices: TypeAlias = Any
Int32s: TypeAlias = Any
Int64s: TypeAlias = Any
Float64s: TypeAlias = Any
Bytes: TypeAlias = Any

# Kernels allocate nothing, so they need no reference counts, which Numba would otherwise update inside inner loops.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract"}, "_nrt": False}


def helper(function: Callable[..., Any]) -> Callable[..., Any]:
    """Marks a function that kernels call. It is inlined."""
    return register_jitable(forceinline=True, **_OPTIONS)(function)


def compile_kernel(
    function: Callable[..., Any], real: str | None, index: str | None, cached: bool
) -> Callable[..., Any]:
    """Compile for the one signature in the annotations, which must be strings. Other argument types then raise."""
    elements = {"Reals": real, "Indices": index, "Int32s": "int32", "Int64s": "int64"}
    elements |= {"Float64s": "float64", "Bytes": "uint8"}
    types = {name: getattr(numba, element)[::1] for name, element in elements.items() if element}
    types |= {"int": numba.int64, "float": numba.float64, "bool": numba.boolean}
    signature = tuple(types[parameter.annotation] for parameter in inspect.signature(function).parameters.values())
    return numba.njit(signature, cache=cached, nogil=True, no_cfunc_wrapper=True, **_OPTIONS)(function)
