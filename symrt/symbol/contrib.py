"""The operators of `sym.contrib`."""

from symrt.frontend.functions import export_operators
from symrt.frontend.symbol import Symbol

export_operators(globals(), Symbol._flavour, "contrib")
