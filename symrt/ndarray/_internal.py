"""The operators of `nd` whose names start with an underscore."""

from symrt.frontend.functions import export_operators
from symrt.frontend.ndarray import NDArray

export_operators(globals(), NDArray._flavour, "_internal")
