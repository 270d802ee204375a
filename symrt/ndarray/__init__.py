"""Arrays, and operators that compute at once. Also called `mx.nd`."""

from typing import TYPE_CHECKING

from symrt.frontend.array_files import load, load_frombuffer, save
from symrt.frontend.array_functions import (
    add,
    concatenate,
    divide,
    einsum,
    equal,
    greater,
    greater_equal,
    lesser,
    lesser_equal,
    logical_and,
    logical_or,
    logical_xor,
    maximum,
    minimum,
    modulo,
    moveaxis,
    multiply,
    not_equal,
    power,
    split_v2,
    subtract,
    waitall,
)
from symrt.frontend.creation import arange, array, empty, eye, from_dlpack, from_numpy, full, linspace, ones, zeros
from symrt.frontend.functions import export_operators
from symrt.frontend.ndarray import NDArray
from symrt.ndarray import _internal, contrib, random, sparse  # noqa: F401

__all__ = [
    "NDArray",
    "add",
    "arange",
    "array",
    "concatenate",
    "contrib",
    "divide",
    "einsum",
    "empty",
    "equal",
    "eye",
    "from_dlpack",
    "from_numpy",
    "full",
    "greater",
    "greater_equal",
    "lesser",
    "lesser_equal",
    "linspace",
    "load",
    "load_frombuffer",
    "logical_and",
    "logical_or",
    "logical_xor",
    "maximum",
    "minimum",
    "modulo",
    "moveaxis",
    "multiply",
    "not_equal",
    "ones",
    "power",
    "random",
    "save",
    "sparse",
    "split_v2",
    "subtract",
    "to_dlpack_for_read",
    "to_dlpack_for_write",
    "waitall",
    "zeros",
]

to_dlpack_for_read, to_dlpack_for_write = NDArray.to_dlpack_for_read, NDArray.to_dlpack_for_write

if TYPE_CHECKING:
    from symrt.frontend.stubs.nd import *  # noqa: F403

export_operators(globals(), NDArray._flavour)
