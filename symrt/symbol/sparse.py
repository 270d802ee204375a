"""The operators of `sym.sparse`."""

from symrt.frontend.functions import export_operators
from symrt.frontend.symbol import Symbol

export_operators(globals(), Symbol._flavour, "sparse")
