"""The operators of `sym` whose names start with an underscore."""

from symrt.frontend.functions import export_operators
from symrt.frontend.symbol import Symbol

export_operators(globals(), Symbol._flavour, "_internal")
