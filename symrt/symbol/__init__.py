"""Symbols, and operators that build a graph. Also called `mx.sym`."""

from typing import TYPE_CHECKING

from symrt.frontend.functions import export_operators
from symrt.frontend.symbol import Symbol, constant, load_json
from symrt.frontend.symbol_functions import (
    Group,
    arange,
    concatenate,
    einsum,
    eye,
    full,
    hypot,
    linspace,
    load,
    maximum,
    minimum,
    ones,
    power,
    split_v2,
    var,
    zeros,
)
from symrt.symbol import _internal, contrib, random, sparse  # noqa: F401

__all__ = [
    "Group",
    "Symbol",
    "Variable",
    "arange",
    "concatenate",
    "constant",
    "contrib",
    "einsum",
    "eye",
    "full",
    "hypot",
    "linspace",
    "load",
    "load_json",
    "maximum",
    "minimum",
    "ones",
    "pow",
    "power",
    "random",
    "sparse",
    "split_v2",
    "var",
    "zeros",
]

Variable, pow = var, power

if TYPE_CHECKING:
    from symrt.frontend.stubs.sym import *  # noqa: F403

export_operators(globals(), Symbol._flavour)
